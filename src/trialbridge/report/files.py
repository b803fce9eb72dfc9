"""A result as the files of its output folder."""

import pandas as pd

from trialbridge.core.result import Result
from trialbridge.report.figures.formats.pictures import pieces, to_pictures
from trialbridge.report.figures.formats.svg import to_svg
from trialbridge.report.page import Report, Table
from trialbridge.report.tables import to_csv
from trialbridge.report.templating import Drawing, to_html
from trialbridge.report.word import to_word


def render(result: Result, report: Report, *, word: bool = True) -> dict[str, str | bytes]:
    """Each file, by relative path. A figure is laid out once, for both formats."""
    files: dict[str, str | bytes] = {
        f"tables/{name}.csv": to_csv(frame) for name, frame in result.tables.items()
    }
    for block in report.blocks:
        if isinstance(block, Table) and (file := report.file_of(block)):
            files[file] = to_csv(pd.DataFrame(block.rows, columns=block.header))
    drawings, pictures = {}, {}
    for name, draw in {plot.draw.__name__: plot.draw for plot in report.plots}.items():
        sheet = draw(result)
        drawings[name] = Drawing(to_svg(sheet, name), pieces(sheet), sheet.stacked)
        files[f"figures/{name}.svg"] = drawings[name].svg
        if word and not drawings[name].too_long:
            pictures[name] = to_pictures(sheet)
    if word:
        files["report.docx"] = to_word(report, pictures)
    return {"report.html": to_html(report, drawings), **files, **report.attachments}
