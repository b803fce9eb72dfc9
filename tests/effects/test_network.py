"""The network, against other programs' fits and known truths."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from network_data import contrast, network, people, printed, trial
from notes import doubted, noted
from pytest import approx

import trialbridge as tb

DESIGNS = [["placebo", "a"], ["placebo", "b"], ["a", "b"], ["placebo", "a", "c"], ["b", "c"]]


def five(n=200, **options):
    return [trial(f"s{j}", arms, n, **options) for j, arms in enumerate(DESIGNS)]


def near(row, truth):
    return abs(row.estimate - truth) < 3 * row.se


@pytest.mark.parametrize("as_rows", [0, 2, 5])
def test_without_covariates_it_is_the_one_stage_logistic_fit(as_rows):
    trials = five(400, binary=True)
    fit = smf.glm(
        "outcome ~ study + C(arm, Treatment('placebo'))",
        pd.concat(trials),
        family=sm.families.Binomial(),
    ).fit()
    tables = printed(*trials[as_rows:], binary=True) if as_rows < 5 else None
    options = {"covariates": [], "event": 1, "scale": "odds_ratio", "pooling": "common"}
    result = network(trials[:as_rows], None, tables, **options)
    for arm in "abc":
        term, ours = f"C(arm, Treatment('placebo'))[T.{arm}]", contrast(result, arm)
        assert np.log(ours.estimate) == approx(fit.params[term], abs=0.1 * fit.bse[term])
        assert ours.se == approx(fit.bse[term], rel=0.02)
    assert result.target_kind == "none"
    assert noted(result, "no_covariates")


def test_reported_contrasts_give_generalised_least_squares():
    estimates, ses = np.array([1.0, 2.2, 0.9]), np.array([0.2, 0.3, 0.25])
    table = pd.DataFrame(
        [
            {"study": f"s{j}", "arm": arm, "n": 100, "scale": "difference"} | (result if k else {})
            for j, arms in enumerate(DESIGNS[:3])
            for result in [{"estimate": estimates[j], "se": ses[j]}]
            for k, arm in enumerate(arms)
        ]
    )
    fit = sm.WLS(estimates, [[1, 0], [0, 1], [-1, 1]], ses**-2).fit(cov_type="fixed scale")
    result = network([], None, table, covariates=[], pooling="common")
    assert result.pooled.estimate.to_numpy() == approx(fit.params, abs=0.002)
    assert result.pooled.se.to_numpy() == approx(fit.bse, rel=0.01)
    split = result.inconsistency.set_index(["treatment", "comparator"]).loc["b", "placebo"]
    assert [split.direct, split.indirect] == approx([2.2, 1.9], abs=0.005)
    assert split.indirect_high - split.indirect == approx(1.96 * np.hypot(0.2, 0.25), rel=0.01)


def test_with_one_large_trial_it_is_least_squares_at_the_targets_means():
    rows, target = trial("s", ["placebo", "a"], 20_000), people(20_000)
    fit = smf.ols("outcome ~ arm * (x + z)", rows).fit()
    truth = np.mean(fit.predict(target.assign(arm="a")) - fit.predict(target.assign(arm="placebo")))
    ours = contrast(network([rows], target), "a")
    assert ours.estimate == approx(truth, abs=0.3 * ours.se)


@pytest.mark.parametrize("binary", [False, True])
def test_the_choice_of_control_changes_no_contrast(binary):
    trials, options = five(binary=binary), {"event": 1, "scale": "ratio"} if binary else {}
    trials[0].loc[::7, "outcome"] = np.nan
    tables = printed(*trials[3:], binary=binary)
    one, other = (
        network(trials[:3], people(), tables, control=control, better="higher", **options)
        for control in ("placebo", "c")
    )
    pd.testing.assert_frame_equal(one.contrasts, other.contrasts, rtol=1e-6)
    pd.testing.assert_frame_equal(one.ranks, other.ranks, atol=1e-3)


def test_every_trial_counts_and_the_network_then_heads():
    trials = five(400)
    trials[1] = trials[1].drop(columns="z")
    trials[0] = trials[0].query("z == 1")
    trials.append(trial("tiny", ["placebo", "a"], 6))
    result = network(trials, people(), methods=["tmle", "network"], better="higher")
    assert (result.primary, result.pairwise) == ("network", "tmle")
    assert set(result.network.study) == {"s0", "s1", "s2", "s3", "s4", "tiny"}
    for arm, truth in {"a": 1.25, "b": 2.25, "c": 0.25}.items():
        assert near(contrast(result, arm), truth)
    assert list(result.ranks.treatment) == ["b", "a", "c", "placebo"]
    assert noted(result, "network_heads", reason="unused")
    assert noted(result, "unreported_covariates", "s1", columns=["z"])
    assert not noted(result, "nothing_to_compare")
    assert "tiny" not in set(result.leave_one_out.left_out)


def test_tmle_heads_where_it_uses_every_trial_or_is_named():
    trials = [trial(name, ["placebo", "a"], 400) for name in "pqr"]
    assert network(trials, people(x=0.2), methods=["tmle", "network"]).primary == "tmle"
    assert network(five(), people(), methods=["tmle", "network"], primary="tmle").primary == "tmle"


def test_trials_that_cover_the_target_only_together():
    trials = [trial(name, ["placebo", "a"], 1200) for name in "pqr"]
    trials = [rows[(rows.x > 0) == (j > 0)] for j, rows in enumerate(trials)]
    trials = [t.assign(outcome=t.outcome + (t.arm == "a") * 0.5 * t.x**2) for t in trials]
    target = people(x=0)
    result = network(trials, target, methods=["tmle", "network"])
    truth = np.mean(1 + 0.5 * target.x + 0.5 * target.x**2)
    assert contrast(result, "a").estimate == approx(truth, abs=0.15)
    assert noted(result, "network_heads", reason="extrapolation")
    assert not noted(result, "network_extrapolates")


def test_extrapolation_is_doubted_and_a_target_out_of_reach_stops():
    trials = [trial(name, ["placebo", "a"]) for name in "pq"]
    assert doubted(network(trials, people(x=1.6)), "network_extrapolates", covariate="x")
    with pytest.raises(tb.InputError, match="in 'x', 100% of the target is unlike"):
        network(trials, people(x=9))
    with pytest.raises(tb.InputError, match=r"in 'z', \d+% of the target is unlike"):
        network([rows.query("z == 0") for rows in trials], people())


def test_a_class_lends_its_modifiers_and_without_one_the_limits_widen():
    rows = [trial(name, ["placebo", "a"], 2000) for name in "pq"]
    tables = printed(*(trial(name, ["placebo", "b"], 2000, x=-1) for name in "uv"))
    lent = network(rows, people(x=1), tables, classes={"k": ["a", "b"]}, pooling="common")
    alone = network(rows, people(x=1), tables, pooling="common")
    assert near(contrast(lent, "b"), 2.5)
    assert contrast(alone, "b").se > 2 * contrast(lent, "b").se
    assert doubted(alone, "assumed_modifiers", arm="b")
    assert not noted(lent, "assumed_modifiers")
    assert "with a than with b" in lent.answers[-1]


def test_without_modifiers_the_effect_is_the_same_everywhere():
    here, there = (network(five(), people(x=x), modifiers=[]) for x in (-0.5, 0.5))
    assert contrast(here, "a").estimate == approx(contrast(there, "a").estimate, abs=0.01)


def test_a_trial_that_breaks_a_loop_is_doubted():
    trials = [trial(f"s{j}", arms, 600) for j, arms in enumerate(DESIGNS[:2] * 2)]
    broken = trial("odd", ["a", "b"], 600, shift=2)
    assert doubted(network([*trials, broken], people(), pooling="common"), "inconsistency")
    whole = trial("odd", ["a", "b"], 600)
    assert not noted(network([*trials, whole], people(), pooling="common"), "inconsistency")


def test_a_real_disagreement_with_tmle_is_doubted():
    direct = [trial(f"d{j}", ["placebo", "a"], 300) for j in range(2)]
    loop = [trial("u", ["placebo", "b"], 4000), trial("v", ["b", "a"], 4000, shift=1)]
    result = network(direct + loop, people(x=0), methods=["tmle", "network"], pooling="common")
    assert doubted(result, "network_disagrees").treatment == "a"


def test_what_nothing_links_or_few_patients_had_is_left_out():
    rare = pd.concat([trial("p", ["placebo", "a"]), trial("p", ["b"], 3)])
    apart = printed(trial("far", ["b", "c"])).replace({"b": "y", "c": "w"})
    result = network([rare], people(), apart)
    assert set(result.network.treatment) == {"placebo", "a"}
    assert doubted(result, "not_in_network", "far")


def test_a_published_trial_is_never_dropped_in_silence():
    tables = printed(trial("u", ["placebo", "b"]))
    result = network([trial("p", ["placebo", "a"])], people(), tables, methods=["tmle"])
    assert doubted(result, "not_in_network", "u", fitted=False)


def test_an_arm_without_events_has_a_finite_doubted_estimate():
    trials = [trial(name, ["placebo", "a"], binary=True) for name in "pq"]
    trials = [rows.assign(outcome=rows.outcome * (rows.arm == "placebo")) for rows in trials]
    result = network(trials, people(), event=1, scale="ratio")
    row = contrast(result, "a")
    assert 0 < row.ci_low < row.estimate < row.ci_high < 1
    assert doubted(result, "few_events_in_network", arms=["a"])


def test_small_trials_with_dropout_on_a_curve_keep_their_null():
    rng, trials = np.random.default_rng(0), []
    for j in range(60):
        rows = trial(f"s{j}", ["placebo", "a"], 60)
        leaves = (rows.arm == "a") & (rng.random(60) < 1 / (1 + np.exp(2.5 - 2.2 * rows.x)))
        trials.append(rows.assign(outcome=(rows.x**2 + rng.normal(size=60)).mask(leaves)))
    assert near(contrast(network(trials, people(x=0)), "a"), 0)


PLAN = """control = "placebo"
covariates = ["x", "z"]
imputations = 3
{}
[target]
file = "target.csv"
[transport]
methods = ["network"]
"""


def summarised(folder, trials):
    people().to_csv(folder / "target.csv", index=False)
    pd.concat(trials).to_csv(folder / "rows.csv", index=False)
    (folder / "site.toml").write_text(PLAN.format('[[data]]\nfile = "rows.csv"'))
    return tb.summarize(folder / "site.toml", folder / "out", jobs=1)


def test_sites_give_what_one_run_gives(tmp_path):
    trials = five()
    trials[0].loc[::9, "x"] = trials[1].loc[::6, "outcome"] = np.nan
    tables = printed(*trials[3:])
    tables.to_csv(tmp_path / "print.csv", index=False)
    summarised(tmp_path, trials[:3])
    (tmp_path / "centre.toml").write_text(PLAN.format('[[published]]\nfile = "print.csv"'))
    variables = {"imputations": 3}
    pooled = tb.pool(tmp_path / "centre.toml", [tmp_path / "out"])
    single = network(trials[:3], people(), tables, **variables)
    pd.testing.assert_frame_equal(pooled.contrasts, single.contrasts, rtol=1e-6)


def test_a_small_category_exports_no_products(tmp_path):
    small, large = trial("small", ["placebo", "a"]), trial("large", ["placebo", "a"])
    summarised(tmp_path, [small.assign(z=1 * (small.index < 12)), large])
    texts = {p.name: p.read_text("utf-8") for p in (tmp_path / "out").glob("*.json")}
    has_product = {name: "×" in text or "u00d7" in text for name, text in texts.items()}
    assert [has_product[name] for name in sorted(texts) if "target" not in name] == [True, False]


def test_side_splitting_allows_for_heterogeneity_as_leaving_the_trial_out_does():
    trials = [trial(f"s{j}", arms, 600) for j, arms in enumerate(DESIGNS[:3])]
    split = network(trials, None, covariates=[]).inconsistency.set_index(
        ["treatment", "comparator"]
    )
    split, without = (
        split.loc["b", "a"],
        contrast(network(trials[:2], None, covariates=[]), "b", "a"),
    )
    assert split.indirect == approx(without.estimate, abs=0.01)
    assert split.indirect_high - split.indirect == approx(1.96 * without.se, rel=0.05)


def test_a_study_far_from_the_others_in_level_changes_no_effect():
    trials = five()
    moved = [trials[0].assign(outcome=trials[0].outcome + 500), *trials[1:]]
    before, after = (network(rows, people()).pooled for rows in (trials, moved))
    assert after.estimate.to_numpy() == approx(before.estimate, abs=0.005)
    assert after.se.to_numpy() == approx(before.se, rel=0.02)


def test_the_report_shows_each_published_arm_as_it_was_read(tmp_path):
    tables = printed(trial("u", ["placebo", "b"], binary=True), binary=True)
    result = network([trial("p", ["placebo", "a"], binary=True)], people(), tables, event=1)
    page = tb.save(result, tmp_path).read_text("utf-8")
    shown = page[page.index("as they were read") :].split("</table>")[0]
    assert all(f"{share:.1%}" in shown for share in tables.events / tables.n)


def over_the_one_stage_ratio(seed):
    rng, n = np.random.default_rng(seed), 60 * 80
    rows = pd.DataFrame({"study": np.arange(n) // 60, "arm": np.resize(["placebo", "a"], n)})
    rows = rows.assign(x=1 * (rng.random(n) < 0.25), z=1 * (rng.random(n) < 0.4))
    log_odds = -3 + 3 * rows.x + 2 * rows.z + (rows.arm == "a") * (rows.x - 1)
    rows["outcome"] = 1 * (rng.logistic(size=n) < log_odds)
    target = pd.DataFrame({"x": np.resize([0, 1], 1000), "z": 1 * (np.arange(1000) < 200)})
    fit = smf.logit("outcome ~ arm * (x + z)", rows).fit(disp=0)
    risks = [fit.predict(target.assign(arm=arm)).mean() for arm in ("a", "placebo")]
    ours = contrast(network([rows], target, event=1, scale="ratio"), "a")
    return ours.estimate * risks[1] / risks[0]


def test_small_trials_with_a_steep_category_give_the_one_stage_ratio_on_average():
    assert np.mean([over_the_one_stage_ratio(seed) for seed in range(4)]) == approx(1, abs=0.04)
