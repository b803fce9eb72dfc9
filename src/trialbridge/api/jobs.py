"""The two jobs behind one interface. Each is imported only when a plan asks for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from trialbridge.core import Note, Stored
from trialbridge.core.result import Result
from trialbridge.data.options import Options


@dataclass(frozen=True)
class Job:
    """Its functions take the studies or opened files, then the target, and then the options."""

    options: type[Options]
    run: Callable[[Any, Any, Any], Result]
    check: Callable[[Any, Any, Any], tuple[dict[str, Any], Sequence[Note]]]
    summarize: Callable[[Any, Any, Any], tuple[Sequence[Stored], list[str]]]
    """It gives a site's summaries, and what its custodian should approve."""
    pool: Callable[[Any, Any, Any], Result]
    """The plan's `Published` tables follow the opened files."""
    pooled_files: Sequence[type[Stored]]
    report: str
    """The name of a function from the result to its `Report`. Only saving imports it."""
    takes_target: bool = False
    validate: Callable[[Any, Any, Any], tuple[Sequence[Stored], list[str]]] | None = None
    """It takes models in the target's place."""


JOBS = ("transport", "develop")


def job_named(name: str) -> Job:
    return import_module(f"trialbridge.api.{name}").JOB
