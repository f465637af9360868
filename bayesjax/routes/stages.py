"""The one driver of every route with stages: run one, check, and pass on the problems that fail."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesjax.engine.axes import flat_take, put
from bayesjax.numerics.arrays import Array, is_traced
from bayesjax.numerics.pytree import replace
from bayesjax.numerics.status import Status, verdict, worst

# A later stage must reach where an earlier one left this share of its mass, to within this share of
# its own range. Otherwise trying again would select the runs whose chains all stick together.
SEEN_SHARE = 0.01
REACH_SLACK = 0.25


@dataclass(frozen=True)
class Stage:
    """Both take the inputs of a flat batch, and then the `Outcome` that it has so far."""

    run: Callable[..., Any]
    wanted: Callable[..., Array] = lambda *_: True


@dataclass(frozen=True)
class Memory:
    """`span(form, share)` is `(2, problems, values)`: the quantiles at `share` from each end.

    What a stage saw does not count if its log evidence is `negligible` or more below a later one's.
    """

    span: Callable[[Any, float], np.ndarray]
    negligible: float = np.inf

    def seen(self, found: Any) -> tuple[np.ndarray, np.ndarray]:
        """Where a stage found mass, with the problems first, and how much."""
        return self.span(found.form, SEEN_SHARE).swapaxes(0, 1), found.checks.log_evidence

    def recalling(self, found: Any, seen: Sequence[tuple[np.ndarray, Any]]) -> Array:
        """The status, with a flag for each answer that does not come near what was `seen`."""
        status, (low, high) = found.status, self.span(found.form, 0)
        slack = REACH_SLACK * (high - low)
        for where, evidence in seen:
            short = ((where[:, 0] < low - slack) | (where[:, 1] > high + slack)).any(-1)
            counts = ~(found.checks.get("log_evidence", np.nan) - evidence > self.negligible)
            status = worst(status, verdict({Status.NOT_CONVERGED: short & counts}))
        return status


def escalate(
    found: Any, stages: Sequence[Stage], inputs: tuple, memory: Memory | None = None
) -> Any:
    """A first stage's `Outcome`, with each problem that fails replaced by the next stage's.

    A traced call cannot pick those out, and keeps the first.
    """
    if is_traced(found) or not stages or not len(failed := np.flatnonzero(found.status)):
        return found
    (own, inputs), seen = flat_take((found, inputs), found.status.shape, failed), []
    for stage in stages:
        if not len(at := np.flatnonzero((own.status != 0) & stage.wanted(*inputs, own))):
            continue
        seen += [memory.seen(own)] if memory else []
        given, earlier, before = flat_take((inputs, own, seen), failed.shape, at)
        again = stage.run(*given, earlier).after(earlier.checks)
        again = replace(again, status=memory.recalling(again, before)) if memory else again
        own = put(own, failed.shape, at, again)
    return put(found, found.status.shape, failed, own, in_place=True)
