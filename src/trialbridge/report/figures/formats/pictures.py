"""A sheet on paper: in pieces that each fit a page, and as PNG files for Word."""

import io
import math
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor

from trialbridge.report.figures.formats.pixels import painted
from trialbridge.report.figures.marks import Text
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.figures.style import LINE, SIZE

DPI = 270
"""Over the 300 that journals ask for, once a figure is shrunk to the width of Word's page."""
PAGE, SHRUNK_TO_FIT = 590, 880
"""In a figure's points: the most on one page, and the most that is better shrunk than split."""


class Picture(NamedTuple):
    png: bytes
    aspect: float
    """Height over width."""


def pieces(sheet: Sheet) -> list[tuple[int, int]]:
    """The top and bottom of each page's piece, in points. A cut avoids text, and then panels."""
    height = round(sheet.height)
    if height <= SHRUNK_TO_FIT:
        return [(0, height)]
    harm = np.zeros(height)

    def avoid(top: float, bottom: float, by: float) -> None:
        harm[max(math.ceil(top), 0) : math.ceil(bottom)] += by

    for text in (mark for mark in sheet.marks if isinstance(mark, Text)):
        middle = text.y - 0.35 * SIZE
        avoid(middle - 0.6 * LINE, middle + 0.6 * LINE, 10)
        if text.weight == "bold":  # It may head what follows.
            avoid(middle, middle + 2 * LINE, 1)
    for axes in sheet.plots:
        top, bottom = axes.box[1], axes.box[1] + axes.box[3]
        avoid(top, bottom + 16, 3 if axes.y.ticked else 1)
        avoid(top - 20, top, 1)  # Its heading.
        avoid(bottom + 16, bottom + 30, 0.1)  # Its title may follow its ticks.
    cuts = [0]
    while height - cuts[-1] > PAGE:
        last = min(cuts[-1] + PAGE, height - PAGE // 4)
        cuts.append(last - int(harm[last : last - PAGE // 2 : -1].argmin()))
    return list(pairwise([*cuts, height]))


def to_pictures(sheet: Sheet) -> list[Picture]:
    image = _in_few_colours(painted(sheet, DPI), sheet)
    cuts = [top * DPI // 72 for top, _ in pieces(sheet)] + [image.height]
    parts = (image.crop((0, top, image.width, bottom)) for top, bottom in pairwise(cuts))
    return [Picture(_png(part), part.height / part.width) for part in parts]


def _in_few_colours(image: Image.Image, sheet: Sheet) -> Image.Image:
    """The marks' own, and then the commonest blends: 256 compress several times as fast as all,
    into a quarter of the room. Pillow's own choice takes as long as it saves, and greys white."""
    own = dict.fromkeys(mark.color for _, marks in sheet.layers for mark in marks)
    sample = image.resize((image.width // 5, image.height // 7), Image.Resampling.NEAREST)
    found: list[Any] = sample.getcolors(sample.width * sample.height) or []
    unlike: dict[Any, tuple[int, int, int]] = {}
    blends = (colour for _, colour in sorted(found, reverse=True))
    for red, green, blue, *_ in chain(map(ImageColor.getrgb, own), blends):
        if min(red, green, blue) < 245:
            unlike.setdefault((red // 8, green // 8, blue // 8), (red, green, blue))
    palette = Image.new("P", (1, 1))
    palette.putpalette([255, 255, 255, *chain(*unlike.values())][: 3 * 256])
    return image.quantize(palette=palette, dither=Image.Dither.NONE)


def _png(image: Image.Image) -> bytes:
    out = io.BytesIO()
    image.save(out, "png", compress_level=2, dpi=(DPI, DPI))
    return out.getvalue()
