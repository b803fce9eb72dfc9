"""The section on outcomes that may be missing not at random, and its figure."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core import capital, level_label, series
from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.effects.second_stage.missing import FURTHER, STEPS
from trialbridge.pooling.scales import SCALES, Scale
from trialbridge.report.figures.axes import Axes
from trialbridge.report.figures.charts import grid, need
from trialbridge.report.figures.curves import banded
from trialbridge.report.figures.labels import overflow
from trialbridge.report.figures.sheet import Sheet, key_height
from trialbridge.report.figures.style import BLUE, GREY, ORANGE, WIDTH
from trialbridge.report.numbers import EFFECT, intervals, significant
from trialbridge.report.page import Block, Plot, Table
from trialbridge.report.transport.figures import effect_decimals, effect_heading

AT_RANDOM, SHIFT, TIPPING = "missing at random", "shift", "tipping point"
MEANINGS = {
    "jump to reference": "Jump to reference: treated patients without an outcome lose all of the "
    "treatment's effect.",
    "failure": "Failure: in both arms, every missing outcome is the worst possible.",
}
LINE: dict[str, Any] = {"color": BLUE, "linestyle": "-"}
MARKS: dict[str, dict[str, Any]] = {
    AT_RANDOM: {"color": BLUE, "marker": "s"},
    TIPPING: {"color": ORANGE, "marker": "D"},
}
LEFT, PANEL_HEIGHT = 56, 160


def missing_section(result: TransportResult) -> Iterator[Block]:
    if (frame := result.missing_outcomes).empty:
        return
    method, level = frame.method.iloc[0], level_label(result.options.level)
    text = (
        "The answer takes patients without an outcome to have fared as similar patients in their "
        "arm did, which data cannot confirm. This section shows what else would follow, by "
        f"{result.label(method)}."
    )
    if METHODS[method].across_studies:
        text += f" {moved_with(result)}"
    elif method != result.primary:
        text += (
            f" It is not done for {result.label(result.primary)}, so its starting point is not "
            "the answer at the top."
        )
    yield text
    for treatment, rows in frame.groupby("treatment", sort=False):
        yield f"For {treatment}, {_tipping(result, rows)} {_others(result, rows)}"
    yield Plot(
        missing_outcomes,
        f"The {result.effect_label} as the treated arm's missing outcomes are shifted",
        f"The band is the {level} interval, and the dashed line is no effect. The tipping point "
        "is the smallest shift at which a limit meets that line. The control's missing outcomes "
        "stay as they are at random.",
    )
    yield _assumptions(result, frame[frame.assumption != SHIFT])


def moved_with(result: TransportResult) -> str:
    return (
        "The network was not fitted again: under each assumption, its estimate was moved as far as "
        f"that of {result.in_text(str(result.pairwise))}, which uses the same trials."
    )


def _side(result: TransportResult, row: Any) -> int:
    """Of no effect, on which the whole interval lies; 0 for neither."""
    null = SCALES[result.options.scale].shown(0)
    return int(row.ci_low > null) - int(row.ci_high < null)


def _tipping(result: TransportResult, rows: pd.DataFrame) -> str:
    clear, outcome = _side(result, rows.iloc[0]), result.options.outcome_type
    if (tips := rows["shift"][rows.assumption == TIPPING]).empty:
        most = significant(rows["shift"].max() * FURTHER[-1] / STEPS[-1], 2)
        return (
            f"the interval {'stays clear of' if clear else 'reaches'} no effect under every shift "
            f"of up to {most} either way in the {outcome.words.linear_predictor}."
        )
    shift = tips.iloc[0]
    size = f"{significant(abs(shift), 2)} {outcome.unit_on(outcome.model_scale) or ''}".strip()
    change = f"{size} {'higher' if shift > 0 else 'lower'} than"
    if outcome.model_scale.is_ratio:
        change = f"{significant(np.exp(shift), 2)} times what is"
    opening = "would reach no effect" if clear else "already reaches no effect. It would not"
    return (
        f"the interval {opening} if, among the treated patients without an outcome, the "
        f"{outcome.words.shifted} were {change} expected at random."
    )


def _others(result: TransportResult, rows: pd.DataFrame) -> str:
    others = rows[rows["shift"].isna()]
    at_random = _side(result, rows.iloc[0])
    changed = [r.assumption for r in others.itertuples() if _side(result, r) != at_random]
    verb, names = ("changes", changed) if changed else ("stays the same", others.assumption)
    return f"The conclusion {verb} under {series(f'“{name}”' for name in names)}."


def _assumptions(result: TransportResult, frame: pd.DataFrame) -> Table:
    several, names = frame.treatment.nunique() > 1, set(frame.assumption)
    null, rows = SCALES[result.options.scale].shown(0), []
    frame = frame.copy()
    # The search leaves one limit a hair from no effect, which would print as 9e-09.
    for i, row in frame[frame.assumption == TIPPING].iterrows():
        frame.loc[i, min(EFFECT[1:], key=lambda side: abs(row[side] - null))] = null
    for row, cell in zip(
        frame.itertuples(), intervals(frame, effect_decimals(result)), strict=True
    ):
        shift = f": a shift of {significant(row.shift)}" if row.assumption == TIPPING else ""
        rows.append([*[row.treatment] * several, capital(row.assumption) + shift, cell])
    notes = [words for name, words in MEANINGS.items() if name in names]
    if names - {AT_RANDOM, TIPPING, *MEANINGS}:
        notes.append("“All” is every patient without an outcome, in both arms.")
    effect = effect_heading(result)
    header = [*["Treatment"] * several, "Assumption", effect]
    caption = "The effect under each assumption about missing outcomes"
    return Table(caption, header, rows, " ".join(notes), 1 + several, grouped=several)


def missing_outcomes(result: TransportResult) -> Sheet:
    """The effect and its interval against a shift in the treated arm's missing outcomes."""
    options = result.options
    frame = need(result.missing_outcomes, "there is no sensitivity analysis of missing outcomes")
    treatments = frame[frame["shift"].notna()].groupby("treatment", sort=False)
    looks = {capital(name): look for name, look in MARKS.items() if name in {*frame.assumption}}
    down, across = grid(len(treatments), 2)
    titles = {name: f"{name} against {options.control}" for name, _ in treatments}
    start, room = key_height(looks) + 4, WIDTH / across
    above = 22 + overflow(titles.values(), room - 8, bold=True)
    step = above + PANEL_HEIGHT + 38
    sheet = Sheet(start + step * down)
    sheet.key(0, looks)
    below = f"Shift in the {options.outcome_type.words.linear_predictor}, where missing"
    for i, (treatment, rows) in enumerate(treatments):
        edge, top = room * (i % across), start + step * (i // across) + above
        width = room - LEFT - 14
        sheet.text(edge + 2, top - 13, titles[treatment], room - 8, up=1, weight="bold")
        _draw(sheet.axes(edge + LEFT, top, width, PANEL_HEIGHT), rows, SCALES[options.scale])
        sheet.text(edge + LEFT + width / 2, top + PANEL_HEIGHT + 24, below, ha="center")
        sheet.side_text(edge + 10, top + PANEL_HEIGHT / 2, capital(options.effect_label))
    return sheet


def _draw(axes: Axes, rows: pd.DataFrame, scale: Scale) -> None:
    rows, null = rows.sort_values("shift"), scale.shown(0)
    limits = rows[list(EFFECT)].to_numpy()
    if scale.is_ratio:
        limits = limits.clip(1e-6, 1e6)
        axes.y.of_ratios(min(limits.min(), 1) / 1.1, max(limits.max(), 1) * 1.1)
    estimate, low, high = limits.T
    banded(axes, rows["shift"].to_numpy(), estimate, low, high, LINE)
    axes.level(null, color=GREY, linewidth=0.7, linestyle="--")
    axes.x.margin = 0
    axes.dots(0, estimate[rows.assumption == AT_RANDOM], **MARKS[AT_RANDOM])
    for shift in rows["shift"][rows.assumption == TIPPING]:
        axes.upright(shift, color=ORANGE, linewidth=0.7)
        axes.dots(shift, null, clip_on=False, zorder=3, **MARKS[TIPPING])
