"""Fill in a call's defaults, and refuse a family, prior and method that do not go together."""

from typing import Any

from bayesjax.model.conjugate import ConjugatePrior, Jeffreys
from bayesjax.model.families import Family, Gaussian, KnownGaussian, as_family
from bayesjax.model.known_noise import KnownNoise
from bayesjax.model.population import Pooled, Population
from bayesjax.model.priors import Prior
from bayesjax.model.weak import Weak
from bayesjax.numerics.arrays import is_traced
from bayesjax.routes.base import Method
from bayesjax.routes.exact import Exact
from bayesjax.routes.mcmc import MCMC


def check_method(method: Any) -> Method:
    if not isinstance(method, Method):
        raise TypeError(f"method must be a route such as bj.Exact() or bj.MCMC(), not {method!r}")
    return method


def check_key(method: Method, key: Any, inputs: Any) -> None:
    if method.needs_key and key is None and is_traced(inputs):
        raise ValueError("a random route on traced input needs key=, or every call would share one")


def choose(
    family: Any, prior: Any, method: Any, uses: frozenset[str]
) -> tuple[Family, Prior, Method]:
    family = as_family(family)
    family.check_columns(uses)
    gaussian = isinstance(family, Gaussian)
    if prior is None:
        prior = Jeffreys() if gaussian else Weak()
    if not isinstance(prior, Prior):
        raise TypeError(
            f"prior must be such as bj.Conjugate(...) or bj.Independent(...), not {prior!r}"
        )
    if isinstance(family, Gaussian) and family.sigma is not None:
        prior = KnownNoise.of(prior, family.sigma)
    if gaussian:
        if isinstance(family, KnownGaussian) and not isinstance(prior, KnownNoise):
            raise ValueError("say what the known noise is, as in family=bj.Gaussian(sigma=1.0)")
        family = KnownGaussian() if isinstance(prior, KnownNoise) else family
    if isinstance(prior, ConjugatePrior) and not gaussian:
        raise ValueError(
            f"{type(prior).__name__} is a prior for the gaussian family; "
            f"for {family.name} use Weak or Independent"
        )
    if isinstance(prior, Pooled) and not (prior.coef or gaussian):
        raise ValueError("Pooled(coef=False) pools the noise, so it needs the gaussian family")
    if isinstance(prior, Population) and (prior.dfs is None) == (family.extra == "sigma"):
        raise ValueError(f"this population was learnt for another family than {family.name}")
    for name in ("sigma", "dispersion"):
        own = prior.coef if isinstance(prior, KnownNoise) else prior
        if getattr(own, name, None) is not None and family.extra != name:
            raise ValueError(f"the prior has a {name}, but the {family.name} family does not")
    if method is None:
        method = Exact() if Exact.applies(family, prior) else MCMC()
    check_method(method).check(family, prior)
    return family, prior, method
