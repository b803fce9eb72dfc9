"""The outcome's column: a number, a change from baseline, or an event."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import InputError, listing, suggest
from trialbridge.data.check.plausibility import check_codes, check_range
from trialbridge.data.describe import two_valued
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.keys import HarmonisedTable
from trialbridge.data.labels import fold, label, spellings
from trialbridge.data.options import Options, Variable
from trialbridge.data.read.columns import Text, as_text
from trialbridge.data.read.numerals import is_number, kind_of, means_missing
from trialbridge.data.studies import Study

_NAME_THE_EVENT = "Name the one that counts as the event with the option event."


def outcomes(
    part: HarmonisedTable, options: Options, baseline: str | None, findings: Findings
) -> Floats:
    """All NaN if there is a problem, which `findings` then holds."""
    needed = [options.outcome, *([baseline] if baseline else [])]
    if sum(part.require(name, findings) for name in needed) == len(needed):
        with findings.gathering():
            return _outcomes(part, options, baseline)
    findings.unusable.add(options.outcome)
    return np.full(len(part.ids), np.nan)


def _outcomes(part: HarmonisedTable, options: Options, baseline: str | None) -> Floats:
    name, column = options.outcome, part.columns[options.outcome]
    if options.event is not None:
        if baseline is not None:
            raise InputError(f"{part.where}: an outcome with an event cannot have change_from.")
        text = as_text(column)
        blank = text.spread(map(means_missing, text.names), True, bool)
        return np.where(blank, np.nan, text.among([options.event]))
    if kind_of(column) == "text" and len(words := _values([part], name)) == 2:
        raise InputError(
            f"{part.subject(name)} has two values, {listing(words)}. {_NAME_THE_EVENT}"
        )
    variable, subject = options.variable(name), part.subject(name)
    labelled = isinstance(column, Text) and column.stored and kind_of(column) == "text"
    if labelled and variable == Variable() and not any(map(is_number, as_text(column).counts)):
        raise InputError(
            f"{subject} has the labels {listing(_values([part], name), 6)}. If their codes are "
            f"scores, declare variables.{name}.min and variables.{name}.max. Otherwise recode them "
            "into two, and name the event."
        )
    values = part.numbers(name)
    if baseline is None:
        check_range(values, variable, part, subject)
    check_codes(values, name, variable, part)
    if baseline is not None:
        start = part.numbers(baseline)
        check_codes(start, name, variable, part, baseline)
        values = values - start
        check_range(values, variable, part, f"{subject} less '{baseline}'")
    return values


def non_event(part: HarmonisedTable, options: Options) -> str | None:
    if options.event is None or options.outcome not in part.columns:
        return None
    text = as_text(part.columns[options.outcome])
    others = (name for name in text.counts if fold(options.event) not in text.keys(name))
    return next((name for name in others if not means_missing(name)), None)


def _values(parts: Sequence[HarmonisedTable], name: str) -> list[str]:
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(as_text(part.columns[name]).counts)
    return sorted(value for value in spellings(counts).values() if not means_missing(value))


def check_event(parts: Sequence[HarmonisedTable], options: Options, partial: bool) -> None:
    """Anything but the event counts as no event, so only one other value may occur."""
    assert options.event is not None
    name = options.outcome
    parts = [part for part in parts if name in part.columns]
    texts = [as_text(part.columns[name]) for part in parts]
    values, event = _values(parts, name), fold(options.event)
    events = {event} | {fold(v) for text in texts for v in text.counts if event in text.keys(v)}
    others = [value for value in values if fold(value) not in events]
    if len(others) == len(values) > (1 if partial else 0):
        hint = suggest(options.event, values)
        raise InputError(f"The event '{options.event}' never occurs in '{name}'. {hint}")
    if len(others) > 1:
        raise InputError(
            f"'{name}' must have two values when event is given, but has {listing(values, 6)}. "
            "Recode them into two, list some under missing, or remove event."
        )
    if values and not others and not partial:
        raise InputError(f"Every '{name}' is the event '{options.event}', so none can be compared.")


def check_continuous(studies: Sequence[Study], options: Options, partial: bool) -> None:
    observed = [study.y[~np.isnan(study.y)] for study in studies]
    if not observed or not all(map(two_valued, observed)):
        return
    values = [label(value) for value in np.unique(np.concatenate(observed))]
    if len(values) == 1 and not partial:
        raise InputError(
            f"Every '{options.outcome}' is {values[0]}, so there is nothing to compare."
        )
    if len(values) in (2, 3):
        raise InputError(
            f"'{options.outcome}' has only two values in a study: {listing(values)}. "
            + _NAME_THE_EVENT
        )
