"""The part of a model that says how hazards change with time."""

from numbers import Real
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from trialbridge.core import exact
from trialbridge.core.arrays import Bools, Floats
from trialbridge.core.errors import InputError
from trialbridge.core.stored import Array, Record
from trialbridge.learners.survival.follow_up import INTERVALS
from trialbridge.learners.survival.hazards import relative_hazard


class Timing(Record):
    time: str
    """The name of the column of times, whose unit `horizon` has."""
    horizon: float = Field(gt=0)
    basis: Array
    """Intervals by time terms. Hazards are constant within an interval, and per interval."""
    reach: list[Annotated[int, Field(ge=0, le=INTERVALS)]]
    """For each treatment: over how many intervals follow-up vouches for its curve."""

    @model_validator(mode="after")
    def _a_row_an_interval(self) -> Self:
        if self.basis.ndim != 2 or len(self.basis) != INTERVALS:
            raise ValueError(f"basis needs {INTERVALS} rows")
        return self

    def in_intervals(self, horizon: Any) -> float:
        """A time that a user asked for."""
        if isinstance(horizon, bool) or not isinstance(horizon, Real) or not float(horizon) > 0:
            raise InputError(f"horizon must be a number above zero, in the unit of '{self.time}'.")
        time = float(horizon) / self.horizon * INTERVALS
        if round(time, 9) > INTERVALS:
            raise InputError(
                f"horizon is {exact(float(horizon))}, but the model ends at "
                f"{exact(self.horizon)}, in the unit of '{self.time}'. Ask for an earlier time, "
                "or develop a model with a later horizon."
            )
        return max(time, 1e-300)

    def beyond(self, time: float | None) -> Bools:
        """By treatment: whether this many intervals, or else all, go past its follow-up."""
        return np.less(self.reach, round(time or INTERVALS, 9))

    def accumulated(self, estimates: Floats, time: float | None) -> tuple[Floats, Floats]:
        """Estimates with the time terms summed into the intercepts, and their slopes in the old.

        With eₖ the part of interval k that comes before `time`, a treatment's intercept gains
        log Σ eₖ exp(bₖᵀκ). `predict.js` repeats this.
        """
        arms, kept = len(estimates), estimates.shape[1] - self.basis.shape[1]
        by_arm = np.eye(arms)
        by_arm[:, 0] = 1
        exposure = np.clip((time or INTERVALS) - np.arange(INTERVALS), 0, 1)
        hazards = exposure * relative_hazard(by_arm @ estimates[:, kept:] @ self.basis.T)
        totals = hazards.sum(axis=1)
        gradients = by_arm[:, :, None] * (hazards / totals[:, None] @ self.basis)[:, None]
        gains = np.log(totals)
        gains[1:] -= gains[0]
        gradients[1:] -= gradients[0]
        slopes = np.eye(estimates.size).reshape(*estimates.shape, *estimates.shape)[:, :kept]
        slopes[:, 0, :, kept:] = gradients
        summed = estimates[:, :kept] + np.outer(gains, np.eye(1, kept))
        return summed, slopes.reshape(arms * kept, -1)
