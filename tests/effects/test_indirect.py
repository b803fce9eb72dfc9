"""Matching-adjusted and simulated comparisons, against an implementation from the papers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from indirect_data import COVARIATES, compare, dossier
from notes import doubted, noted
from scipy.optimize import minimize
from scipy.special import logit
from transport_data import row, with_gaps

import trialbridge as tb

PAIRWISE = {"methods": ["entropy", "regression"]}
LINKS = {"difference": lambda p: p, "ratio": np.log, "odds_ratio": logit}


def signorovitch(rows, table, names=COVARIATES, sds=True):
    """The weights exp(xᵀa), where a minimises their sum and x is centred on the published trial."""
    columns = []
    for name in names:
        if name == "male":
            columns.append(rows.male - np.average(table.male, weights=table.n))
            continue
        means, n = table[f"{name}_mean"], table.n
        mean = np.average(means, weights=n)
        squares = ((n - 1) * table[f"{name}_sd"] ** 2 + n * (means - mean) ** 2).sum()
        columns.append(rows[name] - mean)
        if sds:
            columns.append(rows[name] ** 2 - mean**2 - squares / (n.sum() - 1))
    x = np.linalg.qr(np.column_stack(columns))[0] * np.sqrt(len(rows))
    fit = minimize(
        lambda a: np.exp(x @ a).mean(),
        np.zeros(x.shape[1]),
        jac=lambda a: np.exp(x @ a) @ x / len(x),
        tol=1e-12,
    )
    weights = np.exp(x @ fit.x)
    return weights / weights.mean()


def against_rival(result, method="entropy"):
    return row(result.contrasts, method, treatment="new", comparator="rival")


def weights_of(result, rows):
    own = result.weights[result.weights.method == "entropy"]
    return own.set_index("patient").weight[rows.index].to_numpy()


def test_a_mean_difference_is_buchers_contrast_of_a_weighted_fit():
    rows, table = dossier()
    result, weights = compare(rows, table, **PAIRWISE), signorovitch(rows, table)
    assert weights_of(result, rows) == pytest.approx(weights, rel=1e-5)
    coded = rows.assign(new=1 * (rows.arm == "new"))
    fit = smf.wls("outcome ~ new", coded, weights=weights).fit(cov_type="HC3")
    theirs, variance = np.diff(table["mean"])[0], (table.sd**2 / table.n).sum()
    ours = against_rival(result)
    assert ours.estimate == pytest.approx(fit.params.new - theirs, abs=1e-6)
    # Ours also counts the sampling error of the published trial's means.
    assert 1 < ours.se / np.sqrt(fit.bse.new**2 + variance) < 1.03
    assert ours.anchored
    assert ours.ci_high - ours.estimate == pytest.approx(1.96 * ours.se, rel=0.02)


@pytest.mark.parametrize("scale", LINKS)
def test_risks_are_compared_on_the_plans_scale(scale):
    rows, table = dossier(binary=True)
    result, weights = compare(rows, table, scale=scale, **PAIRWISE), signorovitch(rows, table)
    coded, g = rows.assign(new=1 * (rows.arm == "new")), LINKS[scale]
    binomial = {"family": sm.families.Binomial(), "var_weights": weights}
    risks = table.events / table.n
    slopes = (g(risks + 1e-7) - g(risks)) / 1e-7
    formulas = {"entropy": "new", "regression": "new * (age + weight + male)"}
    for method, terms in formulas.items():
        fit = smf.glm(f"outcome ~ {terms}", coded, **binomial).fit()
        own = [np.average(fit.predict(coded.assign(new=a)), weights=weights) for a in (0, 1)]
        expected = np.diff(g(np.array(own)))[0] - np.diff(g(risks))[0]
        ours, back = (
            against_rival(result, method),
            row(result.contrasts, method, treatment="rival", comparator="new"),
        )
        shown, flip = (np.exp, np.reciprocal) if scale != "difference" else (float, np.negative)
        assert ours.estimate == pytest.approx(shown(expected), rel=2e-3)
        variance = row(result.pooled, method).se ** 2 + slopes**2 @ (risks * (1 - risks) / table.n)
        assert ours.se == back.se == pytest.approx(np.sqrt(variance), rel=0.02)
        flipped = [flip(ours[name]) for name in ("estimate", "ci_high", "ci_low")]
        assert [back.estimate, back.ci_low, back.ci_high] == pytest.approx(flipped)


def test_only_modifiers_are_matched_and_the_rest_is_no_imbalance():
    rows, table = dossier()
    result = compare(rows, table, modifiers=["age"], **PAIRWISE)
    assert weights_of(result, rows) == pytest.approx(signorovitch(rows, table, ["age"]), rel=1e-5)
    assert not noted(result, "imbalance")
    assert weights_of(compare(rows, table, modifiers=[], **PAIRWISE), rows) == pytest.approx(1)


def test_sds_out_of_reach_leave_the_means():
    rows, table = dossier()
    table["age_sd"] = 45.0
    result = compare(rows, table, **PAIRWISE)
    assert weights_of(result, rows) == pytest.approx(signorovitch(rows, table, sds=False), rel=1e-5)
    assert noted(result, "means_only", "Own 1")


def test_a_median_takes_the_place_of_an_estimated_mean_but_joins_a_printed_one():
    rows, table = dossier(quartiles=True)
    below = rows.age < table.age_median.mean()
    weights = weights_of(compare(rows, table, **PAIRWISE), rows)
    assert np.average(below, weights=weights) == pytest.approx(0.5)
    wider = table.assign(age_q3=table.age_q3 + 6)
    assert weights_of(compare(rows, wider, **PAIRWISE), rows) == pytest.approx(weights)
    # The share below the median alone would leave the mean nearly two years short.
    assert np.average(rows.age, weights=weights) == pytest.approx(55, abs=0.8)

    weights = weights_of(compare(rows, table.assign(age_mean=56, age_sd=9), **PAIRWISE), rows)
    assert np.average(below, weights=weights) == pytest.approx(0.5)
    assert np.average(rows.age, weights=weights) == pytest.approx(56)
    assert np.average((rows.age - 56) ** 2, weights=weights) == pytest.approx(81, rel=0.01)


def test_the_published_trial_carries_tau_unless_effects_are_common():
    rows, table = dossier(k=4)
    rows["outcome"] += (rows.arm == "new") * rows.study.str[-1].astype(int) * 0.4
    variance = (table.sd**2 / table.n).sum()
    for pooling, least, most in (("common", 0, 0), ("random", 0.5, 2), ("hartung_knapp", 1, 1)):
        result = compare(rows, table, pooling=pooling, **PAIRWISE)
        pooled = row(result.pooled, "entropy")
        added = (against_rival(result).se ** 2 - pooled.se**2 - variance) / pooled.tau2
        assert least - 1e-6 < added < most + 1e-6


def test_a_reported_contrast_gives_what_its_arms_give():
    rows, table = dossier(theirs=("other", "placebo", "rival"))
    by_arms = against_rival(compare(rows, table, **PAIRWISE))
    variances = table.sd**2 / table.n
    for reference in range(3):
        reported = table.drop(columns=["mean", "sd"]).assign(
            estimate=table["mean"] - table["mean"][reference],
            se=np.sqrt(variances + variances[reference]),
            scale="difference",
        )
        reported.loc[reference, ["estimate", "se"]] = np.nan
        ours = against_rival(compare(rows, reported, **PAIRWISE))
        assert ours.estimate == pytest.approx(by_arms.estimate)
        assert ours.se == pytest.approx(by_arms.se, rel=1e-9 if reference else 0.06)


def test_a_contrast_on_another_scale_is_not_converted():
    rows, table = dossier(binary=True)
    reported = table.drop(columns="events").assign(
        estimate=[np.nan, 0.1], se=[np.nan, 0.05], scale="difference"
    )
    result = compare(rows, reported, event=1, scale="ratio", **PAIRWISE)
    assert result.contrasts.empty
    assert noted(result, "indirect_scale", "Theirs", scale="difference")


def test_an_arm_without_events_gains_half_of_one():
    rows, table = dossier(binary=True)
    table["events"] = [0, 40]
    result = compare(rows, table, scale="odds_ratio", **PAIRWISE)
    ours, own = against_rival(result), row(result.pooled, "entropy")
    assert own.estimate / ours.estimate == pytest.approx(40.5 * 200.5 / (0.5 * 160.5), rel=0.01)
    assert 0 < ours.ci_low < ours.estimate < ours.ci_high < np.inf


def test_another_common_arm_is_named():
    rows, table = dossier(own=("new", "old", "placebo"), theirs=("old", "rival"))
    result = compare(rows, table, **PAIRWISE)
    assert result.contrasts.empty
    assert noted(result, "other_common_arm", "Own 1", arm="old")
    assert against_rival(compare(rows, table, control="old", **PAIRWISE)).anchored


def test_without_a_link_it_stops_unless_asked():
    with pytest.raises(tb.InputError, match=r"links 'Own 1' to 'Theirs'.*unanchored = true"):
        compare(*dossier(own=("new",)))
    assert compare(*dossier(), unanchored=True).contrasts.anchored.all()


def test_an_unanchored_comparison_refuses_a_target_that_would_leave_its_arm_out():
    rows, table = dossier(own=("new",))
    studies, options = [rows, tb.Published(table)], {"control": "placebo", "unanchored": True}
    with pytest.raises(tb.InputError, match="needs a published study as the target"):
        tb.transport(studies, rows[COVARIATES], covariates=COVARIATES, **options)


@pytest.mark.parametrize("binary", [False, True])
def test_an_unanchored_arm_is_matched_on_every_covariate_of_the_published_arm(binary):
    rows, table = dossier(own=("new",), binary=binary)
    result = compare(rows, table, unanchored=True, modifiers=["age"])
    rival = table[table.arm == "rival"]
    weights, arm = signorovitch(rows, rival), rival.iloc[0]
    theirs = arm.events / arm.n if binary else arm["mean"]
    variance = (theirs * (1 - theirs) if binary else arm.sd**2) / arm.n

    mean = smf.wls("outcome ~ 1", rows, weights=weights).fit(cov_type="HC3")
    ours = against_rival(result)
    assert ours.estimate == pytest.approx(mean.params.iloc[0] - theirs, abs=1e-6)
    assert ours.se == pytest.approx(np.sqrt(mean.bse.iloc[0] ** 2 + variance), rel=1e-4)

    family = sm.families.Binomial() if binary else sm.families.Gaussian()
    fit = smf.glm("outcome ~ age + weight + male", rows, family=family).fit(cov_type="HC0")
    gradient = weights * family.variance(fit.fittedvalues) @ fit.model.exog / len(rows)
    ours = against_rival(result, "regression")
    assert ours.estimate == pytest.approx(weights @ fit.fittedvalues / len(rows) - theirs, abs=1e-5)
    own = gradient @ fit.cov_params() @ gradient
    assert ours.se == pytest.approx(np.sqrt(own + variance), rel=0.02)

    assert not ours.anchored
    assert doubted(result, "unanchored", "Own 1")
    assert result.answers[-1].startswith("Unanchored comparison")
    assert "the patients of the study Theirs" in repr(result)


def test_two_single_arms_need_no_control_and_may_have_gaps():
    rows, table = dossier(k=2, own=("new",), theirs=("rival",))
    rows = with_gaps(with_gaps(rows, "weight"), "outcome", seed=2)
    result = compare(rows, table, control="rival", unanchored=True, imputations=3)
    assert abs(against_rival(result).estimate - 1) < 2 * against_rival(result).se
    assert not noted(result, "nothing_to_compare")


def test_an_unanchored_arm_beside_an_anchored_trial_is_not_called_left_out():
    rows, table = dossier()
    single = dossier(1, own=("new",))[0].assign(study="Single", arm="newer")
    lone = dossier(2, own=("new",))[0].assign(study="Lone")
    rows = pd.concat([rows, single, lone], ignore_index=True)
    result = compare(rows, table, unanchored=True, **PAIRWISE)
    assert doubted(result, "unanchored", "Single")
    assert noted(result, "nothing_to_compare", "Lone")
    assert not noted(result, "nothing_to_compare", "Single")


def test_an_arm_that_cannot_be_matched_stops_with_the_cause():
    rows, table = dossier(own=("new",))
    with pytest.raises(tb.InputError, match="no weights can reach"):
        compare(rows[rows.age < 50], table, unanchored=True)


@pytest.mark.parametrize("own", [("placebo", "new"), ("new",)])
def test_a_site_gives_what_one_machine_does(own, tmp_path):
    rows, table = dossier(own=own, quartiles=True)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    table.to_csv(tmp_path / "table.csv", index=False)

    def plan(name, modifiers='["age"]', unanchored="true"):
        (tmp_path / name).write_text(
            f'control = "placebo"\ncovariates = {COVARIATES}\nmodifiers = {modifiers}\njobs = 1\n'
            f"[transport]\nunanchored = {unanchored}\n"
            '[[data]]\nfile = "rows.csv"\n[[published]]\nfile = "table.csv"\n'
            '[target]\nstudy = "Theirs"\n'
        )
        return tmp_path / name

    tb.summarize(plan("plan.toml"), tmp_path / "out")
    files = sorted((tmp_path / "out").glob("*.json"))
    pooled = tb.pool(plan("plan.toml"), files).contrasts
    pd.testing.assert_frame_equal(pooled, tb.run(plan("plan.toml")).contrasts)
    assert {"entropy", "regression"} <= set(pooled.method)
    with pytest.raises(tb.InputError, match="other modifiers"):
        tb.pool(plan("other.toml", modifiers='["weight"]'), files)
