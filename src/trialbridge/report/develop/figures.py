"""The figures of a develop report that show the evidence and the effects."""

from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialbridge.core import InputError, capital, count, interval_decimals, level_label, suggest
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.options import HIERARCHICAL
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import Row, boxes, interval_chart, need
from trialbridge.report.figures.style import BLUE, GREY, INK, ORANGE, ROW, SKY, WIDTH, Sheet, styled
from trialbridge.report.numbers import EFFECT, interval, number, percent

SOURCES = {
    "trials": "Trials alone",
    "registries": "Registries alone",
    "hierarchical, tau = 0": "hierarchical, at τ = 0",
}
DESIGNS: dict[str, dict[str, Any]] = {
    "trial": {"color": BLUE, "linestyle": "-"},
    "registry": {"color": ORANGE, "linestyle": (0, (3, 1.5))},
}


def chosen(fit: Fit, model: str | None) -> str:
    if model is not None and model not in fit.models:
        raise InputError(f"'{model}' is not among the models. {suggest(model, fit.models)}")
    return model or fit.model.name


def named(fit: Fit) -> str:
    """The default model, within a sentence."""
    name = fit.model.name
    return "the hierarchical model" if name == HIERARCHICAL else f"model {name}"


def axis_name(fit: Fit) -> str:
    return fit.options.outcome_type.say(fit.options.outcome_type.words.axis)


def effect_name(fit: Fit) -> str:
    return fit.options.outcome_type.scales[fit.options.outcome_type.model_scale]


def shown_effects(fit: Fit) -> pd.DataFrame:
    """`effects`, with a ratio in place of its logarithm."""
    shown = fit.options.outcome_type.model_scale.shown
    return fit.effects.assign(**{name: fit.effects[name].map(shown) for name in EFFECT})


def effect_decimals(fit: Fit) -> int:
    frame = shown_effects(fit)
    return interval_decimals(frame.loc[frame.source == fit.model.name, list(EFFECT)].to_numpy())


@styled
def effects(fit: Fit) -> Figure:
    """Each treatment's effect from trials alone, from registries alone and by each model."""
    frame, places, model = shown_effects(fit), effect_decimals(fit), fit.model
    order = ["trials", "registries", model.name, *SOURCES, *fit.models]
    rows = []
    for treatment in model.treatments[1:]:
        rows.append(Row(f"{treatment} against {model.treatments[0]}", kind="heading"))
        own = {row.source: row for row in frame[frame.treatment == treatment].itertuples()}
        for source in dict.fromkeys(name for name in [*order, *own] if name in own):
            limits = own[source].estimate, own[source].ci_low, own[source].ci_high
            cells, main = [interval(*limits, places)], source == model.name
            label = SOURCES.get(source, source)
            if source in ("trials", "registries"):
                rows.append(Row(label, None, cells, beside=limits))
            else:
                rows.append(
                    Row(label, limits, cells, kind="pooled" if main else "point", bold=main)
                )
    favours = "favours the treatment", f"favours {model.treatments[0]}"
    return interval_chart(
        rows,
        ["Evidence or model", f"Estimate ({level_label(model.level)} interval)"],
        capital(effect_name(fit)),
        ratio=fit.options.outcome_type.model_scale.is_ratio,
        sides={"lower": favours, "higher": favours[::-1], None: None}[model.better],
    )


