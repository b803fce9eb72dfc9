"""A site merges or leaves out its small cells, and pooling allows for that."""

import numpy as np
import pandas as pd
import pytest
from develop_data import (
    COUNTED,
    GRADED,
    LEVELS,
    SIZES,
    TIMED,
    centres,
    counted,
    graded,
    network,
    options,
    pool_studies,
    summarize_studies,
    timed,
    validate_models,
)
from notes import noted
from numpy.testing import assert_allclose
from plans import write_plan

import trialbridge as tb
from trialbridge.data.studies import Covariate, Encoding, MergedCategory, Merges
from trialbridge.network.allowances.merges import unmerged
from trialbridge.network.first_stage import Arm, FirstStage

ONE = {"approaches": ["hierarchical"]}
TYPES = {
    "continuous": (network, {}),
    "binary": (lambda: network(binary=True), {"event": "yes"}),
    "count": (counted, COUNTED),
    "ordinal": (lambda: graded(times=2), GRADED),
    "time": (timed, TIMED),
}


def in_arm(table, study="trial 1", arm="new"):
    return table.index[(table.study == study) & (table.arm == arm)]


def pooled(table, plan, min_cell, trips=0):
    summaries, _ = summarize_studies(table, plan, min_cell)
    fit = pool_studies(summaries, [], plan)
    for _ in range(trips):
        scores, _ = validate_models(table, list(fit.held_out_models.values()), plan, min_cell)
        fit = pool_studies(summaries, scores, plan)
    return fit


def shifts(fit, unmerged_fit):
    """Of each coefficient, in standard errors."""
    ours, theirs = (
        one.model.coefficients.set_index(["treatment", "term"]) for one in (fit, unmerged_fit)
    )
    return ((ours.estimate - theirs.estimate) / theirs.se).abs()


@pytest.mark.parametrize("kind", TYPES)
def test_every_type_of_outcome_exports_a_rare_category_and_is_scored(kind):
    make, keys = TYPES[kind]
    table, plan = make(), options(**ONE, **keys)
    table.loc[in_arm(table), "sex"] = "F"
    table.loc[in_arm(table)[:2], "sex"] = "M"
    fit = pooled(table, plan, 5, trips=1)
    assert noted(fit, "merged_category", "trial 1", rare="sex=M", into="sex=F", arms=["new"])
    assert "trial 1" in set(fit.performance.study)
    assert shifts(fit, pooled(table, plan, 1, trips=1)).max() < 0.5


def test_many_merging_sites_do_not_shift_the_model():
    """Counting the rare patients as usual ones would move the intercept by 3 standard errors."""
    small, large = (centres(k, n, lambda *_: 0.0, seed=k) for k, n in [(20, 50), (2, 400)])
    table = pd.concat([small, large.assign(study="large " + large.study)], ignore_index=True)
    rng, treated = np.random.default_rng(1), table.arm == "t"
    table["z"] = 1 * (rng.random(len(table)) < 0.12)
    table["outcome"] = table.x + 1.5 * table.z + treated * (1 + table.z)
    table["outcome"] += rng.normal(size=len(table))
    plan = options(**ONE, control="c", covariates=["x", "z"], variables={}, registries=[])
    moved = shifts(pooled(table, plan, 5), pooled(table, plan, 1))
    assert moved.xs("intercept", level="term").max() < 0.6


@pytest.mark.parametrize(
    ("covariate", "true", "rare", "into"),
    [
        (Covariate(name="v", levels=list("abc")), [0] * 9 + [1] * 6 + [2], "c", "a"),
        (Covariate(name="v", levels=list("abc")), [1] * 9 + [2] * 6 + [0], "a", "b"),
        (Covariate(name="v"), [2] * 15 + [1], 1.0, 2.0),
    ],
)
def test_a_known_count_gives_the_true_moments_back(covariate, true, rare, into):
    """Under 2 is 1, so nothing is left to expect."""
    true = np.array(true, float)
    terms = [covariate.columns(values) for values in (true, np.r_[true[:-1], true[0]])]
    covariances = [np.atleast_2d(np.cov(one.T)) for one in terms]
    merge = MergedCategory(arm="t", covariate="v", rare=rare, into=into)
    stage = FirstStage.model_construct(
        terms=covariate.terms,
        arms=[Arm(treatment="t", n=16, means=terms[1].mean(axis=0), covariance=covariances[1])],
        merges=Merges(min_cell=2, categories=[merge]),
    )
    (arm,) = unmerged({"s": stage}, Encoding(covariates=[covariate]))["s"].stage.arms
    assert_allclose(arm.means, terms[0].mean(axis=0))
    assert_allclose(arm.covariance, covariances[0], atol=1e-12)


def test_a_small_arm_does_not_cost_a_registry_its_adjustment():
    table = network({"north": {"usual": 400, "new": 400, "newer": 20}})
    table.loc[in_arm(table, "north", "newer"), "sex"] = ["M"] * 2 + ["F"] * 18
    (summary,), listed = summarize_studies(table, options(**ONE, registries=["north"]), 5)
    fitted = {(c.treatment, c.term) for c in summary.first_stage.fits["plain"].coefficients}
    assert {("usual", "sex=M"), ("new", "sex=M")} <= fitted and ("newer", "sex=M") not in fitted
    assert str(summary.notes[0]) in listed


