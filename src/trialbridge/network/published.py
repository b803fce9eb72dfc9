"""Trials known only from print: the model, averaged over each arm's covariates.

This is multilevel network meta-regression (Phillippo et al., J R Stat Soc A 2020;183:1189). A table
gives means, SDs and shares, so integration points take their correlations and skew from elsewhere.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from trialbridge.core import Bools, Floats
from trialbridge.data.studies import Covariate, Encoding, PublishedStudy
from trialbridge.learners.by_arm.cumulative_logit import chances, cut_points
from trialbridge.learners.glm import Family, solve
from trialbridge.learners.survival.hazards import relative_hazard
from trialbridge.learners.survival.measures import StepHazards
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.estimates import StudyEstimate
from trialbridge.pooling.scales import Scale

POINTS = 256
MOST_SKEW = 4.0


@dataclass(frozen=True)
class Shape:
    """What a baseline table leaves unsaid, by covariate."""

    correlation: Floats
    """Categories count as their levels' positions."""
    skewness: Floats
    two_values: dict[str, tuple[float, float]]
    """Of each number that has only those."""


def as_covariates(encoding: Encoding) -> Floats:
    """Terms by covariates: takes terms to each number, or to each level's position."""
    scores = np.zeros((len(encoding.terms), len(encoding.covariates)))
    for j, covariate in enumerate(encoding.covariates):
        own = np.flatnonzero(encoding.owner == j)
        scores[own, j] = np.arange(1, len(own) + 1) if covariate.levels else np.eye(len(own))[0]
    return scores


def correlation_of(covariance: Floats) -> Floats:
    """A constant is independent of everything."""
    sds = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), np.inf))
    correlation = covariance / sds / sds[:, None]
    np.fill_diagonal(correlation, 1)
    return correlation


@cache
def _normal_scores(dimensions: int) -> Floats:
    """Sobol points, moved to the middles of their cells and made exactly uncorrelated."""
    from scipy.stats import qmc

    size = POINTS * 2 ** max(int(np.log2(dimensions)) - 3, 0)
    scores = ndtri(qmc.Sobol(dimensions, scramble=False).random(size) + 0.5 / size)
    return scores @ _root(scores.T @ scores / size, -0.5)


def _root(matrix: Floats, power: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-4) ** power @ vectors.T


def integration_points(means: Floats, sds: Floats, encoding: Encoding, shape: Shape) -> Floats:
    """People with these terms' means and SDs, by a Gaussian copula. A number is shifted log-normal.

    Cutting a normal score into categories weakens its correlations, so they are first raised.
    """
    if not encoding.covariates:
        return np.empty((1, 0))
    scores = _normal_scores(len(encoding.covariates))[:, np.argsort(np.argsort(encoding.names))]
    margins = [
        partial(_margin, covariate, means[own], sds[own][0], skew, shape.two_values)
        for j, (covariate, skew) in enumerate(zip(encoding.covariates, shape.skewness, strict=True))
        for own in [encoding.owner == j]
    ]

    def people(scores: Floats) -> Floats:
        return np.column_stack([margin(z) for margin, z in zip(margins, scores.T, strict=True)])

    x = people(scores)
    spread = x.std(axis=0)
    kept = np.mean(x * scores, axis=0) / np.where(spread > 0, spread, np.inf)
    kept = np.maximum(kept, 0.5)
    latent = np.clip(shape.correlation / np.outer(kept, kept), -0.98, 0.98)
    np.fill_diagonal(latent, 1)
    return people(scores @ _root(latent, 0.5))


def _margin(
    covariate: Covariate,
    means: Floats,
    sd: float,
    skewness: float,
    two_values: dict[str, tuple[float, float]],
    z: Floats,
) -> Floats:
    values = two_values.get(covariate.name)
    if covariate.levels is None and values is None:
        # The skewness of exp(σz) is (w² + 3)w, where w² = exp(σ²) − 1.
        w = 2 * np.sinh(np.arcsinh(np.clip(skewness, -MOST_SKEW, MOST_SKEW) / 2) / 3)
        sigma = np.sign(w) * np.sqrt(np.log1p(w * w))
        skewed = np.expm1(sigma * z) / sigma if abs(sigma) > 1e-6 else z
        return means[0] + sd * (skewed - skewed.mean()) / skewed.std()
    shares = means if values is None else (means[:1] - values[0]) / (values[1] - values[0])
    edges = np.cumsum([1 - shares.sum(), *shares[:-1]])
    position = np.searchsorted(edges, (np.argsort(np.argsort(z)) + 0.5) / len(z))
    return position.astype(float) if values is None else np.take(values, position)


def as_quadratic(near: StudyEstimate) -> tuple[Floats, Floats]:
    weighted = solve(near.covariance, near.mapping).T
    return weighted @ near.mapping, weighted @ near.estimate


