"""Trials known only from print: the model, averaged over each arm's covariates.

This is multilevel network meta-regression (Phillippo et al., J R Stat Soc A 2020;183:1189).
Each arm's patients are those of `points.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import block_diag

from trialbridge.core import Bools, Floats
from trialbridge.data.studies import PublishedStudy
from trialbridge.learners.by_arm.cumulative_logit import chances, cut_points
from trialbridge.learners.glm import Family
from trialbridge.learners.matrices import solve
from trialbridge.learners.survival.hazards import relative_hazard
from trialbridge.learners.survival.measures import StepHazards
from trialbridge.network.points import correlation_of
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.estimates import StudyEstimate
from trialbridge.pooling.scales import Scale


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
            covariance = _of_contrasts(others, parts, self.ses)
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
            residuals, slopes, covariance = _printed_contrasts(
                study,
                lambda pair, scale: contrast_of_hazards(
                    hazards[pair], self.followed, self.outcome, scale
                ),
                1 / study.n / hazards.sum(axis=1),
            )
            mapping = slopes @ mapping
        return StudyEstimate(residuals + mapping @ coefficients.ravel(), covariance, mapping)


def contrast_of_levels(
    above: Floats, sizes: Floats, outcome: OutcomeType, scale: Scale
) -> tuple[float, Floats]:
    """From (control, treated) by their shares above each level; with its gradient in those."""
    measure, signs = outcome.on_levels(above, sizes)[scale], np.array([-1, 1])
    slopes = signs * scale.slope(measure.values)
    return float(signs @ scale.g(measure.values)), slopes[:, None] * measure.gradients


def _printed_contrasts(
    study: PublishedStudy,
    contrast: Callable[[list[int], Scale], tuple[float, Floats]],
    parts: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Their residuals, their gradients in all the arms' fitted values, and their covariance.

    `contrast` fits that of a pair of arms, and `parts` is as in `_of_contrasts`.
    """
    assert study.scale
    others, fitted, slopes = ~np.isnan(study.outcomes), [], []
    for arm in np.flatnonzero(others).tolist():
        pair = [int(others.argmin()), arm]
        value, gradient = contrast(pair, study.scale)
        fitted.append(value)
        slopes.append((np.eye(len(others))[:, pair] @ gradient).ravel())
    return (
        study.outcomes[others] - fitted,
        np.array(slopes),
        _of_contrasts(others, parts, study.ses),
    )


def linearised_levels(
    study: PublishedStudy,
    outcome: OutcomeType,
    seen: Floats | None,
    arms: Sequence[tuple[Floats, Floats]],
    coefficients: Floats,
) -> StudyEstimate:
    """As `PublishedArms` does, from each arm's people by their chances, and its shares' gradients.

    `seen` is arms by levels, or None for a trial that prints only odds ratios. A multinomial's
    score is that of its cells as Poisson counts.
    """
    fitted = np.maximum([people.mean(axis=0) for people, _ in arms], 1e-12)
    mapping = block_diag(*(gradients for _, gradients in arms))
    if seen is not None:
        residuals, covariance = (
            (seen - fitted).ravel(),
            np.diag((fitted / study.n[:, None]).ravel()),
        )
    else:
        over, sizes = np.tri(fitted.shape[1], fitted.shape[1] - 1, -1), study.n.astype(float)
        residuals, slopes, covariance = _printed_contrasts(
            study,
            lambda pair, scale: contrast_of_levels(
                fitted[pair] @ over, sizes[pair], outcome, scale
            ),
            1 / sizes,
        )
        mapping = slopes @ np.kron(np.eye(len(arms)), over.T) @ mapping
    return StudyEstimate(residuals + mapping @ coefficients.ravel(), covariance, mapping)


@dataclass(frozen=True)
class PublishedLevels:
    """One trial's patients at each level, or its odds ratios. Both are marginal over each arm."""

    study: PublishedStudy
    points: Floats
    outcome: OutcomeType
    extra: Floats
    """Each patient's share of the one whom a treatment gains, to keep the maximum finite."""

    def linearised(self, coefficients: Floats) -> StudyEstimate:
        study, extra, arms, seen = self.study, self.extra[:, None], [], None
        for people, own in zip(self.points, coefficients, strict=True):
            cuts, slopes = cut_points(own[people.shape[1] :])
            levels, density = chances((people @ own[: people.shape[1]])[:, None] + cuts)
            by_width = density.sum(axis=0)[:, None] * slopes
            of_above = np.hstack([density.T @ people, by_width]) / len(people)
            arms.append((levels, -np.diff(of_above, axis=0, prepend=0, append=0)))
        if (counts := study.level_counts) is not None:
            seen = (counts / study.n[:, None] + extra / counts.shape[1]) / (1 + extra)
        return linearised_levels(study, self.outcome, seen, arms, coefficients)


def _of_contrasts(others: Bools, parts: Floats, ses: Floats) -> Floats:
    """No table prints the shared arm's part of each variance, so the model supplies `parts`."""
    contrasts = np.eye(len(others))[others] - ~others
    return correlation_of((contrasts * parts) @ contrasts.T) * np.outer(ses[others], ses[others])
