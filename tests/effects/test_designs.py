"""Counts, ordered levels, clusters, further columns, and outcomes missing not at random."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from notes import doubted, noted
from plans import assert_sites_equal_one_run
from pytest import approx
from transport_data import row

import trialbridge as tb
from trialbridge.learners.glm import GAUSSIAN
from trialbridge.learners.smoother import smoother
from trialbridge.simulation.outcomes.designs import Visits
from trialbridge.simulation.outcomes.stress import DESIGNS
from trialbridge.simulation.transport import MEASURES, score

R = json.loads((Path(__file__).parents[1] / "reference" / "designs.json").read_text())
TRIAL = pd.DataFrame(R["trial"]).assign(study="A")
QUICK = ["unweighted", "logistic", "tmle", "regression", "network"]
COUNT = {"outcome": "count", "outcome_type": "count", "exposure": "years"}
LEVELS = {"outcome": "level", "outcome_levels": [0, 1, 2, 3]}


def transport(trials=TRIAL, target=TRIAL, **options):
    usual = {"control": 0, "covariates": ["age"], "methods": QUICK, "jobs": 1}
    return tb.transport(trials, target, **usual | options)


def assert_near(result, theirs, transform=np.log, exact=1e-6):
    """Unweighted, it is R's. The other methods, in the trial's own patients, are near that."""
    for one in result.pooled.itertuples():
        plain = one.method == "unweighted"
        slack = exact if plain else theirs["se"] / 2
        assert transform(one.estimate) == approx(theirs["estimate"], abs=slack)
        assert one.se == approx(theirs["se"], rel=exact if plain else 0.25)


def test_rates_are_those_of_glm_with_a_sandwich():
    assert_near(transport(**COUNT), R["rates"])


def test_ordered_levels_are_those_of_polr_and_wilcoxon():
    result = transport(**LEVELS)
    assert_near(result, R["levels"], exact=1e-4)
    assert row(result.scales, "unweighted", scale="win_probability").estimate == approx(R["wins"])
    shares = result.distribution[result.distribution.method == "unweighted"].probability
    assert shares.tolist() == approx(
        pd.crosstab(TRIAL.arm, TRIAL.level, normalize=0).values.ravel()
    )
    assert row(result.arms, "unweighted", arm="1").estimate == approx(
        1 + TRIAL.level[TRIAL.arm == 1].mean()
    )


def test_clusters_have_the_variances_of_survey_sandwich_and_coxph():
    rows = TRIAL.assign(high=TRIAL.score > 0, died=1)
    schools, published = (
        tb.Data(rows, cluster="school"),
        {"methods": "unweighted", "as_published": True},
    )
    assert_near(transport(schools, outcome="score"), R["cr2"], float)
    assert_near(transport(schools, outcome="score", **published), R["means"], float)
    odds = {"outcome": "high", "event": True, "scale": "odds_ratio"}
    assert_near(transport(schools, **odds, **published), R["odds"])
    timed = {"outcome": "died", "event": 1, "time": "time", "horizon": 1}
    assert_near(transport(schools, **timed, **published), R["cox"])


def test_clusters_count_for_less_beside_individuals_and_bart_leaves_them_out():
    other = TRIAL.assign(study="B", score=TRIAL.score.to_numpy()[::-1], age=TRIAL.age + 0.37)
    both = [tb.Data(TRIAL.assign(score=TRIAL.score + TRIAL.school % 3), cluster="school"), other]
    result = transport(both, outcome="score", methods=["tmle", "bart"], pooling="common")
    clustered, plain = (row(result.per_trial, study=name) for name in "AB")
    assert clustered.ess < 0.7 * plain.ess and clustered.pooling_weight < 0.4
    assert result.left_out[["study", "method"]].values.tolist() == [["A", "bart"]]


def test_a_cluster_is_held_out_as_by_refitting():
    z, y, school = (
        TRIAL[["age", "arm"]].assign(one=1).to_numpy(),
        TRIAL.score.to_numpy(),
        TRIAL.school.to_numpy(),
    )
    held_out = smoother(z, y, GAUSSIAN, np.zeros(3), cluster=school).held_out
    refit = np.linalg.lstsq(z[school != 3], y[school != 3])[0]
    assert held_out[school == 3] == approx(z[school == 3] @ refit)


def several(n=300, k=3, seed=0):
    """The log rate, and the log odds of a higher level, fall by 0.4 under treatment."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"study": np.repeat(list("ABCD")[:k], n), "arm": np.arange(k * n) % 2})
    rows["age"], rows["years"] = rng.normal(48, 10, k * n), rng.uniform(0.2, 2, k * n)
    rows["before"] = rng.normal(size=k * n)
    eta = 0.03 * (rows.age - 50) - 0.4 * rows.arm
    rows["count"] = rng.poisson(rows.years * np.exp(eta) * rng.exponential(size=k * n))
    rows["level"] = np.digitize(eta + rng.logistic(size=k * n), [-1, 0, 1.5])
    rows["score"] = eta + rows.before + 0.5 * rng.normal(size=k * n)
    return rows.assign(visit=rows.score + rng.normal(size=k * n), school=np.arange(k * n) % 20)


