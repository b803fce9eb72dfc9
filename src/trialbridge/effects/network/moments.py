"""The network's first stage: each arm of a study, as the moments of its columns and outcome.

Under a canonical link the log-likelihood is Σ yη − Σ b(η). The first sum needs only the moments of
the columns z with y, and the second only the distribution of z. So one summary serves at any
coefficients, and no study has a fit of its own whose errors could sway its weight.
"""

from collections.abc import Sequence

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.data.canonical import in_content_order
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.studies import Study
from trialbridge.effects.features import moments
from trialbridge.effects.network.basis import LINES, MOST_IMPUTATIONS, Basis, skewness
from trialbridge.effects.network.dropout import CompletedArm, completed_arms
from trialbridge.effects.network.risk_sets import arm_hazards
from trialbridge.effects.network.room import columns_for
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import ArmMoments, StudyMoments
from trialbridge.learners.glm import Family, with_intercept
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.estimates import between_imputations

# Rows are taken in batches of this size, and fits that only refine the summary take no more.
BATCH = 20_000
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(11)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def expected_quadratic(
    family: Family, means: Floats, covariances: Floats, coefficients: Floats
) -> tuple[Floats, Floats]:
    """E(μz) and E(vzzᵀ) in each arm, were z normal; exact under the identity link.

    With t = (η − Eη)/s standard normal, z = m + ct + the rest, where c = Cθ/s.
    """
    pull = (covariances @ coefficients[..., None])[..., 0]
    spread = np.sqrt(np.maximum(np.sum(pull * coefficients, axis=1, keepdims=True), 1e-24))
    mu = family.mean(np.sum(means * coefficients, axis=1, keepdims=True) + spread * _NODES)
    both = np.stack([means, pull / spread], axis=1)
    powers = _WEIGHTS * _NODES ** np.arange(3)[:, None]
    v0, v1, v2 = powers @ np.maximum(family.variance(mu), 1e-12).T
    inner = np.array([[v0, v1], [v1, v2 - v0]]).transpose(2, 0, 1)
    information = v0[:, None, None] * covariances + both.transpose(0, 2, 1) @ inner @ both
    return ((mu @ powers[:2].T)[:, None] @ both)[:, 0], information


