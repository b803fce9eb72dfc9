"""A study's arms for the network, allowing for exposures, further columns and clusters.

Each patient gets an outcome whose mean is right. What those outcomes' real spread adds to the
model's, or takes from it, goes into the arms' effective sizes.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.data.impute.chained_equations import cumulative_hazards
from trialbridge.data.studies import Study
from trialbridge.effects.network.dropout import CompletedArm, completed_arms
from trialbridge.learners.completion import complete_by_threshold, unexplained, z_scores
from trialbridge.learners.glm import GAUSSIAN
from trialbridge.learners.smoother import Smoother, smoother
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.sandwich import cluster_df, intracluster_correlation

LEAST_DISPERSION = 0.2


def as_randomised(
    study: Study, terms: Floats, outcome: OutcomeType
) -> tuple[list[CompletedArm], float | None]:
    """And, for a cluster trial, the degrees of freedom of its variances."""
    members, seen = study.arm[:, None] == np.unique(study.arm), ~np.isnan(study.y)
    prognostic = unexplained(study.adjust, terms)
    further = prognostic is not None or (study.auxiliary is not None and not seen.all())
    if outcome.per_exposure or outcome.levels or (further and outcome.grid is None):
        arms, y = _completed(study, terms, members, prognostic, outcome)
    else:
        arms = completed_arms(study.x, terms, study.y, study.arm, outcome.family)
        y = study.y if outcome.grid is None else study.y - cumulative_hazards(study)
    if study.cluster is None:
        return arms, None
    known = ~np.isnan(y)
    y, members, cluster = y[known], members[known], study.cluster[known]
    fit = _lines(terms[known], members, y, cluster)
    # The product of a cluster's plain and held-out residuals is nearly unbiased for its variance.
    totals = np.bincount(cluster, y - fit.fitted) @ np.bincount(cluster, y - fit.held_out)
    effect: float = max(float(totals) / max(float(np.sum((y - fit.fitted) ** 2)), 1e-300), 1)
    correlation = intracluster_correlation(y, study.arm[known], cluster)
    df = cluster_df(members / members.sum(axis=0), cluster, correlation)
    return [replace(arm, effective_size=arm.effective_size / effect) for arm in arms], df


def _lines(terms: Floats, members: Bools, y: Floats, cluster: Ints | None = None) -> Smoother:
    """A level for each arm, and slopes that they share."""
    z = np.hstack([members, z_scores(terms)])
    return smoother(
        z, y, GAUSSIAN, np.where(np.arange(z.shape[1]) < members.shape[1], 1e-6, 1), 1.0, cluster
    )


def _completed(
    study: Study, terms: Floats, members: Bools, prognostic: Floats | None, outcome: OutcomeType
) -> tuple[list[CompletedArm], Floats]:
    """And every patient's outcome, for variances. Ordered levels are completed by threshold."""
    seen, exposure = ~np.isnan(study.y), study.exposure if outcome.per_exposure else None
    y = study.y if exposure is None else study.y / exposure
    unit = outcome.fitting_unit(float(y[seen].mean()), float(y[seen].std())) or 1.0
    levels = len(outcome.levels)
    known = terms if prognostic is None else np.hstack([terms, prognostic])
    values, held_out = complete_by_threshold(
        known,
        study.arm,
        y if levels else y / unit,
        levels,
        outcome.family,
        study.auxiliary,
        exposure,
    )
    if prognostic is not None:
        for k, rows in product(range(len(values)), members.T):
            own, centre = values[k, rows], prognostic[rows].mean(axis=0)
            fit = smoother(
                prognostic[rows] - centre, own - own.mean(), GAUSSIAN, np.ones(len(centre))
            )
            values[k, rows] -= fit.fitted + centre @ fit.coefficients
            held_out[k, rows] -= fit.held_out + centre @ fit.coefficients
    y, noisy = unit * values.sum(axis=0), unit * held_out.sum(axis=0)

    dispersion = 1.0
    if not outcome.family.dispersions:
        fitted = _lines(terms, members, noisy).fitted
        actual = float(np.mean((noisy - fitted) ** 2))
        if exposure is not None:
            dispersion = max(actual / max(y.mean(), 1e-300), 1 / exposure[seen].mean())
        elif (
            modelled := (2 * np.arange(len(values)) + 1) @ values.mean(1) - np.mean(fitted**2)
        ) > 1e-9:
            dispersion = max(actual / modelled, LEAST_DISPERSION)
    arms = [
        CompletedArm(
            study.x[rows],
            y[rows],
            float(noisy[rows].var() + y[rows].mean() ** 2),
            rows.sum() / dispersion,
            values[:, rows].mean(axis=1),
        )
        for rows in members.T
    ]
    return arms, noisy