def test_the_unit_of_exposure_changes_nothing_but_the_unit():
    rows = several(100).pipe(lambda r: r.assign(count=r["count"].mask(r.index % 7 == 0)))
    years, days = (transport(rows.assign(years=rows.years * by), **COUNT) for by in (1, 365.25))
    unit = np.where(years.scales.scale == "difference", 365.25, 1)
    for column in ("estimate", "ci_low", "ci_high"):
        np.testing.assert_allclose(days.scales[column] * unit, years.scales[column], rtol=1e-5)
        np.testing.assert_allclose(
            days.missing_outcomes[column], years.missing_outcomes[column], rtol=1e-5
        )


def test_reversing_the_levels_inverts_the_effect():
    rows = several(100)
    up, down = (
        transport(rows, **LEVELS | {"outcome_levels": own}).scales
        for own in ([0, 1, 2, 3], [3, 2, 1, 0])
    )
    inverse = np.where(up.scale == "odds_ratio", 1 / up.ci_high, 1 - up.ci_high)
    np.testing.assert_allclose(down.ci_low, inverse, rtol=5e-3)


def test_a_trial_with_one_level_is_left_out():
    rows = several(100)
    rows.loc[rows.study == "A", "level"] = 2
    assert set(transport(rows, **LEVELS).left_out.study) == {"A"}


def test_a_level_that_one_trial_lacks_shifts_no_other():
    rows = several()
    rows.loc[(rows.study == "A") & (rows.level == 1), "level"] = 2
    result = transport(rows, **LEVELS)
    alone = transport(rows[rows.study == "A"], **LEVELS | {"outcome_levels": [0, 2, 3]})
    for method in QUICK[:-1]:
        assert row(result.per_trial, method, study="A").estimate == approx(
            row(alone.pooled, method).estimate
        )
    network, tmle = row(result.pooled, "network"), row(result.pooled)
    assert np.log(network.estimate / tmle.estimate) == approx(0, abs=tmle.se / 3)


@pytest.mark.parametrize("keys", [COUNT, LEVELS], ids=["count", "ordinal"])
def test_arms_that_do_not_overlap_give_finite_limits(keys):
    rows = several(60)
    rows["count"] *= 1 - rows.arm
    rows["level"] = rows.level // 2 + 2 * (1 - rows.arm)
    result = transport(rows, **keys)
    assert len(result.pooled) == len(QUICK)
    assert ((result.pooled.ci_low > 0) & (result.pooled.ci_high < 0.5)).all()


@pytest.mark.parametrize("keys", [COUNT, LEVELS], ids=["count", "ordinal"])
def test_a_published_trial_gives_what_its_rows_do(keys):
    rival = several(1500, 1, seed=1).assign(study="P")
    arms = rival.groupby(["study", "arm"])
    table = arms.agg(n=("age", "size"), age_mean=("age", "mean"), age_sd=("age", "std"))
    if keys is COUNT:
        table = table.assign(events=arms["count"].sum(), exposure=arms.years.sum())
    else:
        table = table.join(arms["level"].value_counts().unstack().add_prefix("level="))
    table = table.reset_index().assign(arm=["0", "rival"])
    studies = [several(), tb.Published(table)]
    result = transport(studies, tb.Target.from_study("P"), methods=None, pooling="common", **keys)
    own = row(transport(rival, methods="unweighted", **keys).pooled, "unweighted")
    ours = row(result.pooled, "network", treatment="rival")
    assert np.log(ours.estimate / own.estimate) == approx(0, abs=own.se / 4)
    assert ours.se == approx(own.se, rel=0.15)
    bucher = row(result.contrasts, "regression", treatment="1", comparator="rival")
    assert bucher.se == approx(np.hypot(own.se, row(result.pooled, "regression").se), rel=0.1)
    if keys is COUNT:
        assert noted(result, "printed_counts") and not doubted(result, "printed_counts")


@pytest.mark.parametrize(
    ("treated", "shape", "lost"), [(0.8, 1e6, 0), (0.5, 4, 0), (0.5, 1e6, 0.3)],
    ids=["4:1", "uneven exposures", "dropout"],
)  # fmt: skip
def test_printed_counts_borrow_the_true_dispersion(treated, shape, lost):
    rng, n, k = np.random.default_rng(0), 20_000, 0.8
    rows = pd.DataFrame({"study": "A", "arm": 1 * (rng.random(n) < treated)})
    rows["years"] = rng.gamma(shape, 1 / shape, n)
    counts = rng.poisson(rows.years * rng.gamma(1 / k, k, n))
    rows["count"] = np.where(rng.random(n) < lost, np.nan, counts)
    table = {"study": "P", "arm": ["0", "rival"], "n": 200, "events": 200, "exposure": 200}
    studies = [rows, tb.Published(pd.DataFrame(table))]
    result = transport(studies, None, covariates=[], methods=None, **COUNT)
    (said,) = (one for one in result.coded_notes if one.code == "printed_counts")
    assert said.values["k"] == approx(k * (1 + 1 / shape), rel=0.1)


