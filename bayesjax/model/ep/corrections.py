"""The leading corrections to EP (Opper, Paquet and Winther, arXiv 1301.2724).

EP's means are very close, but its sds are too small and it has no skew. With s_i the skewness of
row i's tilted distribution, u_i its unit direction in whitened coordinates, and C_ij = u_i' u_j:

    third cumulants      T = sum_i s_i u_i (x) u_i (x) u_i
    added covariance     D = (1/2) sum_{i != j} s_i s_j C_ij^2 u_i u_j'
    added log evidence   tr(D) / 6

The sum over all pairs is T contracted with itself. It costs n k^3, or n^2 k if that is less.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.engine.tiles import POINT_VALUES
from bayesjax.model.ep.latent import Latent
from bayesjax.model.ep.sweeps import Rule, Sites, mismatch, solve, tilted
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.cumulants import MAX_WHOLE, Cubes, packed
from bayesjax.numerics.linalg import cholesky
from bayesjax.numerics.pytree import struct
from bayesjax.numerics.special import safe_sqrt


@struct
class Corrected:
    """z = mean + e @ basis, where e has the identity's covariance and these third `cumulants`."""

    mean: Array
    basis: Array
    cumulants: Array | Cubes  # packed, or if that would be too large, a cube for each row
    log_evidence: Array  # less the constants that `Latent` leaves out
    correction: Array  # at least the greatest share that D adds to any combination's variance
    mismatch: Array  # of the sites, by the rule used here
    dropped_skew: Array  # a bound on any combination's skewness, if T is too large to keep
    magnitude: Array  # of the rows' log likelihoods, which times eps is about their rounding


def _largest(A: Array) -> Array:
    """A bound on the size of a symmetric matrix's eigenvalues."""
    return safe_sqrt(safe_sqrt(jnp.sum((A @ A) ** 2)))


def _contracted(u: Array, s: Array) -> tuple[Array | Cubes, Array]:
    """T, and the sum that makes D but with i = j too."""
    (k, n), weighted, (a, b) = u.shape, u * s[None], np.triu_indices(len(u))
    if k > MAX_WHOLE and 2 * n < k**2:
        size = max(POINT_VALUES // n, 1)
        sums = jax.lax.map(lambda own: weighted @ (own @ u) ** 2, u.T, batch_size=size)
        return Cubes(s, u.T), weighted @ sums / 2
    if len(a) * n <= POINT_VALUES:  # T, with each pair of its last two axes once
        slices = weighted @ (u[a] * u[b]).T
    else:
        slices = jax.lax.map(lambda own: ((u * own[None]) @ u.T)[a, b], weighted)
    every_pair = (slices * np.where(a == b, 1, 2).astype(s.dtype)[None]) @ slices.T / 2
    return Cubes(s, u.T) if k > MAX_WHOLE else packed(slices), every_pair


def corrected(model: Latent, sites: Sites, rule: Rule) -> Corrected:
    """Any `mismatch` that `rule` still finds is made up to first order."""
    normal = solve(model, sites)
    moments, u, k = tilted(model, sites, normal, rule), normal.directions, len(normal.shift)
    cumulants, every_pair = _contracted(u, s := moments.skewness)
    identity = jnp.eye(k, dtype=s.dtype)
    added = every_pair + (u * (moments.variance - 1 - s**2 / 2)[None]) @ u.T

    z = normal.root @ normal.shift
    log_evidence = z @ (model.pull - model.precision @ z / 2) + k * math.log(2 * math.pi) / 2
    log_evidence += jnp.log(jnp.diagonal(normal.root)).sum()
    log_evidence += jnp.sum(moments.peak + moments.log_mass - s**2 / 12) + every_pair.trace() / 6
    return Corrected(
        mean=z + normal.root @ (u @ moments.mean),
        basis=cholesky(identity + added) @ normal.root.T,
        cumulants=cumulants,
        log_evidence=log_evidence,
        correction=_largest(added),
        dropped_skew=safe_sqrt(2 * _largest(every_pair))
        if k > MAX_WHOLE
        else jnp.zeros((), s.dtype),
        mismatch=mismatch(normal, moments),
        magnitude=jnp.maximum(safe_sqrt(jnp.sum(moments.peak**2)), abs(moments.peak.sum()) / 8),
    )
