"""Intervals of the measures, their pooling, benefit by quarter, decision curves and the doubts."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from develop_data import COUNTED, TIMED, centres, counted, fitted, timed, validate_models
from notes import doubted, noted
from numpy.testing import assert_allclose
from scipy import stats

import trialbridge as tb
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.outcomes.measures import concordance
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation import errors
from trialbridge.prediction.validation.bins import ArmRows, Cutter, binned
from trialbridge.prediction.validation.censored import CensoredArm
from trialbridge.prediction.validation.measures import Measure, shared_variance
from trialbridge.prediction.validation.pooled import pooled

FOLDER = Path(__file__).parents[1] / "reference"
R = json.loads((FOLDER / "measures.json").read_text("utf-8"))
ROWS = pd.DataFrame(json.loads((FOLDER / "censored_scores.json").read_text("utf-8"))["rows"])
KEYS = {"control": "c", "covariates": ["x", "z"], "approaches": ["hierarchical"], "jobs": 1}
BAD = ["miscalibrated", "level_missed", "worse_than_mean", "weak_benefit"]


def measured(rng, d):
    return rng.normal(d.x + (d.arm == "t") * (1 + d.z + 0.5 * d.x), 1 + 0.5 * np.abs(d.x))


def events(rng, d):
    return 1 * (d.x + (d.arm == "t") * (d.z - 1) + rng.logistic(size=len(d)) > 0)


@cache
def case(binary=False, clustered=False):
    """The fit, and every patient's held-out predictions."""
    table = centres(3, 800, events if binary else measured)
    table["site"] = table.index // 20
    given = tb.Data(table, cluster="site") if clustered else table
    fit = tb.develop(given, **KEYS, **({"event": 1, "better": "lower"} if binary else {}))
    for study, own in table.groupby("study"):
        both = fit.held_out_models[f"hierarchical without {study}"].predict(own).outcome.to_numpy()
        table.loc[own.index, "base"], table.loc[own.index, "effect"] = both[::2], np.diff(both)[::2]
    table["t"] = 1.0 * (table.arm == "t")
    return fit, table.assign(predicted=table.base + table.t * table.effect)


def held_out(frame, study="S0"):
    rows = frame[frame.validation == "external"].fillna({"study": "total", "treatment": "all"})
    return rows[rows.study == study]


@pytest.mark.parametrize("clustered", [False, True])
def test_standard_errors_are_statsmodels_sandwiches(clustered):
    fit, table = case(clustered=clustered)
    rows, ours = (
        table[table.study == "S0"],
        held_out(fit.performance).set_index(["metric", "treatment"]),
    )
    units = 20 if clustered else 400
    kind = {
        "cov_type": "cluster",
        "cov_kwds": {"groups": rows.site if clustered else rows.index, "use_correction": False},
    }

    arms = np.column_stack([1 - rows.t, rows.t])

    def se(y, contrast):
        cov = sm.OLS(np.asarray(y), arms).fit(**kind).cov_params()
        return np.sqrt(contrast @ cov @ np.array(contrast) * units / (units - 1))

    # The arms' sizes are fixed, so a slope's influences are centred within them.
    line = sm.OLS(
        rows.outcome.to_numpy(), np.column_stack([arms, rows.base, rows.t * rows.effect])
    ).fit()
    error, influence = rows.predicted - rows.outcome, line.model.pinv_wexog * line.resid
    squares = (rows.outcome - rows.outcome.mean()) ** 2
    unexplained = (error**2 - squares * (error**2).mean() / squares.mean()) / squares.mean()
    expected = {
        ("bias", "t"): se(error, contrast=[0, 1]),
        ("effect_bias", "t"): se(error, contrast=[-1, 1]),
        ("mse", "all"): se(error**2, contrast=[0.5, 0.5]),
        ("r2", "all"): se(unexplained, contrast=[0.5, 0.5]),
        ("baseline_slope", "all"): se(influence[2], contrast=[400, 400]),
        ("benefit_slope", "t"): se(influence[3], contrast=[400, 400]),
    }
    assert ours.se[list(expected)].to_dict() == pytest.approx(expected)
    assert ((ours.ci_low < ours.value) & (ours.value < ours.ci_high)).all()
    bias = ours.loc["bias", "t"]
    # Uneven influence leaves fewer degrees of freedom than there are units.
    assert 1 <= (bias.ci_high - bias.value) / bias.se / stats.t.ppf(0.975, units - 1) < 1.1


def test_a_total_s_error_is_that_of_all_its_patients():
    fit, table = case()
    ours = held_out(fit.performance, "total").set_index(["metric", "treatment"]).se
    cells = pd.get_dummies(table.study + table.arm, dtype=float)
    design = np.column_stack([cells, table.base, table.t * table.effect])
    slopes = sm.OLS(table.outcome.to_numpy(), design).fit(cov_type="HC0").bse[-2:]
    assert_allclose([ours["baseline_slope", "all"], ours["benefit_slope", "t"]], slopes, rtol=0.03)
    loss = ((table.predicted - table.outcome) ** 2).groupby([table.study, table.arm])
    assert ours["mse", "all"] == pytest.approx(np.linalg.norm(loss.sem()) / 6)


