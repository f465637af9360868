"""The exact posterior of a batch of proportions, and its predictions."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches
from bayesjax.engine.elementwise import guarded
from bayesjax.engine.keys import Seed, seeds
from bayesjax.engine.machine import require_memory
from bayesjax.families.base import as_count
from bayesjax.numerics import beta
from bayesjax.numerics.arrays import Array, as_numbers, is_traced, namespace
from bayesjax.numerics.pytree import static, struct
from bayesjax.numerics.special import library
from bayesjax.numerics.status import Status, verdict, warn_flagged, worst
from bayesjax.results.batch import Batch, Count
from bayesjax.results.marginals import Delegating, Marginal, tail_probability
from bayesjax.storage.origin import derived
from bayesjax.storage.schema import saved_as


@saved_as("beta")
@struct
class BetaMarginal(Marginal):
    """Equally likely Betas along a last axis: one for a stated prior, several for a learnt one."""

    alphas: Array
    betas: Array

    @property
    def mean(self) -> Array:
        return (self.alphas / (self.alphas + self.betas)).mean(-1)

    @property
    def sd(self) -> Array:
        total = self.alphas + self.betas
        within = self.alphas / total * self.betas / total / (total + 1)
        return (within.mean(-1) + (self.alphas / total).var(-1)) ** 0.5

    def _quantile(self, q: Any) -> Array:
        return beta.mixture_quantile(q, self.alphas, self.betas)

    def _tail(self, x: Array, upper: bool) -> Array:
        x = x.astype(self.alphas.dtype)
        if upper:
            return beta.mixture_cdf(1 - x, self.betas, self.alphas)
        return beta.mixture_cdf(x, self.alphas, self.betas)

    def __repr__(self) -> str:
        return f"Beta(mean={self.mean}, sd={self.sd})"


def screen_counts(successes: Array, trials: Array) -> tuple[Array, Array, Array]:
    """The counts, with those that are missing or invalid as none of none, and their status."""
    xp = namespace(successes, trials)
    successes, trials = as_count(successes), as_count(trials)
    missing = xp.isnan(successes) | xp.isnan(trials)
    finite = xp.isfinite(successes) & xp.isfinite(trials)
    whole = (successes == xp.round(successes)) & (trials == xp.round(trials))
    sound = finite & whole & (successes >= 0) & (successes <= trials)
    checks = {Status.INVALID_DATA: ~finite & ~missing, Status.OUT_OF_SUPPORT: ~sound & ~missing}
    return xp.where(sound, successes, 0), xp.where(sound, trials, 0), verdict(checks)


@saved_as("proportions", prior="own_prior")
@struct
class BetaPosterior(Batch, Delegating):
    """Beta(a + successes, b + failures) for each problem, with a marginal's methods."""

    successes: Array
    trials: Array
    own_prior: BetaMarginal
    # For a pooled prior, what learns it from the counts.
    learn: Any = static(default=None)

    @classmethod
    def of(
        cls, status: Array, successes: Array, trials: Array, prior: Any, learn: Any = None
    ) -> Self:
        """From screened counts. Everything is broadcast to one batch."""
        xp = namespace(status, successes, prior)
        if learn is not None:
            *drawn, pooling = learn(successes, trials)
            prior = BetaMarginal(*(xp.asarray(p, successes.dtype) for p in drawn))
            # An earlier verdict was on a population that this one replaces.
            status = worst(xp.where(status == Status.POOR_POOLING, 0, status), pooling)
        shapes = {"the counts": successes.shape, "the prior": prior.alphas.shape[:-1]}
        batch = broadcast_batches(shapes)
        prior = jax.tree.map(lambda p: xp.broadcast_to(p, (*batch, p.shape[-1])), prior)
        status, successes, trials = (xp.broadcast_to(a, batch) for a in (status, successes, trials))
        return cls(status, successes, trials, prior, learn)

    @property
    def prior(self) -> BetaMarginal:
        """Each problem's prior; after pooling, the one population that was learnt."""
        first = (0,) * len(self.shape) * (self.learn is not None)
        return jax.tree.map(lambda p: p[first], self.own_prior)

    @property
    def marginal(self) -> BetaMarginal:
        xp, prior, known = namespace(self), self.own_prior, self.usable[..., None]
        successes, failures = self.successes[..., None], (self.trials - self.successes)[..., None]
        parts = prior.alphas + successes, prior.betas + failures
        return BetaMarginal(*(xp.where(known, part, xp.nan) for part in parts))

    @property
    def a(self) -> Array:
        """The posterior's first parameter; after pooling, its median over the prior's draws."""
        return namespace(self).median(self.marginal.alphas, axis=-1)

    @property
    def b(self) -> Array:
        return namespace(self).median(self.marginal.betas, axis=-1)

    @property
    def log_evidence(self) -> Array:
        """The log probability of the total count; after pooling, given the other problems'."""
        xp, prior = namespace(self), self.own_prior
        counts = self.successes[..., None], self.trials[..., None]
        # A learnt prior's draws have seen this count, which the harmonic mean takes out again.
        found = -_log_mean_exp(-beta.log_pmf(*counts, prior.alphas, prior.betas))
        return xp.where(self.usable, found, xp.nan)

    def update(self, successes: Any, trials: Any) -> Self:
        """The same as one fit to the summed counts. A pooled prior is learnt again."""
        new = as_numbers(successes, "successes"), as_numbers(trials, "trials")
        broadcast_batches({"the posterior": self.shape, "successes": new[0].shape})
        xp = namespace(self, new)
        successes, trials, status = screen_counts(*(xp.asarray(a, self.dtype) for a in new))
        old = xp.broadcast_arrays(self.status, status, self.successes, successes)
        status = worst(old[0], old[1])
        trials = sum(xp.broadcast_arrays(self.trials, trials))
        post = self.of(status, old[2] + old[3], trials, self.own_prior, self.learn)
        warn_flagged(post.status)
        return derived(post, self)

    def sample(self, key: Any, num_draws: int) -> Array:
        """Draws of the proportion, `(..., num_draws)`."""
        return self._map(_draw, seeds(key, self.shape), Count(num_draws), work=num_draws)

    def predict(self, trials: Any = 1) -> "CountPrediction":
        """The distribution of the successes in further `trials`, which broadcast with the batch."""
        trials, largest = as_numbers(trials, "trials"), None
        trials = as_count(trials) if trials.dtype.kind == "f" else trials
        if not is_traced(trials):
            values = np.asarray(trials)
            if not np.all(np.isfinite(values) & (values >= 0) & (values == np.round(values))):
                raise ValueError(
                    f"trials must be whole numbers that are not negative, not {values}"
                )
            largest = int(values.max(initial=0))
        batch = broadcast_batches({"the posterior": self.shape, "trials": trials.shape})
        xp = namespace(self, trials)
        rate = jax.tree.map(lambda p: xp.broadcast_to(p, (*batch, p.shape[-1])), self.marginal)
        trials = xp.broadcast_to(trials.astype(self.dtype), batch)
        return CountPrediction(xp.broadcast_to(self.status, batch), trials, rate, largest)


