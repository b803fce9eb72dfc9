"""A published study's results: each arm's own, as its outcome's type asks, or contrasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan, log, nan
from statistics import NormalDist

import numpy as np

from trialbridge.core import Floats, InputError, exact, listing, significant, suggest
from trialbridge.core.text import capital
from trialbridge.data.labels import fold, repeated
from trialbridge.data.options import Options
from trialbridge.data.published import statistics
from trialbridge.data.published.table import EXPOSURE, OF_EXPOSURE, OUTCOME, Row
from trialbridge.outcomes.base import OutcomeType
from trialbridge.outcomes.reading import PrintedResults
from trialbridge.pooling.scales import SCALES, Scale

ESTIMATE, SE, LOW, HIGH, SCALE = (
    (OUTCOME, column) for column in ("estimate", "se", "ci_low", "ci_high", "scale")
)
Z = NormalDist().inv_cdf(0.975)
"""Printed limits are at 95%, whatever the analysis' own level."""


@dataclass(frozen=True)
class ArmResults:
    """A `PrintedArms`."""

    rows: Sequence[Row]
    options: Options

    def events(self) -> Floats:
        return np.array([statistics.events(row) for row in self.rows], float)

    def means_and_sds(self) -> tuple[Floats, Floats]:
        values = [statistics.moments(row, OUTCOME) for row in self.rows]
        low, high = self.options.variable(self.options.outcome).limits
        for row, (mean, sd, *_) in zip(self.rows, values, strict=True):
            key = next((k for k in row.cells if k[0] == OUTCOME and "mean" in k[1] and row[k]), SE)
            if isnan(mean) or not sd > 0:
                raise row.error(key, "but an arm needs a mean, and an sd or se above 0.")
            if not low <= mean <= high:
                raise row.error(
                    key, f"which is outside the outcome's range, {exact(low)} to {exact(high)}."
                )
        means, sds = np.array([one[:2] for one in values]).T
        return means, sds

    def counts_and_exposures(self) -> tuple[Floats, Floats]:
        events = np.array([statistics.total_events(row) for row in self.rows])
        return events, np.array([self._exposure(row) for row in self.rows], float)

    def _exposure(self, row: Row) -> float:
        n = statistics.size(row)
        if not self.options.exposure:
            if row[EXPOSURE] and row.numbers(EXPOSURE) != [n]:
                raise row.error(
                    EXPOSURE,
                    "but the patients' rows have none. Name theirs with the option exposure or, "
                    "if all were followed equally long, remove this column.",
                )
            return n
        (total,) = row.numbers(EXPOSURE, like="the arm's total time at risk")
        if not (total := total * row.factors.get(OF_EXPOSURE, 1.0)) > 0:
            raise row.error(EXPOSURE, "but an arm's total time at risk is above 0.")
        return total

    def level_counts(self, levels: Sequence[str]) -> Floats:
        first, known = self.rows[0], {fold(level) for level in levels}
        keys = [key for key in first.cells if key[0] == OUTCOME and key[1].startswith("=")]
        if twice := repeated(key[1][1:] for key in keys):
            raise InputError(f"{first.where} has two columns for level {listing(twice)}. Keep one.")
        by_level = {fold(key[1][1:]): key for key in keys}
        for key in (by_level[level] for level in by_level if level not in known):
            for row in (row for row in self.rows if row[key]):
                raise row.error(
                    key,
                    f"but that is not among outcome_levels. {suggest(key[1][1:], levels)} Rename "
                    "the column, add it to its level's or, if it counts missing outcomes, remove "
                    "it and take them out of n.",
                )
        if absent := [f"outcome={level}" for level in levels if fold(level) not in by_level]:
            raise InputError(
                f"{first.where} has no column {listing(absent, 6)}. Add it, with 0 where nobody "
                "had that level."
            )
        ordered = [by_level[fold(level)] for level in levels]
        return np.array(statistics.level_counts(self.rows, ordered), float)


def results(rows: Sequence[Row], options: Options) -> PrintedResults:
    """Arms' own results come before contrasts."""
    kind = options.outcome_type
    columns = [key for key in rows[0].cells if key[0] == OUTCOME and kind.reads(key[1])]
    lacking = [row.arm for row in rows if not any(row[key] for key in columns)]
    if not lacking:
        n = np.array([statistics.size(row) for row in rows])
        return kind.published(ArmResults(rows, options), n)
    if any(row[ESTIMATE] for row in rows):
        return PrintedResults(*_contrasts(rows, kind))
    way_out = "Fill that in, or drop those rows." if columns else kind.if_not_printed
    raise InputError(
        f"{rows[0].where}: study '{rows[0].study}' has no result for {listing(lacking)}. "
        f"{capital(_named(kind))} outcome needs {kind.printed}, or else estimate, se and scale. "
        + way_out
    )


