"""Each covariate in each study, from coarse quantiles and shares."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from trialbridge.core.result import Result
from trialbridge.data.describe import TARGET
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import boxes, grid, need, segments
from trialbridge.report.page import Plot

# Light and dark alternate, so that neighbours differ in grey print too.
SHADES = (style.RULE, style.BLUE, style.AMBER, style.GREEN, style.SKY, style.INK, style.PINK)
LINE = 10.5


@style.styled
def covariates(result: Result) -> Figure:
    """Each covariate's distribution in each study and, for `transport`, in the target."""
    frame = need(result.tables["baseline"], "no study describes its patients")
    studies = list(frame.study.unique())
    target = result.has_target
    if target:
        studies = [TARGET, *(study for study in studies if study != TARGET)]
    row = 12.0 if len(studies) < 15 else 9.5
    panels = [rows for _, rows in frame.groupby("covariate", sort=False)]
    across = grid(len(panels), 4)[1]
    bands = [panels[start : start + across] for start in range(0, len(panels), across)]
    keys = [min(max(rows.level.nunique() for rows in band), len(SHADES)) for band in bands]
    heights = [row * len(studies) + 42 + LINE * lines for lines in keys]
    sheet = style.Sheet(sum(heights))
    left = style.widest(studies, 110) + 12
    step = (style.WIDTH - left + 6) / across
    for band, top in zip(bands, np.cumsum([18, *heights]), strict=False):
        for i, study in enumerate(studies):
            weight = "bold" if target and i == 0 else "normal"
            sheet.text(2, top + row * (i + 0.5), study, left - 12, weight=weight)
        for j, rows in enumerate(band):
            x = left + j * step
            sheet.text(x, top - 8, rows.covariate.iloc[0], step - 14, weight="bold")
            axes = sheet.rows(x, top, step - 22, len(studies), row)
            if rows.level.isna().all():
                _numbers(axes, rows.groupby("study").first().reindex(studies), row, target)
                continue
            for k, (level, shade) in enumerate(_shares(axes, rows, studies, row)):
                y = top + row * len(studies) + 24 + LINE * k
                sheet.line([x, x + 7], [y, y], color=shade, linewidth=7)
                sheet.text(x + 11, y, level, step - 24, size=8)
    return sheet.figure


def _numbers(axes: Axes, rows: pd.DataFrame, row: float, target: bool) -> None:
    mean, y, first = rows["mean"].to_numpy(), np.arange(len(rows)), int(target)
    boxes(axes, rows[first:], y[first:], style.SKY, row)
    if target:
        boxes(axes, rows[:1], y[:1], style.AMBER, row)
    if rows.q50.isna().all():
        # Means alone would fill the axis however little they differ.
        ends = np.concatenate([mean - rows.sd, mean + rows.sd])
        ends = ends[np.isfinite(ends)]
        if not ((mean < 0) | (mean > 1)).any():
            ends = ends.clip(0, 1)
        axes.update_datalim(np.column_stack([ends, 0 * ends]))
    if target and np.isfinite(mean[0]):
        axes.axvline(mean[0], color=style.ORANGE, linewidth=0.7, linestyle="--", zorder=1)


def _shares(
    axes: Axes, rows: pd.DataFrame, studies: list[str], row: float
) -> list[tuple[str, str]]:
    """Stacked bars. Returns the levels and their shades."""
    levels = list(rows.level.dropna().unique())
    shares = rows.groupby(["study", "level"]).share.first().unstack().reindex(studies)[levels]
    ends = shares.cumsum(axis=1).to_numpy()
    if len(levels) > len(SHADES):
        kept = len(SHADES) - 1
        levels = [*levels[:kept], f"{len(levels) - kept} other levels"]
        ends = ends[:, [*range(kept), -1]]
    y = np.arange(len(studies))
    start = np.zeros(len(y))
    for end, shade in zip(ends.T, SHADES, strict=False):
        segments(axes, start, end, y, shade, 0.72 * row)
        start = end
    axes.set_xlim(0, 1)
    axes.set_xticks([0, 0.5, 1])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return list(zip(levels, SHADES, strict=False))


def covariates_plot(*, target: bool) -> Plot:
    return Plot(
        covariates,
        "Covariates in the trials and the target" if target else "Covariates in each study",
        "Numbers: the 5th to 95th percentiles (line), the quartiles (box), the median (bar) and "
        "the mean (circle)"
        + ("; the dashed line is the target's mean" if target else "")
        + ". Percentiles are rounded so that no patient shows; a small study, a two-valued number "
        "or a published table has only its mean. Categories: each level's share.",
    )
