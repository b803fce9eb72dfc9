"""The two commands that give one file: a draft plan, and predictions."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from trialbridge.core import InputError, checked_path
from trialbridge.core.folders import write_files

if TYPE_CHECKING:
    from trialbridge.prediction.equation.predict import Batch
    from trialbridge.prediction.equation.request import Request


def init(files: Sequence[Path], output: Path | None) -> str:
    """An existing plan is never overwritten."""
    from trialbridge.data.draft.plan import draft_plan

    draft = draft_plan(files, checked_path(output).parent if output else Path())
    if output:
        write_files(output.parent, {output.name: draft}, owner=None)
    return draft


def predict(
    model: Path,
    patients: Path,
    output: Path | None,
    horizon: float | None = None,
    reference: str | None = None,
) -> tuple[Iterator[str], Sequence[str]]:
    """The predictions as CSV in parts, unless they went to `output`; and any notes on them.

    Only earlier predictions are overwritten.
    """
    from trialbridge.prediction.equation.request import Request
    from trialbridge.prediction.model import load_model

    inputs = [checked_path(given).resolve() for given in (model, patients)]
    if output and checked_path(output).resolve() in inputs:
        raise InputError(f"'{output}' is one of the inputs. Write the predictions elsewhere.")
    if output and os.path.isdir(output):
        raise InputError(f"'{output}' is a folder. Name a file, such as predictions.csv.")
    request = Request.checked(load_model(model), patients, None, reference, horizon)
    columns, parts = _as_csv(request)
    if output:
        partial = output.with_name(f".{output.name}.{os.getpid()}.part")
        try:
            _check_replaceable(output, columns)
            output.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("w", encoding="utf-8", newline="") as file:
                file.writelines(parts)
            os.replace(partial, output)
        except OSError as error:
            raise InputError(f"Cannot write '{output}': {error.strerror}.") from None
        finally:
            with suppress(OSError):
                partial.unlink()
    return parts, request.notes


def _as_csv(request: "Request") -> tuple[list[str], Iterator[str]]:
    """The columns' names, and the text of `request.frame()` with one batch in memory at a time."""
    import numpy as np

    from trialbridge.report.tables import cells, header, lines, mark_for

    ids, treatments = cells(request.patients.ids), cells(np.array(request.model.treatments, object))

    def text(batch: "Batch") -> str:
        rows, columns = batch
        own = ids[rows]
        labels = [patient for patient in own for _ in treatments], treatments * len(own)
        return lines([*labels, *(cells(values.ravel()) for values in columns.values())])

    batches = request.batches()
    first = next(batches)
    names = ["patient", "treatment", *first[1]]
    top = mark_for("".join([*names, *treatments, *ids])) + header(names)
    return names, chain([top], map(text, chain([first], batches)))


def _check_replaceable(output: Path, columns: list[str]) -> None:
    """Earlier predictions are known by their header. A column that the user added protects them."""
    if not output.exists():
        return
    if output.is_file():
        with output.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(10_000)
        if not header or {"outcome_low", "effect"} <= set(header.strip().split(",")) <= {*columns}:
            return
    raise InputError(
        f"'{output}' already exists, and holds something other than predictions, which would be "
        "overwritten. Move that away, or choose another name."
    )
