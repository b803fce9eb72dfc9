"""A comparison with its outcomes: what every estimator is given."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import FitError
from trialbridge.data.canonical import standardised
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.outcome_model import Predictions, outcome_model
from trialbridge.outcomes.base import OutcomeType


@dataclass(frozen=True)
class Outcomes:
    comparison: Comparison
    outcome: OutcomeType
    y: Floats
    """The completers'."""
    standard: Floats
    """(y − centre)/unit, which is what estimators fit."""
    centre: float
    unit: float
    sd: float
    """Within the arms."""

    @cached_property
    def predictions_for_everyone(self) -> Predictions:
        """The outcome model, fitted to the completers, with the whole trial as its target."""
        x = self.comparison.x
        to_everyone = replace(self.comparison.completers, target=x, target_weights=np.ones(len(x)))
        return outcome_model(to_everyone, self.standard, Setup(self.outcome)).q


def outcomes_of(comparison: Comparison, y: Floats, outcome: OutcomeType) -> Outcomes:
    y, arms, treated = (
        y[comparison.observed],
        comparison.completers.arms,
        comparison.completers.treated,
    )
    if not outcome.can_pool(np.ptp(y[treated]) + np.ptp(y[~treated])):
        raise FitError("the outcome does not vary within its arms")
    centre, unit = outcome.units(float(y.mean()), float(y.std()))
    residuals = y - arms @ (y @ arms / arms.sum(axis=0))
    sd = float(np.sqrt(residuals @ residuals / (len(y) - 2)))
    return Outcomes(comparison, outcome, y, standardised(y, centre, unit), centre, unit, sd)
