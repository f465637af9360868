"""The default sampler: the quickest one first, then more effort for the problems that need it."""

from collections.abc import Sequence

from bayesjax.numerics.pytree import replace
from bayesjax.routes import nuts
from bayesjax.routes.base import require_whole
from bayesjax.routes.hmc import default_steps, hmc_attempt
from bayesjax.routes.sampler import Attempt, Sampler

# Few problems get as far as NUTS, and each would wait for the slowest in its tile.
LAST_RESORT_TILE = 2


class MCMC(Sampler):
    """Lock-step HMC, then up to three more attempts for each problem that fails its checks.

    The second and third adapt a dense metric and take smaller steps; the last is NUTS. Their longer
    chains are thinned to `num_draws`. `num_warmup` is the first attempt's, and `max_attempts` caps
    the effort. Under a prior with scales of its own, such as `Horseshoe`, it starts at the second.
    A traced call makes the first attempt only; `post.retry` makes the rest.
    """

    num_draws: int = 500
    num_warmup: int = 50
    max_attempts: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("num_warmup", self.num_warmup, 0)
        require_whole("max_attempts", self.max_attempts, 1)

    def attempts(self, size: int, whitened: bool = True) -> Sequence[Attempt]:
        steps, warmup = default_steps(size), self.num_warmup
        last = nuts.NUTS(
            num_chains=self.num_chains,
            num_draws=self.num_draws,
            num_warmup=1000,
            target_accept=0.995,
            max_tree_depth=8,
            adapt_metric=True,
            thin=4,
        )
        return [
            hmc_attempt(self.chain_shape, warmup, 0, steps, 1, 0.85),
            hmc_attempt(self.chain_shape, max(warmup, 400), 3, 3 * steps, 2, 0.95),
            hmc_attempt(self.chain_shape, max(warmup, 1200), 5, 10 * steps, 5, 0.99, single=False),
            replace(last.attempts(size)[0], tile=LAST_RESORT_TILE),
        ][not whitened :][: self.max_attempts]
