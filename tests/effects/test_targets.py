import numpy as np
import pandas as pd
import pytest
from notes import noted
from pytest import approx
from scipy import stats
from transport_data import people, row, transport, trials_and_target, true_effect, with_gaps

import trialbridge as tb
from trialbridge.effects import target as target_module


def baseline_table(target):
    summary = {"age": {"mean": target.age.mean(), "sd": target.age.std()}}
    summary |= {name: dict(target[name].value_counts(normalize=True)) for name in ("sex", "region")}
    return tb.Target.from_summary(summary, n=len(target))


def test_a_baseline_table_gives_what_its_rows_give():
    trials, target = trials_and_target()
    published = transport(trials, baseline_table(target), methods=None)
    from_rows = transport(trials, target, methods=list(published.pooled.method))
    assert list(published.pooled.method) == ["unweighted", "entropy", "regression", "network"]
    assert published.primary == "regression"
    assert published.pooled.estimate[:3].to_numpy() == approx(from_rows.pooled.estimate[:3])
    # Only rows give the network the means of its curves and products.
    assert published.pooled.estimate[3] == approx(from_rows.pooled.estimate[3], abs=0.01)
    assert published.pooled.se.to_numpy() == approx(from_rows.pooled.se, rel=0.02)


def test_a_method_that_needs_rows_is_refused_by_name():
    trials, target = trials_and_target()
    with pytest.raises(tb.InputError, match="'tmle' cannot run without the target's rows"):
        transport(trials, baseline_table(target), methods=["tmle", "entropy"])


def test_a_published_mean_that_no_weights_reach_stops():
    trials, target = trials_and_target()
    with pytest.raises(tb.InputError, match="no weights can reach"):
        transport(trials, baseline_table(target.assign(age=target.age + 60)), methods=None)


def test_survey_weights_act_as_copies_of_rows_and_their_scale_does_not_matter():
    trials, target = trials_and_target()
    target["w"] = np.where(target.age > 50, 3, 1)
    options = {"methods": None, "pooling": "hartung_knapp"}
    weighted = transport(trials, tb.Target(target, weight="w"), **options).pooled
    copied = transport(trials, target.loc[target.index.repeat(target.w)], **options).pooled
    exact = weighted.method.isin(["entropy", "regression"])
    assert weighted.estimate[exact].to_numpy() == approx(copied.estimate[exact])
    assert weighted.estimate.to_numpy() == approx(copied.estimate, abs=0.1)
    rescaled = tb.Target(target.assign(w=target.w * 1234.5), weight="w")
    pd.testing.assert_frame_equal(transport(trials, rescaled, **options).pooled, weighted)


def test_clusters_widen_the_interval_by_their_own_variance():
    trials, _ = trials_and_target(n=2000)
    rng = np.random.default_rng(4)
    target = pd.concat([people(rng, 40, age=rng.normal(50, 6)).assign(psu=i) for i in range(15)])
    expected = true_effect(target).groupby(target.psu.to_numpy()).mean().sem()
    clustered = row(transport(trials, tb.Target(target, cluster="psu")).pooled)
    assert clustered.se == approx(expected, rel=0.06)
    half_width = clustered.ci_high - clustered.estimate
    assert half_width / clustered.se == approx(stats.t(14).ppf(0.975), rel=0.02)
    assert row(transport(trials, target).pooled).se < clustered.se / 2


def test_a_subgroup_is_its_own_target():
    trials, target = trials_and_target()
    women = transport(trials, tb.Target(target, subgroup={"sex": "F"}))
    by_hand = transport(trials, target.query("sex == 'F'"))
    assert women.pooled.estimate.to_numpy() == approx(by_hand.pooled.estimate)


def test_a_very_large_target_is_thinned_and_the_error_counted(monkeypatch):
    trials, target = trials_and_target(target=5000)
    whole = row(transport(trials, target).pooled)
    monkeypatch.setattr(target_module, "MOST_ROWS", 250)
    result = transport(trials, target)
    assert row(result.pooled).estimate == approx(whole.estimate, abs=0.06)
    assert row(result.pooled).se > 1.1 * whole.se
    assert noted(result, "thinned_target", sample=250, rows=5000)


def test_a_baseline_tables_sd_carries_a_curved_effect():
    trials, target = trials_and_target(n=1000, target=3000)
    trials["age"] = 50 + 0.6 * (trials.age - 45)

    def effect(rows):
        return ((rows.age - 50) / 10) ** 2

    noise = np.random.default_rng(0).normal(0, 0.5, len(trials))
    trials["outcome"] = (trials.arm == "drug") * effect(trials) + noise
    pooled = transport(trials, baseline_table(target), methods=None).pooled
    assert row(pooled, "regression").estimate == approx(effect(target).mean(), abs=0.06)
    assert row(pooled, "entropy").estimate < 0.5


def test_flexible_weights_from_a_sample_of_the_target_still_balance_the_whole():
    trials, target = trials_and_target(k=2, n=400, target=20_000)
    balance = transport(trials, target, methods=["gbm", "superlearner"]).balance
    worst = balance.query("term == 'age'").groupby("method").smd.min()
    assert worst["unweighted"] < -0.6
    assert (worst.drop("unweighted").abs() < 0.15).all()


def test_a_baseline_tables_units_do_not_matter():
    trials, target = trials_and_target()
    before = transport(trials, baseline_table(target), methods=None).pooled
    trials, target = (d.assign(age=d.age / 1e6) for d in (trials, target))
    pd.testing.assert_frame_equal(
        transport(trials, baseline_table(target), methods=None).pooled, before
    )


def test_a_surveys_gaps_are_filled_as_its_weights_and_clusters_suggest():
    trials, _ = trials_and_target(n=1000)
    rng = np.random.default_rng(1)
    target = pd.concat([people(rng, 100, age=rng.normal(50, 6)).assign(psu=i) for i in range(20)])
    target = target.assign(w=np.where(target.age > 45, 1, 9)).reset_index(drop=True)
    whole, gappy = (
        row(transport(trials, tb.Target(rows, weight="w", cluster="psu"), imputations=5).pooled)
        for rows in (target, with_gaps(target, "age", 0.4))
    )
    assert gappy.estimate == approx(whole.estimate, abs=0.05)
    assert gappy.se == approx(whole.se, rel=0.12)
