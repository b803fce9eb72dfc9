"""The files' labels and units, as far as they are still true of what is analysed."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from trialbridge.core import Bools, Ints, Note, note
from trialbridge.data.labels import fold
from trialbridge.data.options import Options
from trialbridge.data.read.captions import from_caption, is_unit, unit_key
from trialbridge.data.read.columns import as_text
from trialbridge.data.read.numerals import means_missing
from trialbridge.data.read.tables import InputTable
from trialbridge.data.sources import ColumnKeys
from trialbridge.data.wording import Wording

# In ADaM's long tables, these columns mean what each row's PARAM and AVISIT say.
_OF_PARAMETER = {
    "aval": "{parameter}{visit}",
    "avalc": "{parameter}{visit}",
    "base": "{parameter}, baseline",
    "chg": "{parameter}{visit}, change from baseline",
    "pchg": "{parameter}{visit}, change from baseline",
    "cnsr": "{parameter}",
}
# A report says what an event is, so a label that is about censoring would turn it round.
_GENERIC = re.compile(
    r"(analysis|baseline) value( \(c\))?|(percent )?change from baseline|cens[ou]r.*|cnsr"
)

Captions = Mapping[str, Wording]


def describing(names: Iterable[str]) -> list[str]:
    """The columns in which ADaM says what these are."""
    keys = set(map(fold, names))
    return [
        *(["PARAM", "AVISIT", "AVALU"] if keys & _OF_PARAMETER.keys() else []),
        *(["AGEU"] if "age" in keys else []),
    ]


def caption_of(table: InputTable, name: str, in_file: str, rows: Ints | Bools | slice) -> Wording:
    """Of some rows of a column, which the file calls `in_file`."""

    def shared(column: str) -> str:
        counts = as_text(table.columns[column][rows]).counts if column in table.columns else {}
        values = {fold(value): value for value in sorted(counts) if not means_missing(value)}
        return values.popitem()[1] if len(values) == 1 else ""

    own, key = table.captions.get(name, Wording()), fold(in_file)
    if key in _OF_PARAMETER and (parameter := shared("PARAM")):
        own, visit = from_caption(parameter, shared("AVALU")), shared("AVISIT")
        words = _OF_PARAMETER[key].format(parameter=own.label, visit=visit and f", {visit}")
        return from_caption(own.label and words, "%" if key == "pchg" else own.unit)
    words = "" if _GENERIC.fullmatch(fold(own.label or "")) else own.label or ""
    return from_caption(words, own.unit or (fold(shared("AGEU")) if key == "age" else None))


def after_keys(caption: Wording, name: str, keys: ColumnKeys) -> Wording:
    """A recode may give a column any meaning, and a factor gives it another unit."""
    recode = keys.recode.get(name, {})
    if any(fold(old) != fold(new) for new, olds in recode.items() for old in olds):
        return Wording()
    if name not in keys.multiply:
        return caption
    words = caption.label or ""
    may_name_unit = re.search(r"[(\[/%]|\b(in|per)\b", fold(words)) or any(
        map(is_unit, re.split(r"[\s,_]+", words))
    )
    return Wording(label=None if may_name_unit or keys.multiply[name] < 0 else caption.label)


def as_change(caption: Wording) -> Wording:
    """Of an outcome from which its baseline is taken."""
    return from_caption(caption.label and f"{caption.label}, change from baseline", caption.unit)


def agreed(
    tables: Sequence[tuple[str, Captions]], options: Options, notes: list[Note]
) -> dict[str, Wording]:
    """For each column, what no table contradicts."""
    found = {}
    for name in options.measured:
        captions = [(where, own[name]) for where, own in tables if name in own]
        units = [(where, one.unit) for where, one in captions if one.unit]
        if name == options.outcome and not options.outcome_type.is_number:
            units = []
        unit = common_unit([unit for _, unit in units])
        if is_unit(planned := options.variable(name).unit or ""):
            units.append(("the plan", planned))
        if units and not common_unit([unit for _, unit in units]):
            first = {unit_key(unit): [unit, where] for where, unit in reversed(units)}
            notes.append(
                note("units_disagree", doubt=True, column=name, units=sorted(first.values()))
            )
        words = common_label([one.label for _, one in captions if one.label])
        found[name] = Wording(label=words, unit=unit)
    if options.time and found[options.time].label == found[options.outcome].label:
        found[options.time] = Wording(unit=found[options.time].unit)
    return found


def common_unit(units: Sequence[str]) -> str | None:
    """Its commonest spelling, if all are one unit."""
    return (
        Counter(sorted(units)).most_common()[0][0] if len(set(map(unit_key, units))) == 1 else None
    )


def common_label(labels: Sequence[str]) -> str | None:
    """The shortest, if the others only add to it, as `Age at entry` does to `Age`."""
    shortest = min(sorted(labels), key=len, default="")
    start = re.compile(re.escape(shortest.casefold()) + r"($|[ ,])")
    return shortest if labels and all(start.match(one.casefold()) for one in labels) else None
