"""The scales of an effect: g(treated mean) − g(control mean)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.outcomes import logit


@dataclass(frozen=True)
class Scale:
    name: str
    labels: dict[str, str]
    """Its name, for each type of outcome that it suits."""
    g: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    is_ratio: bool

    def shown(self, value: float) -> float:
        """From the scale of pooling to that of reporting."""
        return float(np.exp(min(value, 700)) if self.is_ratio else value)


SCALES = {
    scale.name: scale
    for scale in (
        Scale(
            "difference",
            {"continuous": "mean difference", "binary": "risk difference"},
            np.asarray,
            np.ones_like,
            is_ratio=False,
        ),
        Scale("ratio", {"binary": "risk ratio"}, np.log, np.reciprocal, is_ratio=True),
        Scale("odds_ratio", {"binary": "odds ratio"}, logit, lambda p: 1 / (p - p * p), True),
    )
}
