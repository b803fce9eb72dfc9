"""`develop` for a time to an event."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from develop_data import (
    SIZES,
    TIMED,
    assert_same_tables,
    effect,
    fitted,
    network,
    options,
    summarize_studies,
    timed,
)
from notes import doubted, noted
from numpy.testing import assert_allclose
from report_pages import Page, render

import trialbridge as tb
from trialbridge.cli import main
from trialbridge.learners.survival.fitted_times import spread_visits
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.learners.survival.smooth_hazards import TIME_BASIS
from trialbridge.prediction.validation.censored import CensoredArm, calibration
from trialbridge.simulation.outcomes import prediction_survival as stress

R = json.loads((Path(__file__).parents[1] / "reference/censored_scores.json").read_text("utf-8"))
ROWS = pd.DataFrame(R["rows"])
OURS = {"approaches": ["hierarchical"], **TIMED}
TRIALS = {name: {"usual": 400, "new": 400} for name in "AB"}


@cache
def usual_fit():
    return fitted(timed(), **TIMED)


def from_r(rows, **keys):
    keys |= {"time": "time", "outcome": "status", "event": 1, "horizon": 12, "jobs": 1}
    return tb.develop(rows, control=0, covariates=["x"], **keys)


def test_the_curves_end_at_the_first_screens_risks():
    fit = usual_fit()
    risks = 1 - fit.curves.groupby("treatment").survival.last()
    for row in fit.tables["absolute_risks"].itertuples():
        both = risks[[fit.model.treatments[0], row.treatment]]
        assert_allclose(both, [row.control_risk, row.risk], rtol=1e-9)


def test_the_fit_is_near_cox_s():
    model = from_r(ROWS, approaches=["hierarchical"], modifiers=[]).model
    found = model.coefficients.set_index(["treatment", "term"]).estimate
    assert abs(found["0", "x"] - R["cox"]["estimate"][1]) < 0.15 * R["cox"]["se"][1]
    common = effect(from_r(ROWS, approaches=["hierarchical"]), "hierarchical, tau = 0")
    assert abs(common.estimate - R["cox"]["estimate"][0]) < 0.2 * R["cox"]["se"][0]
    assert common.se == pytest.approx(R["cox"]["se"][0], rel=0.05)


@pytest.mark.parametrize(("as_published", "ses"), [(False, 0.15), (True, 0.03)])
def test_without_interactions_it_is_poisson_s_fit_to_a_row_an_interval(as_published, ses):
    rows = ROWS[ROWS.time > 0].assign(study="one")
    rows["time"] -= np.linspace(0, 1e-4, len(rows))  # Ties would be spread.
    model = from_r(rows, approaches=["IV"], min_cell=1, as_published=as_published).model
    exposure = np.clip(rows.time.to_numpy()[:, None] - np.arange(12), 0, 1)
    i, k = np.nonzero(exposure)
    long = rows.iloc[i]
    design = np.column_stack([np.ones(len(i)), long.x, TIME_BASIS[k], long.arm])
    events = long.status * (long.time <= k + 1)
    glm = sm.GLM(events, design, sm.families.Poisson(), exposure=exposure[i, k]).fit()
    ours = model.coefficients[:7]
    assert (
        np.abs(ours.estimate.to_numpy() - glm.params.to_numpy()) < ses * glm.bse.to_numpy()
    ).all()
    assert_allclose(ours.se, glm.bse, rtol=0.03)


@pytest.mark.parametrize("expected", R["scores"], ids=lambda scores: str(scores["time"]))
def test_scores_are_r_s(expected):
    risk = ROWS.risk.to_numpy()
    follow_up = FollowUp(
        ROWS.time.clip(upper=12).to_numpy(), (ROWS.status * (ROWS.time <= 12)).to_numpy(float)
    )
    arm = CensoredArm(follow_up, expected["time"], np.zeros(len(risk)), 5)
    found = arm.concordance(risk) | calibration(risk, arm.status, arm.weights)
    found = {metric: one.value for metric, one in found.items()}
    found |= {"risk": np.mean(arm.weights * arm.status), "time": arm.time}
    found["brier"] = np.mean(arm.weights * (arm.status - risk) ** 2)
    assert found == pytest.approx(expected, abs=1e-7)


def test_the_table_s_scores_are_those_of_predict():
    fit = from_r(ROWS, approaches=["hierarchical"])
    rows = ROWS.query("study == 'A' and arm == 1")
    risk = fit.held_out_models["hierarchical without A"].predict(rows).outcome.to_numpy()[1::2]
    follow_up = FollowUp(
        rows.time.clip(upper=12).to_numpy(), (rows.status * (rows.time <= 12)).to_numpy(float)
    )
    arm = CensoredArm(follow_up, 12, risk, 5)
    table = fit.performance.query("validation == 'external' and study == 'A' and treatment == '1'")
    found = table.set_index("metric").value
    assert found["brier"] == pytest.approx(np.mean(arm.weights * (arm.status - risk) ** 2))
    assert found["concordance"] == pytest.approx(arm.concordance(risk)["concordance"].value)
    assert (fit.calibration.n >= 20).all()


def test_benefit_is_scored_against_kaplan_and_meier_and_by_weighted_least_squares():
    fit, rows = from_r(ROWS, approaches=["hierarchical"]), ROWS[ROWS.study == "A"]
    risks = fit.held_out_models["hierarchical without A"].predict(rows).outcome.to_numpy()
    control, effect = risks[::2], (risks[1::2] - risks[::2]) * rows.arm.to_numpy()
    status, weights, biases = 1.0 * rows.status * (rows.time <= 12), np.empty(len(rows)), []
    for own in (rows.arm == 0, rows.arm == 1):
        follow_up = FollowUp(rows.time[own].clip(upper=12).to_numpy(), status[own].to_numpy())
        weights[own] = CensoredArm(follow_up, 12, control[own], 5).weights
        observed = 1 - sm.SurvfuncRight(follow_up.time, follow_up.event).surv_prob[-1]
        biases.append(np.average((control + effect)[own], weights=weights[own]) - observed)
    design = np.column_stack([1 - rows.arm, rows.arm, control, effect])
    slope = sm.WLS(status.to_numpy(), design, weights).fit().params[-1]
    table = fit.performance.query("validation == 'external' and study == 'A' and treatment == '1'")
    found = table.set_index("metric").value
    assert found["effect_bias"] == pytest.approx(biases[1] - biases[0])
    assert found["benefit_slope"] == pytest.approx(slope)


def test_many_patients_scores_are_hardly_rounded():
    rng = np.random.default_rng(0)
    risk = rng.beta(2, 3, 6000)
    status = (rng.random(6000) < risk**1.3).astype(float)
    eta = np.log(risk / (1 - risk))
    exact = sm.Logit(status, sm.add_constant(eta)).fit(disp=0).params[1]
    assert calibration(risk, status, np.ones(6000))["calibration_slope"].value == pytest.approx(
        exact, abs=1e-4
    )


def test_scores_allow_for_censoring_by_prognosis():
    table, rng = timed(TRIALS, times=5), np.random.default_rng(2)
    lost = rng.exponential(30 * np.exp(-table.score))
    table = table.assign(outcome=table.outcome.mask(lost < table.months, "alive"))
    fit = fitted(table.assign(months=np.minimum(lost, table.months)), registries=[], **OURS)
    assert noted(fit, "censoring_weighted", "A", "B")
    assert fit.performance.query("metric == 'bias' and treatment.isna()").value.abs().max() < 0.025


def test_risks_by_any_time_are_near_the_truth():
    model = fitted(timed(TRIALS, times=5), registries=[], **OURS).model
    patient = pd.DataFrame({"age": [55], "score": [1.0], "sex": ["F"]})
    for time in (0.5, 7, 24):
        truth = 1 - np.exp(-time / 30 * np.exp([0.5, 0.0]))
        found = model.predict(patient, horizon=time)
        assert_allclose(found.outcome, truth, rtol=0.12)
        assert found.effect_low[1] < truth[1] - truth[0] < found.effect_high[1] < 0
    pd.testing.assert_frame_equal(found, model.predict(patient))


def test_limits_follow_the_posterior():
    model, rng = usual_fit().model, np.random.default_rng(0)
    draws = rng.multivariate_normal(model.estimates.ravel(), model.covariance, 20_000)
    theta = draws.reshape(-1, *model.estimates.shape)
    theta[:, 1:] += theta[:, :1]
    z = np.r_[1, [70, 1, 1] - model.centre]
    hazards = np.exp((theta[..., :4] @ z)[..., None] + theta[..., 4:] @ TIME_BASIS.T)
    risks = 1 - np.exp(-hazards @ np.clip(4.5 - np.arange(12), 0, 1))
    found = model.predict(pd.DataFrame({"age": [70], "score": [1], "sex": ["M"]}), horizon=9)
    expected = np.quantile(risks - risks[:, :1], [0.025, 0.975], axis=0)
    assert_allclose(found[["effect_low", "effect_high"]].T, expected, atol=0.006)


@pytest.mark.parametrize("horizon", [24.01, 0, -1, np.nan, np.inf, "12", True])
def test_an_impossible_time_is_refused(horizon):
    with pytest.raises(tb.InputError, match=r"horizon (is .* ends at 24|must be a number)"):
        usual_fit().model.predict(timed()[:2], horizon=horizon)


def test_other_outcomes_take_no_horizon():
    model = fitted(network(), approaches=["IV"]).model
    with pytest.raises(tb.InputError, match="horizon is for a time to an event"):
        model.predict(network()[:2], horizon=3)


def test_a_saved_model_predicts_from_the_command_line(tmp_path):
    model, patients = usual_fit().model, timed()[:3]
    (tmp_path / "model.json").write_text(model.to_json(), encoding="utf-8")
    patients.to_csv(tmp_path / "patients.csv", index=False)
    paths = [str(tmp_path / name) for name in ("model.json", "patients.csv", "risks.csv")]
    assert main(["predict", *paths[:2], "--output", paths[2], "--horizon", "6"]) == 0
    assert_allclose(pd.read_csv(paths[2]).outcome, model.predict(patients, horizon=6).outcome)
    assert main(["predict", *paths[:2], "--horizon", "25"]) != 0


def test_the_unit_of_time_changes_nothing_but_the_unit():
    table = timed(missing=True).assign(months=lambda rows: rows.months.round())
    keys = {"approaches": ["IIb", "hierarchical"], **TIMED}
    months = fitted(table, **keys)
    days = fitted(table.assign(months=table.months * 30.4375), **keys | {"horizon": 730.5})
    assert_same_tables(
        months, days, 1e-9, ["effects", "coefficients", "performance", "calibration"]
    )
    assert_allclose(days.curves.time, months.curves.time * 30.4375)
    pd.testing.assert_frame_equal(
        months.model.predict(table, horizon=5), days.model.predict(table, horizon=5 * 30.4375)
    )


def exports(table):
    keys = {"registries": ["north"], "split": "clinic", **OURS}
    summaries = summarize_studies(table, options(**keys), 5)[0]
    return [one.to_json() for one in (*summaries, fitted(table, **keys).model)]


def test_no_patient_s_time_follows_from_a_summary_or_a_model():
    """Other times give the same files: any in a small cell, and a large cell's in any order."""
    table, rng = timed(times=2), np.random.default_rng(0)
    start = table.months // 2 * 2
    cells = table.months.groupby([table.study, table.arm, table.outcome, start])
    small = cells.transform("size") < 5
    other = cells.transform(rng.permutation).mask(small, start + rng.uniform(0.1, 1.9, len(table)))
    assert small.sum() > 100 and (other != table.months).mean() > 0.5
    assert exports(table.assign(months=other)) == exports(table)


