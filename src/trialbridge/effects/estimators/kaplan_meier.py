"""Each arm's Kaplan-Meier curve, plain or weighted, with Cox's hazard ratio."""

from dataclasses import replace

import numpy as np

from trialbridge.core import Floats
from trialbridge.effects.comparison import Setup
from trialbridge.effects.estimators.arm_curves import ArmCurves, Predicted
from trialbridge.effects.estimators.arm_means import OutcomeFit, projector
from trialbridge.effects.estimators.hazard_model import CurveOutcomes
from trialbridge.learners.survival.product_limit import ProductLimit


def unweighted_curves(outcomes: CurveOutcomes, _: Floats, setup: Setup) -> OutcomeFit:
    """As `survfit` and `coxph` give them. Only patients without an outcome are weighted for."""

    def curves(weights: Floats) -> ArmCurves:
        complete = outcomes.comparison.observed.all()
        weights = outcomes.comparison.with_dropout(weights)
        fit = outcomes.kaplan_meier if complete else ProductLimit(outcomes.event_times, weights)
        own, inflation = outcomes.comparison.completers, np.ones(len(weights))
        if own.cluster is not None and setup.conventions.held_out_residuals:
            inflation = np.sqrt(own.held_out_scale(own.arm_shares(weights)))
        return replace(_from(fit, outcomes, setup, inflation), plain=bool(complete))

    return OutcomeFit(curves)


def weighted_curves(outcomes: CurveOutcomes, _: Floats, setup: Setup) -> OutcomeFit:
    """In each interval, a weight is also divided by the chance of being still uncensored.

    This is Robins and Finkelstein's estimator (Biometrics 2000;56:779), with the weights taken as
    given. Each influence is raised as if that patient were held out of the arm.
    """

    def curves(weights: Floats) -> ArmCurves:
        comparison, conventions = outcomes.comparison.completers, setup.conventions
        shares = comparison.arm_shares(weights := outcomes.comparison.with_dropout(weights))
        factors = outcomes.censoring_weights if conventions.model_dropout else None
        held_out = comparison.held_out_scale(shares) if conventions.held_out_residuals else 1.0
        arms = _from(
            ProductLimit(outcomes.event_times, weights, factors), outcomes, setup, held_out
        )
        if not conventions.target_error:
            return replace(arms, plain=True)
        predicted = Predicted(outcomes.lines.survival, weights, projector(comparison.x, weights))
        return replace(arms, predicted=predicted, censoring_weighted=factors is not None)

    return OutcomeFit(curves)


def _from(
    fit: ProductLimit, outcomes: CurveOutcomes, setup: Setup, inflation: Floats | float
) -> ArmCurves:
    comparison = outcomes.comparison.completers

    def influence() -> Floats:
        return (comparison.arms.T * inflation)[..., None] * fit.curve_influence()

    exact = outcomes.outcome.on_own_times(fit)
    return ArmCurves(
        outcomes,
        setup,
        fit.survival,
        influence,
        comparison.arm_shares(fit.weights),
        exact={scale: (values, own * inflation) for scale, (values, own) in exact.items()},
        censoring_weighted=False,
    )
