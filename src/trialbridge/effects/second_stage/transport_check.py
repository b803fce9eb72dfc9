"""Whether transport works between the trials: each one's effect, as the others predict it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.effects.estimates import TrialArms
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.pool import pool_effect
from trialbridge.pooling.effect import Pooled, p_of_difference
from trialbridge.pooling.posterior import Posterior


@dataclass(frozen=True)
class Check:
    study: str
    treatment: str
    found: Pooled | Posterior
    predicted: Pooled | Posterior
    p_value: float
    """From the two intervals, so it allows for no heterogeneity in the trial itself."""


def check_transport(meta: MetaAnalysis) -> Iterator[Check]:
    """Each trial's own effect, beside the other trials' lines pooled at its case mix."""
    pooling = meta.pooling
    if pooling.as_published:  # The paper has no such check.
        pooling = replace(pooling, as_published=False, rule="hartung_knapp")
    for treatment, _, own in meta.each(["unweighted"]):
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
                found = meta.pool([own[study]])
                p_value = p_of_difference(found, predicted, pooling.level)
                yield Check(study, treatment, found, predicted, p_value)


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
