"""Every arm's patients, and the target's people, on all of the network's columns.

What a study did not measure or had no room for, and what a table does not print, is filled in
from the studies that have it, and from integration points with the study's means and SDs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import Floats, InputError, Ints, listing
from trialbridge.core.arrays import moments
from trialbridge.data.studies import PublishedStudy
from trialbridge.effects.features import feature_names, feature_owners, features, from_terms
from trialbridge.effects.network.basis import PRODUCTS, SPLINES, Basis
from trialbridge.effects.summary import StudyMoments, TrialSummary
from trialbridge.effects.target import TargetSummary
from trialbridge.learners.glm import with_intercept
from trialbridge.learners.likelihood import Normal, mixture
from trialbridge.network.borrowing import Measured, complete, joint_moments, over_arms
from trialbridge.network.points import Shape, as_covariates, correlation_of

SPLINE_WEIGHT = 0.4
"""Over part of the range, a spline can pass for a square. On equal terms the two would share a
curve, and flatten it beyond the trials' patients."""


@dataclass(frozen=True)
class Populations:
    """All are of (1, columns), which are scaled by their SDs over the trials and the target."""

    lifts: list[Floats]
    """For each study with rows, from (1, the columns that it gave) to all."""
    published: list[Floats]
    """For each published study: arms by points by columns."""
    target: Floats
    """Points by columns."""
    scale: Floats
    in_trials: Floats
    """The features' covariance within the trials, in their own units."""
    shape: Shape
    """The target's."""

    def within(
        self, basis: Basis, target: TargetSummary, covariate: str, value: float
    ) -> "Populations":
        """With a target of one level's people. Their means follow from those of the products."""
        encoding, lines = basis.encoding, len(basis.centre)
        j = encoding.names.index(covariate)
        own = feature_owners(encoding) == j
        level = features(
            np.full((1, len(encoding.names)), value) * np.eye(1, len(encoding.names), j), encoding
        )[0]
        centred = self.target[:, 1 : lines + 1] * self.scale[1 : lines + 1]
        gaps = np.abs(centred[:, own] - (level - basis.centre)[own]).max(axis=1)
        members = centred[gaps <= gaps.min() + 1e-6]
        means = np.where(own, level, basis.centre + basis.scale * members.mean(axis=0))
        marker = np.flatnonzero(own)[level[own].argmax()]
        step = level[marker] - basis.centre[marker]
        share = target.categories[covariate][1][target.categories[covariate][0] == value][0]
        for name, pair in zip(
            np.compress(basis.tier == PRODUCTS, basis.names), basis.pairs, strict=True
        ):
            if target.columns and marker in pair and step and share < 1:
                other = pair.sum() - marker
                means[other] = basis.centre[other] + basis.scale[other] * target.columns[name] * (
                    1 - share
                ) / (share * step)
        variances = basis.sds**2 - share / max(1 - share, 1e-9) * (means - basis.centre) ** 2
        people = basis.people(means, np.sqrt(np.maximum(variances, 0)), self.shape)
        return replace(self, target=with_intercept(people) / self.scale)


def populations(
    basis: Basis,
    summaries: Sequence[TrialSummary],
    moments: Sequence[StudyMoments],
    published: Sequence[PublishedStudy],
    target: TargetSummary,
) -> Populations:
    position, lines = {name: k for k, name in enumerate(basis.names)}, len(basis.centre)
    if unknown := [name for own in moments for name in own.columns if name not in position]:
        raise InputError(f"A summary has the column {listing(unknown)}, which this target lacks.")
    places = [np.array([position[name] for name in own.columns], int) for own in moments]
    overall = [_over_arms(own) for own in moments]
    measured = [
        Measured(
            sum(arm.n for arm in own.arms),
            kept[kept < lines],
            whole.mapped(np.eye(len(kept))[kept < lines]),
        )
        for own, kept, whole in zip(moments, places, overall, strict=True)
    ]
    tables = [_printed(study, basis) for study in published]
    like_target = Normal(np.zeros(lines), np.diag((basis.sds / basis.scale) ** 2))
    # Tables have no covariances, so they lend only where no study has rows.
    donors = measured or [
        *(arm for arms in tables for arm in arms),
        Measured(1, np.arange(lines), like_target),
    ]
    joint = joint_moments(donors, lines)
    in_trials = joint.covariance * np.outer(basis.scale, basis.scale)
    shape = _shape(basis, summaries, moments, target, in_trials)

    def people(study: Measured) -> Floats:
        filled = complete(study, joint)[0]
        sds = np.sqrt(np.maximum(np.diag(filled.covariance), 0))
        return basis.people(basis.centre + basis.scale * filled.mean, basis.scale * sds, shape)

    lifts = [
        np.eye(len(position) + 1)[:, np.r_[0, kept + 1]]
        if len(kept) == len(position)
        else _lift(people(study), kept)
        for study, kept in zip(measured, places, strict=True)
    ]
    points = [np.array([with_intercept(people(arm)) for arm in arms]) for arms in tables]
    shape_of_target = _target_shape(basis, target, shape)
    in_target = with_intercept(_target_people(basis, target, shape_of_target))

    parts = [
        Normal(np.r_[1, whole.mean], np.pad(whole.covariance, (1, 0))).mapped(lift)
        for whole, lift in zip(overall, lifts, strict=True)
    ]
    parts += [Normal(*_moments(np.vstack(list(own)))) for own in points]
    variances = (np.diag(mixture(parts).covariance) + in_target.var(axis=0)) / 2
    gaps = (mixture(parts).mean - in_target.mean(axis=0)) ** 2
    scale = np.sqrt(np.where(variances > 1e-20, variances, np.where(gaps > 1e-20, gaps, 1)))
    scale[1:][basis.tier == SPLINES] /= SPLINE_WEIGHT
    lifts = [lift / scale[:, None] for lift in lifts]
    return Populations(
        lifts, [own / scale for own in points], in_target / scale, scale, in_trials, shape_of_target
    )


