import numpy as np
import pytest
from scipy import integrate, stats

from trialbridge.core.errors import InputError
from trialbridge.learners.glm import expit, logit
from trialbridge.simulation import stress
from trialbridge.simulation import transport as scoring
from trialbridge.simulation.scenario import Scenario, draw

STRESS = {scenario.name: scenario for scenario in stress.SCENARIOS}


def means(name, replicates, **changes):
    """Of the default method's measures."""
    scenario = STRESS[name].model_copy(update=changes)
    found = [scoring.score(scenario, 1, r, ["tmle"])["tmle"][0] for r in range(replicates)]
    return dict(zip(scoring.MEASURES, np.mean(found, axis=0), strict=True))


@pytest.mark.parametrize(
    ("name", "replicates"),
    [
        ("random samples", 60),
        ("poor overlap", 60),
        ("target of 200", 60),
        ("3:1 allocation", 60),
        ("skewed outcome, 20 small trials", 40),
        ("heterogeneity, 3 trials", 60),
        ("heterogeneity, 5 trials", 60),
    ],
)
def test_the_default_interval_covers(name, replicates):
    """So few replicates catch only a gross fault: `simulate stress` holds the real evidence."""
    found = means(name, replicates)
    assert found["coverage"] >= stats.binom.ppf(0.01, replicates, 0.95) / replicates
    assert abs(found["bias"]) < 3.5 * np.sqrt(found["mse"] / replicates)
    assert found["failed"] == 0
    if not STRESS[name].heterogeneity:  # The prior adds a spread that these trials lack.
        found = means(name, replicates, pooling="common")
    assert 0.7 < found["se"] / np.sqrt(found["mse"]) < 1.6


@pytest.mark.parametrize("name", ["unseen turn, excluded patients", "unseen turn, poor overlap"])
def test_the_report_warns_where_no_method_can_be_right(name):
    found = means(name, 8)
    assert found["bias"] < -0.25
    assert (found["warned"], found["missed_unwarned"]) == (1, 0)


@pytest.mark.parametrize(("scale", "g"), [("ratio", np.log), ("odds_ratio", logit)])
def test_the_truth_is_the_marginal_effect(scale, g):
    def risk(shift):
        return integrate.quad(lambda x: expit(2 * x + shift) * stats.norm.pdf(x), -9, 9)[0]

    scenario = Scenario(
        "risks", binary=True, scale=scale, baseline=lambda x: 2 * x[:, 0], effect=lambda x: 1
    )
    truth = draw(scenario, np.random.default_rng(0)).truth
    assert truth == pytest.approx(g(risk(1)) - g(risk(0)), abs=0.01)


def test_a_survey_needs_its_weights_and_is_clustered():
    rng = np.random.default_rng(0)
    targets = [draw(STRESS["clustered survey"], rng).target for _ in range(40)]
    weighted = np.array([np.average(t.x, axis=0, weights=t.weights) for t in targets])
    assert weighted.mean(axis=0) == pytest.approx([0, 0.5], abs=0.03)
    assert targets[0].x[:, 1].mean() == pytest.approx(0.75, abs=0.04)
    assert weighted[:, 0].var() > 3 / 1500


def test_sizes_gaps_and_hidden_covariates():
    scenario = Scenario(
        "gaps",
        trials=2,
        patients=2000,
        allocation=0.75,
        hidden=1,
        missing_outcome=lambda x, treated: 0.4 * treated,
        missing_covariate=lambda x, treated: 0.2,
    )
    data = draw(scenario, np.random.default_rng(0))
    study = data.studies[1]
    assert (study.x.shape, data.target.x.shape, study.arm.sum()) == ((2000, 1), (1500, 1), 1500)
    gaps = [study.y[study.arm == 0], study.y[study.arm == 1], study.x, data.target.x]
    assert [np.isnan(part).mean() for part in gaps] == pytest.approx([0, 0.4, 0.2, 0.2], abs=0.04)


def test_unweighted_scores_the_same_alone():
    alone = scoring.score(STRESS["reference"], 0, 0, ["unweighted"])
    beside = scoring.score(STRESS["reference"], 0, 0, ["tmle", "unweighted"])
    np.testing.assert_array_equal(alone["unweighted"], beside["unweighted"])


def test_every_stress_scenario_gives_an_estimate():
    assert len(STRESS) == len(stress.SCENARIOS)
    for scenario in stress.SCENARIOS:
        experiment = scoring.experiment(scenario)
        scores = experiment.score(0, 0, list(experiment.replicates))
        # The network has no weights, and so no balance.
        balance = experiment.measures.index("balance")
        assert np.isfinite(np.delete(scores.pop("network"), balance)).all(), scenario.name
        assert np.isfinite(list(scores.values())).all(), scenario.name


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"trails": 3}, "Did you mean 'trials'"),
        ({"allocation": 3}, "allocation: .*less than 1"),
        ({"effect": 2}, "effect: .*callable"),
        ({"effect": lambda x: x}, "effect must return one finite number for each person"),
        ({"people": lambda rng, n: np.zeros(n)}, "must return n rows"),
        ({"scale": "ratio"}, "does not suit a continuous outcome"),
        ({"hidden": 2}, "every covariate is hidden"),
    ],
)
def test_a_bad_scenario_is_refused_by_name(fields, message):
    with pytest.raises(InputError, match=f"Scenario 'mine'.*{message}"):
        scoring.experiment(Scenario("mine", **fields))
