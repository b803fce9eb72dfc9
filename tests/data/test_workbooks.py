"""Workbooks as people keep them."""

from xml.sax.saxutils import escape
from zipfile import ZipFile

import openpyxl
import pytest
from data_cases import assert_same, loaded, stops, trials

from trialbridge.data.sources import Data

CLEAN = trials().sort_values("study", ignore_index=True)


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    book.active.title = "Final"
    fill(book.active, CLEAN)
    return book


@pytest.fixture
def saved(book, tmp_path):
    def save(*replacements):
        book.save(path := tmp_path / "trial.xlsx")
        with ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with ZipFile(path, "w") as archive:
            for name, data in parts.items():
                for old, new in replacements:
                    data = data.replace(b"<v />", b"<v></v>").replace(old, new)
                archive.writestr(name, data)
        return path

    return save


def fill(sheet, frame):
    for row in [frame.columns, *frame.to_numpy()]:
        sheet.append(list(row))


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_if_it_is_named(state, book, saved):
    fill(old := book.create_sheet("old"), trials(seed=1))
    old.sheet_state = state
    assert_same(loaded(saved()), loaded(CLEAN))
    assert_same(loaded(Data(saved(), sheet="old")), loaded(trials(seed=1)))
    book["Final"]["D1"] = "age_years"
    stops("no column 'age'", tables=saved())


def test_a_visible_copy_does_not_win_by_one_name(book, saved):
    fill(book.create_sheet("old"), trials(seed=1))
    book["Final"]["D1"] = "age_years"
    stops("'Final' and 'old'", tables=saved())


def test_a_far_cell_or_a_chart_on_another_sheet(book, saved):
    notes = book.create_sheet("notes")
    notes["A1"], notes["XFD1048576"] = "notes", "x"
    book.create_chartsheet("chart").add_chart(openpyxl.chart.BarChart())
    assert_same(loaded(saved()), loaded(CLEAN))
    fill(book.create_sheet("old"), trials(seed=1))
    book["Final"]["XFD1048576"] = "x"
    stops("sheet 'Final'", "far from the others", tables=saved())


def test_merged_cells_have_the_merged_value(book, saved):
    sheet = book.active
    sheet.insert_rows(10)
    sheet.insert_rows(1, 3)
    sheet.insert_cols(1)
    sheet["B2"], sheet["B3"], sheet["E3"] = "Title", "study", "Baseline"
    for cells in ("B2:F2", "B3:B4", "E3:F3", "B5:B35", "B36:B65"):
        sheet.merge_cells(cells)
    assert_same(loaded(saved()), loaded(CLEAN))


def test_a_formula_without_a_value_stops_if_its_column_is_used(book, saved):
    book.active["F1"], book.active["F3"] = "twice", "=2*D3"
    assert_same(loaded(saved()), loaded(CLEAN))
    book.active["D3"] = "=1+1"
    stops("'age' has 1 formula with no stored value", "row 3", tables=saved())
    stops("no stored value", tables=saved((b"<v></v>", b"<v>0</v>")))
    value = f"<v>{CLEAN.age[1]}</v>".encode()
    assert_same(loaded(saved((b"<v></v>", value))), loaded(CLEAN))
    blank = loaded(saved((b'<c r="D3">', b'<c r="D3" t="str">')))
    assert_same(blank, loaded(CLEAN.assign(age=CLEAN.age.mask(CLEAN.index == 1))))


def ods(path, special):
    """`special` gives some cells' XML, by row and column; the header is row 0."""

    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{escape(value)}</text:p></table:table-cell>'  # noqa: E501
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = "".join(
        "<table:table-row><table:table-cell table:number-columns-repeated='2'/>"
        + "".join(special.get((i, j), cell(value)) for j, value in enumerate(row))
        + "</table:table-row>"
        for i, row in enumerate([CLEAN.columns, *CLEAN.to_numpy()])
    )
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            '<table:table table:name="Final"><table:table-row table:number-rows-repeated="2">'
            f"<table:table-cell/></table:table-row>{rows}</table:table>"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_opendocument(tmp_path):
    path = tmp_path / "trial.ods"
    merged = {(i, 0): "<table:covered-table-cell/>" for i in range(2, 31)}
    merged[1, 0] = (
        '<table:table-cell table:number-rows-spanned="30" office:value-type="string">'
        "<text:p>A</text:p></table:table-cell>"
    )
    assert_same(loaded(ods(path, merged)), loaded(CLEAN))
    error = (
        '<table:table-cell table:formula="of:=1/0" office:value-type="float" office:value="0">'
        "<text:p>#DIV/0!</text:p></table:table-cell>"
    )
    stops("'outcome'", "'#DIV/0!' (1 row)", tables=ods(path, {(4, 2): error}))
    formula = '<table:table-cell table:formula="of:=1+1"/>'
    stops("'age' has 1 formula", "row 7", tables=ods(path, {(4, 3): formula}))
