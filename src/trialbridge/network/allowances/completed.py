"""Missing outcomes that earlier visits inform, and missing counts and levels.

Every patient gets a doubly robust outcome from `learners.completion`. The regression's score is
linear in it, so the fit to everyone is one step of Newton's method away.
"""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.learners.completion import FEWEST_OBSERVED, complete_by_threshold
from trialbridge.learners.likelihood import Block, Blocks
from trialbridge.network.allowances.spread import Linearised, linearised
from trialbridge.outcomes.base import OutcomeType


@dataclass(frozen=True)
class Completed:
    everyone: Blocks
    held_out: Blocks
    """The same from held-out predictions, for variances."""

    def against(
        self, observed: Linearised, columns: Ints, at: Floats, outcome: OutcomeType
    ) -> tuple[Floats, Floats]:
        """The shift from the fit to those with an outcome, and each arm's variance over theirs."""
        shift = linearised(self.everyone, columns, at, outcome).step - observed.step
        with_them, without = (
            np.bincount(fit.arm, fit.u**2 + 1e-12) / np.bincount(fit.arm, fit.w) ** 2
            for fit in (linearised(self.held_out, columns, at, outcome), observed)
        )
        return shift, np.maximum(with_them / without, 1)


def completed(blocks: Blocks, auxiliary: Floats | None, outcome: OutcomeType) -> Completed | None:
    """`blocks` holds everyone, in the order of `auxiliary`. Levels are completed cut by cut."""
    sizes = [len(arm.y) for arm in blocks]
    arm, y = np.repeat(range(len(blocks)), sizes), np.concatenate([arm.y for arm in blocks])
    x, seen = np.vstack([arm.z[:, 1:] for arm in blocks]), ~np.isnan(y)
    if np.bincount(arm, seen).min() < FEWEST_OBSERVED:
        return None
    exposure, typical, unit = None, None, 1.0
    if outcome.per_exposure:
        exposure = np.concatenate([np.asarray(arm.exposure) for arm in blocks])
        typical, unit = exposure[seen].mean(), y[seen].mean() or 1.0
        y = y / exposure * typical / unit
    levels = len(outcome.levels)
    both = complete_by_threshold(x, arm, y, levels, outcome.family, auxiliary, exposure)
    outcomes = -np.diff(both.swapaxes(1, 2), prepend=1, append=0) if levels else unit * both[:, 0]

    def by_arm(values: Floats) -> Blocks:
        return [
            Block(block.z, values[arm == a], None if typical is None else np.full(n, typical))
            for a, (block, n) in enumerate(zip(blocks, sizes, strict=True))
        ]

    return Completed(*map(by_arm, outcomes))
