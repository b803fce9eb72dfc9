"""Doubly robust survival curves (Hubbard, van der Laan and Robins, 2000; Lee et al., 2022).

    S(t) = the target's mean of Q(t | x) + Σⱼ lⱼ rⱼ(t)
    rⱼ(t) = −Q(t | xⱼ) ∫₀ᵗ dMⱼ(u) / (Q(u | xⱼ) G(u | xⱼ))

In each arm, Q is the chance of no event, G that of no censoring, M the event's martingale under Q,
and l the patient's share of the weight. Without censoring, r is 1(T > t) − Q. The estimate is
consistent if Q is right, or if both the weights and G are.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.special import entr

from trialbridge.core import Floats
from trialbridge.effects.comparison import Setup
from trialbridge.effects.estimators.arm_curves import ArmCurves, Predicted
from trialbridge.effects.estimators.arm_design import arm_design
from trialbridge.effects.estimators.arm_levels import falling
from trialbridge.effects.estimators.arm_means import OutcomeFit, projector
from trialbridge.effects.estimators.bart import covariance, sample, trace
from trialbridge.effects.estimators.hazard_model import CurveOutcomes, HazardModel
from trialbridge.effects.estimators.outcome_model import along_the_gap, spline_design
from trialbridge.effects.estimators.regression import with_squares
from trialbridge.effects.estimators.tmle import gap_after_weighting


@dataclass(frozen=True)
class _Residuals:
    """One arm's patients by intervals."""

    survival: Floats
    compensator: Floats
    """Each interval's part of ∫ λ/(QG) du while at risk, for Q's hazard λ."""
    values: Floats


def _residuals(model: HazardModel, arm: int) -> _Residuals:
    """Both hazards are constant within an interval, so the integral has a closed form."""
    outcomes = model.outcomes
    own, censoring = outcomes.by_arm[arm], outcomes.censoring[arm]
    cumulative = model.cumulative(model.eta[outcomes.members[arm]], arm)
    hazards = np.diff(cumulative, prepend=0)
    leaving = hazards + censoring.hazards
    at_start = np.exp(cumulative - hazards + censoring.cumulative[:, :-1])
    growth = at_start * np.expm1(leaving * own.exposure)
    compensator = growth * hazards / np.maximum(leaving, 1e-300)
    cell, steps = (np.arange(len(own.time)), own.interval), compensator.copy()
    steps[cell] -= own.event * (at_start[cell] + growth[cell])
    survival = np.exp(-cumulative)
    return _Residuals(survival, compensator, survival * np.cumsum(steps, axis=1, out=steps))


def _augmented(model: HazardModel, predicted: Predicted, setup: Setup) -> OutcomeFit:
    """A patient has an influence through their own r, and through the fit of Q."""
    outcomes, u = model.outcomes, predicted.weights / predicted.weights.sum()
    comparison = outcomes.comparison
    residuals = [_residuals(model, arm) for arm in (0, 1)]
    in_target = [model.gradients(arm, u) for arm in (0, 1)]
    plug_in = u @ predicted.survival

    def curves(weights: Floats) -> ArmCurves:
        shares = comparison.completers.arm_shares(comparison.with_dropout(weights))
        own = [shares[rows, arm] for arm, rows in enumerate(outcomes.members)]
        corrections = [share @ r.values for share, r in zip(own, residuals, strict=True)]

        def influence(arm: int) -> Floats:
            rows, r, share = outcomes.members[arm], residuals[arm], own[arm][:, None]
            by_baseline, by_coefficients = in_target[arm]
            weighted = share * r.survival
            values = model.influence(
                arm,
                by_baseline + np.triu(r.compensator.T @ weighted),
                by_coefficients
                + model.design.z[rows].T @ (weighted * np.cumsum(r.compensator, axis=1)),
            )
            values[rows] += share * (r.values - corrections[arm])
            if setup.conventions.held_out_residuals:
                values *= (comparison.completers.held_out_scale(shares) / (1 - model.leverage))[
                    :, None
                ]
            return values

        raw = np.round(plug_in + corrections, 14)  # An arm without events stays at exactly 1.
        survival = falling(raw)
        return ArmCurves(
            outcomes,
            setup,
            survival,
            lambda: np.array([influence(0), influence(1)]),
            shares,
            predicted,
        )

    return OutcomeFit(curves)


