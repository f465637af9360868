"""The exact Gaussian posterior under Normal or flat coefficients and any prior on sigma."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesjax.engine.axes import lift, spread, take
from bayesjax.engine.keys import Seed, seeds
from bayesjax.engine.mapping import map_problems
from bayesjax.model.families import Gaussian
from bayesjax.model.independent import Independent
from bayesjax.model.pooling_checks import pooling_status
from bayesjax.model.population import Pooled, Population
from bayesjax.model.priors import Prior
from bayesjax.model.scale_mixture import ScaleMixture, scale_mixture
from bayesjax.numerics.arrays import Array, Shape, cast, namespace
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.numerics.quadrature import COARSE, FINE
from bayesjax.numerics.status import is_usable, worst
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows, screen
from bayesjax.results.base import Batch, Count, Draws
from bayesjax.results.marginals import Joint, Marginal
from bayesjax.results.quadrature_marginals import (
    ROW_BLOCK,
    MixtureMarginal,
    SigmaMarginal,
    moments,
    sigma_moments,
)
from bayesjax.results.updatable import FactorPosterior


@struct
class QuadratureDiagnostics:
    log_evidence: Array  # with each flat part of the prior taken as a density of 1


@struct
class QuadraturePosterior(FactorPosterior):
    """A mixture of Normals over sigma, and over the draws of a learnt prior."""

    own_prior: Prior
    coef_moments: tuple[Array, Array]
    sigma_moments: tuple[Array, Array]
    diagnostics: QuadratureDiagnostics
    pooled: Pooled | None = static()

    @classmethod
    def from_factor(
        cls, factor: Factor, prior: Prior, batch: Shape, pooled: Pooled | None, **fixed: Any
    ) -> Self:
        """`factor` and `prior` have as many batch axes as `batch`."""
        dtype = factor.y.dtype
        prior, work = cast(prior, dtype), _num_components(prior) * factor.y.shape[-1]
        status, coef, sigma, diagnostics = map_problems(
            _summarise, batch, factor, prior, pooled, dtype=dtype, work=work, label="Exact"
        )
        return cls.holding(
            factor,
            status,
            own_prior=spread(prior, batch, namespace(status)),
            coef_moments=coef,
            sigma_moments=sigma,
            diagnostics=diagnostics,
            pooled=pooled,
            **fixed,
        )

    def mixture(self) -> ScaleMixture:
        """For one problem."""
        return scale_mixture(self.factor, self.own_prior, self.pooled is not None)

    @property
    def num_components(self) -> int:
        return _num_components(self.own_prior)

    @property
    def population(self) -> Population | None:
        if not isinstance(self.own_prior, Population):
            return None
        return take(self.own_prior, self.shape, (0,) * len(self.shape))

    @property
    def prior(self) -> Prior:
        """The prior; after a pooled fit, the `Population` that was learnt."""
        return self.population or self.own_prior

    def stated_prior(self) -> Any:
        return self.pooled or self.own_prior

    def _same_prior(self, other: Self) -> Array:
        mine, theirs = self.stated_prior(), other.stated_prior()
        if len({jax.tree.structure(mine), jax.tree.structure(theirs)}) > 1:
            return jnp.array(False)
        return jnp.array(
            [True, *jax.tree.leaves(jax.tree.map(jnp.array_equal, mine, theirs))]
        ).all()

    @property
    def log_evidence(self) -> Array:
        """log p(y), for a proper prior."""
        prior = self.own_prior
        flat = isinstance(prior, Independent) and (prior.sigma is None or prior.flat(self.k).any())
        if flat or (isinstance(prior, Population) and prior.means is None):
            raise ValueError("a prior with a flat part is improper and has no evidence")
        return self.diagnostics.log_evidence

    @property
    def coef(self) -> Joint:
        rows = lift(Rows(np.eye(self.k), None), (), self.shape)
        marginal = MixtureMarginal(*self.coef_moments, self, rows)
        return Joint(marginal, Partial(_covariances, self, np.eye(self.k)))

    def _extra(self) -> Marginal:
        return SigmaMarginal(*self.sigma_moments, self)

    def _combinations(self, rows: Rows, batch: Shape) -> tuple[MixtureMarginal, Array, Array]:
        work = self.num_components * min(rows.X.shape[-2], ROW_BLOCK)
        mean, sd, noise, status = self._map(_moments, rows, batch=batch, work=work)
        both = mean.shape[:-1]
        kept = lift(self, self.shape, both), lift(rows, batch, both)
        return MixtureMarginal(mean, sd, *spread(kept, both, namespace(mean))), noise, status

    def _linear(self, A: Array, batch: Shape) -> Joint:
        return Joint(self._combinations(Rows(A, None), batch)[0], Partial(_covariances, self, A))

    def _predict(self, rows: Rows, batch: Shape) -> "QuadraturePrediction":
        line, noise, status = self._combinations(rows, batch)
        return QuadraturePrediction(line.source.status, line, noise, status)

    def _sample_one(self, seed: Seed, count: Count) -> Draws:
        mix = self.mixture()
        coef, sigma = _draw(mix, seed, count.value)
        known = mix.identifies(jnp.eye(self.k, dtype=coef.dtype))
        return Draws(jnp.where(known[None], coef, jnp.nan), jnp.where(self.usable, sigma, jnp.nan))


def _num_components(prior: Prior) -> int:
    if not isinstance(prior, Population):
        return 4 * FINE.nodes
    return 4 * COARSE.nodes * prior.dfs.shape[-1]


def _summarise(factor: Factor, prior: Prior, pooled: Pooled | None) -> tuple:
    mix = scale_mixture(factor, prior, pooled is not None)
    coef = moments(mix, Rows(jnp.eye(factor.x.shape[1], dtype=factor.x.dtype), None))[:2]
    evidence = jnp.where(is_usable(mix.status), mix.log_evidence, jnp.nan)
    status = mix.status
    if isinstance(prior, Population):
        status = worst(status, pooling_status(factor, prior, Gaussian(), coef[0]))
    return status.astype(jnp.int32), coef, sigma_moments(mix), QuadratureDiagnostics(evidence)


def _moments(post: QuadraturePosterior, rows: Rows) -> tuple[Array, Array, Array, Array]:
    return moments(post.mixture(), rows)


def _covariance(post: QuadraturePosterior, A: Array) -> Array:
    mix, A = post.mixture(), A.astype(post.dtype)
    sd = moments(mix, Rows(A, None))[1]
    # By polarisation, on rows scaled to unit sd so that the difference loses no digits.
    unit = jnp.where((sd > 0) & jnp.isfinite(sd), sd, 1)
    scaled = A / unit[:, None]

    def row(a: Array) -> Array:
        plus, minus = (moments(mix, Rows(scaled + s * a[None], None))[1] for s in (1, -1))
        return (plus**2 - minus**2) / 4

    known = jnp.outer(~jnp.isnan(sd), ~jnp.isnan(sd))
    return jnp.where(known, jax.lax.map(row, scaled) * jnp.outer(unit, unit), jnp.nan)


def _covariances(post: QuadraturePosterior, A: Array) -> Array:
    return post._map(_covariance, A, batch=A.shape[:-2], work=post.num_components * ROW_BLOCK)


def _draw(mix: ScaleMixture, seed: Seed, count: int) -> tuple[Array, Array]:
    """A node by its weight, then log sigma evenly over its cell, then the coefficients."""
    dtype, (draws, nodes) = mix.weights.dtype, mix.weights.shape
    pick, within = seed.uniform(0, (2, count)).astype(dtype)
    index = jnp.searchsorted(jnp.cumsum(mix.weights.ravel()), pick * mix.weights.sum())
    index = jnp.minimum(index, draws * nodes - 1)
    widths = jax.vmap(lambda panels: panels.nodes()[1])(mix.branches.panels)
    ends = mix.branches.panels.edges[:, :1] + jnp.cumsum(widths, axis=1)
    log_sigma = ends.ravel()[index] - within * widths.ravel()[index]

    def one(which: Array, x: Array, normal: Array) -> Array:
        found = jax.tree.map(lambda a: a[which], mix.branches.found)
        mean, variance = found.coordinates(x[None])
        return found.base + found.basis @ (mean[:, 0] + jnp.sqrt(variance[:, 0]) * normal)

    normal = seed.normal(1, (count, mix.branches.found.base.shape[1]), dtype)
    coef = jax.lax.map(lambda each: one(*each), (index // nodes, log_sigma, normal), batch_size=256)
    return coef, jnp.exp(log_sigma)


@struct
class QuadraturePrediction(Batch):
    """A new response at each row. Every array is `(..., m)`; `row_status` says why one is NaN."""

    line: MixtureMarginal
    aleatoric_var: Array
    row_status: Array

    @property
    def mean(self) -> Array:
        return self.line.mean

    @property
    def epistemic_var(self) -> Array:
        return self.line.sd**2

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for a new response."""
        return replace(self.line, noisy=True).interval(level)

    def mean_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for the expected response."""
        return self.line.interval(level)

    def log_prob(self, y: Any) -> Array:
        """The log predictive density of each `y`."""
        return replace(self.line, noisy=True).ask("log_prob", y)

    def sample(self, key: Any, num_draws: int) -> Array:
        """Joint draws of the responses, `(..., num_draws, m)`."""
        work = num_draws * (self.mean.shape[-1] + self.line.rows.k)
        return self._map(_sample_responses, seeds(key, self.shape), Count(num_draws), work=work)


def _sample_responses(pred: QuadraturePrediction, seed: Seed, count: Count) -> Array:
    coef, sigma = _draw(pred.line.source.mixture(), seed, count.value)
    rows, sound, _ = screen(pred.line.rows.filled(coef.dtype))
    scale = jnp.outer(sigma, jnp.where(sound, rows.weights, 1) ** -0.5)
    draws = coef @ rows.X.T + rows.offset[None] + scale * seed.normal(2, scale.shape, coef.dtype)
    return jnp.where(jnp.isnan(pred.mean)[None], jnp.nan, draws)
