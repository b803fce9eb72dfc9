"""A plan: one job, its options and its files, in TOML."""

import os
import sys
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from trialbridge.api.jobs import JOBS, Job, job_named
from trialbridge.api.save import save
from trialbridge.core import InputError, checked_path, suggest
from trialbridge.core.result import Result
from trialbridge.core.stored import check_contents, check_format
from trialbridge.data.labels import as_list
from trialbridge.data.options import Options
from trialbridge.data.sources import (
    Data,
    Published,
    Target,
    data_from_plan,
    published_from_plan,
    target_from_plan,
)

FORMAT = 1
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Plan:
    path: Path
    job: Job
    options: Options
    data: list[Data | Published]
    target: Target | None
    keys: dict[str, Any]
    """As written, less files' folders and the values that keys list, which may name patients."""


def read_plan(path: PathLike, **overrides: Any) -> Plan:
    """`overrides` that are not None replace the plan's own keys."""
    path, keys, written = plan_keys(path)
    known = [
        *(one.alias or name for name, one in Options.model_fields.items()),
        *JOBS,
        "data",
        "published",
        "target",
    ]
    jobs = [job for job in JOBS if job in keys]
    own = job_named(jobs[0]).options.model_fields if jobs else {}
    for key in keys:
        if key not in known:
            hint = f"It belongs under [{jobs[0]}]." if key in own else suggest(key, known)
            raise InputError(f"{path.name}: '{key}' is not a known key. {hint}")
    if len(jobs) != 1 or not isinstance(keys[jobs[0]], dict):
        raise InputError(f"{path.name} needs one job: a [transport] or a [develop] table.")
    job_keys = keys.pop(jobs[0])
    if twice := keys.keys() & job_keys.keys():
        raise InputError(f"{path.name} sets '{min(twice)}' twice: also under [{jobs[0]}].")
    keys |= job_keys | {key: value for key, value in overrides.items() if value is not None}

    data: list[Data | Published] = [
        *(data_from_plan(entry, path.parent) for entry in as_list(keys.pop("data", []))),
        *(published_from_plan(entry, path.parent) for entry in as_list(keys.pop("published", []))),
    ]
    target = target_from_plan(keys.pop("target"), path.parent) if "target" in keys else None
    job = job_named(jobs[0])
    if target and not job.takes_target:
        raise InputError(f"{path.name}: [{jobs[0]}] takes no [target]; see target_registry.")
    return Plan(path, job, job.options.parse(keys, path.name), data, target, written)


def plan_keys(path: PathLike) -> tuple[Path, dict[str, Any], dict[str, Any]]:
    """The file, its keys, and those for the record."""
    path = checked_path(path)
    keys = _read_toml(path)
    check_contents(keys, path.name, sys.float_info.max)  # A filter may name any number.
    written = _for_the_record(keys)
    check_format(keys.pop("format", FORMAT), FORMAT, path.name)
    return path, keys, written


def _read_toml(path: Path) -> dict[str, Any]:
    from trialbridge.data.read.text import decode

    try:
        return tomllib.loads(decode(path))
    except OSError as error:
        raise InputError(f"Cannot read the plan '{path}': {error.strerror}.") from None
    except RecursionError:
        raise InputError(f"{path.name} is nested too deeply to be a plan.") from None
    except InputError:
        raise
    except ValueError as error:
        hint = ""
        if any(word in str(error) for word in ("Unescaped", "hex value")):
            hint = " Write a Windows path with / or within single quotes."
        raise InputError(f"{path.name} is not valid TOML: {error}.{hint}") from None


def _for_the_record(value: Any, key: str = "") -> Any:
    if key in ("keep", "drop", "subgroup", "missing", "recode") and isinstance(value, dict):
        return dict.fromkeys(value, "see the tables flow and harmonised")
    if isinstance(value, dict):
        return {name: _for_the_record(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_for_the_record(part) for part in value]
    is_path = key in ("file", "curves") and isinstance(value, str)
    return PureWindowsPath(value).name if is_path else value


def run(
    plan: PathLike,
    output: PathLike | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Run a plan's job and return its result, which is also saved if `output` names a folder."""
    read = read_plan(plan, jobs=jobs, scheduler=scheduler)
    if not read.data:
        raise InputError(f"{read.path.name} lists no [[data]] or [[published]].")
    return finish(read.job.run(read.data, read.target, read.options), read, output)


def finish(result: Result, plan: Plan, output: PathLike | None) -> Result:
    result = replace(result, plan=plan.keys)
    if output is not None:
        save(result, output)
    return result
