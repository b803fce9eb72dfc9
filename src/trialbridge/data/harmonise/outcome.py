"""The outcome's column, as its type is to read it: numbers, changes, counts or labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trialbridge.core import Bools, Floats, InputError, count, listing, note
from trialbridge.data.check.plausibility import check_codes, check_range, in_studies
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.covariates import encode
from trialbridge.data.harmonise.keys import HarmonisedTable
from trialbridge.data.labels import fold, spellings
from trialbridge.data.options import Options, Variable
from trialbridge.data.read.columns import Text, as_text
from trialbridge.data.read.numerals import is_number, kind_of, means_missing
from trialbridge.data.studies import Covariate
from trialbridge.outcomes.reading import Response

DURATIONS = "Times are durations since randomisation, and not dates."


@dataclass(frozen=True)
class RecordedOutcome:
    """An `OutcomeColumn`. Only `values` is asked of several tables at once."""

    parts: Sequence[HarmonisedTable]
    options: Options
    baseline: str | None = None

    def values(self, other_than: str | None = None) -> list[str]:
        counts: Counter[str] = Counter()
        meant = {fold(other_than or "")}
        for part in self.parts:
            text = as_text(part.columns[self.options.outcome])
            counts.update(text.counts)
            meant |= {
                fold(v) for v in text.counts if other_than and fold(other_than) in text.keys(v)
            }
        spelt = spellings(counts)
        return sorted(spelt[key] for key in spelt.keys() - meant if not means_missing(spelt[key]))

    def indicator(self, label: str) -> Floats:
        (part,) = self.parts
        self._no_baseline("an outcome with an event")
        text = as_text(part.columns[self.options.outcome])
        blank = text.spread(map(means_missing, text.names), True, bool)
        return np.where(blank, np.nan, text.among([label]))

    def positions(self, levels: Sequence[str]) -> Floats:
        (part,) = self.parts
        self._no_baseline("an ordinal outcome")
        ordered = Covariate(name=self.options.outcome, levels=list(levels))
        return encode(part, ordered, Variable(), fitting=True)

    def counts(self) -> Floats:
        self._no_baseline("a count")
        (part,), name = self.parts, self.options.outcome
        values = part.numbers(name, " For yes or no, name the event instead.")
        way_out = "Correct them or, if they stand for a missing count, list them under missing."
        self.refuse(values < 0, "is a count, but is negative", way_out)
        way_out = "Give the number of events, and not a rate; the time at risk is the exposure."
        self.refuse(
            np.abs(values - values.round()) > 1e-6, "is a count, but is fractional", way_out
        )
        variable = self.options.variable(name)
        check_range(values, variable, part, part.subject(name))
        if np.fmax.reduce(values) >= 99:  # An honest count often leaps from 4 to 9.
            check_codes(values, name, variable, part)
        return values.round()

    def refuse(self, rows: Bools, cause: str, way_out: str) -> None:
        (part,) = self.parts
        if rows.any():
            raise InputError(
                f"{part.subject(self.options.outcome)} {cause}, in {count(rows.sum(), 'row')}"
                f"{in_studies(part, rows)}. {way_out}"
            )

    def _no_baseline(self, kind: str) -> None:
        if self.baseline is not None:
            raise InputError(
                f"{self.parts[0].where}: {kind} cannot have change_from. Make the baseline a "
                "covariate, or list it under adjust."
            )

    def times(self, name: str) -> Floats:
        (part,) = self.parts
        self._check_adam(part)
        subject, variable = part.subject(name), self.options.variable(name)
        values = part.numbers(name, f" {DURATIONS}")
        check_range(values, variable, part, subject)
        if negative := int(np.count_nonzero(values < 0)):
            raise InputError(
                f"{subject} is negative in {count(negative, 'row')}. {DURATIONS} Correct them or, "
                "if they stand for a missing time, list them under missing."
            )
        own = np.fmin.reduce(values), np.fmax.reduce(values)
        first, last = np.divide(own, part.factors.get(name, 1))
        # Calendar years; or days since 1900, 1960 or 1970, as spreadsheets, SAS and R keep them.
        if variable.min is None and (
            1900 < first < last < 2100 or 10_000 < first < last < 2 * first
        ):
            raise InputError(
                f"{subject} seems to hold dates, since none of its values is near 0. {DURATIONS} "
                f"If they are, declare variables.{name}.min."
            )
        if last >= 99:  # Many trials end at 9 months or 96 weeks.
            check_codes(values, name, variable, part)
        return values

    def _check_adam(self, part: HarmonisedTable) -> None:
        name, event = self.options.outcome, str(self.options.event)
        changes = " ".join(one.change.casefold() for one in part.changes if one.column == name)
        is_adam = "'cnsr'" in changes or (not changes and fold(name) == "cnsr")
        if is_adam and "recoded" not in changes and fold(event) == "1":
            raise InputError(
                f"{part.where}: in ADaM's CNSR, 1 is censoring and 0 the event. Give event = 0, or "
                "recode that column."
            )

    def numbers(self, if_two_labels: str) -> Floats:
        (part,), name, baseline = self.parts, self.options.outcome, self.baseline
        column, variable, subject = (
            part.columns[name],
            self.options.variable(name),
            part.subject(name),
        )
        if kind_of(column) == "text" and len(words := self.values()) == 2:
            raise InputError(f"{subject} has two values, {listing(words)}. {if_two_labels}")
        labelled = isinstance(column, Text) and column.stored and kind_of(column) == "text"
        if labelled and not variable.has_range and not any(map(is_number, as_text(column).counts)):
            raise InputError(
                f"{subject} has the labels {listing(self.values(), 6)}. If their codes are "
                f"scores, declare variables.{name}.min and variables.{name}.max. Otherwise recode "
                "them into two, and name the event."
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


def read_response(
    part: HarmonisedTable, options: Options, baseline: str | None, findings: Findings
) -> Response:
    """All NaN if there is a problem, which `findings` then holds."""
    needed = [name for name in (options.outcome, options.time, options.exposure, baseline) if name]
    if sum(part.require(name, findings) for name in needed) == len(needed):
        with findings.gathering():
            response = options.outcome_type.read(RecordedOutcome([part], options, baseline))
            if response.unexposed:
                findings.notes.append(
                    note(
                        "no_exposure",
                        table=part.where,
                        rows=response.unexposed,
                        column=options.exposure,
                    )
                )
            return response
    findings.unusable.add(options.outcome)
    return Response(np.full(len(part.ids), np.nan))
