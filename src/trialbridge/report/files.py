"""A result as the files of its output folder."""

from typing import Any

from trialbridge.report.figures.style import to_svg
from trialbridge.report.page import to_html
from trialbridge.report.tables import to_csv


def render(result: Any) -> dict[str, str]:
    """The text of each file, by relative path, for a `TransportResult` or a `Fit`."""
    files = {f"tables/{name}.csv": to_csv(frame) for name, frame in result.tables.items()}
    # Each job's page is imported on use, since it brings in that job's estimators.
    if hasattr(result, "models"):
        from trialbridge.report.develop.calculator import calculator
        from trialbridge.report.develop.page import develop_report

        report, options = develop_report(result), result.options
        files["calculator.html"] = calculator(result.model, options.title, options.about)
    else:
        from trialbridge.report.transport.page import transport_report

        report = transport_report(result)
    drawings = {plot.draw.__name__: plot.draw for plot in report.plots}
    svgs = {name: to_svg(draw(result), name) for name, draw in drawings.items()}
    files |= {f"figures/{name}.svg": svg for name, svg in svgs.items()}
    return {"report.html": to_html(report, svgs), **files}
