"""Pooling with published trials, whose likelihoods must be linearised."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trialbridge.core import Bools, FitError, Floats
from trialbridge.data.studies import PublishedStudy
from trialbridge.learners.by_arm.cumulative_logit import without_covariates
from trialbridge.learners.matrices import solve
from trialbridge.learners.survival.follow_up import INTERVALS
from trialbridge.network.hierarchical.layout import Layout
from trialbridge.network.studies import FREE_SD, Network
from trialbridge.pooling.estimates import StudyEstimate
from trialbridge.pooling.multivariate import PooledNetwork

MOST_STEPS = 25
# In log odds, per SD for slopes. From too low a risk, an unchecked step overshoots without bound.
LONGEST_STEP = 1.5
# A linearisation that is this far out errs by about the square of it.
AT_REST = 0.02


def with_published(
    network: Network,
    layout: Layout,
    loadings: Floats,
    studies: list[StudyEstimate],
    pool: Callable[[list[StudyEstimate]], PooledNetwork],
) -> PooledNetwork:
    """Fisher scoring: each published trial is linearised at its own coefficients, until they rest.

    The start depends on the data alone, so that sites and a single run take the same steps.
    """
    outcome, unit = network.options.outcome_type, network.outcome_scale
    origin = network.outcome_centre * np.eye(1, network.width)
    maps = [
        unit * np.kron(network.by_arm(study.arms), np.eye(network.width)) @ layout.in_trial
        for study in network.published
    ]
    points = [_start(network, study) for study in network.published]
    baseline = np.flatnonzero(layout.padded(network.shapes | (np.arange(network.size) == 0)))
    sds = _assumed_sds(network, np.zeros(network.size))
    lengths = np.zeros(len(points))
    for _ in range(MOST_STEPS):
        printed, free = [], []
        for k, (at, matrix) in enumerate(zip(points, maps, strict=True)):
            near = network.printed[k].linearised(at)
            estimate = near.estimate - near.mapping @ np.broadcast_to(origin, at.shape).ravel()
            mapping = near.mapping @ matrix
            # A contrast shows no baseline, so it has that of a typical trial.
            free.append(mapping[:, baseline] * (0 if network.published[k].scale else FREE_SD))
            covariance = near.covariance + free[k] @ free[k].T
            printed.append(StudyEstimate(estimate, covariance, mapping))
        if len(sds):
            picked = np.eye(len(layout.assumed))[layout.assumed]
            printed.append(StudyEstimate(np.zeros(len(sds)), np.diag(sds**2), picked))
        try:
            pooled = pool([*studies, *printed])
        except FitError:
            if not lengths.any():
                raise
            break
        for k, (at, matrix) in enumerate(zip(points, maps, strict=True)):
            j = len(studies) + k
            own = pooled.theta.mean + loadings[j] @ pooled.effects[j]
            residual = printed[k].estimate - printed[k].mapping @ own
            own[baseline] += FREE_SD * free[k].T @ solve(printed[k].covariance, residual)
            step = (matrix @ own).reshape(at.shape) + origin - at
            lengths[k] = 0 if outcome.exact_quadratic else np.linalg.norm(step, axis=1).max()
            at += step * LONGEST_STEP / max(lengths[k], LONGEST_STEP)
        before, sds = sds, _assumed_sds(network, layout.to_theta @ pooled.theta.mean)
        if lengths.max() < AT_REST and np.allclose(sds, before, rtol=AT_REST, atol=0):
            unseen = int(unseen_slopes(network).sum())
            return replace(pooled, unidentified=max(pooled.unidentified, unseen))
    raise FitError(
        f"the published trial '{network.published[lengths.argmax()].name}' reports what the "
        "other studies make impossible; check its figures, or give its arms' own outcomes"
    )


def _start(network: Network, study: PublishedStudy) -> Floats:
    """Coefficients with no slopes, at each arm's outcome drawn a little towards the others'."""
    stages, outcome = network.stages.values(), network.options.outcome_type
    if outcome.levels:
        counts = np.sum([np.array(s.level_counts) for s in stages], axis=0)
        printed = counts if study.level_counts is None else study.level_counts
        arms = map(without_covariates, np.broadcast_to(printed, (len(study.n), len(counts))))
        return np.array([np.r_[first, 0 * network.centre, widths] for first, widths in arms])
    each = [s.outcome_mean / (s.mean_exposure or 1) for s in stages]
    overall = float(network.shares(network.stages) @ each)
    if outcome.per_exposure and not overall:
        overall = 0.5 / sum(s.n * (s.mean_exposure or 1) for s in stages)
    means, family = np.full(len(study.n), overall), outcome.family
    if study.scale is None:
        means = (study.n * study.outcomes + overall) / (study.n + 1)
    if study.curves:
        means = means * study.n / [curve.time.sum() + 1 for curve in study.curves]
    elif network.shape_terms:
        means = means / INTERVALS
    return np.outer(family.link(family.inside(means)), np.eye(1, network.width))


def _assumed_sds(network: Network, theta: Floats) -> Floats:
    """Each modifier's SD over the classes with rows, but at least the scale of τ₅'s prior."""
    classes, assumed = network.classes, network.assumed
    slopes = network.by_arm(network.treatments) @ theta.reshape(-1, network.width)
    seen = slopes[~assumed][np.unique(classes[~assumed], return_index=True)[1]]
    spread = seen[:, network.modifying].std(axis=0, ddof=int(len(seen) > 1))
    sds = np.maximum(spread, network.options.priors.interactions)
    return np.tile(sds, len(np.unique(classes[assumed])))


def unseen_slopes(network: Network) -> Bools:
    """Those of which the rows say nothing. Published tables are too weak to hold one alone."""
    mappings = np.vstack([network.estimate(name, "plain").mapping for name in network.stages])
    return network.slopes & (np.abs(mappings).max(axis=0) < 1e-8)
