"""The posterior of a researcher's own model, by site."""

from typing import Any

from bayesjax.engine.keys import Seed, seeds
from bayesjax.model.program import Sites, site_slices
from bayesjax.numerics.arrays import Array
from bayesjax.numerics.pytree import static, struct
from bayesjax.results.approximations import Samples
from bayesjax.results.base import Batch, Count
from bayesjax.results.marginals import Marginal


@struct
class ModelPosterior(Batch):
    """Latent and deterministic sites, each on its own scale and in its own shape.

    A sampler's diagnostics have one entry for each element of each site, in the order of `sites`.
    """

    approximation: Samples
    diagnostics: Any
    method: Any = static()
    layout: Sites = static()

    def _by_site(self, values: Array) -> dict[str, Array]:
        return {
            name: values[..., part].reshape(values.shape[:-1] + shape)
            for name, (part, shape) in site_slices(self.layout).items()
        }

    @property
    def sites(self) -> dict[str, Marginal]:
        """Each site's marginals, `(..., *site)`."""
        return {n: self.approximation.marginal(*at) for n, at in site_slices(self.layout).items()}

    @property
    def draws(self) -> dict[str, Array]:
        """Each site's chains, `(..., chain, draw, *site)`."""
        return self._by_site(self.approximation.values)

    def sample(self, key: Any, num_draws: int) -> dict[str, Array]:
        """Joint draws, `(..., num_draws, *site)`, chosen from the stored ones."""
        return self._by_site(self._map(_choose, seeds(key, self.shape), Count(num_draws)))

    def to_arviz(self) -> Any:
        """Each site's draws for ArviZ."""
        from bayesjax.report.export import to_arviz

        return to_arviz(self)


def _choose(post: ModelPosterior, seed: Seed, count: Count) -> Array:
    return post.approximation.choose(seed.key(), count.value)
