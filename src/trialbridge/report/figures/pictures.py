"""A figure on paper: in pieces that each fit a page, and as pixels for Word."""

import io
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from trialbridge.report.figures.labels import LINE, SIZE
from trialbridge.report.figures.style import rendering

DPI = 270
"""Over the 300 that journals ask for, once a figure is shrunk to the width of Word's page."""
PAGE, SHRUNK_TO_FIT = 590, 880
"""In a figure's points: the most on one page, and the most that is better shrunk than split."""


class Picture(NamedTuple):
    png: bytes
    aspect: float
    """Height over width."""


def pieces(figure: Figure) -> list[tuple[int, int]]:
    """The top and bottom of each page's piece, in points. A cut avoids text, and then panels."""
    height = round(72 * figure.get_figheight())
    if height <= SHRUNK_TO_FIT:
        return [(0, height)]
    ys, harm = np.arange(height), np.zeros(height)
    for text in figure.texts:
        middle = height * (1 - text.get_position()[1]) - 0.35 * SIZE
        harm[abs(ys - middle) < 0.6 * LINE] += 10
        if text.get_fontweight() == "bold":  # It may head what follows.
            harm[(ys > middle) & (ys < middle + 2 * LINE)] += 1
    for axes in figure.axes:
        bottom, top = height * (1 - axes.get_position().intervaly)
        harm[(ys > top) & (ys < bottom + 16)] += 3 if axes.yaxis.get_visible() else 1
        harm[(ys > top - 20) & (ys <= top)] += 1  # Its heading.
        harm[(ys >= bottom + 16) & (ys < bottom + 30)] += 0.1  # Its title may follow its ticks.
    cuts = [0]
    while height - cuts[-1] > PAGE:
        last = min(cuts[-1] + PAGE, height - PAGE // 4)
        cuts.append(last - int(harm[last : last - PAGE // 2 : -1].argmin()))
    return list(pairwise([*cuts, height]))


def to_pictures(figure: Figure) -> list[Picture]:
    with rendering():
        _find_fonts(figure)
        figure.set_dpi(DPI)
        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
    cuts = [top * DPI // 72 for top, _ in pieces(figure)[1:]]
    parts = np.split(np.asarray(canvas.buffer_rgba()), cuts)
    return [Picture(_png(part), len(part) / part.shape[1]) for part in parts]


def _png(pixels: Any) -> bytes:
    out = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(out, "png", compress_level=1, dpi=(DPI, DPI))
    return out.getvalue()


def _find_fonts(figure: Figure) -> None:
    """A browser finds a font for any script. For pixels we must, or labels become like boxes."""
    for text in [*figure.texts, *(t for key in figure.legends for t in key.get_texts())]:
        if not text.get_text().isascii():
            others = filter(None, map(_family_with, text.get_text()))
            text.set_fontfamily(["sans-serif", *dict.fromkeys(others)])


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
