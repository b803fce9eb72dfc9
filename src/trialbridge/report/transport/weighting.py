"""The section on what the weights did: balance, effective sizes, means and their own spread."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from trialbridge.core import decimals
from trialbridge.effects.features import GOOD_BALANCE
from trialbridge.effects.methods import METHODS, PREFERENCE
from trialbridge.effects.result import TransportResult
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import need, stripes, tile
from trialbridge.report.figures.labels import overflow, widest
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.figures.style import BLUE, WIDTH
from trialbridge.report.numbers import exact, number, percent
from trialbridge.report.page import Block, Plot, Table
from trialbridge.report.transport import diagnostics, network
from trialbridge.report.transport.figures import any_transported
from trialbridge.report.transport.layout import check_among, method_labels, spread
from trialbridge.report.transport.methods.indirect import matches_published

BINS_ROW = 40


def design_effect(result: TransportResult) -> str:
    clustered = result.clusters.study.isin(result.per_trial.study).any()
    return " In a cluster trial, it is divided by the design effect." if clustered else ""


def balance_section(result: TransportResult) -> Iterator[Block]:
    if result.balance.empty:
        return
    weighted = any_transported(result, result.per_trial)
    if label := network.network_label(result):
        yield f"This section is about the methods that work trial by trial. {label} has no weights."
    if weighted and result.options.modifiers is not None and matches_published(result):
        yield "Only the modifiers were matched, so other covariates may stay unbalanced."
    borrowed = [
        f"For {METHODS[name].label}, see “{METHODS[METHODS[name].weights].label}”"
        + ("." if METHODS[name].uses_weights else ", though only as a guide to overlap.")
        for name in result.per_trial.method.unique()
        if METHODS[name].weights != name
    ]
    yield Plot(
        diagnostics.balance,
        "Absolute standardised mean differences (SMD) from the target"
        + (", before and after weighting" if weighted else ""),
        f"The gap between a trial's mean and the target's, in the target's SDs. Under "
        f"{GOOD_BALANCE} (dashed) is good. The upper panels count only trials that were weighted. "
        + ("The axes are on a square-root scale. " if diagnostics.needs_root(result) else "")
        + " ".join(borrowed),
    )
    if weighted:
        yield Plot(
            diagnostics.effective_sizes,
            "Effective sample sizes",
            "(Σw)²/Σw²: how many equally weighted patients would give the same precision."
            + design_effect(result),
        )
    smds = diagnostics.by_weights(result, result.balance, "term")
    keys = ["treatment", "study", "weights"]
    worst = smds.assign(smd=smds.smd.abs()).groupby(keys, sort=False).smd.max().reset_index()
    worst = worst.merge(diagnostics.by_weights(result, result.per_trial), "left", keys)
    cells = [
        number(row.smd, 2) + ("" if pd.isna(row.ess) else f" ({number(row.ess)})")
        for row in worst.itertuples()
    ]
    caption = "The worst absolute SMD (and the effective sample size) in each trial"
    yield spread(result, caption, worst, "study", method_labels(result, worst.weights), cells)
    if len(result.effective_sizes):
        yield _by_arm(result)
    if len(result.weighted_means):
        yield _means(result)
    if len(result.weight_bins):
        _, weights = _rows(result, result.weight_bins, _featured(result, result.weight_bins))
        yield Plot(
            weight_bins,
            f"The distribution of the weights ({weights})",
            "The numbers count patients, as the bars' areas do. A bin with too few to show joins "
            "its neighbour. Many patients near zero, or a few far to the right, mean poor overlap.",
        )


def _featured(result: TransportResult, frame: pd.DataFrame) -> str:
    """The method whose weights are shown: `result.pairwise`, if it has any."""
    run = set(frame.method)
    return next(str(name) for name in (result.pairwise, *PREFERENCE, *sorted(run)) if name in run)


def _rows(result: TransportResult, frame: pd.DataFrame, method: str) -> tuple[pd.DataFrame, str]:
    """That method's, with their trials' labels; and whose weights they are."""
    own = frame[frame.method == method]
    own = own.assign(trial=diagnostics.trial_labels(result, own))
    return own, METHODS[METHODS[method].weights].label


def _by_arm(result: TransportResult) -> Table:
    means = result.weighted_means
    method = _featured(result, means if len(means) else result.effective_sizes)
    frame, weights = _rows(result, result.effective_sizes, method)
    columns = {"Patients": frame.n, "Events": frame.events, "Effective size": frame.ess}
    columns = {name: values for name, values in columns.items() if values.notna().any()}
    rows = zip(frame.trial, frame.arm, *(map(number, v) for v in columns.values()), strict=True)
    caption = f"Patients{', events' if 'Events' in columns else ''} and effective size by arm"
    note = "Patients with an outcome, and their own counts before any weighting."
    header = ["Trial", "Arm", *columns]
    return Table(f"{caption} ({weights})", header, list(rows), note + design_effect(result), 2)


def _means(result: TransportResult) -> Table:
    options = result.options
    frame, weights = _rows(result, result.weighted_means, _featured(result, result.weighted_means))
    sds, rows = result.baseline.groupby("covariate").sd.median(), []
    for term, own in frame.groupby("term", sort=False):
        values = own[["before", "after", "target"]].to_numpy()
        is_level = term not in sds.index and any(term.startswith(f"{c}=") for c in sds.index)
        places = decimals([sds[term]] if term in sds.index else values.ravel(), 3)
        name = options.label_with_unit(term) if term in sds.index else options.term_label(term)
        rows += [
            [name, trial, *(percent(v, 1) if is_level else number(v, places) for v in three)]
            for trial, three in zip(own.trial, values, strict=True)
        ]
    return Table(
        f"Covariates' means before and after weighting ({weights})",
        ["Covariate", "Trial", "Before", "After", "Target"],
        rows,
        "Over both arms. A category has its share.",
        stubs=2,
        grouped=True,
    )


def weight_bins(result: TransportResult, method: str | None = None) -> Sheet:
    """A histogram of each trial's weights, by a method that has them."""
    frame = need(result.weight_bins, "no method used weights")
    method, run = method or _featured(result, frame), list(frame.method.unique())
    check_among(method, run, "weights")
    frame, _ = _rows(result, frame, method)
    labels, edges = list(frame.trial.unique()), np.unique([*frame.low, *frame.high])
    left = widest(labels, 170) + 12
    row = max(BINS_ROW, style.ROW + overflow(labels, left - 12))
    sheet, width = Sheet(row * len(labels) + 44), WIDTH - left - 16
    axes = sheet.rows(left, 4, width, len(labels), row)
    starts, ends = np.searchsorted(edges, frame.low), np.searchsorted(edges, frame.high)
    # A bar that spans several steps is that much lower, so that its area counts its patients.
    density = frame.n / (ends - starts)
    heights = 0.6 * density / density.groupby(frame.trial).transform("max")
    floors = frame.trial.map(labels.index) + 0.45
    for start, end, y, floor, n in zip(
        starts, ends, floors - heights, floors, frame.n, strict=True
    ):
        tile(axes, start, end, y, floor, BLUE)
        x = left + width * (start + end) / 2 / (len(edges) - 1)
        sheet.text(x, row * (y + 0.5) - 2, number(n), ha="center")
    for i, label in enumerate(labels):
        sheet.text(2, 4 + row * (i + 0.5), label, left - 12)
    stripes(axes, len(labels), row)
    axes.x.ends = 0, len(edges) - 1
    axes.x.chosen, axes.x.names = range(len(edges)), [*map(exact, edges[:-1]), "more"]
    below = "Weight, relative to the trial's mean weight"
    sheet.text(left + width / 2, sheet.height - 10, below, ha="center")
    return sheet