def test_no_patient_s_time_is_in_or_follows_from_the_report():
    """Scores use only the order of times."""
    table = timed({"A": {"usual": 40, "new": 40}, "B": {"usual": 40, "new": 40}})
    start = table.months // 2 * 2
    small = table.groupby([table.study, table.arm, table.outcome, start]).age.transform("size") < 5
    table = table[small | (start >= 24)]
    other = start + 2 * ((table.months - start) / 2) ** 3
    one, two = (
        render(fitted(t, registries=[], **OURS)) for t in (table, table.assign(months=other))
    )
    assert one == two


def test_a_delayed_effect_is_found_and_reported():
    fit = fitted(timed(TRIALS, times=8, delay=8), registries=[], **OURS)
    change = fit.proportionality.iloc[0]
    assert abs(change.early) < 0.12 and change.late == pytest.approx(-0.5, abs=0.12)
    assert doubted(fit, "effect_changes", arm="new")
    text = Page(render(fit)["report.html"]).text
    assert "The effect of new changes with time" in text
    assert "Poisson regression on time at risk" in text and "half a non-event" not in text
    assert not doubted(usual_fit(), "effect_changes")


def test_nothing_is_silently_extrapolated():
    sizes = {"long": {"usual": 300, "new": 300}, "short": {"usual": 300, "newer": 300}}
    table = timed(sizes, ends={"short": 9})
    fit = fitted(table, registries=[], **OURS)
    assert doubted(fit, "beyond_follow_up", ends={"newer": 8})
    assert noted(fit, "scored_earlier", "short", time=8)
    patient = pd.DataFrame({"age": [55], "score": [0], "sex": ["F"]})
    assert not fit.model.predict(patient, horizon=8).extrapolated.any()
    assert fit.model.predict(patient, horizon=8.1).extrapolated.tolist() == [False, False, True]
    assert fit.curves.query("treatment == 'newer'").time.max() == 8

    short_registry = fitted(table, registries=["short"], **OURS)
    assert short_registry.model.predict(patient).extrapolated.all()


