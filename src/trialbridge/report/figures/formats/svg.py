"""A sheet as SVG. Text stays text, so the browser finds a font for any script."""

from collections.abc import Iterator
from html import escape
from typing import Any

import numpy as np

from trialbridge.report.figures.marks import SHAPES, Area, Line, Text
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.figures.style import FONTS, WHITE, WIDTH

ANCHORS = {"left": None, "center": "middle", "right": "end"}


def to_svg(sheet: Sheet, name: str) -> str:
    """Its identifiers start with `name`, so that figures can share a page."""
    size: dict[str, Any] = {"width": WIDTH, "height": sheet.height}
    parts = [_tag("rect", **size, fill=WHITE)]
    for i, ((x, y, width, height), marks) in enumerate(sheet.layers):
        box = _tag("rect", x=x, y=y, width=width, height=height)
        parts.append(_tag("clipPath", box, id=f"{name}-{i}"))
        for mark in marks:
            if isinstance(mark, Text):
                parts.append(_text(mark))
            elif drawn := "".join(_line(mark) if isinstance(mark, Line) else _area(mark)):
                clip = f"url(#{name}-{i})"
                parts.append(_tag("g", drawn, clip_path=clip) if mark.clip_on else drawn)
    # A page prints a tall figure in pieces, each of which refers to the whole.
    fonts = ", ".join([*FONTS, "sans-serif"])
    whole = _tag("g", "\n".join(parts), id=f"{name}-whole", font_family=fonts)
    on_paper = {side: f"{round(length, 2)}pt" for side, length in size.items()}
    view = _numbers([0, 0, WIDTH, sheet.height])
    return _tag("svg", whole, xmlns="http://www.w3.org/2000/svg", viewBox=view, **on_paper) + "\n"


def _tag(name: str, content: str = "", **attributes: Any) -> str:
    """No attribute holds a user's text."""
    given = "".join(
        f' {key.replace("_", "-")}="{value if isinstance(value, str) else round(float(value), 2)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return f"<{name}{given}>{content}</{name}>" if content else f"<{name}{given}/>"


def _numbers(values: Any) -> str:
    return " ".join(map(str, np.round(values, 2).ravel().tolist()))


def _text(text: Text) -> str:
    return _tag(
        "text",
        escape(text.text, quote=False),
        x=text.x,
        y=text.y,
        fill=text.color,
        font_size=text.size,
        font_weight=text.weight,
        text_anchor=ANCHORS[text.ha],
        transform=f"rotate(-90 {_numbers([text.x, text.y])})" if text.rotation else None,
    )


def _area(area: Area) -> Iterator[str]:
    corners = _numbers(np.column_stack([area.x, area.y]))
    yield _tag("polygon", points=corners, fill=area.color, fill_opacity=area.alpha)


def _line(line: Line) -> Iterator[str]:
    if path := "".join(f"M{_numbers(points)}" for points in line.strokes()):
        yield _tag(
            "path",
            d=path,
            fill="none",
            stroke=line.color,
            stroke_width=line.linewidth,
            stroke_linejoin="round",
            stroke_dasharray=_numbers(line.dashes) or None,
        )
    if not line.marker:
        return
    if line.marker == "o":
        shapes = [_tag("circle", cx=x, cy=y, r=line.markersize / 2) for x, y in line.points]
    else:
        outlines = line.points[:, None] + line.markersize * SHAPES[line.marker]
        shapes = [_tag("polygon", points=_numbers(corners)) for corners in outlines]
    face, edge = line.markerfacecolor or line.color, line.markeredgecolor or line.color
    yield _tag("g", "".join(shapes), fill=face, stroke=edge, stroke_width=line.markeredgewidth)
