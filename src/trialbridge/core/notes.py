"""Notes: what was left out, assumed or doubted. `notes.toml` words them."""

import string
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal

from trialbridge.core.errors import count, listing, series
from trialbridge.core.stored import Record
from trialbridge.core.text import formatted, interval, significant

if TYPE_CHECKING:
    from jinja2 import Environment, Template

LIFT_MIN_CELL = "If only those who may see the rows will see the results, set min_cell = 1."


@dataclass(frozen=True)
class Names:
    """A reader's words for columns or terms, and for methods. By default, their own names."""

    term: Callable[[str], str] = str
    method: Callable[[str], str] = str


def _worded(names: Iterable[str], label: Callable[[str], str], most: int = 12) -> str:
    """Only a name that has no label is quoted."""
    labels = {name: label(name) for name in names}
    return series((f"'{name}'" if own == name else own for name, own in labels.items()), most)


class Note(Record):
    code: str
    severity: Literal["doubt", "remark"] = "remark"
    """A doubt bears on the headline answer."""
    studies: list[str] = []
    treatment: str | None = None
    """The one that it is about, where there are several."""
    values: dict[str, Any] = {}

    @property
    def is_about_files(self) -> bool:
        """Whether it is in the first part of `notes.toml`: how the data were read."""
        return self.code in takewhile("stored_sentence".__ne__, _sentences())

    def __str__(self) -> str:
        return self.sentence(Names())

    def sentence(self, names: Names) -> str:
        subject = f"{'Studies' if len(self.studies) > 1 else 'Study'} {listing(self.studies)}"
        values = self.values | {"studies": self.studies, "Study": subject}
        sentence = render(_sentences()[self.code], values, names)
        return sentence if self.treatment is None else f"For '{self.treatment}': {sentence}"


def note(code: str, studies: Iterable[str] = (), *, doubt: bool = False, **values: Any) -> Note:
    severity: Any = "doubt" if doubt else "remark"
    return Note(code=code, severity=severity, studies=list(studies), values=values)


def distinct(notes: Iterable[Note]) -> tuple[Note, ...]:
    return tuple({repr(one): one for one in notes}.values())


def merge_studies(notes: Iterable[Note]) -> list[Note]:
    """What several studies say alike is said once."""
    groups: dict[str, list[Note]] = {}
    for one in notes:
        groups.setdefault(repr((one.code, one.values, not one.studies)), []).append(one)
    return [
        group[0].model_copy(update={"studies": [name for one in group for name in one.studies]})
        for group in groups.values()
    ]


def from_sentences(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A stored file's fields, from a format that held notes as sentences."""
    study, notes = fields.get("study"), []
    for sentence in fields.get("notes", []):
        words = sentence.removeprefix(f"Study '{study}': ")
        notes.append(
            note("stored_sentence", [] if words == sentence else [str(study)], sentence=words)
        )
    return {**fields, "notes": notes}


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return formatted(value, format_spec)


_fill = _Formatter().format


def _among(details: Mapping[str, Sequence[Any]], form: str, last: Any = None) -> str:
    """`'A' (12%), 'B' (9%) and 3 more`. `last` words each detail's last part."""
    if last:
        details = {name: [*detail[:-1], last(detail[-1])] for name, detail in details.items()}
    return series((f"'{name}' ({_fill(form, *detail)})" for name, detail in details.items()), 6)


def _by_arm(shares: Mapping[str, Sequence[Any]]) -> str:
    """From each study's shares and arms, which take turns."""
    arms = {
        study: [
            ", ".join(
                _fill("{:.1%} with {}", *arm) for arm in zip(own[::2], own[1::2], strict=True)
            )
        ]
        for study, own in shares.items()
    }
    return _among(arms, "{}")


def _ranked(values: Mapping[str, float], form: str) -> str:
    worst_first = sorted(values, key=lambda name: -round(values[name], 6))
    return _among({name: [formatted(values[name], form)] for name in worst_first}, "{}")


def _largest(values: Any) -> float:
    """Of the numbers anywhere in these lists and mappings."""
    if isinstance(values, Mapping | list):
        return max(map(_largest, values.values() if isinstance(values, Mapping) else values))
    return 0.0 if isinstance(values, str) else float(values)


def render(wording: str, values: Mapping[str, Any], names: Names) -> str:
    """One of the package's own templates, never a user's text."""
    return (
        _template(wording)
        .render(
            values,
            Label=names.term,
            Terms=lambda terms, most=12: _worded(terms, names.term, most),
            Methods=lambda methods: _worded(methods, names.method),
        )
        .strip()
    )


@cache
def _sentences() -> dict[str, str]:
    return tomllib.loads(files("trialbridge.core").joinpath("notes.toml").read_text("utf-8"))


@cache
def _template(wording: str) -> "Template":
    return _environment().from_string(" ".join(wording.split()))


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, StrictUndefined

    environment = Environment(undefined=StrictUndefined)
    environment.filters |= {
        "among": _among,
        "by_arm": _by_arm,
        "count": count,
        "formatted": lambda rows, form: [_fill(form, *row) for row in rows],
        "interval": lambda limits: interval(*limits),
        "largest": _largest,
        "listing": listing,
        "ranked": _ranked,
        "series": series,
        "show": formatted,
        "significant": significant,
    }
    environment.globals |= {
        "ANOTHER_TRIP": "Another trip is needed: run validate at every site on these models, then "
        "pool again with the",
        "LIFT_MIN_CELL": LIFT_MIN_CELL,
        "MOMENTS": lambda *one: _fill("mean {1:.3g} and SD {2:.3g} in {0}", *one),
    }
    return environment
