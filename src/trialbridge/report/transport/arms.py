"""The tables of each arm's own outcome, and of the effect on every scale."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from trialbridge.core import capital, decimals, level_label
from trialbridge.effects.answers import needed_to_treat
from trialbridge.effects.methods import BEFORE_TRANSPORT, NETWORK
from trialbridge.effects.result import TransportResult
from trialbridge.effects.second_stage.tables import arm_scales
from trialbridge.pooling.scales import DIFFERENCE, SCALES, Scale
from trialbridge.report.numbers import ABSENT, exact, interval, intervals, percent
from trialbridge.report.page import Table
from trialbridge.report.prose import in_unit
from trialbridge.report.studies import crossed
from trialbridge.report.transport.figures import effect_decimals, effect_heading
from trialbridge.report.transport.layout import listed, treatments_of
from trialbridge.report.transport.network import home_study

KEYS = ["treatment", "method"]


def arm_columns(result: TransportResult, cells: Sequence[str]) -> dict[str, Sequence[str]]:
    """From cells that take turns: the control's, then the treatment's."""
    only, *others = treatments_of(result) or [""]
    treated = "the treatment" if others else only
    return {f"With {result.options.control}": cells[::2], f"With {treated}": cells[1::2]}


def own_patients(result: TransportResult, frame: pd.DataFrame) -> str:
    mixed = result.transported and BEFORE_TRANSPORT in set(frame.method)
    return " Unweighted results describe the trials' patients." if mixed else ""


def place(result: TransportResult) -> str:
    return "the target" if result.transported else "the trials"


def _effects(result: TransportResult, rows: pd.DataFrame, scale: Scale) -> list[str]:
    """On that scale, for each row's treatment and method."""
    own = rows[KEYS].merge(result.scales[result.scales.scale == scale.name], "left")
    if own.estimate.isna().all():
        return [ABSENT] * len(own)
    return intervals(own, effect_decimals(result) if scale.name == result.options.scale else None)


def arm_tables(result: TransportResult) -> Iterator[Table]:
    """Each beside the plan's effect or, if there are several tables, its own difference."""
    options, outcome = result.options, result.options.outcome_type
    frames, level = arm_scales(outcome), level_label(options.level)
    for name, own_scale in frames.items():
        if (arms := result.tables[name]).empty:
            continue
        scale = own_scale if len(frames) > 1 else SCALES[options.scale]
        as_effect = scale.name == options.scale and scale is own_scale
        digits = effect_decimals(result) if as_effect else decimals([arms.se.max()])
        columns = arm_columns(result, intervals(arms, digits, ("estimate", "pi_low", "pi_high")))
        columns[effect_heading(result, scale)] = _effects(result, arms[::2], scale)
        measure = outcome.measure_on(own_scale)
        note = (
            f"An arm's limits are a {level} prediction interval: where its {measure} would lie in "
            "a new setting. Settings often differ more in that than in the effect."
        )
        if home := home_study(result):
            note += f" The network's are for a new trial in the setting of {home}."
        if outcome.levels:
            note += (
                f" The levels count from 1, for '{outcome.levels[0]}'. The effect comes from the "
                "whole distributions, and not from these means."
            )
        elif scale.is_ratio and result.pairwise:
            note += (
                " Ratios compare arms within trials, so they need not follow from these two "
                f"{measure}s."
            )
        caption = f"Each arm's {measure}{outcome.period(own_scale)} in {place(result)}"
        caption += in_unit(outcome.unit_on(own_scale))
        yield listed(
            result, caption, arms[::2], "method", columns, note + own_patients(result, arms)
        )


def every_scale(result: TransportResult) -> Iterator[Table]:
    """By the methods that the report features. The frame has them all."""
    options, outcome = result.options, result.options.outcome_type
    featured = [BEFORE_TRANSPORT, result.pairwise, result.primary, NETWORK]
    frame = result.scales[result.scales.method.isin(featured)]
    if frame.scale.nunique() < 2:
        return
    several, cells = len(treatments_of(result)) > 1, {}
    for treatment, rows in frame.groupby("treatment"):
        for scale, label in outcome.scales.items():
            own = rows[rows.scale == scale.name]
            name = capital(label + outcome.period(scale)) + in_unit(outcome.unit_on(scale))
            names = (*[treatment] * several, name)
            for method, cell in zip(own.method, _effects(result, own, scale), strict=True):
                cells[names, result.label(method)] = cell
    note = (
        f"The answer is the {options.effect_label}. Each scale is estimated on its own, so one "
        "interval may reach no effect where another does not."
    )
    sizes = frame.groupby(KEYS).trials.agg(["nunique", "size"])
    if result.has_curves and (sizes != [1, len(outcome.scales)]).any(axis=None):
        note += " Trial by trial, one that ends before the horizon informs only the hazard ratio."
    caption = f"The effect on every scale ({level_label(options.level)} CI)"
    stubs = ["Treatment"] * several + ["Scale"]
    yield crossed(caption, stubs, cells, note + own_patients(result, frame), several)


def absolute_risks(result: TransportResult) -> Iterator[Table]:
    options, frame = result.options, result.absolute_risks
    if (frame := frame[frame.method == result.primary]).empty:
        return
    rows, level = list(frame.itertuples()), level_label(options.level)
    columns = arm_columns(result, [percent(p, 1) for r in rows for p in (r.control_risk, r.risk)])
    columns[f"Difference, percentage points ({level} CI)"] = [
        interval(100 * r.difference, 100 * r.ci_low, 100 * r.ci_high, 1) for r in rows
    ]
    columns[f"Number needed ({level} CI)"] = [_needed(options.better, r) for r in rows]
    if options.baseline_risk:
        note = (
            f"The risk with {options.control} was given as {exact(100 * options.baseline_risk)}%, "
            "and is taken to have no error."
        )
    else:
        note = (
            f"The risk with {options.control} comes from the trials, and may differ in practice. "
            "If you know it, give it as baseline_risk."
        )
    if options.scale != DIFFERENCE.name and not options.baseline_risk:
        note += (
            f" The difference and the {options.effect_label} have intervals of their own, so one "
            "may reach no effect where the other does not."
        )
    period = options.outcome_type.period(DIFFERENCE)
    caption = f"Risks{period} in {place(result)}, and the number needed to treat or harm"
    yield listed(result, caption, frame, "method", columns, note, words=1)


def _needed(better: str | None, row: Any) -> str:
    if not (better and row.difference):
        return capital(needed_to_treat(row))
    helps = (row.difference > 0) == (better == "higher")
    return f"To {'treat' if helps else 'harm'}: {needed_to_treat(row)}"