def test_a_large_arm_s_shortcut_gives_the_same_errors(monkeypatch):
    fit, table = case(binary=True)
    monkeypatch.setattr(errors, "MANY", 100)
    monkeypatch.setattr(errors, "CHUNK", 150)
    assert_allclose(
        tb.develop(table, **KEYS, event=1).performance.se, fit.performance.se, rtol=0.002
    )


def test_many_patients_auc_is_hardly_rounded():
    rng = np.random.default_rng(0)
    score = np.r_[rng.normal(size=9999), 40]
    y = 1.0 * (score + rng.logistic(size=10_000) > 3)
    u = stats.mannwhitneyu(score[y == 1], score[y == 0]).statistic
    assert concordance(score, y).value == pytest.approx(u / y.sum() / (1 - y).sum(), abs=1e-5)


def test_logistic_calibration_has_statsmodels_errors():
    fit, table = case(binary=True)
    rows, ours = table.query("study == 'S0' and arm == 'c'"), held_out(fit.performance)
    eta, family = np.log(rows.base / (1 - rows.base)).to_numpy(), sm.families.Binomial()
    level = sm.GLM(rows.outcome.to_numpy(), np.ones(400), family, offset=eta).fit(cov_type="HC0")
    slope = sm.GLM(rows.outcome.to_numpy(), sm.add_constant(eta), family).fit(cov_type="HC0")
    se = ours[ours.treatment == "c"].set_index("metric").se * np.sqrt(399 / 400)
    assert_allclose(
        se[["calibration_intercept", "calibration_slope"]], [level.bse[0], slope.bse[1]], rtol=1e-5
    )
    assert ours.ci_low.notna().all() and "c_for_benefit" in set(ours.metric)


def test_concordance_has_r_s_errors():
    status, risk = (ROWS.status * (ROWS.time <= 12)).to_numpy(float), ROWS.risk.to_numpy()
    auc = concordance(risk, status)
    assert_allclose([auc.value, np.linalg.norm(auc.influence)], R["auc"], rtol=0.003)
    follow_up = FollowUp(ROWS.time.clip(upper=12).to_numpy(), status)
    c = CensoredArm(follow_up, 12, risk, 5).concordance(risk)["concordance"]
    assert_allclose([c.value, np.linalg.norm(c.influence)], R["concordance"], rtol=1e-7)


def test_pooling_is_metafor_s():
    parts = [
        Measure(None, "auc", auc, 100, se, 1e12)
        for auc, se in zip(*R["studies"].values(), strict=True)
    ]
    assert_allclose(pooled(parts, 0.95), [6, 600, *R["pooled"]], rtol=1e-6)


def test_studies_that_fit_each_other_s_models_double_the_variance_of_noise_alone():
    def gain(value, studies=10):
        return shared_variance(Measure("t", "benefit_slope", value, 100, 0.05, 99), 3, studies)

    assert gain(0) == pytest.approx(1)
    assert gain(1) < 0.01
    assert (gain(-1, 4), gain(0, 1)) == (3, 0)


@pytest.mark.parametrize(("by", "key"), [("risk", "base"), ("benefit", "effect")])
def test_quarters_are_differences_of_the_arms_means(by, key):
    fit, table = case()
    quarter = table.groupby("study")[key].transform(lambda own: pd.qcut(own, 4, labels=False))
    cells = table.assign(quarter=quarter).query("study == 'S0'").groupby(["arm", "quarter"]).outcome
    ours = held_out(fit.benefit_by_quarter).query("by == @by")
    assert_allclose(ours.observed, cells.mean()["t"] - cells.mean()["c"])
    assert_allclose(ours.se, np.hypot(cells.sem()["t"], cells.sem()["c"]))
    total = held_out(fit.benefit_by_quarter, "total").query("by == @by")
    assert_allclose(total.predicted, table.effect.groupby(quarter).mean())


def test_decision_curves_are_near_those_of_the_rows():
    fit, table = case(binary=True)
    curves, control = held_out(fit.decision_curves, "total"), table[table.arm == "c"]
    assert set(curves.better.dropna()) == {"lower"}
    for row in curves.query("by == 'risk' and threshold < 0.7").itertuples():
        gain = (control.outcome - row.threshold) / (1 - row.threshold)
        assert row.treat_all == pytest.approx(gain.mean())
        assert row.net_benefit == pytest.approx(
            (gain * (control.base > row.threshold)).mean(), abs=0.015
        )
    for row in curves.query("by == 'benefit'").itertuples():
        chosen = -table.effect > row.threshold
        gain = 2 * table.outcome * (1 - 2 * table.t) - row.threshold
        assert row.treat_all == pytest.approx(gain.mean(), abs=0.01)
        assert row.net_benefit == pytest.approx((gain * chosen).mean(), abs=0.02)
    assert set(case()[0].decision_curves.better) == {"lower", "higher"}


