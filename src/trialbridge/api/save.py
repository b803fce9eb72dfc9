"""`save`: a result as a folder of report, tables, figures and models."""

import json
import os
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from trialbridge import __version__
from trialbridge.core.errors import InputError
from trialbridge.core.folders import write_files
from trialbridge.core.text import file_stem

if TYPE_CHECKING:
    from trialbridge.effects.result import TransportResult
    from trialbridge.prediction.fit import Fit

Result: TypeAlias = "TransportResult | Fit"


def save(result: Result, folder: str | os.PathLike[str]) -> Path:
    """Write `report.html`, `tables/`, `figures/`, `run.json` and any models; return the report.

    Other files in the folder stay, and an earlier result there is replaced only as a whole. A
    result is refused if fewer than `min_cell` patients dominate one of its variables.
    """
    from trialbridge.report.files import render

    if not hasattr(result, "tables"):
        raise InputError("save takes the result of transport, develop, run or pool.")
    if result.revealing:
        way_out = "If only those who may see the rows will see the results, set min_cell = 1."
        opening = "Nothing was saved, because the results would give patients' values away."
        raise InputError("\n".join([opening, *result.revealing, way_out]))
    files: dict[str, str | bytes] = {**render(result), "run.json": _record(result)}
    if model := getattr(result, "model", None):
        files["model.json"] = model.to_json()
    for subfolder, attribute in (("models", "models"), ("held_out", "held_out_models")):
        files |= _model_files(subfolder, getattr(result, attribute, {}).values())
    write_files(folder, files, owner="results")
    return Path(folder, "report.html")


def _model_files(subfolder: str, models: Iterable[Any]) -> dict[str, str]:
    return {f"{subfolder}/{file_stem(model.name)}.json": model.to_json() for model in models}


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
