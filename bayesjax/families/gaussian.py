"""Normal noise."""

from typing import Any

from bayesjax.families.shared import LocationScale
from bayesjax.numerics.blocks import Block

# A fit's family has this for a known sigma. The value may be traced, so the prior holds it.
KNOWN = "known"


class Gaussian(LocationScale):
    """The family y = eta + sigma e / sqrt(w), for standard Normal e.

    `sigma` is estimated unless it is given, as a number or as `(...)` with one for each problem.
    """

    reduces = True
    sigma: Any = None

    @property
    def blocks(self) -> tuple[Block, ...]:
        return super().blocks if self.sigma is None else ()
