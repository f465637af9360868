"""A population of coefficients: one Normal, but for a rare group that comes from a fixed wide part.

That part is two Normals. The far one reaches any group, so that none needs to widen the near one.

All is in standard units. A group is k Gaussian rows, `own @ coef = response + noise`.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.model.multilevel.spreads import Spread
from bayesjax.model.pooling.noise import NoisePool, Residual
from bayesjax.model.pooling.target import Pool
from bayesjax.model.target import Affine
from bayesjax.numerics import stacks
from bayesjax.numerics.arrays import Array, column_sums, namespace
from bayesjax.numerics.deferred import scipy_linalg
from bayesjax.numerics.linalg import cholesky, eigh, invert_upper
from bayesjax.numerics.pytree import replace, struct
from bayesjax.numerics.special import log_gamma_scale
from bayesjax.numerics.stacks import Matrix
from bayesjax.priors.population import Population

MEAN_SCALE = 10.0  # of a Student t with 3 degrees of freedom
# The wide part is sized from the groups, so with few it could explain them all more cheaply than a
# Normal that must be learnt. It is held to a minority of them, and needs this many.
MOST_APART, STIFFNESS, LEAST_GROUPS = 0.5, 400.0, 5
NEVER = 1e4  # in the log
FAR_SHARE = 0.1  # of the wide part
SHARE_PRIOR = (-5.0, 1.5)  # Normal, on the logit of the wide part's share
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(6)  # for a Gaussian group's noise
# A group's own prior is within this factor, in variance, of the population's overall Normal.
OWN_RANGE = 25.0
# It is not widened until its mean lies more of that Normal's sds than this from the group's answer.
# With an unknown noise, the rows would leave a second mode out there.
OWN_REACH = 2.5
TYPICAL_DF = 4.0  # of the noise's population, before that is learnt


@struct
class Groups:
    """A Gaussian group has one node, and its noise is integrated at each point. Any other has
    noise of 1, and a set of stand-ins for each node of its family's blocks.
    """

    own: Array  # (groups, nodes, k, k), upper triangular
    response: Array  # (groups, nodes, k)
    constant: Array  # (groups, nodes): the log of what multiplies each node's evidence
    wide: Array  # the log evidence under the wide part; with a noise, what multiplies `apart`
    sds: Array  # (groups, k): of the wide part's Normal that suits it better
    residual: Any = None  # what the k rows leave of a Gaussian group's; its df may be negative
    apart: Any = None  # the likelihood of its noise under the wide part


def _solved(shown: Matrix, gap: list[Array], variance: Any) -> tuple[Array, Matrix, list[Array]]:
    """The log density of `gap` under `shown` plus noise, an inverse root, and `gap` whitened."""
    k = len(gap)
    root = stacks.inverse_root(
        stacks.plus(shown, [[variance if a == b else None for b in range(k)] for a in range(k)])
    )
    white = stacks.times(stacks.transposed(root), gap)
    return stacks.log_product(stacks.diagonal(root)) - stacks.dot(white, white) / 2, root, white


def noise_likelihood(
    shown: Matrix, gap: list[Array], left: Residual, variance: Array
) -> tuple[Array, Residual]:
    """The log multiple of a `Residual` that has a group's value and slope at one variance."""
    value, root, white = _solved(shown, gap, variance)
    pull, flat = stacks.times(root, white), jax.tree.leaves(root)
    rss, df = variance**2 * stacks.dot(pull, pull), variance * stacks.dot(flat, flat)
    value += (df * jnp.log(variance) + rss / variance) / 2
    return value, Residual(left.rss + rss, jnp.maximum(left.df + df, 0))


