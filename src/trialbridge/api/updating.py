"""A finished model on new rows, from files: on one machine, or at a site with its approval."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trialbridge.api.jobs import JOBS, job_named
from trialbridge.api.plan import PathLike, Plan, plan_keys, read_plan
from trialbridge.api.save import save
from trialbridge.api.sites import Approve, Export, Paths, export, json_files, score_for_pool
from trialbridge.core import InputError, checked_path, count
from trialbridge.core.parallel import on_one_thread
from trialbridge.data.disclosure import LAST_RESORT, dominated
from trialbridge.data.labels import as_list, fold
from trialbridge.data.merging import changes, merged
from trialbridge.data.sources import Data, data_from_plan
from trialbridge.prediction.model import Model, load_model
from trialbridge.prediction.updating import scoring
from trialbridge.prediction.updating.recalibration import recalibrated, together
from trialbridge.prediction.updating.result import ModelValidation
from trialbridge.prediction.updating.rows import OPTIONS, NewRows, new_rows, options_for


def report_validation(
    model: Path, files: Sequence[Path], output: Path, **options: Any
) -> ModelValidation:
    """`files` are tables, or one plan, or the sites' scores."""
    opened = load_model(model)
    data, given, plan = _given(opened, files, options)
    data = [file for one in data for file in (json_files(one) if _is_folder(one) else [one])]
    result = replace(opened.validate(data, **given), plan=plan.keys if plan else None)
    save(result, output)
    return result


def save_recalibration(
    model: Path, files: Sequence[Path], output: Path, slope: bool | None, **options: Any
) -> tuple[Model, list[str]]:
    """Also the remarks on the tables."""
    if checked_path(output).resolve() == checked_path(model).resolve().parent:
        raise InputError(f"'{output}' holds the model itself. Write the new one elsewhere.")
    opened = load_model(model)
    data, given, _ = _given(opened, files, options)
    rows = new_rows(opened, data, given, "recalibrate")
    new = recalibrated(opened, rows, slope)
    save(new, output)
    return new, list(map(str, rows.loaded.notes))


def validate(
    plan: PathLike,
    models: Paths,
    output: PathLike,
    *,
    min_cell: int | None = None,
    approve: Approve | None = None,
) -> Export:
    """At a site: score models (files, or a folder that `pool` wrote) on the plan's studies.

    With a plan that has a job, the scores are for `pool`. With one that has only its `[[data]]`,
    they are of one finished model, and are for its `Model.validate`. The disclosure check and
    `approve` are as in `summarize`.
    """
    path, keys, _ = plan_keys(plan)
    for_pool = any(job in keys for job in JOBS)
    files = json_files(
        models, *(["models/*.json", "held_out/*.json"] if for_pool else ["model.json"])
    )
    # No pool knows a recalibrated model.
    if for_pool and (len(files) != 1 or not load_model(files[0]).recalibrations):
        return score_for_pool(plan, files, output, min_cell, approve)
    if len(files) != 1:
        raise InputError(f"{path.name} has no [develop] table, so it scores one model at a time.")
    model = load_model(files[0])
    read, given = _at_site(plan, model, min_cell)
    rows = _as_summarised(model, given)
    _stop_at(list(scoring.revealing(model, rows, exported=True)))
    scored, notes = on_one_thread(partial(scoring.scored_studies, model), rows)
    listed = list(map(str, [*rows.loaded.notes, *notes])) + changes(given.studies, rows.studies)
    return export(scored, listed, "scores", read, output, approve)


def recalibrate(
    plan: PathLike,
    model: PathLike,
    output: PathLike,
    *,
    slope: bool | None = None,
    min_cell: int | None = None,
    approve: Approve | None = None,
) -> Export:
    """At a site: write the model, recalibrated to the plan's studies, to hand over.

    The plan needs only its `[[data]]`. `slope` is as in `Model.recalibrate`, and `approve` as in
    `summarize`.
    """
    opened = load_model(model)
    read, given = _at_site(plan, opened, min_cell)
    rows = _as_summarised(opened, given, levels=False)  # The cut points need the true ones.
    new, options = recalibrated(opened, rows, slope), rows.options
    patients = together(opened, rows.studies)[0]
    _stop_at(dominated(patients, opened.encoding, options, exported=True))
    listed = [*map(str, rows.loaded.notes), *changes(given.studies, rows.studies)] + [
        f"In all, {count(size, 'patient')} had {cell}, which the cut points roughly tell."
        for cell, members in options.outcome_type.cells(patients.y).items()
        if 0 < (size := int(np.sum(members))) < options.min_cell
    ]
    return export([new], listed, "recalibrated", read, output, approve)


def _at_site(plan: PathLike, model: Model, min_cell: int | None) -> tuple[Plan, NewRows]:
    read, given = plan_for(plan, model, {"min_cell": min_cell})
    rows = new_rows(model, read.data, given, read.path.name)
    return replace(read, options=rows.options), rows


def _as_summarised(model: Model, rows: NewRows, *, levels: bool = True) -> NewRows:
    """A study of the model's own has sent a summary. Its true rows would differ from that by
    exactly the patients whom it merged."""
    own = set(map(fold, model.studies))
    studies = [
        merged(study, model.encoding, rows.options, levels=levels)
        if fold(study.name) in own
        else study
        for study in rows.studies
    ]
    return replace(rows, studies=studies)


def _given(
    model: Model, files: Sequence[Path], options: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any], Plan | None]:
    """The tables and the options, and the plan that they came from."""
    if not any(file.suffix.lower() == ".toml" for file in files):
        return list(files), {k: value for k, value in options.items() if value is not None}, None
    if len(files) > 1:
        raise InputError("Give either one plan, which lists its own data, or data files.")
    read, given = plan_for(files[0], model, options)
    return read.data, given, read


def plan_for(
    path: PathLike, model: Model, overrides: Mapping[str, Any]
) -> tuple[Plan, dict[str, Any]]:
    """A plan of new rows, and its options for them. A whole `develop` plan also serves: what it
    says of fitting is passed over, but its outcome must be the model's."""
    path, keys, written = plan_keys(path)
    if "develop" in keys:
        whole = read_plan(path)
        ours = options_for(model, {}, path.name)
        for key in ("horizon", "outcome_levels"):
            if getattr(whole.options, key) != getattr(ours, key):
                raise InputError(
                    f"{path.name}: {key} is {getattr(whole.options, key)}, but the model's is "
                    f"{getattr(ours, key)}."
                )
        named = whole.options.model_fields_set | {"study", "arm", "outcome"}
        given = whole.options.model_dump(include=named & set(OPTIONS))
        data = [table for table in whole.data if isinstance(table, Data)]
    else:
        data = [data_from_plan(entry, path.parent) for entry in as_list(keys.pop("data", []))]
        given = keys
    if not data:
        raise InputError(f"{path.name} lists no [[data]].")
    given |= {key: value for key, value in overrides.items() if value is not None}
    options = options_for(model, given, path.name)
    return Plan(path, job_named("develop"), options, [*data], None, written), given


def _is_folder(given: Any) -> bool:
    return isinstance(given, Path) and os.path.isdir(given)


def _stop_at(problems: Sequence[str]) -> None:
    if problems:
        raise InputError("\n".join([*problems, LAST_RESORT]))
