"""The Super Learner, the six-method analysis and the real-trial demo, beside the R packages."""

from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from learner_inputs import Inputs, inputs
from peers import cost, print_rows, row, seconds

import trialbridge as tb
from trialbridge.effects.comparison import Setup, TargetView, compare
from trialbridge.effects.weights.superlearner import by_superlearner
from trialbridge.outcomes.continuous import Continuous

SIX = ["unweighted", "logistic", "gbm", "superlearner", "bart", "tmle"]


def ours(data: Inputs, methods: list[str]) -> float:
    """Through `tb.transport`, from frames to the result."""
    names = [f"x{j}" for j in range(data.x.shape[1])]
    target = pd.DataFrame(data.target, columns=names)
    trial = pd.DataFrame(data.x, columns=names).assign(
        study="A", arm=1 * data.treated, outcome=data.y
    )
    return seconds(
        lambda: tb.transport(trial, target, control=0, covariates=names, methods=methods, jobs=1)
    )


def weights_alone(data: Inputs) -> float:
    """What the peer's time covers: from arrays to the weights."""
    target, columns = data.target, data.x.shape[1]
    view = TargetView(target.mean(axis=0), target.std(axis=0), target, np.ones(len(target)))
    given = data.x, data.treated, view, np.arange(columns), np.arange(columns) % 2.0, (0,)
    return seconds(lambda: by_superlearner(compare(*given), Setup(Continuous())))


def demo() -> dict:
    """R makes one pass over the three trials, with gaps filled by medians and no report."""
    with TemporaryDirectory() as folder:
        arguments = ("-m", "trialbridge", "demo", "periodontal", "-o", folder, "--jobs", 1)
        spent = min(cost(*arguments).processor for _ in range(2))
        trials, target = (pd.read_csv(f"{folder}/{name}.csv") for name in ("trials", "target"))

    def filled(rows: pd.DataFrame) -> pd.DataFrame:
        numbers = rows.replace({"no": 0, "yes": 1}).astype(float)
        return numbers.fillna(numbers.median())

    peer = [
        Inputs(
            filled(rows[list(target)]).to_numpy(),
            (rows.arm != "control").to_numpy(),
            filled(rows[["outcome"]]).outcome.to_numpy(),
            filled(target).to_numpy(),
        ).six_methods_in_r()
        for _, rows in trials.groupby("study")
    ]
    total = None if None in peer else sum(sum(one.values()) for one in peer)
    return row("demo periodontal", "20 imputations, report", spent, total, "R, one pass")


def measure() -> list[dict]:
    rows = []
    for data in (inputs(300, 1500, 2), inputs(300, 1500, 10)):
        peer = data.six_methods_in_r()
        stacked, every = peer and peer["superlearner"], peer and sum(peer.values())
        rows += [
            row("Super Learner's weights", data, weights_alone(data), stacked, "SuperLearner"),
            row("Super Learner", data, ours(data, ["superlearner"]), stacked, "SuperLearner"),
            row("six methods", data, ours(data, SIX), every, "R packages"),
        ]
    return [*rows, demo()]


if __name__ == "__main__":
    print_rows(measure())
