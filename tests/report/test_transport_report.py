import io
import re
from dataclasses import replace
from functools import cache

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from report_pages import (
    HOSTILE,
    SCRIPT,
    Page,
    assert_no_gaps,
    assert_self_contained,
    assert_shows,
    render,
    squares,
    svg_texts,
)
from transport_data import transport, trials_and_target, with_gaps

import trialbridge as tb
from trialbridge.effects.methods import METHODS
from trialbridge.report.transport.methods.paragraphs import methods


@cache
def full():
    trials, target = trials_and_target(k=3, n=120, target=150)
    trials = with_gaps(trials, "outcome").assign(id=[f"PATIENT-{i}" for i in range(len(trials))])
    result = transport(trials, target, methods=None, imputations=2, id="id", better="higher")
    return trials, target, result, render(result)


def words(result):
    return " ".join(block for block in methods(result) if isinstance(block, str))


def test_the_folder_has_every_table_and_figure():
    *_, result, files = full()
    figures = [
        "balance",
        "covariates",
        "effective_sizes",
        "weight_bins",
        "forest",
        "hidden_modifier",
    ]
    figures += ["leave_one_out", "methods", "missing_outcomes", "traces", "transport_check"]
    figures += ["treatments"] if METHODS[result.primary].across_studies else []
    assert {*files} == {
        "report.html",
        *(f"tables/{name}.csv" for name in result.tables),
        *(f"figures/{name}.svg" for name in figures),
    }
    assert {*figures} <= {*tb.plot.__all__}
    saved = pd.read_csv(io.StringIO(files["tables/pooled.csv"]))
    pd.testing.assert_frame_equal(saved, result.pooled, rtol=1e-13, atol=0, check_dtype=False)


def test_the_page_stands_alone_and_opens_with_the_answer():
    *_, result, files = full()
    assert_self_contained(files["report.html"])
    assert_no_gaps(files["report.html"])
    text = Page(files["report.html"]).text
    assert result.doubts
    screen = result.first_screen
    opening = [screen.estimand[0][1], screen.answers[0][1], screen.trust, screen.doubts[0][1]]
    places = [text.index(line) for line in (*opening, "Figure 1.", *result.doubts)]
    assert places == sorted(places)
    assert all(text.count(note) == 1 for note in result.notes)


def test_the_tables_show_the_frames_numbers():
    *_, result, files = full()
    page = Page(files["report.html"])
    arms = {row[0]: row[1:] for row in page.table("Each arm's mean")}
    spread = {row[0]: row[1:] for row in page.table("Heterogeneity")}
    assert arms["Method"][:2] == ["With placebo", "With drug"]
    means = result.arms.set_index(["method", "arm"])
    for row in result.pooled.itertuples():
        control, treated, effect = arms[METHODS[row.method].label]
        assert_shows(
            control, *means.loc[(row.method, "placebo"), ["estimate", "pi_low", "pi_high"]]
        )
        assert_shows(treated, *means.loc[(row.method, "drug"), ["estimate", "pi_low", "pi_high"]])
        assert_shows(effect, row.estimate, row.ci_low, row.ci_high)
        expected = row.trials, row.tau2, row.tau2_low, row.tau2_high, 100 * row.i2
        expected = expected[:-1] if METHODS[row.method].across_studies else expected
        cells = " ".join(spread[METHODS[row.method].label])
        assert_shows(cells, *expected, row.pi_low, row.pi_high)

    shown = {}
    for first, *cells in page.table("Each trial by each method"):
        if first == "Trial":
            header = cells
        else:
            shown |= {(first, name): cell for name, cell in zip(header, cells, strict=True)}
    assert len(shown) == len(result.per_trial)
    for row in result.per_trial.itertuples():
        cell = shown[row.study, METHODS[row.method].label]
        assert_shows(cell, row.estimate, row.ci_low, row.ci_high)


def test_the_baseline_table_shows_the_datas_numbers():
    trials, target, _, files = full()
    rows = {row[0]: row[1:] for row in Page(files["report.html"]).table("Baseline")}
    assert rows[""] == ["A", "B", "C", "Target"]
    for j, people in enumerate([*(rows for _, rows in trials.groupby("study")), target]):
        assert_shows(rows["People"][j], len(people))
        assert_shows(rows["age, mean (SD)"][j], people.age.mean(), people.age.std())
        men = people.sex == "M"
        assert_shows(rows["sex: M"][j], men.sum(), 100 * men.mean())


def test_the_forest_draws_and_prints_the_frames_numbers():
    *_, result, files = full()
    trials = result.per_trial[result.per_trial.method == "tmle"]
    (axes,) = tb.plot.forest(result).axes
    assert squares(axes) == list(trials.estimate)
    pooled = result.pooled.set_index("method").loc["tmle"]
    assert {*axes.patches[0].get_xy()[:, 0]} == {pooled.estimate, pooled.ci_low, pooled.ci_high}
    texts = svg_texts(files["figures/forest.svg"])
    for row in trials.itertuples():
        cells = " ".join(texts[texts.index(row.study) + 1 :][:4])
        limits = row.estimate, row.ci_low, row.ci_high
        assert_shows(cells, *limits, 100 * row.pooling_weight, row.n, row.ess)
    assert "← favours placebo" in texts
    assert "favours drug →" in texts


def test_no_patient_shows_and_the_bytes_repeat_whatever_the_users_settings():
    trials, target, result, files = full()
    everything = "".join(files.values())
    assert "PATIENT-" not in everything
    for value in [*trials.age, *trials.outcome.dropna(), *target.age]:
        assert f"{value:.12f}"[:-3] not in everything
    with mpl.rc_context({"font.size": 30, "axes.grid": True, "text.usetex": True}):
        before = dict(mpl.rcParams.copy())
        assert render(replace(result, weights=None)) == files
        assert dict(mpl.rcParams.copy()) == before


