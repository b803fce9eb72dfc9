"""What one method hands in for one comparison, under one imputation."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from trialbridge.core import FitError, Floats
from trialbridge.effects.estimators.arm_curves import ArmCurves
from trialbridge.effects.estimators.arm_design import ARM_CODES
from trialbridge.effects.estimators.arm_levels import ArmLevels
from trialbridge.effects.estimators.regression import enough_for_regression, fit_by_arm
from trialbridge.effects.first_stage.method_fit import MethodFit
from trialbridge.effects.first_stage.missing import missing_outcomes
from trialbridge.effects.summary import Chain, Line, MethodSummary, WeightBins
from trialbridge.effects.weights.selection import capped
from trialbridge.learners.convergence import effective_draws, split_rhat
from trialbridge.learners.glm import GAUSSIAN
from trialbridge.learners.survival.follow_up import merged_intervals
from trialbridge.pooling.estimates import ArmEstimates
from trialbridge.pooling.sandwich import sandwich
from trialbridge.pooling.scales import Scale

CAPS = (99, 95)
TRACE_POINTS = 200
WEIGHT_EDGES = np.array([0, 0.125, 0.25, 0.5, 1, 2, 4, 8])
GIVES_AWAY = 0.9
"""With this share of the weight, a weighted mean is one patient's outcome."""


def summarised(fit: MethodFit, scale: Scale, gaps: Floats, *, leads: bool) -> MethodSummary:
    """Of imputations that share their work, one `leads`: it gives the bins and capped slopes."""
    weights, min_cell = fit.weights.values, fit.setup.min_cell
    by_scale: dict[str, Any] = {}
    if isinstance(fit.arms, ArmCurves | ArmLevels):
        estimate = fit.estimate(fit.setup.outcome.model_scale)
        by_scale = {"scales": dict(_on_every_scale(fit)), "curves": fit.arms.stored()}
    else:
        estimate = fit.estimate(scale)
    if not fit.setup.outcome.can_pool(estimate.effect.variance):
        raise FitError("its variance is zero")
    by_arm = fit.own_shares
    heaviest = float(by_arm.max())
    if fit.method.weighted_mean and heaviest >= GIVES_AWAY and min_cell > 1:
        raise FitError("one patient holds nearly all of an arm's weight")
    caps = CAPS if fit.method.uses_weights and fit.outcomes.has(scale) else ()
    analysed = fit.outcomes.comparison.with_dropout(weights)
    ess, *arm_ess = fit.effective_sizes(
        np.column_stack([analysed / analysed.sum(), by_arm])
    ).tolist()
    bins = (
        _binned(analysed / analysed.mean(), min_cell) if fit.method.uses_weights and leads else None
    )
    if fit.method.uses_weights:
        weights, gaps = analysed, gaps[fit.outcomes.comparison.observed]
    smd = weights @ gaps / weights.sum()
    return MethodSummary(
        **dict(estimate),
        **by_scale,
        capped={
            str(cap): fit.estimate(scale, capped(fit.weights.values, cap), slopes=leads)
            for cap in caps
        },
        # Under one overwhelming weight, exact means would be that patient's own covariates.
        smd=smd.round(1) if weights.max() > weights.sum() / 2 else smd,
        ess=ess,
        arm_ess=arm_ess,
        weight_bins=bins,
        heaviest=heaviest,
        missing=missing_outcomes(fit),
        means_only=fit.weights.means_only or None,
        ensemble=fit.weights.ensemble | fit.fitted.ensemble,
        failed_learners=fit.weights.failures | fit.fitted.failures,
        chain=None if fit.fitted.trace is None else _chain(fit.fitted.trace * fit.outcomes.unit),
    )


def _binned(weights: Floats, min_cell: int) -> WeightBins:
    """A bin with under `min_cell` patients joins a neighbour."""
    counts = np.bincount(np.searchsorted(WEIGHT_EDGES, weights.round(9), "right") - 1)
    ends = np.array(merged_intervals(counts.astype(float), max(min_cell, 1)))
    starts = np.r_[0, ends[:-1] + 1]
    return WeightBins(
        edges=WEIGHT_EDGES[starts].tolist(), counts=np.add.reduceat(counts, starts).tolist()
    )


def _on_every_scale(fit: MethodFit) -> Iterator[tuple[str, ArmEstimates]]:
    for scale in filter(fit.outcomes.has, fit.setup.outcome.stored_scales):
        with suppress(FitError):  # As published, a trial can lack a ratio and have a difference.
            yield scale.name, fit.estimate(scale)


def _chain(trace: Floats) -> Chain:
    thinned = trace[:, :: trace.shape[1] // TRACE_POINTS]
    return Chain(
        rhat=float(split_rhat(trace[:1])),
        effective_draws=float(effective_draws(trace[:1])),
        effect=thinned[0],
        sigma=thinned[1] if len(trace) > 1 else None,
    )


def arm_lines(fit: MethodFit, scale: Scale) -> list[list[Line]]:
    """The control's line and the treatment's, if the trial is large enough for them."""
    comparison, y = fit.outcomes.comparison.completers, fit.outcomes.y
    if not (enough_for_regression(comparison) and fit.outcomes.has(scale)):
        return []
    weights = fit.outcomes.comparison.with_dropout(fit.weights.values)
    if fit.setup.outcome.by_scale or fit.outcomes.needs_completing:
        comparison, weights = fit.outcomes.comparison.everyone, fit.weights.values
        y = _pseudo_values(fit, scale)
    both = fit_by_arm(comparison, y - y.mean(), GAUSSIAN, weights)[0]
    to_units, lines = block_diag(1, comparison.unit), []
    for code in ARM_CODES:
        gradient = np.vstack([to_units, code * to_units])
        coefficients = both.coefficients @ gradient
        coefficients[0] += y.mean()
        influence = both.pull(gradient) * (y - y.mean() - both.held_out)[:, None]
        lines.append(
            Line(coefficients=coefficients, covariance=sandwich(influence, comparison.cluster))
        )
    return [lines]


def _pseudo_values(fit: MethodFit, scale: Scale) -> Floats:
    """Outcomes whose means are the arms' values (Andersen et al., Biometrika 2003;90:15)."""
    arms, outcomes = fit.arms.on(scale), fit.outcomes
    assert arms.influence is not None
    members = outcomes.comparison.arms
    values = np.sum(members * (arms.means + arms.influence * members.sum(axis=0)), axis=1)
    return outcomes.centre + outcomes.unit * values
