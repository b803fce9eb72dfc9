"""Deciding how each covariate is encoded, and encoding a table's column to match."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from trialbridge.core import Floats, InputError, Note, listing, note, suggest
from trialbridge.data import limits
from trialbridge.data.check.plausibility import check_absurd, check_codes, check_range
from trialbridge.data.harmonise.keys import HarmonisedTable
from trialbridge.data.labels import fold, label, spellings
from trialbridge.data.options import Variable
from trialbridge.data.read.columns import Text, as_text, margin
from trialbridge.data.read.numerals import (
    as_numbers,
    is_number,
    kind_of,
    means_missing,
    read_number,
    with_rows,
)
from trialbridge.data.studies import Covariate

# With more levels than this, values such as `71 kg` or dates are measurements, not categories.
FEW_LEVELS = 10
_MEASUREMENT = re.compile(r"\W{0,3}\d")


def declared(name: str, variable: Variable) -> Covariate:
    """From the options alone: a number, unless levels or bands are declared."""
    levels = list(variable.levels) if variable.levels else None
    bands = list(variable.bands) if variable.bands else None
    knots = list(variable.knots) if variable.knots else None
    if bands and not levels:
        edges = [label(edge) for edge in bands]
        middle = [f"{low} to <{high}" for low, high in pairwise(edges)]
        levels = [f"<{edges[0]}", *middle, f">={edges[-1]}"]
    return Covariate(name=name, levels=levels, bands=bands, knots=knots)


def inferred(name: str, parts: Sequence[HarmonisedTable], notes: list[Note]) -> Covariate:
    """An undeclared covariate: categories if it is text, and otherwise a number."""
    holding = [(part, kind_of(part.columns[name])) for part in parts if name in part.columns]
    texts = [part for part, kind in holding if kind == "text"]
    if not texts:
        return Covariate(name=name)
    numeric = [part for part, kind in holding if kind == "numbers"]
    columns = [as_text(part.columns[name]) for part in texts]
    scales = [
        c.stored for part in numeric if isinstance(c := part.columns[name], Text) and c.stored
    ]
    if all(column.stored in scales for column in columns):
        return Covariate(name=name)  # A small table may hold only a scale's labelled points.
    counts: Counter[str] = Counter()
    if numeric:
        counts = _numbered_categories(name, texts, numeric)
    else:
        for part, _ in holding:
            counts.update(as_text(part.columns[name]).counts)
    typed = all(c.categorical or c.stored or c.shared for c in columns)
    # A factor of numbers with a word such as `90+` among them is a measurement all the same.
    _check_categorical(name, counts, typed and len(set(map(is_number, counts))) == 1)
    levels = one_spelling(name, counts, (), notes)
    if doubtful := [level for level in levels.values() if means_missing(level)]:
        notes.append(note("kept_as_category", column=name, levels=doubtful))
    numbers = [read_number(key) for key in levels]
    order = sorted(levels) if None in numbers else sorted(levels, key=lambda k: read_number(k) or 0)
    return Covariate(name=name, levels=[levels[key] for key in order])


def _numbered_categories(
    name: str, texts: Sequence[HarmonisedTable], numeric: Sequence[HarmonisedTable]
) -> Counter[str]:
    """Plain numbers in some tables stand for the others' categories, if those go by numbers too."""
    counts: Counter[str] = Counter()
    known: set[str] = set()
    numbered = True
    for part in texts:
        text = as_text(part.columns[name])
        # If every code has a label of its own, nothing shows that another table shares the codes.
        numbered &= any(is_number(value) for value in text.counts)
        own = {v: v if is_number(v) else text.stored.get(v, v) for v in [*text.names, *text.stored]}
        counts.update({own[value]: n for value, n in text.counts.items()})
        known.update(map(fold, own.values()))
    numbered &= all(map(is_number, counts))
    for part in numeric:
        text = as_text(part.columns[name])
        held = {text.stored.get(v, v): n for v, n in text.counts.items() if not means_missing(v)}
        strangers = [value for value in held if fold(value) not in known]
        if numbered and strangers:
            raise InputError(
                f"'{name}' is categories in {texts[0].where} ({listing(sorted(counts), 6)}), but "
                f"{part.where} also has {listing(strangers, 6)}. List those under missing, or "
                f"declare variables.{name}.levels. To use it as a number, multiply it by 1."
            )
        if not numbered:
            raise InputError(
                f"'{name}' is text in {texts[0].where} "
                f"({listing(as_text(texts[0].columns[name]).counts, 4)}) but numbers in "
                f"{part.where} ({listing(text.counts, 4)}). Recode one to match the other or, if "
                f"the text is bands of the number, declare variables.{name}.bands."
            )
        counts.update(held)
    return counts


