"""What a family declares. Every route, prediction and export is written against this."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.numerics.arrays import Array, namespace
from bayesjax.numerics.blocks import Block, Values
from bayesjax.numerics.plugins import Plugin
from bayesjax.numerics.pytree import replace, settings, struct
from bayesjax.reduce.rows import Rows

# The ends of each support, and a value within it.
SUPPORTS = {
    "real": (-np.inf, np.inf, 0.0),
    "positive": (0.0, np.inf, 1.0),
    "unit": (0.0, 1.0, 0.5),
    "count": (0.0, np.inf, 0.0),
}
# A count may be this far from whole: the rounding of (s / n) * n, even if s / n was kept in
# float32, and never enough to take in a true fraction.
COUNT_ROUNDING, MAX_COUNT_ERROR = 2.0**-22, 0.01


def as_count(x: Array) -> Array:
    """`x`, made whole where it is so to within rounding."""
    xp = namespace(x)
    finite = xp.where(xp.isfinite(x), x, 0)
    error = xp.abs(finite - xp.round(finite))
    allowed = xp.minimum(COUNT_ROUNDING * xp.maximum(xp.abs(finite), 1), MAX_COUNT_ERROR)
    return xp.where((error > 0) & (error <= allowed), xp.round(finite) + 0, x)


@struct
class Moments:
    """One problem's responses, from which a default prior takes its scale."""

    rows: Rows
    weights: Array
    total: Array  # of the weights
    mean: Array  # of the linearised response, less the offset
    sd: Array  # the same, or 1 if it never varies
    noise: Array  # that sd, for a row of weight 1


