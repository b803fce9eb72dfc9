"""The tables that describe the studies, in both reports."""

from collections.abc import Iterator, Mapping, Sequence
from math import isclose
from typing import Any

import pandas as pd

from trialbridge.core import capital, decimals
from trialbridge.core.result import Result
from trialbridge.data.studies import PRIMARY_STEP
from trialbridge.network.borrowing import zero_or_one
from trialbridge.pooling.scales import DIFFERENCE, SCALES
from trialbridge.report.numbers import ABSENT, exact, number, percent, significant, with_spread
from trialbridge.report.page import Block, Table
from trialbridge.report.prose import in_unit_of

MOST_STUDIES_ACROSS = 7
_OBSERVED = "Patients with an outcome, before any weighting."


def crossed(
    caption: str,
    stubs: Sequence[str],
    cells: Mapping[Any, str],
    note: str = "",
    grouped: bool = False,
) -> Table:
    """A table from its cells, each keyed by (row's names, column), in order of first appearance."""
    rows = dict.fromkeys(row for row, _ in cells)
    columns = dict.fromkeys(column for _, column in cells)
    body = [[*row, *(cells.get((row, column), ABSENT) for column in columns)] for row in rows]
    return Table(caption, [*stubs, *columns], body, note, len(stubs), grouped=grouped)


def arm_sizes(arms: pd.DataFrame) -> Table:
    cells = {((row.study, row.design), row.treatment): number(row.n) for row in arms.itertuples()}
    return crossed("Patients with an outcome, in each arm", ["Study", "Design"], cells)


def people(result: Result) -> Iterator[Block]:
    """The count at each step; what was harmonised; and any clusters, rates or levels."""
    steps: dict[tuple[str, str], list[str]] = {}
    arms: dict[tuple[str, str], list[str]] = {}
    flow = result.tables["flow"]
    # The totals come first, in their own order; then the arms, with the control leading.
    ranks = flow.arm.notna() * (1 + (flow.arm != result.options.control))
    for row in flow.iloc[ranks.to_numpy().argsort(kind="stable")].itertuples():
        if pd.isna(row.arm):
            steps[row.study, row.step] = [row.study, row.step, number(row.n)]
        else:
            arms.setdefault((row.study, row.step), []).append(f"{row.arm}: {number(row.n)}")
    yield Table(
        "People at each step",
        ["Study", "Step", "People left", "By arm"],
        [[*cells, "; ".join(arms.get(step, []))] for step, cells in steps.items()],
        stubs=2,
        words=1,
    )
    yield Table(
        "What was harmonised",
        ["Study", "Column", "Change"],
        result.tables["harmonised"].fillna("").to_numpy().tolist(),
        stubs=2,
        words=1,
    )
    yield from (_clusters(result), _event_rates(result), _levels(result))


def _clusters(result: Result) -> Table:
    rows = [
        [row.study, row.arm, number(row.clusters), number(row.patients), number(row.mean_size, 1)]
        for row in result.tables["clusters"].itertuples()
    ]
    header = ["Study", "Arm", "Clusters", "Patients", "Mean size"]
    return Table("The clusters that were randomised", header, rows, stubs=2, grouped=True)


def _event_rates(result: Result) -> Table:
    frame = result.tables["event_rates"]
    places = decimals(frame.exposure, 3), decimals(frame.rate, 3)
    rows = [
        [study, arm, number(n), number(events), *map(number, rest, places)]
        for study, arm, n, events, *rest in frame.itertuples(index=False)
    ]
    exposure = "Exposure" + in_unit_of(result.options.exposure, result.options)
    header = ["Study", "Arm", "Patients", "Events", exposure, "Rate"]
    note = f"{_OBSERVED} Rates are{result.options.outcome_type.period(DIFFERENCE)}."
    return Table("Events and exposure in each study", header, rows, note, 2, grouped=True)


def _levels(result: Result) -> Table:
    cells = {
        ((row.study, row.arm), row.level): f"{number(row.patients)} ({percent(row.share)})"
        for row in result.tables["levels"].itertuples()
    }
    caption = "Patients at each level, from the lowest"
    return crossed(caption, ["Study", "Arm"], cells, _OBSERVED, grouped=True)


