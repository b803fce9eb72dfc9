import io
import time
import zipfile
from dataclasses import replace
from functools import cache

import docx
import pandas as pd
import pytest
from PIL import Image
from report_pages import HOSTILE, SCRIPT, Page, word_text
from transport_data import transport, trials_and_target

import trialbridge as tb
from trialbridge.api.save import report_of
from trialbridge.report import files
from trialbridge.report.figures.charts import Row, interval_chart
from trialbridge.report.figures.style import WIDTH
from trialbridge.report.page import Heading, Items, Plot, Table
from trialbridge.report.transport.figures import forest, methods

FIELDS = ['{ INCLUDETEXT "x" }', "=1+1", '</w:t></w:r><w:fldSimple w:instr="DATE"/>', "]]>"]
ILLEGAL = {
    "nul\x00 bell\x07": r"nul\x00 bell\x07",
    "\x13DATE\x15": r"\x13DATE\x15",
    "\ufffe\ud800": r"\ufffe\ud800",
    "\u202e21": r"\u202e21",
    "two\r\nlines": "two lines",
}


@cache
def result():
    trials, target = trials_and_target(k=2, n=100, target=100)
    return transport(trials, target, covariates=["age"], methods=["unweighted", "entropy"])


def rendered(*blocks, **changes):
    report = replace(report_of(result()), sections={"Part": list(blocks)}, **changes)
    made = files.render(result(), report)
    return made, docx.Document(io.BytesIO(made["report.docx"]))


def styled(document, style):
    return [word_text(p._p) for p in document.paragraphs if p.style.name == style]


def test_a_saved_report_has_headings_tables_captions_and_sharp_figures(tmp_path):
    tb.save(result(), tmp_path)
    document, report = docx.Document(tmp_path / "report.docx"), report_of(result())
    assert styled(document, "Title") == [report.title]
    screen = report.screen
    lines = [f"{name}. {text}" for name, text in (*screen.estimand, *screen.answers)]
    assert styled(document, "Answer") == [*lines, screen.aside]
    doubts = [f"{name}. {text}" for name, text in screen.doubts]
    assert styled(document, "Doubts")[:-1] == [screen.trust, *doubts]
    headings = [f"{n}. {title}" for n, title in enumerate(report.sections, 1)]
    assert styled(document, "Heading 1") == headings
    assert styled(document, "Caption")[0] == f"Figure 1. {report.plots[0].caption}"
    assert styled(document, "List Number")
    assert all(len(table._tbl.xpath("w:tr[1]//w:tblHeader")) == 1 for table in document.tables)
    for shape, plot in zip(document.inline_shapes, report.plots, strict=True):
        assert shape._inline.docPr.get("descr").startswith(plot.caption)
        part = document.part.related_parts[shape._inline.xpath(".//a:blip/@r:embed")[0]]
        picture = Image.open(io.BytesIO(part.blob))
        assert picture.width / shape.width.inches >= 300
        assert picture.width / picture.height == pytest.approx(shape.width / shape.height)
    used = set(document.element.xpath("//w:pStyle/@w:val|//w:rStyle/@w:val|//w:tblStyle/@w:val"))
    assert used <= {style.style_id for style in document.styles}


def test_the_bytes_do_not_depend_on_the_time(monkeypatch):
    first = rendered(Plot(forest, "Forest"))[0]["report.docx"]
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert rendered(Plot(forest, "Forest"))[0]["report.docx"] == first
    members = zipfile.ZipFile(io.BytesIO(first)).infolist()
    assert {member.date_time for member in members} == {(1980, 1, 1, 0, 0, 0)}


def test_users_text_stays_text_wherever_it_is_put():
    shown = {text: text for text in (*HOSTILE, SCRIPT, *FIELDS)} | ILLEGAL
    blocks = []
    for text in shown:
        table = Table(text, [text, text], [[text, text]], text)
        blocks += [text, Heading(text), Items([text, (text, text)]), table]
    everything = " ".join(shown)
    options = result().options.model_copy(update={"title": everything * 3, "about": everything})
    made, document = rendered(*blocks, Plot(methods, everything), options=options)
    page, words = Page(made["report.html"].encode().decode()), word_text(document.element.body)
    for text in shown.values():
        assert words.count(text) == 16
        assert page.text.count(text) >= 16
    fields = {field.split()[0] for field in document.element.xpath("//w:fldSimple/@w:instr")}
    assert fields == {"SEQ"}
    assert not document.element.xpath("//w:fldChar|//w:instrText|//w:hyperlink")


def test_a_line_cannot_end_between_a_minus_sign_and_its_number():
    _, document = rendered("It is -0.3 (-0.5 to -0.1) in IL-17.")
    (paragraph,) = [p for p in document.paragraphs if p.text.endswith("IL-17.")]
    assert len(paragraph._p.xpath(".//w:noBreakHyphen")) == 3


def test_a_very_long_table_is_left_to_a_file_that_both_formats_name():
    rows = [[f"=trial {i}", "−0.5 (−0.9 to −0.1)"] for i in range(101)]
    made, document = rendered(Table("Long", ["Trial", "Effect"], rows))
    for text in (Page(made["report.html"]).text, word_text(document.element.body)):
        assert "tables/table_1.csv" in text and "trial 7" not in text
    saved = pd.read_csv(io.StringIO(made["tables/table_1.csv"]))
    assert saved.to_numpy().tolist() == [[f"'{name}", cell] for name, cell in rows]


def test_a_tall_figure_continues_on_another_page():
    def tall(_):
        rows = [Row(f"{i}", (i, i - 1, i + 1)) for i in range(60)]
        return interval_chart(rows, ["Trial", "Estimate"], "Effect")

    made, document = rendered(Plot(tall, "Tall"))
    assert made["report.html"].count('<use href="#tall-whole"/>') == 2
    assert made["report.html"].count('id="tall-whole"') == 1
    first, second = document.inline_shapes
    assert first.width == second.width and first.height.cm < 23
    whole = tall(None)
    aspect = whole.height / WIDTH
    assert (first.height + second.height) / first.width == pytest.approx(aspect, rel=1e-3)