def test_events_per_parameter():
    fit, table = case(binary=True)
    total = fit.events_per_parameter.iloc[0]
    assert (total.events, total.parameters) == (table.outcome.value_counts().min(), 6)
    assert case()[0].events_per_parameter.per_parameter.tolist() == [400, *[800 / 6] * 3]


@pytest.mark.parametrize(("table", "keys"), [(timed(), TIMED), (counted(), COUNTED)])
def test_times_and_counts_have_every_table(table, keys):
    fit = fitted(table, approaches=["hierarchical"], **keys)
    seen = table.eval("outcome == 'died' and months <= 24") if "time" in keys else table.outcome
    assert fit.events_per_parameter.events[0] == seen.sum()
    assert fit.performance.ci_low.notna().all()
    assert set(fit.pooled_performance.design) == {"registry", "trial"}
    assert set(fit.benefit_by_quarter.design) == {"trial"}
    assert np.isfinite(fit.decision_curves.net_benefit).all() and len(fit.decision_curves)


def test_a_treatment_of_one_trial_is_grouped_internally():
    table = centres(3, 200, measured)
    table.loc[(table.study == "S0") & (table.arm == "t"), "arm"] = "u"
    rows = tb.develop(table, **KEYS).benefit_by_quarter
    assert set(zip(rows.treatment, rows.validation, strict=True)) == {
        ("t", "external"),
        ("u", "internal"),
    }


@pytest.mark.parametrize("seed", range(10))
def test_no_bin_tells_of_a_few_patients(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(40, 600)
    x = rng.normal(size=n)
    y = (x + rng.logistic(size=n) > 2) * (rng.exponential(size=n) if seed % 2 else 1.0)
    arm, cutter = ArmRows.of(np.arange(n), y, np.ones(n), None), Cutter(5)
    cutter.meet(arm)
    bins, _ = binned(arm, cutter, x)
    cells = np.split(y[np.argsort(x)], np.cumsum([one.n for one in bins])[:-1])
    assert_allclose([one.observed for one in bins], [cell.mean() for cell in cells])
    assert len(bins) == 1 or min(np.count_nonzero(cell) for cell in cells) >= 5
    # One swap across a cut would give both patients' outcomes, from two means and two errors.
    swapped, pair = x.copy(), np.argsort(x)[[bins[0].n - 1, bins[0].n % n]]
    swapped[pair] = x[pair[::-1]]
    assert [one.observed for one in binned(arm, cutter, swapped)[0]] == [b.observed for b in bins]


def test_a_site_with_few_events_merges_its_groups_and_needs_no_approval():
    def rare(rng, d):
        return 1 * (d.x + rng.logistic(size=len(d)) > 2.3)

    table, plan = centres(3, 500, rare), DevelopOptions.parse(KEYS | {"event": 1}, "test")
    models = list(tb.develop(table, **KEYS, event=1).held_out_models.values())
    (scores,), remarks = validate_models(table[table.study == "S0"], models, plan, 5)
    assert not remarks
    arms = scores.validations[0].models[0].arms
    assert min(round(one.n * one.observed) for arm in arms for one in arm.bins) >= 5
    assert 1 < len(arms[1].groupings[0].groups) < 4


def test_a_very_small_arm_has_no_errors_but_the_total_does():
    table = centres(4, 200, measured).drop(range(8, 100))
    scores = tb.develop(table, **KEYS).performance
    assert held_out(scores).se.isna().all()
    assert held_out(scores, "total").se.notna().all()


def test_what_is_bad_leads_and_a_sound_model_raises_nothing():
    assert not any(noted(case(binary)[0], code) for code in BAD for binary in (False, True))

    def unlike(rng, d):
        registry = d.study.isin(["S0", "S1", "S2", "S3"])
        return rng.normal(
            d.x * np.where(d.study == "S0", 3, 0.3)
            + (d.arm == "t") * d.z * np.where(registry, 3, -0.5)
            + 0.8 * (d.study == "S1")
        )

    fit = tb.develop(centres(6, 400, unlike), **KEYS, registries=["S0", "S1", "S2", "S3"])
    assert doubted(fit, "weak_benefit") and doubted(fit, "miscalibrated")
    assert "benefit slope" in fit.doubts[0]
    assert noted(case()[0], "no_registry") and not doubted(case()[0], "no_registry")
    shifted = case()[1].assign(outcome=lambda d: d.outcome + 0.8 * (d.study == "S1"))
    assert doubted(tb.develop(shifted, **KEYS), "level_missed")
