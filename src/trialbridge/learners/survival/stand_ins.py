"""Weights by which an arm's patients stand in for those who were censored, or have no outcome.

Where prognosis is curved, a linear fit depends on who is at risk, so losses that differ by arm pass
for an effect. With these weights the fit is right if either the hazard model or the losses' is.
"""

import numpy as np
from scipy.special import chdtrc

from trialbridge.core import Bools, Floats
from trialbridge.learners.dropout import LEAST_CHANCE, chance_observed
from trialbridge.learners.glm import expit, logistic, with_intercept
from trialbridge.learners.matrices import independent_columns, solve
from trialbridge.learners.survival.censoring import FEWEST_CENSORED, chance_uncensored
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.learners.survival.hazards import ENOUGH_ROWS, ProportionalHazards

SIGNIFICANT = 0.01


def for_missing(x: Floats, observed: Bools) -> Floats:
    """1/π for the patients with an outcome. `x` is standardised."""
    if len(x) <= ENOUGH_ROWS:
        return 1 / chance_observed(x, observed)[observed]
    z, some = with_intercept(np.hstack([x, x**2])), slice(None, None, len(x) // ENOUGH_ROWS)
    beta = logistic(z[some], observed[some].astype(float), penalty=0.1).coefficients
    return 1 / np.maximum(expit(z[observed] @ beta), LEAST_CHANCE)


def for_censoring(x: Floats, follow_up: FollowUp) -> Floats | None:
    """1/G, as patients by intervals. It costs precision, so only if censoring depends on `x`."""
    some = slice(None, None, 1 + len(x) // (5 * ENOUGH_ROWS))
    if _chance_of_dependence(x[some], follow_up.take(some)) > SIGNIFICANT:
        return None
    return 1 / chance_uncensored(x, follow_up).midway


def _chance_of_dependence(x: Floats, follow_up: FollowUp) -> float:
    """The p-value of the score test of lines and squares, in a hazard model for censoring."""
    lost = follow_up.lost
    if lost.sum() < FEWEST_CENSORED or not x.shape[1]:
        return 1.0
    z = np.hstack([x, x**2])
    z -= z.mean(axis=0)
    censoring = FollowUp(follow_up.time, lost.astype(float))
    sets = ProportionalHazards(censoring, np.zeros(len(z), int), 1).risk_sets(z, np.zeros(len(z)))
    varies = np.flatnonzero(np.diag(sets.information) > 1e-9)
    kept = varies[independent_columns(sets.information[np.ix_(varies, varies)], 1e-6)]
    if not len(kept):
        return 1.0
    score = (lost - sets.expected) @ z[:, kept]
    return float(chdtrc(len(kept), score @ solve(sets.information[np.ix_(kept, kept)], score)))


def stabilised(weights: Floats, follow_up: FollowUp) -> Floats:
    """With mean 1 in each interval; then scaled so that the events count as their effective number,
    by which the information pays for the weights' spread."""
    exposure = follow_up.exposure + 1e-9
    weights = weights * exposure.sum(axis=0) / np.sum(weights * exposure, axis=0)
    at_events = weights[np.arange(len(weights)), follow_up.interval][follow_up.event > 0]
    return weights * (at_events.sum() + 1) / (at_events @ at_events + 1)
