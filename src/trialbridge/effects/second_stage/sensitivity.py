"""How far the primary method's answer rests on one trial, on a few weights, or on assumptions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from trialbridge.core import Floats, frame
from trialbridge.effects.methods import BEFORE_TRANSPORT
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.pool import pool_effect
from trialbridge.effects.second_stage.tables import EFFECT
from trialbridge.pooling.effect import Pooled, p_of_difference
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.posterior import Posterior


@dataclass(frozen=True)
class TransportCheck:
    study: str
    treatment: str
    observed: Pooled | Posterior
    predicted: Pooled | Posterior
    p_value: float
    """From the two intervals, so it allows for no heterogeneity in the trial itself."""


def check_transport(meta: MetaAnalysis) -> Iterator[TransportCheck]:
    """Each trial's own effect, beside the other trials' lines pooled at its case mix."""
    pooling = meta.pooling
    if not pooling.pool_arms:  # The paper has no such check.
        pooling = replace(pooling, pool_arms=True, rule="hartung_knapp")
    for treatment, _, own in meta.each([BEFORE_TRANSPORT]):
        trials = meta.comparisons[treatment]
        lines = {study: trial.lines for study, trial in trials.items() if trial.lines}
        if not lines:
            continue
        sources = TrialArms.of(own[study] for study in lines)
        names, means = np.array(list(lines)), np.array([trials[study].means for study in lines])
        coefficients = np.array([[line.coefficients for line in both] for both in lines.values()])
        covariances = np.array([[line.covariance for line in both] for both in lines.values()])
        for study in own:
            if (others := names != study).any():
                carried = _carried(sources, coefficients, covariances, trials[study].means - means)
                predicted = pool_effect(carried.take(others), pooling).pooled
                observed = meta.pool([own[study]])
                p_value = p_of_difference(observed, predicted, pooling.level)
                yield TransportCheck(study, treatment, observed, predicted, p_value)


def _carried(own: TrialArms, coefficients: Floats, covariances: Floats, gaps: Floats) -> TrialArms:
    """Each trial's lines, at `gaps` from its means. Their error lowers its effective size."""
    at = np.column_stack([np.ones(len(gaps)), gaps])
    means, least = np.einsum("taf,tf->ta", coefficients, at), 1e-12 * own.outcome_sds**2
    variances = np.maximum(np.einsum("tf,tafg,tg->ta", at, covariances, at), least[:, None])
    at_home = covariances[:, :, 0, 0].sum(axis=1)
    varies = at_home > least
    cost = np.maximum(variances.sum(axis=1) * varies / np.where(varies, at_home, 1), 1)
    return replace(
        own,
        values=np.column_stack([means, means @ [-1, 1]]),
        variances=np.column_stack([variances, variances.sum(axis=1)]),
        inverse_sizes=own.inverse_sizes * cost[:, None],
    )


def leave_one_out(meta: MetaAnalysis) -> pd.DataFrame:
    rows = []
    for treatment, method, trials in meta.each_primary():
        estimates = TrialArms.of(trials.values())
        for position, study in enumerate(trials if len(trials) > 1 else ()):
            others = estimates.take(np.arange(len(trials)) != position)
            names = {"treatment": treatment, "method": method, "left_out": study}
            rows.append(names | meta.options.shown(pool_effect(others, meta.pooling).pooled))
    return frame(rows, f"treatment method left_out {EFFECT}")


def capped_weights(meta: MetaAnalysis) -> pd.DataFrame:
    """For every method that uses weights, capped at a percentile within each trial."""
    rows = (
        {"treatment": treatment, "method": method, "percentile": int(cap)}
        | meta.options.shown(meta.pool(trial.capped[cap] for trial in trials.values()))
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
            gaps = -pooled.weights @ np.array(
                [c.methods[BEFORE_TRANSPORT].smd for c in comparisons]
            )
            sizes = slopes * meta.target.sds
            measured += [
                names | {"term": term, "modification": size, "imbalance": gap, "shift": size * gap}
                for term, size, gap in zip(meta.target.features, sizes, gaps, strict=True)
            ]
    return (
        frame(tipping, "treatment method shift shift_to_null"),
        frame(measured, "treatment method term modification imbalance shift"),
    )


def transport_check(meta: MetaAnalysis, checks: Sequence[TransportCheck]) -> pd.DataFrame:
    rows = []
    for check in checks:
        row = {"study": check.study, "treatment": check.treatment, "p_value": check.p_value}
        for side, pooled in (("found", check.observed), ("predicted", check.predicted)):
            estimate, _, low, high = meta.options.shown(pooled).values()
            row |= {side: estimate, f"{side}_low": low, f"{side}_high": high}
        rows.append(row)
    sides = "found found_low found_high predicted predicted_low predicted_high"
    return frame(rows, f"study treatment {sides} p_value")
