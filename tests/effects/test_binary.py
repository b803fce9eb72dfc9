import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from notes import doubted, noted
from pytest import approx
from statsmodels.stats.contingency_tables import Table2x2
from transport_data import people, row, transport, trials_and_target, true_effect

from trialbridge.effects.methods import METHODS
from trialbridge.pooling.risks import contrast

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/metafor_prior.json").read_text())


def test_one_unweighted_trial_is_its_two_by_two_table():
    trials, target = trials_and_target(k=1, binary=True)
    counts = trials.groupby(["arm", "outcome"]).size().unstack()[["yes", "no"]].to_numpy()
    table = Table2x2(counts)
    for scale, expected in (
        ("ratio", (table.riskratio, table.log_riskratio_se)),
        ("odds_ratio", (table.oddsratio, table.log_oddsratio_se)),
    ):
        found = row(transport(trials, target, event="yes", scale=scale).pooled, "unweighted")
        assert (found.estimate, found.se) == approx(expected)
        assert found.ci_low * found.ci_high == approx(found.estimate**2)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_every_method_finds_the_marginal_risks(scale):
    trials, target = trials_and_target(k=3, n=700, binary=True)
    untreated = 0.05 * (target.age - 50)
    p0, p1 = (
        np.mean(1 / (1 + np.exp(1 - m / 2))) for m in (untreated, untreated + true_effect(target))
    )
    truth = {"difference": p1 - p0, "ratio": p1 / p0, "odds_ratio": p1 / p0 * (1 - p0) / (1 - p1)}
    result = transport(trials, target, event="yes", scale=scale, methods=None)
    for method in list(METHODS)[1:]:
        found = row(result.pooled, method)
        assert found.ci_low < truth[scale] < found.ci_high
        risks = [row(result.arms, method, arm=arm).estimate for arm in ("placebo", "drug")]
        assert risks == approx([p0, p1], abs=0.05)


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize("scale", ["difference", "odds_ratio"])
def test_arms_without_events_give_a_finite_result_or_a_note(scale, as_published):
    trials, target = trials_and_target(binary=True)
    none = (trials.study == "B") | ((trials.study == "A") & (trials.arm == "placebo"))
    trials.loc[none, "outcome"] = "no"
    options = {"scale": scale, "methods": None, "as_published": as_published}
    result = transport(trials, target, event="yes", **options)
    assert np.isfinite(result.per_trial[["estimate", "se", "ci_low", "ci_high"]]).all(axis=None)
    assert result.per_trial.se.min() > 0.005
    dropped = as_published and scale != "difference"
    assert (result.pooled.trials == (3 if dropped else 4)).all()
    assert bool(noted(result, "trials_left_out", "B")) == dropped
    assert result.left_out.reason.str.contains("says nothing of a ratio").any() == dropped


def from_counts(n1, n0, e1, e0):
    rng, rows = np.random.default_rng(0), []
    for i, counts in enumerate(zip(n1, n0, e1, e0, strict=True)):
        for arm, n, events in zip(("drug", "placebo"), counts[:2], counts[2:], strict=True):
            outcome = 1 * (np.arange(n) < events)
            rows.append(people(rng, n).assign(study=f"S{i}", arm=arm, outcome=outcome))
    return pd.concat(rows, ignore_index=True), people(rng, 200)


def unweighted(counts, **options):
    options = {"covariates": ["age"], "methods": ["unweighted"], "event": 1} | options
    return transport(*from_counts(**counts), **options)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_a_common_effect_is_mantel_and_haenszels(scale):
    found = unweighted(REFERENCE["tables"], scale=scale, pooling="common").pooled.iloc[0]
    expected = REFERENCE["mantel_haenszel"][scale]
    estimate = found.estimate if scale == "difference" else np.log(found.estimate)
    assert found.trials == 8
    assert estimate == approx(expected["estimate"], abs=1e-9)
    assert found.se == approx(expected["se"], rel=0.1)


