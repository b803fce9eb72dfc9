"""A model for one trial's setting."""

import pytest
from develop_data import coefficient, fitted, network


def test_a_model_for_a_trial_has_its_baseline_and_none_of_the_registries_confounding():
    table = network(times=5)
    table["outcome"] += table.study.map({"trial 1": 2.0, "trial 2": 1.4}).fillna(0)
    table["outcome"] += table.study.isin(["north", "south"]) * (table.arm != "usual") * 0.8
    asked = {"approaches": ["hierarchical"]}
    anywhere = fitted(table, **asked).model
    model = fitted(table, target_registry="Trial 1", **asked).model
    rows = table[(table.study == "trial 1") & (table.arm == "usual")]
    predicted = model.predict(rows).query("treatment == 'usual'").outcome
    assert model.target == "trial 1"
    assert predicted.mean() == pytest.approx(rows.outcome.mean(), abs=0.1)
    effects = [one.predict(rows).query("treatment == 'new'").effect for one in (model, anywhere)]
    assert effects[0].mean() == pytest.approx(-1, abs=0.2)
    assert effects[0].to_numpy() == pytest.approx(effects[1].to_numpy(), abs=0.02)
    assert coefficient(model, "newer", "score").estimate == pytest.approx(0, abs=0.15)


def test_a_trial_is_no_target_for_approaches_that_take_a_registrys_baseline():
    fit = fitted(network(), target_registry="trial 2")
    assert list(fit.models) == ["IIa", "IIb", "IV", "hierarchical"]
