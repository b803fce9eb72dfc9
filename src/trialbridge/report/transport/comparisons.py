"""The figures that compare treatments across trials: the network's, and indirect comparisons."""

from collections.abc import Iterable

import pandas as pd

from trialbridge.core import capital, level_label
from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.pooling.scales import SCALES
from trialbridge.report.figures import style
from trialbridge.report.figures.charts import Panel, Row, dot_chart, interval_chart, need
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.numbers import EFFECT, intervals, number, p_value
from trialbridge.report.prose import low_then_high
from trialbridge.report.transport.figures import (
    by_trial,
    effect_chart,
    effect_decimals,
    effect_name,
    limits_of,
    of_network,
)


def with_published(result: TransportResult, *, anchored: bool) -> pd.DataFrame:
    """The matching-adjusted and simulated comparisons, each with the published arm second."""
    frame = by_trial(result.contrasts)
    return frame[frame.anchored == anchored][::2]


def treatments(result: TransportResult) -> Sheet:
    """The network's estimate of every treatment against the control."""
    frame = need(of_network(result.contrasts), "no network was fitted")
    frame = frame[frame.comparator == result.options.control]
    frame = frame.sort_values("estimate", ascending=result.better != "higher")
    rows = [
        Row(row.treatment, limits_of(row), [number(row.direct_trials)])
        for row in frame.itertuples()
    ]
    return effect_chart(result, rows, [f"Against {result.options.control}", "Direct trials"])


def ranks(result: TransportResult) -> Sheet:
    """Each treatment's mean rank in the network, and its probability of being the best."""
    frame = need(result.ranks, "ranks need the network and the option better")
    frame = frame.sort_values("mean_rank", kind="stable")
    panels = [
        Panel("Mean rank (1 is best)", {"": frame.mean_rank}, 1),
        Panel("Probability of being the best, %", {"": 100 * frame.p_best}, 100),
    ]
    return dot_chart([(list(frame.treatment), panels)], {"": style.series(0)})


def inconsistency(result: TransportResult) -> Sheet:
    """Each comparison from the trials that make it, beside the same from all the others."""
    frame = need(result.inconsistency, "no comparison has both direct and indirect evidence")
    sides = [[side, f"{side}_low", f"{side}_high"] for side in ("direct", "indirect")]
    cells = (cells_of(result, frame, columns) for columns in sides)
    rows = []
    for row, direct, other in zip(frame.itertuples(), *cells, strict=True):
        rows += [
            Row(f"{row.treatment} against {row.comparator}", kind="heading"),
            Row("Direct", (row.direct, row.direct_low, row.direct_high), [direct]),
            Row(
                "Indirect",
                cells=[other, p_value(row.p_value)],
                beside=(row.indirect, row.indirect_low, row.indirect_high),
            ),
        ]
    return _pairs_chart(result, rows, "Evidence", "p")


def indirect(result: TransportResult) -> Sheet:
    """The anchored comparisons with the published target study, beside the network's."""
    frame = need(with_published(result, anchored=True), "there is no anchored indirect comparison")
    pairs = frame[["treatment", "comparator"]].drop_duplicates()
    return _by_pair(result, pd.concat([frame, of_network(result.contrasts).merge(pairs)]))


def unanchored(result: TransportResult) -> Sheet:
    """The comparisons of single arms with those of the published target study."""
    frame = need(with_published(result, anchored=False), "there is no unanchored comparison")
    return _by_pair(result, frame)


def _by_pair(result: TransportResult, frame: pd.DataFrame) -> Sheet:
    rows = []
    for (treatment, comparator), own in frame.groupby(["treatment", "comparator"], sort=False):
        rows.append(Row(f"{treatment} against {comparator}", kind="heading"))
        for row, cell in zip(own.itertuples(), cells_of(result, own), strict=True):
            method = METHODS[row.method]
            rows.append(Row(method.comparison or method.label, limits_of(row), [cell]))
    return _pairs_chart(result, rows, "Method")


def _pairs_chart(result: TransportResult, rows: list[Row], stub: str, *more: str) -> Sheet:
    favours = "favours the first", "favours the second"
    return interval_chart(
        rows,
        [stub, f"Estimate ({level_label(result.options.level)} CI)", *more],
        capital(effect_name(result)),
        ratio=SCALES[result.options.scale].is_ratio,
        origin=SCALES[result.options.scale].origin,
        sides=low_then_high(favours, result.better),
    )


def cells_of(
    result: TransportResult, frame: pd.DataFrame, columns: Iterable[str] = EFFECT
) -> list[str]:
    """Ratios between pairs can differ a thousandfold, so each has its own number of places."""
    if SCALES[result.options.scale].is_ratio:
        return [intervals(frame[i : i + 1], None, columns)[0] for i in range(len(frame))]
    return intervals(frame, effect_decimals(result), columns)
