"""Each arm's mean, plain or weighted."""

from dataclasses import replace

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.outcomes import OutcomeType
from trialbridge.effects.comparison import Comparison, Setup, completers
from trialbridge.effects.estimators.arm_means import (
    ArmMeans,
    OutcomeFit,
    arm_shares,
    from_influence,
    held_out,
    projector,
    satterthwaite,
)
from trialbridge.effects.estimators.outcome_model import Predictions, outcome_model
from trialbridge.effects.estimators.regression import fit_by_arm
from trialbridge.effects.estimators.tmle import targeted


def unweighted(comparison: Comparison, y: Floats, setup: Setup) -> OutcomeFit:
    """The arms' means, with Welch's variance s²/n, or p(1 − p)/n for a risk."""
    if not comparison.observed.all():
        means_of = _augmented(comparison, y, setup).means
        return OutcomeFit(lambda weights: replace(means_of(weights), surface=None))
    arms = comparison.arms
    n = arms.sum(axis=0)
    means = y @ arms / n
    variances = (y - arms @ means) ** 2 @ arms / n / (n - setup.kind.has_dispersion)
    shares = (variances + 1e-300) / np.sum(variances + 1e-300)
    result = ArmMeans(means, np.diag(variances), float(1 / np.sum(shares**2 / (n - 1))))
    return OutcomeFit(lambda _: result)


def weighted(comparison: Comparison, y: Floats, setup: Setup) -> OutcomeFit:
    """Σwy/Σw in each arm.

    As published, the variance is `svyglm`'s: n/(n − 1) × Σ(we)²/(Σw)². Ours takes each residual
    from the mean of the other patients, so that a dominant weight cannot hide its own error.
    """
    if not comparison.observed.all():
        return _augmented(comparison, y, setup)

    def means(weights: Floats) -> ArmMeans:
        shares = arm_shares(comparison, weights)
        means = y @ shares
        residuals = y - means[comparison.treated.astype(int)]
        if setup.as_published:
            return from_influence(means, shares, residuals * np.sqrt(len(y) / (len(y) - 1)), None)
        predictions = fit_by_arm(comparison, y, setup.kind, weights)[1]
        surface = projector(comparison.x, weights)(predictions)
        return from_influence(means, shares, held_out(residuals, shares), surface)

    return OutcomeFit(means)


def _predictions_for_everyone(comparison: Comparison, y: Floats, kind: OutcomeType) -> Predictions:
    x = comparison.x
    to_everyone = replace(comparison.once(completers), target=x, target_weights=np.ones(len(x)))
    return outcome_model(to_everyone, y, Setup(kind)).q


def _augmented(comparison: Comparison, y: Floats, setup: Setup) -> OutcomeFit:
    """Σwy/Σw had nobody dropped out: TMLE from each arm's completers to that whole weighted arm.

    It is consistent if either the dropout model or the outcome model is (Bang and Robins, 2005).
    """
    q = comparison.once(_predictions_for_everyone, y, setup.kind)

    def means(weights: Floats) -> ArmMeans:
        shares = arm_shares(comparison, weights)
        predictions, influence, residuals = targeted(comparison, y, setup.kind, q, weights, shares)
        means = np.sum(shares * predictions, axis=0)
        surface = projector(comparison.x, weights)(predictions)
        parts = shares * (predictions - means)
        parts[comparison.observed] += influence * residuals[:, None]
        return ArmMeans(means, parts.T @ parts, satterthwaite(influence, residuals), surface)

    return OutcomeFit(means)
