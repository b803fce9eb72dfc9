"""Each feature through Python and the command line, from small to large. No peer is timed.

`python benchmarks/interfaces.py [WORD...]` runs the cases whose job and name have every word.
Python's figure is the processor time of one call on frames, after a warm-up. The command line's is
that of a whole process, which reads CSV files and writes both reports.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from cases import Case, Inputs, prepared, write_plan
from peers import cost, print_rows, row
from threadpoolctl import threadpool_limits

import trialbridge as tb

SIZES = {
    "small": {"trials": 3, "patients": 80, "others": 200, "covariates": 4},
    "usual": {},
    "missing values": {"missing": 0.1},
    "40 covariates": {"covariates": 40, "patients": 600},
    "50 trials": {"trials": 50},
    "trials of 3,000": {"patients": 3000},
    "trials of 30,000": {"patients": 30_000},
    "100,000 other rows": {"others": 100_000},
    "100,000 other rows, missing values": {"others": 100_000, "missing": 0.05},
    "1,000,000 other rows": {"others": 1_000_000},
}
FEATURES = {
    "binary": {"outcome": "binary"},
    "time to an event": {"outcome": "time"},
    "count": {"outcome": "count"},
    "ordinal": {"outcome": "ordinal"},
    "clusters": {"clusters": 20},
    "dropout, with an earlier visit": {"dropout": 0.2},
    "a network with published trials": {"treatments": 6, "published": 5},
}
SCALES = {"": {}, ", large": {"patients": 3000, "others": 20_000}}
CASES = [
    Case(name, job, **given)
    for job in ("transport", "develop")
    for name, given in [
        *SIZES.items(),
        *(
            (name + how, own | more)
            for name, own in FEATURES.items()
            for how, more in SCALES.items()
        ),
    ]
] + [Case("subgroups" + how, "transport", subgroups=True, **more) for how, more in SCALES.items()]


def commands(case: Case) -> list[str]:
    lines = ["run plan.toml -o out --jobs 1"]
    if case.name in ("usual", "1,000,000 other rows"):
        lines += ["init studies.csv", "check plan.toml"]
        if case.job == "develop":
            lines += ["validate out/model.json studies.csv -o scored"]
            lines += ["recalibrate out/model.json studies.csv -o updated"]
    if case.name == "usual":
        lines += ["summarize plan.toml -o site --jobs 1", "pool plan.toml site -o pooled"]
        lines += ["validate plan.toml pooled -o site"] if case.job == "develop" else []
    return lines


def in_python(case: Case, given: Inputs) -> float:
    studies = [tb.Data(given.studies, cluster="clinic") if case.clusters else given.studies]
    studies += [] if given.published is None else [tb.Published(given.published)]
    target = [] if given.target is None else [given.target]
    with threadpool_limits(1):
        start = process_time()
        getattr(tb, case.job)(studies, *target, jobs=1, **given.options)
        return process_time() - start


def timed(case: Case) -> list[dict]:
    warm_up = replace(case, **SIZES["small"], clusters=case.clusters // 2)
    in_python(warm_up, prepared(warm_up))
    given = prepared(case)
    rows = [row(f"tb.{case.job}", case.name, in_python(case, given))]
    with TemporaryDirectory() as folder:
        write_plan(Path(folder), case, given)
        for line in commands(case):
            spent = cost("-m", "trialbridge", *line.split(), folder=folder)
            feature = f"trialbridge {' '.join(line.split()[:2])} ({case.job})"
            rows += [row(feature, case.name, spent.processor)]
            rows += [row(feature, case.name, spent.megabytes, unit="MB")]
    return rows


def measure(*wanted: str) -> list[dict]:
    rows = []
    for case in CASES:
        if all(word in f"{case.job} {case.name}" for word in wanted):
            print(f"Timing {case.job}: {case.name}", file=sys.stderr)
            rows += timed(case)
    return rows


if __name__ == "__main__":
    print_rows(measure(*sys.argv[1:]))
