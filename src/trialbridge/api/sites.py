"""Both jobs when the data cannot leave their servers: `summarize`, `pool` and `validate`."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trialbridge.api.plan import PathLike, Plan, finish, read_plan
from trialbridge.api.save import Result
from trialbridge.core.errors import InputError, count
from trialbridge.core.folders import write_files
from trialbridge.core.stored import Stored, check_settings, read_stored
from trialbridge.core.text import bullets, file_stem
from trialbridge.data.labels import fold
from trialbridge.report.cover_page import cover_page

Paths = PathLike | Iterable[PathLike]


@dataclass(frozen=True, repr=False)
class Export:
    files: tuple[Path, ...]
    """The JSON files to hand over. Beside each is a page on what it holds."""
    to_approve: tuple[str, ...]
    """For the custodian, at the site only: small counts that a reader could work out."""

    def __repr__(self) -> str:
        text = f"Wrote {count(len(self.files), 'file')}:\n{bullets(map(str, self.files))}"
        if self.to_approve:
            text += "\n\nFor the custodian to approve first. This list stays at the site.\n"
        return text + bullets(self.to_approve)


def summarize(
    plan: PathLike,
    output: PathLike,
    *,
    min_cell: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Export:
    """At a site: write one summary for each of the plan's studies, and for its target.

    Nothing is written unless every study passes the disclosure check.
    """
    read = read_plan(plan, min_cell=min_cell, jobs=jobs, scheduler=scheduler)
    summaries: Sequence[Stored]
    if read.job == "transport":
        from trialbridge.api.transport_sites import summarize_trials

        summaries, listed = summarize_trials(read.data, read.target, read.options)
    else:
        from trialbridge.api.develop_sites import summarize_studies

        summaries, listed = summarize_studies(read.data, read.options, read.options.min_cell)
    if not summaries:
        raise InputError(f"{read.path.name} lists no data to summarize.")
    return _export(summaries, listed, "summary", read, output)


def validate(
    plan: PathLike, models: Paths, output: PathLike, *, min_cell: int | None = None
) -> Export:
    """At a site: score models (files, or a folder that `pool` wrote) on the plan's studies."""
    from trialbridge.api.develop_sites import validate_models
    from trialbridge.prediction.model import Model

    read = read_plan(plan, min_cell=min_cell)
    if read.job != "develop":
        raise InputError(f"{read.path.name} has no [develop] table, so it has no models to score.")
    opened = _opened(_files(models, "models/*.json", "held_out/*.json"), [Model], read)
    scores, listed = validate_models(read.data, opened, read.options, read.options.min_cell)
    return _export(scores, listed, "scores", read, output)


def pool(plan: PathLike, files: Paths, output: PathLike | None = None) -> Result:
    """Anywhere: the second stage, from the sites' summaries and scores (files or folders)."""
    read, paths = read_plan(plan), _files(files)
    result: Result
    if read.job == "transport":
        from trialbridge.api.transport_sites import pool_trials
        from trialbridge.effects.summary import TrialSummary
        from trialbridge.effects.target import TargetSummary

        opened = _opened(paths, [TrialSummary, TargetSummary], read)
        trials = [one for one in opened if isinstance(one, TrialSummary)]
        targets = [one for one in opened if isinstance(one, TargetSummary)]
        result = pool_trials(trials, targets, read.target, read.options)
    else:
        from trialbridge.api.develop_sites import SCORES, SUMMARIES, pool_studies

        opened = _opened(paths, [*SUMMARIES, SCORES], read)
        summaries = [one for one in opened if not isinstance(one, SCORES)]
        scores = [one for one in opened if isinstance(one, SCORES)]
        result = pool_studies(summaries, scores, read.options)
    inputs = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
    return finish(replace(result, inputs=inputs), read, output)


def _files(given: Paths, *within: str) -> list[Path]:
    """A folder stands for the files that match `within`, or else for all its JSON files."""
    found = []
    for path in map(Path, [given] if isinstance(given, str | os.PathLike) else given):
        if not path.is_dir():
            found.append(path)
            continue
        inside = [file for pattern in within for file in path.glob(pattern)]
        if not (inside := inside or list(path.glob("*.json"))):
            raise InputError(f"'{path}' holds no JSON file.")
        found += sorted(inside)
    return found


def _opened(paths: Sequence[Path], kinds: Sequence[type[Stored]], plan: Plan) -> list[Any]:
    opened: list[Any] = []
    seen: dict[tuple[bool, str], Path] = {}
    for path in paths:
        one: Any = read_stored(path, *kinds)
        if one.settings is not None:
            check_settings(one.settings, plan.options.settings(), path.name)
        if study := getattr(one, "study", None):
            key = (one.KIND.endswith("scores"), fold(study))
            if key in seen:
                raise InputError(f"The study '{study}' is here twice: '{seen[key]}' and '{path}'.")
            seen[key] = path
        opened.append(one)
    return opened


def _export(
    records: Sequence[Stored], listed: Sequence[str], prefix: str, plan: Plan, output: PathLike
) -> Export:
    files = {}
    for record in records:
        study = getattr(record, "study", None)
        stem = f"{prefix}-{file_stem(study)}" if study else "target"
        files[f"{stem}.json"] = record.to_json()
        files[f"{stem}.txt"] = cover_page(record, f"{stem}.json", plan.options.min_cell)
    # Several sites may deliver into one folder, so each plan clears only its own stale files.
    site = hashlib.sha256(os.fsencode(plan.path.resolve())).hexdigest()[:8]
    written = write_files(output, files, owner=f"{prefix} {site}")
    return Export(tuple(path for path in written if path.suffix == ".json"), tuple(listed))