def _log_mean_exp(values: Array) -> Array:
    return library(values).logsumexp(values, axis=-1) - math.log(values.shape[-1])


def _draw_rates(rate: BetaMarginal, key: jax.Array, count: int) -> Array:
    choice_key, key = jax.random.split(key)
    which = jax.random.randint(choice_key, (count,), 0, len(rate.alphas))
    a, b = rate.alphas[which], rate.betas[which]
    return guarded(lambda a, b: jax.random.beta(key, a, b, dtype=a.dtype), a, b)


def _draw(post: BetaPosterior, seed: Seed, count: Count) -> Array:
    return _draw_rates(post.marginal, seed.key(), count.value)


@struct
class CountPrediction(Batch):
    """Beta-binomial: the successes in `trials` further trials."""

    trials: Array
    rate: BetaMarginal
    largest: int | None = static()  # None where the trials are traced

    @property
    def mean(self) -> Array:
        return self.trials * self.rate.mean

    @property
    def aleatoric_var(self) -> Array:
        """E[n p (1 - p)], which more data does not remove."""
        return self.trials * (self.rate.mean * (1 - self.rate.mean) - self.rate.sd**2)

    @property
    def epistemic_var(self) -> Array:
        """Var(n p), which more data does remove."""
        return (self.trials * self.rate.sd) ** 2

    def log_prob(self, successes: Any) -> Array:
        xp = namespace(self, successes)
        given = as_numbers(successes, "successes").astype(self.dtype)
        given, trials = xp.broadcast_arrays(given, self.trials)
        counts, trials, status = screen_counts(given, trials)
        shape = (*counts.shape, self.rate.alphas.shape[-1])
        a, b = (xp.broadcast_to(p, shape) for p in (self.rate.alphas, self.rate.betas))
        found = _log_mean_exp(beta.log_pmf(counts[..., None], trials[..., None], a, b))
        return xp.where(xp.isnan(given + found), xp.nan, xp.where(status == 0, found, -xp.inf))

    def mean_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for the expected count."""
        lower, upper = self.rate.interval(level)
        return self.trials * lower, self.trials * upper

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The central interval for the count, which holds at least `level`."""
        if self.largest is None:
            raise ValueError("interval sums over every count, so trials must not be traced")
        xp, tail = namespace(self), tail_probability(level)
        size = 8 * (self.largest + 1) * self.rate.alphas.size * self.dtype.itemsize
        require_memory(size, "these intervals", "predict for fewer problems, or use sample")
        counts = np.arange(self.largest + 1).reshape(-1, *(1,) * len(self.shape))
        cdf = xp.cumsum(xp.exp(self.log_prob(counts)), axis=0)
        lower, upper = (xp.minimum((cdf < q).sum(0), self.trials) for q in (tail, 1 - tail))
        return xp.where(self.usable, lower, xp.nan), xp.where(self.usable, upper, xp.nan)

    def sample(self, key: Any, num_draws: int) -> Array:
        """Draws of the count, `(..., num_draws)`."""
        return self._map(_draw_counts, seeds(key, self.shape), Count(num_draws), work=num_draws)


def _draw_counts(pred: CountPrediction, seed: Seed, count: Count) -> Array:
    rate_key, key = jax.random.split(seed.key())
    rates = _draw_rates(pred.rate, rate_key, count.value)
    counts = jax.random.binomial(key, pred.trials, jnp.nan_to_num(rates), dtype=rates.dtype)
    return jnp.where(jnp.isnan(rates), jnp.nan, counts)