def test_a_late_effect_that_only_registries_show_is_doubted():
    fit = fitted(timed(ends={"trial 1": 9, "trial 2": 9}), **OURS)
    assert doubted(fit, "late_only_in_registries", ends={"new": 8, "newer": 8})


def test_an_arm_without_events_ties_and_zero_times():
    table = timed(TRIALS).assign(months=lambda rows: rows.months // 6 * 6)
    table.loc[table.arm == "new", ["outcome", "months"]] = "alive", 30
    fit = fitted(table, registries=[], **TIMED)
    assert fit.conduct.settled and effect(fit).ci_high < -2
    predicted = fit.model.predict(table).groupby("treatment").outcome.mean()
    rows = table[table.arm == "usual"]
    curve = sm.SurvfuncRight(rows.months, rows.outcome == "died")
    assert predicted["usual"] == pytest.approx(
        1 - curve.surv_prob[curve.surv_times <= 24][-1], abs=0.04
    )
    assert predicted["new"] < 0.005


def gaps_from_kaplan_meier(model, table, times):
    rows = table[table.arm == "usual"]
    curve = sm.SurvfuncRight(rows.months, rows.outcome == "died")
    return [
        model.predict(rows, horizon=time).query("treatment == 'usual'").outcome.mean()
        - (1 - curve.surv_prob[curve.surv_times <= time][-1])
        for time in times
    ]


@pytest.mark.parametrize(("every", "window"), [(3, 0), (6, 0), (12, 0), (6, 0.5), (12, 0.5)])
def test_events_seen_at_visits_give_the_risk_by_each_visit(every, window):
    table = timed(TRIALS, times=2)
    early = np.random.default_rng(0).uniform(0, window, len(table))
    table["months"] = np.ceil(table.months / every) * every - early
    fit = fitted(table, registries=[], **OURS)
    assert np.abs(gaps_from_kaplan_meier(fit.model, table, range(every, 25, every))).max() < 0.025
    assert not doubted(fit, "baseline_misses")


@pytest.mark.parametrize(
    ("window", "deaths", "unit", "later"),
    [(0, 0.3, 0, 1), (0.4, 0.3, 0, 1), (0.4, 0, 0, 1), (0, 0.3, 1, 1), (0.3, 0.3, 0, 4 / 3)],
)
def test_progression_at_visits_and_deaths_between_give_the_true_risk(window, deaths, unit, later):
    """The other arm's visits may come `later`, and times may be rounded up to a `unit`."""
    table, rng = timed(TRIALS, times=4), np.random.default_rng(0)
    latent, every = table.copy(), np.where(table.arm == "usual", 6, 6 * later)
    visit = np.ceil(table.months / every) * every + rng.uniform(-window, window, len(table))
    progressed = (table.outcome == "died") & (rng.random(len(table)) > deaths)
    months = table.months.mask(progressed, visit)
    table["months"] = np.ceil(months / unit) * unit if unit else months
    model = fitted(table, registries=[], **OURS | {"horizon": 24 + window}).model
    assert np.abs(gaps_from_kaplan_meier(model, latent, [3, 6, 12, 18, 24])).max() < 0.025


@pytest.mark.parametrize("n", [60, 400, 5000])
def test_times_without_visits_are_left_as_they_are(n):
    rng = np.random.default_rng(n)
    for _ in range(10):
        falling, rising, peaked = (
            9 * rng.weibull(0.4, n),
            9 * rng.weibull(4, n),
            rng.gamma(9, 0.3, n),
        )
        for event in (falling, rising, peaked, np.minimum(20 * falling, rising)):
            time = np.minimum(event, rng.exponential(30, n).clip(max=12))
            given = FollowUp(time, 1.0 * (time == event))
            assert (spread_visits(given, np.arange(n) % 2, 5).time == time).all()


@pytest.mark.parametrize("seed", range(5))
def test_spreading_keeps_kaplan_and_meier_s_estimate_at_each_visit(seed):
    rng = np.random.default_rng(seed)
    arm, event, time = rng.integers(2, size=400), rng.random(400) < 0.6, rng.uniform(0, 12, 400)
    visits = np.array([2.5, 4])[arm]
    time = np.where(event, np.ceil(time / visits) * visits, time)
    given = FollowUp(time.clip(max=12), 1.0 * (event & (time <= 12)))
    spread = spread_visits(given, arm, 5)
    assert len(np.unique(spread.time[given.event > 0])) == given.event.sum()
    for rows in (arm == 0, arm == 1):
        before, after = (sm.SurvfuncRight(f.time[rows], f.event[rows]) for f in (given, spread))
        at_visits = np.searchsorted(after.surv_times, before.surv_times, "right") - 1
        assert_allclose(after.surv_prob[at_visits], before.surv_prob)


def test_events_that_come_all_at_once_are_doubted_and_keep_the_baseline():
    table = timed(TRIALS, times=10)
    at_once = np.random.default_rng(0).uniform(11.5, 12, len(table))
    table["months"] = table.months.mask(table.outcome == "died", at_once)
    fit = fitted(table, registries=[], **OURS)
    assert doubted(fit, "baseline_misses", "A", "B")
    assert -0.2 < gaps_from_kaplan_meier(fit.model, table, [24])[0] < 0


def test_censoring_by_curved_prognosis_makes_no_effect():
    scenario = next(one for one in stress.SURVIVAL if "curved" in one.name)
    large = stress.Survival(**vars(scenario) | {"patients": 6000})
    assert np.abs(stress.score_survival(large, 0, 0, [])["hierarchical"][:, 0]).max() < 0.02


def test_missing_outcomes_by_curved_prognosis_make_no_effect():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=8000), "arm": np.arange(8000) % 2, "study": "A"})
    rows["time"], rows["status"] = 15 * rng.exponential(np.exp(-0.5 * rows.x**2)), 1
    rows["time"] = rows.time.mask(rng.random(8000) < rows.arm / (1 + np.exp(2 - rows.x**2)))
    weighted, omitted = (from_r(rows, approaches=["IV"], as_published=on) for on in (False, True))
    assert noted(weighted, "dropout_weighted")
    assert abs(effect(weighted, "IV").estimate) < 0.06 < 0.12 < abs(effect(omitted, "IV").estimate)


