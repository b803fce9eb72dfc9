"""Both jobs when the data cannot leave their servers: `summarize`, `pool` and `validate`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trialbridge.api.export import Approve, Export, export
from trialbridge.api.plan import PathLike, Plan, finish, read_plan
from trialbridge.core.errors import FitError, InputError, checked_path
from trialbridge.core.folders import recover
from trialbridge.core.result import Result
from trialbridge.core.stored import Stored, check_settings, read_stored
from trialbridge.data.findings import Findings
from trialbridge.data.labels import fold
from trialbridge.prediction.model import Model

Paths = PathLike | Iterable[PathLike]


def summarize(
    plan: PathLike,
    output: PathLike,
    *,
    min_cell: int | None = None,
    approve: Approve | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Export:
    """At a site: write one summary for each of the plan's studies, and for its target.

    Nothing is written unless every study passes the disclosure check. What is left for the
    custodian to approve is first recorded beside the plan and given to `approve`, which stops the
    export by returning False.
    """
    read = read_plan(plan, min_cell=min_cell, jobs=jobs, scheduler=scheduler)
    summaries, listed = read.job.summarize(read.data, read.target, read.options)
    if not summaries:
        raise InputError(f"{read.path.name} lists no data to summarize.")
    return export(summaries, listed, "summary", read, output, approve)


def validate(
    plan: PathLike,
    models: Paths,
    output: PathLike,
    *,
    min_cell: int | None = None,
    approve: Approve | None = None,
) -> Export:
    """At a site: score models (files, or a folder that `pool` wrote) on the plan's studies.

    The disclosure check and `approve` are as in `summarize`.
    """
    read = read_plan(plan, min_cell=min_cell)
    if read.job.validate is None:
        raise InputError(f"{read.path.name} has no [develop] table, so it has no models to score.")
    opened = _opened(_files(models, "models/*.json", "held_out/*.json"), [Model], read)
    scores, listed = read.job.validate(read.data, opened, read.options)
    return export(scores, listed, "scores", read, output, approve)


def pool(plan: PathLike, files: Paths, output: PathLike | None = None) -> Result:
    """Anywhere: the second stage, from the sites' summaries and scores (files or folders)."""
    read, paths = read_plan(plan), _files(files)
    opened, findings = _opened(paths, read.job.pooled_files, read), Findings()
    for path in paths:
        findings.record_input(path)
    try:
        result = read.job.pool(opened, read.target, read.options)
        return finish(replace(result, inputs=findings.inputs()), read, output)
    except InputError:
        raise
    except (ArithmeticError, LookupError, ValueError, FitError) as error:
        # Each file is checked as it is read, but no check knows every number that data can give.
        raise InputError(
            "These files cannot be pooled, and one is probably damaged. Compare their SHA-256 with "
            f"the records at the sites. The cause was {type(error).__name__}: {error}"
        ) from error


def _files(given: Paths, *within: str) -> list[Path]:
    """A folder stands for the files that match `within`, or else for all its JSON files."""
    files = []
    for path in map(checked_path, [given] if isinstance(given, str | os.PathLike) else given):
        if not os.path.isdir(path):
            files += _without_forks([path])
            continue
        recover(path)
        inside = _without_forks(file for pattern in within for file in path.glob(pattern))
        if not (inside := inside or _without_forks(path.glob("*.json"))):
            raise InputError(f"'{path}' holds no JSON file.")
        files += sorted(inside)
    return files


def _without_forks(paths: Iterable[Path]) -> list[Path]:
    """In archives and on foreign drives, macOS keeps a file's attributes in `._NAME`."""
    return [path for path in paths if not path.name.startswith("._")]


def _opened(paths: Sequence[Path], kinds: Sequence[type[Stored]], plan: Plan) -> list[Any]:
    opened: list[Any] = []
    seen: dict[tuple[str, str], Path] = {}
    for path in paths:
        one: Any = read_stored(path, *kinds)
        if one.settings is not None:
            check_settings(one.settings, plan.options.settings(), path.name)
        if study := getattr(one, "study", None):
            key = one.KIND, fold(study)
            if key in seen:
                raise InputError(f"The study '{study}' is here twice: '{seen[key]}' and '{path}'.")
            seen[key] = path
        opened.append(one)
    return opened
