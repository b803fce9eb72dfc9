import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from notes import doubted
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
from transport_data import COVARIATES, trials_and_target, with_gaps

import trialbridge as tb
from trialbridge.report.develop.calibration import calibration_by_model
from trialbridge.report.develop.methods import methods
from trialbridge.report.figures.formats.pictures import pieces

SCORES = ["performance", "differences", "calibration", "benefit"]
SCORES += ["pooled_performance", "benefit_by_quarter", "decision_curves"]


def develop(rows, **options):
    defaults = {"control": "placebo", "covariates": COVARIATES, "imputations": 2, "jobs": 1}
    return tb.develop(rows, **defaults | options)


@cache
def full():
    rows = with_gaps(trials_and_target(k=4, n=200)[0], "age")
    rows["id"] = [f"PATIENT-{i}" for i in range(len(rows))]
    rows["outcome"] += 3 * rows.outcome.std() * (rows.study == "D")  # It raises a doubt.
    fit = develop(rows, registries=["C", "D"], id="id", better="lower", bootstrap=2)
    return rows, fit, render(fit)


def words(fit):
    return " ".join(block for block in methods(fit) if isinstance(block, str))


def cells(page, caption, stubs):
    """By (group, stubs..., column), with blank stubs filled from above."""
    found, header, names = {}, None, [""] * stubs
    rows = page.table(caption)
    for row in rows:
        if len(row) == 1:
            group = row[0]
        elif row[:stubs] == rows[0][:stubs]:
            header = row[stubs:]
        else:
            names = [new or old for new, old in zip(row, names, strict=False)]
            found |= {(group, *names, h): c for h, c in zip(header, row[stubs:], strict=True)}
    return found


def test_the_folder_has_every_table_and_figure_and_no_patient():
    rows, fit, files = full()
    figures = ["benefit", "calibration", "calibration_by_model", "covariates", "differences"]
    figures += [
        "effects",
        "network",
        "performance",
        "held_out",
        "held_out_bias",
        "held_out_benefit",
    ]
    figures += ["benefit_by_quarter", "decision_curves", "events_per_parameter"]
    assert {*files} == {
        "report.html",
        "calculator.html",
        *(f"tables/{name}.csv" for name in fit.tables),
        *(f"figures/{name}.svg" for name in figures),
    }
    assert {*figures} <= {*tb.plot.__all__}
    everything = "".join(files.values())
    assert "PATIENT-" not in everything
    assert not any(f"{v:.12f}"[:-3] in everything for v in [*rows.age.dropna(), *rows.outcome])
    assert render(fit) == files


def test_the_page_stands_alone_and_opens_with_the_answer():
    _, fit, files = full()
    assert_self_contained(files["report.html"])
    assert_no_gaps(files["report.html"])
    text = Page(files["report.html"]).text
    assert all(text.count(note) == 1 for note in fit.notes)
    assert "The answer at the top gives totals" in text and "is the random-effects mean" in text
    assert fit.doubts and all(text.index(d) > text.index("Figure 1.") for d in fit.doubts)
    order = ["It missed the average", "drug against placebo", fit.first_screen.trust, "Figure 1."]
    assert sorted(order, key=text.index) == order
    row = fit.tables["effects"].set_index("source").loc["hierarchical"]
    answer = dict(fit.first_screen.answers[-1:])["drug against placebo"]
    assert_shows(answer, row.estimate, row.ci_low, row.ci_high)
    assert answer.startswith("Favours placebo.") and answer in text


def test_the_tables_show_the_frames_numbers():
    _, fit, files = full()
    page = Page(files["report.html"])
    names = {"mse": "MSE", "bias": "Bias", "r2": "R²", "calibration_slope": "Outcome slope"}
    titles = {"internal": "Internal validation", "external": "Internal-external validation"}
    for kind, title in (titles | {"corrected": "Corrected for optimism"}).items():
        shown = cells(page, f"{title}: mean", 2) | cells(page, f"{title}: calibration", 2)
        shown |= cells(page, "Predicted outcomes in held-out trials", 2)
        scores = fit.performance
        scores = scores[(scores.validation == kind) & scores.metric.isin(names)]
        assert len(scores) > 100
        for row in scores.fillna({"study": "All held out", "treatment": "All arms"}).itertuples():
            assert_shows(shown[row.study, names[row.metric], row.treatment, row.model], row.value)

    label = fit.options.term_label
    blocks = {"placebo": "Outcome with placebo", "drug": "drug minus placebo"}
    shown = cells(page, "Each study's coefficients, with no shrinkage", 1)
    for row in fit.tables["study_coefficients"].query("fit == 'plain'").itertuples():
        assert_shows(shown[blocks[row.treatment], label(row.term), row.study], row.estimate, row.se)
    header, *rows = page.table("The coefficients of the hierarchical model")
    shown = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    for row in fit.model.coefficients.itertuples():
        assert_shows(shown[label(row.term)][blocks[row.treatment]], row.estimate, row.se)


