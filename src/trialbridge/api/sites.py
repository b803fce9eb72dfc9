"""Both jobs when the data cannot leave their servers: `summarize`, `pool` and `validate`."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from trialbridge.api.plan import PathLike, Plan, finish, read_plan
from trialbridge.core.errors import FitError, InputError, checked_path, count
from trialbridge.core.folders import recover, write_files
from trialbridge.core.result import Result
from trialbridge.core.stored import Stored, check_settings, read_stored
from trialbridge.core.text import bullets, file_stem, printable
from trialbridge.data.findings import Findings
from trialbridge.data.labels import fold
from trialbridge.data.sources import Published
from trialbridge.prediction.model import Model
from trialbridge.report.cover_page import cover_page

Approve = Callable[[tuple[str, ...]], bool]
# The files that are no one study's.
UNNAMED = {"target-summary": "target", Model.KIND: "model"}


@dataclass(frozen=True, repr=False)
class Export:
    files: tuple[Path, ...]
    """The JSON files to hand over. Beside each is a page on what it holds."""
    to_approve: tuple[str, ...]
    """For the custodian, at the site only: small counts that a reader could work out."""
    record: Path | None
    """The file that keeps that list; None if the plan's folder cannot be written."""

    @property
    def written(self) -> str:
        lines = [f"The record, which stays at the site: {self.record}"] if self.record else []
        lines.append(f"Wrote {count(len(self.files), 'file')} to hand over.")
        return "\n".join([*lines, bullets(map(str, self.files))]).rstrip()

    def __repr__(self) -> str:
        return f"{for_approval(self.to_approve)}\n{self.written}"


def for_approval(lines: Sequence[str]) -> str:
    if not lines:
        return "Nothing needs the custodian's approval.\n"
    return f"For the custodian to approve first. This list stays at the site.\n{bullets(lines)}\n"


def export(
    records: Sequence[Stored],
    listed: Sequence[str],
    prefix: str,
    plan: Plan,
    output: PathLike,
    approve: Approve | None,
) -> Export:
    files = {}
    for record in records:
        study = getattr(record, "study", None)
        stem = f"{prefix}-{file_stem(study)}" if study else UNNAMED[record.KIND]
        files[f"{stem}.json"] = record.to_json()
        files[f"{stem}.txt"] = cover_page(record, f"{stem}.json", plan.options.min_cell)
    to_approve = tuple(listed)
    try:
        kept = _keep_record(files, to_approve, plan)
    except OSError as error:  # Plans are often kept read-only, beside the data.
        kept = None
        to_approve += (f"This list cannot be kept beside the plan: {error.strerror}. Copy it.",)
    if approve is not None and not approve(to_approve):
        return Export((), to_approve, kept)
    # Several sites may deliver into one folder, so each plan clears only its own stale files.
    site = hashlib.sha256(os.fsencode(plan.path.resolve())).hexdigest()[:8]
    written = write_files(output, files, owner=f"{prefix} {site}")
    return Export(tuple(path for path in written if path.suffix == ".json"), to_approve, kept)


def _keep_record(files: Mapping[str, str], to_approve: Sequence[str], plan: Plan) -> Path:
    """Entries are only ever added, so that a repeated export can be read beside the first."""
    lines = [
        f"Prepared on {datetime.now().astimezone():%Y-%m-%d at %H:%M:%S %z}, with min_cell = "
        f"{plan.options.min_cell}. The files, with their SHA-256:",
        *(
            f"{hashlib.sha256(text.encode()).hexdigest()}  {name}"
            for name, text in files.items()
            if name.endswith(".json")
        ),
        "For the custodian to approve:" if to_approve else "Nothing needs approval.",
        *(f"- {printable(line)}" for line in to_approve),
    ]
    path = plan.path.with_name(f"{plan.path.stem}-stays-at-site.txt")
    with path.open("a", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n\n")
    return path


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


def score_for_pool(
    plan: PathLike,
    models: Sequence[Path],
    output: PathLike,
    min_cell: int | None,
    approve: Approve | None,
) -> Export:
    """`validate`, for the models that `pool` wrote."""
    read = read_plan(plan, min_cell=min_cell)
    if read.job.validate is None:
        raise InputError(f"{read.path.name} has no [develop] table, so it has no models to score.")
    opened = _opened(models, [Model], read)
    scores, listed = read.job.validate(read.data, opened, read.options)
    return export(scores, listed, "scores", read, output, approve)


def pool(plan: PathLike, files: Paths, output: PathLike | None = None) -> Result:
    """Anywhere: the second stage, from the sites' summaries and scores (files or folders)."""
    read, paths = read_plan(plan), json_files(files)
    opened, findings = _opened(paths, read.job.pooled_files, read), Findings()
    for path in paths:
        findings.record_input(path)
    published = [table for table in read.data if isinstance(table, Published)]
    for file in (file for table in published for file in table.files):
        if os.path.isfile(file):  # Otherwise loading says so.
            findings.record_input(file)
    try:
        result = read.job.pool([*opened, *published], read.target, read.options)
        return finish(replace(result, inputs=findings.inputs()), read, output)
    except InputError:
        raise
    except (ArithmeticError, LookupError, ValueError, FitError) as error:
        # Each file is checked as it is read, but no check knows every number that data can give.
        raise InputError(
            "These files cannot be pooled, and one is probably damaged. Compare their SHA-256 with "
            f"the records at the sites. The cause was {type(error).__name__}: {error}"
        ) from error


def json_files(given: Paths, *within: str) -> list[Path]:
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
