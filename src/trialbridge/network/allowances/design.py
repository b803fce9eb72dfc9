"""One correction of a study's likelihoods, for what they ignore of how its data arose."""

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.likelihood import Likelihood
from trialbridge.learners.logistic_likelihood import EFFECT_SD
from trialbridge.learners.matrices import solve
from trialbridge.network.allowances import spread
from trialbridge.network.allowances.dropout import Correction
from trialbridge.network.allowances.propensity import weighted
from trialbridge.network.first_stage import Dispersion
from trialbridge.network.imputed import Imputed


def for_design(
    imputed: Imputed, first: Likelihood, at: Floats | None = None, k: float | None = None
) -> tuple[Correction | None, Dispersion | None]:
    """From the first imputation's likelihood; also the study's own dispersion, unless `k` is given.

    Until there is a pooled fit `at`, a slight ridge on the study's own stands in.
    """
    rows, outcome, columns = imputed.rows, imputed.rows.options.outcome_type, first.columns
    weights, clustered = imputed.treatment_weights, rows.study.cluster is not None
    if not (outcome.per_exposure or imputed.completed or weights or clustered):
        return None, None
    if at is None:
        ridge = np.diag((columns > 0) / EFFECT_SD**2)
        at = solve(first.gram + ridge, first.gram @ first.estimate)
    blocks = rows.blocks(rows.completed(imputed.fills[0]))
    fit = spread.linearised(blocks, columns, at, outcome)
    shift, inflation, own = np.zeros(len(columns)), np.ones(len(blocks)), None
    if imputed.completed:
        shift, inflation = imputed.completed.against(fit, columns, at, outcome)
    if outcome.per_exposure and k is None:
        own = spread.own_dispersion(fit)
    k = own.k if own else k or 0
    middle = spread.between_patients(fit, k, inflation)
    if clustered:
        cluster = np.concatenate([np.asarray(arm.cluster) for arm in blocks])
        middle += spread.between_clusters(fit, cluster) / first.posterior()[1]
    added = fit.covariance @ middle @ fit.covariance
    if weights:
        if imputed.completed:
            fit = spread.linearised(imputed.completed.everyone, columns, at, outcome)
        moved = columns % len(rows.units.block) <= len(rows.measured)
        further, more = weighted(fit, weights, moved, inflation[fit.arm] * (fit.w + k * fit.w**2))
        shift, added = shift + further, added + more
    return Correction(columns, shift, added, 1.0), own
