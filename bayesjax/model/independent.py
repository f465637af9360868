"""A prior made of one NumPyro distribution for each parameter."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesjax.model.joint_normal import JointNormal
from bayesjax.model.priors import Prior, align, by_term, filled_out
from bayesjax.numerics.arrays import Array, Shape, is_traced, namespace, on_host
from bayesjax.numerics.pytree import replace, static, struct

# The dispersion's prior unless one is given: a flat one always leaves the posterior improper.
DEFAULT_DISPERSION = (2.0, 2.0)  # the mean and sd of log phi


def _unwrapped(d: Any) -> Any:
    while isinstance(d, dist.ExpandedDistribution | dist.Independent):
        d = d.base_dist
    return d


def _plain(d: Any, name: str, positive: bool) -> Any:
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
    if not positive and type(d.support) is not type(dist.constraints.real):
        raise ValueError(
            f"the prior's {name} must cover all real numbers, and {type(d).__name__} does not; "
            "for a constrained coefficient use fit_model"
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


def scalar(value: Array) -> Array:
    """A distribution cut down to one problem still broadcasts to its old batch shape."""
    return jnp.ravel(value)[0]


@struct
class Independent(Prior):
    """Independent NumPyro distributions for the coefficients, sigma and the dispersion.

    `coef` is one distribution for all, with parameters that broadcast to `(..., k)`; a list of k; a
    `MultivariateNormal`; or on tables a dict by term, with `"*"` for the rest. `None` is flat, and
    for `sigma` it is flat on sigma itself. A distribution on all the reals is cut off at 0 for
    `sigma`. `dispersion` is LogNormal(2, 2) unless given.

    >>> prior = Independent(dist.Normal(0, 2.5), sigma=dist.HalfNormal(1))
    """

    coef: Any
    sigma: Any = None
    dispersion: Any = None
    # Once bound, `coef` holds one stacked distribution for each kind, and these are its columns.
    columns: tuple[tuple[int, ...], ...] | None = static(default=None)

    def __post_init__(self) -> None:
        coef = self.coef
        if isinstance(coef, Mapping):
            coef = {term: _plain(d, f"coef[{term!r}]", False) for term, d in coef.items()}
        elif isinstance(coef, Sequence):
            coef = [_plain(d, f"coef[{j}]", False) for j, d in enumerate(coef)]
        elif isinstance(_unwrapped(coef), dist.MultivariateNormal):
            coef = JointNormal.of(_unwrapped(coef))
        else:
            coef = _plain(coef, "coef", False)
        extras = {name: _plain(getattr(self, name), name, True) for name in ("sigma", "dispersion")}
        self.__dict__.update(coef=coef, **extras)
        self.__dict__.update(self._joined(filled_out(self._parts(coef))))

    def _parts(self, coef: Any) -> dict[str, tuple[Any, int]]:
        """Each argument, with the number of axes that one problem has."""
        parts = {"sigma": (self.sigma, 0), "dispersion": (self.dispersion, 0)}
        if isinstance(coef, JointNormal):
            return parts | {"loc": (coef.loc, 1), "mixing": (coef.mixing, 2)}
        return parts | {"coef": (coef, int(not isinstance(coef, list | dict)))}

    @staticmethod
    def _joined(fields: dict[str, Any]) -> dict[str, Any]:
        if "loc" in fields:
            fields["coef"] = JointNormal(fields.pop("loc"), fields.pop("mixing"))
        return fields

    @property
    def joint(self) -> JointNormal | None:
        return self.coef if isinstance(self.coef, JointNormal) else None

    @property
    def is_normal(self) -> bool:  # type: ignore[override]
        each = jax.tree.leaves(self.coef, is_leaf=lambda d: isinstance(d, dist.Distribution))
        return self.joint is not None or all(type(d) is dist.Normal for d in each)

    def inputs(self) -> Any:
        return self if is_traced(self) else None

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        coef, columns = (self.coef, self.columns) if self.columns else self._stacked(k, terms)
        fields, batch = align(self._parts(coef))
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

    # The rest is for one problem's bound prior.

    def _kinds(self) -> list[tuple[Any, np.ndarray]]:
        return [(d, np.array(c)) for d, c in zip(self.coef, self.columns or (), strict=True)]

    def flat(self, k: int) -> np.ndarray:
        """Which coefficients have no prior."""
        return ~np.isin(np.arange(k), [j for members in self.columns or () for j in members])

    def coef_log_density(self, coef: Array) -> Array:
        total = jnp.zeros((), coef.dtype)
        for d, columns in self._kinds():
            values = coef if len(columns) == len(coef) else coef[columns]
            total += jax.vmap(lambda one, x: scalar(one.log_prob(x)))(d, values).sum()
        return total

    def extra_log_density(self, name: str, log_value: Array) -> Array:
        """The density of log sigma or of the log dispersion."""
        d, value = getattr(self, name), jnp.exp(log_value)
        if d is None and name == "dispersion":
            return jax.scipy.stats.norm.logpdf(log_value, *DEFAULT_DISPERSION)
        if d is None:
            return log_value
        density = scalar(d.log_prob(value)).astype(value.dtype) + log_value
        return jnp.where(scalar(d.support(value)), density, -jnp.inf)

    def normal_shape(self, k: int, dtype: Any) -> tuple[Array, Array]:
        """Each coefficient's centre and 1 / scale: exact for a Normal, and 0 where flat."""

        def shape(d: Any) -> tuple[Array, Array]:
            if hasattr(d, "loc") and hasattr(d, "scale"):
                return scalar(d.loc), 1 / scalar(d.scale)
            return scalar(d.mean), scalar(d.variance) ** -0.5

        loc = tightness = jnp.zeros(k, dtype)
        for d, columns in self._kinds():
            centre, inverse = jax.vmap(shape)(d)
            loc = loc.at[columns].set(centre.astype(dtype))
            tightness = tightness.at[columns].set(inverse.astype(dtype))
        return loc, tightness
