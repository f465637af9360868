"""Expectation propagation (Minka, 2001), with all the sites updated at once.

Row i's likelihood t_i(eta_i) is replaced by a Gaussian *site*, exp(nu_i eta_i - tau_i eta_i^2 / 2).
Under all the sites eta_i is Normal(m_i, v_i), and its *tilted* distribution is that Normal times
t_i / site_i. A sweep moves each site so that the Normal has the tilted mean and variance:

    tau_i += (1 / w_i - 1) / v_i        nu_i += ((m_i + d_i sqrt(v_i)) / w_i - m_i) / v_i

where d_i and w_i are that mean and variance in standard units, found by quadrature.
"""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesjax.engine.tiles import POINT_VALUES
from bayesjax.model.ep.latent import Latent
from bayesjax.numerics.arrays import SHORT_SUM, Array, Scalar, column_sums
from bayesjax.numerics.blocks import Values
from bayesjax.numerics.linalg import cholesky, invert_upper
from bayesjax.numerics.pytree import settings, struct
from bayesjax.numerics.special import safe_sqrt

Sites = Array  # (2, n): tau and nu


@settings
class Rule:
    """Quadrature for an expectation under a standard Normal."""

    nodes: tuple[float, ...]
    log_weights: tuple[float, ...]

    def summed(self, fn: Callable[[Array, Array], list[Array]], like: Array) -> list[Array]:
        """Of `fn(node, log_weight)`, whose results are each `like` that array."""
        if len(self.nodes) <= SHORT_SUM:  # written out, XLA makes them one pass over the rows
            terms = map(fn, self.nodes, self.log_weights)
            return [reduce(jnp.add, each) for each in zip(*terms, strict=True)]
        rule = np.array(self.nodes, like.dtype), np.array(self.log_weights, like.dtype)
        if len(self.nodes) * like.size <= POINT_VALUES:
            return [each.sum(0) for each in jax.vmap(fn)(*rule)]

        def add(totals: list[Array], node: tuple) -> tuple[list[Array], None]:
            return list(map(jnp.add, totals, fn(*node))), None

        return jax.lax.scan(add, fn(rule[0][0], rule[1][0]), (rule[0][1:], rule[1][1:]))[0]

    @staticmethod
    def of(nodes: np.ndarray, weights: np.ndarray) -> "Rule":
        return Rule(tuple(nodes.tolist()), tuple(np.log(weights / weights.sum()).tolist()))

    @staticmethod
    def hermite(count: int) -> "Rule":
        return Rule.of(*np.polynomial.hermite_e.hermegauss(count))

    @staticmethod
    def trapezoid(count: int) -> "Rule":
        """Dense in the middle, for a likelihood with a sharp edge, and out to 10 sds."""
        t = np.linspace(-1, 1, count) * np.arcsinh(5)
        return Rule.of(2 * np.sinh(t), np.cosh(t) * np.exp(-2 * np.sinh(t) ** 2))


@struct
class Gaussian:
    """The posterior under some sites: z = root @ (shift + e), for standard Normal e."""

    root: Array
    shift: Array
    loadings: Array  # (k, n): of each eta on e
    mean: Array  # of each eta
    sd: Array

    @property
    def directions(self) -> Array:
        """Each eta's loadings, scaled to unit length."""
        return self.loadings / jnp.where(self.sd > 0, self.sd, 1)[None]


def solve(model: Latent, sites: Sites) -> Gaussian:
    A, (tau, nu) = model.columns, sites
    root = invert_upper(cholesky(model.precision + (A * tau[None]) @ A.T))
    shift, loadings = (model.pull + A @ nu) @ root, root.T @ A
    mean, variance = column_sums(shift[:, None] * loadings), column_sums(loadings**2)
    return Gaussian(root, shift, loadings, mean, safe_sqrt(variance))


def tilted(model: Latent, sites: Sites, normal: Gaussian, rule: Rule) -> Values:
    """Each row's tilted `mean`, `variance` and `skewness`, in standard units.

    `log_mass` is of E[t / site], relative to `peak`, the log likelihood at the Normal's mean.
    """
    (tau, nu), m, sd = sites, normal.mean, normal.sd
    peak, slope, curvature = model.log_likelihoods(m), (nu - tau * m) * sd, tau * sd**2 / 2

    def powers(z: Array, log_weight: Array) -> list[Array]:
        ratio = model.log_likelihoods(m + sd * z) - peak - slope * z + curvature * z**2
        mass = jnp.exp(ratio + log_weight)
        return [mass, mass * z, mass * z**2, mass * z**3]

    total, first, second, third = rule.summed(powers, m)
    d, second, third = first / total, second / total, third / total
    w = second - d**2
    skewness = (third - 3 * d * second + 2 * d**3) / (w * jnp.sqrt(w))
    return Values(mean=d, variance=w, skewness=skewness, log_mass=jnp.log(total), peak=peak)


