"""What the second stage needs to ask what else the missing outcomes might have been."""

import numpy as np

from trialbridge.core import Floats
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.effects.first_stage.method_fit import MethodFit
from trialbridge.effects.summary import MissingOutcomes


def missing_outcomes(fit: MethodFit) -> MissingOutcomes | None:
    """Where an arm has under `min_cell` such patients, they are taken to be like all of its own."""
    outcomes, comparison = fit.outcomes, fit.outcomes.comparison
    if comparison.observed.all() or outcomes.outcome.grid is not None:
        return None
    shares, absent = comparison.arm_shares(fit.weights.values), ~comparison.observed
    counts, sizes = absent @ comparison.arms, comparison.arms.sum(axis=0)
    enough = counts >= max(fit.setup.min_cell, 1)
    among = shares * np.where(enough, absent[:, None], True)
    among /= among.sum(axis=0)
    parts = outcomes.thresholds if outcomes.outcome.levels else [outcomes]
    expected, reference = np.transpose([_expected(one, among) for one in parts], (1, 2, 0))
    return MissingOutcomes(
        shares=np.where(enough, absent @ shares, counts / sizes),
        expected=outcomes.centre + outcomes.unit * expected,
        reference=outcomes.centre + outcomes.unit * reference[1],
    )


def _expected(outcomes: Outcomes, shares: Floats) -> Floats:
    """Each arm's mean under `shares`; and the same, less the effect on such patients."""
    family = outcomes.outcome.family
    if not np.ptp(outcomes.standard):
        return np.full((2, 2), outcomes.standard[0])
    fitted = outcomes.completed if outcomes.needs_completing else outcomes
    by_arm = family.inside(shares.T @ fitted.predictions_for_everyone.target)
    own = np.diag(by_arm)
    if outcomes.needs_completing:
        own = family.inside(outcomes.completion.values @ shares)
    effects = family.link(np.diag(by_arm)) - family.link(by_arm[:, 0])
    return np.array([own, family.mean(family.link(own) - effects)])
