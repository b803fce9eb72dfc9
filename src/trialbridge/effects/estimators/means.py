"""Each arm's mean, plain or weighted."""

from dataclasses import replace
from functools import partial

import numpy as np

from trialbridge.core import Floats
from trialbridge.effects.comparison import Setup
from trialbridge.effects.estimators.arm_means import (
    ArmMeans,
    OutcomeFit,
    Surface,
    held_out,
    linear_estimate,
    projector,
    satterthwaite,
)
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.effects.estimators.regression import fit_by_arm
from trialbridge.effects.estimators.tmle import targeted
from trialbridge.pooling.estimates import welch_df


def unweighted(outcomes: Outcomes, _: Floats, setup: Setup) -> OutcomeFit:
    """The arms' means, with Welch's variance s²/n; p(1 − p)/n for a risk; a sandwich for a rate.

    Clusters have the variance CR2 (Bell and McCaffrey, Surv Methodol 2002;28:169), which is Welch's
    for clusters of one. As published, they have `svyglm`'s.
    """
    comparison, y = outcomes.comparison, outcomes.standard
    if not comparison.observed.all():
        return OutcomeFit(lambda weights: replace(_augmented(outcomes, weights), find_surface=None))
    shares, n = (
        comparison.arm_shares(comparison.precision * np.ones(len(y))),
        comparison.arms.sum(0),
    )
    means = y @ shares
    inflation = n / (n - setup.outcome.family.dispersions)
    if comparison.cluster is not None:
        inflation = comparison.held_out_scale(shares)[:, None]
        if not setup.conventions.held_out_residuals:
            inflation = comparison.units / (comparison.units - 1)
    influence = shares * (y[:, None] - means) * np.sqrt(inflation)
    df = welch_df(np.sum(influence**2, axis=0) + 1e-300, n - 1)
    return OutcomeFit(lambda _: ArmMeans(means, influence, df))


def weighted(outcomes: Outcomes, _: Floats, setup: Setup) -> OutcomeFit:
    """Σwy/Σw in each arm: Hájek's estimator, with the weights taken as given.

    The paper's variance is `svyglm`'s: n/(n − 1) × Σ(we)²/(Σw)², for residuals e. Ours takes each
    residual from the mean of the other patients, so that a dominant weight cannot hide its error.
    """
    comparison, y = outcomes.comparison, outcomes.standard
    # As published, counts can still be missing: they are never imputed.
    may_augment = setup.conventions.model_dropout or not comparison.observed.all()
    if may_augment and not comparison.followed_alike:
        return OutcomeFit(partial(_augmented, outcomes))

    def surface(weights: Floats) -> Surface:
        predictions = fit_by_arm(comparison, y, setup.outcome.family, weights)[1]
        return projector(comparison.x, weights)(predictions)

    def means(weights: Floats) -> ArmMeans:
        shares = comparison.arm_shares(weights * comparison.precision)
        means = y @ shares
        residuals = y - means[comparison.treated.astype(int)]
        if setup.conventions.held_out_residuals:
            residuals = held_out(residuals, shares, comparison.cluster)
        else:
            residuals = residuals * np.sqrt(comparison.units / (comparison.units - 1))
        find = partial(surface, weights) if setup.conventions.target_error else None
        return linear_estimate(means, shares, residuals, comparison.observed, find)

    return OutcomeFit(means)


def _augmented(outcomes: Outcomes, weights: Floats) -> ArmMeans:
    """Σwy/Σw had nobody dropped out: TMLE from each arm's completers to that whole weighted arm.

    It is consistent if either the dropout model or the outcome model is (Bang and Robins,
    Biometrics 2005;61:962). Every patient has an influence through their prediction, and a
    completer through their outcome too.
    """
    comparison, q = outcomes.comparison, outcomes.predictions_for_everyone
    shares = comparison.arm_shares(weights)
    predictions, pull, residuals = targeted(outcomes, q, weights, shares)
    means = np.sum(shares * predictions, axis=0)
    influence = shares * (predictions - means)
    influence[comparison.observed] += pull * residuals[:, None]
    surface = partial(projector(comparison.x, weights), predictions)
    return ArmMeans(means, influence, satterthwaite(pull, residuals), surface)
