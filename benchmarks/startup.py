"""Starting up, a command's fixed cost, and two cores against one. Run it on an idle machine.

Figures are seconds on the clock, unless they say otherwise.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat
from unittest.mock import patch

from cases import Case, prepared, write_plan
from interfaces import CASES, in_python
from peers import cost, print_rows, row

import trialbridge as tb


def clock(*arguments: object, repeats: int = 3) -> float:
    return min(cost(*arguments).clock for _ in range(repeats))


def warm(plan: str, jobs: int) -> float:
    """The analysis alone, without imports or the report."""
    return min(repeat(lambda: tb.run(plan, jobs=jobs), number=1, repeat=3))


def compiling(*names: str) -> float:
    """Processor seconds that these demos take with an empty cache, less those with a full one."""
    with TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=f"{folder}/cache"):
        demos = [("-m", "trialbridge", "demo", name, "--jobs", 1, "-o") for name in names]
        first, second = (
            sum(cost(*demo, f"{folder}/{run}{k}").processor for k, demo in enumerate(demos))
            for run in ("first", "second")
        )
    return first - second


def fixed_cost(case: Case) -> list[dict]:
    """What `trialbridge run` takes beyond the warm analysis: starting, reading and both reports."""
    inputs = prepared(case)
    analysis = min(in_python(case, inputs) for _ in range(4))
    with TemporaryDirectory() as folder:
        write_plan(Path(folder), case, inputs)
        command = ("-m", "trialbridge", "run", "plan.toml", "--jobs", 1, "-o")
        runs = [cost(*command, f"out{k}", folder=folder) for k in range(4)]
    given = f"{case.job}, {case.name}"
    return [
        row("fixed cost, processor time", given, min(run.processor for run in runs) - analysis),
        row("fixed cost", given, min(run.clock for run in runs) - analysis),
    ]


def measure() -> list[dict]:
    help_page, pandas = clock("-m", "trialbridge", "--help"), clock("-c", "import pandas")
    rows = [row("trialbridge --help", "", help_page, pandas, "import pandas")]
    rows += [one for case in CASES if case.name in ("small", "usual") for one in fixed_cost(case)]
    for name in ("periodontal", "arthritis"):
        with TemporaryDirectory() as folder:
            demo = ("-m", "trialbridge", "demo", name, "-o", folder, "--jobs")
            rows += [row("demo, two cores", name, clock(*demo, 2), clock(*demo, 1), "one core")]
            plan = f"{folder}/plan.toml"
            rows += [row("tb.run, two cores", name, warm(plan, 2), warm(plan, 1), "one core")]
    for names in (["periodontal"], ["arthritis"], ["periodontal", "arthritis"]):
        rows.append(row("first run's compiling", " and ".join(names), compiling(*names)))
    return rows


if __name__ == "__main__":
    print_rows(measure())