@styled
def benefit(fit: Fit, model: str | None = None) -> Figure:
    """How one model's predicted effects vary over the patients of each study."""
    frame = fit.tables["benefit"]
    frame = need(frame[frame.model == chosen(fit, model)], "no study was scored")
    groups = list(frame.groupby("treatment", sort=False))
    lines = len(frame) + len(groups)
    top, left, right = ROW + 4, style.widest(frame.study, 150) + 14, 120
    sheet = Sheet(top + ROW * lines + 34)
    sheet.text(2, ROW / 2, "Patients of", color=GREY)
    sheet.text(WIDTH - 70, ROW / 2, "n", ha="right", color=GREY)
    sheet.text(WIDTH - 2, ROW / 2, "Below zero", ha="right", color=GREY)
    sheet.line([2, WIDTH - 2], [top - 2] * 2, color=style.RULE, linewidth=0.6)
    axes = sheet.rows(left, top, WIDTH - left - right, lines)
    axes.patch.set_visible(False)
    at = 0
    for treatment, rows in groups:
        heading = f"{treatment} against {fit.model.treatments[0]}"
        sheet.text(2, top + ROW * (at + 0.5), heading, WIDTH - 60, weight="bold")
        ys = np.arange(at + 1, at + 1 + len(rows))
        boxes(axes, rows, ys, SKY, ROW)
        axes.plot([0, 0], [ys[0] - 0.5, ys[-1] + 0.5], color=GREY, linewidth=0.6)
        for y, row in zip(top + ROW * (ys + 0.5), rows.itertuples(), strict=True):
            sheet.text(2, y, row.study, left - 12)
            sheet.text(WIDTH - 70, y, number(row.n), ha="right")
            sheet.text(WIDTH - 2, y, percent(row.share_negative), ha="right")
        at += len(rows) + 1
    axis = f"Predicted difference in {axis_name(fit)}"
    sheet.text((WIDTH + left - right) / 2, sheet.height - 10, axis, 380, ha="center")
    return sheet.figure


@styled
def network(fit: Fit) -> Figure:
    """Which treatments are compared within trials, and which within registries."""
    arms, names = fit.tables["network"], fit.model.treatments
    edges = Counter(
        (*pair, design)
        for (_, design), own in arms.groupby(["study", "design"], sort=False).treatment
        for pair in combinations(sorted(map(names.index, own)), 2)
    )
    radius = min(max(16 * len(names), 85), 130)
    # The control is at the top or, of two treatments, on the left.
    angles = 2 * np.pi * np.arange(len(names)) / len(names) - np.pi / 2 * (len(names) == 2)
    outward = np.column_stack([np.sin(angles), -np.cos(angles)]).round(9)
    spots = radius * outward + [WIDTH / 2, 48 - radius * outward[:, 1].min()]
    sheet = Sheet(spots[:, 1].max() + 66)
    for (a, b, design), studies in edges.items():
        along = spots[b] - spots[a]
        both = all((a, b, kind) in edges for kind in DESIGNS)
        side = (1 if design == "trial" else -1) * both
        normal = np.array([-along[1], along[0]]) / np.hypot(*along)
        t = np.linspace(0, 1, 21)[:, None]
        curve = spots[a] + t * along + side * 44 * t * (1 - t) * normal
        sheet.line(*curve.T, linewidth=min(1.3 * studies**0.5, 5), **DESIGNS[design])
        # Off the middle, where a network's diagonals cross.
        x, y = curve[10 if len(names) < 4 else 8]
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "linewidth": 0}
        sheet.text(
            x, y, studies, ha="center", weight="bold", color=DESIGNS[design]["color"], bbox=box
        )
    patients = arms.groupby("treatment").n.sum()
    for name, (x, y), (dx, dy) in zip(names, spots, outward, strict=True):
        size = 8 + 16 * np.sqrt(patients[name] / patients.max())
        sheet.line([x], [y], marker="o", markersize=size, color=INK, markeredgecolor="white")
        align = "center" if dx == 0 else "left" if dx > 0 else "right"
        x, y = x + 17 * np.sign(dx), y + (28 * dy if dx == 0 else 8 * dy)
        room = 300 if dx == 0 else min(x, WIDTH - x) - 10
        sheet.text(x, y - 5.5, name, room, ha=align, weight="bold")
        sheet.text(x, y + 5.5, count(patients[name], "patient"), ha=align, color=GREY)
    key = {"trial": "Trials", "registry": "Registries"}
    designs = {design for *_, design in edges}
    sheet.key(sheet.height - ROW - 2, {key[d]: DESIGNS[d] for d in DESIGNS if d in designs})
    return sheet.figure
