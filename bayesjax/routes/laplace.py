"""A Normal at each problem's mode, with the curvature there."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift, spread
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.model.families import Gaussian
from bayesjax.model.online import Previous
from bayesjax.model.regression import EXTRA_LENIENCY
from bayesjax.model.target import Affine, Start
from bayesjax.numerics.arrays import Array, Shape, cast, namespace
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import replace, settings, struct
from bayesjax.numerics.status import Status, verdict, worst
from bayesjax.reduce.batch import reduce_rows
from bayesjax.reduce.merging import MAX_ROWS
from bayesjax.reduce.rows import Rows
from bayesjax.results.approximations import Normal
from bayesjax.routes import importance
from bayesjax.routes.approximate import Approximate, Outcome
from bayesjax.routes.base import Problems
from bayesjax.routes.importance import Accuracy

SEARCH_STEPS = 100  # of Newton's method, over all of a problem's searches


@struct
class LaplaceDiagnostics(Accuracy):
    pareto_k: Array
    log_evidence: Array  # Laplace's estimate; up to a constant under an improper prior

    def columns(self) -> dict[str, Array]:
        return {n: getattr(self, n) for n in ("pareto_k", "mean_error", "sd_ratio")}


@settings
class Laplace(Approximate):
    """The mode and curvature over the coefficients and log sigma or the log dispersion.

    The answer is deterministic and can be differentiated. Importance sampling checks it, and sets
    `poor_approximation` where it is off.
    """

    needs_key = False

    def gradients(self, size: int) -> int:
        return importance.DRAWS + SEARCH_STEPS * size

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        return self._map(
            _laplace, start, seed, shared=(shared,), work=importance.values_held(start.target)
        )

    def update(self, post: Any, rows: Rows, own: Shape, discount: Any, dtype: np.dtype) -> Any:
        if discount is not None and post.facts.prior is None:
            raise ValueError("this fit was saved without its prior's shape; fit again to discount")
        rows, own = post.noise_weighted(rows, own)
        shapes = {"the posterior": post.shape, "the rows": own, "discount": np.shape(discount)}
        batch = broadcast_batches(shapes)
        old, rows = lift(cast(post, dtype), post.shape, batch), lift(rows, own, batch)
        discount = lift(discount, np.shape(discount), batch)
        prior = map_problems(_as_prior, batch, old, discount, dtype=dtype)
        data = reduce_rows(rows, batch, dtype) if isinstance(post.family, Gaussian) else rows
        seed = spread(old.seed, batch, namespace(old.seed)).fold(0, 2)
        new = self.fit(Problems(data, prior, post.family, post.uses, seed, batch, dtype))
        outcome, facts = map_problems(_carried_on, batch, old, new, discount, dtype=dtype)
        kept = spread((old.own_prior, old.learnt), batch, namespace(outcome))
        return replace(new, **vars(outcome), facts=facts, own_prior=kept[0], learnt=kept[1])


def _in_range(discount: Array | None) -> Array:
    return jnp.array(True) if discount is None else (discount >= 0) & (discount <= 1)


def _as_prior(old: Any, discount: Array | None) -> Previous:
    normal, sound = old.approximation, old.usable
    basis = jnp.where(sound, normal.basis, jnp.eye(len(normal.mean), dtype=old.dtype))
    first = None if discount is None else jnp.where(sound, old.facts.prior, 0)
    discount = None if discount is None else jnp.where(_in_range(discount), discount, 1)
    return Previous(jnp.where(sound, normal.mean, 0), basis, first, discount)


def _carried_on(old: Any, new: Any, discount: Array | None) -> tuple[Outcome, Any]:
    """One step's outcome, judged as a part of its stream.

    What was wrong with the earlier Normal fades only as the new rows outweigh it.
    """
    before, after = (jax.lax.stop_gradient(post.approximation.basis) for post in (old, new))
    was, now, kept = old.diagnostics, new.diagnostics, 1 if discount is None else discount
    inverse, sd = invert_upper(before.T).T, jnp.linalg.norm(after, axis=0)
    gain = after.T @ after @ inverse  # from the earlier Normal's own coordinates
    gap = was.mean_error * jnp.linalg.norm(before, axis=0) / was.sd_ratio
    ratio = now.sd_ratio * was.sd_ratio ** (kept * jnp.sum(gain**2, axis=1) / sd**2)
    diagnostics = replace(
        now,
        mean_error=now.mean_error + kept * gain @ (gap @ inverse) * ratio / sd,
        sd_ratio=ratio,
        log_evidence=now.log_evidence + kept * was.log_evidence,
    )
    leniency = jnp.where(jnp.arange(len(sd)) < old.k, 1, EXTRA_LENIENCY)
    checks = {
        Status.INVALID_DATA: ~_in_range(discount),
        Status.POOR_APPROXIMATION: diagnostics.poor(leniency),
    }
    lasting = jnp.where(old.status == Status.POOR_APPROXIMATION, Status.OK, old.status)
    status = worst(worst(lasting, new.status), verdict(checks)).astype(jnp.int32)
    lost = old.facts.span.rank < old.k
    span = jax.tree.map(lambda a, b: jnp.where(lost, a, b), old.facts.span, new.facts.span)
    facts = replace(old.facts, n=old.n + jnp.minimum(new.n, MAX_ROWS - old.n), span=span)
    return Outcome.judged(new.approximation, diagnostics, status), facts


def _laplace(start: Start, seed: Seed, shared: Any) -> Outcome:
    target = start.target.given(shared)
    fixed, frame = jax.lax.stop_gradient(target), target.frame
    identity = Affine.identity(target.size, frame.base.dtype)
    truth, log_ratios = importance.reference(fixed, identity, seed)
    mean, sd = fixed.frame.base, jnp.linalg.norm(fixed.frame.basis, axis=0)
    found = importance.accuracy(truth, mean, sd)
    poor = found.poor(fixed.leniency()) | importance.poor_ends(truth, mean, sd, fixed)
    k_hat = importance.pareto_k(log_ratios)
    checks = {
        Status.NO_MODE: ~start.at_mode,
        Status.SEVERAL_MODES: start.several_modes,
        Status.POOR_APPROXIMATION: poor | importance.heavy_ratios(log_ratios, k_hat),
    }
    status = worst(start.status, verdict(checks))
    peak = target.log_density(identity.base) + target.log_constant
    log_evidence = peak + target.size / 2 * math.log(2 * math.pi)
    diagnostics = LaplaceDiagnostics(**vars(found), pareto_k=k_hat, log_evidence=log_evidence)
    return Outcome.judged(Normal(frame.base, frame.basis), diagnostics, status)
