"""Any reference, each treatment's chance of being best, and the effect in a new setting."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from develop_data import fitted, network
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import trialbridge as tb
from trialbridge.api.commands import predict as predict_file
from trialbridge.cli import main
from trialbridge.prediction.equation import predict as arithmetic
from trialbridge.prediction.equation.best import chances_of_highest
from trialbridge.report.tables import to_csv

PATIENTS = pd.DataFrame({"age": [45.0, 65.0], "score": [1.9, 1.2], "sex": ["F", "M"]})
EFFECTS = ["effect", "effect_low", "effect_high", "effect_pi_low", "effect_pi_high"]
KINDS = ["continuous", "binary", "timed", "count", "ordinal"]


@cache
def model_of(kind, control="usual"):
    table, rng = network(), np.random.default_rng(0)
    y, time = table.outcome, rng.exponential(np.exp(-table.outcome / 2))
    outcome, more = {
        "continuous": (y, {}),
        "binary": (1 * (y > 0), {"event": 1}),
        "timed": (1 * (time < 2), {"event": 1, "time": "time", "horizon": 1}),
        "count": (rng.poisson(np.exp(y / 2)), {"outcome_type": "count"}),
        "ordinal": (np.digitize(y, [-1, 0, 1.5]), {"outcome_levels": [0, 1, 2, 3]}),
    }[kind]
    table = table.assign(outcome=outcome, time=np.minimum(time, 2))
    return fitted(table, approaches=["hierarchical"], better="lower", control=control, **more).model


@pytest.mark.parametrize("kind", KINDS)
def test_comparisons_are_those_of_draws_from_the_posterior(kind):
    model, rng = model_of(kind), np.random.default_rng(1)
    found = model.predict(PATIENTS[:1], reference="new")
    z = np.r_[1, np.array([45, 1.9, 0]) - model.centre]

    def outcomes(covariance):
        for draw in rng.multivariate_normal(model.estimates.ravel(), covariance, 2000):
            draw = draw.reshape(model.estimates.shape)
            draw = model.timing.accumulated(draw, None)[0] if model.timing else draw
            draw[1:] += draw[0]
            yield model.typed_outcome.under(draw[:, 4:]).expected(draw[:, :4] @ z)

    expected = np.array([*outcomes(model.covariance)])
    assert 0.05 < found["p_best"].max() < 0.99
    assert_allclose(found["p_best"], np.bincount(expected.argmin(1), None, 3) / 2000, atol=0.035)
    elsewhere = np.array([*outcomes(model.covariance + model.unconfounded_covariance)])
    for name, draws in (("effect", expected), ("effect_pi", elsewhere)):
        limits = np.quantile(draws - draws[:, [1]], [0.025, 0.975], axis=0).T
        error = np.abs(found[[f"{name}_low", f"{name}_high"]].to_numpy() - limits)
        assert (error <= 0.08 * np.diff(limits)).all()


def test_a_reference_gives_what_that_control_would():
    patients = PATIENTS.assign(age=[45, None])
    found, expected = (
        table.set_index(["patient", "treatment"]).sort_index()[[*EFFECTS, "p_best"]]
        for table in (
            model_of("continuous").predict(patients, reference=" NEW"),
            model_of("continuous", "new").predict(patients),
        )
    )
    assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(tb.InputError, match="Did you mean 'newer'"):
        model_of("continuous").predict(patients, reference="newerr")


def test_a_new_setting_has_heterogeneity_but_no_confounding():
    fit = fitted(network(), approaches=["hierarchical", "IIa"])
    row, z = fit.model.predict(PATIENTS).iloc[1], fit.model.critical_value
    added = (row.effect_pi_high - row.effect) ** 2 - (row.effect_high - row.effect) ** 2
    tau = fit.tables["heterogeneity"].set_index("component").loc["effects"]
    assert tau.tau < np.sqrt(added) / z < 1.6 * tau.tau
    assert np.isnan(row.p_best)
    assert fit.models["IIa"].predict(PATIENTS)["effect_pi_low"].isna().all()


@pytest.mark.parametrize(("arms", "within"), [(2, 1e-9), (3, 1e-4), (6, 0.01)])
def test_chances_are_those_of_the_multivariate_normal(arms, within):
    rng = np.random.default_rng(arms)
    for _ in range(3):
        means, root = rng.normal(size=arms), rng.normal(size=(arms, arms + 3)) / 2
        leads = [np.delete(np.eye(arms)[t] - np.eye(arms), t, 0) for t in range(arms)]
        expected = [
            multivariate_normal(cov=d @ root @ root.T @ d.T, seed=1).cdf(d @ means) for d in leads
        ]
        found = chances_of_highest(means[:, None], (root @ root.T)[..., None])
        assert_allclose(found[:, 0], expected, atol=within)


@pytest.mark.parametrize("arms", [2, 3, 5])
def test_treatments_that_cannot_differ_share_the_chance(arms):
    found = chances_of_highest(np.zeros((arms, 1)), np.ones((arms, arms, 1)))
    assert_allclose(found, 1 / arms)


def test_batches_change_nothing(monkeypatch):
    patients = network(missing=True, times=2)[:1500]
    whole = model_of("ordinal").predict(patients)
    monkeypatch.setattr(arithmetic, "BATCH", 1)
    pd.testing.assert_frame_equal(model_of("ordinal").predict(patients), whole)


@pytest.mark.parametrize("last", ["plain", "=1+1", 'Zoë, "Z"'])
def test_the_command_writes_the_same_table_in_batches(last, tmp_path, monkeypatch, capsys):
    model = model_of("ordinal").model_copy(update={"id": "who"})
    files = [tmp_path / name for name in ("model.json", "patients.csv", "out.csv")]
    model.save(files[0])
    patients = network(missing=True)[:25].assign(who=[*(f"{k:03}" for k in range(24)), last])
    patients.to_csv(files[1], index=False)
    monkeypatch.setattr(arithmetic, "BATCH", 1)
    monkeypatch.setattr(arithmetic, "FEWEST", 10)
    expected = to_csv(model.predict(files[1]))
    predict_file(*files)
    assert files[2].read_bytes() == expected.encode()
    assert main(["predict", *map(str, files[:2])]) == 0
    assert capsys.readouterr().out == expected


def test_the_command_imports_nothing_that_only_fits_or_reports():
    folder = Path(__file__).parents[1] / "fixtures" / "develop"
    code = "import sys; from trialbridge.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    files = folder / "model.json", folder / "patients.csv"
    printed = subprocess.check_output([sys.executable, "-c", code, "predict", *files], text=True)
    assert "effect_low" in printed
    heavy = {"numba", "matplotlib", "jinja2", "scipy.linalg", "scipy.optimize", "scipy.sparse"}
    assert not heavy & set(printed.split())


def test_a_model_of_format_1_lacks_only_what_it_cannot_supply(tmp_path):
    folder = Path(__file__).parents[1] / "fixtures" / "develop"
    last = tb.load_model(folder / "model.json").treatments[-1]
    predict_file(folder / "model.json", folder / "patients.csv", tmp_path / "p.csv", None, last)
    found = pd.read_csv(tmp_path / "p.csv")
    before = pd.read_csv(folder / "predicted-by-model.csv")
    assert list(found).index("extrapolated") == 8
    assert found["effect_pi_low"].isna().all()
    effects = before["effect"] - before.groupby(found["patient"])["effect"].transform("last")
    assert_allclose(found["effect"], effects, atol=1e-8)
