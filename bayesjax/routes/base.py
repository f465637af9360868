"""What a route is given, and what it must do."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesjax.engine.keys import Seed
from bayesjax.model.families import Family
from bayesjax.model.priors import Prior
from bayesjax.numerics.arrays import Shape
from bayesjax.reduce.factor import Factor
from bayesjax.reduce.rows import Rows


@dataclass(frozen=True)
class Problems:
    """A batch of regressions. Gaussian ones arrive as factors, and the rest as rows."""

    data: Factor | Rows
    prior: Prior
    family: Family
    uses: frozenset[str]
    seed: Seed | None
    batch: Shape
    dtype: np.dtype
    terms: tuple[str, ...] | None = None
    rows: Rows | None = None  # those that a dense batch of factors came from


class Method:
    """Frozen settings for one route."""

    random: ClassVar[bool] = True
    # Whether the answer itself is random, and not only its check.
    needs_key: ClassVar[bool] = True

    def check(self, family: Family, prior: Prior) -> None:
        """Raise if this route cannot fit the model."""

    def check_memory(self, count: int, size: int, dtype: np.dtype) -> None:
        """Raise if the results for `count` problems of `size` parameters cannot fit."""

    def fit(self, problems: Problems) -> Any:
        raise NotImplementedError

    def update(self, post: Any, rows: Rows, batch: Shape, discount: Any, dtype: np.dtype) -> Any:
        """Take an approximation as the prior for more rows."""
        post.require_updatable()

    def retry(self, post: Any, rows: Rows, batch: Shape) -> Any:
        """Make any attempts that a traced fit could not."""
        return post
