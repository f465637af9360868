"""Normal guides over the whitened space: z = loc + noise @ basis(params)."""

from typing import Any

import jax.numpy as jnp

from bayesjax.model.target import Affine, Target
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.deferred import dist
from bayesjax.numerics.linalg import cholesky

Params = dict[str, Array]


class MirroredNormal(dist.Distribution):
    """A Normal whose draws come from the noise that it is given, which is in mirrored pairs."""

    support = dist.constraints.real_vector
    has_rsample = True

    def __init__(self, noise: Array, loc: Array, basis: Array, log_det: Array) -> None:
        self.loc, self.basis, self.log_det, self.noise = loc, basis, log_det, noise
        super().__init__(noise.shape[:1], loc.shape, validate_args=False)

    def sample(self, key: Any, sample_shape: Any = ()) -> Array:
        return self.loc[None] + self.noise @ self.basis


@dist.kl_divergence.register(MirroredNormal, dist.Independent)
def _from_standard_normal(q: MirroredNormal, _: Any) -> Array:
    squares = jnp.sum(q.loc**2) + jnp.sum(q.basis**2) - len(q.loc)
    return jnp.full(q.batch_shape, squares / 2 - q.log_det)


class FullRank:
    def __init__(self, target: Target, rank: int | None) -> None:
        self.size, self.dtype = target.size, target.dtype
        self.noise_size = self.size

    def initial(self) -> Params:
        """The parameters besides `loc` and `log_scale`, at the Laplace approximation."""
        return {"shear": jnp.zeros((self.size, self.size), self.dtype)}

    def basis(self, params: Params) -> tuple[Array, Array]:
        """The basis, and half the log determinant of the covariance."""
        diagonal = jnp.diag(jnp.exp(params["log_scale"]))
        return diagonal + jnp.triu(params["shear"], 1), params["log_scale"].sum()

    def normal(self, params: Params) -> Affine:
        """The guide with a square basis."""
        return Affine(params["loc"], self.basis(params)[0])


class LowRank(FullRank):
    """Diagonal plus low rank in the whitened space, so it keeps the curvature's correlations."""

    def __init__(self, target: Target, rank: int | None) -> None:
        super().__init__(target, rank)
        self.rank = min(rank or round(self.size**0.5), self.size)
        self.noise_size = self.size + self.rank

    def initial(self) -> Params:
        # Loadings of zero are a stationary point, so they start as small, distinct waves.
        waves = jnp.outer(jnp.arange(self.rank), jnp.arange(self.size) + 0.5) * jnp.pi / self.size
        return {"loadings": (0.2 / self.size**0.5 * jnp.cos(waves)).astype(self.dtype)}

    def basis(self, params: Params) -> tuple[Array, Array]:
        scale, loadings = jnp.exp(params["log_scale"]), params["loadings"]
        capacitance = jnp.eye(self.rank, dtype=self.dtype) + loadings @ loadings.T
        log_det = params["log_scale"].sum() + jnp.log(jnp.diagonal(cholesky(capacitance))).sum()
        return jnp.concatenate([jnp.diag(scale), loadings * scale[None]]), log_det

    def normal(self, params: Params) -> Affine:
        basis = self.basis(params)[0]
        return Affine(params["loc"], cholesky(basis.T @ basis))


class MeanField(FullRank):
    """Independent in the model's own parameters. Only its mean moves in the whitened space."""

    def __init__(self, target: Target, rank: int | None) -> None:
        super().__init__(target, rank)
        axes = target.frame.inverse_basis()
        # Of unit length, so that a scale of 1 is a parameter's sd given all the others.
        self.lengths = jnp.linalg.norm(axes, axis=1)
        self.axes = axes / self.lengths[:, None]

    def initial(self) -> Params:
        return {}

    def basis(self, params: Params) -> tuple[Array, Array]:
        log_det = jnp.sum(params["log_scale"] + jnp.log(jnp.abs(jnp.diagonal(self.axes))))
        return jnp.exp(params["log_scale"])[:, None] * self.axes, log_det


GUIDES: dict[str, Any] = {"full_rank": FullRank, "low_rank": LowRank, "mean_field": MeanField}
