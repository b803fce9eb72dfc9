"""A published table: which column says what, and its rows as arms."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from trialbridge.core import InputError, count, listing, note, suggest
from trialbridge.data import limits
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.filters import conditions
from trialbridge.data.harmonise.keys import harmonise
from trialbridge.data.labels import fold, spellings
from trialbridge.data.options import Options
from trialbridge.data.published.cells import EMPTY, Cell, parse, rounding
from trialbridge.data.read.columns import Column, as_text
from trialbridge.data.read.numerals import marks_shown, read_number
from trialbridge.data.read.readers import read
from trialbridge.data.read.tables import InputTable, Request
from trialbridge.data.sources import Published, PublishedKeys, TableKeys, name_of

Key = tuple[str, str]
"""A covariate, or `OUTCOME`; and a statistic, or `=` and a level."""

OUTCOME = ""
N: Key = (OUTCOME, "n")
EXPOSURE: Key = (OUTCOME, "exposure")
OF_EXPOSURE = "=exposure"
"""Where a row's `factors` have the exposure's, apart from any covariate's."""
_MOMENTS = {"mean", "sd", "se", "mean_sd", "mean_se"}
_OF_OUTCOME = {"n", "events", "estimate", "ci_low", "ci_high", "scale", *_MOMENTS}
_OF_COVARIATE = {"", "median", "q1", "q3", "median_iqr", "percent", "n", "n_percent", *_MOMENTS}
_COUNTS = ("n", "events", "n_percent")
"""Where a mark before three digits can only group thousands."""
_SYNONYMS = {
    "pct": "percent",
    "sem": "se",
    "std": "sd",
    "stdev": "sd",
    "mean_sem": "mean_se",
    "median_q1_q3": "median_iqr",
    "events_n": "events",
    "events_percent": "events",
    "events_n_percent": "events",
    "estimate_95_percent_ci": "estimate",
}


@dataclass(frozen=True)
class Row:
    """One arm."""

    where: str
    study: str
    arm: str
    cells: Mapping[Key, Cell]
    headers: Mapping[Key, str]
    mark: str | None
    """The table's decimal mark, if it is known."""
    declared: bool
    """Whether the key `decimal` gave it."""
    factors: Mapping[str, float]

    def __getitem__(self, key: Key) -> Cell:
        return self.cells.get(key, EMPTY)

    def error(self, key: Key, cause: str) -> InputError:
        cell = f"'{self[key].text}'" if self[key].text else "empty"
        header = self.headers.get(key) or "_".join(filter(None, key))
        return InputError(
            f"{self.where}, study '{self.study}', arm '{self.arm}': '{header}' is {cell}, {cause}"
        )

    def numbers(self, key: Key, forms: Sequence[str] = ("number",), like: str = "") -> list[float]:
        """The numbers of a cell that has one of these forms, which `like` puts in words."""
        if self[key].form not in forms:
            raise self.error(key, f"but must be {like or 'one number'}.")
        counts = key[1] in _COUNTS or self[key].form.startswith(("fraction", "count"))
        values = []
        for numeral in self[key].numerals:
            value = read_number(numeral, self.mark or ".")
            two_ways = not marks_shown([numeral]) and bool({".", ","} & set(numeral))
            settled = self.mark is not None and (self.mark in numeral or self.declared or counts)
            if value is None or (two_ways and not settled):
                raise self.error(
                    key,
                    "where the mark could be a decimal mark or something else. Correct it, or "
                    "declare decimal = '.' or decimal = ','.",
                )
            if abs(value) > 1e100:
                raise self.error(key, "which is too large to use.")
            values.append(value)
        return values

    def rounding(self, key: Key, position: int = 0) -> float:
        return rounding(self[key].numerals[position], self.mark or ".")


@dataclass(frozen=True)
class PrintedTable:
    where: str
    unread: Sequence[str]
    keys: Mapping[Key, str]
    """The other columns' names."""
    rows: list[Row]