def baseline(result: Result, note: str = "") -> Table:
    frame = result.tables["baseline"]
    places = {name: decimals(sds, 2) for name, sds in frame.groupby("covariate").sd}
    flow = result.tables["flow"]
    everyone = flow[flow.arm.isna() & (flow.step != PRIMARY_STEP)]
    sizes = dict(zip(everyone.study, everyone.n, strict=True))
    cells: dict[tuple[str, str], str] = {}
    for study, rows in frame.groupby("study", sort=False):
        cells["People", study] = number(sizes.get(study, rows.n.max()))
    for _, rows in frame.groupby("covariate", sort=False):
        seen = rows[rows.n > 0]
        for row in seen.to_dict("records"):
            column, study = row["covariate"], row["study"]
            name = result.options.label_with_unit(column)
            if pd.isna(row["level"]):
                cells[f"{name}, mean (SD)", study] = with_spread(
                    row["mean"], row["sd"], places[column]
                )
            else:
                share, n = percent(row["share"]), row["count"]
                cells[f"{name}: {row['level']}", study] = (
                    share if pd.isna(n) else f"{number(n)} ({share})"
                )
    caption = "Baseline characteristics"
    if result.tables["missingness"].query("variable != 'outcome'").missing.any():
        note = f"Observed values, before imputation. {note}".strip()
    if frame.study.nunique() > max(MOST_STUDIES_ACROSS, len({name for name, _ in cells})):
        return crossed(caption, ["Study"], {((s,), n): v for (n, s), v in cells.items()}, note)
    return crossed(caption, [""], {((n,), s): v for (n, s), v in cells.items()}, note)


def missingness(result: Result) -> Block:
    frame = result.tables["missingness"]
    gaps = frame[frame.missing > 0]
    if gaps.empty:
        return "No covariate or outcome was missing."
    options = result.options

    def name(variable: str) -> str:
        """The frame has `outcome`, whatever its column is called."""
        own = options.variable(options.outcome).label if variable == "outcome" else None
        return f"Outcome: {own}" if own else str(options.label_of(variable))

    shown = frame[frame.variable.isin(gaps.variable) & frame.study.isin(gaps.study)]
    cells = {
        ((row.study, "" if pd.isna(row.arm) else row.arm), name(row.variable)): (
            f"{number(row.missing)} ({percent(row.share, 1)})" if row.missing else "0"
        )
        for row in shown.itertuples()
    }
    note = "Studies and variables that are not listed are complete."
    return crossed("Missing values", ["Study", "Arm"], cells, note)


def follow_up(result: Result) -> Iterator[Block]:
    """Nothing for an outcome without curves."""
    if (frame := result.tables["follow_up"]).empty:
        return
    horizon = result.options.horizon
    places = decimals([horizon / 12], 2)

    def median(time: float, last: float) -> str:
        beyond = pd.isna(time) and isclose(last, horizon)
        return f"over {exact(horizon)}" if beyond else number(time, places)

    rows = [
        [study, arm, *map(number, counts), median(middle, last), number(last, places)]
        for study, arm, *counts, middle, last in frame.itertuples(index=False)
    ]
    yield Table(
        "Follow-up in each study" + in_unit_of(result.options.time, result.options),
        ["Study", "Arm", "Patients", "Events", "Censored", "Median follow-up", "Followed to"],
        rows,
        f"Up to the horizon, {exact(horizon)}, at which those without an event count as censored. "
        "The median is by reverse Kaplan-Meier, interpolated between twelve equal steps. The "
        "last column is the last of those steps with someone at risk.",
        stubs=2,
        grouped=True,
    )


def published(result: Result) -> Table:
    outcome, cells = result.options.outcome_type, {}
    for row in result.tables["published"].itertuples():
        if pd.isna(row.scale):
            name = capital(outcome.words.observed or outcome.words.measure)
        else:
            name = capital(outcome.pooling_scale(SCALES[row.scale]))
        if pd.isna(row.estimate):
            cell = "reference"
        elif pd.isna(row.se):
            is_share = not (outcome.per_exposure or outcome.levels)
            cell = percent(row.estimate, 1) if is_share else significant(row.estimate)
        else:
            name, cell = f"{name} (SE)", with_spread(row.estimate, row.se, decimals([row.se]))
        column = f"{name} (SE)" if pd.isna(row.estimate) else name
        cells[(row.study, row.treatment), column] = cell
    for term, rows in result.tables["published_baseline"].groupby("term", sort=False):
        shares = zero_or_one(rows["mean"].to_numpy(), rows.sd.to_numpy()).all()
        places = decimals(rows.sd, 2)
        name = result.options.term_label(term) + in_unit_of(term, result.options)
        for row in rows.itertuples():
            cells[(row.study, row.treatment), name] = (
                percent(row.mean) if shares else with_spread(row.mean, row.sd, places)
            )
    note = "Covariates are given as mean (SD), or as a share."
    return crossed("The published trials, as they were read", ["Study", "Arm"], cells, note, True)
