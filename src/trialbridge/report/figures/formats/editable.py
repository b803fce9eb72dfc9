"""Matplotlib's figures, which users can change and save. A report needs none of this, and is
several times as quick without it."""

import io
import re
import threading
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from trialbridge.report.figures import axes as ours
from trialbridge.report.figures.labels import text_width, wrap
from trialbridge.report.figures.marks import Line
from trialbridge.report.figures.sheet import KEY_ROOM, Sheet
from trialbridge.report.figures.style import FONTS, GREY, INK, SIZE, WIDTH

_SETTINGS = {
    "font.size": SIZE,
    "font.sans-serif": list(FONTS),
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": ours.THIN,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # Spares a search for each title's place.
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.4,
    "lines.linewidth": Line.linewidth,
    "lines.markersize": Line.markersize,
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
    with _DRAWING, mpl.rc_context(_settings()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@house_style()
def figure_svg(figure: Figure, name: str = "figure") -> str:
    """The same bytes every time, with identifiers that differ between figures' `name`s."""
    out = io.StringIO()
    mpl.rcParams["svg.hashsalt"] = name
    figure.savefig(out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    svg = out.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])


class _Figure(Figure):
    def _repr_svg_(self) -> str:
        """Lets a notebook show it without pyplot."""
        return figure_svg(self)


@house_style()
def to_figure(sheet: Sheet) -> Figure:
    """Each plot becomes axes in the data's own units."""
    figure = _Figure(figsize=(WIDTH / 72, sheet.height / 72))

    def at(x: Any, y: Any) -> tuple[Any, Any]:
        return x / WIDTH, 1 - y / sheet.height

    for plot in sheet.plots:
        left, top, width, height = plot.box
        box = (*at(left, top + height), width / WIDTH, height / sheet.height)
        _fill(figure.add_axes(box, facecolor="none"), plot)
    for line in sheet.lines:
        figure.add_artist(Line2D(*at(line.x, line.y), **_look(line)))
    for text in sheet.texts:
        words = _from_the_left(text.text)
        figure.text(*at(text.x, text.y), words, rotation_mode="anchor", **_look(text))
    for key in sheet.keys:
        figure.legend(
            [Line2D([], [], **look) for look in key.looks.values()],
            ["\n".join(map(_from_the_left, wrap(name, KEY_ROOM))) for name in key.looks],
            ncols=key.columns,
            loc="upper left",
            bbox_to_anchor=at(key.left, key.top),
        )
    return figure


def _from_the_left(line: str) -> str:
    """Matplotlib takes a line's direction from its first letter. With names in Arabic or Hebrew,
    "A against B" would appear as "B against A"."""
    leftwards = any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in line)
    return f"\N{LEFT-TO-RIGHT MARK}{line}" if leftwards else line


def _look(mark: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(mark).items() if key not in ("x", "y", "text")}


def _fill(axes: Any, plot: ours.Axes) -> None:
    sizes = {"length": ours.TICK, "width": ours.THIN, "labelsize": ours.TICK_SIZE}
    axes.tick_params(color=GREY, labelcolor=INK, **sizes)
    for name, side, own in (("x", "bottom", plot.x), ("y", "left", plot.y)):
        axis, set_scale = getattr(axes, f"{name}axis"), getattr(axes, f"set_{name}scale")
        if own.scale == "root":
            set_scale("function", functions=(ours.signed_root, _signed_square))
        else:
            set_scale(own.scale)
        axes.set(**{f"{name}lim": own.limits})
        axis.set_major_locator(ticker.MaxNLocator(own.intervals, steps=[1, 2, 5, 10]))
        axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_formatter(_Plain())
        if own.chosen:
            axis.set_ticks(own.chosen, own.names)
        axis.set_visible(own.ticked)
        axes.spines[side].set_visible(own.ruled)
    spanning = {"": axes.transData, "x": axes.get_yaxis_transform()}
    spanning["y"] = axes.get_xaxis_transform()
    for mark, spans in plot.marks:
        if isinstance(mark, Line):
            axes.plot(mark.x, mark.y, transform=spanning[spans], **_look(mark))
        else:
            axes.fill(mark.x, mark.y, linewidth=0, **_look(mark))


def _signed_square(x: Any) -> Any:
    return x * np.abs(x)


class _Plain(ticker.Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return ours.tick_labels([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        return ours.tick_labels(values)


@house_style()
def typeset(text: str, size: float, weight: str, dpi: int) -> tuple[Any, float]:
    """The ink of a label in any script, from an em to its left and above its baseline to half an
    em below, and its length in pixels. Matplotlib knows the computer's fonts, and joins letters."""
    width = 2 * text_width(text) + 2 * size
    figure = Figure(figsize=(width / 72, 1.5 * size / 72), dpi=dpi, facecolor="none")
    families = ["sans-serif", *dict.fromkeys(filter(None, map(_family_with, text)))]
    look: dict[str, Any] = {"size": size, "weight": weight, "family": families}
    label = figure.text(size / width, 1 / 3, _from_the_left(text), **look)
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., 3], label.get_window_extent().width


@cache
def _family_with(character: str) -> str | None:
    fonts = sorted(
        font_manager.fontManager.ttflist, key=lambda f: (f.name != "DejaVu Sans", f.name)
    )
    for font in fonts if character.isprintable() else ():
        if "Last Resort" in font.name:  # It has a box for everything.
            continue
        try:
            if font_manager.get_font(font.fname).get_char_index(ord(character)):
                return font.name
        except (OSError, RuntimeError):  # Removed since matplotlib listed it.
            continue
    return None
