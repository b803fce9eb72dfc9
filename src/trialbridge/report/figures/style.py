"""What all figures share: colours, type, a layout measured in points, and repeatable SVG."""

import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import Formatter, MaxNLocator, NullLocator

from trialbridge.core import InputError
from trialbridge.core.result import Result
from trialbridge.report.figures.labels import LINE, SIZE, overflow, wrap
from trialbridge.report.figures.labels import text_width as text_width
from trialbridge.report.figures.labels import widest as widest

P = ParamSpec("P")

INK, GREY, RULE, WASH = "#1b1f24", "#6b7280", "#c9ced6", "#f1f3f6"
# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes repeat the message.
BLUE, ORANGE, GREEN, PINK, SKY, AMBER = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00",
)  # fmt: skip
COLOURS = (BLUE, ORANGE, GREEN, PINK, AMBER, SKY, INK)
MARKERS = "os^DvPX<"
WIDTH, ROW = 540.0, 15.0
"""In points: a page's width and a row's height."""
KEY_ROOM = WIDTH - 40
Looks = Mapping[str, dict[str, Any]]
"""Each series' colour and shape, by its label."""

_SETTINGS = {
    "font.size": SIZE,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # Spares a search for each title's place.
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.4,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "lines.solid_capstyle": "butt",
    "svg.fonttype": "none",  # Text stays text, so the browser finds a font for any script.
}


@cache
def _settings() -> Any:
    defaults = mpl.rcParamsDefault
    return {key: defaults[key] for key in defaults if not key.startswith("backend")} | _SETTINGS


# Matplotlib has one set of settings for the whole process, and is not safe in two threads.
_DRAWING = threading.RLock()


@contextmanager
def house_style() -> Iterator[None]:
    """Ours in place of the user's settings, which come back afterwards. Threads take turns."""
    with _DRAWING, mpl.rc_context(_settings()):
        yield


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Draws in the house style, and only from the type of result that `draw` takes first."""
    first, wanted = next(iter(draw.__annotations__.items()))

    @wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> Figure:
        given = args[0] if args else kwargs.get(first)
        alike = isinstance(given, wanted) or getattr(given, "drawn_as", None) is wanted
        if issubclass(wanted, Result) and not alike:
            other = f", but this is a result of {given.job}" if isinstance(given, Result) else ""
            raise InputError(f"The figure '{draw.__name__}' takes a result of {wanted.job}{other}.")
        with house_style():
            return draw(*args, **kwargs)

    return in_style


@contextmanager
def rendering() -> Iterator[None]:
    with house_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def to_svg(figure: Figure, name: str = "figure") -> str:
    """The same bytes every time, with identifiers that differ between figures' `name`s."""
    out = io.StringIO()
    with rendering():
        mpl.rcParams["svg.hashsalt"] = name
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(out, format="svg", metadata=metadata)
    svg = out.getvalue()
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    return svg.replace("<g>", f'<g id="{name}-whole">', 1)  # For a page to print it in pieces.


def series(index: int) -> dict[str, Any]:
    """The colour and shape of a plot's `index`th set of points."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


HOLLOW: dict[str, Any] = {"color": GREY, "marker": "o", "markerfacecolor": "white"}
"""For what the coloured points are compared with."""


class _Figure(Figure):
    stacked: Any = None
    """A forest plot's layout for a narrow screen."""

    def _repr_svg_(self) -> str:
        """Lets a notebook show it without pyplot."""
        return to_svg(self)


