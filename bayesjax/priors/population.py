"""A prior learnt from a batch, and the request to learn one."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.numerics.arrays import Array, Shape, has_values, is_traced, namespace
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import replace, static
from bayesjax.priors.base import Prior
from bayesjax.priors.density import Density, ScaledInverseChi, Scales
from bayesjax.priors.jeffreys import Jeffreys
from bayesjax.priors.rows import ConjugatePrior, PriorRows
from bayesjax.reduce.factor import Factor
from bayesjax.storage.schema import saved_as

# A part of a group's posterior with less weight than this is left out. Otherwise the wide part,
# however rare, would set the sd of every group with few rows.
LEAST_SHARE = 0.02


class Pooled(Prior):
    """Learn the prior from the batch, so that small groups borrow strength from the others.

    The coefficients come from one Normal population with a full covariance, but for a rare group
    that its own rows set apart. In the Gaussian family the noise variances come from one scaled
    inverse chi-squared. With `coef=False` only those are pooled, and the coefficients are flat. The
    result's `prior` is a `Population`. For the negative binomial, `coef=False` draws each
    dispersion towards a trend in the mean count, and leaves the coefficients under `Weak`.
    """

    is_normal = True
    learns = True
    coef: bool = static(default=True)

    def __post_init__(self) -> None:
        if not isinstance(self.coef, bool | np.bool_):
            raise ValueError(
                f"Pooled's coef must be True or False, not {self.coef!r}: write Pooled() to pool "
                "every coefficient, or Pooled(coef=False) to pool only the noise"
            )

    def check(self, family: Any) -> None:
        if not (self.coef or family.reduces or family.name == "negative_binomial"):
            raise ValueError(
                "Pooled(coef=False) pools the noise, so it needs the gaussian or the "
                "negative_binomial family"
            )
        if family.has_intercept or len(family.predictors) > 1:
            raise ValueError(f"Pooled cannot yet pool the {family.name} family; use Weak")


@saved_as("population")
class Population(Prior, listed=False):
    """Where a batch's groups come from, as draws that carry the uncertainty about it.

    In each draw the coefficients are Normal(`means`, `roots @ roots.T`), and the noise variance is
    Scaled-Inv-chi^2(`dfs`, `scales`^2). A part that was not learnt is None. `mean`, `cov`, `sd`,
    `df` and `scale` summarise the draws. Pass it as `prior=` to fit further groups.

    If it has `shares`, its last draw is the wide part, and `share` is that part's.
    """

    is_normal = True
    is_population = True
    means: Array  # (draws, k)
    roots: Array  # (draws, k, k), upper triangular
    dfs: Array  # (draws,)
    scales: Array
    shares: Array = None
    terms: tuple[str, ...] | None = static(default=None)
    settled: bool = static(default=True)  # whether it passed its check
    # Whether it is for one group whose rows it has seen, so that they leave the shares as they are.
    is_own: bool = static(default=False)

    @property
    def main(self) -> Self:
        """Without the wide part."""
        if self.shares is None:
            return self
        rank = self.shares.ndim - 1
        return jax.tree.map(
            lambda a: a[(*[slice(None)] * rank, slice(-1))], replace(self, shares=None)
        )

    @property
    def share(self) -> Array:
        return 0.0 if self.shares is None else self.shares[..., -1]

    @property
    def mean(self) -> Array:
        return None if self.means is None else self.main.means.mean(-2)

    @property
    def cov(self) -> Array:
        """The covariance between groups."""
        return None if self.roots is None else (self.main.roots @ self.main.roots.mT).mean(-3)

    @property
    def sd(self) -> Array:
        return None if self.roots is None else (self.main.roots**2).sum(-1).mean(-2) ** 0.5

    @property
    def df(self) -> Array:
        return None if self.dfs is None else namespace(self).median(self.main.dfs, axis=-1)

    @property
    def scale(self) -> Array:
        return None if self.scales is None else namespace(self).median(self.main.scales, axis=-1)

    @property
    def batch(self) -> Shape:
        return self.dfs.shape[:-1] if self.means is None else self.means.shape[:-2]

    def __repr__(self) -> str:
        if not has_values(self) or self.batch:
            return f"Population(batch={self.batch})"
        lines = ["Population"]
        if self.means is not None:
            names = [repr(t)[1:-1] for t in self.terms or ()] or list(map(str, range(len(self.sd))))
            width = max(map(len, [*names, "term"]))
            lines.append(f"  {'term':{width}} {'mean':>11} {'+/-':>9} {'sd':>10}  correlation")
            correlation = np.asarray(self.cov) / np.outer(self.sd, self.sd)
            for j, (name, error) in enumerate(zip(names, self.main.means.std(0), strict=True)):
                row = " ".join(f"{value:5.2f}" for value in correlation[j, : j + 1])
                numbers = f"{self.mean[j]:11.5g} {error:9.2g} {self.sd[j]:10.4g}"
                lines.append(f"  {name:{width}} {numbers}  {row}")
        if self.shares is not None:
            lines.append(f"  {self.share:.2%} of the groups lie apart from these")
        if self.dfs is not None:
            lines.append(f"  sigma^2 ~ Scaled-Inv-chi^2(df={self.df:.4g}, scale={self.scale:.4g})")
        return "\n".join(lines)

    def inputs(self) -> Any:
        return self if is_traced(self) else None

    def covers(self, k: int) -> bool:
        return self.means is not None

    def check(self, family: Any) -> None:
        if (self.dfs is None) == family.has_sigma or family.has_intercept:
            raise ValueError(f"this population was learnt for another family than {family.name}")

    def bind(self, k: int, terms: Sequence[str] | None = None) -> tuple[Self, Shape]:
        if self.means is not None:
            if self.means.shape[-1] != k:
                raise ValueError(f"the population has {self.means.shape[-1]} coefficients, not {k}")
            if terms is not None and self.terms not in (None, tuple(terms)):
                raise ValueError(f"the population's terms are {self.terms}, not {tuple(terms)}")
        return self, self.batch

    def one(self, k: int) -> Density:
        """The density of a population cut down to a single draw, with no axis of draws."""
        noise = {} if self.dfs is None else {"sigma": ScaledInverseChi(self.dfs, self.scales)}
        if self.means is None:
            return Density.apart(k, self.dfs.dtype, (), (), **noise)
        mixing = invert_upper(self.roots)
        return Density.normal(mixing, mixing @ self.means, **noise)

    def collapsed(self, weights: Array) -> "Population":
        """One draw, with no axis for it, that has the moments of the draws so weighted."""
        merged = self
        if self.dfs is not None:
            dfs, scales = (jnp.exp(weights @ jnp.log(a)) for a in (self.dfs, self.scales))
            merged = replace(merged, dfs=dfs, scales=scales)
        if self.means is None:
            return merged
        # Relative to the first draw's root, which keeps the digits of uncentred predictors.
        mean, inverse = weights @ self.means, invert_upper(self.roots[0])
        gaps = (self.means - mean[None]) @ inverse.T
        parts = jnp.concatenate([inverse[None] @ self.roots, gaps[..., None]], axis=-1)
        relative = jnp.einsum("d,dik,djk->ij", weights, parts, parts)
        root = self.roots[0] @ jnp.flip(cholesky(jnp.flip(relative))).T
        return replace(merged, means=mean, roots=root)

    def density(self, scales: Scales) -> Density:
        """The approximate routes see a single Normal with the main part's moments."""
        first = jax.tree.leaves(self.main)[0]
        weights = jnp.full(len(first), 1 / len(first), first.dtype)
        return self.main.collapsed(weights).one(len(scales.centre))


@saved_as("moderated")
class Moderated(ConjugatePrior, listed=False):
    """Flat coefficients, and the noise's prior that a population leaves for one group."""

    is_flat = True
    df: Array
    scale: Array

    def rows(self, factor: Factor) -> PriorRows:
        return replace(Jeffreys().rows(factor), df=self.df, scale=self.scale)
