"""Each parameter's mean, sd and quantiles, beside the joint posterior that they were taken from.

A route with stages keeps the first stage's joint posterior for every problem, and draws for those
that a later stage served.
"""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import flat_take, lift, put
from bayesjax.engine.shelf import Shelf
from bayesjax.numerics.arrays import Array, Shape, is_traced, namespace
from bayesjax.numerics.blocks import Block, places
from bayesjax.numerics.pytree import replace, struct
from bayesjax.results.knots import LIMITS, NORMAL_DF, KnotMarginal, is_logged
from bayesjax.results.marginals import Marginal
from bayesjax.results.points import PointForm, PointView, masked
from bayesjax.results.samples import Samples, partly_known
from bayesjax.storage.schema import saved_as

CHAINS, DRAWS = 4, 500


def _units(mean: Array, sd: Array, logged: Any) -> tuple[Array, Array]:
    xp = namespace(mean)
    size = xp.where(logged, mean, 1)
    unit = xp.where(logged, xp.minimum(sd / size, 1), sd)
    return xp.where(logged, xp.log(size), mean)[..., None], unit[..., None]


def standardised(knots: Array, mean: Array, sd: Array, logged: np.ndarray) -> Array:
    """So that float32 keeps them whatever their origin."""
    centre, unit = _units(mean, sd, logged)
    return ((knots - centre) / jnp.where(unit > 0, unit, 1)).astype(np.float32)


@saved_as("tabulated")
@struct
class Tabulated(PointForm):
    mean: Array  # (..., p)
    sd: Array
    knots: Array  # (..., p, knots), `standardised`
    zero_score: Array  # as in `KnotMarginal`
    df: Array  # (..., p), of the tails; None if they follow from the number of rows
    joint: Any  # `Skewed` or `Weighted`
    later: Shelf  # of `Weighted` draws, which take the place of `joint`

    @staticmethod
    def of(mean: Array, sd: Array, knots: Array, joint: Any, df: Array = None) -> "Tabulated":
        """For one problem."""
        unknown = jnp.full_like(mean, jnp.nan)
        return Tabulated(mean, sd, knots, unknown, df, joint, Shelf(jnp.int32(-1)))

    def over(self, earlier: Self) -> Self:
        """A flat batch's later draws, in a form that can take the place of an `earlier` one."""
        df = earlier.df if self.df is None else self.df
        return replace(self, df=df, joint=earlier.joint, later=Shelf.of(self.joint))

    @property
    def num_draws(self) -> int:
        return CHAINS * DRAWS

    def view(self, post: Any) -> PointView:
        return self.joint.view(post)

    def marginal(self, block: Block, part: slice, df: Array = NORMAL_DF) -> KnotMarginal:
        batch = self.mean.shape[:-1]
        mean, sd, score = (
            a[..., part].reshape(batch + block.shape) for a in (self.mean, self.sd, self.zero_score)
        )
        knots = self.knots[..., part, :].reshape(*mean.shape, self.knots.shape[-1])
        centre, unit = _units(mean, sd, is_logged(block))
        xp, knots = namespace(sd), centre + unit * knots.astype(sd.dtype)
        df = xp.broadcast_to(xp.asarray(df, sd.dtype)[(..., *[None] * len(block.shape))], sd.shape)
        df = df if self.df is None else self.df[..., part].reshape(sd.shape)
        return KnotMarginal(
            mean, sd, knots, score, df, is_logged(block), LIMITS.get(block.constraint)
        )

    def block(self, post: Any, block: Block) -> Marginal:
        found = self.marginal(block, places(post.layout)[block], tail_df(post))
        known = partly_known(post) if block.name == "coef" else None
        return found if known is None else masked(found, known)

    def work(self, post: Any, rows: int) -> int:
        return super().work(post, rows) + self.joint.work(post)

    def samples(self, post: Any) -> Samples:
        return post.common._map(_samples, work=self.work(post, 0))

    def by_stage(self, post: Any, run: Callable[..., Any], args: tuple, own: Shape) -> Any:
        if self.later.stock is None:
            return run(post, args, own)
        found = run(_with_joint(post, self.joint), args, own)
        slot = lift(self.later.slot, post.shape, both := np.broadcast_shapes(post.shape, own))
        if is_traced(post, args):

            def chosen(new: Array, old: Array) -> Array:
                return jnp.where(slot[(..., *[None] * (old.ndim - slot.ndim))] >= 0, new, old)

            later = run(_with_joint(post, self.later.items()), args, own)
            return jax.tree.map(chosen, later, found)
        if not len(at := np.flatnonzero(np.broadcast_to(slot, both) >= 0)):
            return found
        part, args = flat_take((lift(post, post.shape, both), lift(args, own, both)), both, at)
        return put(found, both, at, run(_with_joint(part, part.form.later.items()), args, at.shape))


def _with_joint(post: Any, joint: Any) -> Any:
    return replace(post, form=replace(post.form, joint=joint, later=Shelf(post.form.later.slot)))


def tail_df(post: Any) -> Array:
    """An unknown noise or dispersion gives the coefficients a Student t's tails."""
    family = post.family
    if len(family.predictors) > 1 or any(map(is_logged, family.blocks)):
        return namespace(post.n).maximum(post.n - post.k, 1)
    return NORMAL_DF


def _samples(post: Any) -> Samples:
    return post.form.view(post).samples()
