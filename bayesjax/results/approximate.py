"""A regression's posterior from an approximate route."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from bayesjax.engine.axes import lift, spread, take
from bayesjax.engine.keys import Seed
from bayesjax.model.population import Population
from bayesjax.model.priors import Prior
from bayesjax.model.regression import Facts
from bayesjax.numerics.arrays import Array, Shape, namespace
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import safe_sqrt
from bayesjax.numerics.status import Status
from bayesjax.reduce.rows import Rows
from bayesjax.results import mixture_prediction
from bayesjax.results.approximations import Normal, Samples, normal_points
from bayesjax.results.base import Count, Draws, Posterior
from bayesjax.results.coefficients import lengths
from bayesjax.results.empirical import NormalMarginal, ThinnedMarginal
from bayesjax.results.marginals import Joint, Marginal
from bayesjax.results.mixture_prediction import MixturePrediction


@struct
class ApproximatePosterior(Posterior):
    """The methods from `identifies` on are for one problem, and serve the batched ones."""

    approximation: Any
    diagnostics: Any
    facts: Facts
    own_prior: Prior
    seed: Seed
    learnt: Population | None

    @property
    def population(self) -> Population | None:
        found = self.learnt or self.own_prior
        first = (0,) * len(self.shape)
        return take(found, self.shape, first) if isinstance(found, Population) else None

    @property
    def prior(self) -> Prior:
        """The prior; after a pooled fit, the `Population` that was learnt."""
        return self.population or self.own_prior

    @property
    def n(self) -> Array:
        return self.facts.n

    @property
    def k(self) -> int:
        return self.facts.span.coef.shape[-1]

    def summary_columns(self) -> dict[str, Array]:
        return self.diagnostics.columns()

    def _predict(self, rows: Rows, batch: Shape) -> MixturePrediction:
        rows, batch = self.noise_weighted(rows, batch)
        work = min(rows.X.shape[-2], mixture_prediction.ROW_BLOCK) * mixture_prediction.POINTS
        found = self._map(mixture_prediction.moments, rows, batch=batch, work=work)
        mean, aleatoric, epistemic, status = found
        both = mean.shape[:-1]
        kept = lift(self, self.shape, both), lift(rows, batch, both)
        source, rows = spread(kept, both, namespace(found))
        return MixturePrediction(source.status, mean, aleatoric, epistemic, status, source, rows)

    def _linear(self, A: Array, batch: Shape) -> Joint:
        work = A.shape[-2] * mixture_prediction.POINTS
        marginal = self._map(type(self)._combine, A, batch=batch, work=work)
        return Joint(marginal, Partial(_covariances, self, A))

    def _sample_one(self, seed: Seed, count: Count) -> Draws:
        coef, log_extra = self.parameters(seed.key(), count.value)
        coef = jnp.where(self.usable & self.facts.span.identified[None], coef, jnp.nan)
        extra = jnp.where(self.usable, jnp.exp(log_extra), jnp.nan)
        return Draws(coef, **{self.family.extra: extra} if self.family.extra else {})

    @property
    def kept_draws(self) -> int | None:
        """How many draws are left, if the chains were thinned."""
        return None

    def identifies(self, A: Array) -> Array:
        return self.facts.span.identifies(A.astype(self.dtype)) & self.usable

    def row_status(self) -> Array:
        """A prediction that the data determine is sound even if some coefficient is not."""
        mended = (self.status == Status.NOT_IDENTIFIED) & (self.facts.span.rank < self.k)
        return jnp.where(mended, Status.OK, self.status).astype(jnp.int32)

    def parameters(self, key: jax.Array, count: int) -> tuple[Array, Array]:
        """Draws of the coefficients, unmasked, and of the log extra parameter (0 if none)."""
        raise NotImplementedError

    def points(self, x: Array, count: int) -> tuple[Array, Array]:
        """Up to `count` equally weighted values of x @ coef and the log extra parameter."""
        raise NotImplementedError

    def _combine(self, A: Array) -> Marginal:
        raise NotImplementedError

    def _covariance(self, A: Array) -> Array:
        raise NotImplementedError


def _covariance(post: ApproximatePosterior, A: Array) -> Array:
    A = jnp.eye(post.k, dtype=post.dtype) if A is None else A.astype(post.dtype)
    known = post.identifies(A)
    return jnp.where(jnp.outer(known, known), post._covariance(A), jnp.nan)


def _covariances(post: ApproximatePosterior, A: Array) -> Array:
    batch, m = ((), post.k) if A is None else (A.shape[:-2], A.shape[-2])
    return post._map(_covariance, A, batch=batch, work=m * m)


@struct
class SamplePosterior(ApproximatePosterior):
    """Draws from MCMC, or SVGD's particles as one chain."""

    approximation: Samples

    @property
    def kept_draws(self) -> int | None:
        chains, draws = self.approximation.values.shape[-3:-1]
        return None if self.approximation.table is None else chains * draws

    def _known(self) -> Array:
        return self._map(_known_coefficients)

    @property
    def draws(self) -> Draws:
        """The chains: `coef` is `(..., chain, draw, k)`, and the others `(..., chain, draw)`."""
        values, xp = self.approximation.values, namespace(self)
        coef, known = values[..., : self.k], self._known()
        if xp is jnp or not known.all():
            coef = xp.where(known[..., None, None, :], coef, xp.nan)
        return Draws(coef, **{self.family.extra: values[..., -1]} if self.family.extra else {})

    @property
    def coef(self) -> Joint:
        marginal, known, xp = (
            self.approximation.marginal(slice(self.k)),
            self._known(),
            namespace(self),
        )
        if xp is jnp or not known.all():
            marginal = _masked(marginal, known)
        return Joint(marginal, Partial(_covariances, self, None))

    def _extra(self) -> Marginal:
        return self.approximation.marginal(-1)

    def _split(self, values: Array) -> tuple[Array, Array]:
        log_extra = jnp.log(values[:, -1]) if self.family.extra else jnp.zeros_like(values[:, 0])
        return values[:, : self.k], log_extra

    def parameters(self, key: jax.Array, count: int) -> tuple[Array, Array]:
        return self._split(self.approximation.choose(key, count))

    def points(self, x: Array, count: int) -> tuple[Array, Array]:
        coef, log_extra = self._split(self.approximation.spaced(count))
        samples = self.approximation
        if not samples.matched or (samples.table is None and samples.walked is None):
            return coef @ x, log_extra
        if self.family.extra == "sigma":
            square = samples.mean[-1] ** 2 + samples.sd[-1] ** 2
            log_extra += jnp.log(square / jnp.exp(2 * log_extra).mean()) / 2
        return _matched((coef @ x)[None], *self._moments(x[None]))[0], log_extra

    def _moments(self, A: Array) -> tuple[Array, Array]:
        """The means and sds of `A @ coef` over all the draws, kept or not."""
        samples = self.approximation
        if samples.cov is None:
            values = A @ samples.flat[:, : self.k].T
            return values.mean(1), values.std(1, ddof=samples.ddof)
        variances = jnp.sum(A @ samples.cov[: self.k, : self.k] * A, axis=1)
        return A @ samples.mean[: self.k], safe_sqrt(jnp.maximum(variances, 0))

    def _combine(self, A: Array) -> Marginal:
        samples, A = self.approximation, A.astype(self.dtype)
        moments = self._moments(A)
        if samples.table is None:
            marginal = samples.kind(*moments, A @ samples.plenty[:, : self.k].T)
        else:
            kept = samples.values.reshape(-1, len(samples.mean))[:, : self.k]
            marginal = ThinnedMarginal(*moments, _matched(A @ kept.T, *moments))
        return _masked(marginal, self.identifies(A))

    def _covariance(self, A: Array) -> Array:
        if self.approximation.cov is not None:
            return A @ self.approximation.cov[: self.k, : self.k] @ A.T
        values = A @ self.approximation.flat[:, : self.k].T
        return jnp.atleast_2d(jnp.cov(values, ddof=self.approximation.ddof))