@struct
class CoefficientPool(Pool):
    """Its natural parameters are the mean, the wide part's share, the covariance's upper triangle
    and any noise's. The mean's coordinates are in its own standard errors, from `centre`.
    """

    centre: Array
    guess: Array  # of each sd
    spread: Spread
    noise: NoisePool | None

    @property
    def k(self) -> int:
        return self.centre.shape[-1]

    @property
    def has_wide_part(self) -> Array:
        return self.spread.levels >= LEAST_GROUPS

    @property
    def width(self) -> int:
        return len(NODES) * self.k**2

    def start(self) -> tuple[Affine, Array]:
        spread, widths = self.spread.start(self.guess, 1.0)
        base, basis = (
            np.r_[np.zeros(self.k + 1), spread],
            np.diag(np.r_[np.ones(self.k), 0.5, widths]),
        )
        reach = np.r_[np.full(self.k, 3 + math.sqrt(self.spread.levels)), np.ones(1 + len(spread))]
        if self.noise is None:
            return Affine(base, basis), reach
        frame, own = self.noise.start()
        return Affine(np.r_[base, frame.base], scipy_linalg.block_diag(basis, frame.basis)), np.r_[
            reach, own
        ]

    def _unpacked(self, u: Array) -> tuple[Array, Array, Matrix, Array]:
        """The mean, the share, the covariance's root and their log prior."""
        k, share = self.k, u[self.k]
        root, log_prior = self.spread(u[k + 1 : k + 1 + self.spread.size], jnp.ones_like(share))
        variances = jnp.stack([stacks.dot(row, row) for row in root]) + self.spread.error**2
        errors = jnp.sqrt(variances / self.spread.levels)
        mean = self.centre[:, None] + errors * u[:k]
        log_prior += column_sums(jnp.log(errors / (1 + (mean / MEAN_SCALE) ** 2 / 3) ** 2))
        return (
            mean,
            jax.nn.sigmoid(SHARE_PRIOR[0] + SHARE_PRIOR[1] * share),
            root,
            log_prior - share**2 / 2,
        )

    def recentred(self, u: Array) -> tuple[Self, Array]:
        return replace(self, centre=self._unpacked(u[:, None])[0][:, 0]), u.at[: self.k].set(0)

    def natural(self, u: Array) -> tuple[Array, Array]:
        mean, share, root, log_prior = self._unpacked(u)
        cov = stacks.squared(root)
        parts = [
            mean,
            jnp.stack([share, *(cov[a][b] for a, b in zip(*np.triu_indices(self.k), strict=True))]),
        ]
        if self.noise is None:
            return jnp.concatenate(parts), log_prior
        noise, own = self.noise.natural(u[-2:])
        return jnp.concatenate([*parts, noise]), log_prior + own

    def _against(self, groups: Groups, natural: Array) -> tuple[Matrix, list[Array]]:
        """The covariance that the population gives each group's rows, and their gap from it."""
        k, natural = self.k, natural[:, None, None]
        own, cov = (
            stacks.upper(jnp.moveaxis(groups.own, (2, 3), (0, 1))[..., None]),
            [[None] * k for _ in range(k)],
        )
        for a, b, value in zip(*np.triu_indices(k), natural[k + 1 :], strict=False):
            cov[a][b] = cov[b][a] = value
        fitted = stacks.times(own, list(natural[:k]))
        gap = [groups.response[..., a, None] - each for a, each in enumerate(fitted)]
        return stacks.product(stacks.product(own, cov), stacks.transposed(own)), gap

    def nodes(self, groups: Groups, natural: Array) -> tuple[Array, Array, Any]:
        """The log evidence at each node under the main part, and the whole of it under the wide.

        Also give what a Gaussian group then says of its noise.
        """
        shown, gap = self._against(groups, natural)
        if self.noise is None:
            return (
                _solved(shown, gap, 1.0)[0] + groups.constant[..., None],
                groups.wide[:, None],
                None,
            )
        df, variance = 1 / natural[-2], jnp.exp(2 * natural[-1])
        wide = groups.wide[:, None] + groups.apart.log_evidence(df, variance)
        (df, variance), left = (
            stacks.indexed(((df, variance)), np.s_[None, None]),
            stacks.indexed(groups.residual, np.s_[:, None, None]),
        )
        first = (df * variance + left.rss) / (df + jnp.maximum(left.df, 0))
        says = noise_likelihood(shown, gap, left, first)[1]
        # The precision is then near a Gamma, whose log is this function of a standard Normal.
        root = jax.lax.rsqrt((df + says.df) / 2)
        x = root * NODES.astype(df.dtype)[None, :, None]
        log_tau = jnp.log((df + says.df) / (df + says.rss / variance)) + x * (1 - x / 6 + x**2 / 36)
        tau, heights = jnp.exp(log_tau), (np.log(WEIGHTS) + NODES**2 / 2).astype(df.dtype)
        value = _solved(shown, gap, variance / tau)[0] + jnp.log(root * (1 - x / 3 + x**2 / 12))
        value += (left.df * (log_tau - jnp.log(variance)) - left.rss * tau / variance) / 2
        value += log_gamma_scale(df / 2) + df / 2 * (log_tau - jnp.expm1(log_tau))
        return value + heights[None, :, None], wide, says

    def parts(self, nodes: Array, wide: Array, natural: Array) -> tuple[Array, Array]:
        """The log evidence of each part, with its share."""
        nodes, share = nodes.swapaxes(0, 1), natural[self.k][None]
        top = jax.lax.stop_gradient(nodes.max(0))
        main = top + jnp.log((1 - share) * column_sums(jnp.exp(nodes - top[None])))
        return main, wide + jnp.log(share) - jnp.where(self.has_wide_part, 0, NEVER)

    def evidence(self, groups: Groups, natural: Array) -> tuple[Array, Array]:
        main, wide = self.parts(*self.nodes(groups, natural)[:2], natural)
        return jnp.logaddexp(main, wide), wide - main

    def penalty(self, oddness: Array, weights: Array) -> Array:
        share = (weights / weights.sum()).astype(oddness.dtype) @ jax.nn.sigmoid(oddness)
        return STIFFNESS * jnp.maximum(share - MOST_APART, 0) ** 2

    def population(self, u: Array) -> tuple[Population, Array]:
        """The main part at each point, and the natural parameters."""
        (mean, _, root, _), natural = self._unpacked(u), self.natural(u)[0]
        noise = (None, None) if self.noise is None else (1 / natural[-2], jnp.exp(natural[-1]))
        return Population(mean.T, jnp.moveaxis(stacks.stacked(root), 2, 0), *noise), natural


