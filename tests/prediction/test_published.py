"""Published trials, `modifiers` and `classes` in `develop`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from develop_data import COMMON, coefficient, fitted, network, printed
from notes import doubted, needs_a_trip, noted
from plans import write_plan
from report_pages import Page, assert_shows

import trialbridge as tb

OURS = {"A": {"usual": 200, "new": 200}, "B": {"usual": 150, "new": 150}}
THEIRS = {"P": {"usual": 200, "rival": 200}, "Q": {"rival": 150, "newer": 150, "other": 150}}
PATIENTS = pd.DataFrame({"age": [55, 55, 55, 95], "score": [0, 1, -2, 0], "sex": "F"})
BOTH = pytest.mark.parametrize("binary", [False, True])


def with_print(rows, table, **options):
    event = {"event": "yes"} if rows.outcome.dtype.kind != "f" else {}
    studies = [rows] if table is None else [rows, tb.Published(table)]
    return fitted(studies, **{"registries": []} | event | options)


def dossier(binary=False):
    return network(OURS, binary=binary), printed(network(THEIRS, seed=2, binary=binary))


def effects(fit, source="hierarchical"):
    return fit.effects[fit.effects.source == source].set_index("treatment")


def widths(fit, treatment):
    predicted = fit.model.predict(PATIENTS).query("treatment == @treatment")
    return (predicted.effect_high - predicted.effect_low).to_numpy()


@BOTH
def test_a_trial_reduced_to_its_table_gives_nearly_the_effect_of_its_rows(binary):
    rows = network(OURS | {"P": {"usual": 600, "newer": 600}}, binary=binary)
    # Its patients are unlike the others, so the table must be adjusted too.
    rows = rows[(rows.study != "P") | (rows.score > -0.5)]
    options = {"classes": {"one": ["usual", "newer"]}, "approaches": ["hierarchical"]}
    table = printed(rows[rows.study == "P"])
    whole, reduced = (
        with_print(*given, **options).model.predict(PATIENTS[:1]).query("treatment != 'usual'")
        for given in [(rows, None), (rows[rows.study != "P"], table)]
    )
    width = (whole.effect_high - whole.effect_low).to_numpy()
    assert (abs(reduced.effect - whole.effect) < width / 8).all()
    # A table is not adjusted for its covariates, and its baseline says nothing of τ.
    assert ((reduced.effect_high - reduced.effect_low) / width).between(0.95, 1.4).all()


@BOTH
def test_without_covariate_effects_it_is_an_arm_level_regression(binary):
    rows, rng = network(OURS | THEIRS, times=2), np.random.default_rng(5)
    eta = rows.arm.map({"new": -0.8, "rival": 0.5}).fillna(0) - 1.0 * (rows.study == "P")
    noise = rng.logistic(size=len(rows)) if binary else rng.normal(size=len(rows))
    rows["outcome"] = np.where(eta + noise > 0, "yes", "no") if binary else eta + noise
    ours = rows.study.isin(list(OURS))
    fit = with_print(rows[ours], printed(rows[~ours]), modifiers=[])

    arms = printed(rows)
    treatments = pd.get_dummies(arms.arm).drop(columns="usual")
    design = pd.concat([pd.get_dummies(arms.study), treatments], axis=1).astype(float)
    if binary:
        counts = np.column_stack([arms.events, arms.n - arms.events])
        peer = sm.GLM(counts, design, sm.families.Binomial()).fit()
    else:
        peer = sm.GLM(arms["mean"], design, var_weights=arms.n / arms.sd**2).fit(scale=1.0)
    common = effects(fit, "hierarchical, tau = 0")
    assert (abs(common.estimate - peer.params[common.index]) < 0.25 * common.se).all()
    assert common.se.to_numpy() == pytest.approx(peer.bse[common.index].to_numpy(), rel=0.06)
    assert "interactions" not in set(fit.heterogeneity.component)


@BOTH
def test_a_reported_contrast_gives_what_its_arms_give(binary):
    rows, table = dossier(binary)
    if binary:
        estimate = np.log(table.events / (table.n - table.events))
        variance = 1 / table.events + 1 / (table.n - table.events)
    else:
        estimate, variance = table["mean"], table.sd**2 / table.n
    later = table.study.duplicated()
    estimate = estimate - estimate.groupby(table.study).transform("first")
    contrasts = table.drop(columns=["events", "mean", "sd"], errors="ignore").assign(
        estimate=estimate.where(later),
        se=np.sqrt(variance + variance.groupby(table.study).transform("first")).where(later),
        scale="log_odds_ratio" if binary else "difference",
    )
    # A contrast shows no baseline, which matters more where effects may follow the risk.
    by_arms, by_contrasts = (
        effects(with_print(rows, given, risk_modifier=False)) for given in (table, contrasts)
    )
    assert (abs(by_contrasts.estimate - by_arms.estimate) < 0.1 * by_arms.se).all()
    assert by_contrasts.se.to_numpy() == pytest.approx(by_arms.se.to_numpy(), rel=0.05)


@BOTH
@pytest.mark.parametrize("classes", [{}, {"ours": ["new", "rival"], "theirs": ["newer", "other"]}])
def test_no_prediction_depends_on_the_control(binary, classes, monkeypatch):
    # The rows' own fits, at which Newton's method starts, do depend on it.
    monkeypatch.setattr("trialbridge.network.one_stage.SETTLED", 1e-4)
    outcomes = [
        with_print(*dossier(binary), control=control, classes=classes)
        .model.predict(PATIENTS)
        .sort_values(["patient", "treatment"])[["outcome", "outcome_low", "outcome_high"]]
        for control in ("usual", "new", "other")
    ]
    for other in outcomes[1:]:
        assert other.to_numpy() == pytest.approx(outcomes[0].to_numpy(), abs=1e-4)


def test_a_treatment_from_print_takes_its_class_s_modifiers_or_has_widening_limits():
    alone = with_print(*dossier())
    classed = with_print(*dossier(), classes={"alike": ["NEW", "rival"]})
    shared = coefficient(classed.model, "rival", "score")
    assert shared.to_numpy() == pytest.approx(coefficient(classed.model, "NEW", "score").to_numpy())
    assert shared.estimate == pytest.approx(-0.5, abs=2.5 * shared.se)
    assert classed.model.assumed_modifiers == ["newer", "other"]
    assert not doubted(classed, "assumed_modifiers", arm="rival")

    assert doubted(alone, "assumed_modifiers", arm="rival")
    ours, theirs = (coefficient(alone.model, name, "score") for name in ("new", "rival"))
    assert theirs.estimate == pytest.approx(ours.estimate / 2, abs=0.1)
    assert theirs.se > abs(ours.estimate) / 2**0.5
    assert widths(alone, "rival")[0] < widths(alone, "rival")[1] < widths(alone, "rival")[2]
    assert widths(alone, "rival")[2] > 2 * widths(classed, "rival")[2]


@BOTH
def test_modifiers_limits_the_interactions_and_the_approaches(binary):
    fit = with_print(network(OURS, binary=binary, times=4), None, modifiers=["score"])
    assert list(fit.models) == ["IV", "hierarchical"]
    assert noted(fit, "beyond_the_paper", approaches=["IIa", "IIb"], given="modifiers")
    assert not needs_a_trip(fit)
    for term in ("age", "sex=M"):
        assert coefficient(fit.model, "new", term).tolist() == [0, 0]
    assert coefficient(fit.model, "new", "score").estimate < -0.2


def test_support_comes_from_the_tables():
    rows, table = dossier()
    table.loc[table.arm == "other", ["age_mean", "age_sd", "sex=M"]] = 80, 6, 1
    table.loc[table.study == "Q", ["score_mean", "score_sd"]] = np.nan
    fit = with_print(rows, table)
    support = dict(zip(fit.model.treatments, fit.model.support, strict=True))
    assert (support["other"]["age"].low, support["other"]["age"].high) == pytest.approx((62, 98))
    assert support["other"]["sex"].levels == ["M"]
    assert support["other"]["score"].high >= support["new"]["score"].high
    assert doubted(fit, "unreported_covariates", "Q", columns=["score"])
    patient = pd.DataFrame({"age": [95], "score": 0, "sex": "M"})
    assert fit.model.predict(patient).query("~extrapolated").treatment.tolist() == ["other"]


def test_a_published_trial_s_baseline_changes_nothing():
    rows, table = dossier()
    shifted = table.assign(mean=table["mean"] + 3 * (table.study == "Q"))
    first, second = (with_print(rows, t).model.predict(PATIENTS[:1]) for t in (table, shifted))
    assert second.outcome.to_numpy() == pytest.approx(first.outcome.to_numpy(), abs=0.03)


def test_an_arm_that_lacks_a_covariate_takes_it_from_its_own_trial():
    rows, table = dossier()
    table["score_mean"] = 1.5
    gaps = table.copy()
    gaps.loc[0, ["score_mean", "score_sd"]] = np.nan
    whole, filled = (with_print(rows, given) for given in (table, gaps))
    assert effects(filled).estimate.to_numpy() == pytest.approx(effects(whole).estimate, abs=1e-6)
    assert not doubted(filled, "unreported_covariates")


def test_a_slope_that_no_rows_show_is_doubted():
    rows, table = dossier(binary=True)
    fit = with_print(rows.assign(sex="M"), table)
    assert doubted(fit, "unidentified")
    assert coefficient(fit.model, "usual", "sex=M").se < 1.5


def test_a_contrast_that_the_baseline_cannot_bear_is_refused():
    table = pd.DataFrame({"study": "P", "arm": ["usual", "rival"], "n": 200, "scale": "difference"})
    table = table.assign(estimate=[None, 0.6], se=[None, 0.03])
    with pytest.raises(tb.InputError, match="'P' reports what the other studies make impossible"):
        with_print(dossier(binary=True)[0], table)


def test_a_treatment_with_no_event_in_print_has_a_finite_effect():
    rows, table = dossier(binary=True)
    table.loc[table.arm == "other", "events"] = 0
    fit = with_print(rows, table)
    assert -12 < effects(fit).ci_low["other"] < effects(fit).ci_high["other"] < -2
    assert not needs_a_trip(fit)


def test_published_trials_link_studies_and_stay_in_held_out_models():
    rows = network({"A": OURS["A"], "far": {"rival": 100, "other": 100}})
    table = printed(network({"P": THEIRS["P"]}, seed=2))
    fit = with_print(rows, table, bootstrap=2)
    assert effects(fit).estimate["other"] == pytest.approx(0.5, abs=2 * effects(fit).se["other"])
    without = fit.held_out_models["hierarchical without far"]
    assert without.studies == ["A", "P"] and without.assumed_modifiers == ["rival"]
    assert set(fit.performance.study.dropna()) == {"A", "far"}
    assert "corrected" in set(fit.performance.validation)
    lone = with_print(rows[rows.study == "A"], table)
    assert noted(lone, "not_validated_without", "A")


def test_a_registry_keeps_its_baseline_beside_published_contrasts():
    rows = network({"north": {"usual": 300, "new": 200}})
    table = pd.DataFrame({"study": "P", "arm": ["usual", "rival"], "n": 200, "scale": "difference"})
    table = table.assign(estimate=[None, 0.5], se=[None, 0.1])
    fit = with_print(rows, table, registries=["north"], target_registry="north")
    assert effects(fit).estimate["rival"] == pytest.approx(0.5, abs=1e-3)
    assert doubted(fit, "only_in_registries", arms=["new"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"approaches": ["IIa", "hierarchical"]}, "IIa cannot take published trials"),
        ({"as_published": True}, "as_published follows the paper"),
        ({"registries": ["P"]}, "must be a randomised trial"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(tb.InputError, match=message):
        with_print(*dossier(), **options)


def test_published_trials_alone_and_single_arms_are_refused():
    rows, table = dossier()
    with pytest.raises(tb.InputError, match="at least one study with rows"):
        fitted([tb.Published(table)], registries=[])
    with pytest.raises(tb.InputError, match="'P' has one"):
        with_print(rows, table.drop(index=0))


@BOTH
def test_sites_give_the_single_run_and_its_report(binary, tmp_path):
    rows, table = dossier(binary)
    keys = {k: v for k, v in COMMON.items() if k != "registries"} | {"develop": {}}
    keys |= {"event": "yes"} if binary else {}
    table.assign(arm=table.arm.replace("usual", "USUAL")).to_csv(tmp_path / "p.csv", index=False)
    added = {"published": [{"file": "../p.csv"}], "classes": {"alike": ["new", "rival"]}}
    site = write_plan(tmp_path / "site", rows, **keys)
    centre = write_plan(tmp_path / "centre", **keys | added)
    out, results = tmp_path / "out", tmp_path / "results"
    tb.summarize(site, out)
    pooled = tb.pool(centre, out, results)
    for _ in range(6):
        tb.validate(site, results, out)
        if not needs_a_trip(pooled := tb.pool(centre, out, results)):
            break
    single = tb.run(write_plan(tmp_path / "single", rows, **keys | added))
    assert pooled.tables.keys() == single.tables.keys()
    for name, frame in single.tables.items():
        pd.testing.assert_frame_equal(pooled.tables[name], frame, rtol=0, atol=1e-8, obj=name)
    opened = tb.load_model(results / "model.json")
    pd.testing.assert_frame_equal(opened.predict(PATIENTS), single.model.predict(PATIENTS))

    page = Page((results / "report.html").read_text("utf-8"))
    assert "1,550 patients in 2 trials and 2 published trials" in page.text
    assert "new and rival shared their modifiers" in page.text
    first = next(row for row in page.table("The published trials") if row[0] == "usual")
    assert_shows(first[2], table.age_mean[0], table.age_sd[0])
    assert "newer, other, known only from print" in (results / "calculator.html").read_text("utf-8")
    with pytest.raises(tb.InputError, match="Run validate again"):
        tb.pool(write_plan(tmp_path / "centre", **keys | added | {"classes": {}}), out)
