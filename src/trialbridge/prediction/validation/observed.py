"""A study's outcomes, set beside each model's predictions of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.data.studies import Study
from trialbridge.outcomes.measures import RowMeasure
from trialbridge.prediction.equation.predict import at_time, by_treatment, filled
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation.bins import ArmRows
from trialbridge.prediction.validation.censored import CensoredArm, calibration
from trialbridge.prediction.validation.moments import ArmMoments


class Compared(NamedTuple):
    """One model's."""

    predicted: Floats
    """Treatments by patients."""
    columns: Floats
    """Three rows: the outcome, its prediction, and the prediction under the first arm."""
    measured: dict[str | None, dict[str, RowMeasure]]
    """What does not follow from moments: by treatment, and under `None` for all arms."""


class Observed:
    """What all the models share. Risks are scored by `time` intervals."""

    def __init__(
        self,
        study: Study,
        arms: Mapping[int, Ints],
        models: Sequence[Equation],
        options: DevelopOptions,
        time: int | None,
    ) -> None:
        self.study, self.first, self._seed = study, min(arms), options.seed
        self.is_trial = not options.is_registry(study.name)
        self.outcome = models[0].typed_outcome.counting(
            study.merges.levels if study.merges else None
        )
        self._z = z = filled(models[0], study.x)
        estimates = np.array([by_treatment(at_time(model, time)) for model in models])
        self._thetas, self._shapes = np.split(estimates, [z.shape[1]], axis=2)
        self._received = study.arm * len(z) + np.arange(len(z))
        self.y, self.weights = np.empty(len(z)), np.empty(len(z))
        self._censored: dict[int, CensoredArm] = {}
        for t, rows in arms.items():
            own = study.y[rows], None if study.exposure is None else study.exposure[rows]
            if time is None:
                self.y[rows], self.weights[rows] = self.outcome.observed(*own)
                continue
            follow_up, prognosis = self.outcome.follow_up(*own), z[rows] @ self._thetas[-1, t]
            self._censored[t] = arm = CensoredArm(follow_up, time, prognosis, options.min_cell)
            self.y[rows], self.weights[rows] = arm.status, arm.weights
        self.arms = {
            t: ArmRows.of(rows, self.y, self.weights, study.cluster) for t, rows in arms.items()
        }

    def compared(self, model: int) -> Compared:
        """With the model at this position."""
        eta, outcome, y = self._thetas[model] @ self._z.T, self.outcome, self.y
        predicted, own = (
            outcome.under(self._shapes[model]).expected(eta.T).T,
            eta.take(self._received),
        )
        columns = np.array([y, predicted.take(self._received), predicted[self.first]])
        measured: dict[str | None, dict[str, RowMeasure]] = {
            None: calibration(columns[1], y, self.weights)
            if self._censored
            else outcome.row_measures(own, y)
        }
        for t, arm in self.arms.items():
            found = measured[self.study.arms[t]] = outcome.row_measures(own[arm.rows], arm.y)
            if self._censored:
                found |= self._censored[t].concordance(own[arm.rows])
                found |= calibration(columns[1, arm.rows], arm.y, arm.weights)
            if t != self.first and self.is_trial:
                effect, key = predicted[t] - predicted[self.first], (self._seed, self.study.name)
                found |= outcome.benefit_measures(
                    effect, y, (self.arms[self.first].rows, arm.rows), key
                )
        return Compared(predicted, columns, measured)

    def moments(self, columns: Floats, t: int) -> ArmMoments:
        """In one arm, of a model's columns or of a stack of them."""
        arm = self.arms[t]
        own, shares = columns.take(arm.rows, axis=-1), arm.weights / arm.weights.sum()
        means = own @ arm.weights / arm.weights.sum()
        own -= means[..., None]
        covariance = (own * shares) @ own.swapaxes(-1, -2)
        return ArmMoments(self.study.arms[t], len(arm.rows), means, covariance)