def test_the_choice_of_control_changes_no_prediction():
    table = timed()
    one, other = (
        fitted(table, control=control, **OURS)
        .model.predict(table[:20])
        .groupby("treatment")
        .outcome
        for control in ("usual", "newer")
    )
    assert_allclose(one.mean(), other.mean(), atol=0.002)


def test_modifiers_classes_and_the_bootstrap():
    keys = {"modifiers": ["score"], "classes": {"both": ["new", "newer"]}, "bootstrap": 3}
    fit = fitted(timed(), **keys, **OURS)
    estimates = fit.model.coefficients.pivot(index="treatment", columns="term", values="estimate")
    assert (
        estimates.age["new"]
        == 0
        != estimates.score["new"]
        == pytest.approx(estimates.score["newer"])
    )
    scores = fit.performance.query(
        "metric == 'concordance' and treatment.isna() and study == 'north'"
    )
    scores = scores.set_index("validation").value
    assert 0 < abs(scores["corrected"] - scores["internal"]) < 0.05


def test_a_resample_s_repeated_rows_pass_for_neither_visits_nor_ties(monkeypatch):
    moved = []

    def watched(follow_up, arm, fewest):
        spread = spread_visits(follow_up, arm, fewest)
        moved.append(np.count_nonzero(spread.time != follow_up.time))
        return spread

    monkeypatch.setattr("trialbridge.outcomes.time_to_event.spread_visits", watched)
    fit = fitted(timed({"north": SIZES["north"]}), registries="north", bootstrap=8, **OURS)
    assert "corrected" in set(fit.performance.validation)
    assert moved
    assert not any(moved)
