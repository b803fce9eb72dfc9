"""What a reader meets first, on the page and in the terminal. `doubts.toml` words the doubts."""

import tomllib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from trialbridge.core.errors import count, series
from trialbridge.core.notes import Names, Note, render
from trialbridge.core.text import wrapped

MOST_CONCERNS = 3
LONGEST_LIST = 60
"""In characters. Longer lists of names are only counted."""
TRUST = {
    "grave": "Do not rely on this answer alone: the truth could be quite different",
    "serious": "Use this answer with caution: it is less certain than it looks",
    "mild": "The checks found no fault in this answer, but the evidence behind it is limited",
    None: "The checks found no problem with this answer",
}
"""By the gravity of the gravest doubt."""
Named = tuple[str, str]
"""A few words in bold, and the text that follows them."""


class Concern(NamedTuple):
    """One or more doubts, in plain words."""

    gravity: str
    finding: str
    meaning: str
    action: str


@dataclass(frozen=True)
class FirstScreen:
    estimand: Sequence[Named]
    answers: Sequence[str | Named]
    """Paragraphs, and the lines of a list."""
    concerns: Sequence[Concern]
    """All of them, the gravest first."""
    assumption: str = ""
    """What the answer rests on that no check can test, as a sentence."""
    aside: str = ""
    """Small print under the answers."""
    warned: Sequence[str] = ()
    """The gravities of what the answers themselves say is bad."""

    @property
    def trust(self) -> str:
        listed = {None, *(one.gravity for one in self.concerns)}
        gravest = next(gravity for gravity in TRUST if gravity in {*listed, *self.warned})
        why = "" if gravest in listed else " The answer above says why."
        return f"{TRUST[gravest]}.{why}"

    @property
    def doubts(self) -> list[Named]:
        shown = self.concerns[:MOST_CONCERNS]
        return [(one.finding, f"{one.meaning} {one.action}") for one in shown]

    @property
    def unshown(self) -> str:
        """`2 more doubts`; empty if there are none."""
        rest = len(self.concerns) - MOST_CONCERNS
        return count(rest, "more doubt") if rest > 0 else ""

    def lines(self) -> list[str]:
        """For a terminal."""
        return [
            *(wrapped(text, f"{name + ':':<12}") for name, text in self.estimand),
            "",
            *(wrapped(a) if isinstance(a, str) else _item(a) for a in self.answers),
            *([wrapped(self.aside)] if self.aside else []),
            "",
            wrapped(self.trust),
            *(_item(doubt) for doubt in self.doubts),
            *([wrapped(self.assumption)] if self.assumption else []),
        ]


def few(names: Sequence[str], noun: str) -> str:
    words = series(names)
    return words if len(words) <= LONGEST_LIST or len(names) == 1 else count(len(names), noun)


def _item(item: Named) -> str:
    return wrapped(f"{item[0]}. {item[1]}", "- ")


@cache
def catalogue() -> dict[str, dict[str, str]]:
    return tomllib.loads(files("trialbridge.core").joinpath("doubts.toml").read_text("utf-8"))


def gravest_first(notes: Iterable[Note]) -> list[Note]:
    """The doubts among them. Those that the catalogue lacks come just before the mild ones."""
    ranks = {code: rank for rank, code in enumerate(catalogue())}
    mild = sum(entry["gravity"] != "mild" for entry in catalogue().values())
    doubts = (one for one in notes if one.severity == "doubt")
    return sorted(doubts, key=lambda one: ranks.get(one.code, mild - 0.5))


def concerns(notes: Iterable[Note], names: Names, treatments: int = 0) -> list[Concern]:
    """One for each topic. It names its treatments, unless it is about all of the `treatments`."""
    by_code: dict[str, list[Note]] = defaultdict(list)
    for one in gravest_first(notes):
        by_code[one.code].append(one)
    by_topic: dict[str, Concern] = {}
    for code, alike in by_code.items():
        if (entry := catalogue().get(code)) and entry["topic"] not in by_topic:
            by_topic[entry["topic"]] = _concern(entry, alike, names, treatments)
    return list(by_topic.values())


def _concern(entry: dict[str, str], alike: list[Note], names: Names, treatments: int) -> Concern:
    values: dict[str, Any] = {key: [one.values[key] for one in alike] for key in alike[0].values}
    values["studies"] = list(dict.fromkeys(study for one in alike for study in one.studies))
    meaning, action = (render(entry[part], values, names) for part in ("meaning", "action"))
    about = dict.fromkeys(one.treatment for one in alike if one.treatment)
    which = f" (for {series(about, 3)})" if about and len(about) != treatments else ""
    return Concern(entry["gravity"], entry["finding"] + which, meaning, action)