def tmle_curves(outcomes: CurveOutcomes, weights: Floats, setup: Setup) -> OutcomeFit:
    """Q has the shrunk curves, products and interactions of the other outcomes' spline learner."""
    comparison = outcomes.comparison.completers
    if setup.conventions.flexible_models:
        unshrunk = along_the_gap(comparison, gap_after_weighting(outcomes.comparison, weights))
        model = HazardModel(outcomes, *spline_design(comparison, unshrunk))
    else:
        trial, target = np.split(comparison.main_terms, [len(comparison.x)])
        model = HazardModel(outcomes, arm_design(trial, target, comparison.treated, trial.shape[1]))
    predicted = Predicted(model.survival, comparison.target_weights, comparison.surface_over_target)
    return _augmented(model, predicted, setup)


def regression_curves(outcomes: CurveOutcomes, shares: Floats, setup: Setup) -> OutcomeFit:
    """Under the entropy weights `shares`, the trial's own patients stand in for the target's."""
    model = HazardModel(outcomes, *with_squares(outcomes.comparison, shares))
    predicted = Predicted(model.survival, shares, projector(outcomes.comparison.x, shares))
    return _augmented(model, predicted, setup)


def bart_curves(outcomes: CurveOutcomes, _: Floats, setup: Setup) -> OutcomeFit:
    """The trees are fitted to the mean of Q + r over the grid, which censoring does not bias.

    Each arm's curve in the trial is then raised to the power that gives it their target mean.
    """
    comparison, model = outcomes.comparison, outcomes.lines
    response = np.empty(len(outcomes.arm))
    for arm, rows in enumerate(outcomes.members):
        r = _residuals(model, arm)
        response[rows] = np.mean(r.survival + r.values, axis=1)
    fit, every = sample(comparison, response, setup)
    everyone = np.ones(len(comparison.x))
    weights = comparison.with_dropout(everyone)
    in_trial = Predicted(model.survival, weights, projector(comparison.completers.x, weights))
    own = _augmented(model, in_trial, setup).means(everyone)
    assert isinstance(own, ArmCurves)
    assert fit.at_rows is not None

    powers = np.array(
        [[_power(*pair)] for pair in zip(own.survival, fit.means.mean(0), strict=True)]
    )
    survival = own.survival**powers
    directions = entr(survival) / np.maximum(entr(survival).mean(axis=1, keepdims=True), 1e-300)

    def influence() -> Floats:
        """On the curves' shapes: the posterior has the error of their means."""
        raised = own.influence * (powers * survival / np.maximum(own.survival, 1e-9))[:, None]
        return raised - raised.mean(axis=2, keepdims=True) * directions[:, None]

    weights = comparison.target_weights[::every]
    people = fit.at_rows.T[..., None] * directions[:, None]
    result = replace(
        own,
        survival=survival,
        find_influence=influence,
        predicted=Predicted(people, weights, projector(comparison.target[::every], weights)),
        sampled=(directions, covariance(fit, comparison)),
    )
    return OutcomeFit(lambda _: result, trace=trace(fit))


def _power(survival: Floats, mean: float) -> float:
    def excess(log_power: float) -> float:
        return float(np.mean(survival ** np.exp(log_power))) - mean

    bound = 5.0
    if excess(-bound) <= 0 or excess(bound) >= 0:
        return float(np.exp(bound if excess(bound) >= 0 else -bound))
    return float(np.exp(scipy.optimize.brentq(excess, -bound, bound, xtol=1e-12)))
