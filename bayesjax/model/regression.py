"""A regression's log density over its blocks: the coefficients, the family's, then the prior's."""

import math
from functools import partial
from itertools import accumulate

import jax
import jax.numpy as jnp

from bayesjax.families.base import Family
from bayesjax.model.observed import Observed, column_means
from bayesjax.model.target import Affine, Target
from bayesjax.numerics.arrays import SHORT_SUM, Array, Scalar, Vector
from bayesjax.numerics.blocks import Block, Blocks, Values, constrained, natural, places, total_size
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.priors.base import Prior
from bayesjax.priors.density import Density, block_log_density
from bayesjax.reduce.rows import Rows

# How many times the usual error an approximation is allowed in a block other than the coefficients.
BLOCK_LENIENCY = 1.5


def blocks_of(family: Family, prior: Prior, k: int) -> tuple[Block, ...]:
    family.masks(k)  # raises if k does not suit
    return Block("coef", (k,)), *family.blocks, *prior.blocks(k)


def leniency_of(k: int, like: Vector) -> Vector:
    return jnp.ones_like(like).at[k:].set(BLOCK_LENIENCY)


def blocks_log_density(density: Density, blocks: Blocks, u: Vector) -> Scalar:
    """Of the blocks after the coefficients, whose unconstrained values are `u`."""
    own = [(b, u[part]) for b, part in places(blocks).items() if b.name in density.blocks]
    return sum((block_log_density(density.blocks[b.name], b, x) for b, x in own), u[:0].sum())


@struct
class RegressionTarget(Target):
    # Each row's linear predictors, the family's blocks, and what the prior applies to. They are one
    # map because a product of small matrices costs about the same whatever its size.
    linear: Affine
    rows: Rows  # without X, which `linear` has absorbed
    power: Array
    density: Density | None  # without its mixing; None if the prior is among the rows
    dropped: Array  # columns that repeat others; they get a unit Normal and touch nothing
    # For a prior with a bend: what each value's move adds to `linear`, and then to `frame`.
    lean: Array
    family: Family = static()
    blocks: tuple[Block, ...] = static()
    unweighted: bool = static()

    @property
    def is_curved(self) -> bool:
        return self.lean is not None

    @property
    def has_own_scales(self) -> bool:
        return len(self.blocks) > 1 + len(self.family.blocks)

    @property
    def is_log_concave(self) -> bool:
        known_noise = self.family.reduces and not self.family.blocks
        normal = self.density is None or self.density.is_normal
        return (self.family.log_concave or known_noise) and normal

    @property
    def is_concave(self) -> bool:
        return self.is_log_concave and len(self.blocks) == 1

    @property
    def width(self) -> int:
        return self.linear.base.shape[-1]

    @property
    def layout(self) -> tuple[Block, ...]:
        return tuple(block for block in self.blocks if block.reported)

    def _bent(self, mixed: Vector) -> tuple[Vector, Vector, Scalar]:
        """What the bend adds to every output, the values for the prior, and the log Jacobian."""
        assert self.density is not None and self.density.bend is not None
        k, bend = len(self.dropped), self.density.bend
        moved, seen, log_jacobian = bend(mixed[:k], natural(self.blocks[1:], mixed[k:]))
        change = (moved - mixed[:k]) @ self.lean
        mixed += change[-2 * self.size : -self.size]
        return change, mixed.at[:k].set(jnp.where(bend.bent, seen, mixed[:k])), log_jacobian

    def _parts(self, out: Vector) -> tuple[list[Array], Values, Scalar]:
        """From `linear`'s output: the linear predictors, the family's blocks and the log prior."""
        family, density, k = self.family, self.density, len(self.dropped)
        total: Array = jnp.zeros((), out.dtype)
        if self.is_curved:
            change, seen, total = self._bent(out[-self.size :])
            out = jnp.append(out[: -self.size] + change[: -2 * self.size], seen)
        # A split's gradient is one concatenation, where each slice's would be padded and added.
        lengths = [len(self.power)] * len(family.predictors) + [total_size(family.blocks)]
        *etas, own, mixed = jnp.split(out, list(accumulate(lengths)))
        if density is None or density.flat.any():
            total -= jnp.sum(self.dropped * mixed[:k] ** 2) / 2
        if density is not None:
            total += density.log_prob(mixed[: len(density.centre)])
            total += blocks_log_density(density, self.blocks[1:], mixed[k:])
        return etas, natural(family.blocks, own), total

    def log_density(self, z: Array) -> Array:
        (etas, at, prior), family = self._parts(self.linear(z)), self.family
        return prior + jnp.sum(self.power * family.each_row(family.log_prob, self.rows, etas, **at))

    def log_densities(self, z: Array) -> Array:
        out, rows = self.linear.columns(z), len(self.power)
        if len(z) <= SHORT_SUM:  # written out, eta fuses with the likelihood and is never stored
            eta = sum(map(jnp.outer, self.linear.basis[:, :rows], z), self.linear.base[:rows, None])
            rest = jax.tree.map(lambda a: a[..., rows:], self.linear)
            out = jnp.concatenate([eta, rest.columns(z)])
        etas, at, prior = jax.vmap(self._parts, 1, (1, 0, 0))(out)
        return prior + self.family.summed(self.rows, self.power, etas, at, self.unweighted)

    def report(self, z: Array) -> Array:
        u, k = self.frame(z), len(self.dropped)
        if self.is_curved:
            assert self.density is not None and self.density.bend is not None
            u += self._bent(self.linear(z)[-self.size :])[0][-self.size :]
            u = u.at[:k].set(self.density.bend.reported(u[:k]))
        return constrained(self.layout, u)

    def reports(self, z: Array) -> Array:
        if self.is_curved:
            return super().reports(z)
        return jax.vmap(partial(constrained, self.layout), 1, 1)(self.frame.columns(z))

    def leniency(self) -> Array:
        return leniency_of(len(self.dropped), self.frame.base)


