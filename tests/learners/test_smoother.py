import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.optimize import minimize

from trialbridge.core.errors import FitError
from trialbridge.learners.entropy import entropy_weights
from trialbridge.learners.glm import BINOMIAL, GAUSSIAN, logistic, with_intercept
from trialbridge.learners.matrices import independent_columns
from trialbridge.learners.smoother import backward_selection, learnt_penalty, smoother
from trialbridge.learners.splines import curvature_columns
from trialbridge.learners.superlearner import stack


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def test_logistic_agrees_with_statsmodels(rng):
    z, weights, offset = with_intercept(rng.normal(size=(200, 3))), *rng.uniform(0.2, 2, (2, 200))
    y = (rng.random(200) < 1 / (1 + np.exp(-z[:, 1]))).astype(float)
    expected = sm.GLM(y, z, sm.families.Binomial(), offset=offset, var_weights=weights).fit(
        tol=1e-13
    )
    fit = logistic(z, y, weights, offset=offset)
    assert fit.coefficients == approx(expected.params, abs=1e-8)
    assert np.linalg.inv(fit.information) == approx(expected.cov_params(), abs=1e-5)


def test_independent_columns_keeps_the_first_of_each_dependent_set(rng):
    a, b = rng.normal(size=(2, 30))
    z = np.column_stack([a, 2 * a, 0 * a, b, a - b])
    assert independent_columns(z.T @ z).tolist() == [0, 3]


@pytest.mark.parametrize(("kind", "tolerance"), [(GAUSSIAN, 1e-10), (BINOMIAL, 0.01)])
def test_held_out_predictions_are_those_of_refits(rng, kind, tolerance):
    z, weights = with_intercept(rng.normal(size=(80, 3))), rng.uniform(0.5, 2, 80)
    y, penalty = (z[:, 1] + rng.logistic(size=80) > 0).astype(float), np.full(4, 0.3)
    refits = [
        z[i] @ smoother(z, y, kind, penalty, weights * (np.arange(80) != i)).coefficients
        for i in range(80)
    ]
    expected = kind.mean(np.array(refits))
    assert smoother(z, y, kind, penalty, weights).held_out == approx(expected, abs=tolerance)


def test_the_learnt_penalty_is_the_ratio_of_variances(rng):
    z = rng.normal(size=(3000, 400))
    beta = rng.normal(size=400) * np.repeat([0.5, 0.1], 200)
    y = z @ beta + rng.normal(size=3000)
    penalty = learnt_penalty(z, y, GAUSSIAN, np.full(400, 1e-3), np.repeat([1, 2], 200))
    assert penalty[[0, -1]] == approx(1 / np.mean(beta.reshape(2, -1) ** 2, axis=1), rel=0.1)


def test_backward_selection_ends_where_aic_does(rng):
    z = with_intercept(rng.normal(size=(400, 6)))
    y = z @ [1, 0.5, 0, 0.2, 0, 0, 0.1] + rng.normal(size=400)
    columns = list(range(7))
    while True:
        smaller = [[c for c in columns if c != out] for out in columns[1:]]
        best = min([columns, *smaller], key=lambda kept: sm.OLS(y, z[:, kept]).fit().aic)
        if best == columns:
            break
        columns = best
    fit = smoother(z, y, GAUSSIAN, np.zeros(7))
    assert len(columns) < 7
    assert backward_selection(fit, y, GAUSSIAN, np.arange(7), np.ones(7, int)).tolist() == columns


def test_curvature_columns_have_equal_and_separate_roughness(rng):
    train = rng.gamma(3, size=300)
    grid = np.linspace(train.min() - 1, train.max() + 1, 20001)
    bends = np.diff(curvature_columns(grid, train), 2, axis=0)
    roughness = bends.T @ bends
    assert roughness / roughness[0, 0] == approx(np.eye(5), abs=1e-3)
    assert with_intercept(train).T @ curvature_columns(train, train) == approx(0, abs=1e-8)
    assert curvature_columns(grid, rng.integers(4, size=300) * 1.0).size == 0


def test_stacking_is_least_squares_on_the_simplex(rng):
    y = rng.normal(5, 1, 200)
    held_out = y[:, None] + rng.normal(size=(200, 4)) * [0.5, 0.7, 1, 9]
    expected = minimize(
        lambda a: np.mean((y - held_out @ a) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1},
        tol=1e-14,
    )
    assert stack(held_out, y) == approx(expected.x, abs=1e-5)


def test_entropy_weights_match_the_means_and_are_log_linear(rng):
    x, means = rng.normal(size=(100, 3)), np.array([0.8, -0.5, 0.1])
    weights = entropy_weights(x, means)
    assert weights @ x == approx(means, abs=1e-10)
    assert sm.OLS(np.log(weights), with_intercept(x)).fit().ssr == approx(0, abs=1e-16)


@pytest.mark.parametrize("means", [[9.0, 0.0], [0.8, 0.8]])
def test_entropy_refuses_means_outside_the_hull(rng, means):
    with pytest.raises(FitError, match="no weights can reach"):
        entropy_weights(rng.dirichlet([1, 1, 1], 100)[:, :2], np.array(means))


def test_knots_that_all_but_coincide_count_as_one():
    values = np.r_[np.zeros(10), np.geomspace(1e-14, 1e-9, 20), np.linspace(0.1, 1, 10)]
    columns = curvature_columns(values, values)
    assert columns.var(axis=0).sum() == pytest.approx(1)
