"""The regularised horseshoe (Piironen and Vehtari, arXiv 1707.01694)."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.numerics.arrays import Array, Scalar, Vector, is_traced
from bayesjax.numerics.blocks import Block, Values
from bayesjax.numerics.deferred import dist
from bayesjax.numerics.pytree import replace, struct
from bayesjax.priors.base import Prior, filled_out, one_positive
from bayesjax.priors.density import Bend, Density, ScaledInverseChi, Scales

INTERCEPT_SD = 2.5
PRIOR_DRAWS = 2000


@struct
class Shrinking(Bend):
    """Scales each slope so that its sd given the others is the same whatever its prior's is.

    Without that there is a funnel where the prior is the tighter, and with the prior's sd alone as
    the scale there is one where the rows are.
    """

    precision: Array = None  # that the rows give each slope

    def _spread(self, own: Values) -> Vector:
        inverse = (own.global_scale * own.local_scale) ** -2 + own.slab_scale**-2
        return jnp.where(self.bent, inverse**-0.5, 1)

    def __call__(self, mixed: Vector, own: Values) -> tuple[Vector, Vector, Scalar]:
        spread = self._spread(own)
        stretch = jnp.sqrt((1 + self.precision) / (1 + self.precision * spread**2))
        return mixed * stretch * spread, mixed * stretch, jnp.log(stretch).sum()

    def drawn(self, seen: Vector, own: Values) -> Vector:
        return seen * self._spread(own)

    def tuned(self, mixed: Vector, sd: Vector, precision: Vector) -> tuple[Self, Vector]:
        return replace(self, precision=jnp.maximum(precision - 1, 0)), mixed

    def spreads(self, blocks: dict[str, Any]) -> Array:
        keys = jax.random.split(jax.random.key(0), 3)
        own = Values(
            slab_scale=blocks["slab_scale"].sample(keys[0], (PRIOR_DRAWS,)),
            global_scale=blocks["global_scale"].sample(keys[1], (PRIOR_DRAWS,)),
            local_scale=blocks["local_scale"].sample(keys[2], (PRIOR_DRAWS, len(self.bent))),
        )
        return jax.vmap(self._spread)(own)


class Horseshoe(Prior):
    """For many predictors of which few matter. It works with more columns than rows.

    In the units of `Weak`, slope j is Normal with precision 1 / (tau lambda_j)^2 + 1 / c^2. Each
    lambda_j is half Cauchy; tau is half Cauchy of scale share / (1 - share) / sqrt(n), for the
    `share` of slopes expected to matter; and c^2 ~ Scaled-Inv-chi^2(slab_df, slab_scale^2). Results
    have tau as `global_scale`, and c as `slab_scale`. The rest is as in `Weak`.

    >>> Horseshoe(share=0.05).share
    array(0.05)
    """

    follows_rows = True
    share: Any = 0.1
    slab_scale: Any = 2.5
    slab_df: Any = 4.0

    def __post_init__(self) -> None:
        given = {name: (one_positive(value, name), 0) for name, value in vars(self).items()}
        self.__dict__.update(filled_out(given))
        if not is_traced(self.share) and np.any(np.asarray(self.share) >= 1):
            raise ValueError(f"share must lie between 0 and 1, such as 0.1, not {self.share}")

    def blocks(self, k: int) -> tuple[Block, ...]:
        local = Block("local_scale", (k,), "positive", reported=False)
        return Block("global_scale", (), "positive"), Block("slab_scale", (), "positive"), local

    def density(self, scales: Scales) -> Density:
        given = jnp.stack([self.share / (1 - self.share), self.slab_df, self.slab_scale])
        valid = jnp.all(jnp.isfinite(given) & (given > 0))
        odds, df, slab = jnp.where(valid, given, 1)
        tau = odds / jnp.sqrt(jnp.maximum(scales.n, 1).astype(odds.dtype))
        found = scales.normal(
            jnp.where(scales.intercepts, INTERCEPT_SD, 1),
            global_scale=dist.HalfCauchy(tau, validate_args=False),
            slab_scale=ScaledInverseChi(df, slab),
            local_scale=dist.HalfCauchy(jnp.ones_like(tau), validate_args=False),
        )
        return replace(found, bend=Shrinking(~scales.intercepts)).flagged(~valid)