def mixing_of(data: Observed, density: Density | None, size: int, centres: bool) -> Affine:
    """From the unconstrained parameters to what the prior applies to.

    If it `centres`, a block that stands in for the intercept is measured from the mean of eta.
    """
    k, (base, basis) = data.rows.k, vars(Affine.identity(size, data.power.dtype)).values()
    if density is not None:
        own = len(density.centre)
        base, basis = base.at[:own].set(-density.centre), basis.at[:own, :own].set(density.mixing.T)
    if centres:
        offset = data.weights @ data.rows.offset / jnp.where(data.n > 0, data.weights.sum(), 1)
        base, basis = base.at[k].set(-offset), basis.at[:k, k].set(-column_means(data))
    return Affine(base, basis)


def regression_target(
    data: Observed,
    family: Family,
    blocks: tuple[Block, ...],
    density: Density | None,
    mixing: Affine,
    frame: Affine,
    dropped: Array,
) -> RegressionTarget:
    """Over z, where the unconstrained parameters are `frame(z)`."""
    rows, k, size = data.rows, data.rows.k, len(frame.base)
    identity = Affine.identity(size, dropped.dtype)
    maps = [
        Affine(
            rows.offset * (j == 0),
            jnp.pad(rows.X.T * (mask * (1 - dropped))[:, None], ((0, size - k), (0, 0))),
        )
        for j, mask in enumerate(family.masks(k))
    ]
    maps += [jax.tree.map(lambda a: a[..., k : k + total_size(family.blocks)], identity), mixing]
    if family.has_intercept:  # it moves into eta, so that nothing large cancels in the loop
        maps[0] = replace(maps[0], basis=maps[0].basis.at[k].set(-1))
        maps[-2] = replace(maps[-2], basis=maps[-2].basis.at[k].set(0))
    log_constant = data.log_constant - dropped.sum() * math.log(2 * math.pi) / 2
    log_constant += jnp.log(jnp.abs(jnp.diagonal(frame.basis))).sum()
    target = RegressionTarget(
        frame=frame,
        log_constant=log_constant + (0 if density is None else density.log_det),
        linear=jax.tree.map(lambda *a: jnp.concatenate(a, -1), *maps).after(frame),
        rows=replace(rows, X=None, offset=None),
        power=data.power,
        density=density and replace(density, mixing=None, guess=None),
        dropped=dropped,
        lean=None,
        family=family,
        blocks=blocks,
        unweighted=data.unweighted,
    )
    return target if density is None or density.bend is None else _with_bend(target, k)


def _with_bend(target: RegressionTarget, k: int) -> RegressionTarget:
    """A value that is moved takes the others along by their regression on it, so no ridge bends."""
    assert target.density is not None and target.density.bend is not None
    bend, size, linear = target.density.bend, target.size, target.linear
    mixed = jax.tree.map(lambda a: a[..., -size:][..., :k], linear)
    sd = jnp.linalg.norm(jax.lax.stop_gradient(mixed.basis), axis=0)
    along = jnp.where(bend.bent[None], mixed.basis / sd[None], 0)
    root = invert_upper(cholesky(along.T @ along + jnp.diag(~bend.bent)))
    steps = root @ (along @ root).T / sd[:, None]  # in z, for each value
    precision = jnp.where(bend.bent, jnp.sum(root**2, axis=1) / sd**2, 0)
    bend, start = bend.tuned(*jax.lax.stop_gradient((mixed.base, sd, precision)))
    lean = steps @ jnp.concatenate([linear.basis, target.frame.basis], axis=1)
    shift = Affine(
        jax.lax.stop_gradient((start - mixed.base) @ steps), jnp.eye(size, dtype=sd.dtype)
    )
    return replace(target, density=replace(target.density, bend=bend), lean=lean).moved(shift, 0)
