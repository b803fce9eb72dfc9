"""A figure as pixels for Word, in pieces that each fit a page."""

import io
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from trialbridge.report.figures.style import rendering

DPI = 270
"""Over the 300 that journals ask for, once a figure is shrunk to the width of Word's page."""


class Picture(NamedTuple):
    png: bytes
    aspect: float
    """Height over width."""


def to_pictures(figure: Figure, tallest: float) -> list[Picture]:
    """One picture, unless its height would be well over `tallest` times its width."""
    with rendering():
        _find_fonts(figure)
        figure.set_dpi(DPI)
        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())
    most = int(tallest * pixels.shape[1])
    pieces = []
    while len(pixels) > 1.2 * most:  # A little too tall is better shrunk than split.
        cut = _clearest_row(pixels, int(0.8 * most), most)
        pieces.append(pixels[:cut])
        pixels = pixels[cut:]
    return [Picture(_png(piece), len(piece) / piece.shape[1]) for piece in [*pieces, pixels]]


def _clearest_row(pixels: Any, first: int, last: int) -> int:
    ink = (pixels[first:last, :, 1] < 200).sum(axis=1)
    return first + int(np.convolve(ink, np.ones(9), "valid").argmin()) + 4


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
