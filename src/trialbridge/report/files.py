"""A result as the files of its output folder."""

from trialbridge.core.result import Result
from trialbridge.report.figures.style import to_svg
from trialbridge.report.page import Report, to_html
from trialbridge.report.tables import to_csv


def render(result: Result, report: Report) -> dict[str, str]:
    """The text of each file, by relative path."""
    files = {f"tables/{name}.csv": to_csv(frame) for name, frame in result.tables.items()}
    drawings = {plot.draw.__name__: plot.draw for plot in report.plots}
    svgs = {name: to_svg(draw(result), name) for name, draw in drawings.items()}
    files |= {f"figures/{name}.svg": svg for name, svg in svgs.items()}
    return {"report.html": to_html(report, svgs), **files, **report.attachments}
