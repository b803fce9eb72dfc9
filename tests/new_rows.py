"""A small model of each type of outcome, and patients from elsewhere."""

from functools import cache

import numpy as np
from develop_data import COUNTED, GRADED, TIMED, counted, fitted, graded, network, timed

FEW = {"north": {"usual": 200, "new": 200}}
ONE_ARM = {"away": {"new": 900}}


def binary(*given, **more):
    return network(*given, binary=True, **more)


KINDS = {
    "continuous": (network, {}),
    "binary": (binary, {"event": "yes"}),
    "count": (counted, COUNTED),
    "ordinal": (graded, GRADED),
    "time": (timed, TIMED),
}


@cache
def model_of(kind):
    draw, options = KINDS[kind]
    return fitted(draw(FEW), registries=[], approaches=["hierarchical"], **options).model


def weakened(kind, sizes=ONE_ARM, seed=5):
    """Here a recorded score means 0.6 as much, and sits higher."""
    rows = KINDS[kind][0](sizes, seed=seed)
    return rows.assign(score=rows.score / 0.6 + 0.8, age=55 + (rows.age - 55) / 0.6)


def received(model, rows, column="outcome", **asked):
    predicted = model.predict(rows, **asked)
    own = predicted.treatment.to_numpy() == np.repeat(rows.arm.to_numpy(), len(model.treatments))
    return predicted[column].to_numpy()[own]
