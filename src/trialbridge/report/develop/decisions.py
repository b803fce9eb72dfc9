"""Whether the default model helps to choose a treatment, and how much evidence it rests on."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from trialbridge.core import capital, interval_decimals, level_label
from trialbridge.prediction.fit import Fit
from trialbridge.report.develop.figures import axis_name, chosen, named, one_total
from trialbridge.report.figures import style
from trialbridge.report.figures.axes import Axes
from trialbridge.report.figures.charts import Row, grid, interval_chart, need
from trialbridge.report.figures.labels import overflow
from trialbridge.report.figures.sheet import Sheet, key_height
from trialbridge.report.figures.style import BLUE, GREY, ORANGE, WIDTH
from trialbridge.report.numbers import interval, number
from trialbridge.report.page import Block, Heading, Plot

MOST_PANELS = 24
FEW_PER_PARAMETER = 10


def _shown(fit: Fit, table: str, model: str | None = None) -> pd.DataFrame:
    """The totals of the held-out studies and, for what those lack, the internal scores."""
    frame = fit.tables[table]
    frame = one_total(frame[frame.model == chosen(fit, model)])
    totalled = frame.study.isna().groupby([frame.treatment, frame.by]).transform("any").astype(bool)
    return frame[frame.study.isna() | (~totalled & (frame.validation == "internal"))]


def _where(row: Any) -> str:
    if pd.notna(row.study):
        return f"{row.study} (not held out)" if row.validation == "internal" else str(row.study)
    return {"trial": "held-out trials", "registry": "held-out registries"}.get(
        row.design, "further studies"
    )


def benefit_by_quarter(fit: Fit) -> Sheet:
    """The default model's predicted effect, and the one observed in trials, by quarter."""
    frame = need(_shown(fit, "benefit_by_quarter"), "no trial was large enough to divide")
    limits = ["observed", "ci_low", "ci_high"]
    known = frame[limits].dropna().to_numpy()
    places, rows = interval_decimals(known) if len(known) else 2, []
    by = {"risk": f"predicted {axis_name(fit)} with the comparator", "benefit": "predicted effect"}
    above = ""
    for _, own in frame.groupby(["study", "treatment", "versus", "by"], sort=False, dropna=False):
        one = own.iloc[0]
        if (pair := f"{one.treatment} against {one.versus}") != above:
            rows.append(Row(above := pair, kind="heading"))
        rows.append(Row(f"By {by[one.by]}, in {_where(one)}", kind="heading"))
        for row in own.itertuples():
            label = f"Quarters {row.quarter} to {row.last_quarter}"
            if row.quarter == row.last_quarter:
                label = f"Quarter {row.quarter}" + {1: ", lowest", 4: ", highest"}.get(
                    row.quarter, ""
                )
            seen = row.observed, row.ci_low, row.ci_high
            cells = [number(row.n), number(row.predicted, places), interval(*seen, places)]
            rows.append(Row(label, seen, cells, beside=(row.predicted,) * 3))
    headers = ["Patients", "n", "Predicted", f"Observed ({level_label(fit.options.level)} CI)"]
    return interval_chart(
        rows, headers, f"Difference in {axis_name(fit)}", key=("Predicted", "Observed"), lead=2
    )


def decision_curves(fit: Fit, model: str | None = None) -> Sheet:
    """The net benefit of following a model, beside treating everyone or nobody, by threshold."""
    frame = need(_shown(fit, "decision_curves", model), "no study was scored in groups")
    keys = ["by", "treatment", "design", "study", "validation", "better"]
    panels = [own for _, own in frame.groupby(keys, dropna=False)][:MOST_PANELS]
    titles = [_title(fit, own.iloc[0]) for own in panels]
    down, across = grid(len(panels), 2)
    step, height = WIDTH / max(across, 1.5), 140
    looks: style.Looks = {
        "Follow the model": {"color": BLUE, "linestyle": "-"},
        "Treat everyone": {"color": ORANGE, "linestyle": "--"},
        "Treat nobody": {"color": GREY, "linestyle": "-", "linewidth": 0.6},
    }
    axis = {
        "risk": "Least risk worth acting on",
        "benefit": f"Least benefit worth treating for, as a difference in {axis_name(fit)}",
    }
    top, above = key_height(looks) + 4, 22 + overflow(titles, step - 64, bold=True)
    below = 44 + overflow(axis.values(), step - 64)
    sheet = Sheet(top + down * (above + height + below))
    sheet.key(0, looks)
    for k, (own, title) in enumerate(zip(panels, titles, strict=True)):
        x, y = 56 + k % across * step, top + above + k // across * (above + height + below)
        sheet.text(x, y - 9, title, step - 64, up=1, weight="bold")
        _curves(sheet.axes(x, y, step - 68, height), own, list(looks.values()))
        sheet.text(
            x + step / 2 - 34, y + height + 24, axis[own.by.iloc[0]], step - 64, up=0, ha="center"
        )
        sheet.side_text(x - 47, y + height / 2, "Net benefit")
    return sheet


