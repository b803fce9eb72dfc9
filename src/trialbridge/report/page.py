"""A report as sections of plain blocks, and its HTML. All text is escaped, in one place."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from trialbridge import __version__
from trialbridge.data.options import Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE_WIDTH = 110
"""In characters of a table."""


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
    """Whether it is closed on screen until asked for, as any very long table is."""

    @property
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
            2 + max(*map(len, re.split("[ -]", name)), *(len(row[j]) for row in self.rows))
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


class TableSection(NamedTuple):
    header: list[str]
    lines: list[str | list[str]]
    """Rows of cells, and groups' names. A stub that repeats the one above it is blank."""
    stubs: int


@dataclass(frozen=True)
class Plot:
    draw: "Callable[[Any], Figure]"
    """A function of `tb.plot`, whose name is also the file's."""
    caption: str
    note: str = ""


@dataclass(frozen=True)
class Items:
    items: Sequence[str | tuple[str, str]]
    """Sentences, each perhaps after a name in bold."""
    numbered: bool = False


@dataclass(frozen=True)
class Heading:
    text: str


Block: TypeAlias = str | Table | Plot | Items | Heading


@dataclass(frozen=True)
class Report:
    title: str
    options: Options
    answers: Sequence[str]
    doubts: Sequence[str]
    sections: dict[str, list[Block]]
    premise: str = ""
    """What the answers assume, said under them."""
    attachments: dict[str, str] = field(default_factory=dict)
    """Further pages, by file name."""

    @property
    def plots(self) -> list[Plot]:
        return [b for blocks in self.sections.values() for b in blocks if isinstance(b, Plot)]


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


@cache
def templates() -> Environment:
    environment = Environment(
        loader=ChoiceLoader(
            [PackageLoader("trialbridge.report"), PackageLoader("trialbridge.outcomes", "scripts")]
        ),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["height"] = lambda svg: float(svg.split('height="', 1)[1].split("pt", 1)[0])
    environment.globals["version"] = __version__
    return environment


def to_html(report: Report, svgs: dict[str, str]) -> str:
    return templates().get_template("report.html").render(report=report, svgs=svgs)
