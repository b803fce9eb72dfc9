"""Reading a page as a reader would: its text, its tables and its tags."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

from trialbridge.api.save import report_of
from trialbridge.report import files
from trialbridge.report.templating import Drawing, to_html

SCRIPT = "</svg></script><script>alert(1)</script>"
HOSTILE = ["<b>x</b>", "$a^2$ \\frac{", "=SUM(A1)", "治疗 β", "{{ 7*7 }} &amp;"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.tables, self.text = [], [], {}, ""
        self._caption = self._start = self._rows = None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs
        if tag in ("figcaption", "td", "th"):
            self._start = len(self.text)
        elif tag == "table":
            self._rows = self.tables.setdefault(self._caption, [])
        elif tag == "tr":
            self._rows.append([])

    def handle_endtag(self, tag):
        if tag == "figcaption":
            self._caption = self.text[self._start :].split(". ", 1)[1]
        elif tag in ("td", "th"):
            self._rows[-1].append(self.text[self._start :])

    def handle_data(self, data):
        self.text += data

    def table(self, start):
        """Rows of cells, headers included, of the one table whose caption starts so."""
        (rows,) = [rows for caption, rows in self.tables.items() if caption.startswith(start)]
        return rows


def squares(axes):
    """Where a forest plot has its estimates."""
    return [x for line in axes.lines if line.get_marker() == "s" for x in line.get_xdata()]


def svg_texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def assert_shows(cell, *values):
    """The cell's numbers are these values, to the digits that it prints."""
    printed = re.findall(r"[<>]?-?\d[\d,]*(?:\.\d+)?", cell.replace("−", "-"))
    assert len(printed) == len(values), cell
    for text, value in zip(printed, values, strict=True):
        step = 10.0 ** -len(text.partition(".")[2])
        if text[0] in "<>":  # Within half a step of none or all.
            text = str(float(text[1:]) + (step if text[0] == ">" else -step))
        assert abs(float(text.replace(",", "")) - value) <= 0.5001 * step, (cell, values)


def assert_self_contained(html, scripts=0):
    page = Page(html)
    assert page.tags.count("script") == scripts
    assert not {"link", "img", "iframe", "object", "embed", "image"} & {*page.tags}
    for name, value in page.attributes:
        assert not name.startswith("on")
        if name in ("src", "href", "xlink:href", "action"):
            assert value.startswith("#")
    assert "@import" not in html
    assert not re.search(r"url\((?!#)", html)
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len({*ids})


def assert_no_gaps(html):
    """No missing value leaks out in Python's spelling."""
    assert not re.search(r"\b(nan|NaN|inf|None against|<NA>)\b", Page(html).text)


def page_of(result):
    """Without its figures, which are slow to draw."""
    report = report_of(result)
    html = to_html(report, {plot.draw.__name__: Drawing("<svg/>") for plot in report.plots})
    assert_no_gaps(html)
    return Page(html)


def render(result):
    """The text files. Word's would take as long again, and has tests of its own."""
    return files.render(result, report_of(result), word=False)


def word_text(element):
    """Of a part of a Word file, with a line for each paragraph."""
    runs = (paragraph.iter("{*}t", "{*}noBreakHyphen") for paragraph in element.iter("{*}p"))
    return "\n".join(
        "".join(node.text or "-" * node.tag.endswith("Hyphen") for node in own) for own in runs
    )
