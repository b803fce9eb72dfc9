"""How far the primary method's answer rests on one trial, on a few weights, or on assumptions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from trialbridge.effects.evidence import Evidence
from trialbridge.effects.pool import pool_effect
from trialbridge.effects.quantity import Estimate, Quantity
from trialbridge.effects.summary import ComparisonSummary
from trialbridge.effects.tables import EFFECT, frame
from trialbridge.pooling.effect import p_of_difference


def leave_one_out(evidence: Evidence) -> pd.DataFrame:
    rows = (
        {"treatment": treatment, "method": method, "left_out": study}
        | evidence.shown(evidence.pool(t for name, t in trials.items() if name != study))
        for treatment, method, trials in evidence.each([evidence.primary])
        for study in trials
        if len(trials) > 1
    )
    return frame(rows, f"treatment method left_out {EFFECT}")


def capped_weights(evidence: Evidence) -> pd.DataFrame:
    """For every method that uses weights, capped at a percentile within each trial."""
    rows = (
        {"treatment": treatment, "method": method, "percentile": int(cap)}
        | evidence.shown(evidence.pool(trial.capped[cap] for trial in trials.values()))
        for treatment, method, trials in evidence.each()
        for cap in next(iter(trials.values())).capped
    )
    return frame(rows, f"treatment method percentile {EFFECT}")


def hidden_modifier(evidence: Evidence) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tipping point, and the measured covariates on the same axes.

    A hidden modifier shifts the effect by (its modification per SD) × (its imbalance in SDs).
    `shift` is the least such product, on the scale of pooling, that brings the interval to no
    effect; it is 0 if the interval is there already. Imbalance is target minus trials. The
    measured modifications come from least-squares lines, whatever models the method chose.
    """
    tipping, measured = [], []
    for treatment, method, trials in evidence.each([evidence.primary]):
        effect = evidence.effects[treatment, method]
        pooled = effect.pooled
        low, high = pooled.interval(evidence.options.level)
        names = {"treatment": treatment, "method": method}
        shifts = {"shift": max(low, -high, 0.0), "shift_to_null": abs(pooled.estimate)}
        tipping.append(names | shifts)

        comparisons = [evidence.comparisons[treatment][study] for study in trials]
        lines = [(a, c.lines) for a, c in zip(pooled.weights, comparisons, strict=True) if c.lines]
        if lines:
            by_arm = [[line.coefficients[1:] for line in both] for _, both in lines]
            slopes = effect.gradient @ np.average(by_arm, 0, [share for share, _ in lines])
            gaps = -pooled.weights @ np.array([c.methods["unweighted"].smd for c in comparisons])
            sizes = slopes * evidence.target.sds
            measured += [
                names | {"term": term, "modification": size, "imbalance": gap, "shift": size * gap}
                for term, size, gap in zip(evidence.target.features, sizes, gaps, strict=True)
            ]
    return (
        frame(tipping, "treatment method shift shift_to_null"),
        frame(measured, "treatment method term modification imbalance shift"),
    )


def transport_check(evidence: Evidence) -> pd.DataFrame:
    """Each trial's own effect, beside the other trials' lines pooled at its case mix.

    The p-value follows from the two intervals, so it allows for no heterogeneity in that trial.
    """
    pooling, rows = evidence.pooling, []
    if pooling.as_published:  # The paper has no such check.
        pooling = replace(pooling, as_published=False, rule="hartung_knapp")
    for treatment, _, found in evidence.each(["unweighted"]):
        trials = evidence.comparisons[treatment]
        for study, own in found.items():
            others = [c for name, c in trials.items() if name != study and c.lines]
            if not others:
                continue
            predicted = pool_effect([_carried(c, trials[study]) for c in others], pooling).pooled
            observed = evidence.pool([own])
            row: dict[str, object] = {"study": study, "treatment": treatment}
            for side, pooled in (("found", observed), ("predicted", predicted)):
                estimate, _, low, high = evidence.shown(pooled).values()
                row |= {side: estimate, f"{side}_low": low, f"{side}_high": high}
            rows.append(row | {"p_value": p_of_difference(observed, predicted)})
    sides = "found found_low found_high predicted predicted_low predicted_high"
    return frame(rows, f"study treatment {sides} p_value")


def _carried(source: ComparisonSummary, to: ComparisonSummary) -> Estimate:
    """The source's lines at the other trial's means. Their error lowers its effective size."""
    assert source.lines and source.means is not None and to.means is not None
    at, own = np.append(1, to.means - source.means), source.methods["unweighted"]
    means = [float(at @ line.coefficients) for line in source.lines]
    least = 1e-12 * own.outcome_sd**2
    variances = [max(float(at @ line.covariance @ at), least) for line in source.lines]
    at_home = sum(line.covariance[0, 0] for line in source.lines)
    cost = max(sum(variances) / at_home, 1.0) if at_home > least else 1.0

    def moved(quantity: Quantity, estimate: float, variance: float) -> Quantity:
        c = quantity.inverse_size * cost
        return Quantity(estimate=estimate, variance=variance, df=quantity.df, inverse_size=c)

    return Estimate(
        effect=moved(own.effect, means[1] - means[0], sum(variances)),
        control=moved(own.control, means[0], variances[0]),
        treated=moved(own.treated, means[1], variances[1]),
        outcome_sd=own.outcome_sd,
    )
