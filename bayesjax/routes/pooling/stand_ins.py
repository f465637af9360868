"""A population for the families with no closed form, learnt through Gaussian stand-ins.

Under the current population, each group's Laplace approximation turns its rows into Gaussian
pseudo-data, from which the population is learnt again. The likelihood's slope and curvature are
averaged over the approximation, not taken at its mode, which would understate the spread between
small binary groups.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.axes import flat_take
from bayesjax.engine.mapping import map_problems
from bayesjax.engine.tiles import loop_tile
from bayesjax.families.base import Family
from bayesjax.model.observed import linearised, observe
from bayesjax.model.scales import density_of
from bayesjax.model.start import start_regression
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.blocks import natural
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, is_usable
from bayesjax.priors.population import Population
from bayesjax.reduce.factor import Factor, factorise
from bayesjax.reduce.rows import Rows
from bayesjax.routes.pooling.gaussian import Evidence, alone, refuse_traced
from bayesjax.routes.pooling.hyperposterior import LABEL, climb, draw_parameters
from bayesjax.routes.pooling.parameters import Parameterisation, Units

MAX_ROUNDS = 24
# Rounds end once the population moves by less than this many of its own standard errors.
SETTLED = 0.3
SMOOTHING_STEPS = 4
HERMITE = np.polynomial.hermite_e.hermegauss(7)
# Student-t groups share this prior on sigma, about their median, so that tiny ones have one.
SIGMA_DF = 4.0
# An outlying Student-t row has negative curvature; its stand-in keeps this share of the usual.
MIN_CURVATURE = 0.02


def _linearised(rows: Rows, family: Family) -> Factor:
    data = observe(rows, family, jnp.float64)
    response, weights = linearised(data, family)[0], (data.power > 0).astype(jnp.float64)
    factor = factorise(Rows(data.rows.X, response, weights, data.rows.offset), weights)
    return replace(factor, valid=data.status == 0)


def _stand_in(rows: Rows, prior: Population, family: Family) -> tuple[Factor, Array]:
    """One group's pseudo-data, for a sigma of 1, and the mode of log sigma, or 0."""
    like, k = jnp.zeros((), jnp.float64), rows.k
    start, data = (
        start_regression(rows, prior, family, like, thorough=False),
        observe(rows, family, like.dtype),
    )
    frame, density, seen = start.target.frame, density_of(prior, data, family)[0], data.rows
    at = natural(family.blocks, frame.base[k:])
    sigma = at.get("sigma", like + 1)
    # In the population's own coordinates, where the prior is a standard Normal.
    root = invert_upper(density.mixing)
    design, centre = seen.X @ root, seen.X @ root @ density.centre + seen.offset
    usual = family.each_row(family.linearised, seen)[1] * seen.weights / sigma**2
    nodes, shares = HERMITE[0][:, None], HERMITE[1] / HERMITE[1].sum()
    slope_at = jax.grad(lambda eta: family.each_row(family.log_prob, seen, eta[None], **at).sum())

    def smooth(_: Array, state: tuple) -> tuple:
        mean, sd = state[:2]
        etas = mean[None] + nodes * sd[None]
        slope, bend = jax.vmap(lambda eta: jax.jvp(slope_at, (eta,), (jnp.ones_like(eta),)))(etas)
        curvature = jnp.maximum(
            -shares @ bend, usual * (1e-9 if family.discrete else MIN_CURVATURE)
        )
        response, weights = mean + shares @ slope / curvature, data.power * curvature
        spread = design @ invert_upper(cholesky(jnp.eye(k) + design.T * weights[None] @ design))
        fitted = centre + spread @ (spread.T @ (weights * (response - centre)))
        new = fitted, jnp.linalg.norm(spread, axis=1)
        return *((3 * a + b) / 4 for a, b in zip(new, (mean, sd), strict=True)), response, weights

    laplace = (
        seen.X @ frame.base[:k] + seen.offset,
        jnp.linalg.norm(frame.basis[:, :k] @ seen.X.T, axis=0),
    )
    response, weights = jax.lax.fori_loop(0, SMOOTHING_STEPS, smooth, laplace + laplace)[2:]
    factor = factorise(Rows(seen.X, response, weights, seen.offset), like)
    sound = factor.valid & is_usable(start.status) & (factor.n == data.n)
    return replace(factor, valid=sound), jnp.log(sigma)


