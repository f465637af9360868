"""The default prior where there is no closed form."""

from bayesjax.priors.base import Prior
from bayesjax.priors.density import Density, Scales

WIDTH = 2.5


class Weak(Prior):
    """Proper and weak, scaled to each problem's own columns, so that their units do not matter.

    Each slope is Normal(0, 2.5 s_y / s_j), for the column's weighted sd s_j. The linear predictor
    at the columns' weighted means is Normal(m_y, 2.5 s_y). The family gives m_y, s_y and the priors
    of its own parameters: see docs/models.md.
    """

    is_normal = True
    follows_rows = True

    def density(self, scales: Scales) -> Density:
        return scales.normal(WIDTH)