def _matched_normal(
    own: Array, response: Array, draws: Population, weights: Array
) -> tuple[Array, Array]:
    """The Normal prior under which Gaussian rows have the mean and covariance that all the draws
    give them, as its mean and a root of its covariance.
    """
    overall = draws.collapsed(jnp.full_like(weights, 1 / len(weights)))
    mixing = jax.vmap(invert_upper)(draws.roots) @ overall.roots[None]
    precisions, means = (
        mixing.mT @ mixing,
        (draws.means - overall.means[None]) @ invert_upper(overall.roots).T,
    )
    rows = own @ overall.roots
    A, b = rows.T @ rows, (response - own @ overall.means) @ rows
    roots = stacks.inverse_root(stacks.entries((precisions + A[None]).T))
    pull = (jnp.einsum("sab,sb->sa", precisions, means) + b[None]).T
    centres = jnp.stack(stacks.times(roots, stacks.times(stacks.transposed(roots), list(pull))))
    mean = centres @ weights
    parts = jnp.concatenate([stacks.stacked(roots), (centres - mean[:, None])[:, None]], axis=1)
    inverse = invert_upper(cholesky(jnp.einsum("aks,bks,s->ab", parts, parts, weights)))
    values, vectors = eigh(jnp.nan_to_num(inverse @ inverse.T - A))
    # Where the rows outweigh the prior by more than can be subtracted, any will do.
    swamped = jnp.finfo(A.dtype).eps * jnp.trace(A) > 1e-6
    slopes = vectors.T @ (A @ mean - b)
    least = jnp.clip(jnp.abs(slopes) / OWN_REACH, 1 / OWN_RANGE, 1)
    values = jnp.where(swamped, 1, jnp.clip(values, least, OWN_RANGE**2))
    mean = jnp.where(swamped, 0, mean + vectors @ (slopes / values))
    return overall.means + overall.roots @ mean, overall.roots @ vectors * values[None] ** -0.5


