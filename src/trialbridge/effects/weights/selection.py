"""Weights from a model of selection: the odds e/(1 − e), where e(x) = P(target | x).

These are inverse odds of sampling (Westreich et al., Am J Epidemiol 2017;186:1010).
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from trialbridge.core import FitError, Floats
from trialbridge.effects.comparison import SELECTION_RIDGE, Comparison, Setup
from trialbridge.learners.glm import BINOMIAL, logistic
from trialbridge.learners.smoother import learnt_penalty

LEAST_OVERLAP = 0.05
LEAST_PATIENCE = 70
LONG_STEPS: dict[str, Any] = {"rate": 0.15, "most_trees": 667}
"""For each imputation, whose own trees must be grown: reusing another's would understate the
variance between imputations. It reaches as far as the whole search, in longer steps."""


@dataclass(frozen=True)
class Weights:
    values: Floats
    ensemble: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """Why learners were left out of the ensemble."""
    means_only: bool = False
    """Whether a published study's SDs or medians were out of reach."""


def uniform(comparison: Comparison, setup: Setup) -> Weights:
    return Weights(np.ones(len(comparison.x)))


def by_logistic(comparison: Comparison, setup: Setup) -> Weights:
    """Every method that needs the target's rows starts here, so all fail without overlap."""
    if comparison.overlap < LEAST_OVERLAP:
        raise FitError("the trial and the target do not overlap")
    return Weights(np.exp(np.maximum(comparison.selection_scores[0], -300)))


def by_penalised_logistic(comparison: Comparison, setup: Setup) -> Weights:
    """Main terms, with curves and products under learnt penalties."""
    logistic_weights = by_logistic(comparison, setup)
    if not setup.conventions.flexible_models:
        return logistic_weights
    pairs, start = comparison.unbalanced_pairs, comparison.selection_model
    comparison = comparison.thinned
    z, group = comparison.flexible(pairs)
    if group.max() < 2:
        return logistic_weights
    member, weights = comparison.membership
    shrunk = np.maximum(group - 1, 0)
    least, start = (
        np.where(shrunk > 0, 0.1, SELECTION_RIDGE),
        np.pad(start, (0, len(group) - len(start))),
    )
    penalty = learnt_penalty(z, member, BINOMIAL, least, shrunk, weights, start)
    fit = logistic(z, member, weights, penalty=penalty, start=start, tolerance=1e-4)
    return Weights(np.exp(np.maximum(z[: len(comparison.x)] @ fit.coefficients, -300)))


def by_boosting(comparison: Comparison, setup: Setup) -> Weights:
    from trialbridge.learners.boosting import boosted_odds

    by_logistic(comparison, setup)
    comparison, shared = comparison.thinned, comparison.shared
    boost = partial(boosted_odds, comparison.x, comparison.target, comparison.target_weights)
    if not shared:
        return Weights(boost().odds)
    # Balance can dip again late. The first searches to the end, and the rest as far as any best.
    fit = boost(**LONG_STEPS, patience=shared.trees and max(shared.trees, LEAST_PATIENCE))
    shared.trees = max(shared.trees or 0, fit.trees)
    return Weights(fit.odds)


def capped(weights: Floats, percentile: int) -> Floats:
    """At `np.percentile`, which takes five times as long."""
    rank = (len(weights) - 1) * percentile / 100
    return np.minimum(weights, np.interp(rank, np.arange(len(weights)), np.sort(weights)))