def key_of(header: str, covariates: Sequence[str], outcome: str = "outcome") -> Key | None:
    """`Age, mean (SD)` is `("age", "mean_sd")`, and `sex=M` is `("sex", "=M")`."""
    words = _words(header)
    if (statistic := _SYNONYMS.get(words, words)) in _OF_OUTCOME and "=" not in header:
        return OUTCOME, statistic
    before, equals, level = header.partition("=")
    for name in sorted(covariates, key=lambda name: (fold(name) != fold(header), -len(name))):
        if fold(header) == fold(name):
            return name, ""
        if equals and _words(before) == _words(name):
            return name, "=" + level.strip()
        if not equals and (rest := _after(_words(name), words)) in _OF_COVARIATE:
            return name, str(rest)
    if equals and _words(before) in (_words(outcome), "outcome"):
        return OUTCOME, "=" + level.strip()
    if words in ("exposure", "total_exposure"):
        return EXPOSURE
    rest = _after(_words(outcome), words)
    return (OUTCOME, str(rest)) if rest in _OF_OUTCOME else None


def _words(header: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", fold(header).replace("%", " percent ")))


def _after(name: str, words: str) -> str | None:
    if not f"{words}_".startswith(f"{name}_"):
        return None
    rest = words[len(name) + 1 :]
    return _SYNONYMS.get(rest, rest)


def header_of(published: Published, options: Options, where: str) -> list[str]:
    """With the names that `rename` gives."""
    renamed = {fold(old) for old in published.keys.rename.values()}
    header = _as_labels(published, [], options, where).header
    return [*published.keys.rename, *(h for h in header if h and fold(h) not in renamed)]


def _as_labels(
    published: Published, names: Sequence[str], options: Options, where: str
) -> InputTable:
    keys = published.keys
    # The usual names show the reader which row is the header.
    names = [*names, options.study, options.arm, "n", "events", "mean", "estimate"]
    names = list(dict.fromkeys(keys.rename.get(name, name) for name in names))
    request = Request(
        name_of(published.table, where), names, names, None, keys.sheet, keys.decimal, keys.encoding
    )
    return read(published.table, request)


def read_table(
    published: Published,
    covariates: Sequence[str],
    options: Options,
    where: str,
    findings: Findings,
) -> PrintedTable:
    keys, labels = published.keys, [options.study, options.arm]
    header = header_of(published, options, where)
    where = name_of(published.table, where)
    meanings = {
        name: key
        for name in header
        if fold(name) not in map(fold, labels)
        and (key := key_of(name, covariates, options.outcome))
    }
    named = {key: name for name, key in meanings.items()}
    if twice := [name for name, key in meanings.items() if named[key] != name]:
        both = [twice[0], named[meanings[twice[0]]]]
        raise InputError(
            f"{where} has the columns {listing(both)}, which say the same. Rename one."
        )
    declared = [*keys.missing, *keys.recode, *(one.column for one in conditions(keys))]
    names = [*labels, *meanings, *(name for name in header if fold(name) in map(fold, declared))]
    table = _as_labels(published, names, options, where)
    findings.record_input(published.table, table.reading)
    way_out = "It takes a row for each arm; patients' rows go in a Data."
    limits.check_limit(len(table.ids), 10 * limits.STUDIES, f"{where} has", "rows", way_out)
    own = {name: keys.rename.get(name, name) for name in names}
    if absent := [old for old in keys.rename.values() if fold(old) not in map(fold, table.header)]:
        raise InputError(table.lacks(absent[0]))
    texts = {new: _texts(table.columns[old]) for new, old in own.items() if old in table.columns}
    if keys.study is not None:
        if len(held := set(map(fold, texts.get(options.study, ()))) - {""}) > 1:
            raise InputError(
                f"{where} holds {count(len(held), 'study', 'studies')}, but the key study makes "
                f"them one, '{keys.study}'. Remove that key."
            )
        texts[options.study] = [keys.study] * len(table.ids)
    for name, way_out in zip(labels, (" If it is one study, give the key study.", ""), strict=True):
        if name not in texts:
            raise InputError(table.lacks(name) + way_out)

    frame = _as_arms(pd.DataFrame(texts, dtype=object), options, where, findings)
    shared = {key: getattr(keys, key) for key in ("keep", "drop", "missing", "recode", "decimal")}
    part = harmonise(
        frame, TableKeys(**shared), where, findings, names=list(texts), labels=texts, min_cell=1
    )
    if part.failed:
        raise InputError(f"{where} cannot be read until {listing(sorted(part.failed))} is mended.")
    texts = {name: _texts(part.columns[name]) for name in [*labels, *meanings]}
    spelt = spellings(Counter(texts[options.study]))
    texts[options.study] = [spelt[fold(study)] for study in texts[options.study]]
    # R writes a missing label as NA.
    if "NA" in texts[options.arm] and options.control != "NA" and not keys.recode:
        raise InputError(f"{where} has an arm 'NA'. Fill it in or, if it is a name, recode it.")
    cells = {key: list(map(parse, texts[name])) for key, name in named.items()}
    notation = keys.decimal or _decimal_mark(table, cells, named), keys.decimal is not None
    factors = _factors(keys, covariates, options, where)
    rows = [
        Row(where, study, arm, {key: cells[key][i] for key in named}, named, *notation, factors)
        for i, (study, arm) in enumerate(zip(texts[options.study], texts[options.arm], strict=True))
    ]
    unread = [name for name in header if name not in meanings and name not in labels]
    rows = [_counted(row) for row in rows]
    if N not in named and not all(row[N] for row in rows):
        raise InputError(
            f"{where} has no column 'n', for the number of patients in each arm. It has "
            f"{listing(header)}."
        )
    return PrintedTable(where, unread, named, rows)


def _texts(column: Column) -> list[str]:
    text = as_text(column)
    return text.spread(text.names, "", object).tolist()


def _as_arms(frame: pd.DataFrame, options: Options, where: str, findings: Findings) -> pd.DataFrame:
    """Each row with its study's name, and none that is only a heading."""
    frame = frame[(frame != "").any(axis=1)]
    study = frame[options.study].replace(dict.fromkeys(['"', "〃", "NA", "-", "–", "—"], ""))
    if (blank := study == "").any():
        if blank.iloc[0] or study[~blank].map(fold).duplicated().any():
            raise InputError(
                f"{where}: column '{options.study}' is empty in {count(blank.sum(), 'row')}. Name "
                "the study in every row, or else only in each study's first."
            )
        frame = frame.assign(**{options.study: study.mask(blank).ffill()})
        findings.notes.append(note("study_names_filled", table=where))
    frame = frame[(frame.drop(columns=options.study) != "").any(axis=1)]
    if frame.empty:
        raise InputError(f"{where} has no row for an arm.")
    return frame


def _decimal_mark(
    table: InputTable, cells: Mapping[Key, Sequence[Cell]], named: Mapping[Key, str]
) -> str | None:
    shown = {
        mark: f"'{cell.text}' in '{named[key]}'"
        for key, column in cells.items()
        for cell in column
        for mark in marks_shown(cell.numerals)
    }
    if len(shown) == 2:
        raise InputError(
            f"{table.where} mixes decimal points, as in {shown['.']}, with decimal commas, as in "
            f"{shown[',']}. Use one mark, and put a space after a comma that parts two numbers."
        )
    if shown:
        return next(iter(shown))
    commas = any(
        "," in numeral
        for key, column in cells.items()
        if key[1] not in _COUNTS
        for cell in column
        for numeral in cell.numerals
    )
    return None if commas else as_text(next(iter(table.columns.values()))).notation.decimal


def _factors(
    keys: PublishedKeys, covariates: Sequence[str], options: Options, where: str
) -> dict[str, float]:
    known = {fold(name): name for name in covariates} | {fold(options.outcome): OUTCOME}
    if options.exposure:
        known = dict.fromkeys(["exposure", fold(options.exposure)], OF_EXPOSURE) | known
    for name in keys.multiply:
        if fold(name) not in known:
            raise InputError(
                f"{where}: multiply takes a covariate or the outcome, and converts all its "
                f"columns, but names '{name}'. {suggest(name, [*covariates, options.outcome])}"
            )
    return {known[fold(name)]: factor for name, factor in keys.multiply.items()}


def _counted(row: Row) -> Row:
    """`304/334` under `events` gives `n` too."""
    events = row[OUTCOME, "events"]
    if row[N] or not events.form.startswith("fraction"):
        return row
    return replace(row, cells={**row.cells, N: parse(events.numerals[1])})