@pytest.mark.parametrize("model", ["hierarchical", "I", "IIb"])
def test_differences_are_each_model_minus_the_chosen_one(model):
    fit = full()[1]
    totals = fit.performance[fit.performance.study.isna() & fit.performance.treatment.isna()]
    loss = totals[totals.metric == "mse"].set_index("model").value
    figure = tb.plot.differences(fit, model)
    labels = [text.get_text() for text in figure.texts if text.get_text() in fit.models]
    assert {*labels} == {*fit.models} - {model}
    drawn = squares(figure.axes[0])
    assert drawn == pytest.approx(list(loss[labels] - loss[model]))


def test_calibration_draws_the_bins():
    fit = full()[1]
    bins = fit.tables["calibration"].query("model == 'IIb'")
    axes = tb.plot.calibration(fit, "IIb").axes
    marks = [line.get_xydata() for a in axes for line in a.lines if line.get_marker()]
    assert len(axes) == 6
    assert np.vstack(marks).tolist() == bins[["predicted", "observed"]].to_numpy().tolist()


def test_a_binary_outcome_shows_odds_ratios_and_its_own_measures():
    rows = trials_and_target(k=3, n=300, binary=True)[0]
    fit = develop(rows, event="yes", approaches=["IV", "hierarchical"])
    files = render(fit)
    assert_no_gaps(files["report.html"])
    assert tb.plot.effects(fit).axes[0].get_xscale() == "log"
    row = fit.tables["effects"].set_index("source").loc["IV"]
    texts = svg_texts(files["figures/effects.svg"])
    assert_shows(texts[texts.index("IV") + 1], *np.exp([row.estimate, row.ci_low, row.ci_high]))
    text = Page(files["report.html"]).text
    assert all(word in text for word in ("odds ratio", "Brier score", "AUC", "logistic"))
    assert "MSE" not in text


def test_a_fit_without_scores_or_descriptions():
    fit = full()[1]
    empty = [*SCORES, "baseline", "missingness", "flow", "harmonised"]
    fit = replace(fit, tables=fit.tables | {name: fit.tables[name][:0] for name in empty})
    files = render(fit)
    assert [name for name in files if name.endswith(".svg")] == [
        "figures/effects.svg",
        "figures/network.svg",
        "figures/events_per_parameter.svg",
    ]
    assert fit.first_screen.answers[0][0] == "Untested"
    assert "no problem" not in replace(fit, coded_notes=()).first_screen.trust
    assert "have not been validated" in files["report.html"]
    assert "sent only coefficients" in files["report.html"]
    assert "scored" not in words(fit)
    with pytest.raises(tb.InputError, match="no study was scored"):
        tb.plot.performance(fit)


def test_labels_stay_text():
    control, drug, study, column, level = HOSTILE
    rows = trials_and_target(k=3, n=180)[0].rename(columns={"age": column})
    rows = rows.replace({"east": level, "A": study}).assign(
        arm=np.resize([control, drug, SCRIPT], len(rows))
    )
    options = {"covariates": [column, "region"], "registries": [study], "title": SCRIPT}
    files = render(develop(rows, control=control, approaches=["IIb"], **options))
    assert_self_contained(files["report.html"])
    assert all(label in Page(files["report.html"]).text for label in [*HOSTILE, SCRIPT])
    texts = {name: svg_texts(svg) for name, svg in files.items() if name.endswith(".svg")}
    assert {control, drug} <= {*texts["figures/network.svg"]}
    assert f"Internal: {study}" in texts["figures/calibration.svg"]
    assert "\n'=SUM(A1)," in files["tables/network.csv"]


def test_the_network_counts_studies_by_design():
    rows = trials_and_target(k=5)[0]
    rows.loc[(rows.study == "E") & (rows.arm == "drug"), "arm"] = "other"
    fit = develop(rows, registries=["D"], approaches=["IV"])
    texts = [text.get_text() for text in tb.plot.network(fit).texts]
    assert sorted(text for text in texts if text.isdigit()) == ["1", "1", "3"]
    assert texts[texts.index("other") + 1] == "80 patients"


