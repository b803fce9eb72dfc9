"""For an outcome with curves: a transport report's section on them, and on follow-up."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from trialbridge.core import decimals, level_label
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.effects.second_stage.curves import FEWEST_EVENTS
from trialbridge.report import studies
from trialbridge.report.numbers import ABSENT, grid_time, number, p_value
from trialbridge.report.page import Block, Heading, Plot, Table
from trialbridge.report.prose import in_unit_of
from trialbridge.report.transport import arms
from trialbridge.report.transport.curves import network_curves, paired, survival_curves
from trialbridge.report.transport.figures import of_network
from trialbridge.report.transport.layout import listed
from trialbridge.report.transport.network import network_label


def over_time(result: TransportResult) -> Iterator[Block]:
    if not result.has_curves:
        return
    yield from _curves(result)
    if len(result.at_risk):
        yield _at_risk(result)
    if len(result.medians):
        yield _medians(result)
    yield from arms.arm_tables(result)
    yield from studies.follow_up(result)
    yield Heading("Do the hazards look proportional?")
    yield _proportional_hazards(result)


def _curves(result: TransportResult) -> Iterator[Block]:
    run, arms_in_network = set(result.curves.method), of_network(result.curves).arm.nunique()
    note = (
        "Curves are estimated at the marks, a twelfth of the horizon apart, and stop where "
        f"follow-up does. The {level_label(result.options.level)} bands are pointwise. Where "
        "trials' survival is pooled, they allow for the spread between settings, which the arms "
        "share, so their overlap is no test of an effect. A curve meets the dashed line at its "
        "median."
    )
    compared = {BEFORE_TRANSPORT, result.primary} <= run and (
        result.transported or not METHODS[result.primary].across_studies
    )
    if compared:
        when = "before and after transport" if result.transported else "in the trials"
        whose = " The trials' own curves pool those that have rows and both arms."
        yield Plot(survival_curves, f"Survival {when}", note + whose)
    if arms_in_network > (2 if compared else 0):
        caption = f"Survival under every treatment in {arms.place(result)}"
        yield Plot(network_curves, f"{caption} ({network_label(result)})", "" if compared else note)
    if not run:
        yield "There are no survival curves, since no comparison gives its arms' own outcomes."


def _at_risk(result: TransportResult) -> Table:
    cells = {}
    for names, own in result.at_risk.groupby(["study", "arm"], sort=False):
        for row in own.assign(events=own.events.cumsum())[::2].itertuples():
            events = f" ({number(row.events)})" if row.time else ""
            cells[names, grid_time(row.time, result.options.horizon)] = number(row.at_risk) + events
    caption = "Numbers at risk (and events so far), by time" + in_unit_of(
        result.options.time, result.options
    )
    note = "Patients with an outcome, before any weighting."
    return studies.crossed(caption, ["Study", "Arm"], cells, note, grouped=True)


def _medians(result: TransportResult) -> Table:
    options = result.options
    ends = result.curves.groupby([*arms.KEYS, "arm"], as_index=False).time.max()
    frame = paired(result.medians.merge(ends), options.control)
    places = decimals([(options.horizon or 1) / 12], 2)

    def cell(row: Any) -> str:
        end, low = grid_time(row.time, options.horizon), number(row.ci_low, places)
        if pd.isna(row.estimate):
            return f"not reached by {end}" + ("" if pd.isna(row.ci_low) else f" ({low} or more)")
        high = f"over {end}" if pd.isna(row.ci_high) else number(row.ci_high, places)
        return f"{number(row.estimate, places)} ({low} to {high})"

    unit = options.unit_of(str(options.time))
    caption = (
        f"Each arm's median time to the event in {arms.place(result)}{f', {unit}' if unit else ''} "
        f"({level_label(options.level)} CI)"
    )
    note = (
        "Interpolated between the curve's marks; the limits are where its band crosses a half. A "
        "median is not reached if the curve ends above a half." + arms.own_patients(result, frame)
    )
    columns = arms.arm_columns(result, [cell(row) for row in frame.itertuples()])
    return listed(result, caption, frame[::2], "method", columns, note)


def _proportional_hazards(result: TransportResult) -> Block:
    if (frame := result.proportional_hazards).empty:
        return f"This cannot be checked: it needs two arms' times, with {FEWEST_EVENTS} events."
    rows = [
        [
            f"{row.treatment} against {row.comparator}",
            row.study,
            grid_time(row.split, result.options.horizon),
            *(number(ratio, 2) for ratio in (row.early, row.late)),
            ABSENT if pd.isna(row.p_value) else p_value(row.p_value),
        ]
        for row in frame.itertuples()
    ]
    note = (
        "In the trials' own patients, split where about half of the events have happened. A small "
        "p means that the ratio drifts with time, so that one hazard ratio is only an average; "
        "the other scales do not assume that it is constant. With few events a real drift may "
        f"not show, and a comparison with under {FEWEST_EVENTS} is not tested."
    )
    if frame[["early", "late", "p_value"]].isna().any(axis=None):
        note += f" {ABSENT} marks too few events in an arm."
    split = "Early: up to" + in_unit_of(result.options.time, result.options)
    header = ["Comparison", "Trial", split, "Early ratio", "Later ratio", "p for a trend"]
    return Table("Hazard ratios early and late in follow-up", header, rows, note, 2, grouped=True)