def errors(name, methods, **changes):
    scenario = next(one for one in DESIGNS if one.name == name).model_copy(update=changes)
    scores = score(scenario, 0, 0, methods)
    return np.array([scores[m][0, [MEASURES.index(k) for k in ("bias", "se")]] for m in methods]).T


LARGE = {"trials": 1, "patients": 20_000, "target_size": 5000}


def test_exposure_that_depends_on_prognosis_brings_no_bias():
    bias, se = errors("count, curved prognosis and exposure by it", QUICK[1:], **LARGE)
    assert (np.abs(bias) < 2.5 * se).all() and (se < 0.05).all()


def test_earlier_visits_remove_the_bias_of_dropout():
    ignored = errors("earlier visits, ignored", QUICK[1:], **LARGE)[0]
    bias, se = errors("earlier visits", QUICK[1:], **LARGE)
    assert (ignored < -0.12).all() and (np.abs(bias) < 2.5 * se).all() and (se < 0.03).all()


def test_earlier_visits_that_reflect_exposure_leave_the_rates_right():
    scenario = DESIGNS[0].model_copy(update={"visits": Visits(), **LARGE})
    assert abs(score(scenario, 0, 0, ["tmle"])["tmle"][1, 0]) < 0.03


def test_adjusting_is_analysis_of_covariance():
    import statsmodels.formula.api as smf

    rows = several(600, 1)
    ancova = smf.ols("score ~ arm + age + before", rows).fit()
    plain, adjusted = (
        transport(rows, rows[["age"]], outcome="score", adjust=a).pooled for a in (None, "before")
    )
    assert (adjusted.se < 0.6 * plain.se).all()
    for method in QUICK[2:]:
        assert row(adjusted, method).estimate == approx(
            ancova.params["arm"], abs=ancova.bse["arm"] / 5
        )
        assert row(adjusted, method).se == approx(ancova.bse["arm"], rel=0.1)


def with_dropout(rows, column):
    return rows.assign(
        **{column: rows[column].mask(np.random.default_rng(2).random(len(rows)) < 0.25)}
    )


def test_a_shift_and_a_jump_move_the_effect_by_the_share_missing():
    rows = with_dropout(several(2000, 1), "score")
    table = transport(rows, outcome="score", methods="unweighted").missing_outcomes
    share, at_random = rows.score[rows.arm == 1].isna().mean(), table.estimate[0]
    shifts, named = table[table.assumption == "shift"], table.set_index("assumption")
    assert shifts.estimate.tolist() == approx((at_random + share * shifts["shift"]).tolist())
    assert named.ci_high["tipping point"] == approx(0, abs=1e-5)
    assert named.estimate["jump to reference"] == approx((1 - share) * at_random, abs=0.01)
    assert transport(several(100), outcome="score").missing_outcomes.empty


@pytest.mark.parametrize(
    "keys", [{"outcome": "high", "event": 1}, LEVELS], ids=["binary", "ordinal"]
)
def test_failure_imputation_is_an_analysis_of_the_filled_rows(keys):
    rows = with_dropout(several(2000, 1).assign(high=lambda r: 1 * (r.level > 1)), keys["outcome"])
    keys = keys | {"methods": "unweighted", "better": "higher"}
    ours = transport(rows, **keys).missing_outcomes.set_index("assumption").loc["failure"]
    filled = transport(rows.fillna(0), **keys).pooled.iloc[0]
    assert ours.estimate == approx(filled.estimate, rel=0.03)
    assert ours.ci_high - ours.ci_low == approx(filled.ci_high - filled.ci_low, rel=0.1)


@pytest.mark.parametrize("keys", [COUNT, LEVELS], ids=["count", "ordinal"])
def test_sites_give_what_one_run_does(tmp_path, keys):
    rows = with_dropout(several(), keys["outcome"])
    keys = keys | {"control": 0, "covariates": ["age"], "auxiliary": ["visit"]}
    keys["transport"] = {"methods": QUICK, "adjust": ["before"]}
    assert_sites_equal_one_run(tmp_path, rows, TRIAL[["age"]], keys)


def test_a_network_that_heads_has_the_tipping_point():
    result = transport(with_dropout(several(), "score"), outcome="score", primary="network")
    table, headline = result.missing_outcomes, row(result.pooled, "network")
    at_random = row(table, "network", assumption="missing at random")
    assert [at_random.estimate, at_random.ci_low] == approx([headline.estimate, headline.ci_low])
    assert row(table, "network", assumption="tipping point").ci_high == approx(0, abs=1e-5)
