"""How far the primary method's answer rests on one trial, on a few weights, or on assumptions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trialbridge.effects.estimates import TrialArms
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.pool import pool_effect
from trialbridge.effects.second_stage.tables import EFFECT, frame
from trialbridge.effects.second_stage.transport_check import Check


def leave_one_out(meta: MetaAnalysis) -> pd.DataFrame:
    rows = []
    for treatment, method, trials in meta.each([meta.primary]):
        estimates = TrialArms.of(trials.values())
        for position, study in enumerate(trials if len(trials) > 1 else ()):
            others = estimates.take(np.arange(len(trials)) != position)
            names = {"treatment": treatment, "method": method, "left_out": study}
            rows.append(names | meta.shown(pool_effect(others, meta.pooling).pooled))
    return frame(rows, f"treatment method left_out {EFFECT}")


def capped_weights(meta: MetaAnalysis) -> pd.DataFrame:
    """For every method that uses weights, capped at a percentile within each trial."""
    rows = (
        {"treatment": treatment, "method": method, "percentile": int(cap)}
        | meta.shown(meta.pool(trial.capped[cap] for trial in trials.values()))
        for treatment, method, trials in meta.each()
        for cap in next(iter(trials.values())).capped
    )
    return frame(rows, f"treatment method percentile {EFFECT}")


def hidden_modifier(meta: MetaAnalysis) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tipping point, and the measured covariates on the same axes.

    A hidden modifier shifts the effect by (its modification per SD) × (its imbalance in SDs).
    `shift` is the least such product, on the scale of pooling, that brings the interval to no
    effect; it is 0 if the interval is there already. Imbalance is target minus trials. The
    measured modifications come from least-squares lines, whatever models the method chose.
    """
    tipping, measured = [], []
    for treatment, method, trials in meta.each([meta.primary]):
        effect = meta.effects[treatment, method]
        pooled = effect.pooled
        low, high = pooled.interval(meta.options.level)
        names = {"treatment": treatment, "method": method}
        shifts = {"shift": max(low, -high, 0.0), "shift_to_null": abs(pooled.estimate)}
        tipping.append(names | shifts)

        comparisons = [meta.comparisons[treatment][study] for study in trials]
        lines = [(a, c.lines) for a, c in zip(pooled.weights, comparisons, strict=True) if c.lines]
        if lines:
            by_arm = [[line.coefficients[1:] for line in both] for _, both in lines]
            slopes = effect.gradient @ np.average(by_arm, 0, [share for share, _ in lines])
            gaps = -pooled.weights @ np.array([c.methods["unweighted"].smd for c in comparisons])
            sizes = slopes * meta.target.sds
            measured += [
                names | {"term": term, "modification": size, "imbalance": gap, "shift": size * gap}
                for term, size, gap in zip(meta.target.features, sizes, gaps, strict=True)
            ]
    return (
        frame(tipping, "treatment method shift shift_to_null"),
        frame(measured, "treatment method term modification imbalance shift"),
    )


def transport_check(meta: MetaAnalysis, checks: Sequence[Check]) -> pd.DataFrame:
    rows = []
    for check in checks:
        row = {"study": check.study, "treatment": check.treatment, "p_value": check.p_value}
        for side, pooled in (("found", check.found), ("predicted", check.predicted)):
            estimate, _, low, high = meta.shown(pooled).values()
            row |= {side: estimate, f"{side}_low": low, f"{side}_high": high}
        rows.append(row)
    sides = "found found_low found_high predicted predicted_low predicted_high"
    return frame(rows, f"study treatment {sides} p_value")
