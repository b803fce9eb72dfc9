"""Our ticks, pixels and SVG against matplotlib's own."""

import io
import pickle
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.ticker import MaxNLocator
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

from trialbridge.report.figures import style
from trialbridge.report.figures.axes import round_ticks
from trialbridge.report.figures.charts import Row, interval_chart
from trialbridge.report.figures.curves import line_looks
from trialbridge.report.figures.formats import pictures
from trialbridge.report.figures.formats.editable import house_style, to_figure
from trialbridge.report.figures.formats.pixels import painted
from trialbridge.report.figures.formats.svg import to_svg
from trialbridge.report.figures.labels import in_matplotlib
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


@pytest.mark.parametrize("ratio", [False, True])
@pytest.mark.parametrize("kind", ["point", "pooled"])
@pytest.mark.parametrize("limits", [(2, np.nan, np.nan), (2, 0, np.inf), (2, 2, np.nan)])
def test_an_estimate_shows_whatever_its_limits(limits, kind, ratio):
    rows = [Row("A", limits, kind=kind), Row("B", (np.nan,) * 3, kind=kind), Row("C", (0, 0, 0))]
    sheet = interval_chart(rows, ["Trial"], "Effect", ratio=ratio)
    assert not any(word in to_svg(sheet, "odd") for word in ("nan", "inf"))
    x, y = to_figure(sheet).axes[0].transData.transform((2, 0)) * 1.44
    picture = painted(sheet, 144)
    assert picture.getpixel((x, picture.height - y - 2)) == (0x00, 0x72, 0xB2)


def test_long_numbers_wrap_clear_of_the_plot_and_each_other():
    cell = "−0.000000262 (−0.000000304 to −0.000000220)"
    rows = [Row("A trial with a name that fills its column", (2, 1, 3), [cell] * 2, bold=True)] * 2
    figure = to_figure(interval_chart(rows, ["Trial", "Predicted", "Found"], "Effect"))
    renderer = FigureCanvasAgg(figure).get_renderer()
    boxes = [figure.axes[0].bbox, *(text.get_window_extent(renderer) for text in figure.texts)]
    assert all(box.padded(-1).count_overlaps(boxes) == 1 for box in boxes)
    assert "".join(text.get_text() for text in figure.texts).count("0.000000") == 12


def test_twelve_curves_differ():
    names = [*"ABCDEFGHIJKL"]
    assert len({tuple(look.values()) for look in line_looks(names, names).values()}) == 12


def test_the_first_of_two_hebrew_names_stays_on_the_left():
    sheet = Sheet(20)
    sheet.text(2, 10, "ל against ייי")  # A tall letter, and three short ones.
    ink = np.asarray(painted(sheet, 288).convert("L")) < 128
    columns = np.flatnonzero(ink.any(axis=0))
    first, last = (ink[:, at].any(axis=1).sum() for at in (columns[:12], columns[-12:]))
    assert first > 1.5 * last


@pytest.mark.parametrize("scale", ["linear", "log", "root"])
def test_a_user_can_restyle_and_keep_a_figure(scale):
    sheet, names = every_mark(scale), ["_placebo", "$5 or $10"]
    sheet.key(0, {name: style.series(k) for k, name in enumerate(names)})
    figure = pickle.loads(pickle.dumps(to_figure(sheet)))
    (legend,), (axes,) = figure.legends, figure.axes
    assert [text.get_text() for text in legend.get_texts()] == names
    assert [mark.get_color() for mark in legend.legend_handles] == [style.BLUE, style.ORANGE]
    assert not figure.texts and not any(text.get_parse_math() for text in legend.get_texts())
    axes.locator_params("y", nbins=9)
    assert np.allclose(np.diff(axes.get_yticks()), 1)


def test_the_font_that_measures_is_where_matplotlib_says():
    font = Path(in_matplotlib("DejaVuSans.ttf"))
    assert font.is_file() and font.is_relative_to(matplotlib.get_data_path())