def mismatch(normal: Gaussian, moments: Values) -> Scalar:
    """About how far matching the moments would move any mean, in sds, or any variance."""
    u = normal.directions
    moves = u @ moments.mean, u**2 @ (moments.variance - 1)
    return jnp.maximum(safe_sqrt(jnp.sum(moves[0] ** 2)), jnp.abs(moves[1]).max())


def sweep(rule: Rule, model: Latent, sites: Sites) -> tuple[Sites, Scalar]:
    """The sites that match the moments, and the `mismatch` before."""
    normal = solve(model, sites)
    moments, sd = tilted(model, sites, normal, rule), jnp.where(normal.sd > 0, normal.sd, 1)
    tau = (1 / moments.variance - 1) / sd**2
    nu = tau * normal.mean + moments.mean / (moments.variance * sd)
    return sites + jnp.stack([tau, nu]), mismatch(normal, moments)


def taylor_sites(model: Latent, eta: Float[Array, "n"]) -> Sites:
    """With the likelihood's own slope and curvature at `eta`, as Newton's method has them."""
    slope = jax.grad(lambda eta: model.log_likelihoods(eta).sum())
    gradient, curvature = jax.jvp(slope, (eta,), (jnp.ones_like(eta),))
    return jnp.stack([-curvature, gradient - curvature * eta])


def fixed_point(
    update: Callable[[Array], tuple[Array, Scalar]], start: Array, tolerance: float, most: int
) -> tuple[Array, Array]:
    """Iterate until `update` says that it moved less than `tolerance`; and whether it did.

    The steps are damped after one that left further to go, and one that ends nowhere is halved.
    """

    def step(state: tuple) -> tuple:
        count, point, last, distance, share = state
        new, own = update(point)
        finite = jnp.isfinite(own) & jnp.isfinite(new).all()
        share = jnp.where(own < distance, jnp.minimum(1.25 * share, 1), share / 2)
        moved = jnp.where(finite, point + share * (new - point), (point + last) / 2)
        last, distance = jnp.where(finite, point, last), jnp.where(finite, own, distance)
        return count + 1, moved, last, distance, share

    far, whole = jnp.full((), jnp.inf, start.dtype), jnp.ones((), start.dtype)
    _, point, _, distance, _ = jax.lax.while_loop(
        lambda state: (state[0] < most) & (state[3] > tolerance),
        step,
        (0, start, start, far, whole),
    )
    return point, distance <= tolerance


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def following(rule: Rule, most: int, model: Latent, sites: Sites) -> Sites:
    """`sites`, which move with the model so that a sweep goes on leaving them as they are."""
    return sites


@following.defjvp
def _following_jvp(rule: Rule, most: int, primals: tuple, tangents: tuple) -> tuple[Sites, Sites]:
    """By the implicit function theorem: (I - dsweep/dsites) dsites = dsweep/dmodel."""
    model, sites = primals[0], following(rule, most, *primals)
    tolerance = float(jnp.finfo(sites.dtype).eps) ** 0.5

    def by_iteration(residual: Callable[[Array], Array], b: Array) -> Array:
        size = jnp.maximum(jnp.abs(b).max(), jnp.finfo(b.dtype).tiny)

        def update(x: Array) -> tuple[Array, Scalar]:
            error = b - residual(x)
            return x + error, jnp.abs(error).max() / size

        found, settled = fixed_point(update, b, tolerance, most)
        return jnp.where(settled, found, jnp.nan)

    with jax.default_matmul_precision("highest"):
        pull = jax.jvp(lambda model: sweep(rule, model, sites)[0], (model,), tangents[:1])[1]
        linear = jax.linearize(lambda sites: sweep(rule, model, sites)[0], sites)[1]
        return sites, jax.lax.custom_linear_solve(
            lambda x: x - linear(x), pull, by_iteration, by_iteration
        )