class Sheet:
    """A figure in points from its top left, so that rows of text line up with rows of a plot."""

    def __init__(self, height: float, width: float = WIDTH) -> None:
        self.width, self.height = width, height
        self.figure = _Figure(figsize=(width / 72, height / 72))

    def _at(self, x: float, y: float) -> tuple[float, float]:
        return x / self.width, 1 - y / self.height

    def text(
        self, x: float, y: float, text: object, room: float = math.inf, up: float = 0.5, **look: Any
    ) -> None:
        """Centred on `y`, and wrapped to `room`. The share `up` of its `overflow` goes above."""
        lines = wrap(text, room, look.get("weight") == "bold")
        for i, line in enumerate(filter(None, lines)):
            shift = LINE * (i - up * (len(lines) - 1))
            across, down = (shift, 0) if look.get("rotation") else (0, shift)
            self.figure.text(*self._at(x + across, y + down + 0.35 * SIZE), line, **look)

    def line(self, xs: Iterable[float], ys: Iterable[float], **look: Any) -> None:
        x, y = zip(*map(self._at, xs, ys), strict=True)
        self.figure.add_artist(Line2D(x, y, **look))

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        box = (*self._at(left, top + height), width / self.width, height / self.height)
        axes = self.figure.add_axes(box)
        axes.tick_params(length=2.5, width=0.6, color=GREY, labelcolor=INK, labelsize=SIZE - 0.5)
        for axis, ticks in ((axes.xaxis, width / 48), (axes.yaxis, height / 32)):
            axis.set_major_locator(round_ticks(ticks))
            axis.set_major_formatter(_Ticks())
        return axes

    def rows(self, left: float, top: float, width: float, count: float, row: float = ROW) -> Axes:
        """Axes on which y counts rows from the top."""
        axes = self.axes(left, top, width, count * row)
        axes.set_ylim(count - 0.5, -0.5)
        axes.yaxis.set_visible(False)
        axes.spines["left"].set_visible(False)
        return axes

    def key(self, top: float, looks: Looks) -> None:
        """A legend across the sheet; `key_height` says how tall."""
        unjoined: dict[str, Any] = {"linestyle": ""}
        marks = [Line2D([], [], **unjoined | look) for look in looks.values()]
        labels = ["\n".join(wrap(label, KEY_ROOM)) for label in looks]
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": self._at(2, top)}
        self.figure.legend(marks, labels, ncols=_key_columns(looks), **place)


def _key_columns(labels: Collection[str]) -> int:
    widths = [widest([label], KEY_ROOM) + 3 * SIZE for label in labels] or [0]
    return len(widths) if sum(widths) <= WIDTH else int(WIDTH // max(widths))


def key_height(labels: Collection[str]) -> float:
    more = sum(overflow([label], KEY_ROOM) for label in labels)
    return ROW * math.ceil(len(labels) / _key_columns(labels)) + more


def round_ticks(about: float) -> MaxNLocator:
    return MaxNLocator(max(round(about), 3), steps=[1, 2, 5, 10])


class _Ticks(Formatter):
    """Plain numbers, in thousands or millions where all of an axis's ticks allow it."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: Any) -> list[str]:
        largest = max(map(abs, values), default=0)
        unit, suffix = next(
            (unit, suffix)
            for unit, suffix in ((1e6, "M"), (1e3, "k"), (1, ""))
            if unit == 1
            or (largest >= max(unit, 1e4) and not any(value % (unit / 10) for value in values))
        )
        return [
            f"{value / unit:,.10g}{suffix}".replace("-", "−")
            if abs(value) > 1e-13 * largest
            else "0"
            for value in values
        ]


def ratio_axis(axes: Axes, low: float, high: float, name: str = "x") -> None:
    """A logarithmic axis, with a few round ratios as ticks."""
    axes.set(**{f"{name}scale": "log", f"{name}lim": (low, high)})
    axis = axes.xaxis if name == "x" else axes.yaxis
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    choices = [list(round_ticks(5).tick_values(low, high))]
    if high / low > 3:
        steps = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3))
        choices = [[m * 10.0**p for p in powers for m in multiples] for multiples in steps]
        choices += [[10.0**p for p in powers if p % every == 0] for every in (1, 2, 4, 100)]
    inside = ([tick for tick in ticks if low <= tick <= high] for ticks in choices)
    axis.set_ticks(next(ticks for ticks in inside if len(ticks) <= 6))
    axis.set_major_formatter(_Ticks())
    axis.set_minor_locator(NullLocator())


def root_axis(axes: Axes) -> None:
    high = axes.get_xlim()[1]
    axes.set_xscale("function", functions=(_signed_root, _signed_square))
    ticks = [0.0]
    for tick in (m * 10.0**p for p in range(-1, 9) for m in (1, 2, 5)):
        if tick <= high and tick**0.5 - ticks[-1] ** 0.5 > 0.09 * high**0.5:
            ticks.append(tick)
    axes.set_xticks(ticks)
    axes.xaxis.set_major_formatter(_Ticks())


def _signed_root(x: Any) -> Any:
    return np.sign(x) * np.sqrt(np.abs(x))


def _signed_square(x: Any) -> Any:
    return x * np.abs(x)
