"""Covariates that a study never measured, supplied from the other studies' moments.

If x_m is missing and E(x_m | x_o) = a + Bx_o, the study's regression on x_o alone estimates the
intercept α + aᵀβ_m and the slopes β_o + Bᵀβ_m, in each arm. So it still informs the full model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.data.studies import Encoding
from trialbridge.learners.likelihood import Normal
from trialbridge.learners.matrices import pseudo_power
from trialbridge.network.points import Shape, as_covariates, correlation_of, integration_points


@dataclass(frozen=True)
class Measured:
    """A study's standardised terms."""

    n: int
    terms: Ints
    moments: Normal


def joint_moments(studies: Sequence[Measured], size: int) -> Normal:
    """The mean and within-study covariance of all terms.

    From the most widely measured on, each group of terms is regressed on the earlier ones in the
    studies that have it. When the studies' sets of terms are nested this is maximum likelihood.
    """
    groups: dict[tuple[int, ...], list[int]] = {}
    has = [set(study.terms.tolist()) for study in studies]
    for k in range(size):
        groups.setdefault(tuple(j for j, terms in enumerate(has) if k in terms), []).append(k)
    joint = Normal(np.zeros(size), np.zeros((size, size)))
    known: list[int] = []
    for donors in sorted(filter(None, groups), key=lambda donors: (-len(donors), donors)):
        new = groups[donors]
        shares = np.array([studies[j].n for j in donors]) / sum(studies[j].n for j in donors)
        parts = [_with_earlier(studies[j], joint, known, new) for j in donors]
        mean = shares @ [part.mean for part in parts]
        covariance = np.tensordot(shares, [part.covariance for part in parts], 1)
        slopes = covariance[np.ix_(new, known)] @ _inverse(covariance[np.ix_(known, known)])
        shared = slopes @ joint.covariance[np.ix_(known, known)]
        residual = covariance[np.ix_(new, new)] - slopes @ covariance[np.ix_(known, new)]
        joint.mean[new] = mean[new] + slopes @ (joint.mean[known] - mean[known])
        joint.covariance[np.ix_(new, known)] = shared
        joint.covariance[np.ix_(known, new)] = shared.T
        joint.covariance[np.ix_(new, new)] = residual + shared @ slopes.T
        known += new
    return joint


def _with_earlier(study: Measured, joint: Normal, known: list[int], new: list[int]) -> Normal:
    """A donor's moments, with any of the earlier terms that it lacks filled in."""
    so_far = {*known, *new}
    wanted = [k for k, term in enumerate(study.terms.tolist()) if term in so_far]
    moments = study.moments.mapped(np.eye(len(study.terms))[wanted])
    return complete(Measured(study.n, study.terms[wanted], moments), joint)[0]


def complete(study: Measured, joint: Normal) -> tuple[Normal, Floats]:
    """The study's moments on all terms, and the slopes of all terms on those that it has."""
    have = study.terms
    slopes = np.eye(len(joint.mean))[:, have]
    lacks = np.flatnonzero(~slopes.any(axis=1))
    if not len(lacks):
        return study.moments.mapped(slopes), slopes
    between = joint.covariance[np.ix_(lacks, have)]
    slopes[lacks] = between @ _inverse(joint.covariance[np.ix_(have, have)])
    filled = study.moments.mapped(slopes)
    filled.mean[lacks] += joint.mean[lacks] - slopes[lacks] @ joint.mean[have]
    block = np.ix_(lacks, lacks)
    filled.covariance[block] += joint.covariance[block] - slopes[lacks] @ between.T
    return filled, slopes


def over_arms(values: Floats) -> Floats:
    """A published trial's arms by terms. Its arms are alike, so they fill each other's gaps."""
    known = np.ma.masked_invalid(values)
    return np.where(np.isnan(values), known.mean(axis=0).filled(np.nan), values)


def people_of_table(
    means: Floats, sds: Floats, joint: Normal, centre: Floats, scale: Floats, encoding: Encoding
) -> Floats:
    """Standardised terms of people who stand for a published arm. What its table lacks is NaN.

    `joint` is standardised by `centre` and `scale`. Summaries hold no skewness, so none is used.
    """
    have = np.flatnonzero(~np.isnan(means))
    spread = np.where(np.isnan(sds), np.sqrt(np.diag(joint.covariance)), sds / scale)
    covariance = correlation_of(joint.covariance) * np.outer(spread, spread)
    printed = Normal(((means - centre) / scale)[have], covariance[np.ix_(have, have)])
    filled = complete(Measured(1, have, printed), joint)[0]
    sds = scale * np.sqrt(np.maximum(np.diag(filled.covariance), 0))
    means = centre + scale * filled.mean
    for j, covariate in enumerate(encoding.covariates):
        if covariate.levels is not None:  # A regression can give shares that are impossible.
            shares = np.maximum(means[encoding.owner == j], 0)
            means[encoding.owner == j] = shares / max(shares.sum(), 1)
    scores = as_covariates(encoding) * scale[:, None]
    indicators = np.compress(zero_or_one(centre, scale), encoding.terms)
    shape = Shape(
        correlation_of(scores.T @ joint.covariance @ scores),
        np.zeros(len(encoding.covariates)),
        {name: (0.0, 1.0) for name in encoding.names if name in indicators},
    )
    return (encoding.design(integration_points(means, sds, encoding, shape)) - centre) / scale


def zero_or_one(means: Floats, sds: Floats) -> Bools:
    """Which terms have the variance of an indicator."""
    return np.isclose(sds**2, means * (1 - means), atol=0)


def _inverse(covariance: Floats) -> Floats:
    """A pseudo-inverse, since terms may be constant or collinear within the donors."""
    return pseudo_power(covariance, -1, atol=1e-8)