class Family(Plugin, make=settings):
    """The distribution of one row's response `y`, in JAX; see docs/extending.md.

    `at` holds one value of everything else: the linear predictor `eta` with its offset, each block
    by name and on its own scale, and the row's `weight` and `trials`.
    """

    predictors: ClassVar[tuple[str, ...]] = ("eta",)
    columns: ClassVar[tuple[str, ...]] = ()  # that its rows need: "trials"
    # Whether weights are precisions, which the family applies. Otherwise `at.weight` is 1, and they
    # are powers of the likelihood.
    precisions: ClassVar[bool] = False
    reduces: ClassVar[bool] = False  # whether the rows come to a triangular factor
    log_concave: ClassVar[bool] = False  # in all its parameters, so that it has only one mode
    # Whether it is so in `eta` alone, whatever its blocks' values.
    log_concave_in_eta: ClassVar[bool] = False
    # Whether the first block is ordered and stands in for an intercept: adding one number to it
    # and to `eta` changes nothing.
    has_intercept: ClassVar[bool] = False

    @property
    @abstractmethod
    def support(self) -> str:
        """One of "real", "positive", "unit" (between 0 and 1) and "count"."""

    @abstractmethod
    def log_prob(self, y: Array, at: Values) -> Array:
        """The log density or probability, less `log_constant`."""

    @abstractmethod
    def mean(self, at: Values) -> Array: ...

    @abstractmethod
    def variance(self, at: Values) -> Array: ...

    @abstractmethod
    def cdf(self, y: Array, at: Values) -> Array: ...

    @abstractmethod
    def sample(self, key: jax.Array, at: Values) -> Array: ...

    @abstractmethod
    def linearised(self, y: Array, at: Values) -> tuple[Array, Array]:
        """A rough value of `eta` from `y` alone, and its precision. Searches start from these."""

    @property
    def blocks(self) -> tuple[Block, ...]:
        """Its own parameters. One called `sigma` is the noise's scale, in the units of `y`."""
        return ()

    def default_priors(self, moments: Moments) -> dict[str, Any]:
        """A NumPyro distribution for each block."""
        return {}

    def masks(self, k: int) -> list[Array]:
        """Which of the k columns make each of the `predictors`."""
        return [np.ones(k, bool)]

    def typical(self, moments: Moments) -> dict[str, tuple[Array, Array]]:
        """The centre and the unit of each linear predictor, for `Weak`."""
        return {"eta": (moments.mean, 1)}

    def start(self, noise: Array) -> dict[str, Array]:
        """Where blocks and further predictors start, given the linearised fit's residual sd."""
        return {}

    @property
    def tail_df(self) -> float | None:
        """For tails heavy enough that outliers make modes, the df of a Student t like them."""
        return None

    def log_constant(self, y: Array, at: Values) -> Array:
        """Any part of the log density that is free of parameters, and so is found only once."""
        return 0.0

    def in_support(self, y: Array, at: Values) -> Array:
        low, high, _ = SUPPORTS[self.support]
        return (y >= 0) & (y == jnp.round(y)) if self.discrete else (y > low) & (y < high)

    @property
    def blank(self) -> float:
        """A possible response, which stands in the rows that are left out."""
        return SUPPORTS[self.support][2]

    def bracket(self, tail: Array, at: Values) -> tuple[Array, Array]:
        """Ends with at most `tail` beyond each. Quantiles are solved from `cdf` between them."""
        reach = jnp.sqrt(self.variance(at) / tail)  # by Chebyshev's inequality
        low, high, _ = SUPPORTS[self.support]
        return jnp.maximum(self.mean(at) - reach, low), jnp.minimum(self.mean(at) + reach, high)

    @property
    def is_settled(self) -> bool:
        return True

    def settled(self, y: Array, terms: Sequence[str] | None, labels: Sequence[Any] = ()) -> Self:
        """With the settings that come from a table's terms, or all the responses and their labels.

        `y` is None if it is traced.
        """
        return self

    def check_learnt(
        self, batches: Iterable[tuple[np.ndarray, np.ndarray]], describe: Callable[[int], str]
    ) -> None:
        """Raise if the settings that were learnt from all the problems would harm some of them.

        A batch is some problems' numbers and their responses, `(problems, n)`, padded with NaN.
        """

    # The rest follows from those.

    @property
    def discrete(self) -> bool:
        return self.support == "count"

    @property
    def has_sigma(self) -> bool:
        return any(block.name == "sigma" for block in self.blocks)

    def check_columns(self, uses: frozenset[str]) -> None:
        if "trials" in uses and "trials" not in self.columns:
            raise ValueError(f"trials go with the binomial family, not {self.name}")
        if "trials" not in uses and "trials" in self.columns:
            raise ValueError(f"the {self.name} family needs trials; for 0/1 data use bernoulli")

    def rounded(self, rows: Rows) -> Rows:
        """Filled rows, with the rounding taken out of their counts."""
        y = as_count(rows.y) if self.discrete else rows.y
        return replace(rows, y=y, trials=as_count(rows.trials))

    def each_row(
        self, fn: Callable[..., Any], rows: Rows, etas: Sequence[Array] = (), **blocks: Array
    ) -> Any:
        """`fn(y, at)` for each of one problem's filled rows, with `etas` by predictor and row."""
        own = Values(
            zip(self.predictors, etas, strict=False), weight=rows.weights, trials=rows.trials
        )
        return jax.vmap(lambda y, at: fn(y, at | blocks))(rows.y, own)

    def summed(
        self, rows: Rows, power: Array, etas: Sequence[Array], blocks: Values, unweighted: bool
    ) -> Array:
        """`power @ log_prob` at many points, which lie along the last axis of each of `etas`.

        If `unweighted`, every power is 0 or 1.
        """
        return power @ self.log_probs(rows, etas, blocks)

    def log_probs(self, rows: Rows, etas: Sequence[Array], blocks: Values) -> Array:
        """`(rows, points)`, where each of `blocks` has the points first."""

        def at_points(y: Array, row: Values) -> Array:
            etas = {name: row[name] for name in self.predictors}
            return jax.vmap(lambda *own: self.log_prob(y, row | own[0] | own[1]))(etas, blocks)

        return self.each_row(at_points, rows, etas)


def as_family(family: Any) -> Family:
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        raise TypeError(f"family is a class; write {family.__name__}() with its brackets")
    if not (isinstance(family, str) and (kind := Family.named(family))):
        raise ValueError(
            f"family must be one of {list(Family.known())} or such as bj.StudentT(df) or "
            f"bj.Gaussian(sigma), not {family!r}"
        )
    return kind()