@pytest.mark.parametrize("method", ["unweighted", "tmle"])
def test_trials_with_one_event_or_none_do_not_pull_the_ratio_towards_one(method):
    """Over all trials, 12 events in 2,400 against 48 in 2,400."""
    counts = {"n1": [100] * 24, "n0": [100] * 24, "e1": [0, 1] * 12, "e0": [0, 3, 4, 1] * 6}
    found = unweighted(counts, scale="ratio", methods=[method]).pooled.iloc[0]
    assert found.estimate == approx(0.25, rel=0.15)
    assert found.ci_high < 0.6


def test_no_events_in_a_whole_arm_still_give_limits_and_a_doubt():
    counts = {"n1": [200] * 3, "n0": [200] * 3, "e1": [0] * 3, "e0": [9, 12, 10]}
    result = unweighted(counts, scale="ratio")
    found = result.pooled.iloc[0]
    assert 0 < found.ci_low < found.estimate < found.ci_high < 0.5
    assert doubted(result, "few_events")


@pytest.mark.parametrize("pooling", ["random", "common", "hartung_knapp"])
def test_arms_that_each_have_no_events_or_only_events_still_give_an_interval(pooling):
    counts = {"n1": [40] * 2, "n0": [40] * 2, "e1": [0, 40], "e0": [0, 40]}
    found = unweighted(counts, scale="ratio", pooling=pooling).pooled.iloc[0]
    assert 0 < found.ci_low < 1 < found.ci_high < np.inf


def test_the_continuity_correction_fades_without_a_jump():
    sizes, weights = np.full((2, 2), 1 / 500), np.full(2, 0.5)
    events = np.linspace(0, 15, 1501)
    logs = [contrast(np.tile([0.05, e / 1000], (2, 1)), sizes, weights, "ratio") for e in events]
    steps = np.diff([one.estimate for one in logs])
    assert steps.min() > 0
    assert steps.max() < 0.02
    assert logs[-1].estimate == approx(np.log(15 / 50))


def test_a_trial_of_low_risk_can_disagree_with_one_of_high_risk():
    counts = {"n1": [4000] * 2, "n0": [4000] * 2, "e1": [100, 1800], "e0": [200, 2000]}
    result = unweighted(counts, scale="ratio")
    assert result.pooled.i2[0] > 0.9
    assert result.pooled.estimate[0] == approx(np.sqrt(0.5 * 0.9), rel=0.08)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_the_other_control_gives_the_opposite(scale):
    one, other = (
        unweighted(REFERENCE["tables"], scale=scale, control=arm, methods=["tmle"]).pooled.iloc[0]
        for arm in ("placebo", "drug")
    )
    opposite = np.negative if scale == "difference" else np.reciprocal
    assert opposite([one.estimate, one.ci_low]) == approx([other.estimate, other.ci_high], rel=1e-5)


@pytest.mark.parametrize("pooling", ["random", "common", "hartung_knapp"])
def test_no_limit_is_impossible(pooling):
    counts = {"n1": [30] * 3, "n0": [30] * 3, "e1": [30, 29, 12], "e0": [0, 2, 11]}
    result = unweighted(counts, pooling=pooling, methods=["tmle"])
    for name, table in result.tables.items():
        if name == "scales":
            ratios = table[table.scale != "difference"]
            assert len(ratios) == 2 and (ratios.ci_low > 0).all()
            table = table[table.scale == "difference"]
        if name == "absolute_risks":
            assert (table.nnt_low >= 1).all()
            table = table.drop(columns=["nnt_low", "nnt_high"])
        if name == "modifier_effects":  # Slopes have the covariates' units.
            continue
        limits = table.filter(regex="_low|_high").to_numpy(float)
        assert not (np.abs(limits) > 1).any(), name
    assert (result.arms.pi_low >= 0).all()
    found = result.pooled.iloc[0]
    assert pooling == "common" or found.pi_low <= found.ci_low < found.ci_high <= found.pi_high


def test_an_arms_prediction_interval_spans_the_settings():
    counts = {"n1": [400] * 3, "n0": [400] * 3, "e1": [20, 40, 80], "e0": [40, 80, 160]}
    placebo = row(unweighted(counts).arms, "unweighted", arm="placebo")
    assert 0 < placebo.pi_low < 0.1 < 0.4 < placebo.pi_high < 1
    assert placebo.se > np.std([0.1, 0.2, 0.4]) / np.sqrt(3)