def study_moments(study: Study, basis: Basis, options: TransportOptions) -> StudyMoments:
    if not study.with_outcome.any():
        return StudyMoments(columns=[], skewness={}, arms=[])
    study = in_content_order(study, basis.encoding)
    arms = [int(arm) for arm in np.flatnonzero(study.with_outcome)]
    measured = np.count_nonzero(~np.isnan(study.x[~np.isnan(study.y)]), axis=0) > 0
    imputations = min(options.imputations, MOST_IMPUTATIONS)
    copies = [
        impute_study(
            study, basis.encoding, options.seed, m, outcomes=False, kind=options.outcome_type
        ).x
        for m in range(imputations if np.isnan(study.x[:, measured]).any() else 1)
    ]
    centre, family = (
        options.outcome_type.units(float(np.nanmean(study.y)), 1)[0],
        options.outcome_type.family,
    )
    rows, terms = np.isin(study.arm, arms), measured[basis.encoding.owner]
    follow_up: list[FollowUp | None] = [None] * len(arms)
    if options.outcome_type.grid is not None:
        rows = ~np.isnan(study.y)
        each = (study.take(rows & (study.arm == arm)) for arm in arms)
        follow_up = [options.outcome_type.follow_up(own.y, own.exposure) for own in each]
    by_copy = [
        completed_arms(
            x, basis.encoding.design(x)[:, terms], study.y[rows] - centre, study.arm[rows], family
        )
        for x in (copy[rows] for copy in copies)
    ]
    completed = list(zip(*by_copy, strict=True))
    samples = [basis.columns(own[0].x[:: 1 + len(own[0].x) // BATCH]) for own in completed]
    kept = columns_for(samples, basis, measured, options.min_cell)
    return StudyMoments(
        columns=np.compress(kept, basis.names).tolist(),
        skewness={
            name: float(value)
            for name, value, seen in zip(
                basis.encoding.names, skewness(study.x), measured, strict=True
            )
            if seen
        },
        arms=[
            _arm(
                study.arms[arm],
                int(study.with_outcome[arm]),
                own,
                followed,
                basis,
                kept,
                centre,
                options,
            )
            for arm, own, followed in zip(arms, completed, follow_up, strict=True)
        ],
    )


def _arm(
    treatment: str,
    n: int,
    copies: Sequence[CompletedArm],
    follow_up: FollowUp | None,
    basis: Basis,
    kept: Bools,
    centre: float,
    options: TransportOptions,
) -> ArmMoments:
    # Measured from one row, a constant column has a variance of exactly zero.
    origin = basis.columns(copies[0].x[:1])[0, kept]
    squares = np.zeros((len(copies), kept.sum() + 2, kept.sum() + 2))
    for total, one in zip(squares, copies, strict=True):
        for start in range(0, len(one.y), BATCH):
            rows = slice(start, start + BATCH)
            z = np.column_stack(
                [with_intercept(basis.columns(one.x[rows])[:, kept] - origin), one.y[rows]]
            )
            total += z.T @ z / len(one.y)
        total[-1, -1] = one.square
    means = squares.mean(axis=0)[0, 1:]
    covariance = squares.mean(axis=0)[1:, 1:] - np.outer(means, means)
    lines, outcome = int(np.sum(basis.tier[kept] == LINES)), options.outcome_type
    hazards = correction = None
    if follow_up is not None:
        centres = means[:-1] + origin
        hazards, between = arm_hazards(
            [one.x for one in copies],
            lambda x: basis.columns(x)[:, kept] - centres,
            follow_up,
            lines,
            options.min_cell,
        )
    else:
        between = _between(squares, lines, outcome.family) if len(copies) > 1 else None
        if lines and not outcome.exact_quadratic:
            one, every = copies[0], 1 + len(copies[0].y) // BATCH
            columns = basis.columns(one.x[::every])[:, kept]
            correction = _correction(columns, one.y[::every], lines, outcome)
    return ArmMoments(
        treatment=treatment,
        n=n,
        effective_size=float(np.mean([one.effective_size for one in copies])),
        means=means + np.append(origin, centre),
        covariance=covariance,
        imputation_variances=between,
        correction=correction,
        hazards=hazards,
    )


def _between(squares: Floats, lines: int, family: Family) -> Floats:
    """What imputing adds to the variances of the arm's level, at its own means, and its slopes."""
    own = np.arange(lines + 1)
    grams, moments = squares[:, own[:, None], own], squares[:, own, -1]
    ridge = 1e-3 * (np.diag(grams.mean(axis=0)) - grams.mean(axis=0)[0] ** 2) + 1e-9
    coefficients = np.linalg.solve(grams + np.diag(ridge), moments[..., None])[..., 0]
    coefficients[:, 0] = coefficients @ grams.mean(axis=0)[0]
    slope = max(float(family.variance(moments[:, 0].mean())), 0.01)
    return np.diag(between_imputations(coefficients / slope))


def _correction(columns: Floats, y: Floats, lines: int, outcome: OutcomeType) -> Floats:
    """The mean of μz over the arm's patients, less its value were z normal, at a ridge fit.

    With it, the summary's score is exact there, and errs only to second order nearby.
    """
    means, covariance = moments(with_intercept(columns), np.ones(len(y)))
    z, family = with_intercept(columns), outcome.family
    # A firmer ridge would leave a small arm's fit far from the network's, where slopes are steep.
    penalty = np.diag(covariance) * np.where(np.arange(len(means)) > lines, 100, 0.1) + 1e-6
    centred = with_intercept(columns - means[1:])
    penalty[0] = family.flat_penalty
    beta = family.fit(centred, y, penalty=penalty, tolerance=1e-3).coefficients
    beta[0] -= beta[1:] @ means[1:]
    normal = expected_quadratic(family, means[None], covariance[None], beta[None])[0][0]
    return family.mean(z @ beta) @ z / len(y) - normal
