"""A prior made of one NumPyro distribution for each parameter."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from bayesjax.numerics.arrays import Shape, is_traced, namespace, on_host
from bayesjax.numerics.deferred import dist
from bayesjax.numerics.pytree import replace, static
from bayesjax.priors.base import Prior, align, by_term, filled_out
from bayesjax.priors.bounded import Bounds, is_bounded
from bayesjax.priors.density import Density, Scales
from bayesjax.priors.joint_normal import JointNormal
from bayesjax.storage.schema import saved_as


def _unwrapped(d: Any) -> Any:
    while isinstance(d, dist.ExpandedDistribution | dist.Independent):
        d = d.base_dist
    return d


def univariate(d: Any, name: str) -> Any:
    """Check a scalar distribution, and return it with array leaves and without wrappers."""
    if d is None:
        return None
    if not isinstance(d, dist.Distribution):
        raise TypeError(f"the prior's {name} must be a NumPyro distribution or None, not {d!r}")
    d = _unwrapped(d)
    if d.event_shape or d.is_discrete:
        raise ValueError(
            f"the prior's {name} must be continuous and univariate, though coef as a whole may "
            "be a MultivariateNormal; use fit_model"
        )
    if isinstance(d, dist.ImproperUniform):
        raise ValueError(
            f"the prior's {name} must be proper: write None for flat, or for one sign a wide "
            "TruncatedNormal"
        )
    d = jax.tree.map(lambda a: a * 1.0 if is_traced(a) else np.asarray(a, np.float64), d)
    if not is_traced(d):
        with on_host():
            for parameter, constraint in d.arg_constraints.items():
                value = vars(d).get(parameter)
                checkable = value is not None and not dist.constraints.is_dependent(constraint)
                if checkable and not (np.all(constraint(value)) and np.isfinite(value).all()):
                    raise ValueError(f"the prior's {name} has an invalid {parameter}: {value}")
    shape = np.broadcast_shapes(*(a.shape for a in jax.tree.leaves(d)))
    return jax.tree.map(lambda a: namespace(a).broadcast_to(a, shape), d)


@saved_as("independent", blocks="others")
class Independent(Prior):
    """Independent NumPyro distributions for the coefficients and the family's own parameters.

    `coef` is one distribution for all, with parameters that broadcast to `(..., k)`; a list of k; a
    `MultivariateNormal`; or on tables a dict by term, with `"*"` for the rest. It may be bounded,
    and `None` is flat. `sigma` is flat on itself unless given, and any other of the family's
    blocks has the family's default. A distribution is cut off where its block cannot go.

    >>> prior = Independent(dist.Normal(0, 2.5), sigma=dist.HalfNormal(1))
    """

    coef: Any
    others: dict[str, Any]
    # Once bound, `coef` holds one stacked distribution for each kind, and these are its columns.
    columns: tuple[tuple[int, ...], ...] | None = static(default=None)

    def __init__(self, coef: Any, sigma: Any = None, dispersion: Any = None, **blocks: Any) -> None:
        if isinstance(coef, Mapping):
            coef = {term: univariate(d, f"coef[{term!r}]") for term, d in coef.items()}
        elif isinstance(coef, Sequence):
            coef = [univariate(d, f"coef[{j}]") for j, d in enumerate(coef)]
        elif isinstance(_unwrapped(coef), dist.MultivariateNormal):
            coef = JointNormal.of(_unwrapped(coef))
        else:
            coef = univariate(coef, "coef")
        given = blocks | {"sigma": sigma, "dispersion": dispersion}
        others = {name: univariate(d, name) for name, d in given.items() if d is not None}
        self.__dict__.update(self._joined(filled_out(self._parts(coef, others))), columns=None)

    @staticmethod
    def _parts(coef: Any, others: dict[str, Any]) -> dict[str, tuple[Any, int]]:
        """Each argument, with the number of axes that one problem has."""
        parts = {name: (d, 0) for name, d in others.items()}
        if isinstance(coef, JointNormal):
            return parts | {"coef.loc": (coef.loc, 1), "coef.mixing": (coef.mixing, 2)}
        return parts | {"coef": (coef, int(not isinstance(coef, list | dict)))}

    @staticmethod
    def _joined(parts: dict[str, Any]) -> dict[str, Any]:
        if "coef" not in parts:
            parts["coef"] = JointNormal(parts.pop("coef.loc"), parts.pop("coef.mixing"))
        return {"coef": parts.pop("coef"), "others": parts}

    @property
    def sigma(self) -> Any:
        return self.others.get("sigma")

    @property
    def _each(self) -> list[Any]:
        found = jax.tree.leaves(self.coef, is_leaf=lambda d: isinstance(d, dist.Distribution))
        return [] if isinstance(self.coef, JointNormal) else found

    @property
    def is_normal(self) -> bool:
        return all(type(d) is dist.Normal for d in self._each)

    @property
    def is_diagonal(self) -> bool:
        return not isinstance(self.coef, JointNormal)

    @property
    def own_k(self) -> int | None:
        if self.columns or isinstance(self.coef, list):
            return sum(map(len, self.columns)) if self.columns else len(self.coef)
        sizes = (n for a in jax.tree.leaves(self.coef) for n in a.shape[-1:] if n > 1)
        return max(sizes, default=None)

    def covers(self, k: int) -> bool:
        return sum(map(len, self.columns or ())) == k

    def has_evidence(self, k: int, family: Any) -> bool:
        return self.covers(k) and ("sigma" in self.others or not family.has_sigma)

    def is_curved(self, k: int) -> bool:
        return any(map(is_bounded, self._each))

    def bounded(self) -> tuple[int, ...]:
        kinds = zip(self._each, self.columns or (), strict=False)
        return tuple(sorted(j for d, columns in kinds if is_bounded(d) for j in columns))

    def check(self, family: Any) -> None:
        if self.others.keys() & {"sd", "cor"} - {block.name for block in family.blocks}:
            raise ValueError(
                "varying effects take their priors from bj.Multilevel(common, sd=..., cor=...), "
                "where common is the prior for the rest"
            )
        for name in self.others.keys() - {block.name for block in family.blocks}:
            raise ValueError(f"the prior has a {name}, but the {family.name} family does not")

    def inputs(self) -> Any:
        return self if is_traced(self) else None

    def density(self, scales: Scales) -> Density:
        k, blocks = len(scales.centre), {"sigma": None} | self.others
        if isinstance(self.coef, JointNormal):
            return self.coef.density(**blocks)
        found = Density.apart(k, scales.centre.dtype, self.coef, self.columns or (), **blocks)
        found = found.flagged(~found.normal_shape()[2])
        return replace(found, bend=Bounds.of(found)) if self.is_curved(k) else found

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        coef, columns = (self.coef, self.columns) if self.columns else self._stacked(k, terms)
        fields, batch = align(self._parts(coef, self.others))
        return replace(self, columns=columns, **self._joined(fields)), batch

    def _stacked(self, k: int, terms: Sequence[str] | None) -> tuple[Any, tuple]:
        xp = namespace(self)
        coef = by_term(self.coef, terms, "coef") if isinstance(self.coef, dict) else self.coef
        if coef is None:
            return (), ()
        if isinstance(coef, JointNormal):
            if coef.loc.shape[-1] != k:
                raise ValueError(
                    f"the prior's coef has {coef.loc.shape[-1]} dimensions, but there are {k} "
                    "coefficients"
                )
            return coef, (tuple(range(k)),)
        if not isinstance(coef, list):
            shape = jax.tree.leaves(coef)[0].shape
            if shape[-1:] not in ((), (1,), (k,)):
                raise ValueError(
                    f"the prior's coef has shape {shape}, but there are {k} "
                    "coefficients; for one value a problem, add a last axis of length 1"
                )
            stacked = jax.tree.map(lambda a: xp.broadcast_to(a, (*a.shape[:-1], k)), coef)
            return (stacked,), (tuple(range(k)),)
        if len(coef) != k:
            raise ValueError(f"the prior lists {len(coef)} coefficients, but there are {k}")
        kinds: dict[Any, list[int]] = {}
        for j, d in enumerate(coef):
            if d is not None:
                kinds.setdefault(jax.tree.structure(d), []).append(j)
        stacks = tuple(
            jax.tree.map(
                lambda *a: xp.stack(xp.broadcast_arrays(*a), -1), *(coef[j] for j in members)
            )
            for members in kinds.values()
        )
        return stacks, tuple(map(tuple, kinds.values()))