def _title(fit: Fit, row: pd.Series) -> str:
    if row.by == "risk":
        return f"Risk with {row.treatment}, in {_where(row)}"
    assumed = "" if fit.options.better else f", if {row.better} is better"
    return f"Giving {row.treatment}, in {_where(row)}{assumed}"


def _curves(axes: Axes, rows: pd.DataFrame, looks: Sequence[dict[str, Any]]) -> None:
    x = rows.threshold.to_numpy()
    axes.band(x, rows.ci_low, rows.ci_high, color=BLUE, alpha=0.15)
    for y, look in zip((rows.net_benefit, rows.treat_all, 0 * x), looks, strict=True):
        axes.line(x, y, **look)
    high = max(rows.ci_high.max(), rows.treat_all.max(), 0) or abs(rows.treat_all.iloc[0]) or 1
    low = min(rows.net_benefit.min(), rows.treat_all.iloc[0], -0.25 * high)
    axes.x.ends, axes.y.ends = (0, x[-1]), (1.05 * low, 1.05 * high)


def _counted(fit: Fit) -> str:
    return "events" if fit.tables["events_per_parameter"].events.notna().any() else "patients"


def _sizes(fit: Fit) -> pd.DataFrame:
    frame = fit.tables["events_per_parameter"]
    frame = frame[frame.model.isna() | (frame.model == fit.model.name)]
    return frame.assign(name=frame.study.fillna(capital(named(fit))))


def events_per_parameter(fit: Fit) -> Sheet:
    """Events, or else patients, for each parameter of the default model and each study's fit."""
    frame, counted = _sizes(fit).dropna(subset="per_parameter"), _counted(fit)
    rows = [
        Row(
            row.name,
            (max(row.per_parameter, 0.01),) * 3,
            [number(getattr(row, counted)), number(row.parameters), number(row.per_parameter, 1)],
            bold=pd.isna(row.study),
        )
        for row in need(frame, "no study's events are known").itertuples()
    ]
    headers = ["Regression", capital(counted), "Parameters", "Ratio"]
    return interval_chart(
        rows, headers, f"{capital(counted)} per parameter", origin=FEW_PER_PARAMETER, lead=2
    )


def sample_size(fit: Fit) -> Iterator[Block]:
    if _sizes(fit).per_parameter.notna().any():
        yield Plot(
            events_per_parameter,
            f"{capital(_counted(fit))} per parameter, in {named(fit)} and in each study's own fit",
            f"The line is at {FEW_PER_PARAMETER}, a customary minimum for a fit without shrinkage. "
            "It is a rough guide; the held-out scores are the test.",
        )


def choosing(fit: Fit) -> Iterator[Block]:
    quarters, curves = _shown(fit, "benefit_by_quarter"), _shown(fit, "decision_curves")
    if len(quarters) or len(curves):
        yield Heading("Choosing a treatment")
    if len(quarters):
        yield Plot(
            benefit_by_quarter,
            f"The effect predicted by {named(fit)}, and the one observed, by quarter",
            "Quarters are formed within each trial. Where one had too few patients or events to "
            "hide them it was merged with its neighbour, which flattens both trends.",
        )
    if len(curves):
        notes = {
            "benefit": "Giving a treatment: patients get it if their predicted benefit passes the "
            "threshold, and the net benefit is what they gained beyond that, per patient in all.",
            "risk": "Risk: true positives per patient, less false ones times the threshold's odds.",
        }
        yield Plot(
            decision_curves,
            f"Decision curves for {named(fit)}",
            " ".join(notes[by] for by in notes if by in set(curves.by))
            + " The model helps at thresholds where its curve lies above both others. Patients are "
            f"treated in groups of like predictions; bands are "
            f"{level_label(fit.options.level)} intervals.",
        )