def test_labels_stay_text():
    trials, target = trials_and_target(k=2, n=180)
    control, drug, study, column, level = HOSTILE
    trials["arm"] = np.resize([control, drug, SCRIPT], len(trials))
    trials["study"] = trials.study.map({"A": study, "B": "bell\x07"})
    trials, target = (
        frame.rename(columns={"age": column}).replace({"east": level}) for frame in (trials, target)
    )
    options = {"covariates": [column, "region"], "title": SCRIPT, "about": "<i>about</i>"}
    result = transport(trials, target, control=control, **options)
    files = render(result)
    assert_self_contained(files["report.html"])
    page = Page(files["report.html"])
    assert "i" not in page.tags
    assert all(label in page.text for label in [*HOSTILE, SCRIPT, "<i>about</i>"])
    texts = {name: svg_texts(svg) for name, svg in files.items() if name.endswith(".svg")}
    assert {f"{drug} against {control}", study} <= {*texts["figures/forest.svg"]}
    assert {column, level} <= {*texts["figures/covariates.svg"]}
    assert "'=SUM(A1)," in files["tables/per_trial.csv"]
    assert not re.search(r"(^|,)=", files["tables/per_trial.csv"], re.MULTILINE)
    tb.plot.leave_one_out(result).savefig(io.BytesIO(), format="png", dpi=30)


def test_ratios_have_log_axes_and_two_trials_a_common_effect():
    result = transport(*trials_and_target(k=2, binary=True), event="yes", scale="odds_ratio")
    for draw in (tb.plot.forest, tb.plot.methods, tb.plot.leave_one_out, tb.plot.transport_check):
        assert draw(result).axes[0].get_xscale() == "log"
    files = render(result)
    assert "Common effect" in svg_texts(files["figures/forest.svg"])
    rows = {row[0]: row[1:] for row in Page(files["report.html"]).table("Other ways")}
    for row in result.common_effect.itertuples():
        assert_shows(rows[METHODS[row.method].label][1], row.estimate, row.ci_low, row.ci_high)

    endless = result.pooled.assign(ci_low=0.0, ci_high=np.exp(700))
    low, high = (
        tb.plot.forest(replace(result, tables=result.tables | {"pooled": endless}))
        .axes[0]
        .get_xlim()
    )
    assert 1e-3 < low < 1 < high < 1e3


@pytest.mark.parametrize(
    ("k", "unit", "chosen"), [(1, 1e-4, ["unweighted"]), (1, 1e5, ["bart"]), (12, 1, ["entropy"])]
)
def test_any_number_of_trials_units_and_methods(k, unit, chosen):
    trials, target = trials_and_target(k=k, n=80, target=100)
    result = transport(trials.assign(outcome=trials.outcome * unit), target, methods=chosen)
    html = render(result)["report.html"]
    assert_no_gaps(html)
    (row,) = result.pooled.itertuples()
    cell = Page(html).table("Each arm's mean")[-1][-1]
    assert_shows(cell, row.estimate, row.ci_low, row.ci_high)
    assert len(re.sub(r"\D", "", cell.split()[0]).lstrip("0")) >= 2


def test_a_trial_that_was_left_out_is_named_with_its_reason():
    trials, target = trials_and_target(k=3)
    result = transport(trials[(trials.study != "B") | (trials.sex == "F")], target)
    files = render(result)
    (_, (study, _, reason)) = Page(files["report.html"]).table("Trials that were left out")
    assert (study, reason) == ("B", result.left_out.reason[0])
    assert "left out" in svg_texts(files["figures/forest.svg"])


def test_the_methods_paragraph_follows_the_options():
    ours = words(full()[2])
    assert all((method.in_text or method.label.lower()) in ours for method in METHODS.values())
    assert "half-t" in ours and "probability of having one" in ours
    assert "imputed" not in ours and "DerSimonian" not in ours
    cited = [int(n) for n in dict.fromkeys(re.findall(r"\[(\d+)\]", ours))]
    assert cited == list(range(1, len(list(methods(full()[2]))[-1].items) + 1))

    data = trials_and_target(k=2)
    theirs = words(transport(*data, methods=["tmle"], as_published=True, level=0.9))
    assert "DerSimonian" in theirs and "clever covariate" in theirs and "90%" in theirs
    for absent in ("Hartung", "imputed", "BART", "sampling error", "prediction interval"):
        assert absent not in theirs


def test_a_baseline_table_as_the_target():
    summary = {"age": {"mean": 48, "sd": 10}, "sex": {"F": 0.5, "M": 0.5}}
    target = tb.Target.from_summary(summary, n=1458)
    result = transport(trials_and_target()[0], target, covariates=["age", "sex"], methods=None)
    html = render(result)["report.html"]
    assert_no_gaps(html)
    assert "a table of baseline characteristics" in html
    assert [row[-1] for row in Page(html).table("Baseline")][:2] == ["Target", "1,458"]


def test_a_figure_that_has_no_data_says_why():
    result = transport(*trials_and_target(k=1), methods=["logistic"])
    assert isinstance(tb.plot.balance(result), Figure)
    with pytest.raises(tb.InputError, match="BART was not run"):
        tb.plot.traces(result)
    with pytest.raises(tb.InputError, match="Did you mean 'logistic'"):
        tb.plot.forest(result, method="logistc")
