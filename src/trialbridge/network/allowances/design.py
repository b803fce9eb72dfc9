"""One correction of a study's likelihoods, for what they ignore of how its data arose."""

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.glm import solve
from trialbridge.learners.likelihood import Likelihood
from trialbridge.learners.logistic_likelihood import EFFECT_SD
from trialbridge.network.allowances import spread
from trialbridge.network.allowances.dropout import Correction
from trialbridge.network.first_stage import Dispersion
from trialbridge.network.imputed import Imputed


def for_design(
    imputed: Imputed, first: Likelihood, at: Floats | None = None, k: float | None = None
) -> tuple[Correction | None, Dispersion | None]:
    """From the first imputation's likelihood; also the study's own dispersion, unless `k` is given.

    Until there is a pooled fit `at`, a slight ridge on the study's own stands in.
    """
    rows, outcome, columns = imputed.rows, imputed.rows.options.outcome_type, first.columns
    if not (outcome.per_exposure or imputed.completed or rows.study.cluster is not None):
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
    middle = spread.between_patients(fit, own.k if own else k or 0, inflation)
    if rows.study.cluster is not None:
        cluster = np.concatenate([np.asarray(arm.cluster) for arm in blocks])
        middle += spread.between_clusters(fit, cluster) / first.posterior()[1]
    return Correction(columns, shift, fit.covariance @ middle @ fit.covariance, 1.0), own
