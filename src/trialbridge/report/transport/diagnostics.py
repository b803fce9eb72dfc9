"""The figures of a transport report that show how far its estimates can be trusted."""

from typing import Any

import numpy as np
import pandas as pd

from trialbridge.effects.features import GOOD_BALANCE
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS, WEIGHTS
from trialbridge.effects.result import TransportResult
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import Panel, dot_chart, need
from trialbridge.report.figures.labels import overflow, text_width, widest
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.figures.style import BLUE, GREY, HOLLOW, INK, ORANGE, WIDTH
from trialbridge.report.numbers import number
from trialbridge.report.transport.figures import pooling_scale

MOST_TRACES = 6
MOST_NAMED = 5


def by_weights(result: TransportResult, frame: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Adds `weights` and `trial`, and keeps one method for each kind of weights."""
    frame = frame.assign(weights=frame.method.map(lambda name: METHODS[name].weights))
    frame = frame.drop_duplicates(["study", "treatment", "weights", *keys])
    return frame.assign(trial=trial_labels(result, frame))


def trial_labels(result: TransportResult, frame: pd.DataFrame) -> pd.Series:
    several = result.pooled.treatment.nunique() > 1
    return frame.study + ": " + frame.treatment if several else frame.study


def _looks(frame: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """A kind of weights looks the same in every figure."""
    return {
        METHODS[name].label: style.series(i - 1) if i else HOLLOW
        for i, name in enumerate(WEIGHTS)
        if name in set(frame.weights)
    }


def _series(values: pd.Series, labels: list[str]) -> dict[str, Any]:
    table = values.unstack().reindex(labels)
    return {METHODS[name].label: table[name] for name in WEIGHTS if name in table}


def needs_root(result: TransportResult) -> bool:
    return bool(result.balance.smd.abs().max() > 1)


def balance(result: TransportResult) -> Sheet:
    """Absolute standardised mean differences from the target, by covariate and by trial."""
    frame = by_weights(result, need(result.balance, "no trial was set beside a target"), "term")
    frame = frame.assign(smd=frame.smd.abs(), term=frame.term.map(result.options.term_label))
    weighted = frame.trial.isin(frame.trial[frame.weights != BEFORE_TRANSPORT])
    blocks = []
    for rows, by, titles in (
        (frame[weighted] if weighted.any() else frame, "term", ("Mean over trials", "Worst trial")),
        (frame, "trial", ("Mean over covariates", "Worst covariate")),
    ):
        labels, smds = list(rows[by].unique()), rows.groupby([by, "weights"]).smd
        panels = [
            Panel(title, _series(values, labels), GOOD_BALANCE, root=needs_root(result))
            for title, values in zip(titles, (smds.mean(), smds.max()), strict=True)
        ]
        blocks.append((labels, panels))
    return dot_chart(blocks, _looks(frame))


def effective_sizes(result: TransportResult) -> Sheet:
    """Each trial's effective sample size under each kind of weights."""
    frame = by_weights(result, need(result.per_trial, "no method used weights"))
    in_order = frame.trial.unique()
    frame = need(frame[frame.weights != BEFORE_TRANSPORT], "no method used weights")
    weighted, indexed = set(frame.trial), frame.set_index(["trial", "weights"])
    labels = [trial for trial in in_order if trial in weighted]
    enrolled = {"Patients": frame.groupby("trial").n.first()[labels]}
    panels = [
        Panel("Effective sample size", enrolled | _series(indexed.ess, labels)),
        Panel("As % of the patients", _series(100 * indexed.ess / indexed.n, labels), 100),
    ]
    return dot_chart([(labels, panels)], {"Patients": HOLLOW} | _looks(frame))


def traces(result: TransportResult) -> Sheet:
    """BART's draws of the effect and of the residual SD, in the trials with the highest R-hat."""
    chains = need(result.convergence, "BART was not run")
    chains = chains.sort_values("rhat", ascending=False, kind="stable")[:MOST_TRACES].sort_index()
    draws = result.traces.groupby(["study", "treatment"])
    words = result.options.outcome_type.words
    titles = {"difference": f"Difference in {words.sampled or words.measure + 's'}"}
    titles |= {"sigma": "Residual SD"} if result.traces.sigma.notna().any() else {}
    labels = trial_labels(result, chains)
    left = max(widest(labels, 170), 52) + 44
    height = max(50, 40 + overflow(labels, left - 44))
    step = (WIDTH - left + 36) / len(titles)
    sheet = Sheet(20 + height * len(chains) + 24)
    for j, title in enumerate(titles.values()):
        sheet.text(left + j * step, 8, title, weight="bold")
        middle = left + (j + 0.5) * step - 23
        sheet.text(middle, sheet.height - 8, "Draw, after burn-in and thinning", ha="center")
    for i, (label, chain) in enumerate(zip(labels, chains.itertuples(), strict=True)):
        top, own = 20 + height * i, draws.get_group((chain.study, chain.treatment))
        sheet.text(2, top + 14, label, left - 44, up=0)
        sheet.text(
            2, top + 26 + overflow([label], left - 44), f"R-hat {number(chain.rhat, 2)}", color=GREY
        )
        for j, column in enumerate(titles):
            axes = sheet.axes(left + j * step, top, step - 46, height - 10)
            axes.line(own.draw, own[column], color=BLUE, linewidth=0.6)
            axes.x.ends = 0, len(own)
            axes.x.ticked = i == len(chains) - 1
    return sheet


def hidden_modifier(result: TransportResult) -> Sheet:
    """How strong and how unbalanced an unmeasured effect modifier must be to undo the result."""
    tipping = result.tipping_point[result.tipping_point.method == result.primary]
    tipping = need(tipping, "the primary method gave no estimate")
    scale = pooling_scale(result)
    left, width = 54, 290
    key = left + width + 18
    titles = [f"{name} against {result.options.control}" for name in tipping.treatment]
    above = 22 + overflow(titles, WIDTH - 4, bold=True)
    room = WIDTH - key - 20
    modifiers = result.modifiers.assign(term=result.modifiers.term.map(result.options.term_label))
    line = 13 + overflow((f"0 {term}" for term in modifiers.term), room)
    tall = max(190, 40 + line * min(modifiers.term.nunique(), MOST_NAMED))
    height = above + tall + 34
    sheet = Sheet(height * len(tipping))
    for i, tip in enumerate(tipping.itertuples()):
        top = height * i + above
        measured = modifiers[modifiers.treatment == tip.treatment]
        measured = measured.sort_values("shift", key=abs, ascending=False, kind="stable")
        x, y = measured[["imbalance", "modification"]].abs().to_numpy(dtype=float).T
        x_most = max(1.15 * x.max(initial=0), 1.0)
        y_most = max(1.15 * y.max(initial=0), 2 * tip.shift_to_null / x_most) or 1.0
        sheet.text(2, top - 13, titles[i], WIDTH - 4, up=1, weight="bold")
        axes = sheet.axes(left, top, width, tall)
        axes.x.ends, axes.y.ends = (0, x_most), (0, y_most)
        imbalance = np.geomspace(x_most / 1000, x_most, 80)
        curves = {"The estimate reaches no effect": (tip.shift_to_null, INK, "--")}
        if tip.shift > 0:
            curves = {"The interval reaches no effect": (tip.shift, ORANGE, "-")} | curves
            edge = np.minimum(tip.shift / imbalance, y_most)
            axes.band(imbalance, edge, y_most, color=ORANGE, alpha=0.1)
        looks: dict[str, dict[str, Any]] = {}
        for label, (shift, colour, dashes) in curves.items():
            looks[label] = {"color": colour, "linestyle": dashes}
            axes.line(imbalance, shift / imbalance, **looks[label])
        if len(measured):
            looks["Measured covariates"] = style.series(0)
            axes.dots(x, y, clip_on=False, zorder=3, **style.series(0))
        sheet.key(top, looks, left=key - 4, columns=1)
        taken: list[Any] = []
        for k, term in enumerate(measured.term[:MOST_NAMED]):
            spot = np.array([x[k] / x_most * width, y[k] / y_most * tall])
            offset = _free_side(
                spot, np.column_stack([x / x_most * width, y / y_most * tall]), taken
            )
            across, up = spot + offset
            sheet.text(left + across, top + tall - up, k + 1, ha="center", size=7.5)
            sheet.text(key + 19, top + 58 + line * k, f"{k + 1} {term}", room, up=0, color=GREY)
        below = "Imbalance between the target and the trials, in SDs"
        sheet.text(left + width / 2, top + tall + 24, below, ha="center")
        side = f"Change in the {scale} per SD"
        side = side if text_width(side) < height else "Change in the effect per SD"
        sheet.side_text(10, top + tall / 2, side)
    return sheet


def _free_side(spot: Any, points: Any, taken: list[Any]) -> Any:
    """The offset, in points, at which a label is clearest of other points and labels."""
    near = [[6, 5], [-6, 5], [0, 8], [8, 0], [-8, 0], [6, -5], [-6, -5]]
    offsets = np.array([*near, [14, 5], [6, 14], [14, 14]])
    places = spot + offsets
    others = np.vstack([points, *taken])
    clearance = np.linalg.norm(places[:, None] - others, axis=2).min(axis=1).clip(max=7.5)
    best = np.argmax(clearance - 5 * (places.min(axis=1) < 3))
    taken.append(places[best])
    return offsets[best]
