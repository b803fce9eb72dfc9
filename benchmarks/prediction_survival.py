"""`develop` for a time to an event, beside a continuous outcome of the same size."""

from dataclasses import replace

from cases import Case, prepared
from interfaces import in_python
from peers import print_rows, row

CASES = [
    Case("usual", "develop"),
    Case("60 trials", "develop", trials=60),
    Case("1,000,000 other rows", "develop", others=1_000_000),
]


def least(case: Case) -> float:
    inputs = prepared(case)
    return min(in_python(case, inputs) for _ in range(2))


def measure() -> list[dict]:
    return [
        row(
            "time to an event",
            case.name,
            least(replace(case, outcome="time")),
            least(case),
            "continuous",
        )
        for case in CASES
    ]


if __name__ == "__main__":
    print_rows(measure())
