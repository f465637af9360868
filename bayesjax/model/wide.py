"""The evidence of a problem with fewer rows than columns, from an n x n factorisation.

Under a diagonal prior with root D, put Z = sqrt(W) X D^-1 and r = sqrt(W) (y - X mean). The
evidence needs only the determinant of M = I + ZZ', and r'M^-1 r.
"""

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.operation import Operation
from bayesjax.model.closed_form import closed_form, judged, proper_evidence
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.least_squares import square_range
from bayesjax.numerics.linalg import precisely
from bayesjax.numerics.lowering import Like
from bayesjax.numerics.pytree import build
from bayesjax.numerics.status import Status, is_usable
from bayesjax.priors.rows import ConjugatePrior
from bayesjax.reduce.factor import Factor, factorise
from bayesjax.reduce.rows import Rows
from bayesjax.reduce.solve import Solved, solve
from bayesjax.reduce.triangle import tallies, triangle


@jax.custom_jvp
def _inverse(Z: Array, used: Array) -> tuple[Array, Array]:
    """A root of M^-1 and half of log|M|, for the used rows. Responses can share the work on Z."""
    n = len(Z)
    zeros, identity = jnp.zeros(n + 1, Z.dtype), jnp.eye(n, dtype=Z.dtype)
    x = triangle(Rows(Z.T, jnp.zeros(Z.shape[1], Z.dtype)))[0]
    found = solve(jnp.where(used[None], x, 0), zeros, identity, zeros[:n], zeros[0], True)
    return found.root, found.log_det


@_inverse.defjvp
def _inverse_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (Z, used), (root, log_det) = primals, _inverse(*primals)
    half = jnp.where(jnp.outer(used, used), precisely(tangents[0], Z.T), 0)
    inverse = precisely(root, root.T)
    # Any root serves, so its tangent need not be triangular.
    return (root, log_det), (-precisely(inverse, half, root), jnp.sum(inverse * half))


@jax.custom_jvp
def _terms(Z: Array, used: Array, r: Array) -> tuple[Array, Array]:
    """r'M^-1 r and half of log|M|."""
    root, log_det = _inverse(Z, used)
    return jnp.sum(jnp.sum(r[:, None] * root, axis=0) ** 2), log_det


@_terms.defjvp
def _terms_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """In fewer products than the root's own tangent takes."""
    (Z, used, r), (root, log_det) = primals, _inverse(*primals[:2])
    half = jnp.where(jnp.outer(used, used), precisely(tangents[0], Z.T), 0)
    z = jnp.sum(r[:, None] * root, axis=0)
    solved = jnp.sum(root * z[None], axis=1)
    rss = 2 * (jnp.sum(solved * tangents[2]) - jnp.sum(jnp.outer(solved, solved) * half))
    return (jnp.sum(z**2), log_det), (rss, jnp.sum(precisely(root, root.T) * half))


def _in_full(clear: Array, rows: Rows, prior: ConjugatePrior) -> tuple[Array, Array]:
    post = closed_form(factorise(rows, rows.X), prior, False)
    return post.status, post.solved.rank == rows.k


_status = Operation(
    lambda *_: (Like((), np.int32), Like((), bool)),
    careful=_in_full,
    quick=lambda clear, *_: ((jnp.int32(Status.OK), jnp.array(True)), clear),
)


def wide_evidence(given: Rows, prior: ConjugatePrior) -> tuple[Array, Array]:
    """One problem's status and log evidence, as `closed_form` has them."""
    dtype, k = given.X.dtype, given.k
    rows = given.filled(dtype)
    (low, high), zero = square_range(dtype), jnp.zeros((), dtype)
    blank = Factor(jnp.zeros((0, k), dtype), jnp.zeros(0, dtype), None, 0, zero, zero, True)
    own = prior.rows(blank)
    tightness, weighted = jnp.diagonal(own.x), jnp.isfinite(rows.weights) & (rows.weights > 0)
    root_weights = jnp.sqrt(jnp.where(weighted, rows.weights, 1))
    scales = (1 / tightness)[None] * (1 if given.weights is None else root_weights[:, None])
    # Values are blanked one by one as they are scaled: a pass costs as much as all the algebra.
    raw = jax.lax.stop_gradient(rows.X * scales)
    Z, lengths = jnp.where(raw**2 < high, rows.X, 0) * scales, jnp.sum(raw**2, axis=1)
    response = rows.y - rows.offset
    used = weighted & ~jnp.isnan(lengths) & jnp.isfinite(response)
    # Anything but a plain gap is left for the full solution to judge.
    plain = jnp.all(used | jnp.isnan(rows.y + lengths) | (rows.weights == 0))
    factor = Factor(blank.x, blank.y, None, *tallies(rows, used, plain))
    y, squares = jnp.where(used, response, 0) * root_weights, jnp.sum(lengths, where=used)
    fits = squares + jax.lax.stop_gradient(y @ y) < high
    rss, log_det = _terms(Z, used, jnp.where(used & fits, y - Z @ own.y, 0))

    # Bounds on what the k x k solution would find. A problem that is ok by these is ok by that.
    longest = jnp.sqrt(1 + squares)
    terms = longest * (jnp.linalg.norm(own.y) + jnp.sqrt(rss)) + jnp.sqrt(y @ y + own.y @ own.y)
    extreme = (tightness.min() ** 2 < low) | ((tightness.max() * longest) ** 2 > high)
    bounds = {"condition": jnp.sqrt(k + squares), "terms": terms, "extreme": extreme, "rss": rss}
    bounded = build(
        Solved, **dict.fromkeys(Solved.__annotations__) | bounds | {"rank": k, "finite": fits}
    )
    post = judged(bounded, factor, own, prior)
    clear = (post.status == Status.OK) & (post.tolerance * bounded.condition < 0.5)
    status, full_rank = _status(*jax.lax.stop_gradient((clear, given, prior)))
    evidence = proper_evidence(factor, own, prior, rss, log_det)
    return status, jnp.where(is_usable(status) & full_rank & fits, evidence, jnp.nan)