def test_the_methods_paragraph_follows_the_options():
    ours = words(full()[1])
    assert "The primary model was the hierarchical model; we fitted 9 others" in ours
    for said in ("2 trials and 2 registries", "LASSO", "imputed 2 times", "2 bootstrap samples"):
        assert said in ours
    rows = trials_and_target(k=3)[0]
    plain = words(develop(rows, approaches=["IIa"], heterogeneity="treatment", as_published=True))
    assert "treatment effects a random effect" in plain and "complete covariates" in plain
    for absent in ("registr", "LASSO", "imputed", "bootstrap", "hierarchical"):
        assert absent not in plain


def test_the_methods_count_the_studies_that_ran():
    rows = trials_and_target(k=4)[0]
    rows = rows.drop(rows.index[rows.study == "D"][4:])
    rows.loc[rows.index[rows.study == "A"][:10], "outcome"] = np.nan
    rows.loc[rows.index[rows.study == "B"][:1], "outcome"] = np.nan
    fit = develop(rows, approaches=["hierarchical"], variables={"age": {"bands": [45, 57.5]}})
    text, arms = words(fit), fit.tables["network"]
    assert arms.study.nunique() == 3
    assert f"from 3 trials, in which {arms.n.sum()} patients had an outcome" in text
    assert "could not use 1 further study" in text
    assert "In 1 study, missing outcomes were predicted" in text
    assert "In 1 study, patients without an outcome were omitted" in text
    assert "we left out 3 trials in turn" in text
    assert "45" in text and "57.5" in text
    assert f"outcomes of {arms.n.sum()} patients in 3 trials" in fit.first_screen.estimand[-1][1]


@pytest.mark.parametrize("binary", [False, True])
def test_the_priors_that_the_methods_state_are_those_that_set_the_width(binary):
    """One trial says nothing of τ, so its posterior median is the half-normal's."""
    rows = trials_and_target(k=1, n=600, binary=binary)[0]
    keys = {"event": "yes"} if binary else {}
    fit = develop(rows, approaches=["hierarchical"], priors={"effects": 0.2}, **keys)
    stated = float(re.search(r"([\d.]+) \(effects\)", words(fit))[1])
    unit = 1 if binary else rows.outcome.std(ddof=0)
    tau = fit.tables["heterogeneity"].set_index("component").tau["effects"]
    assert tau == pytest.approx(0.6745 * stated * unit, rel=0.02)
    assert "meta-analysis" not in words(fit) and "from 1 trial," in words(fit)
    assert ("one-stage likelihood" in words(fit)) == binary


def test_approach_i_rests_on_its_registry_alone():
    rows = trials_and_target(k=3)[0]
    fit = develop(rows, registries=["B", "C"], target_registry="C", approaches=["I"])
    assert f"{sum(rows.study == 'C')} patients in 1 registry." in fit.first_screen.estimand[-1][1]


def test_doubts_give_odds_ratios_and_dropout_by_arm():
    rows = trials_and_target(k=2, n=1000, binary=True)[0]
    rows.loc[(rows.study == "B") & (rows.arm == "drug") & (rows.index % 4 > 0), "outcome"] = "no"
    order = rows.groupby("arm").cumcount() % 100
    rows["outcome"] = rows.outcome.mask(order < np.where(rows.arm == "drug", 75, 35))
    fit = develop(rows, event="yes", registries=["B"], approaches=["hierarchical"])
    text = str(doubted(fit, "designs_disagree"))
    ratios = np.exp(fit.tables["effects"].set_index("source").estimate[["trials", "registries"]])
    assert_shows(re.search(r"\(odds ratio (.*?)\)", text)[1], *ratios)
    lost = rows.outcome.isna().groupby(rows.arm).mean()
    assert doubted(fit, "much_dropout").values["shares"] == pytest.approx(lost.to_dict())
    assert doubted(fit, "most_patients_lost", analysed=rows.outcome.count(), eligible=2000)


def test_a_page_ends_between_the_studies_of_a_calibration_figure():
    sheet = calibration_by_model(full()[1])
    cuts, texts = [top for top, _ in pieces(sheet)[1:]], {text.y: text.text for text in sheet.texts}
    assert cuts
    for cut in cuts:
        assert texts[min(y for y in texts if y > cut)].startswith("Held out: ")