def test_a_covariate_that_is_left_out_is_borrowed_like_one_never_measured():
    table, plan = network(), options(**ONE)
    own = table.study == "trial 1"
    lacking = table.assign(score=table.score.mask(own))
    table.loc[own, "score"] = 0.0
    table.loc[in_arm(table)[:2], "score"] = [1.7, 2.1]
    fit = pooled(table, plan, 5)
    assert noted(fit, "left_out_dominated", "trial 1", columns=["score"])
    assert noted(fit, "borrowed_covariates", "trial 1")
    assert shifts(fit, pooled(lacking, plan, 5)).max() < 1e-6


def test_a_small_study_keeps_the_terms_that_it_has_patients_for():
    table = network(SIZES | {"small": {"usual": 7, "new": 7}})
    table.loc[table.study == "small", "sex"] = "F"
    summaries, _ = summarize_studies(table, options(**ONE), 5)
    (small,) = (one for one in summaries if one.study == "small")
    assert small.first_stage.terms == ["age", "sex=M"]


def test_a_few_missing_values_are_not_counted_and_are_still_imputed():
    table, plan = network(), options(**ONE)
    table.loc[in_arm(table)[:2], "score"] = np.nan
    fit, plain = pooled(table, plan, 5), pooled(table, plan, 1)
    assert (fit.missingness.missing.sum(), plain.missingness.missing.sum()) == (0, 2)
    assert set(fit.baseline.query("study == 'trial 1'").n) == {200}
    assert noted(fit, "few_missing", "trial 1") and shifts(fit, plain).max() < 1e-6


def test_merged_levels_are_pooled_and_scored_as_merged():
    table, plan = graded(times=3), options(**ONE, **GRADED)
    at_top = table.index[(table.study == "south") & table.outcome.isin(LEVELS[3:])]
    table = table.drop(at_top.intersection(in_arm(table, "south", "newer"))[3:])
    fit, plain = pooled(table, plan, 5, trips=1), pooled(table, plan, 1, trips=1)
    assert noted(fit, "merged_levels", "south") and not noted(fit, "level_not_used")
    assert shifts(fit, plain).xs("intercept", level="term").max() < 0.5
    rows = "study == 'south' and validation == 'internal' and metric == 'bias'"
    assert fit.performance.query(f"{rows} and treatment == 'usual'").value.abs().max() < 0.15


def test_levels_that_no_site_tells_apart_are_doubted():
    table = graded(times=2).replace({"outcome": {"dead": "severe"}})
    table.loc[table.groupby("study").head(2).index, "outcome"] = "dead"
    fit = pooled(table, options(**ONE, **GRADED), 5)
    assert noted(fit, "levels_never_apart", levels=["severe"])


def test_a_part_with_a_small_cell_is_held_out_with_another():
    table = network({"north": SIZES["north"]}, times=2)
    east = table.index[(table.clinic == "east") & (table.arm == "new")]
    table.loc[east, "sex"] = ["M"] * 2 + ["F"] * (len(east) - 2)
    plan = options(**ONE, registries=["north"], split="clinic")
    fit = pooled(table, plan, 5, trips=1)
    parts = {tuple(model.held_out_parts) for model in fit.held_out_models.values()} - {()}
    assert sorted(map(len, parts)) == [1, 2] and ("east",) not in parts
    assert noted(fit, "parts_joined", "north")
    with pytest.raises(tb.InputError, match="too small to score by itself"):
        validate_models(table, list(pooled(table, plan, 1).held_out_models.values()), plan, 5)
    assert noted(pooled(table[table.clinic != "west"], plan, 5), "not_split", "north")


@pytest.mark.parametrize("job", ["transport", "develop"])
def test_check_foretells_the_export_without_an_arm_s_events(job, tmp_path):
    table = network({"trial 1": SIZES["trial 1"]}, binary=True)
    table.loc[in_arm(table), "sex"] = ["M"] * 2 + ["F"] * 98
    target = network().query("sex == 'F' or age > 72") if job == "transport" else None
    keys = {"control": "usual", "covariates": ["age", "sex"], "event": "yes", "jobs": 1}
    keys |= {"variables": {"sex": {"levels": ["F", "M"]}}}
    keys |= {job: {"methods": ["entropy"]} if job == "transport" else ONE}
    plan = write_plan(tmp_path, table, target, **keys)
    ((action, change),) = tb.check(plan).tables["export"].to_numpy()
    assert action == "change" and change in tb.summarize(plan, tmp_path / "out").to_approve
    assert "counted as sex=F" in " ".join(next(tmp_path.glob("out/s*.txt")).read_text().split())

    table.loc[in_arm(table), "outcome"] = ["no"] * 97 + ["yes"] * 3
    checked = tb.check(plan := write_plan(tmp_path, table, target, **keys))
    (refusal,) = checked.tables["export"].query("action == 'refuse'").detail
    assert refusal.startswith("An arm of study 'trial 1' has a few patients with the event")
    assert "what summarize would refuse" in repr(checked)
    with pytest.raises(tb.InputError, match="arm 'new' has 3 patients with the event"):
        tb.summarize(plan, tmp_path / "out")
