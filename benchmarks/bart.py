"""BART's means in a target, beside `dbarts` and `stochtree`: 200 trees and 1,100 sweeps each."""

from importlib.util import find_spec

import numpy as np
from learner_inputs import Inputs, inputs
from peers import print_rows, seconds

from trialbridge.learners.bart.fit import bart


def ours(data: Inputs, probit: bool) -> float:
    weights, rng = np.ones(len(data.target)), np.random.default_rng(0)
    return seconds(lambda: bart(*data, weights, rng, probit=probit), 5 if len(data.x) < 1000 else 1)


def stochtree(data: Inputs) -> float:
    from stochtree import BARTModel

    def means() -> np.ndarray:
        model, rows = BARTModel(), len(data.target)
        model.sample(
            X_train=np.column_stack([data.x, data.treated]),
            y_train=data.y,
            X_test=np.column_stack([np.tile(data.target, (2, 1)), np.repeat([0, 1], rows)]),
            num_gfr=0,
            num_burnin=100,
            num_mcmc=1000,
            general_params={"num_threads": 1, "random_seed": 0},
            mean_forest_params={"num_trees": 200},
        )
        return model.y_hat_test.reshape(2, rows, -1).mean(axis=1)

    return seconds(means, repeats=1)


def row(data: Inputs, peer: float | None, peer_name: str = "dbarts", probit: bool = False) -> dict:
    return {
        "feature": "probit BART" if probit else "BART",
        "input": str(data),
        "ours": ours(data, probit),
        "peer": peer,
        "peer_name": peer_name,
        "unit": "s",
    }


def measure() -> list[dict]:
    usual, wide = inputs(300, 1500, 2), inputs(300, 1500, 10)
    events = wide._replace(y=(wide.y > 2).astype(float))
    return [
        row(usual, usual.in_r("bart.R")),
        row(usual, stochtree(usual) if find_spec("stochtree") else None, "stochtree"),
        row(wide, wide.in_r("bart.R")),
        row(events, events.in_r("bart.R"), probit=True),
        row(inputs(1000, 50_000, 10), None),
        row(inputs(100_000, 1500, 10), None),
    ]


if __name__ == "__main__":
    print_rows(measure())
