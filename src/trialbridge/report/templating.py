"""The templates, which escape all text, and the HTML page that they make of a report."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from trialbridge import __version__
from trialbridge.core import printable
from trialbridge.report.page import Report

FOLDED_LINES = 45
"""A longer table is closed on screen."""
LONGEST_FIGURE = 2500
"""In points. A longer figure is closed on screen, and on paper is left to its file."""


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
        optimized=False,  # Each is compiled for one use, and has few constants to fold.
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.globals["version"] = __version__
    return environment


def legible(value: Any) -> Any:
    """Text with visible control characters: XML cannot hold them, and some reverse text."""
    if not isinstance(value, str) or hasattr(value, "__html__") or value.isprintable():
        return value
    return printable(re.sub(r"[\t\n\r]+", " ", value))


@cache
def report_templates() -> Environment:
    return templates().overlay(finalize=legible)


class Drawing(NamedTuple):
    """A figure, ready for the page."""

    svg: str
    pieces: Sequence[tuple[int, int]] = ((0, 0),)
    """The top and bottom, in points, of what goes on each printed page."""
    stacked: Any = None
    """The layout of a forest plot for a narrow screen."""

    @property
    def too_long(self) -> bool:
        return self.pieces[-1][1] > LONGEST_FIGURE


def to_html(report: Report, drawings: dict[str, Drawing]) -> str:
    template = report_templates().get_template("report.html")
    return template.render(report=report, drawings=drawings, folded_lines=FOLDED_LINES)
