"""Entropy weights, which match moments and so need none of the target's rows.

When the target is a published study they are those of matching-adjusted indirect comparison
(Signorovitch et al., Pharmacoeconomics 2010;28:935), and match its SDs and medians too.
"""

from contextlib import suppress

import numpy as np

from trialbridge.core import FitError, Floats
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.weights.selection import Weights
from trialbridge.learners.entropy import entropy_weights


def by_entropy(comparison: Comparison, setup: Setup) -> Weights:
    x, means, matching = comparison.x, _reachable_means(comparison), comparison.matching
    if matching is None:
        return Weights(entropy_weights(x, means))
    if not matching.columns.any():
        return Weights(np.full(len(x), 1 / len(x)))
    further = []
    for j in np.flatnonzero(matching.columns & comparison.lines):
        values, median = x[:, j], matching.medians[j]
        if len(np.unique(values)) < 3:
            continue
        if np.isfinite(median):
            further.append(np.sign((values - median).round(6)))
        if matching.estimated[j]:
            # Half below the median is a step, which alone closes only 64% of a normal shift. So
            # the mean is kept as far from the median as it is in the trial.
            means[j] = median + values.mean() - np.median(values)
        elif comparison.sds[j] > 0:
            further.append(((values - means[j]) / comparison.sds[j]) ** 2 - 1)
    gaps = (x - means)[:, matching.columns]
    if further:
        with suppress(FitError):
            return Weights(_centring(np.column_stack([gaps, *further])))
    return Weights(_centring(gaps), means_only=bool(further))


def _centring(gaps: Floats) -> Floats:
    return entropy_weights(gaps, np.zeros(gaps.shape[1]))


def _reachable_means(comparison: Comparison) -> Floats:
    """A rare category that the trial lacks cannot be matched; its share goes to the others."""
    x, means = comparison.x, comparison.means.copy()
    low = x.min(axis=0)
    lacking = comparison.discrete & (low == x.max(axis=0))
    for covariate in np.unique(comparison.owner[lacking]):
        columns = comparison.owner == covariate
        present = columns & ~lacking
        shares = means[present] - low[present]
        if shares.sum() > 0:
            means[present] = low[present] + 2 * shares / shares.sum()
    means[lacking] = low[lacking]
    return means