def _contrasts(rows: Sequence[Row], kind: OutcomeType) -> tuple[Floats, Floats, Scale]:
    compared = [row for row in rows if row[ESTIMATE] and row[ESTIMATE].form != "reference"]
    subject = f"{rows[0].where}: study '{rows[0].study}'"
    if len(compared) != len(rows) - 1 or not compared:
        raise InputError(
            f"{subject} has an estimate in {len(compared)} of its {len(rows)} rows. Give one for "
            "every arm but the one that they are compared with, whose cells stay empty."
        )
    scales = {_scale(row, kind) for row in rows if row[SCALE]} or {_scale(compared[0], kind)}
    if len(scales) > 1:
        raise InputError(f"{subject} has estimates on different scales. Give them all on one.")
    scale, logged = scales.pop()
    (reference,) = (row for row in rows if row not in compared)
    for key in (SE, LOW, HIGH):
        if reference[key] and reference[key].form != "reference":
            raise reference.error(
                key, "but the arm has no estimate. Fill that in, or empty this cell."
            )
    pairs = [(nan, nan) if row is reference else _contrast(row, scale, logged) for row in rows]
    for row, (estimate, se) in zip(rows, pairs, strict=True):
        sizes = statistics.size(row), statistics.size(reference)
        if row is not reference and (cause := kind.impossible(scale, estimate, se, sizes)):
            raise row.error(ESTIMATE, cause)
    estimates, ses = np.array(pairs).T
    return estimates, ses, scale


def _named(kind: OutcomeType) -> str:
    return f"{'an' if kind.name[0] in 'aeiou' else 'a'} {kind.name.replace('_', '-')}"


def are_bare_ratios(rows: Sequence[Row]) -> bool:
    """Whether a study's ratios have no limits, which alone could show that they are logarithms."""
    logged = any(fold(row[SCALE].text).startswith("log") for row in rows)
    return not logged and any(row[ESTIMATE].form == "number" and not row[LOW] for row in rows)


def _scale(row: Row, kind: OutcomeType) -> tuple[Scale, bool]:
    """The scale, and whether its estimates are typed as logarithms."""
    typed = fold(row[SCALE].text).replace("_", " ").replace("-", " ")
    for scale in kind.printed_scales:
        name = kind.scales[scale]
        spellings = (scale.name.replace("_", " "), name, "".join(word[0] for word in name.split()))
        if typed in spellings:
            return scale, False
        if scale.is_ratio and typed in (f"log {spelling}" for spelling in spellings):
            return scale, True
    names = [name for name, scale in SCALES.items() if scale in kind.printed_scales]
    way_out = kind.if_not_printed if typed.endswith(("ratio", "or", "rr")) else ""
    are = "scales are" if len(names) == len(kind.scales) else "published estimates must be on"
    raise row.error(
        SCALE, f"but {_named(kind)} outcome's {are} {listing(names)}. {way_out}".strip()
    )


def _contrast(row: Row, scale: Scale, logged: bool) -> tuple[float, float]:
    """The estimate and its standard error, as logarithms if it is a ratio."""
    like = "a number, alone or with its 95% limits, as in 1.8 (1.2 to 2.7)"
    values = row.numbers(ESTIMATE, ["number", "interval", "limits"], like)
    errors = [row.rounding(ESTIMATE, i) for i in range(len(values))]
    if len(values) == 1 and (row[LOW] or row[HIGH]):
        values += [*row.numbers(LOW), *row.numbers(HIGH)]
        errors += [row.rounding(LOW), row.rounding(HIGH)]
    as_logs = f"If these are logarithms, give the scale as log_{scale.name}."
    if len(values) == 3 and not (values[1] <= values[0] <= values[2] and values[1] < values[2]):
        raise row.error(
            ESTIMATE,
            f"but its limits, {exact(values[1])} and {exact(values[2])}, do not bracket it.",
        )
    if ratio := scale.is_ratio and not logged:
        if min(values) <= 0:
            raise row.error(ESTIMATE, f"but a ratio and its limits are above 0. {as_logs}")
        errors = [error / value for error, value in zip(errors, values, strict=True)]
        values = [log(value) for value in values]
    se = row.numbers(SE)[0] if row[SE] else nan
    if len(values) == 3:
        estimate, low, high = values
        slack = errors[0] + (errors[1] + errors[2]) / 2
        # Exact and profile limits are a little lopsided.
        if abs(estimate - (low + high) / 2) > 0.08 * (high - low) + slack:
            cause = "which is far from midway between its limits"
            raise row.error(
                ESTIMATE, f"{cause} on the log scale. {as_logs}" if ratio else f"{cause}."
            )
        implied = (high - low) / (2 * Z)
        if row[SE] and abs(se - implied) > 0.15 * implied + slack + row.rounding(SE):
            of_log = ", for the ratio's logarithm" if scale.is_ratio else ""
            raise row.error(
                SE,
                f"but the 95% limits give {significant(implied, 2)}{of_log}. Keep the right one.",
            )
        se = se if row[SE] and row.rounding(SE) < slack else implied
    if not se > 0:
        raise row.error(SE, "but an estimate needs an se above 0, or ci_low and ci_high.")
    units = row.factors.get(OUTCOME, 1.0) / row.factors.get(OF_EXPOSURE, 1.0)
    factor = 1.0 if scale.is_ratio else units
    return values[0] * factor, se * abs(factor)
