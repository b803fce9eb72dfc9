"""The array-level parts against closed forms and brute force."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.stats import qmc

from trialbridge.core.errors import FitError
from trialbridge.learners.glm import BINOMIAL, GAUSSIAN
from trialbridge.learners.lasso import bayesian_lasso
from trialbridge.learners.likelihood import Normal, design_squares
from trialbridge.learners.logistic_likelihood import logistic_likelihoods
from trialbridge.learners.smoother import learnt_penalty
from trialbridge.network.allowances.own_splines import Design, Inverse, learnt_penalties
from trialbridge.network.borrowing import Measured, complete, joint_moments
from trialbridge.network.points import sobol
from trialbridge.outcomes.measures import c_for_benefit, concordance
from trialbridge.pooling.estimates import Heterogeneity, StudyEstimate
from trialbridge.pooling.multivariate import pool_network
from trialbridge.pooling.quadrature import nodes


@pytest.mark.parametrize("estimate", [0.0, 0.15, 1.0])
def test_one_lasso_coefficient_matches_numerical_integration(estimate):
    gamma = np.linspace(-1.5, 2.5, 8000)[:, None]
    log_b = np.linspace(np.log(1e-5), np.log(5), 600)
    density = np.exp(-50 * (gamma - estimate) ** 2 - np.abs(gamma) / np.exp(log_b)).sum(axis=1)
    mean = np.average(gamma[:, 0], weights=density)
    sd = np.sqrt(np.average((gamma[:, 0] - mean) ** 2, weights=density))
    rng = np.random.default_rng(0)
    found = bayesian_lasso(np.array([estimate]), np.array([[100.0]]), None, 50, rng, draws=10_000)
    assert found.mean[0] == pytest.approx(mean, abs=0.02 * sd)
    assert np.sqrt(found.covariance[0, 0]) == pytest.approx(sd, rel=0.02)


@pytest.mark.parametrize(("studies", "spread"), [(1, 0), (3, 0.0), (4, 0.3), (60, 0.2), (5, 4.0)])
def test_a_random_effect_matches_a_dense_grid(studies, spread):
    rng = np.random.default_rng(studies)
    variances = rng.uniform(0.001, 0.02, studies)
    y = rng.normal(1, np.sqrt(variances + spread**2))
    tau = np.linspace(0, 4, 40_001)[:, None]
    w = 1 / (variances + tau**2)
    mean, variance = (w * y).sum(1) / w.sum(1), 1 / w.sum(1)
    log = (
        (np.log(w) - w * (y - mean[:, None]) ** 2).sum(1)
        + np.log(variance)
        - (tau[:, 0] / 0.15) ** 2
    )
    weights = np.exp((log - log.max()) / 2)
    centre = np.average(mean, weights=weights)
    sd = np.sqrt(np.average(variance + (mean - centre) ** 2, weights=weights))

    evidence = [
        StudyEstimate(np.array([a]), np.array([[v]]), np.eye(1))
        for a, v in zip(y, variances, strict=True)
    ]
    random = Heterogeneity(np.array([0.15]), np.ones((studies, 1, 1)), np.array([0]))
    found = pool_network(evidence, random).theta
    assert found.mean[0] == pytest.approx(centre, abs=0.002 * sd)
    assert np.sqrt(found.covariance[0, 0]) == pytest.approx(sd, rel=0.003)


def test_quadrature_finds_peaks_that_are_narrow_or_far_out():
    counts, rms = np.array([0, 3, 2400, 40, 200]), np.array([1.0, 0.05, 0.4, 8.0, 0.0])

    def each(tau):
        variance = tau**2 + 1e-3
        return -counts / 2 * (np.log(variance) + rms**2 / variance)

    tau, log_weights = nodes(lambda tau: each(tau).sum(axis=1), np.ones(5))
    log_weights += each(tau).sum(axis=1)
    weights = np.exp(log_weights - log_weights.max())
    grid = np.linspace(0, 15, 150_001)[:, None]
    exact = np.exp((log := each(grid) - grid**2 / 2) - log.max(axis=0))
    assert weights.sum() ** 2 / (weights**2).sum() > 120
    assert_allclose(weights @ tau / weights.sum(), (exact * grid).sum(0) / exact.sum(0), rtol=0.03)


def test_the_fallback_prior_acts_only_where_the_studies_are_silent():
    study = StudyEstimate(
        np.array([3.0, 2.0]), np.diag([0.1, 0.2]), np.array([[1.0, 0, 0], [0, 1, 1]])
    )
    pooled = pool_network([study], fallback=np.array([0.0, 1, 3]))
    assert pooled.unidentified == 1
    assert_allclose(pooled.theta.mean, [3, 1.5, 0.5])
    assert_allclose(pooled.theta.mapped(study.mapping).covariance, study.covariance, atol=1e-12)
    with pytest.raises(FitError):
        pool_network([study])


def quadratic(x, y):
    z = np.column_stack([np.ones(len(y)), x])
    return logistic_likelihoods([(z, y)], design_squares([z.T @ z]))[0]


def test_a_large_study_s_quadratic_is_that_of_maximum_likelihood():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 3))
    y = (x @ [1.5, -0.5, 0] - 2 + rng.logistic(size=len(x)) > 0) * 1.0
    expected, found = sm.Logit(y, sm.add_constant(x)).fit(disp=0), quadratic(x, y).posterior()[0]
    assert np.all(np.abs(found.mean - expected.params) < 0.05 * expected.bse)
    assert_allclose(np.sqrt(np.diag(found.covariance)), expected.bse, rtol=0.002)


def test_a_separated_study_has_a_finite_quadratic_that_points_the_right_way():
    x = np.random.default_rng(0).normal(size=(40, 2))
    found = quadratic(x, (x[:, 0] > 0.3) * 1.0).posterior()[0]
    assert 2 * np.sqrt(found.covariance[1, 1]) < found.mean[1] < 20


def test_many_small_logistic_studies_pool_to_the_fit_of_all_their_rows():
    rng, slopes = np.random.default_rng(0), np.r_[0.8, 0.3, 0.3, np.zeros(7)]
    x = rng.normal(size=(150, 80, 10))
    y = (x @ slopes - 1.5 + rng.logistic(size=x.shape[:2]) > 0) * 1.0
    parts = [quadratic(*study).posterior()[0] for study in zip(x, y, strict=True)]
    pooled = pool_network([StudyEstimate(p.mean, p.covariance, np.eye(11)) for p in parts]).theta
    together = sm.Logit(y.ravel(), sm.add_constant(x.reshape(-1, 10))).fit(disp=0)
    assert_allclose(pooled.mean, together.params, atol=0.06)
    assert_allclose(np.sqrt(np.diag(pooled.covariance)), together.bse, rtol=0.1)


def test_the_auc_is_the_mann_whitney_statistic():
    rng = np.random.default_rng(0)
    y = (rng.random(200) < 0.3).astype(float)
    score = np.round(y + rng.normal(size=200))
    u = stats.mannwhitneyu(score[y == 1], score[y == 0]).statistic
    assert concordance(score, y).value == pytest.approx(u / y.sum() / (1 - y).sum())
    assert concordance(score, np.zeros(200)) is None


def test_the_c_statistic_for_benefit_by_hand():
    # The pairs' observed effects are -1, +1, 0 and +1: of five comparisons, four agree.
    effect, rng = np.array([-0.3, -0.1, 0.1, 0.3]), np.random.default_rng(0)
    control, treated = np.array([1.0, 0, 1, 0]), np.array([0.0, 1, 1, 1])
    both = np.r_[effect, effect[::-1]], np.r_[control, treated[::-1]]
    assert c_for_benefit(*both, (np.arange(4), np.arange(4, 8)), rng).value == 0.8


def test_borrowing_recovers_the_moments_that_a_study_lacks():
    covariance = np.array([[1, 0.5, 0.3], [0.5, 1, 0.6], [0.3, 0.6, 1]])

    def study(terms, shift):  # Selected on the first term, which moves the others with it.
        moments = Normal((shift * covariance[0])[terms], covariance[np.ix_(terms, terms)])
        return Measured(100, np.array(terms), moments)

    studies = [study([0, 1, 2], 0.0), study([1, 0], 1.0), study([0], -2.0)]
    joint = joint_moments(studies, 3)
    for one, shift in zip(studies, (0, 1, -2), strict=True):
        found = complete(one, joint)[0]
        assert_allclose(found.mean, shift * covariance[0], atol=1e-12)
        assert_allclose(found.covariance, covariance, atol=1e-12)


@pytest.mark.parametrize("family", [GAUSSIAN, BINOMIAL])
@pytest.mark.parametrize("splines", [0, 3])
def test_arms_taken_out_one_at_a_time_match_the_whole_regression(family, splines):
    rng, shared = np.random.default_rng(4), 5 + splines
    places = [np.delete(np.arange(shared), lacks) for lacks in ([1, 2], [2], [1])]
    rows = [rng.normal(size=(n, len(p))) for n, p in zip((50, 9, 70), places, strict=True)]
    design = Design(rows, places, shared, splines)
    whole = np.vstack(design.times(np.eye(shared + 3 * splines)))
    y = 1.0 * (whole @ rng.normal(size=whole.shape[1]) + rng.logistic(size=len(whole)) > 0)
    group = np.r_[0, 0, 0, 3, 3, [2] * splines, [1] * 3 * splines].astype(int)
    least = np.full(len(group), 0.1)
    penalty = learnt_penalties(design, np.split(y, [50, 59]), family, least, group)
    np.testing.assert_allclose(penalty, learnt_penalty(whole, y, family, least, group), rtol=1e-8)
    inverse = Inverse(design, design.squares([np.ones(len(x)) for x in rows]), penalty)
    hat = whole @ np.linalg.solve(whole.T @ whole + np.diag(penalty), whole.T)
    np.testing.assert_allclose(inverse.leverages(1), np.diag(hat)[50:59])


def test_the_table_of_sobol_points_is_scipys():
    for dimensions in range(1, 18):
        assert np.array_equal(
            sobol(dimensions, 256), qmc.Sobol(dimensions, scramble=False).random(256)
        )
