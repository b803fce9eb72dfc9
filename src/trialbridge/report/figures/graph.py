"""The network of treatments, for either job."""

from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np

from trialbridge.core import Floats, count
from trialbridge.core.result import Result
from trialbridge.report.figures.charts import need
from trialbridge.report.figures.labels import overflow, text_width
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.figures.style import BLUE, GREEN, GREY, INK, ORANGE, ROW, WHITE, WIDTH

DESIGNS: dict[str, tuple[str, dict[str, Any]]] = {
    "trial": ("Trials", {"color": BLUE, "linestyle": "-"}),
    "rows": ("Trials with rows", {"color": BLUE, "linestyle": "-"}),
    "registry": ("Registries", {"color": ORANGE, "linestyle": (0, (3, 1.5))}),
    "published": ("Published trials", {"color": GREEN, "linestyle": (0, (1.2, 1))}),
}
ALONG = np.linspace(0, 1, 21)[:, None]
LABEL_PLACES = np.array([10, 9, 11, 8, 12, 7, 13, 6, 14, 5, 15])


def network(result: Result) -> Sheet:
    """Which treatments are compared within studies, and how many of each design do so."""
    arms = need(result.tables["network"], "no network was fitted")
    names = sorted(set(arms.treatment), key=lambda name: (name != result.options.control, name))
    edges = Counter(
        (*pair, design)
        for (_, design), own in arms.groupby(["study", "design"], sort=False).treatment
        for pair in combinations(sorted(map(names.index, own)), 2)
    )
    radius = min(max(20 * len(names), 85), 140)
    # The control is at the top or, of two treatments, on the left.
    angles = 2 * np.pi * np.arange(len(names)) / len(names) - np.pi / 2 * (len(names) == 2)
    outward = np.column_stack([np.sin(angles), -np.cos(angles)]).round(9)
    rooms = np.where(outward[:, 0] == 0, WIDTH - 20, WIDTH / 2 - radius * abs(outward[:, 0]) - 22)
    more = [overflow([name], room, bold=True) for name, room in zip(names, rooms, strict=True)]
    tall = 1 + max(more) * len(names) / (5 * radius)  # Long names spread the treatments apart.
    spots = radius * outward * [1, tall]
    spots += [WIDTH / 2, 48 + max(more) - spots[:, 1].min()]
    sheet = Sheet(spots[:, 1].max() + 66 + max(more))
    curves = {}
    for a, b, design in edges:
        parallel = [kind for kind in DESIGNS if (a, b, kind) in edges]
        side = len(parallel) - 1 - 2 * parallel.index(design)
        along = spots[b] - spots[a]
        normal = np.array([-along[1], along[0]]) / np.hypot(*along)
        curves[a, b, design] = spots[a] + ALONG * (along + side * 44 * (1 - ALONG) * normal)
    for edge, studies in edges.items():
        sheet.line(*curves[edge].T, linewidth=min(1.3 * studies**0.5, 5), **DESIGNS[edge[2]][1])
    for edge, studies in edges.items():
        x, y = _clearest(curves[edge], [curve for other, curve in curves.items() if other != edge])
        half = text_width(str(studies)) / 2 + 2
        sheet.line([x - half, x + half], [y, y], color=WHITE, linewidth=11)
        sheet.text(x, y, studies, ha="center", weight="bold", color=DESIGNS[edge[2]][1]["color"])
    patients = arms.groupby("treatment").n.sum()
    for name, (x, y), (dx, dy), room, extra in zip(names, spots, outward, rooms, more, strict=True):
        size = 8 + 16 * np.sqrt(patients[name] / patients.max())
        sheet.line([x], [y], marker="o", markersize=size, color=INK, markeredgecolor=WHITE)
        align = "center" if dx == 0 else "left" if dx > 0 else "right"
        x, y = x + 17 * np.sign(dx), y + ((28 + extra / 2) * dy if dx == 0 else 8 * dy)
        sheet.text(x, y - 5.5, name, room, ha=align, weight="bold")
        sheet.text(x, y + 5.5 + extra / 2, count(patients[name], "patient"), ha=align, color=GREY)
    drawn = [look for design, look in DESIGNS.items() if any(design == e[2] for e in edges)]
    sheet.key(sheet.height - ROW - 2, dict(drawn))
    return sheet


def _clearest(curve: Floats, others: list[Floats]) -> Floats:
    """The point nearest the middle of an edge at which no other passes close."""
    places = curve[LABEL_PLACES]
    distances = np.linalg.norm(places[:, None] - np.reshape(others, (-1, 2)), axis=2)
    return np.asarray(places[np.argmax(distances.min(axis=1, initial=14))])
