"""What the results of both jobs share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from trialbridge.core.errors import count
from trialbridge.core.first_screen import FirstScreen, gravest_first
from trialbridge.core.notes import Names, Note
from trialbridge.core.stored import Stored
from trialbridge.core.text import bullets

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

    @property
    def names(self) -> Names:
        """How its notes name columns and methods."""
        return Names(self.options.term_label)

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        """The notes that bear on the headline answer, the gravest first."""
        return tuple(dict.fromkeys(n.sentence(self.names) for n in gravest_first(self.coded_notes)))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each note, the doubts first."""
        every = (one.sentence(self.names) for one in self.coded_notes)
        return tuple(dict.fromkeys([*self.doubts, *every]))

    @property
    def first_screen(self) -> FirstScreen:
        """What its report and its printed form open with."""
        raise NotImplementedError

    def stored(self) -> dict[str, Stored]:
        """The files that `save` writes beside the report, by path."""
        return {}

    def __repr__(self) -> str:
        screen = self.first_screen
        lines = screen.lines()
        if read := [one.sentence(self.names) for one in self.coded_notes if one.is_about_files]:
            lines += ["", "How the data were read", bullets(dict.fromkeys(read))]
        if self.notes:
            held = f", which hold {screen.unshown}" if screen.unshown else ""
            total = count(len(self.notes), "note")
            lines += ["", f"See the report, or result.notes, for {total}{held}."]
        return "\n".join(lines)

    def __getattr__(self, name: str) -> "DataFrame":
        if name not in vars(self).get("tables", ()):
            raise AttributeError(f"A result of {self.job} has no '{name}'.")
        return self.tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]