@dataclass(frozen=True)
class PublishedArms:
    """One trial's printed outcomes, in the units of the model."""

    points: Floats
    """Arms by points by the model's columns, the intercept first."""
    n: Floats
    outcomes: Floats
    ses: Floats
    scale: Scale | None
    """These four are as in `PublishedStudy`."""
    family: Family

    def quadratic(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """H and g, for a log-likelihood of gᵀc − cᵀHc/2 near these coefficients."""
        return as_quadratic(self.linearised(coefficients))

    def linearised(self, coefficients: Floats) -> StudyEstimate:
        """Near these coefficients (arms by columns): working values, their covariance, and the
        matrix that takes the coefficients to their expectation. It is a step of Fisher scoring."""
        arms, family = len(self.n), self.family
        people = family.mean((self.points @ coefficients[:, :, None])[..., 0])
        expected = family.inside(people.mean(axis=1))
        gradients = (family.variance(people)[:, None] @ self.points)[:, 0] / people.shape[1]
        mapping = (np.eye(arms)[:, :, None] * gradients).reshape(arms, -1)
        if self.scale is None:
            observed = self.outcomes
            variances = np.where(
                np.isnan(self.ses), family.variance(expected) / self.n, self.ses**2
            )
            covariance = np.diag(variances)
        else:
            others = ~np.isnan(self.outcomes)
            contrasts = np.eye(arms)[others] - ~others
            mapping = (contrasts * self.scale.slope(expected)) @ mapping
            parts = self.scale.slope(expected) ** 2 * family.variance(expected) / self.n
            covariance = of_contrasts(others, parts, self.ses)
            observed, expected = self.outcomes[others], contrasts @ self.scale.g(expected)
        working = observed - expected + mapping @ coefficients.ravel()
        return StudyEstimate(working, covariance, mapping)


@cache
def time_columns(intervals: int) -> Floats:
    """Intervals by columns: cosines, scaled so that equal priors on them penalise curvature."""
    order = np.arange(1, intervals)
    waves = np.cos(np.pi * np.outer(np.arange(intervals) + 0.5, order) / intervals)
    steps = np.sin(np.pi * order / (2 * intervals))
    return np.sqrt(2) * waves * (steps[0] / steps) ** 2


@dataclass(frozen=True)
class MarginalHazards:
    """Those of a group of people, in each interval."""

    hazards: Floats
    gradients: Floats
    """Intervals by coefficients, of their logarithms."""
    survival: Floats
    """People by intervals: each one's curve over the group's."""


def marginal_hazards(people: Floats, in_time: Floats, coefficients: Floats) -> MarginalHazards:
    """Person i's log hazard in interval k is (people[i], in_time[k]) @ coefficients.

    The group's curve is the mean of theirs. The frail leave first, so its hazard is not their mean.
    """
    ratios = relative_hazard(people @ coefficients[: people.shape[1]])
    baseline = relative_hazard(in_time @ coefficients[people.shape[1] :])
    least = ratios.min()
    survival = np.exp(-np.outer(ratios - least, np.cumsum(baseline)))
    mean = survival.mean(axis=0)
    hazards = np.maximum(least * baseline - np.diff(np.log(mean), prepend=0), 1e-12)
    at_risk = (survival / mean).T * ratios / len(ratios)
    by_people = at_risk @ people * np.cumsum(baseline)[:, None]
    by_time = at_risk.sum(axis=1, keepdims=True) * np.cumsum(in_time * baseline[:, None], axis=0)
    gradients = np.diff(np.hstack([by_people, by_time]), axis=0, prepend=0) / hazards[:, None]
    return MarginalHazards(hazards, gradients, survival / mean)


def contrast_of_hazards(
    hazards: Floats, followed: Floats, outcome: OutcomeType, scale: Scale
) -> tuple[float, Floats]:
    """From (control, treated) by intervals; with its gradient in their logarithms."""
    steps = StepHazards(hazards, np.array([followed, followed]))
    measure, signs = outcome.measures(steps.curves)[scale], np.array([-1, 1])
    values = np.maximum(measure.values, 1e-300)
    slopes = signs * scale.slope(values)
    return float(signs @ scale.g(values)), slopes[:, None] * steps.gradient(measure)


@dataclass(frozen=True)
class PublishedCurves:
    """One trial's reconstructed curves, or its hazard ratios. Both are marginal over each arm."""

    study: PublishedStudy
    points: Floats
    """As in `PublishedArms`."""
    in_time: Floats
    """Intervals by the model's last columns."""
    outcome: OutcomeType
    followed: Floats
    """By interval, for a trial that prints only ratios: the share who are still followed."""
    added: Floats
    """Events that each arm gains, to keep the maximum finite."""

    def linearised(self, coefficients: Floats) -> StudyEstimate:
        """As `PublishedArms` does. An interval's events are Poisson, given its time at risk."""
        study, pairs = self.study, zip(self.points, coefficients, strict=True)
        arms = [marginal_hazards(people, self.in_time, own) for people, own in pairs]
        hazards, mapping = (
            np.array([a.hazards for a in arms]),
            block_diag(*(a.gradients for a in arms)),
        )
        if study.curves:
            exposure = np.array([curve.time_at_risk for curve in study.curves])
            events = np.array([curve.events for curve in study.curves])
            events += self.added[:, None] * exposure / np.maximum(exposure.sum(1), 1e-9)[:, None]
            seen = exposure > 0
            expected, mapping = (hazards * exposure)[seen], mapping[seen.ravel()]
            residuals, covariance = events[seen] / expected - 1, np.diag(1 / expected)
        else:
            assert study.scale
            reference, others = np.isnan(study.outcomes), ~np.isnan(study.outcomes)
            residuals, slopes = study.outcomes[others], np.zeros((others.sum(), *hazards.shape))
            for row, arm in enumerate(np.flatnonzero(others)):
                pair = [reference.argmax(), arm]
                fitted, slopes[row, pair] = contrast_of_hazards(
                    hazards[pair], self.followed, self.outcome, study.scale
                )
                residuals[row] -= fitted
            mapping = slopes.reshape(len(slopes), -1) @ mapping
            covariance = of_contrasts(others, 1 / study.n / hazards.sum(axis=1), study.ses)
        return StudyEstimate(residuals + mapping @ coefficients.ravel(), covariance, mapping)


def contrast_of_levels(
    above: Floats, sizes: Floats, outcome: OutcomeType, scale: Scale
) -> tuple[float, Floats]:
    """From (control, treated) by their shares above each level; with its gradient in those."""
    measure, signs = outcome.on_levels(above, sizes)[scale], np.array([-1, 1])
    slopes = signs * scale.slope(measure.values)
    return float(signs @ scale.g(measure.values)), slopes[:, None] * measure.gradients


def printed_contrasts(
    study: PublishedStudy, above: Floats, outcome: OutcomeType
) -> tuple[Floats, Floats, Floats]:
    """From its arms' fitted shares above each level: the residuals of a trial's odds ratios, their
    gradients in those shares, and their covariance."""
    assert study.scale
    reference, others = np.isnan(study.outcomes), ~np.isnan(study.outcomes)
    residuals, slopes = study.outcomes[others], np.zeros((others.sum(), *above.shape))
    for row, arm in enumerate(np.flatnonzero(others)):
        pair = [reference.argmax(), arm]
        fitted, slopes[row, pair] = contrast_of_levels(
            above[pair], study.n[pair].astype(float), outcome, study.scale
        )
        residuals[row] -= fitted
    return residuals, slopes, of_contrasts(others, 1 / study.n, study.ses)


@dataclass(frozen=True)
class PublishedLevels:
    """One trial's patients at each level, or its odds ratios. Both are marginal over each arm."""

    study: PublishedStudy
    points: Floats
    outcome: OutcomeType
    extra: Floats
    """Each patient's share of the one whom a treatment gains, to keep the maximum finite."""

    def linearised(self, coefficients: Floats) -> StudyEstimate:
        """As `PublishedArms` does. A multinomial's score is that of its cells as Poisson counts."""
        study, shares, gradients = self.study, [], []
        for people, own in zip(self.points, coefficients, strict=True):
            cuts, slopes = cut_points(own[people.shape[1] :])
            levels, density = chances((people @ own[: people.shape[1]])[:, None] + cuts)
            shares.append(np.maximum(levels.mean(axis=0), 1e-12))
            by_width = density.sum(axis=0)[:, None] * slopes
            gradients.append(np.hstack([density.T @ people, by_width]) / len(people))
        fitted, extra = np.array(shares), self.extra[:, None]
        if study.level_counts is None:
            above = 1 - np.cumsum(fitted, axis=1)[:, :-1]
            residuals, slopes, covariance = printed_contrasts(study, above, self.outcome)
            mapping = slopes.reshape(len(slopes), -1) @ block_diag(*gradients)
        else:
            seen = (study.level_counts / study.n[:, None] + extra / fitted.shape[1]) / (1 + extra)
            residuals, covariance = (seen - fitted).ravel(), np.diag((fitted.T / study.n).T.ravel())
            mapping = block_diag(*(-np.diff(g, axis=0, prepend=0, append=0) for g in gradients))
        return StudyEstimate(residuals + mapping @ coefficients.ravel(), covariance, mapping)


def of_contrasts(others: Bools, parts: Floats, ses: Floats) -> Floats:
    """No table prints the shared arm's part of each variance, so the model supplies `parts`."""
    contrasts = np.eye(len(others))[others] - ~others
    return correlation_of((contrasts * parts) @ contrasts.T) * np.outer(ses[others], ses[others])