def one_spelling(
    column: str, counts: Counter[str], fixed: Iterable[str], notes: list[Note]
) -> dict[str, str]:
    spelt = spellings(counts, fixed)
    variants = Counter(map(fold, counts))
    if merged := sorted(spelt[key] for key, n in variants.items() if n > 1):
        notes.append(note("merged_spellings", column=column, levels=merged))
    return spelt


def _check_categorical(name: str, counts: Counter[str], typed: bool) -> None:
    measurements = 0 if typed else sum(bool(_MEASUREMENT.match(value)) for value in counts)
    many = len(counts) > FEW_LEVELS
    if many and (2 * measurements > len(counts) or 2 * len(counts) > counts.total()):
        raise InputError(
            f"'{name}' has {len(counts):,} different values that are not numbers, such as "
            f"{listing(list(counts)[:3])}. Make them plain numbers or, if they are categories, "
            f"declare variables.{name}.levels."
        )
    way_out = "Recode them into fewer."
    limits.check_limit(len(counts), limits.LEVELS, f"'{name}' has", "categories", way_out)


def encode(
    part: HarmonisedTable, covariate: Covariate, variable: Variable, *, fitting: bool
) -> Floats:
    """A number in its own units, or the position of each row's level.

    Unless a model is `fitting` to them, a far value affects only its own row, and may stay.
    """
    name = covariate.name
    column, subject = part.columns[name], part.subject(name)

    def checked(values: Floats) -> Floats:
        check_range(values, variable, part, subject)
        check_codes(values, name, variable, part)
        if fitting and covariate.bands:  # Later checks see only the bands.
            check_absurd(part.by_study(values), name, variable)
        return values

    if covariate.levels is None:
        way_out = f" If they are categories, declare variables.{name}.levels."
        return checked(as_numbers(column, subject, "" if covariate.knots else way_out))
    if covariate.bands is not None and not isinstance(column, Text):
        return _banded(checked(as_numbers(column, subject)), covariate.bands)
    text = as_text(column)
    places, numbers = _places(text, covariate)
    others = [value for value in text.counts if value not in places]
    if unknown := [value for value in others if value not in numbers and not means_missing(value)]:
        raise InputError(
            f"{subject} has {with_rows(text, unknown, 6)}, not among its levels. "
            f"{suggest(unknown[0], covariate.levels)} Recode them, or list them under missing."
        )
    codes = text.spread((places.get(value, np.nan) for value in text.names), np.nan, float)
    if numbers and covariate.bands is not None:
        values = _numbers_among(text, numbers, subject)
        return np.fmax(codes, _banded(checked(values), covariate.bands))
    if covariate.bands is None and variable.has_range:
        behind = (read_number(v if is_number(v) else text.stored.get(v, v)) for v in text.names)
        check_range(text.spread(behind, np.nan, float), variable, part, subject)
    return codes


def _places(text: Text, covariate: Covariate) -> tuple[dict[str, int], set[str]]:
    """The position of each value that names a level; and the other values that go into bands."""
    known = {fold(level): i for i, level in enumerate(covariate.levels or ())}
    places = {v: known[key] for v in text.counts for key in text.keys(v)[::-1] if key in known}
    if covariate.bands is None:
        return places, set()
    codes = [code for code in map(read_number, text.stored.values()) if code is not None]
    # Young and old, coded 1 and 2, are not both under 50.
    cut = any(min(codes) < edge <= max(codes) for edge in covariate.bands if codes)
    labels = text.stored if cut or kind_of(text) == "numbers" else {}
    return places, {v for v in text.counts if v not in places and (is_number(v) or v in labels)}


def behind_bands(part: HarmonisedTable, covariates: Sequence[Covariate]) -> dict[str, Floats]:
    """The numbers that `encode` put into bands; NaN where a row gives only its band's name."""
    numbers = {}
    for covariate in (c for c in covariates if c.bands and c.name in part.columns):
        column, subject = part.columns[covariate.name], part.subject(covariate.name)
        if isinstance(column, Text):
            column = _numbers_among(column, _places(column, covariate)[1], subject)
        numbers[covariate.name] = as_numbers(column, subject)
    return numbers


def _numbers_among(text: Text, values: set[str], subject: str) -> Floats:
    return as_numbers(text.renamed(v if v in values else "" for v in text.names), subject)


def _banded(values: Floats, edges: Sequence[float]) -> Floats:
    lowered = [edge - margin(edge) for edge in edges]
    return np.where(np.isnan(values), np.nan, np.searchsorted(lowered, values, side="right"))
