"""The transport report of counts, levels, clusters and missing outcomes, on synthetic trials."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from notes import noted
from report_pages import HOSTILE, Page, assert_shows, page_of, svg_texts
from transport_data import row

import trialbridge as tb
from trialbridge.api.save import report_of
from trialbridge.effects.summary import MissingOutcomes
from trialbridge.report import files
from trialbridge.report.cover_page import MEANING
from trialbridge.report.figures.formats.editable import figure_svg

EFFECT = ["estimate", "ci_low", "ci_high"]
LEVELS = ["none", HOSTILE[0], HOSTILE[1], "severe"]
PRINTED = {"study": "Print", "arm": ["placebo", "rival"], "n": 200, "age_mean": 57, "age_sd": 9}


@cache
def trial():
    rng, n = np.random.default_rng(1), 600
    age, treated, years = rng.normal(55, 9, n), np.arange(n) % 2, rng.uniform(0.5, 2, n)
    before, latent = rng.normal(size=n), 0.03 * (age - 55) - 0.6 * treated
    outcomes = {
        "attacks": rng.poisson(years * rng.gamma(2, 0.5, n) * np.exp(0.3 + latent)),
        "grade": np.array(LEVELS)[np.digitize(latent + rng.logistic(size=n), [-1, 0, 1.2])],
        "score": latent + before + rng.normal(size=n),
    }
    return (
        pd.DataFrame(outcomes)[rng.random(n) > 0.25]
        .reindex(range(n))
        .assign(study="A", arm=np.where(treated, "drug", "placebo"), age=age, years=years)
        .assign(before=before, visit=outcomes["score"] + rng.normal(size=n), ward=np.arange(n) % 40)
    )


def analyse(studies, **options):
    common = {"control": "placebo", "covariates": ["age"], "methods": ["unweighted", "entropy"]}
    return tb.transport(studies, trial()[["age"]] + 3, **common | options)


@cache
def counted():
    printed = tb.Published(pd.DataFrame(PRINTED | {"events": [350, 260], "exposure": [250, 255]}))
    options = {"outcome": "attacks", "outcome_type": "count", "exposure": "years"}
    methods = {"methods": ["entropy", "network"], "primary": "entropy"}
    return analyse([trial(), printed], **options, **methods)


@cache
def graded():
    options = {"outcome": "grade", "outcome_levels": LEVELS, "scale": "win_probability"}
    return analyse(trial(), better="lower", **options)


def test_rates_name_their_unit_and_are_the_rows():
    result, page = counted(), page_of(counted())
    assert "The count 'attacks', as a rate per unit of 'years'." in repr(result)
    _, _, (_, *cells, effect), *_ = page.table("Each arm's rate per unit of 'years'")
    for arm, cell in zip(["placebo", "drug"], cells, strict=True):
        assert_shows(cell, *row(result.arms, "entropy", arm=arm)[["estimate", "pi_low", "pi_high"]])
    assert_shows(effect, *row(result.pooled, "entropy")[EFFECT])
    own = trial().dropna().query("arm == 'placebo'")
    events, years = own.attacks.sum(), own.years.sum()
    _, _, placebo, *_ = page.table("Events and exposure")
    assert_shows(" ".join(placebo), len(own), events, years, events / years)
    assert page.table("The published trials")[2][:2] == ["placebo", "1.40"]


def test_a_win_probability_is_set_against_a_half():
    result = graded()
    assert 0 < result.pooled.ci_high.max() < 0.5
    assert "Favours drug." in result.answers[0]
    assert "The levels run from 'none' up to 'severe'." in page_of(result).text
    assert set(tb.plot.forest(result).axes[0].lines[0].get_xdata()) == {0.5}
    assert set(tb.plot.missing_outcomes(result).axes[0].lines[1].get_ydata()) == {0.5}


def test_the_bars_and_the_table_are_the_distribution():
    result = graded()
    frame, figure = result.distribution, tb.plot.distribution(result)
    for axes, method in zip(figure.axes, ["unweighted", "entropy"], strict=True):
        widths = [np.ptp(bar.get_xy()[:, 0]) for bar in axes.patches]
        assert np.allclose(widths, frame.probability[frame.method == method])
    assert set(LEVELS) <= set(svg_texts(figure_svg(figure)))
    level, share, above = page_of(result).table("The levels in the target")[-2]
    own = row(frame, "entropy", arm="drug", level=level)
    assert_shows(f"{share} {above}", *100 * own[["probability", "at_least", "ci_low", "ci_high"]])
    with pytest.raises(tb.InputError, match="no levels"):
        tb.plot.distribution(counted())


def test_the_section_on_missing_outcomes_is_the_frame():
    result = counted()
    rendered, frame = files.render(result, report_of(result)), result.missing_outcomes
    page, named = Page(rendered["report.html"]), frame[frame.assumption != "shift"]
    _, *lines = page.table("The effect under each assumption")
    for (_, cell), effect in zip(lines, named[EFFECT].to_numpy(), strict=True):
        assert_shows(cell, *effect)
    (shift,) = frame["shift"][frame.assumption == "tipping point"]
    assert_shows(lines[1][0], shift)
    assert "e−" not in lines[1][1]
    assert f"without an outcome, the rate were {np.exp(shift):.2g} times" in page.text
    (axes,) = tb.plot.missing_outcomes(result).axes
    drawn = frame.dropna().sort_values("shift")[["shift", "estimate"]]
    assert np.allclose(axes.lines[0].get_xydata(), drawn)
    assert axes.get_yscale() == "log"
    assert axes.lines[-1].get_xydata().tolist() == [[shift, 1]]
    for name in ("missing_outcomes", "event_rates"):
        assert rendered[f"tables/{name}.csv"].count("\n") == len(result.tables[name]) + 1 > 1


@pytest.mark.parametrize(("high", "verb"), [(0.49, "stays the same"), (0.51, "changes")])
def test_an_assumption_that_changes_the_conclusion_is_named(high, verb):
    result = graded()
    frame = result.missing_outcomes.copy()
    frame.loc[frame["shift"].isna(), "ci_high"] = [high, 0.49]
    text = page_of(replace(result, tables=result.tables | {"missing_outcomes": frame})).text
    assert f"The conclusion {verb} under “jump to reference”" in text
    assert ("and “failure”" in text) == (high < 0.5)


def test_clusters_and_further_columns_are_told():
    wards = tb.Data(trial().assign(score=trial().score + trial().ward // 2 % 5), cluster="ward")
    methods = ["entropy", "bart"]
    result = analyse(wards, outcome="score", adjust="before", auxiliary="visit", methods=methods)
    page = page_of(result)
    assert page.table("The clusters")[-1] == ["drug", "20", "300", "15.0"]
    for words in ("summed within clusters", "between the arms in before", "before and visit. They"):
        assert words in page.text
    note = noted(result, "missing_outcomes")
    assert "together with 'before' and 'visit'" in str(note)
    assert "tipping point" in str(note)
    # The design effect is not blamed on the weights, and BART, which did not run, has no caveat.
    assert result.per_trial.ess.max() < 150
    assert not noted(result, "small_effective_size")
    assert not noted(result, "shrunk_modification")


def test_without_the_analysis_nothing_points_to_it():
    result = analyse(trial(), outcome="score", methods=["network"])
    assert str(noted(result, "missing_outcomes")).endswith("missing at random.")
    with pytest.raises(tb.InputError, match="missing outcomes"):
        tb.plot.missing_outcomes(result)


def test_counts_are_not_said_to_be_imputed():
    options = {"outcome": "attacks", "outcome_type": "count", "imputations": 2}
    text = page_of(analyse(trial(), as_published=True, **options)).text
    assert "imputed" not in text
    assert "count 'attacks' per patient" in text


def test_the_cover_page_explains_the_missing_outcomes():
    assert all(f"`{key}`" in MEANING["comparisons"] for key in MissingOutcomes.model_fields)