def _over(fn: object, parts: Sequence[Rows], *shared: object) -> tuple:
    found = [
        map_problems(
            fn,  # type: ignore[arg-type]
            rows.y.shape[:1],
            rows,
            shared=shared,
            dtype=np.float64,
            tile=loop_tile(rows.X[0].size),
            label=LABEL,
        )
        for rows in parts
    ]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *found)


def _collapse(log_evidence: Array, population: Population) -> Population:
    # Dividing by the group's own evidence takes its rows back out of the population's posterior.
    one = population.collapsed(jax.nn.softmax(-log_evidence))
    return jax.tree.map(lambda a: a[None], one)


def own_priors(population: Population, log_evidence: np.ndarray) -> Population:
    """For each group, one Normal for what the others say, from its evidence under each draw."""
    batch, work = log_evidence.shape[:-1], sum(a.size for a in jax.tree.leaves(population))
    return map_problems(
        _collapse, batch, log_evidence, shared=(population,), dtype=np.float64, work=work
    )


def learn_by_stand_ins(parts: Sequence[Rows], family: Family) -> tuple[Population, Population]:
    """The population, and each group's own prior, from flat batches of rows taken end to end."""
    refuse_traced(parts)
    first: Factor = _over(_linearised, parts, family)  # type: ignore[assignment]
    count, k = len(first.n), first.x.shape[-1]
    teaches = np.flatnonzero(first.valid & (first.n > 0))
    if len(teaches) == 0:
        raise ValueError("Pooled has nothing to learn from: no group has enough usable rows")
    units = Units.of(flat_take(first, (count,), teaches), link_scale=not family.has_sigma)
    shape = Parameterisation(k, noise=False)
    point, sigma = shape.start(), units.size
    evidence = Evidence(flat_take(first, (count,), teaches), shape)

    def population(points: np.ndarray) -> Population:
        found = units.restore(evidence.population(points))
        if not family.has_sigma:
            return found
        return replace(
            found, dfs=np.full(len(points), SIGMA_DF), scales=np.full(len(points), sigma)
        )

    # A group that leaves no residual has the sigma that it is given, or less, and would drag the
    # median down round after round.
    residual, status = map_problems(alone, (count,), first, dtype=np.float64)
    noisy = (residual.df > 0) & (status != Status.PERFECT_FIT)
    settled, taught = False, teaches
    for _ in range(MAX_ROUNDS):
        factor, log_sigma = _over(_stand_in, parts, population(point[None]), family)
        teaches = np.flatnonzero(factor.valid & (factor.n > 0))
        if len(teaches) == 0:
            break
        shows = teaches[noisy[teaches]] if noisy[teaches].any() else teaches
        before, sigma = sigma, float(np.exp(np.median(log_sigma[shows])))
        # The stand-ins' noise is 1 whatever the response's unit, so that unit moves to the design.
        standard = units.standardise(flat_take(factor, (count,), teaches))
        evidence = Evidence(
            replace(standard, x=standard.x * units.size, y=standard.y * units.size), shape
        )
        taught = teaches
        previous, (point, _, scores) = point, climb(evidence, point)
        moved = point - previous
        # One group's log sigma is known to about 1 / sqrt(2 n), and their median no worse.
        drift = np.log(sigma / before) ** 2 * 2 * np.median(factor.n[teaches])
        distance = np.sum((scores @ moved) ** 2) + moved @ moved + drift * family.has_sigma
        if settled := bool(distance < SETTLED**2):
            break

    points, reached = draw_parameters(evidence, point)
    log_evidence = np.zeros((count, len(points)))
    log_evidence[taught] = evidence.each(points)[0].T
    learnt = replace(population(points), settled=settled and reached)
    return learnt, own_priors(learnt, log_evidence)
