"""What the results of both jobs share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from trialbridge.core.notes import Note
from trialbridge.core.stored import Stored
from trialbridge.core.text import bullets, printable

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result:
    job: ClassVar[str] = "either job"
    has_target: ClassVar[bool] = False

    options: Any
    tables: dict[str, "DataFrame"]
    """Aggregates only. Each is an attribute too."""
    coded_notes: tuple[Note, ...]
    inputs: dict[str, str] = field(default_factory=dict)
    """Each input file's SHA-256."""
    plan: dict[str, Any] | None = None
    revealing: tuple[str, ...] = ()
    """The variables that a few patients dominate, in words. `save` refuses if there are any."""

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        """The notes that bear on the headline answer."""
        return tuple(dict.fromkeys(str(n) for n in self.coded_notes if n.severity == "doubt"))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each note, the doubts first."""
        return tuple(dict.fromkeys([*self.doubts, *map(str, self.coded_notes)]))

    def stored(self) -> dict[str, Stored]:
        """The files that `save` writes beside the report, by path."""
        return {}

    def headlines(self) -> list[str]:
        raise NotImplementedError

    def __repr__(self) -> str:
        notes = ["", "Notes", bullets(self.notes)] if self.notes else []
        return "\n".join([*map(printable, self.headlines()), *notes])

    def __getattr__(self, name: str) -> "DataFrame":
        if name not in vars(self).get("tables", ()):
            raise AttributeError(f"A result of {self.job} has no '{name}'.")
        return self.tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]


def verdict(effect: Any, null: float, control: str, better: str | None) -> str:
    """What a row of effects means; empty if that turns on which direction of it is `better`."""
    if effect.ci_low <= null <= effect.ci_high:
        return "The data are compatible with no effect."
    helps = (effect.estimate > null) == (better == "higher")
    return f"This favours {effect.treatment if helps else control}." if better else ""
