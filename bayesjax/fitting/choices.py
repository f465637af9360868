"""Fill in a call's defaults, and refuse a family, prior and method that do not go together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesjax.families.base import Family, as_family
from bayesjax.families.gaussian import KNOWN, Gaussian
from bayesjax.model.regression import blocks_of
from bayesjax.numerics.arrays import Shape, is_traced
from bayesjax.numerics.blocks import total_size
from bayesjax.numerics.pytree import replace
from bayesjax.priors.base import Prior
from bayesjax.priors.independent import Independent
from bayesjax.priors.jeffreys import Jeffreys
from bayesjax.priors.known_noise import KnownNoise
from bayesjax.priors.multilevel import Multilevel
from bayesjax.priors.weak import Weak
from bayesjax.reduce.rows import Rows
from bayesjax.routes.auto import Auto
from bayesjax.routes.base import Route
from bayesjax.routes.exact import Exact


def bound(
    prior: Prior, rows: Rows | None, k: int, terms: Sequence[str] | None = None
) -> tuple[Prior, Shape]:
    if prior.is_multilevel and rows is not None:
        prior = replace(prior, groupings=rows.varying.groupings)
    return prior.bind(k, terms)


def check_method(method: Any) -> Route:
    if not isinstance(method, Route):
        raise TypeError(f"method must be a route such as bj.Exact() or bj.MCMC(), not {method!r}")
    return method


def check_key(method: Route, key: Any, inputs: Any) -> None:
    if method.needs_key and key is None and is_traced(inputs):
        raise ValueError("a random route on traced input needs key=, or every call would share one")


def check_memory(
    method: Route, family: Family, prior: Prior, count: int, k: int, dtype: np.dtype
) -> None:
    size, first = total_size(blocks_of(family, prior, k)), method.first_stage(family, prior, k)
    first.check_memory(count, size, prior.is_curved(k), dtype)


def _noise_in_prior(family: Gaussian, prior: Any) -> tuple[Family, Prior]:
    if family.sigma is not None and not isinstance(family.sigma, str):
        prior = prior.coef if prior.knows_noise else prior
        prior = KnownNoise.of(
            Independent(None) if isinstance(prior, Jeffreys) else prior, family.sigma
        )
    elif family.sigma is not None and not prior.knows_noise:
        raise ValueError("say what the known noise is, as in family=bj.Gaussian(sigma=1.0)")
    return Gaussian(KNOWN) if prior.knows_noise else family, prior


def choose(
    family: Any, prior: Any, method: Any, uses: frozenset[str]
) -> tuple[Family, Prior, Route]:
    family = as_family(family)
    family.check_columns(uses)
    varies, outer = "varying" in uses, Multilevel()
    if isinstance(prior, Multilevel):
        if not varies:
            raise ValueError("Multilevel is a prior for varying effects, and this model has none")
        outer, prior = prior, prior.common
    if prior is None:
        prior = Jeffreys() if family.reduces and not varies else Weak()
    if not isinstance(prior, Prior):
        raise TypeError(
            f"prior must be such as bj.Conjugate(...) or bj.Independent(...), not {prior!r}"
        )
    if isinstance(family, Gaussian):
        family, prior = _noise_in_prior(family, prior)
    prior = replace(outer, common=prior) if varies else prior
    prior.check(family)
    if method is None:
        method = Exact() if Exact.applies(family, prior) else Auto()
    check_method(method).check(family, prior)
    return family, prior, method
