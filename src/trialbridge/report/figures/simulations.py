"""A simulation study's files: its summary table, and figures drawn from that table alone."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from trialbridge.report.figures.formats.editable import figure_svg, house_style
from trialbridge.report.figures.labels import wrap
from trialbridge.report.figures.style import GREY, INK, WASH, series
from trialbridge.report.tables import to_csv

_MEASURES = {
    "bias": ("Bias", 0.0),
    "mse": ("Mean squared error", None),
    "rmse": ("Root mean square error", None),
    "coverage": ("Coverage of the 95% interval", 0.95),
    "width": ("Width of the 95% interval", None),
    "balance": ("Mean absolute SMD", 0.1),
    "outcome_mse": ("Mean squared error of patients' outcomes", None),
    "outcome_coverage": ("Coverage of patients' outcomes", 0.95),
}
"""Each one's label, and where its reference line goes."""
_INFERENCES = {"published": "as published", "default": "trialbridge's inference"}


@house_style()
def paper_grid(summary: pd.DataFrame, measure: str, inference: str) -> Figure:
    """Like Figure 2 of Hong et al.: outcome models down, selection models across."""
    label, reference = _MEASURES[measure]
    rows = summary[summary.inference == inference]
    methods = list(dict.fromkeys(rows.method))
    position = {method: i for i, method in enumerate(methods)}
    # Balance does not involve the outcome.
    models = [1] if measure == "balance" else sorted(set(rows.outcome_model))
    selections = sorted(set(rows.selection_model))
    height = 1.65 + 1.3 * len(models)
    figure = Figure(figsize=(9, height))
    space = {"left": 0.08, "right": 0.99, "bottom": 0.95 / height, "top": 1 - 0.8 / height}
    grid = figure.subplots(
        len(models), squeeze=False, sharey=True, gridspec_kw=space | {"hspace": 0.12}
    )
    # One axes to a row, ruled into panels, draws five times as fast as thirty.
    panel = len(methods) + 0.6
    starts = panel * np.arange(len(selections))
    for axes, model in zip(grid[:, 0], models, strict=True):
        by_samples = rows[rows.outcome_model == model].groupby("random_samples")
        for i, (samples, part) in enumerate(reversed(list(by_samples))):
            x = starts[np.searchsorted(selections, part.selection_model)] + 0.16 * (i - 1.5)
            x = x + part.method.map(position)
            axes.plot(x, part[measure], linestyle="", markersize=3.5, label=samples, **series(i))
        for start in starts[1:]:
            axes.axvline(start - 0.8, color=INK, linewidth=0.8)
        if reference is not None:
            axes.axhline(reference, color=GREY, linewidth=0.7, zorder=1)
        axes.set(xlim=(-0.8, panel * len(starts) - 0.8), xticks=[])
        axes.set_ylabel("" if measure == "balance" else f"Outcome model {model}")
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.grid(axis="y", color=WASH)
    ticks = (starts[:, None] + np.arange(len(methods))).ravel()
    grid[-1, 0].set_xticks(ticks, methods * len(starts), rotation=90)
    top = grid[0, 0].secondary_xaxis("top")
    top.set_xticks(starts + (len(methods) - 1) / 2, [f"Selection model {s}" for s in selections])
    top.tick_params(length=0)
    top.spines[:].set_visible(False)
    title = label if measure == "balance" else f"{label}, {_INFERENCES[inference]}"
    figure.text(0.08, 1 - 0.3 / height, title, size=11)
    figure.legend(
        *grid[0, 0].get_legend_handles_labels(),
        title="Trials that are random samples, of 5",
        loc="upper right",
        ncols=4,
        frameon=False,
    )
    return figure


@house_style()
def by_scenario(summary: pd.DataFrame, measures: list[str], title: str) -> Figure:
    """A row for each scenario and a panel for each measure, with 95% Monte Carlo limits."""
    position = {name: i for i, name in enumerate(dict.fromkeys(summary.scenario))}
    methods = list(dict.fromkeys(summary.method))
    height = 1.7 + len(position) * (0.12 + 0.06 * len(methods))
    figure = Figure(figsize=(3 + 2 * len(measures), min(height, 200)), layout="constrained")
    grid = figure.subplots(1, len(measures), sharey=True)
    for axes, measure in zip(grid, measures, strict=True):
        label, reference = _MEASURES[measure]
        for i, method in enumerate(methods):
            part = summary[summary.method == method]
            y = part.scenario.map(position) + 0.8 * ((i + 0.5) / len(methods) - 0.5)
            x, half = part[measure], 1.96 * part[f"{measure}_mcse"]
            axes.hlines(y, x - half, x + half, series(i)["color"], linewidth=0.8)
            axes.plot(x, y, linestyle="", markersize=3.5, label=method, **series(i))
        if reference is not None:
            axes.axvline(reference, color=GREY, linewidth=0.7, zorder=1)
        axes.hlines(
            np.arange(1, len(position)) - 0.5, 0, 1, WASH, transform=axes.get_yaxis_transform()
        )
        axes.set_xlabel(label.replace(" of ", "\nof "))
    grid[0].set_yticks(range(len(position)), ["\n".join(wrap(name, 300)) for name in position])
    grid[0].set_ylim(len(position) - 0.5, -0.5)
    handles = grid[0].get_legend_handles_labels()
    figure.suptitle(title, size=11)
    figure.legend(*handles, loc="outside lower center", ncols=min(len(methods), 5), frameon=False)
    return figure


def figures(study: str, summary: pd.DataFrame) -> dict[str, Figure]:
    if study == "paper":
        return {"balance": paper_grid(summary, "balance", "default")} | {
            f"{measure}_{inference}": paper_grid(summary, measure, inference)
            for measure in ("bias", "mse", "coverage", "width")
            for inference in dict.fromkeys(summary.inference)
        }
    shown, title = ["bias", "rmse", "coverage", "width"], "The effect in the target"
    if study == "prediction":
        shown = ["rmse", "coverage", "outcome_mse", "outcome_coverage"]
        title = "Patients' effects (left) and outcomes (right) in a new registry"
    return {"summary": by_scenario(summary, shown, title)}


def render(study: str, summary: pd.DataFrame) -> dict[str, str]:
    drawn = figures(study, summary)
    svgs = {f"figures/{name}.svg": figure_svg(figure, name) for name, figure in drawn.items()}
    return {"tables/summary.csv": to_csv(summary), **svgs}
