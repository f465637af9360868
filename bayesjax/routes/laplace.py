"""A Normal at each problem's mode, with the curvature there."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift, spread
from bayesjax.engine.keys import Seed
from bayesjax.engine.mapping import map_problems
from bayesjax.model.regression import leniency_of
from bayesjax.model.target import Affine, Start
from bayesjax.numerics.arrays import Array, Shape, cast, namespace
from bayesjax.numerics.derivatives import nan_derivatives
from bayesjax.numerics.linalg import invert_upper
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, is_usable, verdict, worst
from bayesjax.priors.previous import Previous
from bayesjax.reduce.batch import reduce_rows
from bayesjax.reduce.merging import MAX_ROWS
from bayesjax.reduce.rows import Rows
from bayesjax.results.normal import Normal
from bayesjax.routes import normal_check
from bayesjax.routes.base import Outcome, Problems, Route


class Laplace(Route):
    """The mode and curvature over the unconstrained parameters.

    The answer is deterministic and can be differentiated. Importance sampling checks it, and sets
    `poor_approximation` where it is off.
    """

    needs_key = False

    def is_differentiable(self, prior: Any, k: int) -> bool:
        """Bounds and a prior's own scales get coordinates that are tuned to the rows."""
        return prior is None or not (prior.is_multilevel or prior.is_curved(k))

    def run(self, start: Start, seed: Seed, batch: Shape, shared: Any) -> Outcome:
        return self._map(
            _laplace, start, seed, shared=(shared,), work=normal_check.values_held(start.target)
        )

    def update(self, post: Any, rows: Rows, own: Shape, discount: Any, dtype: np.dtype) -> Any:
        if not isinstance(post.form, Normal):
            raise self.not_updatable()
        if discount is not None and post.data.prior_shape is None:
            raise ValueError("this fit was saved without its prior's shape; fit again to discount")
        shapes = {"the posterior": post.shape, "the rows": own, "discount": np.shape(discount)}
        batch = broadcast_batches(shapes)
        old, rows = lift(cast(post, dtype), post.shape, batch), lift(rows, own, batch)
        discount = lift(discount, np.shape(discount), batch)
        prior = map_problems(_as_prior, batch, old, discount, dtype=dtype)
        data = reduce_rows(rows, batch, dtype) if post.family.reduces else rows
        if old.own_prior.knows_noise:
            data = map_problems(_standardised, batch, data, old.own_prior, dtype=dtype)
        seed = spread(old.seed, batch, namespace(old.seed)).fold(0, 2)
        new = self.fit(Problems(data, prior, post.family, post.uses, seed, batch, dtype))
        outcome, summary = map_problems(_carried_on, batch, old, new, discount, dtype=dtype)
        kept = spread((old.own_prior, old.learnt), batch, namespace(outcome))
        return replace(new, **vars(outcome), data=summary, own_prior=kept[0], learnt=kept[1])


def _standardised(factor: Any, prior: Any) -> Any:
    return prior.standardised(factor)


def _in_range(discount: Array | None) -> Array:
    return jnp.array(True) if discount is None else (discount >= 0) & (discount <= 1)


def _as_prior(old: Any, discount: Array | None) -> Previous:
    normal, sound = old.form, old.usable
    basis = jnp.where(sound, normal.basis, jnp.eye(len(normal.mean), dtype=old.dtype))
    first = None if discount is None else jnp.where(sound, old.data.prior_shape, 0)
    discount = None if discount is None else jnp.where(_in_range(discount), discount, 1)
    return Previous(jnp.where(sound, normal.mean, 0), basis, first, discount)


def _carried_on(old: Any, new: Any, discount: Array | None) -> tuple[Outcome, Any]:
    """One step's outcome, judged as a part of its stream.

    What was wrong with the earlier Normal fades only as the new rows outweigh it.
    """
    before, after = (jax.lax.stop_gradient(post.form.basis) for post in (old, new))
    was, now, kept = old.diagnostics, new.diagnostics, 1 if discount is None else discount
    inverse, sd = invert_upper(before.T).T, jnp.linalg.norm(after, axis=0)
    gain = after.T @ after @ inverse  # from the earlier Normal's own coordinates
    gap = was.mean_error * jnp.linalg.norm(before, axis=0) / was.sd_ratio
    ratio = now.sd_ratio * was.sd_ratio ** (kept * jnp.sum(gain**2, axis=1) / sd**2)
    found = now | {
        "mean_error": now.mean_error + kept * gain @ (gap @ inverse) * ratio / sd,
        "sd_ratio": ratio,
        "log_evidence": now.log_evidence + kept * was.log_evidence,
    }
    failed = {
        Status.INVALID_DATA: ~_in_range(discount),
        Status.POOR_APPROXIMATION: normal_check.is_poor(found, leniency_of(old.k, sd)),
    }
    lasting = jnp.where(old.status == Status.POOR_APPROXIMATION, Status.OK, old.status)
    status = worst(worst(lasting, new.status), verdict(failed)).astype(jnp.int32)
    lost = old.data.span.rank < old.k
    span = jax.tree.map(lambda a, b: jnp.where(lost, a, b), old.data.span, new.data.span)
    summary = replace(old.data, n=old.n + jnp.minimum(new.n, MAX_ROWS - old.n), span=span)
    return Outcome.judged(new.form, found, status), summary


def _laplace(start: Start, seed: Seed, shared: Any) -> Outcome:
    target = start.target.given(shared)
    identity = Affine.identity(target.size, target.dtype)
    found, failed, _ = normal_check.check_normal(start, target, identity, seed)
    # Up to a constant under an improper prior.
    peak = target.log_density(identity.base) + target.log_constant
    del found["log_evidence"]  # Laplace's own goes last, where saved fits have it
    found = nan_derivatives(found, peak)
    found["log_evidence"] = peak + target.size / 2 * math.log(2 * math.pi)
    status = worst(start.status, verdict(failed | {Status.NO_MODE: ~start.at_mode}))
    outcome = Outcome.judged(Normal(target.frame.base, target.frame.basis), found, status)
    # Without one mode to follow, the Normal is a guess.
    return nan_derivatives(outcome, peak, is_usable(status) & start.several_modes)
