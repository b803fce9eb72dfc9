"""The stages at separate sites, with files between them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from develop_data import (
    COUNTED,
    GRADED,
    SIZES,
    TIMED,
    assert_same_tables,
    counted,
    fitted,
    graded,
    network,
    options,
    pool_studies,
    summarize_studies,
    timed,
    validate_models,
)
from notes import needs_a_trip, noted
from numpy.testing import assert_allclose

from trialbridge import Data
from trialbridge.api.develop import JOB
from trialbridge.core.errors import InputError
from trialbridge.core.stored import read_stored
from trialbridge.data.options import Conventions
from trialbridge.prediction.external import ExternalCoefficients
from trialbridge.prediction.model import Model, load_model
from trialbridge.prediction.options import APPROACHES, FIRST_STAGES
from trialbridge.prediction.validation.records import StudyScores

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/develop"
TWO = ["IIb", "hierarchical"]


def through_file(record, folder):
    path = folder / f"{len(list(folder.iterdir()))}.json"
    path.write_text(record.to_json(), encoding="utf-8")
    return read_stored(path, *JOB.pooled_files, Model)


def across_sites(table, folder, **keys):
    """Each site has one study, and only the columns that it measured."""
    plan = options(**keys)
    sites = [rows.dropna(axis=1, how="all") for _, rows in table.groupby("study")][::-1]
    sites = [Data(rows, cluster="ward") if "ward" in rows else rows for rows in sites]
    summaries = [through_file(summarize_studies(rows, plan, 5)[0][0], folder) for rows in sites]
    fit = pool_studies(summaries, [], plan)
    while fit.performance.empty or needs_a_trip(fit):
        models = [through_file(m, folder) for m in (fit.models | fit.held_out_models).values()]
        scores = [validate_models(rows, models, plan, 5)[0][0] for rows in sites]
        fit = pool_studies(summaries, [through_file(one, folder) for one in scores], plan)
    return fit


def summarised(table, **keys):
    return summarize_studies(table, options(**{"approaches": TWO} | keys), 5)[0]


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        ({"missing": True}, {"target_registry": "north"}),
        ({"missing": True, "binary": True, "times": 2}, {"event": "yes", "approaches": TWO}),
        ({"times": 2}, {"registries": ["north"], "split": "clinic", "approaches": TWO}),
        (
            {"missing": True},
            {
                "registries": [],
                "heterogeneity": "treatment",
                "as_published": True,
                "approaches": TWO,
            },
        ),
    ],
)
def test_sites_agree_with_a_single_run(data, keys, tmp_path):
    table = network(**data)
    table.loc[table.study == "trial 2", "score"] = np.nan
    single, apart = fitted(table, **keys), across_sites(table, tmp_path, **keys)
    assert_same_tables(single, apart, 1e-10)
    pd.testing.assert_frame_equal(
        single.model.predict(table), apart.model.predict(table), rtol=1e-10
    )
    assert single.doubts == apart.doubts


@pytest.mark.parametrize(("draw", "keys"), [(counted, COUNTED), (graded, GRADED)])
def test_sites_agree_for_counts_and_levels_in_clusters_with_a_visit(draw, keys, tmp_path):
    table = draw({name: SIZES[name] for name in ("north", "trial 1")}, missing=True, times=3)
    table["visit"] = table.age + np.random.default_rng(0).normal(0, 10, len(table))
    table["ward"] = (table.index // 30).where(table.study == "trial 1")
    keys = keys | {"registries": ["north"], "approaches": TWO, "auxiliary": "visit"}
    single = fitted(Data(table, cluster="ward"), **keys)
    assert_same_tables(single, across_sites(table, tmp_path, **keys), 1e-9)


@pytest.mark.parametrize(
    "keys", [{"target_registry": "north"}, {"as_published": True, "heterogeneity": "full"}]
)
def test_sites_agree_on_a_time_to_an_event(keys, tmp_path):
    table = timed(missing=True, ends={"trial 1": 9}, times=2)
    table.loc[table.study == "trial 2", "score"] = np.nan
    keys |= {"approaches": ["IIb", "IIIb", "hierarchical"], "registry_weights": 0.5, **TIMED}
    single, apart = fitted(table, **keys), across_sites(table, tmp_path, **keys)
    assert_same_tables(single, apart, 1e-9)
    assert single.doubts == apart.doubts


def numbers(value):
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from numbers(part)
    elif isinstance(value, float):
        yield value


def test_no_patient_s_value_is_in_any_file(tmp_path):
    table = network(missing=True)
    fit = across_sites(table, tmp_path, approaches=TWO)
    exported = np.sort(
        [x for path in tmp_path.iterdir() for x in numbers(json.loads(path.read_text("utf-8")))]
    )
    own = fit.held_out_models["IIb for north"].predict(table)
    residuals = table.outcome.to_numpy()[:, None] - own["outcome"].to_numpy().reshape(-1, 3)
    private = np.r_[
        table[["age", "score", "outcome"]].to_numpy().ravel(), residuals.ravel(), own["outcome"]
    ]
    private = private[np.isfinite(private)]
    nearest = np.searchsorted(exported, private).clip(1, len(exported) - 1)
    gaps = np.minimum(np.abs(exported[nearest] - private), np.abs(exported[nearest - 1] - private))
    assert len(exported) > 1000
    assert gaps.min() > 1e-10


def test_a_lone_patient_without_an_outcome_cannot_be_worked_out():
    table = network({"north": SIZES["north"]})
    table.loc[0, "outcome"] = np.nan
    other = table.copy()
    other.loc[0, ["age", "score", "sex"]] = 99.0, 5.0, "M"
    assert summarised(table)[0].to_json() == summarised(other)[0].to_json()


def test_a_small_arm_stops_the_export():
    table = network({"north": SIZES["north"]})
    models = list(
        pool_studies(
            summarised(table, registries=["north"]),
            [],
            options(registries=["north"], approaches=TWO),
        ).models.values()
    )
    table = table.drop(table.index[table.arm == "newer"][3:])
    with pytest.raises(InputError, match="arm 'newer' has 3 patients"):
        summarised(table)
    with pytest.raises(InputError, match="arm 'newer' has 3 patients"):
        validate_models(table, models, options(registries=["north"], approaches=TWO), 5)
    assert summarize_studies(table, options(approaches=TWO), 3)[0]


def test_the_limit_on_parameters_holds_whatever_min_cell_is():
    (small,), _ = summarize_studies(network({"small": {"usual": 11, "new": 11}}), options(), 1)
    assert len(small.first_stage.fits["plain"].coefficients) == 6


def test_each_part_of_a_split_registry_is_checked():
    table = network({"north": SIZES["north"]})
    table.loc[:1, "clinic"] = "tiny"
    (summary,) = summarised(table, registries=["north"], split="clinic")
    assert summary.without and ["tiny"] not in [rest.parts for rest in summary.without]


def test_complete_case_scores_may_not_single_out_the_incomplete():
    table, plan = network(), options(approaches=TWO, as_published=True)
    table.loc[0, "score"] = np.nan
    fit = pool_studies(summarize_studies(table, plan, 5)[0], [], plan)
    with pytest.raises(InputError, match="as_published"):
        validate_models(table, list(fit.held_out_models.values()), plan, 5)


def test_what_summaries_cannot_give_is_said():
    fit = pool_studies(summarised(network()), [], options(approaches=TWO, bootstrap=200))
    assert fit.performance.empty
    assert noted(fit, "scores_awaited")
    assert noted(fit, "bootstrap_needs_rows")
    assert len(fit.models) == 2 and "has not been tested" in repr(fit)


def test_terms_and_treatments_are_matched_by_name():
    table, plan = network(), options(approaches=TWO)
    south = table.study == "south"
    shouted = table[south].assign(arm=lambda t: t.arm.str.upper())
    mixed = summarised(table[~south]) + summarised(shouted, covariates=["sex", "score", "age"])
    fit = pool_studies(mixed[::-1], [], plan)
    assert_same_tables(fit, fitted(table, approaches=TWO), 1e-9, ["coefficients", "network"])
    assert (
        validate_models(shouted, list(fit.held_out_models.values()), plan, 5)[0][0].validations[0].n
        == 300
    )


def test_a_new_site_validates_the_final_models():
    plan = options(approaches=TWO)
    summaries = summarised(network())
    models = list(pool_studies(summaries, [], plan).models.values())
    scores = validate_models(network({"abroad": SIZES["north"]}, seed=9), models, plan, 5)[0]
    assert [one.validation for one in scores[0].validations] == ["external"]
    found = pool_studies(summaries, scores, plan).performance.query("study == 'abroad'")
    assert found.query("metric == 'mse'")["value"].between(0.7, 1.4).sum() == 8


def test_the_centre_chooses_better_and_level():
    table, plan = network(), options(approaches=TWO)
    summaries = summarised(table)
    models = pool_studies(summaries, [], plan).held_out_models.values()
    scores = validate_models(table, list(models), plan, 5)[0]
    keys = {"approaches": TWO, "better": "lower", "level": 0.8}
    fit = pool_studies(summaries, scores, options(**keys))
    assert_same_tables(fit, fitted(table, **keys), 1e-10)
    assert {(m.better, m.level) for m in (fit.models | fit.held_out_models).values()} == {
        ("lower", 0.8)
    }


def test_summaries_and_scores_that_do_not_belong_together_are_refused(tmp_path):
    table, plan = network(), options(approaches=TWO)
    summaries = summarised(table)
    with pytest.raises(InputError, match="'north' is given twice"):
        pool_studies([*summaries, summaries[0]], [], plan)
    with pytest.raises(InputError, match="registries names 'north'"):
        pool_studies(summaries[1:], [], plan)
    turned = summarised(table[table.study == "north"], variables={"sex": {"levels": ["M", "F"]}})
    with pytest.raises(InputError, match="do not define 'sex' alike"):
        pool_studies([*turned, *summaries[1:]], [], plan)
    earlier = pool_studies(summaries[:-1], [], plan).held_out_models.values()
    with pytest.raises(InputError, match="models from other summaries"):
        pool_studies(summaries, validate_models(table, list(earlier), plan, 5)[0], plan)

    fields = json.loads(summaries[0].to_json())
    fields["first_stage"]["fits"]["plain"]["covariance"][0][0] *= 0.01
    (tmp_path / "north.json").write_text(json.dumps(fields))
    with pytest.raises(InputError, match=r"north\.json.*not positive definite"):
        read_stored(tmp_path / "north.json", *JOB.pooled_files)


def handed_in(**changes):
    fields = json.loads((FIXTURES / "coefficients-north.json").read_text("utf-8"))
    return ExternalCoefficients.parse(
        {k: v for k, v in fields.items() if k in ExternalCoefficients.model_fields} | changes,
        "file",
    )


def test_coefficients_from_lm_serve_as_the_study_itself():
    table, plan = network(), options()
    others = summarize_studies(table[table.study != "north"], plan, 5)[0]
    fit, single = pool_studies([handed_in(), *others], [], plan), fitted(table)
    assert noted(fit, "external_coefficients", "north")
    for name, model in single.models.items():
        ours, theirs = fit.models[name].coefficients, model.coefficients
        # The LASSO's draws differ, since its coefficients come in another order.
        tolerance = 1e-6 if name in ("IIa", "IV", "hierarchical") else 0.05
        assert (np.abs(ours["estimate"] - theirs["estimate"]) <= tolerance * theirs["se"]).all()
        assert_allclose(ours["se"], theirs["se"], rtol=tolerance)


def test_a_logistic_fit_can_be_handed_in_alone():
    table = network({"trial": {"usual": 300, "new": 300}}, binary=True)
    treated, x = table.arm == "new", table[["score"]]
    z = np.column_stack([np.ones(600), x, treated, x.score * treated])
    logit = sm.Logit((table.outcome == "yes") * 1.0, z).fit(disp=0)
    names = [(arm, term) for arm in ("usual", "new") for term in ("intercept", "score")]
    given = handed_in(
        study="trial",
        outcome_type="binary",
        terms=["score"],
        residual_sd=None,
        arms=[
            {"treatment": arm, "n": 300, "means": x[rows].mean(), "covariance": x[rows].cov()}
            for arm, rows in (("usual", ~treated), ("new", treated))
        ],
        coefficients=[
            {"treatment": arm, "term": term, "estimate": value}
            for (arm, term), value in zip(names, logit.params, strict=True)
        ],
        covariance=logit.cov_params(),
    )
    plan = options(covariates=["score"], variables={}, registries=[], event="yes")
    found = pool_studies([given], [], plan).models["IIa"].coefficients
    assert_allclose(found[["estimate", "se"]], np.column_stack([logit.params, logit.bse]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terms": ["age", "score", "sex=F"]}, "Did you mean 'sex=M'"),
        ({"covariance": np.ones((12, 12))}, "'north'.*not positive definite"),
        ({"covariance": np.eye(11)}, "needs 12 rows"),
        ({"outcome_type": "binary"}, "binary outcome"),
        ({"residual_sd": None}, "needs residual_sd"),
        ({"centre": [0.0]}, "need 3 values"),
    ],
)
def test_a_faulty_hand_in_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        pool_studies([handed_in(**changes)], [], options(registries=["north"]))


def test_the_schema_is_current_and_accepts_r_s_file():
    schema = json.loads((ROOT / "docs/schemas/develop-coefficients.json").read_text("utf-8"))
    assert schema == ExternalCoefficients.file_schema()
    fields = json.loads((FIXTURES / "coefficients-north.json").read_text("utf-8"))
    jsonschema.validate(fields, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(fields | {"covariance": [1, 2]}, schema)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_the_manual_s_r_script_writes_the_fixture(tmp_path):
    script = re.search(r"```r\n(.*?)```", (ROOT / "docs/coefficients.md").read_text("utf-8"), re.S)[
        1
    ]
    (tmp_path / "study.R").write_text(script)
    network().query("study == 'north'").to_csv(tmp_path / "study.csv", index=False)
    subprocess.run(["Rscript", "study.R"], cwd=tmp_path, check=True)
    assert_allclose(
        read_stored(tmp_path / "study.json", ExternalCoefficients).covariance,
        handed_in().covariance,
    )


def test_the_manual_s_table_of_approaches_is_the_code_s():
    page = (ROOT / "docs/methods-prediction.md").read_text("utf-8")
    for name, one in APPROACHES.items():
        needs = one.needs_registry, one.takes_heterogeneity, one.pooling == "weighted"
        cells = [name, one.description, FIRST_STAGES[one.first_stage]]
        assert f"| {' | '.join(cells + ['yes' if need else 'no' for need in needs])} |" in page


def test_files_of_format_1_still_open_and_mean_the_same(monkeypatch):
    """Never write these again: they stand for the files that users already hold."""
    summaries = [read_stored(path, *JOB.pooled_files) for path in FIXTURES.glob("summary-*.json")]
    scores = [read_stored(path, StudyScores) for path in FIXTURES.glob("scores-*.json")]
    model = load_model(FIXTURES / "model.json")
    given = {"approaches": TWO, "registries": ["north"], "split": "clinic"}
    fit = pool_studies(summaries, scores, options(**given))
    # That release's model had neither.
    then = Conventions(shared_confounding=False, risk_modifier=False)
    monkeypatch.setattr("trialbridge.data.options.OURS", then)
    as_before = pool_studies(summaries, [], options(**given))
    assert_allclose(as_before.model.estimates, model.estimates, atol=1e-3)
    assert set(fit.performance["validation"]) == {"internal", "external"}
    assert noted(fit, "earlier_scores")
    assert fit.performance[["se", "ci_low", "ci_high"]].isna().all(axis=None)
    assert fit.pooled_performance.empty and fit.benefit_by_quarter.empty
    assert fit.decision_curves.empty
    for name in ("model", "model-binary"):
        expected = pd.read_csv(FIXTURES / f"predicted-by-{name}.csv")
        found = load_model(FIXTURES / f"{name}.json").predict(FIXTURES / "patients.csv")
        # That release took a risk difference's limits by the delta method.
        same = expected.columns.drop(["effect_low", "effect_high"] if "binary" in name else [])
        pd.testing.assert_frame_equal(found[same], expected[same], check_dtype=False)


def test_files_of_format_2_still_open_and_mean_the_same():
    """Never write these again either."""
    folder = FIXTURES / "format-2"
    summaries = [read_stored(path, *JOB.pooled_files) for path in folder.glob("summary-*.json")]
    scores = [read_stored(path, StudyScores) for path in folder.glob("scores-*.json")]
    keys = {"registries": [], "covariates": ["score"], "variables": {}, "event": "yes"}
    fit = pool_studies(summaries, scores, options(approaches=["hierarchical"], **keys))
    assert noted(fit, "settled")
    assert_allclose(fit.model.estimates, load_model(folder / "model.json").estimates, atol=1e-6)
    assert load_model(folder / "model-for-trial.json").expansion.sizes.keys() == {"usual", "new"}
