"""What a model's file keeps for the day when it meets new rows, and of that day."""

from statistics import NormalDist

from pydantic import Field

from trialbridge.core import Note, Record, count, level_label, series
from trialbridge.core.text import interval
from trialbridge.outcomes.base import OutcomeType


class Columns(Record):
    """The options that read its patients, beyond those that predicting needs."""

    study: str = "study"
    arm: str = "arm"
    censored: list[str] | None = None


class Recalibration(Record):
    studies: list[str]
    patients: int = Field(ge=1)
    shift: float
    shift_se: float = Field(ge=0)
    """What the linear predictor gained, at the new patients' mean prognosis."""
    slope: float | None = None
    slope_se: float | None = Field(None, ge=0)
    """What multiplied the prognostic slopes, unless they were kept."""
    fingerprints: list[str]
    """Of each study's totals, so that scoring the same rows cannot pass for external validation."""
    notes: list[Note] = []

    def sentence(self, outcome: OutcomeType, level: float) -> str:
        def limits(value: float, se: float) -> str:
            reach = NormalDist().inv_cdf((1 + level) / 2) * se
            return interval(value, value - reach, value + reach)

        slope = "the slopes were kept"
        if self.slope is not None:
            slope = f"the calibration slope was {limits(self.slope, self.slope_se or 0)}"
        return (
            f"Recalibrated to {count(self.patients, 'patient')} of {series(self.studies, 6)}: the "
            f"predicted {outcome.words.linear_predictor} moved by "
            f"{limits(self.shift, self.shift_se)}, and {slope}. Brackets hold "
            f"{level_label(level)} limits. "
            "The treatments' effects on that scale are as before."
        )
