"""The proper prior with a closed form."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.keys import Seed
from bayesjax.numerics.arrays import Array, Shape, is_traced, namespace
from bayesjax.numerics.blocks import Draws
from bayesjax.numerics.linalg import cholesky
from bayesjax.numerics.pytree import build, replace, static
from bayesjax.priors.base import REQUIRED, align, by_term, filled_out, floats, one_positive, require
from bayesjax.priors.density import Density
from bayesjax.priors.drawing import from_density
from bayesjax.priors.rows import ConjugatePrior, PriorRows
from bayesjax.reduce.factor import Factor
from bayesjax.storage.schema import saved_as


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


@saved_as("conjugate")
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
        mean, df, scale = floats(mean, "mean"), one_positive(df, "df"), one_positive(scale, "scale")
        require(mean, "mean", positive=False)
        if axes == 2:
            _require_positive_definite(precision)
        else:
            require(precision, "precision")
        cores = [0 if isinstance(a, dict) else n for a, n in ((mean, 1), (precision, axes))]
        parts = {"mean": (mean, cores[0]), "precision": (precision, cores[1])}
        fields = filled_out(parts | {"df": (df, 0), "scale": (scale, 0)})
        return build(cls, **fields, root=None, precision_axes=axes)

    @property
    def is_diagonal(self) -> bool:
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

    @property
    def own_k(self) -> int | None:
        vectors = [self.mean, *[self.precision] * bool(self.precision_axes)]
        return max((n for a in vectors for n in np.shape(a)[-1:] if n > 1), default=None)

    def draws(self, density: Any, blocks: Any, seed: Seed, count: int) -> Draws:
        rows, dtype = self.rows(None), self.mean.dtype
        sigma = rows.scale * jnp.sqrt(rows.df / (2 * seed.gamma(rows.df / 2, count)))
        unit = from_density(Density.normal(rows.x, 0 * rows.y), (), seed, count).coef
        found = Draws(coef=self.mean[None] + sigma[:, None] * unit, sigma=sigma)
        return jax.tree.map(lambda a: jnp.where(rows.valid, a, jnp.nan).astype(dtype), found)

    def rows(self, factor: Factor | None) -> PriorRows:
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
