"""A sheet painted by Pillow, whose shapes are made smooth by drawing them larger."""

import math
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trialbridge.core import Floats
from trialbridge.report.figures.labels import has, in_matplotlib, typeface
from trialbridge.report.figures.marks import SHAPES, Area, Line, Text
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.figures.style import WHITE, WIDTH

FONT_FILES = {
    "normal": ("arial.ttf", "Arial.ttf", "LiberationSans-Regular.ttf", "DejaVuSans.ttf"),
    "bold": ("arialbd.ttf", "Arial Bold.ttf", "LiberationSans-Bold.ttf", "DejaVuSans-Bold.ttf"),
}
"""On Windows, on a Mac and on Linux, and then matplotlib's own."""
ALIGNMENTS = {"left": 0, "center": 0.5, "right": 1}
LARGER, MARKERS_LARGER = 2, 6
STRIP = 100
Window = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


def painted(sheet: Sheet, dpi: int) -> Image.Image:
    scale = dpi / 72
    image = Image.new("RGB", (round(WIDTH * scale), round(sheet.height * scale)), WHITE)
    for (x, y, width, height), marks in sheet.layers:
        box: Any = tuple(round(edge * scale) for edge in (x, y, x + width, y + height))
        for mark in marks:
            if isinstance(mark, Text):
                _text(image, mark, dpi)
            else:
                paint: Any = _line if isinstance(mark, Line) else _area
                paint(image, mark, scale, box if mark.clip_on else (0, 0, *image.size))
    return image