def own_prior(
    group: Groups, pool: CoefficientPool, draws: Population, natural: Array
) -> Population:
    """For one group: a draw for each part, with the share that each has of its posterior."""
    groups = jax.tree.map(lambda a: a[None], group)
    nodes, *rest = pool.nodes(groups, natural)
    odds = jnp.subtract(*pool.parts(nodes, rest[0], natural))[0]
    weights = [jax.nn.softmax(jax.nn.log_sigmoid(side * odds)) for side in (1, -1)]
    node: Array = 0
    size: Array = 1
    noise: tuple = (None, None)
    if pool.noise is None:
        node = jnp.argmax(jax.nn.softmax(nodes[0], axis=0) @ weights[0])
    else:
        says = jax.tree.map(lambda a: a[0, 0] @ weights[0], rest[1])
        each = (
            own.own_prior(draws.dfs, draws.scales, w)
            for own, w in zip((says, group.apart), weights, strict=True)
        )
        noise = dfs, scales = tuple(map(jnp.stack, zip(*each, strict=True)))
        size = jnp.sqrt((dfs[0] * scales[0] ** 2 + says.rss) / (dfs[0] + says.df))
    mean, root = _matched_normal(
        group.own[node] / size, group.response[node] / size, draws, weights[0]
    )
    share = jax.nn.sigmoid(-odds).mean()
    means, roots = jnp.stack([mean, 0 * mean]), jnp.stack([root, jnp.diag(group.sds)])
    return Population(means, roots, noise[0], noise[1], jnp.stack([1 - share, share]), is_own=True)


def under_either(near: Groups, far: Groups, odds: Array) -> Groups:
    """From groups under each wide Normal, and the log of the second's evidence over the first's."""
    xp, odds = namespace(odds), odds + math.log(FAR_SHARE / (1 - FAR_SHARE))
    both = (
        replace(each, wide=each.wide + math.log(share))
        for each, share in ((near, 1 - FAR_SHARE), (far, FAR_SHARE))
    )
    found = jax.tree.map(
        lambda a, b: xp.where((odds > 0).reshape(odds.shape + (1,) * (a.ndim - odds.ndim)), b, a),
        *both,
    )
    return replace(found, wide=found.wide + xp.log1p(xp.exp(-xp.abs(odds))))


def apart(triangle: Array, count: Array, wide: Array, typical: Array) -> Groups:
    """One Gaussian group, from its factor in standard units and the wide Normals' sds."""
    k = wide.shape[1]
    own, response, left = (
        triangle[:k, :k],
        triangle[:k, k],
        Residual(triangle[k, k] ** 2, count - k),
    )

    def under(sds: Array) -> tuple[Groups, Array]:
        shown, variance = stacks.entries(own * sds[None] ** 2 @ own.T), typical**2
        for _ in range(2):
            value, says = noise_likelihood(shown, list(response), left, variance)
            variance = (typical**2 + says.rss) / (1 + says.df)
        evidence = value + says.log_evidence(np.full(1, TYPICAL_DF), typical[None] ** 2)[0]
        return Groups(
            own[None], response[None], jnp.zeros(1, own.dtype), value, sds, left, says
        ), evidence

    both, evidence = jax.vmap(under)(wide)
    return under_either(stacks.indexed(both, 0), stacks.indexed(both, 1), evidence[1] - evidence[0])