def _matched(values: Array, mean: Array, sd: Array) -> Array:
    """Each row of `values`, moved and stretched to a known mean and sd."""
    centred = values - values.mean(1, keepdims=True)
    own = safe_sqrt(jnp.mean(centred**2, axis=1))
    return mean[:, None] + centred * (sd / jnp.where(own > 0, own, 1))[:, None]


def _known_coefficients(post: ApproximatePosterior) -> Array:
    return post.facts.span.identified


def _masked(marginal: Any, known: Array) -> Any:
    xp = namespace(marginal, known)
    return jax.tree.map(
        lambda a: xp.where(known if a.ndim == known.ndim else known[..., None], a, xp.nan), marginal
    )


@struct
class NormalPosterior(ApproximatePosterior):
    """A Normal over the coefficients and the log of sigma or the dispersion."""

    approximation: Normal

    @property
    def coef(self) -> Joint:
        return Joint(self._map(_normal_coefficients), Partial(_covariances, self, None))

    def _extra(self) -> Marginal:
        return self._map(_normal_extra)

    def _parts(self) -> tuple[Array, Array, Array, Array]:
        """The means and bases of the coefficients and of the log extra parameter."""
        mean, basis, k = self.approximation.mean, self.approximation.basis, self.k
        return mean[:k], basis[:, :k], mean[k:].sum(), basis[:, k:].sum(1)

    def parameters(self, key: jax.Array, count: int) -> tuple[Array, Array]:
        mean, basis, extra_mean, extra_basis = self._parts()
        z = jax.random.normal(key, (count, len(basis)), mean.dtype)
        return mean[None] + z @ basis, extra_mean + z @ extra_basis

    def points(self, x: Array, count: int) -> tuple[Array, Array]:
        mean, basis, extra_mean, extra_basis = self._parts()
        first, second = normal_points(count, 2).T.astype(mean.dtype)
        along = basis @ x
        sd = lengths(along)
        direction = along / jnp.where(sd > 0, sd, 1)
        shared = direction @ extra_basis
        rest = lengths(extra_basis - shared * direction)
        return mean @ x + sd * first, extra_mean + shared * first + rest * second

    def _combine(self, A: Array) -> Marginal:
        mean, basis, A = *self._parts()[:2], A.astype(self.dtype)
        return _masked(NormalMarginal(A @ mean, lengths(A @ basis.T)), self.identifies(A))

    def _covariance(self, A: Array) -> Array:
        root = A @ self._parts()[1].T
        return root @ root.T


def _normal_coefficients(post: NormalPosterior) -> Marginal:
    mean, basis = post._parts()[:2]
    return _masked(NormalMarginal(mean, lengths(basis.T)), post.facts.span.identified & post.usable)


def _normal_extra(post: NormalPosterior) -> Marginal:
    mean, basis = post._parts()[2:]
    return _masked(NormalMarginal(mean, lengths(basis), logged=True), post.usable)
