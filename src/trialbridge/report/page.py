"""A report as plain blocks, which its HTML and Word files both show."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from trialbridge.core.first_screen import FirstScreen, Named
from trialbridge.data.options import Options

if TYPE_CHECKING:
    from trialbridge.report.figures.sheet import Sheet

ALL_DOUBTS = "The doubts in full"
PAGE_WIDTH = 110
"""In characters of a table."""
MOST_LINES = 100
"""A longer table is left to a CSV file."""


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    stubs: int = 1
    """How many columns name the row."""
    words: int = 0
    """How many of the last columns hold words and not numbers."""
    grouped: bool = False
    """Whether the first stub goes on a line of its own above its rows."""
    folded: bool = False
    """Whether it is closed on screen until asked for, as any long table is."""

    @property
    def length(self) -> int:
        """In lines, with its continuations."""
        return len(self.rows) * len(self.parts)

    @cached_property
    def parts(self) -> list["TableSection"]:
        """A table too wide for the page continues below, under the same stubs."""
        first, stubs = int(self.grouped), self.stubs
        lines: list[str | list[str]] = []
        above: Sequence[str] = ()
        for row in self.rows:
            same = [list(row[: j + 1]) == list(above[: j + 1]) for j in range(stubs)]
            if self.grouped and not same[0]:
                lines.append(row[0])
            lines.append([*("" if same[j] else row[j] for j in range(first, stubs)), *row[stubs:]])
            above = row
        header, stubs = list(self.header[first:]), stubs - first
        widths = [
            2 + max(_header_width(name), *(len(row[j]) for row in self.rows))
            for j, name in enumerate(header, first)
        ]
        room = PAGE_WIDTH - sum(min(width, 26) for width in widths[:stubs])
        size = count = len(header) - stubs
        while size > 1 and not self.words and sum(sorted(widths[stubs:])[-size:]) > room:
            size -= 1
        size = math.ceil(count / math.ceil(count / size))

        def cut(cells: Any, start: int) -> Any:
            return cells if isinstance(cells, str) else cells[:stubs] + cells[start : start + size]

        def filled(start: int) -> list[Any]:
            """A continuation leaves out the rows that have nothing in it."""
            own = [cut(line, start) for line in lines]
            return [r for r in own if start == stubs or isinstance(r, str) or any(r[stubs:])]

        starts = range(stubs, len(header), size)
        return [TableSection(cut(header, start), filled(start), stubs) for start in starts]


def _header_width(name: str) -> int:
    """It wraps between words, to about six lines, and within a word that is very long."""
    return min(max(*map(len, re.split("[ -]", name)), len(name) // 6), 24)


class TableSection(NamedTuple):
    header: list[str]
    lines: list[str | list[str]]
    """Rows of cells, and groups' names. A stub that repeats the one above it is blank."""
    stubs: int


@dataclass(frozen=True)
class Plot:
    draw: "Callable[[Any], Sheet]"
    """Its name is also the file's, and that of a function of `tb.plot`."""
    caption: str
    note: str = ""


@dataclass(frozen=True)
class Items:
    items: Sequence[str | Named]
    """Sentences, each perhaps after a name in bold."""
    numbered: bool = False


@dataclass(frozen=True)
class Heading:
    text: str


Block: TypeAlias = str | Table | Plot | Items | Heading


class Box(NamedTuple):
    """A part of the first screen."""

    look: str
    """`estimand`, `answer` or `doubts`."""
    title: str
    blocks: Sequence[Block]
    small_print: str = ""


@dataclass(frozen=True)
class Report:
    title: str
    options: Options
    screen: FirstScreen
    sections: dict[str, list[Block]]
    """They must include `ALL_DOUBTS` if there are any."""
    attachments: dict[str, str] = field(default_factory=dict)
    """Further pages, by file name."""

    @property
    def heading(self) -> str:
        return self.options.title or self.title

    @property
    def opening(self) -> list[Box]:
        """The first screen, in both formats."""
        screen, doubts = self.screen, self.screen.doubts
        more = f", and {screen.unshown}" if screen.unshown else ""
        further = f"“{ALL_DOUBTS}” gives the details{more}." if doubts else ""
        trust: list[Block] = [screen.trust, *([Items(doubts)] if doubts else [])]
        return [
            Box("estimand", "Question", [Items(screen.estimand)]),
            Box("answer", "Answer", _paragraphs(screen.answers), screen.aside),
            Box("doubts", "How far to trust it", trust, f"{further} {screen.assumption}".strip()),
        ]

    @property
    def blocks(self) -> list[Block]:
        parts = [*(box.blocks for box in self.opening), *self.sections.values()]
        return [block for blocks in parts for block in blocks]

    @property
    def plots(self) -> list[Plot]:
        return [block for block in self.blocks if isinstance(block, Plot)]

    def number(self, block: Table | Plot) -> int:
        """As in "Table 3". Tables and figures are counted apart."""
        alike = (other for other in self.blocks if type(other) is type(block))
        return next(n for n, other in enumerate(alike, 1) if other is block)

    def file_of(self, table: Table) -> str:
        """Where a table is, if it is too long to show."""
        return f"tables/table_{self.number(table)}.csv" if table.length > MOST_LINES else ""


def _paragraphs(parts: Sequence[str | Named]) -> list[Block]:
    """Named lines that follow one another make a list."""
    blocks: list[Block] = []
    for plain, run in groupby(parts, lambda part: isinstance(part, str)):
        own = list(run)
        blocks += map(str, own) if plain else [Items(own)]
    return blocks


def sections(parts: dict[str, Iterable[Block]]) -> dict[str, list[Block]]:
    """Without the tables that have no rows, and the sections that are then empty."""
    kept = {
        title: [block for block in blocks if not isinstance(block, Table) or block.rows]
        for title, blocks in parts.items()
    }
    return {title: blocks for title, blocks in kept.items() if blocks}


def other_notes(notes: Sequence[str], doubts: Sequence[str]) -> list[Block]:
    rest = [note for note in notes if note not in doubts]
    return [Items(rest)] if rest else []
