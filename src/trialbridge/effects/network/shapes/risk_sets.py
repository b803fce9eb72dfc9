"""The network's first stage for an outcome with curves: who was at risk in an arm, and how long."""

from collections.abc import Callable, Sequence

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.effects.summary import ArmHazards
from trialbridge.learners.matrices import matrix_power
from trialbridge.learners.survival.follow_up import FollowUp, merged_intervals
from trialbridge.learners.survival.hazards import ENOUGH_ROWS, ProportionalHazards, relative_hazard
from trialbridge.pooling.estimates import between_imputations

LINE_RIDGE, CURVE_RIDGE = 1.0, 100.0


def arm_hazards(
    copies: Sequence[Floats],
    centred: Callable[[Floats], Floats],
    follow_up: FollowUp,
    lines: int,
    min_cell: int,
) -> tuple[ArmHazards, Floats | None]:
    """And what imputing adds to the variances of the arm's level and of each line's slope.

    `copies` are the imputed covariates, and `centred` gives their columns less the arm's means.
    """
    reach, follow_up = follow_up.reach, follow_up.coarsened(min_cell)
    exposure, events = follow_up.time_at_risk, follow_up.events
    # Half an event keeps the weights defined in an arm that has none.
    weights = (events + exposure / max(2 * exposure.sum(), 1e-9))[None] + 1e-12

    def part(rows: slice | Ints) -> ProportionalHazards:
        own = follow_up.take(rows)
        return ProportionalHazards(own, np.zeros(len(own.time), int), 1)

    # Under a fit to one copy, an extreme value that another imputed could hold most of the risk.
    every = 1 + len(follow_up.time) // ENOUGH_ROWS
    fitted = copies if every == 1 else copies[:1]
    sample = part(np.tile(np.arange(0, len(follow_up.time), every), len(fitted)))
    z = centred(np.vstack([x[::every] for x in fitted]))
    ridge = np.where(np.arange(z.shape[1]) < lines, LINE_RIDGE, CURVE_RIDGE)
    penalty = z.var(axis=0) * ridge + 1e-6
    slopes = np.zeros(0)
    if z.size:
        slopes = sample.fit(
            z, sample.follow_up.event, penalty=len(fitted) * penalty, tolerance=1e-4
        ).coefficients
    in_sample = weights * (sample.follow_up.time_at_risk > 0)
    covariance = sample.risk_sets(z, z @ slopes, in_sample).information / weights.sum()

    totals, scores = np.zeros((len(copies), len(events), 1 + len(slopes))), []
    for total, x in zip(totals, copies, strict=True):
        of_events = np.zeros(len(slopes))
        for start in range(0, len(x), ENOUGH_ROWS):
            rows = slice(start, start + ENOUGH_ROWS)
            z = centred(x[rows])
            ratio = relative_hazard(z @ slopes)[:, None]
            total += part(rows).over_time_at_risk(np.hstack([ratio, ratio * z]))[0]
            of_events += follow_up.event[rows] @ z
        total[:, 0] += 1e-30
        scores.append(of_events - events @ (total[:, 1:] / total[:, :1]))
    total = totals.mean(axis=0)
    smooth = _smoother(follow_up, weights[0] * (exposure > 0), min_cell)
    hazards = ArmHazards(
        events=events,
        exposure=exposure,
        reach=reach,
        slopes=slopes,
        log_risk=smooth(2) @ np.log(total[:, 0] / (exposure + 1e-30)),
        trend=smooth(1) @ (total[:, 1:] / total[:, :1]),
        # Rounding can leave a constant column with a variance just under zero.
        covariance=matrix_power(covariance, 1),
    )
    if len(copies) == 1:
        return hazards, None
    information = (weights.sum() * hazards.covariance + np.diag(penalty))[:lines, :lines]
    moves = np.linalg.solve(information, np.array(scores)[:, :lines].T).T
    levels = np.log(totals[..., 0]) @ weights[0] / weights.sum()
    return hazards, np.diag(between_imputations(np.column_stack([levels, moves])))


def _smoother(follow_up: FollowUp, weights: Floats, min_cell: int) -> Callable[[int], Floats]:
    """A weighted polynomial in the share who have left, of a degree that hides each leaver."""
    leavers = follow_up.by_interval()
    left = (np.cumsum(leavers) - leavers / 2) / leavers.sum()
    groups = len(merged_intervals(leavers, min_cell))

    def matrix(degree: int) -> Floats:
        powers = left[:, None] ** np.arange(min(degree + 1, groups))
        root = np.sqrt(weights)
        return powers @ np.linalg.pinv(powers * root[:, None], 1e-7) * root

    return matrix
