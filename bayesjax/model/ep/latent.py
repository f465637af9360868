"""A latent Gaussian model, and a regression in that form."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesjax.families.base import Family
from bayesjax.model.observed import Observed, observe
from bayesjax.model.rough import block_starts, linearised_fit, rough_status
from bayesjax.model.scales import density_of
from bayesjax.model.target import Affine, Target
from bayesjax.numerics.arrays import Array, Scalar, Vector, cast
from bayesjax.numerics.blocks import natural, unconstrained
from bayesjax.numerics.least_squares import Solution
from bayesjax.numerics.pytree import replace, static, struct
from bayesjax.numerics.status import is_usable
from bayesjax.priors.base import Prior
from bayesjax.priors.density import Density, block_log_density
from bayesjax.reduce.rows import Rows


@struct
class Latent:
    """In z, with log prior `pull @ z - z @ precision @ z / 2`, given a hyperparameter or none.

    Row i's linear predictor is `centre[i]` plus eta_i = `z @ columns[:, i]`.
    """

    columns: Array  # (k, n)
    centre: Array
    precision: Array
    pull: Array
    rows: Rows  # the response and the family's own columns
    power: Array  # of each row's likelihood
    theta: Array  # (1,) or (0,): the family's own parameter, unconstrained
    theta_prior: Any  # its distribution; None for flat
    family: Family = static()
    improper: bool = static()  # whether the prior is flat in some direction of z

    def given(self, theta: Array) -> "Latent":
        return replace(self, theta=theta.reshape(self.theta.shape))

    def harmless_unless(self, sound: Array) -> "Latent":
        """With a standard Normal in place of a problem that has no answer, and costs no sweeps."""
        harmless: dict = dict.fromkeys(("columns", "centre", "pull", "power", "theta"), 0)
        harmless["precision"] = jnp.eye(len(self.pull), dtype=self.pull.dtype)
        own = {name: jnp.where(sound, getattr(self, name), a) for name, a in harmless.items()}
        prior = jax.tree.map(
            lambda a: jnp.where(sound, a, jax.lax.stop_gradient(a)), self.theta_prior
        )
        return replace(self, theta_prior=prior, **own)

    def log_likelihoods(self, eta: Float[Array, "n"]) -> Float[Array, "n"]:
        at = natural(self.family.blocks, self.theta)
        at = type(at)({name: value[None] for name, value in at.items()})
        return (
            self.power * self.family.log_probs(self.rows, [(self.centre + eta)[:, None]], at)[:, 0]
        )

    def theta_log_prior(self) -> Scalar:
        return block_log_density(self.theta_prior, self.family.blocks[0], self.theta)


@struct
class LatentTarget(Target):
    """Over z, and then theta unless that is held. Its log density lacks a constant."""

    model: Latent
    theta: Affine | None  # to theta, from all the coordinates; None if it is held
    coef: Affine | None  # to the model's z likewise; None if they are the same

    @property
    def is_concave(self) -> bool:
        return self.theta is None

    def _at(self, z: Array) -> tuple[Vector, Vector]:
        theta = self.model.theta if self.theta is None else self.theta(z)
        return z if self.coef is None else self.coef(z), theta

    def _of_rows(self, eta: Array, theta: Array) -> Scalar:
        model = self.model.given(theta)
        return model.log_likelihoods(eta).sum() + (
            0 if self.is_concave else model.theta_log_prior()
        )

    def log_density(self, z: Array) -> Array:
        model, (z, theta) = self.model, self._at(z)
        return z @ (model.pull - model.precision @ z / 2) + self._of_rows(z @ model.columns, theta)

    def curvature(self, z: Array) -> tuple[Array, Array]:
        """From each row's own derivatives, which is several times quicker than by each column."""
        model, (z, theta), A = self.model, self._at(z), self.model.columns
        eta, still = z @ A, jnp.zeros_like(theta)
        slopes, linear = jax.linearize(jax.grad(self._of_rows, (0, 1)), eta, theta)
        gradient = model.pull - model.precision @ z + A @ slopes[0]
        hessian = model.precision - (A * linear(jnp.ones_like(eta), still)[0][None]) @ A.T
        if self.coef is None:
            return gradient, hessian
        basis = self.coef.basis
        if self.theta is not None:
            mixed, own = linear(jnp.zeros_like(eta), still + 1)
            mixed, basis = -(A @ mixed)[None], jnp.hstack([basis, self.theta.basis])
            gradient = jnp.append(gradient, slopes[1])
            hessian = jnp.block([[hessian, mixed.T], [mixed, -own[None]]])
        return basis @ gradient, basis @ hessian @ basis.T


def given_theta(model: Latent) -> LatentTarget:
    return LatentTarget(None, None, model, None, None)  # type: ignore[arg-type]


@struct
class Regression:
    """One problem, whitened by least squares: coef = `fit.coef + fit.root @ z`."""

    model: Latent
    fit: Solution
    log_constant: Scalar  # what the model's log density leaves out
    n: Array
    status: Array


def _latent(
    data: Observed, density: Density, family: Family, frame: Affine, theta: Array
) -> tuple[Latent, Scalar]:
    """Where coef = frame(z). Also give what its log prior leaves out, but for the Jacobian."""
    rows, (P, p, log_det) = data.rows, density.rows()
    # A column that repeats others touches nothing, and its z gets a standard Normal prior.
    dropped = (~frame.basis.any(1)).astype(theta.dtype)
    mixing, gap = frame.basis @ P.T, p - P @ frame.base
    own = density.blocks[family.blocks[0].name] if family.blocks else None
    model = Latent(
        columns=frame.basis @ rows.X.T,
        centre=rows.X @ frame.base + rows.offset,
        precision=mixing @ mixing.T + jnp.diag(dropped),
        pull=mixing @ gap,
        rows=replace(rows, X=None, offset=None),
        power=data.power,
        theta=theta,
        theta_prior=cast(jax.tree.map(jnp.asarray, own), theta.dtype),
        family=family,
        improper=bool(density.flat.any()),
    )
    count = int((~density.flat).sum()) + dropped.sum()
    return model, log_det - gap @ gap / 2 - count * math.log(2 * math.pi) / 2


def as_latent(rows: Rows, prior: Prior, family: Family, dtype: Any) -> Regression:
    data = observe(rows, family, dtype)
    density = density_of(prior, data, family)[0]
    fit, noise = linearised_fit(data, family, density)
    frame, status = Affine(fit.coef, fit.root.T), rough_status(data, density, fit)
    theta = block_starts(family, family.blocks, noise)
    model, constant = _latent(data, density, family, frame, theta)
    constant += data.log_constant - fit.log_det
    return Regression(model.harmless_unless(is_usable(status)), fit, constant, data.n, status)


def near(rows: Rows, prior: Prior, family: Family, mean: Vector, basis: Array) -> LatentTarget:
    """About a posterior `mean`, in the units of a `basis` for the coefficients."""
    data, k = observe(rows, family, mean.dtype), rows.k
    theta, density = unconstrained(family.blocks, mean[k:]), density_of(prior, data, family)[0]
    model = _latent(data, density, family, Affine(mean[:k], basis), theta)[0]
    identity = jnp.eye(len(mean), dtype=mean.dtype)
    frame = Affine(jnp.append(mean[:k], theta), identity.at[:k, :k].set(basis))
    own = Affine(theta, identity[:, k:]) if family.blocks else None
    coef = Affine(jnp.zeros(k, mean.dtype), identity[:, :k])
    return LatentTarget(frame, jnp.zeros((), mean.dtype), model, own, coef)
