"""The figures of a transport report that show effects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core import InputError, capital, interval_decimals, level_label
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.pooling.scales import SCALES, Scale
from trialbridge.report.figures.charts import Limits, Row, interval_chart, need
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.numbers import EFFECT, interval, number, p_value, percent, span
from trialbridge.report.prose import in_unit, low_then_high
from trialbridge.report.transport.layout import check_among


def of_network(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.loc[[METHODS[name].across_studies for name in frame.method]]


def by_trial(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of the methods that work trial by trial."""
    return frame.drop(of_network(frame).index)


def any_transported(result: TransportResult, frame: pd.DataFrame | None = None) -> bool:
    """Among the methods of `frame`, or else all."""
    names = (result.pooled if frame is None else frame).method
    return result.target_kind != "none" and any(METHODS[name].transports for name in names)


def effect_decimals(result: TransportResult) -> int:
    """The same throughout a report: enough for the forest's trials and for the answer."""
    trials, pooled = result.per_trial, result.pooled
    frames = trials[trials.method == result.pairwise], pooled[pooled.method == result.primary]
    sets = [frame for frame in frames if len(frame)] or [result.contrasts]
    return max(interval_decimals(frame[list(EFFECT)].to_numpy()) for frame in sets)


def effect_name(result: TransportResult) -> str:
    """`mean difference in pain`, unless the outcome has no name of its own, or only a status."""
    options, outcome = result.options, result.options.outcome_type
    name = outcome.name_in_text
    if name in ("the outcome", "the event") or result.has_curves:
        return result.effect_label
    period = outcome.period(SCALES[options.scale])
    return f"{options.effect_label} {outcome.words.preposition} {name}{period}"


def effect_unit(result: TransportResult, scale: Scale | None = None) -> str | None:
    return result.options.outcome_type.unit_on(scale or SCALES[result.options.scale])


def effect_heading(result: TransportResult, scale: Scale | None = None) -> str:
    """`Mean difference, mm (95% CI)`."""
    options, unit = result.options, effect_unit(result, scale)
    name = options.outcome_type.scales[scale or SCALES[options.scale]]
    return f"{capital(name)}{f', {unit}' if unit else ''} ({level_label(options.level)} CI)"


def pooling_scale(result: TransportResult) -> str:
    return result.options.outcome_type.pooling_scale(SCALES[result.options.scale])


def limits_of(row: Any) -> Limits:
    return row.estimate, row.ci_low, row.ci_high


def by_treatment(result: TransportResult, frame: pd.DataFrame) -> Iterator[tuple[list[Row], Any]]:
    """Each treatment's rows of `frame`, after the heading that they need if there are several."""
    for treatment, rows in frame.groupby("treatment", sort=False):
        heading = Row(f"{treatment} against {result.options.control}", kind="heading")
        yield [heading] if result.pooled.treatment.nunique() > 1 else [], rows


def effect_chart(
    result: TransportResult,
    rows: Sequence[Row],
    headers: Sequence[str],
    key: tuple[str, str] | None = None,
    column: str = "Estimate",
) -> Sheet:
    """Puts each row's interval, in words, before its other cells."""
    options, treatments = result.options, result.pooled.treatment.unique()
    places = effect_decimals(result)

    def written(row: Row) -> Row:
        if not row.limits:
            return row
        whole = span(*row.limits[1:], places) if row.kind == "range" else None
        return replace(row, cells=[whole or interval(*row.limits, places), *row.cells])

    scale = SCALES[options.scale]
    treated = treatments[0] if len(treatments) == 1 else "the treatment"
    favours = f"favours {treated}", f"favours {options.control}"
    return interval_chart(
        [written(row) for row in rows],
        [headers[0], f"{column} ({level_label(options.level)} CI)", *headers[1:]],
        capital(effect_name(result)) + in_unit(effect_unit(result)),
        ratio=scale.is_ratio,
        origin=scale.origin,
        key=key,
        sides=low_then_high(favours, result.better),
    )


