"""The sampler against distributions that can be worked out exactly."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy import stats

from trialbridge.learners.bart.sampler import Prior, sample
from trialbridge.learners.bart.trees import DEPTH, points, stumps

CERTAIN = 1e14  # Degrees of freedom that hold σ fixed


def run(forest, trial, bins, leaf_variance, variance, sweeps, rng, binary=False):
    """The trace, and the mean fits, with the trial's own rows as the target."""
    size = bins.shape[1]
    target, rows = (points(bins[:-1], np.full(size, 1 / size)) for _ in range(2))
    prior = Prior(binary, leaf_variance, CERTAIN * variance)
    trace, chi_squares = np.zeros((sweeps, 3)), np.full(sweeps, CERTAIN)
    sample(forest, trial, target, rows, prior, variance, chi_squares, 0, 1, rng, trace)
    return trace, rows.sums / sweeps


def enumerate_trees(bins, cuts, y, leaf_variance, variance):
    """One tree's posterior, over all trees: P(number of leaves) and each row's mean fit."""

    @cache
    def below(box, depth):
        inside = np.all([(a <= v) & (v <= b) for v, (a, b) in zip(bins, box, strict=True)], axis=0)
        mass, fits, n = np.zeros(33), np.zeros(len(y)), inside.sum()
        if n == 0:
            return mass, fits
        split = 0.95 / (1 + depth) ** 2 if depth < DEPTH else 0
        covariance = variance * np.eye(n) + leaf_variance
        mass[1] = (1 - split) * stats.multivariate_normal.pdf(y[inside], cov=covariance)
        fits[inside] = mass[1] * leaf_variance * np.linalg.solve(covariance, y[inside]).sum()
        for j, (low, high) in enumerate(box if split else ()):
            for cut in range(low, high):
                (left, left_fits), (right, right_fits) = (
                    below((*box[:j], side, *box[j + 1 :]), depth + 1)
                    for side in [(low, cut), (cut + 1, high)]
                )
                chance = split / len(box) / (high - low)
                mass += chance * np.convolve(left, right)[:33]
                fits += chance * (left_fits * right.sum() + right_fits * left.sum())
        return mass, fits

    mass, fits = below(((0, cuts),) * len(bins), 0)
    return mass / mass.sum(), fits / mass.sum()


def fit_of_sizes(leaves, chances):
    """The p-value of the trees' sizes, with the rare large ones taken together."""
    expected = chances[1:] * len(leaves)
    last = np.flatnonzero(expected > 20)[-1]
    sizes = np.bincount(np.minimum(np.bitwise_count(leaves) - 1, last), minlength=last + 1)
    return stats.chisquare(sizes, [*expected[:last], expected[last:].sum()]).pvalue


def test_tree_sizes_follow_the_prior_when_the_likelihood_is_flat():
    bins = np.array(list(product(range(4), range(4), [0, 3])), np.uint8).T
    y = np.zeros(bins.shape[1])
    forest, trial = stumps(bins, y, trees=40_000, cuts=3)
    run(forest, trial, bins, 1e-14, 1.0, 100, np.random.default_rng(0))
    assert fit_of_sizes(forest.leaves, enumerate_trees(bins, 3, y, 1e-14, 1.0)[0]) > 0.001


@pytest.mark.parametrize(("variance", "deep", "precision"), [(0.25, 0.2, 0.03), (0.5, 0.05, 0.002)])
def test_one_tree_samples_its_exact_posterior(variance, deep, precision):
    """With less noise the tree is deeper, but its root lasts for thousands of sweeps."""
    rng = np.random.default_rng(1)
    # Unequal cells, and a bin with no row, so that some cuts leave a leaf empty.
    bins = np.array([[0, 0, 1, 1, 1, 3, 3, 4, 4, 4], [0, 4, 0, 4, 4, 0, 4, 0, 0, 4]], np.uint8)
    y = np.array([-1.5, 0.2, 0.3, 1.9, 1.2, -0.8, -1.1, 1.4, 0.7, -0.4])
    chances, fits = enumerate_trees(bins, 4, y, 1.0, variance)
    assert chances[5:].sum() > deep  # Deep enough to try every term of the ratios

    forest, trial = stumps(bins, y, trees=1, cuts=4)
    leaves, found = [], []
    for _ in range(3000):
        at_rows = run(forest, trial, bins, 1.0, variance, 2000, rng)[1]
        leaves.append(forest.leaves[0])
        found.append(at_rows[np.arange(10), bins[1] // 4])
    assert fit_of_sizes(np.array(leaves), chances) > 0.001
    error = stats.sem(np.reshape(found, (50, -1, 10)).mean(axis=1))
    assert error.max() < precision
    assert (np.abs(np.mean(found, axis=0) - fits) < 4 * error).all()


@pytest.mark.parametrize("events", [0, 3, 11])
def test_probit_without_a_split_matches_quadrature(events):
    bins, y = np.zeros((1, 12), np.uint8), (np.arange(12) < events).astype(float)
    forest, trial = stumps(bins, y, trees=3)
    trace, _ = run(forest, trial, bins, 0.75, 1.0, 200_000, np.random.default_rng(2), binary=True)
    f = np.linspace(-9, 9, 4001)
    risk = stats.norm.cdf(f)
    posterior = stats.norm.pdf(f, scale=1.5) * stats.binom.pmf(events, 12, risk)
    for power in 1, 2:
        batches = (trace[:, 0] ** power).reshape(100, -1).mean(axis=1)
        exact = np.average(risk**power, weights=posterior)
        assert batches.mean() == pytest.approx(exact, abs=4 * stats.sem(batches))


def test_residuals_and_shares_stay_true_in_trees_of_the_greatest_depth():
    rng = np.random.default_rng(3)
    bins = np.vstack([rng.integers(0, 101, (3, 1000)), 100 * rng.integers(0, 2, 1000)])
    y = np.sin(bins[0] / 9) * bins[1] / 50 + bins[2] * bins[3] / 5000
    forest, trial = stumps(bins, y, trees=3)
    run(forest, trial, bins, 1.0, 1e-3, 20_000, rng)
    trace, fits = run(forest, trial, bins, 1.0, 1e-3, 1, rng)
    assert (forest.leaves >> 2**DEPTH - 1).all()
    assert (forest.leaves > 0).all()
    assert trial.residuals[:1000] == pytest.approx(
        y - fits[np.arange(1000), bins[3] // 100], abs=1e-3
    )
    assert trace[0, :2] == pytest.approx(fits.mean(axis=0), abs=1e-5)
