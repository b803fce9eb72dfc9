"""TMLE against its estimating equations, solved and sandwiched by `delicatessen`."""

import numpy as np
import pandas as pd
import pytest
from delicatessen import MEstimator
from scipy.special import expit

import trialbridge as tb
from trialbridge.effects.estimators import outcome_model
from trialbridge.effects.methods import WEIGHTS
from trialbridge.effects.weights.selection import by_logistic


def simulated(binary, n=3000, m=2000):
    """The outcome's model has no interaction, so it is wrong, and the targeting step matters."""
    rng = np.random.default_rng(11)
    x = np.vstack([rng.normal(0, 1, (n, 2)), rng.normal([0.5, -0.3], 1, (m, 2))])
    arm = (rng.random(n + m) < 0.6) * 1.0
    eta = -0.5 + x @ [0.8, 0.4] + arm * (0.5 + 0.8 * x[:, 0])
    y = (rng.random(n + m) < expit(eta)) * 1.0 if binary else eta + rng.normal(size=n + m)
    return x, arm, y, np.arange(n + m) >= n


def reference(x, arm, y, in_target, binary):
    """The difference and its SE, with the weights taken as given and as estimated."""
    mean, trial = expit if binary else np.asarray, 1.0 * ~in_target
    f = np.column_stack([np.ones(len(x)), x])

    def selection(theta):
        return f.T * (in_target - expit(f @ theta))

    def rest(theta, weights):
        beta, delta, epsilon, psi = theta[:3], theta[3], theta[4:6], theta[6:]
        rows = [*np.column_stack([f, arm]).T * trial * (y - mean(f @ beta + delta * arm))]
        for a in (0, 1):
            targeted = mean(f @ beta + delta * a + epsilon[a])
            rows += [trial * (arm == a) * weights * (y - targeted), in_target * (targeted - psi[a])]
        return np.array(rows)

    def stacked(theta):
        return np.vstack([selection(theta[:3]), rest(theta[3:], np.exp(f @ theta[:3]))])

    def solved(equations, size):
        fit = MEstimator(equations, init=[0.0] * size)
        fit.estimate()
        return fit

    weights = np.exp(f @ solved(selection, 3).theta)
    given = solved(lambda theta: rest(theta, weights), 8)
    both = solved(stacked, 11)
    ses = [np.sqrt(fit.variance[-2:, -2:] @ [-1, 1] @ [-1, 1]) for fit in (given, both)]
    return given.theta[-2:] @ [-1, 1], *ses


def ours(x, arm, y, in_target, binary):
    table = pd.DataFrame({"study": "A", "arm": arm, "outcome": y, "u": x[:, 0], "v": x[:, 1]})
    keys = {"control": 0, "covariates": ["u", "v"], "event": 1 if binary else None, "jobs": 1}
    return tb.transport(table[~in_target], table[in_target], methods="tmle", **keys).pooled.iloc[0]


@pytest.mark.parametrize("binary", [False, True])
def test_with_the_same_two_models_it_solves_the_same_equations(binary, monkeypatch):
    def main_terms(comparison, y, family, unshrunk):
        return outcome_model.main_terms(comparison, y, family, unshrunk[:, :1])

    monkeypatch.setattr(outcome_model, "OUR_LIBRARY", {"main terms": main_terms})
    monkeypatch.setitem(WEIGHTS, "tmle", by_logistic)
    data = *simulated(binary), binary
    (estimate, se, _), result = reference(*data), ours(*data)
    assert result.estimate == pytest.approx(estimate, abs=0.01 * se)
    assert result.se == pytest.approx(se, rel=0.02)


@pytest.mark.parametrize("binary", [False, True])
def test_the_default_is_near_the_fully_stacked_estimator(binary):
    data = *simulated(binary), binary
    (estimate, _, se), result = reference(*data), ours(*data)
    assert result.estimate == pytest.approx(estimate, abs=0.5 * se)
    assert result.se == pytest.approx(se, rel=0.1)
