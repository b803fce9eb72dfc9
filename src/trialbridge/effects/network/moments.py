"""The network's first stage: each arm of a study, as the moments of its columns and outcome.

Under a canonical link the log-likelihood is Σ yη − Σ b(η). The first sum needs only the moments of
the columns z with y, and the second only the distribution of z. So one summary serves at any
coefficients, and no study has a fit of its own whose errors could sway its weight.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.core.arrays import moments
from trialbridge.data.canonical import in_content_order
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.studies import Study
from trialbridge.effects.network.basis import LINES, MOST_IMPUTATIONS, Basis, skewness
from trialbridge.effects.network.design import as_randomised
from trialbridge.effects.network.dropout import CompletedArm
from trialbridge.effects.network.room import columns_for
from trialbridge.effects.network.shapes.risk_sets import arm_hazards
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
_POWERS = _WEIGHTS * _NODES ** np.arange(3)[:, None]


class NormalColumns:
    """Each arm's means over its patients, were their columns z normal, by quadrature over η.

    With t = (η − Eη)/s standard normal, z = m + ct + the rest, where c = Cθ/s.
    """

    weights = _WEIGHTS

    def __init__(self, means: Floats, covariances: Floats, coefficients: Floats) -> None:
        pull = (covariances @ coefficients[..., None])[..., 0]
        spread = np.sqrt(np.maximum(np.sum(pull * coefficients, axis=1, keepdims=True), 1e-24))
        self.eta = np.sum(means * coefficients, axis=1, keepdims=True) + spread * _NODES
        self._both, self._covariances = np.stack([means, pull / spread], axis=1), covariances

    def mean_times(self, f: Floats) -> Floats:
        """E(fz), from arms by functions by their values at `eta`."""
        return f @ _POWERS[:2].T @ self._both

    def mean_outer(self, f: Floats) -> Floats:
        """E(fzzᵀ), from arms by one function's values."""
        v0, v1, v2 = _POWERS @ np.maximum(f, 1e-12).T
        inner = np.array([[v0, v1], [v1, v2 - v0]]).transpose(2, 0, 1)
        both = self._both
        return v0[:, None, None] * self._covariances + both.transpose(0, 2, 1) @ inner @ both


def expected_quadratic(
    family: Family, means: Floats, covariances: Floats, coefficients: Floats
) -> tuple[Floats, Floats]:
    """E(μz) and E(vzzᵀ) in each arm, were z normal; exact under the identity link."""
    columns = NormalColumns(means, covariances, coefficients)
    mu = family.mean(columns.eta)
    return columns.mean_times(mu[:, None])[:, 0], columns.mean_outer(family.variance(mu))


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
    centre = options.outcome_type.units(float(np.nanmean(study.y)), 1)[0]
    rows, terms = np.isin(study.arm, arms), measured[basis.encoding.owner]
    follow_up: list[FollowUp | None] = [None] * len(arms)
    if options.outcome_type.grid is not None:
        rows = ~np.isnan(study.y)
        each = (study.take(rows & (study.arm == arm)) for arm in arms)
        follow_up = [options.outcome_type.follow_up(own.y, own.exposure) for own in each]
    patients = replace(study.take(rows), y=study.y[rows] - centre)
    designs = [
        as_randomised(
            replace(patients, x=x), basis.encoding.design(x)[:, terms], options.outcome_type
        )
        for x in (copy[rows] for copy in copies)
    ]
    completed = list(zip(*(arms for arms, _ in designs), strict=True))
    samples = [basis.columns(own[0].x[:: 1 + len(own[0].x) // BATCH]) for own in completed]
    kept = columns_for(samples, basis, measured, options.min_cell)
    return StudyMoments(
        columns=np.compress(kept, basis.names).tolist(),
        df=designs[0][1],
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
        between = _between(squares, lines, outcome) if len(copies) > 1 else None
        if lines and not (outcome.exact_quadratic or outcome.levels):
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
        above=np.mean([one.above for one in copies], axis=0) if outcome.levels else None,
    )


def _between(squares: Floats, lines: int, outcome: OutcomeType) -> Floats:
    """What imputing adds to the variances of the arm's level, at its own means, and its slopes."""
    own = np.arange(lines + 1)
    grams, moments = squares[:, own[:, None], own], squares[:, own, -1]
    ridge = 1e-3 * (np.diag(grams.mean(axis=0)) - grams.mean(axis=0)[0] ** 2) + 1e-9
    coefficients = np.linalg.solve(grams + np.diag(ridge), moments[..., None])[..., 0]
    coefficients[:, 0] = coefficients @ grams.mean(axis=0)[0]
    mean = float(moments[:, 0].mean())
    slope = outcome.per_link(mean, float(np.sqrt(max(squares[:, -1, -1].mean() - mean**2, 0))))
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
    unit = outcome.fitting_unit(float(y.mean()), float(y.std()))
    beta = family.fit(centred, y / unit, penalty=penalty, tolerance=1e-3).coefficients
    beta[0] -= beta[1:] @ means[1:]
    normal = expected_quadratic(family, means[None], covariance[None], beta[None])[0][0]
    return unit * (family.mean(z @ beta) @ z / len(y) - normal)
