"""The Gaussian priors with a closed form. Each is a few more rows under the data's."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.model.priors import REQUIRED, Prior, align, by_term, filled_out
from bayesjax.numerics.arrays import Array, Shape, as_numbers, is_traced, namespace
from bayesjax.numerics.linalg import cholesky
from bayesjax.numerics.pytree import build, replace, static, struct
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import intercept_mask


@struct
class PriorRows:
    """A density proportional to sigma^-(df + rank + 2) exp(-(ss + |y - x b|^2) / 2 sigma^2)."""

    x: Array
    y: Array
    df: Array
    scale: Array
    log_det: Array  # of `x`, if the prior is proper
    valid: Array

    @property
    def ss(self) -> Array:
        return self.df * self.scale**2


class ConjugatePrior(Prior):
    is_proper = False
    is_diagonal = False
    # Whether each identified coefficient costs the noise a degree of freedom.
    counts_columns = False

    def rows(self, factor: Factor) -> PriorRows:
        """One problem's prior."""
        raise NotImplementedError


def floats(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return {term: floats(each, name) for term, each in value.items()}
    array = as_numbers(value, f"the prior's {name}")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def require(tree: Any, name: str, positive: bool = True, owner: str = "the prior") -> None:
    for leaf in jax.tree.leaves(tree):
        if not is_traced(leaf):
            values = np.asarray(leaf)
            if not np.all(np.isfinite(values) & ((values > 0) | (not positive))):
                raise ValueError(f"{owner}'s {name} must be finite" + " and positive" * positive)


def _require_positive_definite(precision: Array) -> None:
    if precision.ndim < 2 or precision.shape[-1] != precision.shape[-2]:
        raise ValueError(
            f"precision must be a scalar or (..., k, k), not {precision.shape}; use "
            "Conjugate.diagonal for (..., k) or Conjugate.isotropic for one value a problem"
        )
    require(precision, "precision", positive=False)
    if is_traced(precision):
        return
    matrix = np.asarray(precision)
    size = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    allowed = np.finfo(matrix.dtype).eps ** 0.5 * size[..., None] * size[..., None, :]
    if np.any(np.abs(matrix - matrix.mT) > allowed):
        raise ValueError("the prior's precision must be symmetric")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError("the prior's precision must be positive definite") from None


@struct
class Jeffreys(ConjugatePrior):
    """p(beta, sigma^2) proportional to 1 / sigma^2. Its intervals are the classical ones.

    It needs more rows than columns, and has no evidence.
    """

    counts_columns = True

    def rows(self, factor: Factor) -> PriorRows:
        zero, k = np.zeros((), factor.y.dtype), factor.x.shape[-1]
        return PriorRows(np.zeros((0, k), zero.dtype), zero[None][:0], zero, zero, zero, np.True_)


@struct
class Conjugate(ConjugatePrior):
    """sigma^2 ~ Scaled-Inv-chi^2(df, scale^2) and beta | sigma ~ N(mean, sigma^2 / precision).

    `mean` is a scalar or `(..., k)`, `precision` a scalar or `(..., k, k)`, and `df` and `scale`
    are `(...)`. On tables, `mean` and `precision` may be dicts by term, with `"*"` for the rest.
    Values out of range raise, or set the status `invalid_prior` if they are traced.

    >>> Conjugate(mean=0, precision=0.1, df=1, scale=1).df
    array(1.)
    """

    mean: Any
    precision: Any
    df: Any
    scale: Any
    # A posterior's `params` keep the factor of their precision, which has twice its digits.
    root: Any = None
    precision_axes: int = static(default=0)
    is_proper = True

    def __init__(self, mean: Any, precision: Any, df: Any, scale: Any) -> None:
        precision = floats(precision, "precision")
        axes = 1 if isinstance(precision, dict) else min(precision.ndim, 1) * 2
        self.__dict__.update(self._checked(mean, precision, df, scale, axes).__dict__)

    @classmethod
    def isotropic(cls, mean: Any, precision: Any, df: Any, scale: Any) -> Self:
        """With `precision` of shape `(...)`: one value for all of a problem's coefficients."""
        return cls._checked(mean, floats(precision, "precision"), df, scale, 0)

    @classmethod
    def diagonal(cls, mean: Any, precision: Any, df: Any, scale: Any) -> Self:
        """With `precision` of shape `(..., k)`: one value for each coefficient."""
        return cls._checked(mean, floats(precision, "precision"), df, scale, 1)

    @classmethod
    def _checked(cls, mean: Any, precision: Any, df: Any, scale: Any, axes: int) -> Self:
        for name, value in {"df": df, "scale": scale}.items():
            if isinstance(value, Mapping):
                raise TypeError(f"{name} is one number for all the terms, as in {name}=1")
        mean, df, scale = floats(mean, "mean"), floats(df, "df"), floats(scale, "scale")
        require(mean, "mean", positive=False)
        require(df, "df")
        require(scale, "scale")
        if axes == 2:
            _require_positive_definite(precision)
        else:
            require(precision, "precision")
        cores = [0 if isinstance(a, dict) else n for a, n in ((mean, 1), (precision, axes))]
        parts = {"mean": (mean, cores[0]), "precision": (precision, cores[1])}
        fields = filled_out(parts | {"df": (df, 0), "scale": (scale, 0)})
        return build(cls, **fields, root=None, precision_axes=axes)

    @property
    def is_diagonal(self) -> bool:  # type: ignore[override]
        return self.precision_axes < 2

    def __repr__(self) -> str:
        fields = ", ".join(f"{n}={getattr(self, n)}" for n in ("mean", "precision", "df", "scale"))
        return f"Conjugate{('.isotropic', '.diagonal', '')[self.precision_axes]}({fields})"

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        def per_term(value: Any, name: str, axes: int, default: Any) -> Array:
            xp = namespace(value)
            if isinstance(value, dict):
                return xp.stack(xp.broadcast_arrays(*by_term(value, terms, name, default)), -1)
            if value.ndim == 0 or (axes == 1 and value.shape[-1] == 1):
                return xp.broadcast_to(value, value.shape[:-1] + (k,) * axes)
            if axes and value.shape[-1] != k:
                raise ValueError(
                    f"the prior's {name} has shape {value.shape}, but there are {k} coefficients"
                )
            return value

        axes = self.precision_axes
        fields, batch = align(
            {
                "mean": (per_term(self.mean, "mean", 1, 0.0), 1),
                "precision": (per_term(self.precision, "precision", axes, REQUIRED), axes),
                "df": (self.df, 0),
                "scale": (self.scale, 0),
                "root": (self.root, 2),
            }
        )
        return replace(self, **fields), batch

    def rows(self, factor: Factor) -> PriorRows:
        k = len(self.mean)
        identity = jnp.eye(k, dtype=self.mean.dtype)

        def root_of(prior: Conjugate) -> Array:
            if prior.root is not None:
                return prior.root
            if prior.precision_axes == 2:
                return cholesky(prior.precision)
            return jnp.diag(jnp.broadcast_to(jnp.sqrt(prior.precision), (k,)))

        # Judged apart from the gradient, which then only ever meets a valid prior.
        given = jax.lax.stop_gradient(self)
        diagonal = jnp.abs(jnp.diagonal(root_of(given)))
        positive = jnp.append(diagonal, jnp.stack([given.df, given.scale]))
        valid = jnp.all(jnp.isfinite(positive) & (positive > 0)) & jnp.isfinite(given.mean).all()
        safe = jax.tree.map(lambda a: jnp.where(valid, a, identity if a.ndim == 2 else 1), self)
        root = root_of(safe)
        diagonal = jnp.diagonal(root)
        y = diagonal * safe.mean if self.is_diagonal else root @ safe.mean
        return PriorRows(root, y, safe.df, safe.scale, jnp.log(jnp.abs(diagonal)).sum(), valid)


@struct
class Zellner(ConjugatePrior):
    """The g-prior: slopes ~ N(0, g sigma^2 (Xc'WXc)^-1) for the centred columns Xc.

    It is flat on log sigma and on the intercept, the first non-zero constant column. `g` is `(...)`
    and is each problem's number of rows by default. Evidences compare models with an intercept.
    """

    g: Any = None

    def __post_init__(self) -> None:
        if self.g is not None:
            if isinstance(self.g, Mapping):
                raise TypeError("g is one number for all the terms, as in Zellner(g=100)")
            object.__setattr__(self, "g", floats(self.g, "g"))
            require(self.g, "g")

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        return self, np.shape(self.g)

    def strength(self, factor: Factor) -> tuple[Array, Array]:
        """g, or 1 in its place, and whether it is valid."""
        if self.g is None:
            return jnp.where(factor.count > 0, factor.count, 1), jnp.array(True)
        valid = jnp.isfinite(self.g) & (self.g > 0)
        return jnp.where(valid, self.g, 1), valid

    def rows(self, factor: Factor) -> PriorRows:
        g, valid = self.strength(factor)
        is_intercept = intercept_mask(factor.constant)
        ones = jnp.sum(factor.x, axis=1, where=is_intercept[None])
        means = ones @ factor.x / jnp.where(is_intercept.any(), ones @ ones, 1)
        centred = jnp.where(is_intercept[None], 0, factor.x - jnp.outer(ones, means))
        df = -is_intercept.sum().astype(g.dtype)
        zeros = jnp.zeros(len(ones), g.dtype)
        return PriorRows(centred / jnp.sqrt(g), zeros, df, zeros[0], zeros[0], valid)
