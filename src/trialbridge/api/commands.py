"""The two commands that give one file: a draft plan, and predictions."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trialbridge.core import InputError, checked_path
from trialbridge.core.folders import write_files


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
) -> tuple[str, Sequence[str]]:
    """The predictions as CSV, and any notes on them. Only earlier predictions are overwritten."""
    from trialbridge.prediction.model import load_model
    from trialbridge.report.tables import to_csv

    inputs = [checked_path(given).resolve() for given in (model, patients)]
    if output and checked_path(output).resolve() in inputs:
        raise InputError(f"'{output}' is one of the inputs. Write the predictions elsewhere.")
    if output and os.path.isdir(output):
        raise InputError(f"'{output}' is a folder. Name a file, such as predictions.csv.")
    predictions = load_model(model).predict(patients, reference=reference, horizon=horizon)
    table = to_csv(predictions)
    if output:
        partial = output.with_name(f".{output.name}.{os.getpid()}.part")
        try:
            _check_replaceable(output, list(predictions))
            output.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(table.encode())
            os.replace(partial, output)
        except OSError as error:
            raise InputError(f"Cannot write '{output}': {error.strerror}.") from None
        finally:
            with suppress(OSError):
                partial.unlink()
    return table, predictions.attrs.get("notes", ())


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
