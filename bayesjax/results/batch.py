"""What every result offers: a status for each problem, indexing and saving."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np

from bayesjax.engine.axes import broadcast_batches, lift, take
from bayesjax.engine.mapping import map_problems
from bayesjax.numerics.arrays import Array, Shape, has_jax, has_values, working_dtype
from bayesjax.numerics.pytree import settings, struct
from bayesjax.numerics.status import Status, is_usable
from bayesjax.storage import archive
from bayesjax.storage.atomic import PathLike
from bayesjax.storage.origin import derived


@settings
class Count:
    """A length that passes into a compiled function."""

    value: int

    def __post_init__(self) -> None:
        if operator.index(self.value) < 1:
            raise ValueError(f"num_draws must be at least 1, not {self.value}")


@struct
class Batch:
    """Results for a batch of problems. Every leaf starts with the batch's axes."""

    status: Array

    @property
    def shape(self) -> Shape:
        return self.status.shape

    @property
    def dtype(self) -> np.dtype:
        return next(a.dtype for a in jax.tree.leaves(self) if a.dtype.kind == "f")

    @property
    def ok(self) -> Array:
        return self.status == Status.OK

    @property
    def usable(self) -> Array:
        """Whether each problem has an answer at all."""
        return is_usable(self.status)

    def __len__(self) -> int:
        return len(self.status)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Self:
        return derived(take(self, self.shape, index), self)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        if self.status is None or not has_values(self.status):
            return f"{type(self).__name__}(status={self.status})"
        codes, counts = np.unique(np.asarray(self.status), return_counts=True)
        tally = "".join(f", {Status(c).label}={n}" for c, n in zip(codes, counts, strict=True))
        return f"{type(self).__name__}(shape={self.shape}{tally})"

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write one file, which `bayesjax.load` opens. A failure leaves any old file as it was.

        If this fit came from that file, which has changed since, `FileExistsError` is raised
        unless `force`.
        """
        archive.save(self, path, force)

    def _map(
        self, fn: Callable[..., Any], *args: Any, batch: Shape | None = None, work: int = 0
    ) -> Any:
        """Call `fn(self, *args)` on each problem. `batch` is the arguments', where it differs."""
        own = self.shape if batch is None else batch
        both = broadcast_batches({"the posterior": self.shape, "the new input": own})
        dtype = working_dtype(None, self, args) if has_jax(self, args) else self.dtype
        mine, others = lift(self, self.shape, both), lift(args, own, both)
        return map_problems(fn, both, mine, *others, dtype=dtype, work=work)
