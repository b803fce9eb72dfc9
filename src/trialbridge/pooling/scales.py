"""The scales of an effect: g(treated mean) − g(control mean)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.glm import expit, logit


@dataclass(frozen=True, eq=False)
class Scale:
    name: str
    g: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    """g′, for the delta method."""
    inverse: Callable[[Floats], Floats]
    is_ratio: bool
    origin: float = 0.0
    """What a difference of zero is reported as."""

    def shown(self, value: float) -> float:
        """From the scale of pooling to that of reporting."""
        return float(np.exp(min(value, 700)) if self.is_ratio else self.origin + value)


DIFFERENCE = Scale("difference", np.asarray, np.ones_like, np.asarray, is_ratio=False)
RATIO = Scale("ratio", np.log, np.reciprocal, np.exp, is_ratio=True)
ODDS_RATIO = Scale("odds_ratio", logit, lambda p: 1 / (p - p * p), expit, is_ratio=True)
HAZARD_RATIO = replace(RATIO, name="hazard_ratio")
RMST_DIFFERENCE = replace(DIFFERENCE, name="rmst_difference")
WIN_PROBABILITY = replace(DIFFERENCE, name="win_probability", origin=0.5)
SCALES = {
    s.name: s
    for s in (DIFFERENCE, RATIO, ODDS_RATIO, HAZARD_RATIO, RMST_DIFFERENCE, WIN_PROBABILITY)
}
