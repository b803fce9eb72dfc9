"""What depends on the type of the outcome."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trialbridge.core.arrays import Floats

LOGISTIC_SD = np.pi / np.sqrt(3)
"""What stands for a binary outcome's SD on the log odds."""


@dataclass(frozen=True)
class OutcomeType:
    name: str
    measure: str
    """What a report calls an arm's expected outcome."""
    mean: Callable[[Floats], Floats]
    """The expected outcome, from the linear predictor."""
    link: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    """The outcome's variance at a mean, up to a constant; also the slope of `mean`."""
    inside: Callable[[Floats], Floats]
    """Moves a prediction to where `link` is finite."""
    has_dispersion: bool
    """Whether the variance has a parameter of its own, and the outcome has units."""


def expit(eta: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.maximum(eta, -700.0)))


def logit(p: Floats) -> Floats:
    return np.log(p) - np.log1p(-p)


def _bernoulli_variance(p: Floats) -> Floats:
    return p * (1 - p)


def _probability(p: Floats) -> Floats:
    return np.clip(p, 1e-9, 1 - 1e-9)


CONTINUOUS = OutcomeType(
    "continuous", "mean", np.asarray, np.asarray, np.ones_like, np.asarray, True
)
BINARY = OutcomeType("binary", "risk", expit, logit, _bernoulli_variance, _probability, False)
OUTCOME_TYPES = {kind.name: kind for kind in (CONTINUOUS, BINARY)}
