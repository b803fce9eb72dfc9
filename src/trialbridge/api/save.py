"""`save`: a result as a folder of report, tables, figures and models."""

import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from trialbridge import __version__
from trialbridge.api.jobs import job_named
from trialbridge.core import InputError, Stored
from trialbridge.core.folders import write_files
from trialbridge.core.notes import LIFT_MIN_CELL
from trialbridge.core.result import Result

if TYPE_CHECKING:
    from trialbridge.prediction.model import Model

# Of the results that are no job's.
REPORTS = {"validate": "trialbridge.report.develop.new_rows:validation_report"}


def save(result: "Result | Model", folder: str | os.PathLike[str]) -> Path:
    """Write `report.html` and `.docx`, `tables/`, `figures/`, `run.json` and any models.

    Returns the path of `report.html`. Other files in the folder stay, and an earlier result there
    is replaced only as a whole. A result is refused if fewer than `min_cell` patients dominate one
    of its variables. For a model alone, it writes `model.json`, whose path it returns, and
    `calculator.html`.
    """
    if isinstance(result, Stored) and result.KIND == "model":
        from trialbridge.report.develop.calculator import calculator

        both = {
            "model.json": result.to_json(),
            "calculator.html": calculator(result, notes=result.notes),
        }
        write_files(folder, both, owner="model")
        return Path(folder, "model.json")
    from trialbridge.report.files import render

    if not isinstance(result, Result):
        raise InputError(
            "save takes the result of transport, develop, run or pool, a model, or its validation."
        )
    if result.revealing:
        opening = "Nothing was saved, because the results would give patients' values away."
        raise InputError("\n".join([opening, *result.revealing, LIFT_MIN_CELL]))
    files = render(result, report_of(result)) | {"run.json": _record(result)}
    models = {name: record.to_json for name, record in result.stored().items()}
    # A validation must not clear away the models of a fit that was saved there.
    write_files(
        folder, {**files, **models}, owner=result.job if result.job in REPORTS else "results"
    )
    return Path(folder, "report.html")


def report_of(result: Result) -> Any:
    return resolve_name(REPORTS.get(result.job) or job_named(result.job).report)(result)


def _record(result: Result) -> str:
    libraries = {name: version(name) for name in ("numpy", "scipy", "pandas", "numba")}
    record = {
        "kind": "run",
        "format": 1,
        "versions": {"trialbridge": __version__, "python": platform.python_version(), **libraries},
        "seed": result.options.seed,
        "plan": result.plan,
        "options": result.options.model_dump(mode="json", exclude={"scheduler"}),
        "inputs": result.inputs,
        "notes": result.notes,
    }
    return json.dumps(record, indent=2, ensure_ascii=False, default=str) + "\n"
