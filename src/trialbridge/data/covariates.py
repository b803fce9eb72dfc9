"""Deciding how each covariate is encoded, and encoding a table's column to match."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import InputError, count, listing, suggest
from trialbridge.data import limits
from trialbridge.data.checks import missing_code_note
from trialbridge.data.columns import Column, Text, as_text
from trialbridge.data.encoding import Covariate
from trialbridge.data.harmonise import Part
from trialbridge.data.labels import fold, label, spellings
from trialbridge.data.numerals import as_numbers, is_number, kind_of, means_missing
from trialbridge.data.options import Variable
from trialbridge.data.plausibility import check_range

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


def inferred(name: str, parts: Sequence[Part], notes: list[str]) -> Covariate:
    """An undeclared covariate: categories if it is text, and otherwise a number."""
    holding = [(part, kind_of(part.columns[name])) for part in parts if name in part.columns]
    texts = [part for part, kind in holding if kind == "text"]
    if not texts:
        return Covariate(name=name)
    if numeric := [part for part, kind in holding if kind == "numbers"]:
        words, numbers = (as_text(part.columns[name]).counts for part in (texts[0], numeric[0]))
        raise InputError(
            f"'{name}' is text in {texts[0].where} ({listing(words, 4)}) but numbers in "
            f"{numeric[0].where} ({listing(numbers, 4)}). Recode one to match the other or, if the "
            f"text is bands of the number, declare variables.{name}.bands."
        )
    counts: Counter[str] = Counter()
    for part, _ in holding:
        counts.update(as_text(part.columns[name]).counts)
    _check_categorical(name, counts)
    levels = one_spelling(name, counts, (), notes)
    if doubtful := [level for level in levels.values() if means_missing(level)]:
        notes.append(
            f"In '{name}', {listing(doubtful)} is kept as a category. If it means a missing value, "
            "list it under missing, or declare the other levels."
        )
    return Covariate(name=name, levels=[levels[key] for key in sorted(levels)])


def one_spelling(
    column: str, counts: Counter[str], fixed: Iterable[str], notes: list[str]
) -> dict[str, str]:
    spelt = spellings(counts, fixed)
    variants = Counter(map(fold, counts))
    if merged := sorted(spelt[key] for key, n in variants.items() if n > 1):
        notes.append(f"In '{column}', other spellings of {listing(merged)} are taken as the same.")
    return spelt


def _check_categorical(name: str, counts: Counter[str]) -> None:
    measurements = sum(bool(_MEASUREMENT.match(value)) for value in counts)
    many = len(counts) > FEW_LEVELS
    if many and (2 * measurements > len(counts) or 2 * len(counts) > counts.total()):
        raise InputError(
            f"'{name}' has {len(counts):,} different values that are not numbers, such as "
            f"{listing(list(counts)[:3])}. Make them plain numbers or, if they are categories, "
            f"declare variables.{name}.levels."
        )
    way_out = "Recode them into fewer."
    limits.check_limit(len(counts), limits.LEVELS, f"'{name}' has", "categories", way_out)


def encode(part: Part, covariate: Covariate, variable: Variable, notes: list[str]) -> Floats:
    """A number in its own units, or the position of each row's level."""
    name = covariate.name
    column, subject = part.columns[name], part.subject(name)
    if covariate.levels is None:
        way_out = f" If they are categories, declare variables.{name}.levels."
        values = as_numbers(column, subject, "" if covariate.knots else way_out)
        check_range(values, variable, subject)
        return values
    if covariate.bands is not None and not isinstance(column, Text):
        return _banded(as_numbers(column, subject), covariate, variable, part, notes)
    text = as_text(column)
    known = {fold(level): i for i, level in enumerate(covariate.levels)}
    places = {
        value: next((known[key] for key in text.keys(value) if key in known), np.nan)
        for value in text.counts
    }
    others = [value for value, place in places.items() if np.isnan(place)]
    numbers = {value for value in others if covariate.bands is not None and is_number(value)}
    if unknown := [value for value in others if value not in numbers and not means_missing(value)]:
        raise InputError(
            f"{subject} has {listing(unknown, 6)} "
            f"({count(sum(text.counts[value] for value in unknown), 'row')}), not among its "
            f"levels. {suggest(unknown[0], covariate.levels)} "
            "Recode them, or list them under missing."
        )
    codes = text.spread((places.get(value, np.nan) for value in text.names), np.nan, float)
    if numbers and covariate.bands is not None:
        values = _numbers_among(text, subject)
        return np.fmax(codes, _banded(values, covariate, variable, part, notes))
    return codes


def behind_bands(part: Part, covariates: Sequence[Covariate]) -> dict[str, Floats]:
    """The numbers that `encode` put into bands; NaN where a row gives only its band's name."""
    numbers = {}
    for name in (c.name for c in covariates if c.bands and c.name in part.columns):
        column = part.columns[name]
        is_text = isinstance(column, Text)
        numbers[name] = (_numbers_among if is_text else as_numbers)(column, part.subject(name))
    return numbers


def _numbers_among(column: Column, subject: str) -> Floats:
    text = as_text(column)
    return as_numbers(text.renamed(v if is_number(v) else "" for v in text.names), subject)


def _banded(
    values: Floats, covariate: Covariate, variable: Variable, part: Part, notes: list[str]
) -> Floats:
    check_range(values, variable, part.subject(covariate.name))
    if len(observed := values[~np.isnan(values)]):
        notes += missing_code_note(covariate.name, {part.where: observed})
    edges = np.array(covariate.bands)
    # A unit factor must not round a value on an edge into the band below.
    lowered = edges - np.abs(edges) * 1e-12
    return np.where(np.isnan(values), np.nan, np.searchsorted(lowered, values, side="right"))
