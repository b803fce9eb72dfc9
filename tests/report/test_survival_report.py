"""The transport report of a time to an event: its numbers, its directions and its words."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from plans import write_plan
from report_pages import HOSTILE, Page, assert_no_gaps, assert_shows, render, svg_texts
from time_cases import KEYS, followed, in_print
from transport_data import row

import trialbridge as tb
from trialbridge.cli import main
from trialbridge.report.cover_page import MEANING

COMMON = KEYS | {"control": "placebo", "covariates": ["age"]}
TARGET = followed("Target", 300)[["age"]] + 3
EFFECT = ["estimate", "ci_low", "ci_high"]


def analyse(trials, **options):
    return tb.transport(trials, TARGET, **COMMON | options)


def page_of(files):
    assert_no_gaps(files["report.html"])
    return Page(files["report.html"])


@cache
def one_ends_early():
    trials = pd.concat([followed("A", 600), followed("B", end=15)])
    result = analyse(trials, methods=["unweighted", "logistic", "tmle"])
    return trials, result, render(result)


def with_a_rival(**options):
    table, curves = in_print(followed("Print", arms=("placebo", HOSTILE[1])))
    studies = [followed("A", 1500), tb.Published(table.drop(columns="sex=M"), curves=curves)]
    return analyse(studies, methods=["network"], pooling="common", **options)


def test_the_tables_show_the_frames_numbers():
    _, result, files = one_ends_early()
    page = page_of(files)
    header, *lines = page.table("The effect on every scale")
    assert header == ["Scale", "Unweighted", "TMLE"]
    scales = ["hazard_ratio", "rmst_difference", "difference", "ratio"]
    for scale, line in zip(scales, lines, strict=True):
        assert_shows(line[2], *row(result.scales, "tmle", scale=scale)[EFFECT])
    for caption, frame, scale in [
        ("Each arm's risk by time 24", result.arms, "difference"),
        ("Each arm's restricted mean", result.restricted_means, "rmst_difference"),
    ]:
        *_, (label, *cells, effect) = page.table(caption)
        assert label == "TMLE"
        for arm, cell in zip(["placebo", "active"], cells, strict=True):
            assert_shows(cell, *row(frame, "tmle", arm=arm)[["estimate", "pi_low", "pi_high"]])
        assert_shows(effect, *row(result.scales, "tmle", scale=scale)[EFFECT])
    *_, overall = page.table("Hazard ratios early")
    own = result.proportional_hazards.iloc[-1]
    assert_shows(" ".join(overall), own.split, own.early, own.late, own.p_value)
    for name in ("scales", "curves", "medians", "restricted_means", "proportional_hazards"):
        assert files[f"tables/{name}.csv"].count("\n") == len(result.tables[name]) + 1 > 1


def test_numbers_at_risk_are_the_rows():
    trials, _, files = one_ends_early()
    header, _, placebo, *_ = page_of(files).table("Numbers at risk")
    own = trials.query("study == 'A' and arm == 'placebo'")
    for time, cell in zip(map(float, header[2:]), placebo[2:], strict=True):
        assert_shows(cell, (own.time >= time).sum(), own.outcome[own.time <= time].sum())


def test_curves_are_drawn_from_the_frame_and_only_on_the_grid():
    _, result, _ = one_ends_early()
    panels = tb.plot.survival_curves(result, "logistic").axes
    for axes, method in zip(panels, ["unweighted", "logistic"], strict=True):
        for line, arm in zip(axes.lines[1:], ["placebo", "active"], strict=True):
            own = result.curves[(result.curves.method == method) & (result.curves.arm == arm)]
            assert np.array_equal(line.get_xdata(), np.arange(0, 25, 2))
            assert np.array_equal(line.get_ydata(), own.survival)
    with pytest.raises(tb.InputError, match="'bart' has no curves"):
        tb.plot.survival_curves(result, "bart")


def test_the_methods_are_those_for_curves():
    text = page_of(one_ends_early()[2]).text
    for true in ("still uncensored", "0.3 on the log hazard ratio", "augmented by its residuals"):
        assert true in text
    for false in ("Super Learner of the outcome", "within-arm standard", "Weighted means"):
        assert false not in text


def test_an_arm_without_events_has_no_median():
    trial = followed("A", rate=0.08)
    trial.loc[trial.arm == "active", "outcome"] = 0
    result = analyse(trial, methods=["regression"], scale="rmst_difference")
    assert " longer (from " in result.answers[0]
    *_, (_, placebo, active) = page_of(render(result)).table("Each arm's median")
    assert_shows(placebo, *row(result.medians, "regression", arm="placebo")[EFFECT])
    assert active == "not reached by 24"
    assert row(result.arms, "regression", arm="active").estimate == 0


@pytest.mark.parametrize(("better", "winner"), [("lower", "active"), ("higher", "placebo")])
def test_every_scale_favours_the_same_arm(better, winner):
    """The active arm has fewer events."""
    for scale in ("hazard_ratio", "rmst_difference", "difference", "ratio"):
        result = with_a_rival(scale=scale, better=better)
        (answer,) = [
            text for text in result.answers if "with active and" in text and "with placebo" in text
        ]
        assert answer.startswith(f"Favours {winner}.")
        assert "up to time 24" in dict(result.first_screen.estimand)["Outcome"]
        ranks = result.ranks.set_index("treatment").mean_rank
        assert ranks[["active", "placebo"]].idxmin() == winner
        texts = [text.get_text() for text in tb.plot.treatments(result).texts]
        placebo_on_left = (winner == "placebo") != (scale == "rmst_difference")
        assert ("← favours placebo" in texts) == placebo_on_left


def test_a_network_with_published_curves():
    result = with_a_rival(scale="rmst_difference", better="lower")
    files = render(result)
    page = page_of(files)
    assert {"placebo", "active", HOSTILE[1]} <= set(svg_texts(files["figures/network_curves.svg"]))
    assert "Ranks, where a higher restricted mean survival time is better" in page.text
    assert page.table("The published trials")[0][1] == "Share with an event by the horizon"
    assert "Print" in [line[0] for line in page.table("Hazard ratios early")]
    medians = [line for line in page.table("Each arm's median") if line[0].startswith("Network")]
    control = row(result.medians, "network", arm="placebo").estimate
    assert len(medians) == 2
    for line in medians:
        assert_shows(line[1].split()[0], control)


def test_an_unanchored_comparison_is_refused():
    with pytest.raises(tb.InputError, match="unanchored comparison does not support"):
        with_a_rival(unanchored=True)


def test_two_sites_give_the_same_curves_and_explain_them(tmp_path):
    trials, result, _ = one_ends_early()
    keys = COMMON | {"transport": {"methods": ["unweighted", "logistic", "tmle", "network"]}}
    for name, own in trials.groupby("study"):
        plan = write_plan(tmp_path / name, own, TARGET, **keys)
        assert main(["summarize", str(plan), "-o", str(tmp_path / name / "out")]) == 0
    pooled = tb.pool(plan, [tmp_path / "A/out", tmp_path / "B/out/summary-B.json"])
    assert np.allclose(pooled.curves.query("method != 'network'").survival, result.curves.survival)
    (summary,) = (tmp_path / "A/out").glob("summary*.json")
    stored = json.loads(summary.read_text())
    for heading, key in [
        ("comparisons", "scales"),
        ("comparisons", "curves"),
        ("moments", "hazards"),
    ]:
        assert f'"{key}"' in json.dumps(stored[heading])
        assert f"`{key}`" in MEANING[heading]
