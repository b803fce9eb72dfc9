"""A comparison's outcomes, with what all the methods need to know of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trialbridge.core import FitError, Floats
from trialbridge.data.canonical import standardised
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.outcome_model import Predictions, outcome_model
from trialbridge.learners.completion import Completion, above_each, complete
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.sandwich import intracluster_correlation
from trialbridge.pooling.scales import Scale


@dataclass(frozen=True)
class Outcomes:
    comparison: Comparison
    outcome: OutcomeType
    y: Floats
    """The completers'. A count is a rate."""
    standard: Floats
    """(y − centre)/unit, which is what estimators fit."""
    centre: float
    unit: float
    sd: float
    """Within the arms."""
    exposure: float
    """The completers' mean."""
    prognostic: Floats | None
    """All patients by what the covariates leave of the columns in `adjust`."""
    auxiliary: Floats | None

    def has(self, scale: Scale) -> bool:
        return True

    @cached_property
    def predictions_for_everyone(self) -> Predictions:
        """The outcome model, fitted to the completers, with the whole trial as its target."""
        x = self.comparison.x
        to_everyone = replace(self.comparison.completers, target=x, target_weights=np.ones(len(x)))
        return outcome_model(to_everyone, self.standard, Setup(self.outcome)).q

    @cached_property
    def correlation(self) -> float:
        """Within clusters."""
        own = self.comparison.completers
        return (
            0.0
            if own.cluster is None
            else intracluster_correlation(self.y, own.treated.astype(int), own.cluster)
        )

    @property
    def needs_completing(self) -> bool:
        """Whether columns beyond the covariates can tell of missing outcomes."""
        further = self.prognostic is not None or self.auxiliary is not None
        return further and not self.comparison.observed.all()

    @cached_property
    def completion(self) -> Completion:
        own, y = self.comparison, np.full(len(self.comparison.x), np.nan)
        y[own.observed] = self.standard
        x = own.x if self.prognostic is None else np.hstack([own.x, self.prognostic])
        return complete(
            x, own.treated.astype(int), y, self.outcome.family, self.auxiliary, own.exposure
        )

    @cached_property
    def completed(self) -> "Outcomes":
        """As if everyone had an outcome: the completion's, cut to what the family allows."""
        y = self.outcome.family.inside(self.completion.values)
        everyone = self.comparison.everyone
        return replace(self, comparison=everyone, y=self.centre + self.unit * y, standard=y)

    @cached_property
    def thresholds(self) -> "list[Outcomes]":
        """For ordered levels: whether each patient is above each level but the last."""
        above = above_each(self.y, len(self.outcome.levels))
        return [replace(self, y=y, standard=y) for y in above]


def outcomes_of(
    comparison: Comparison,
    y: Floats,
    outcome: OutcomeType,
    exposure: Floats | None = None,
    prognostic: Floats | None = None,
    auxiliary: Floats | None = None,
) -> Outcomes:
    """The arrays are of all the comparison's patients. `exposure` makes `y` a rate."""
    seen, own = comparison.observed, comparison.completers
    times = np.ones(seen.sum()) if exposure is None else exposure[seen]
    y, arms, treated = y[seen] / times, own.arms, own.treated
    if not outcome.can_pool(np.ptp(y[treated]) + np.ptp(y[~treated])):
        raise FitError("the outcome does not vary within its arms")
    mean = float(np.average(y, weights=times))
    spread = float(np.sqrt(np.average((y - mean) ** 2, weights=times)))
    centre, unit = outcome.units(mean, spread)[0], outcome.fitting_unit(mean, spread)
    residuals = y - arms @ (y @ arms / arms.sum(axis=0))
    sd = float(np.sqrt(residuals @ residuals / (len(y) - 2)))
    standard, time = standardised(y, centre, unit), float(times.mean())
    return Outcomes(comparison, outcome, y, standard, centre, unit, sd, time, prognostic, auxiliary)
