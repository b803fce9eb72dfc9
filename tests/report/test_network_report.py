"""The transport report's sections on networks and on comparisons with a published trial."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from indirect_data import compare, dossier, patients, printed
from report_pages import HOSTILE, Page, assert_no_gaps, assert_shows, render, svg_texts
from transport_data import row

import trialbridge as tb


def with_a_loop(binary=False):
    rows, table = dossier(k=2, binary=binary)
    head_to_head = patients(np.random.default_rng(5), "Both", ("new", "rival"), 300, 52, 9, binary)
    return rows, pd.concat([table, printed(head_to_head, binary)], ignore_index=True)


@cache
def looped():
    result = compare(*with_a_loop(binary=True), scale="odds_ratio", better="higher")
    return result, render(result)


def text_of(result):
    html = render(result)["report.html"]
    assert_no_gaps(html)
    return Page(html).text


def test_a_binary_outcome_is_shown_on_every_scale():
    result, files = looped()
    header, *lines = Page(files["report.html"]).table("The effect on every scale")
    assert lines[0] == ["new"]
    shown = {
        label: cells[header.index("Network meta-regression") - 1] for label, *cells in lines[1:4]
    }
    for label in ("Risk difference", "Risk ratio", "Odds ratio"):
        scale = label.lower().removeprefix("risk ").replace(" ", "_")
        own = row(result.scales, "network", treatment="new", scale=scale)
        assert_shows(shown[label], own.estimate, own.ci_low, own.ci_high)


def test_the_league_table_and_figures_show_the_frames_numbers():
    result, files = looped()
    assert_no_gaps(files["report.html"])
    header, *lines = Page(files["report.html"]).table("League table")
    assert header == ["Treatment", "placebo", "new"]
    shown = [(t, c, cell) for t, *cells in lines for c, cell in zip(header[1:], cells, strict=True)]
    assert sum(bool(cell) for *_, cell in shown) == 3
    for treatment, comparator, cell in (one for one in shown if one[2]):
        own = row(result.contrasts, "network", treatment=treatment, comparator=comparator)
        assert_shows(cell, own.estimate, own.ci_low, own.ci_high)

    texts = svg_texts(files["figures/indirect.svg"])
    assert [text for text in texts if " against " in text] == ["new against rival"]
    labels = {"entropy": "Matching-adjusted", "regression": "Simulated"}
    for method, label in (labels | {"network": "Network meta-regression"}).items():
        own = row(result.contrasts, method, treatment="new", comparator="rival")
        assert_shows(texts[texts.index(label) + 1], own.estimate, own.ci_low, own.ci_high)

    texts, split = svg_texts(files["figures/inconsistency.svg"]), result.inconsistency.iloc[0]
    for side in ("direct", "indirect"):
        cell = texts[texts.index(side.title()) + 1]
        assert_shows(cell, *split[[side, f"{side}_low", f"{side}_high"]])
    assert {"Trials with rows", "Published trials"} <= {*svg_texts(files["figures/network.svg"])}
    ranks = tb.plot.ranks(result).axes[0].lines[0].get_xdata()
    assert list(ranks) == list(result.ranks.mean_rank)


def test_both_methods_show_whichever_heads():
    result, files = looped()
    other = compare(*with_a_loop(), primary="entropy")
    assert (result.primary, other.primary) == ("network", "entropy")
    for own in (files, render(other)):
        assert {"figures/forest.svg", "figures/treatments.svg"} <= own.keys()
    text = Page(files["report.html"]).text
    assert "the pooled effect (Weighted regression)" in text
    assert "individual participant data and 2 trials with only published results" in text
    assert "Bucher's contrasts" in text
    with pytest.raises(tb.InputError, match=r"tb\.plot\.treatments"):
        tb.plot.forest(result, "network")


def test_a_plain_network_of_published_trials_claims_no_target_or_rows():
    table = with_a_loop()[1][["study", "arm", "n", "mean", "sd"]]
    names = dict(zip(["new", "rival"], HOSTILE, strict=False))
    studies = [tb.Published(table.replace({"arm": names}))]
    result = tb.transport(studies, None, control="placebo", covariates=[], pooling="common", jobs=1)
    text = text_of(result)
    assert "network meta-analysis of published results" in text
    assert "No trial compares these two directly" in text
    assert all(name in text for name in names.values())
    for claim in ("target", "individual participant", "Balance", "half-t", "Ranks"):
        assert claim not in text
    for name in ("forest", "balance", "effective_sizes", "ranks", "indirect", "unanchored"):
        with pytest.raises(tb.InputError, match="nothing to plot"):
            getattr(tb.plot, name)(result)


@pytest.mark.parametrize("theirs", [("rival",), ("placebo", "rival")])
def test_an_unanchored_comparison_is_headed_as_one(theirs):
    result = compare(*dossier(own=("new",), theirs=theirs), control=theirs[0], unanchored=True)
    text = text_of(result)
    assert "unanchored comparison" in text[: text.index("Answer")]
    assert "every prognostic factor" in text
    assert "Bucher" not in text
    assert "In the primary estimate" not in text
