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
    """`inner` gives z, and then theta unless that is held. Its log density lacks a constant."""

    inner: Affine | None
    model: Latent

    @property
    def is_concave(self) -> bool:
        return self.inner is None or not self.model.family.blocks

    def log_density(self, z: Array) -> Array:
        model, k, total = self.model, len(self.model.pull), 0
        z = z if self.inner is None else self.inner(z)
        if len(z) > k:
            model, z = model.given(z[k:]), z[:k]
            total = model.theta_log_prior()
        total += z @ (model.pull - model.precision @ z / 2)
        return total + model.log_likelihoods(z @ model.columns).sum()


def given_theta(model: Latent) -> LatentTarget:
    return LatentTarget(None, None, None, model)  # type: ignore[arg-type]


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
    data, k, inner = (
        observe(rows, family, mean.dtype),
        rows.k,
        Affine.identity(len(mean), mean.dtype),
    )
    theta, density = unconstrained(family.blocks, mean[k:]), density_of(prior, data, family)[0]
    model = _latent(data, density, family, Affine(mean[:k], basis), theta)[0]
    inner = replace(inner, base=jnp.pad(theta, (k, 0)))
    frame = Affine(jnp.append(mean[:k], theta), inner.basis.at[:k, :k].set(basis))
    return LatentTarget(frame, jnp.zeros((), mean.dtype), inner, model)
