"""Our ticks, pixels and SVG against matplotlib's own."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.ticker import MaxNLocator
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

from trialbridge.report.figures import style
from trialbridge.report.figures.axes import round_ticks
from trialbridge.report.figures.formats import pictures
from trialbridge.report.figures.formats.editable import house_style, to_figure
from trialbridge.report.figures.formats.pixels import painted
from trialbridge.report.figures.formats.svg import to_svg
from trialbridge.report.figures.marks import SHAPES
from trialbridge.report.figures.sheet import Sheet


def test_round_ticks_are_matplotlibs():
    rng = np.random.default_rng(0)
    for _ in range(500):
        low, high = np.sort(rng.normal(rng.choice([0, 30]), size=2) * 10 ** rng.uniform(-6, 8))
        intervals = int(rng.integers(3, 12))
        theirs = MaxNLocator(intervals, steps=[1, 2, 5, 10]).tick_values(low, high)
        inside = theirs[(low <= theirs) & (theirs <= high)]
        assert round_ticks(low, high, intervals) == pytest.approx(inside, abs=1e-9 * (high - low))


def every_mark(scale):
    sheet, x = Sheet(200), np.linspace(0.2, 9, 12)
    axes = sheet.axes(40, 10, 480, 160)
    axes.band(x, np.sin(x) - 1, np.where(abs(x - 5) < 0.5, np.nan, 2), color=style.SKY, alpha=0.6)
    axes.line(x, np.where(abs(x - 3) < 0.5, np.nan, 6 * np.cos(x)), color=style.ORANGE)
    axes.line(x, x / 3, color=style.GREEN, linestyle="--")
    axes.level(-3, color=style.PINK, linewidth=6)
    axes.upright(2, color=style.GREY, linewidth=0.7)
    for at, marker in zip(x[1:], SHAPES, strict=False):
        axes.dots(at, 4, marker=marker, color=style.BLUE, markersize=9)
    axes.dots(x, 0 * x - 2, markersize=9, **style.HOLLOW)
    axes.y.ends = -4, 5
    if scale == "log":
        axes.x.of_ratios(0.1, 10)
    elif scale == "root":
        axes.x.ends = 0, None
        axes.x.of_roots()
    return sheet


@pytest.mark.parametrize("scale", ["linear", "log", "root"])
def test_a_picture_is_within_a_pixel_or_two_of_matplotlibs(scale, monkeypatch):
    monkeypatch.setattr(pictures, "DPI", 216)
    sheet = every_mark(scale)
    (picture,) = pictures.to_pictures(sheet)
    ours = np.asarray(Image.open(io.BytesIO(picture.png)).convert("RGB"), dtype=int)
    figure = to_figure(sheet)
    figure.set_dpi(216)
    with house_style():
        (canvas := FigureCanvasAgg(figure)).draw()
    theirs = np.asarray(canvas.buffer_rgba(), dtype=int)[..., :3]
    assert (ours[0] == 255).all()
    plot = np.s_[:519, 110:]  # With the ticks, but not their labels, whose font may differ.
    for one, other in ((ours[plot], theirs[plot]), (theirs[plot], ours[plot])):
        darkest, lightest = (f(other, (5, 5, 1)) for f in (minimum_filter, maximum_filter))
        assert np.mean((one < darkest - 60) | (one > lightest + 60)) < 1e-4


@pytest.mark.parametrize("scale", ["linear", "log", "root"])
def test_the_svg_has_marks_and_ticks_where_matplotlib_does(scale):
    sheet = every_mark(scale)
    svg, figure = ElementTree.fromstring(to_svg(sheet, "every")), to_figure(sheet)
    figure.set_dpi(72)
    (axes,) = figure.axes
    dots = axes.transData.transform(axes.lines[-1].get_xydata())
    circles = [[float(c.get("cx")), 200 - float(c.get("cy"))] for c in svg.iterfind(".//{*}circle")]
    assert np.allclose(circles[1:], dots, atol=0.01)
    labels = [text for text in svg.iterfind(".//{*}text") if text.get("text-anchor") == "middle"]
    places = axes.transData.transform([(float(label.text), 0) for label in labels])[:, 0]
    assert len(labels) > 3
    assert np.allclose([float(label.get("x")) for label in labels], places, atol=0.01)


@pytest.mark.parametrize("values", [[], [np.nan], [0, 0], [7, 7], [1e-300, np.inf], [-1e99, 1e99]])
def test_any_values_can_be_drawn(values):
    sheet = Sheet(60)
    sheet.axes(40, 5, 400, 40).line(values, values, color=style.BLUE, marker="o", linestyle="--")
    assert not any(word in to_svg(sheet, "odd") for word in ("nan", "inf"))
    assert painted(sheet, 72).size == (540, 60)


@pytest.mark.parametrize("label", ["Étude τ → ω", "دراسة", "מחקר", "ჯგუფი", "e\u0301tude", "治療"])
def test_a_label_in_any_script_ends_where_it_should(label):
    sheet = Sheet(20)
    sheet.text(300, 10, label, ha="right")
    rows, columns = np.nonzero(np.asarray(painted(sheet, 144).convert("L")) < 200)
    assert 594 <= columns.max() <= 602 and columns.min() < 580
    assert 8 <= rows.min() < 20 < rows.max() <= 32
