"""Each covariate in each study, from coarse quantiles and shares."""

import numpy as np
import pandas as pd

from trialbridge.core.result import Result
from trialbridge.data.description.records import TARGET
from trialbridge.report.figures import style
from trialbridge.report.figures.axes import Axes
from trialbridge.report.figures.charts import boxes, grid, need, segments
from trialbridge.report.figures.labels import overflow, widest
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.page import Plot

# Light and dark alternate, so that neighbours differ in grey print too.
SHADES = (style.RULE, style.BLUE, style.AMBER, style.GREEN, style.SKY, style.INK, style.PINK)


def covariates(result: Result) -> Sheet:
    """Each covariate's distribution in each study and, for `transport`, in the target."""
    frame = need(result.tables["baseline"], "no study describes its patients")
    frame = frame.assign(covariate=frame.covariate.map(result.options.label_with_unit))
    studies = list(frame.study.unique())
    target = result.has_target
    if target:
        studies = [TARGET, *(study for study in studies if study != TARGET)]
    left = widest(studies, 170, bold=True) + 12
    row = 12.0 if len(studies) < 15 else 9.5
    row = more + 14 if (more := overflow(studies, left - 12, bold=True)) else row
    panels = [rows for _, rows in frame.groupby("covariate", sort=False)]
    across = grid(len(panels), 4 if left < 140 else 3)[1]
    bands = [panels[start : start + across] for start in range(0, len(panels), across)]
    step = (style.WIDTH - left + 6) / across

    def key_height(levels: list[str]) -> float:
        return sum(style.LINE + overflow([level], step - 24) for level in levels)

    titles = [overflow((r.covariate.iloc[0] for r in band), step - 14, True) for band in bands]
    keys = [max(key_height(_key(rows)) for rows in band) for band in bands]
    heights = row * len(studies) + 42 + np.add(titles, keys)
    sheet = Sheet(heights.sum())
    for band, top in zip(bands, np.cumsum(heights) - heights + 18 + titles, strict=True):
        for i, study in enumerate(studies):
            weight = "bold" if target and i == 0 else "normal"
            sheet.text(2, top + row * (i + 0.5), study, left - 12, weight=weight)
        for j, rows in enumerate(band):
            x = left + j * step
            sheet.text(x, top - 8, rows.covariate.iloc[0], step - 14, up=1, weight="bold")
            axes = sheet.rows(x, top, step - 22, len(studies), row)
            if rows.level.isna().all():
                own = rows.drop_duplicates("study").set_index("study").reindex(studies)
                _numbers(axes, own, min(row, 14), target)
                continue
            _shares(axes, rows, studies, row)
            levels = _key(rows)
            for k, (level, shade) in enumerate(zip(levels, SHADES, strict=False)):
                y = top + row * len(studies) + 24 + key_height(levels[:k])
                sheet.line([x, x + 7], [y, y], color=shade, linewidth=7)
                sheet.text(x + 11, y, level, step - 24, up=0, size=8)
    return sheet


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
        axes.x.data.append(ends)
    if target and np.isfinite(mean[0]):
        axes.upright(mean[0], color=style.ORANGE, linewidth=0.7, linestyle="--", zorder=1)


def _key(rows: pd.DataFrame) -> list[str]:
    """What each of `SHADES` stands for."""
    levels, kept = list(rows.level.dropna().unique()), len(SHADES) - 1
    if len(levels) > len(SHADES):
        return [*levels[:kept], f"{len(levels) - kept} other levels"]
    return levels


def _shares(axes: Axes, rows: pd.DataFrame, studies: list[str], row: float) -> None:
    """Stacked bars."""
    levels = list(rows.level.dropna().unique())
    shares = rows.groupby(["study", "level"]).share.first().unstack().reindex(studies)[levels]
    ends = shares.cumsum(axis=1).to_numpy()
    if len(levels) > len(SHADES):
        ends = ends[:, [*range(len(SHADES) - 1), -1]]
    y = np.arange(len(studies))
    start = np.zeros(len(y))
    for end, shade in zip(ends.T, SHADES, strict=False):
        segments(axes, start, end, y, shade, 0.72 * min(row, 14))
        start = end
    axes.x.ends = 0, 1
    axes.x.chosen, axes.x.names = [0, 0.5, 1], ["0%", "50%", "100%"]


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
