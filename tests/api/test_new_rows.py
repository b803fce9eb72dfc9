"""`Model.validate`, and both ways of meeting new rows from the command line and at a site."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from develop_data import fitted, network
from new_rows import FEW, KINDS, binary, model_of, received, weakened
from scipy.special import logit
from sklearn.metrics import roc_auc_score

import trialbridge as tb
from trialbridge.api.save import report_of
from trialbridge.cli import main
from trialbridge.prediction.updating.scoring import ScoredStudy
from trialbridge.report.cover_page import MEANING

FIXTURES = Path(__file__).parents[1] / "fixtures/develop"
AWAY = {"away": {"usual": 200, "new": 200}}


def overall(result, metric):
    rows = result.performance.query("metric == @metric and treatment.isna() and study.notna()")
    return rows.iloc[0]


def codes(result):
    return {one.code for one in result.coded_notes}


def test_one_arm_scores_as_outside_code_does():
    model, rows = model_of("binary"), weakened("binary")
    result, y, risk = model.validate(rows), rows.outcome == "yes", received(model, rows)
    line = sm.Logit(y, sm.add_constant(logit(risk))).fit(disp=False)
    level = sm.Logit(y, np.ones(len(y)), offset=logit(risk)).fit(disp=False)
    expected = {
        "auc": roc_auc_score(y, risk),
        "brier": np.mean((risk - y) ** 2),
        "calibration_slope": line.params.iloc[1],
        "calibration_intercept": level.params.iloc[0],
    }
    found = {metric: overall(result, metric).value for metric in expected}
    assert found == pytest.approx(expected, abs=1e-5)
    assert set(result.performance.validation) == {"external"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_shifted_setting_is_doubted_and_then_mended(kind):
    model, sizes = model_of(kind), {"away": {"usual": 500, "new": 500}}
    first, second = (weakened(kind, sizes, seed).drop(columns="study") for seed in (5, 6))
    first, second = (rows.assign(score=rows.score + 1.5) for rows in (first, second))
    before, new = model.validate(second), model.recalibrate(first)
    after, loss = new.validate(second), before.options.outcome_type.loss
    # The second bias also holds the first sample's error.
    bound = 2.5 * 2**0.5 * overall(after, "bias").se
    assert overall(before, "bias").value > 2 * bound
    assert "Predictions are too high" in str(before)
    assert abs(overall(after, "bias").value) < bound
    assert overall(after, loss).value < overall(before, loss).value
    assert set(after.performance.validation) == {"external"}
    again = new.validate(first.sample(frac=1, random_state=0))
    assert set(again.performance.validation) == {"internal"}
    assert again.first_screen.concerns[0].gravity == "grave"
    assert all(report_of(one).sections["Performance"] for one in (after, again))


def test_columns_are_the_models_own_unless_named():
    names = {"study": "centre", "arm": "drug", "outcome": "das"}
    table = network(FEW).rename(columns=names).assign(who=range(400))
    model = fitted(table, registries=[], approaches=["hierarchical"], id="who", **names).model
    rows = network(AWAY, seed=4)
    own = model.validate(rows.rename(columns=names))
    named = model.validate(rows, **{name: name for name in names})
    pd.testing.assert_frame_equal(own.performance, named.performance)
    assert set(own.performance.study.dropna()) == {"away"}


def test_unknown_treatments_are_left_out_by_name_and_other_faults_stop():
    model, rows = model_of("continuous"), network({"away": {"new": 60, "herbs": 40}})
    result = model.validate(rows)
    assert overall(result, "mse").n == 60
    assert any("'herbs' were left out" in doubt for doubt in result.doubts)
    for table, options, cause in [
        (rows.assign(arm="herbs"), {}, "No patient is left.\n.*'herbs'"),
        (rows.replace({"sex": {"M": "X"}}), {}, "'X' .* not among its levels"),
        (rows.drop(columns="score"), {}, "'score'.*add it as an empty column"),
        (rows, {"study": "site"}, "no column 'site'"),
        (rows, {"registries": "awya"}, "not among the studies"),
        (rows, {"cluster": "clinic"}, "key of a table"),
        (rows, {"covariates": ["age"]}, "not an option here"),
        (tb.Published(rows), {}, "needs patients' rows"),
    ]:
        with pytest.raises(tb.InputError, match=cause):
            model.validate(table, **options)
    assert "new_covariates_lacking" in codes(model.validate(rows.assign(score=np.nan)))
    assert "new_patients_beyond" in codes(model.validate(rows.assign(age=12 * rows.age)))
    assert "developed_on_it" in codes(model.validate(rows.assign(study="North")))


def test_a_registry_does_not_test_the_effects():
    model, rows = model_of("continuous"), network(AWAY, seed=4)
    rows["outcome"] += 2 * (rows.arm == "new")
    assert "effect_is_off" in codes(model.validate(rows))
    result = model.validate(rows, registries="away")
    assert "effect_is_off" not in codes(result)
    assert "No randomised comparison" in str(result)


def test_a_trial_beside_a_registry_is_judged_too():
    rows = network(AWAY | {"far": {"new": 150}}, seed=4)
    rows["outcome"] += 2 * (rows.study == "away")
    result = model_of("continuous").validate(rows, registries="far")
    assert any("'away'" in doubt for doubt in result.doubts)
    assert "In the patients of away" in str(result)
    assert "In the patients of far" in str(result)


def test_clusters_widen_the_intervals():
    model, rows = model_of("continuous"), network(AWAY, seed=4)
    rows["school"] = np.arange(400) // 10
    rows["outcome"] += np.random.default_rng(0).normal(size=40)[rows.school]
    plain, clustered = (model.validate(one) for one in (rows, tb.Data(rows, cluster="school")))
    assert overall(clustered, "bias").se > 1.8 * overall(plain, "bias").se


def test_a_model_of_format_1_is_validated_and_reported(tmp_path):
    rows = binary({"away": {"usual": 100, "newer": 100}}, seed=7)
    rows.drop(columns="study").to_csv(tmp_path / "Oslo.csv", index=False)
    given = [FIXTURES / "model-binary.json", tmp_path / "Oslo.csv", "-o", tmp_path / "out"]
    assert main(["validate", *map(str, given)]) == 0
    scores = pd.read_csv(tmp_path / "out/tables/performance.csv").query("metric == 'brier'")
    risk = received(tb.load_model(given[0]), rows)
    assert scores.value.iloc[0] == pytest.approx(np.mean((risk - (rows.outcome == "yes")) ** 2))
    assert "200 patients with an outcome in Oslo" in (tmp_path / "out/report.html").read_text(
        "utf-8"
    )
    assert (tmp_path / "out/report.docx").exists()


def test_a_result_that_a_few_patients_dominate_is_not_saved(tmp_path):
    rows = network(AWAY).assign(age=55.0, score=0.0)
    rows["sex"] = np.where(rows.index == 0, "M", "F")
    with pytest.raises(tb.InputError, match="variation in the predictions comes from a few"):
        tb.save(model_of("continuous").validate(rows), tmp_path)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = weakened("binary", AWAY | {"far": {"new": 150}})
    rows.rename(columns={"arm": "drug"}).to_csv("rows.csv", index=False)
    Path("plan.toml").write_text(
        'arm = "drug"\nregistries = ["far"]\n[[data]]\nfile = "rows.csv"\n'
    )
    model_of("binary").save("model.json")
    return rows


def test_a_sites_scores_give_the_result_of_its_rows(site):
    assert main(["validate", "plan.toml", "model.json", "-o", "out", "--dry-run"]) == 0
    assert not Path("out").exists()
    assert Path("plan-stays-at-site.txt").exists()
    files = tb.validate("plan.toml", "model.json", "out").files
    assert "one finished prediction model" in Path("out/scores-far.txt").read_text("utf-8")
    assert set(ScoredStudy.model_fields) <= set(MEANING)
    model = model_of("binary")
    there, here = model.validate(files), model.validate(site, registries="far")
    pd.testing.assert_frame_equal(there.performance, here.performance)
    assert report_of(there).sections["The patients"]
    with pytest.raises(tb.InputError, match="of another model"):
        model.recalibrate(site).validate(files)
    few = site.assign(outcome=np.where(site.index % 100 == 0, "yes", "no"))
    few.rename(columns={"arm": "drug"}).to_csv("rows.csv", index=False)
    with pytest.raises(tb.InputError, match="2 patients with the event, under the least"):
        tb.validate("plan.toml", "model.json", "again")


def test_a_site_exports_the_model_that_its_rows_give(site):
    assert not tb.recalibrate("plan.toml", "model.json", "out", approve=lambda _: False).files
    assert main(["recalibrate", "plan.toml", "model.json", "-o", "out"]) == 0
    assert main(["recalibrate", "model.json", "plan.toml", "-o", "local"]) == 0
    expected = model_of("binary").recalibrate(site).to_json()
    assert {Path(name, "model.json").read_text("utf-8") for name in ("out", "local")} == {expected}
    page = " ".join(Path("out/model.txt").read_text("utf-8").split())
    assert [key for key in json.loads(expected) if key not in page] in (
        ["kind", "format"],
        ["format"],
    )
    assert "Recalibrated to 550 patients" in Path("local/calculator.html").read_text("utf-8")
    assert main(["recalibrate", "model.json", "plan.toml", "-o", "."]) == 2