def _moments(people: Floats) -> tuple[Floats, Floats]:
    return moments(people, np.ones(len(people)))


def _over_arms(study: StudyMoments) -> Normal:
    sizes = np.array([arm.n for arm in study.arms])
    arms = [Normal(arm.means[:-1], arm.covariance[:-1, :-1]) for arm in study.arms]
    return mixture(arms, sizes / sizes.sum())


def _printed(study: PublishedStudy, basis: Basis) -> list[Measured]:
    """Each arm's lines. What one arm does not report is taken from the others."""
    encoding, arms = basis.encoding, []
    means, sds = from_terms(over_arms(study.means), encoding), over_arms(study.sds)
    variances = means * (1 - means)
    variances[:, np.isin(feature_names(encoding), encoding.terms)] = sds**2
    for n, mean, variance in zip(study.n, means, variances, strict=True):
        known = np.flatnonzero(~np.isnan(mean + variance))
        scale = basis.scale[known]
        own = Normal((mean - basis.centre)[known] / scale, np.diag(variance[known] / scale**2))
        arms.append(Measured(int(n), known, own))
    return arms


def _shape(
    basis: Basis,
    summaries: Sequence[TrialSummary],
    moments: Sequence[StudyMoments],
    target: TargetSummary,
    in_trials: Floats,
) -> Shape:
    encoding, skews, two_values = basis.encoding, [], {}
    descriptions = [*(summary.description for summary in summaries), target.description]
    described = [c for one in descriptions for c in one.covariates]
    for j, name in enumerate(encoding.names):
        known = [
            (own.skewness[name], sum(arm.n for arm in own.arms))
            for own in moments
            if name in own.skewness
        ]
        skews.append(
            np.average([skew for skew, _ in known], weights=[n for _, n in known]) if known else 0.0
        )
        if encoding.covariates[j].levels is None and name in target.categories:
            values = {*target.categories[name][0].tolist()}
            values |= {value for c in described if c.name == name for value in c.values or ()}
            continuous = any(c.name == name and c.quantiles for c in described)
            if not continuous and len(values := {0.0, 1.0} if values <= {0, 1} else values) == 2:
                two_values[name] = min(values), max(values)
    scores = np.zeros((len(in_trials), len(encoding.covariates)))
    scores[np.isin(feature_names(encoding), encoding.terms)] = as_covariates(encoding)
    return Shape(correlation_of(scores.T @ in_trials @ scores), np.array(skews), two_values)


def _lift(people: Floats, kept: Ints) -> Floats:
    """The regression of (1, every column) on (1, the kept ones), over these people."""
    means, covariance = _moments(people)
    slopes = covariance[:, kept] @ np.linalg.pinv(covariance[np.ix_(kept, kept)], 1e-9, True)
    slopes[kept] = np.eye(len(kept))
    return np.vstack(
        [np.eye(1, len(kept) + 1), np.column_stack([means - slopes @ means[kept], slopes])]
    )


def _target_shape(basis: Basis, target: TargetSummary, shape: Shape) -> Shape:
    names = basis.encoding.names
    if target.skewness is not None and target.correlations is not None:
        correlation = np.array([[target.correlations[a][b] for b in names] for a in names])
        shape = replace(
            shape, correlation=correlation, skewness=np.array([target.skewness[k] for k in names])
        )
    return shape


def _target_people(basis: Basis, target: TargetSummary, shape: Shape) -> Floats:
    people = basis.people(basis.centre, basis.sds, shape)
    if target.columns is None:
        return people
    return people - people.mean(axis=0) + [target.columns[name] for name in basis.names]