def _within(window: Window, left: float, top: float, right: float, bottom: float) -> Window | None:
    left, top = max(round(left), window[0]), max(round(top), window[1])
    right, bottom = min(round(right), window[2]), min(round(bottom), window[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def _smoothly(
    image: Image.Image,
    colour: str,
    points: Floats,
    reach: float,
    window: Window,
    draw: Callable[[ImageDraw.ImageDraw, list[float]], None],
) -> None:
    """`draw` makes a `LARGER` stencil of a shape that stays within `reach` of its points."""
    if box := _within(window, *points.min(axis=0) - reach, *points.max(axis=0) + reach):
        stencil = Image.new("L", (LARGER * (box[2] - box[0]), LARGER * (box[3] - box[1])))
        draw(ImageDraw.Draw(stencil), (LARGER * (points - box[:2])).ravel().tolist())
        image.paste(colour, box, stencil.reduce(LARGER))


def _area(image: Image.Image, area: Area, scale: float, window: Window) -> None:
    corners, ink = scale * np.column_stack([area.x, area.y]), round(255 * area.alpha)
    _smoothly(image, area.color, corners, 1, window, lambda pen, xy: pen.polygon(xy, ink))


def _line(image: Image.Image, line: Line, scale: float, window: Window) -> None:
    width = max(line.linewidth * scale, 1)
    joint = "curve" if line.linewidth > 1 else None  # A thin line's corners cannot be seen.

    def slanted(pen: ImageDraw.ImageDraw, xy: list[float]) -> None:
        pen.line(xy, 255, round(LARGER * width), joint)

    for stroke in line.strokes():
        for points in _dashes(stroke, *line.dashes) if line.dashes else [stroke]:
            if len(points) > 2:
                _smoothly(image, line.color, scale * points, width, window, slanted)
            elif (points[0] != points[1]).all():
                for strip in _strips(scale * points, width, window):
                    _smoothly(image, line.color, scale * points, width, strip, slanted)
            elif box := _within(window, *_bar(scale * points, round(width))):
                image.paste(line.color, box)
    if line.marker:
        shapes = _marker(line.marker, line.markersize * scale, line.markeredgewidth * scale)
        colours = line.markerfacecolor or line.color, line.markeredgecolor or line.color
        side = shapes[0].width
        for x, y in (scale * line.points - side / 2).round().astype(int).tolist():
            if box := _within(window, x, y, x + side, y + side):
                part = box[0] - x, box[1] - y, box[2] - x, box[3] - y
                for colour, stencil in zip(colours, shapes, strict=True):
                    image.paste(colour, box, stencil.crop(part))


def _strips(ends: Floats, width: float, window: Window) -> Iterator[Window]:
    """The parts of the window that a slanted line crosses: most of its rectangle is blank."""
    (x, y), (to_x, to_y) = ends[ends[:, 1].argsort()].tolist()
    for top in range(max(round(y - width), window[1]), min(round(to_y + width), window[3]), STRIP):
        xs = np.interp([top - width, top + STRIP + width], [y, to_y], [x, to_x]).tolist()
        if strip := _within(window, min(xs) - width, top, max(xs) + width, top + STRIP):
            yield strip


def _bar(ends: Floats, width: int) -> tuple[float, float, float, float]:
    """A level or upright line covers whole pixels, and so is sharp."""
    (left, top), (right, bottom) = sorted(ends.tolist())
    if top == bottom:
        return left, (top := round(top - width / 2)), right, top + width
    return (left := round(left - width / 2)), top, left + width, bottom


def _dashes(points: Floats, dash: float, gap: float) -> Iterator[Floats]:
    along = np.r_[0, np.hypot(*np.diff(points, axis=0).T).cumsum()]
    starts = np.arange(0, along[-1], dash + gap)[:, None]
    ends = starts + np.array([0, dash])  # A dash is too short to bend.
    dashes = np.stack([np.interp(ends, along, values) for values in points.T], axis=2)
    yield from dashes[(dashes > -dash).all(axis=(1, 2))]


@lru_cache(256)
def _marker(shape: str, size: float, edge: float) -> tuple[Image.Image, Image.Image]:
    """Stencils of its face and of its edge."""
    side = math.ceil(1.5 * size + edge) + 2
    corners = (MARKERS_LARGER * (size * SHAPES[shape] + side / 2)).ravel().tolist()
    face, outline = (Image.new("L", (MARKERS_LARGER * side,) * 2) for _ in range(2))
    ImageDraw.Draw(face).polygon(corners, 255)
    if edge:
        around = corners + corners[:4] if len(corners) > 4 else corners
        ImageDraw.Draw(outline).line(around, 255, round(MARKERS_LARGER * edge), "curve")
    return face.reduce(MARKERS_LARGER), outline.reduce(MARKERS_LARGER)


def _text(image: Image.Image, text: Text, dpi: int) -> None:
    stencil, length = _lettering(text.text, text.size, text.weight, dpi)
    x, y, em = (points * dpi / 72 for points in (text.x, text.y, text.size))
    before = em + ALIGNMENTS[text.ha] * length
    if text.rotation:
        stencil = stencil.transpose(Image.Transpose.ROTATE_90)
        image.paste(text.color, (round(x - em), round(y + before - stencil.height)), stencil)
    else:
        image.paste(text.color, (round(x - before), round(y - em)), stencil)


@lru_cache(256)
def _lettering(text: str, size: float, weight: str, dpi: int) -> tuple[Image.Image, float]:
    """A stencil on which the baseline starts an em from the left and the top, and its length."""
    em = size * dpi / 72
    font = _font(weight, em)
    if not all(has(font, letter) and not _needs_shaping(letter) for letter in text):
        from trialbridge.report.figures.formats.editable import typeset

        ink, length = typeset(text, size, weight, dpi)
        return Image.fromarray(ink), length
    length = font.getlength(text)
    stencil = Image.new("L", (round(length + 1.5 * em), round(1.5 * em)))
    ImageDraw.Draw(stencil).text((round(em), round(em)), text, 255, font, anchor="ls")
    return stencil, length


def _needs_shaping(letter: str) -> bool:
    return unicodedata.bidirectional(letter) in ("R", "AL", "NSM")


@cache
def _font(weight: str, size: float) -> ImageFont.FreeTypeFont:
    *installed, ours = FONT_FILES[weight]
    for file in installed:
        with suppress(OSError):
            return typeface(file, size)
    return typeface(in_matplotlib(ours), size)
