"""A Gaussian problem whose coefficients have a Normal or flat prior that does not involve sigma.

Given sigma the posterior is Normal, and in one basis it is diagonal for every sigma at once. So
after a single SVD each value of sigma costs O(k).
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.numerics.arrays import Array
from bayesjax.numerics.least_squares import Solution, least_squares, rounding
from bayesjax.numerics.linalg import invert_upper, svd
from bayesjax.numerics.pytree import struct
from bayesjax.priors.density import Density
from bayesjax.reduce.factor import Factor


@struct
class Stacked:
    """log p(y, b | s) = log_constant - n log s - |y - x b|^2 / 2 s^2 - |p - P b|^2 / 2."""

    x: Array
    y: Array
    P: Array
    p: Array
    count: Array
    log_constant: Array
    tolerance: Array

    def solved(self, log_sigma: Array) -> Solution:
        root = jnp.exp(-log_sigma)
        X, y = jnp.concatenate([self.P, root * self.x]), jnp.concatenate([self.p, root * self.y])
        return least_squares(X, y, self.tolerance, False)


def stack(factor: Factor, density: Density) -> Stacked:
    k, dtype, (P, p, log_prior) = factor.x.shape[1], factor.x.dtype, density.rows()
    valid = jnp.isfinite(jnp.sum(factor.x**2) + jnp.sum(factor.y**2))
    normalisers = (factor.count + int((~density.flat).sum())) * math.log(2 * math.pi)
    return Stacked(
        x=jnp.where(valid, factor.x, 0),
        y=jnp.where(valid, factor.y, 0),
        P=P,
        p=p,
        count=factor.count,
        log_constant=log_prior + (factor.log_weight - normalisers) / 2,
        tolerance=rounding(jax.lax.stop_gradient(factor.count), k, dtype),
    )


@struct
class Spectrum:
    """coef = base + basis @ z. With tau = 1 / sigma^2, z has precisions prior + tau * gain^2."""

    base: Array
    basis: Array
    prior: Array
    gain: Array
    signal: Array  # the response along each direction
    rss: Array  # and what is left of it
    count: Array
    log_constant: Array

    def log_evidence(self, log_sigma: Float[Array, "nodes"]) -> Float[Array, "nodes"]:
        """log p(y | sigma), for a vector of log sigma."""
        tau = jnp.exp(-2 * log_sigma)
        precision = self.prior[:, None] + jnp.outer(self.gain**2, tau)
        misfit = self.rss + jnp.sum((self.prior * self.signal**2)[:, None] / precision, axis=0)
        spread = jnp.log(precision).sum(0)
        return self.log_constant - self.count * log_sigma - (tau * misfit + spread) / 2

    def coordinates(
        self, log_sigma: Float[Array, "nodes"]
    ) -> tuple[Float[Array, "k nodes"], Float[Array, "k nodes"]]:
        """The means and variances of z."""
        tau = jnp.exp(-2 * log_sigma)
        variance = 1 / (self.prior[:, None] + jnp.outer(self.gain**2, tau))
        return jnp.outer(self.gain * self.signal, tau) * variance, variance


def spectrum(problem: Stacked, base: Float[Array, "k"], root: Float[Array, "k k"]) -> Spectrum:
    """`base` is at the prior's mean, and `root` whitens the prior plus some share of the data."""
    left, gain, right = svd(problem.x @ root)
    basis, residual = root @ right.T, problem.y - problem.x @ base
    signal, prior = residual @ left, jnp.sum((problem.P @ basis) ** 2, axis=0)
    diagonal = jnp.abs(jnp.diagonal(root))
    kept = diagonal > 0
    # A dropped column leaves a direction that neither block sees. It is given a unit prior.
    live = jnp.sum(right**2, axis=1, where=kept[None]) > 0.5
    log_volume = (
        jnp.log(jnp.where(kept, diagonal, 1)).sum() + kept.sum() * math.log(2 * math.pi) / 2
    )
    return Spectrum(
        base=base,
        basis=basis,
        prior=jnp.where(live, prior, 1),
        gain=jnp.where(live, gain, 0),
        signal=signal,
        rss=jnp.sum((residual - left @ signal) ** 2),
        count=problem.count,
        log_constant=(problem.log_constant + log_volume).astype(base.dtype),
    )


def triangular_spectrum(problem: Stacked) -> Spectrum:
    """For a proper prior with triangular rows, which whiten themselves."""
    root = invert_upper(problem.P)
    return spectrum(problem, root @ problem.p, root)


@jax.custom_jvp
def given_sigma(problem: Stacked, found: Spectrum, log_sigma: Array, A: Array) -> tuple:
    """At each node: the log evidence, and the means and variances of `A @ coef`, `(m, nodes)`."""
    mean, variance = found.coordinates(log_sigma)
    along = A @ found.basis
    return (
        found.log_evidence(log_sigma),
        (A @ found.base)[:, None] + along @ mean,
        along**2 @ variance,
    )


@given_sigma.defjvp
def _given_sigma_jvp(primals: tuple, tangents: tuple) -> tuple:
    # An SVD has no derivative where singular values coincide, as they do for every small group.
    # The same numbers from one least-squares problem a node always have one.
    def dense(problem: Stacked, log_sigma: Array, A: Array) -> tuple:
        def node(x: Array) -> tuple:
            fit = problem.solved(x)
            volume = fit.rank * math.log(2 * math.pi) / 2 - fit.log_det
            evidence = problem.log_constant + volume - problem.count * x - fit.rss / 2
            return evidence, A @ fit.coef, jnp.sum((A @ fit.root) ** 2, axis=1)

        return jax.vmap(node, out_axes=(0, 1, 1))(log_sigma)

    with jax.default_matmul_precision("highest"):
        slopes = jax.jvp(dense, (primals[0], *primals[2:]), (tangents[0], *tangents[2:]))[1]
        # Under vmap and jit, JAX takes a rule's values to have the function's own batch axes.
        return given_sigma(*primals), slopes