def forest(result: TransportResult, method: str | None = None) -> Sheet:
    """Each trial's effect in the target and the pooled one, by a method that has both."""
    run = list(need(by_trial(result.pooled), "no method worked trial by trial").method.unique())
    method = method or result.pairwise or run[0]
    if method in set(of_network(result.pooled).method):
        raise InputError(f"'{method}' has no estimate for each trial. Use tb.plot.treatments.")
    check_among(method, run, "estimates")
    compare = METHODS[method].transports and BEFORE_TRANSPORT in run
    trials = {(r.treatment, r.method, r.study): r for r in result.per_trial.itertuples()}
    before = result.before_transport.set_index(["treatment", "method"])
    common = result.common_effect.set_index(["treatment", "method"])
    rows, random_effects = [], result.options.pooling != "common"
    for heading, own in by_treatment(result, result.pooled[result.pooled.method == method]):
        pooled = next(own.itertuples())
        treatment = pooled.treatment
        rows += heading
        for study in sorted({study for t, _, study in trials if t == treatment}):
            plain = trials.get((treatment, BEFORE_TRANSPORT, study)) if compare else None
            beside = limits_of(plain) if plain else None
            if trial := trials.get((treatment, method, study)):
                cells = [percent(trial.pooling_weight), number(trial.n), number(trial.ess)]
                size = 3.5 + 4.5 * np.sqrt(trial.pooling_weight)
                rows.append(Row(study, limits_of(trial), cells, beside, size=size))
            else:
                rows.append(Row(study, None, ["left out"], beside))
        if pooled.trials > 1:
            known = compare and (treatment, method) in before.index
            beside = limits_of(before.loc[treatment, method]) if known else None
            label = "Random effects" if random_effects else "Common effect"
            rows.append(Row(label, limits_of(pooled), [], beside, "pooled", bold=True))
        if pooled.trials == 2 and random_effects:
            rows.append(
                Row("Common effect", limits_of(common.loc[treatment, method]), kind="pooled")
            )
        if pd.notna(pooled.pi_low):
            limits = pooled.estimate, pooled.pi_low, pooled.pi_high
            rows.append(Row("Prediction interval", limits, kind="range"))
    key = "Before transport", f"In the target, by {METHODS[method].label}"
    return effect_chart(result, rows, ["Trial", "Weight", "n", "ESS"], key if compare else None)


def methods(result: TransportResult) -> Sheet:
    """The pooled effect by every method that was run, and without transport."""
    rows = []
    for heading, own in by_treatment(result, need(result.heterogeneity, "nothing was pooled")):
        rows += heading
        for row in own.itertuples():
            primary = row.method == result.primary
            label = result.label(row.method) + (" (primary)" if primary else "")
            cells = [p_value(row.p_value), number(row.trials)]
            kind: Any = "pooled" if primary else "point"
            rows.append(Row(label, limits_of(row), cells, kind=kind, bold=primary))
    return effect_chart(result, rows, ["Method", "p", "Trials"])


def leave_one_out(result: TransportResult) -> Sheet:
    """The primary method's pooled effect without each trial in turn."""
    frame = result.leave_one_out[result.leave_one_out.method == result.primary]
    frame = need(frame, "no treatment has two trials")
    pooled = result.pooled.set_index(["treatment", "method"])
    rows = []
    for heading, own in by_treatment(result, frame):
        rows += [*heading, *(Row(row.left_out, limits_of(row)) for row in own.itertuples())]
        every = pooled.loc[own.treatment.iloc[0], result.primary]
        rows.append(Row("None", limits_of(every), kind="pooled", bold=True))
    return effect_chart(result, rows, ["Trial left out"])


def transport_check(result: TransportResult) -> Sheet:
    """What each trial found, beside what the other trials predict for patients like its own."""
    frame = need(result.transport_check, "no trial can be predicted from another")
    rows, places = [], effect_decimals(result)
    for heading, own in by_treatment(result, frame):
        rows += heading
        for row in own.itertuples():
            observed = row.found, row.found_low, row.found_high
            predicted = row.predicted, row.predicted_low, row.predicted_high
            cells = [interval(*observed, places), p_value(row.p_value)]
            rows.append(Row(row.study, predicted, cells, observed))
    key = "Found in the trial", "Predicted from the other trials"
    return effect_chart(result, rows, ["Trial", "Found", "p"], key, "Predicted")
