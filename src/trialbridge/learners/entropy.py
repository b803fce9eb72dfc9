"""Entropy balancing (Hainmueller, 2012)."""

import numpy as np

from trialbridge.core import FitError, Floats
from trialbridge.learners.matrices import independent_columns, solve

UNREACHABLE = "no weights can reach the target's means"


def entropy_weights(x: Floats, means: Floats) -> Floats:
    """The weights nearest to uniform, in Σ w log w, under which `x` has these `means`.

    They are proportional to exp(λᵀ(x − means)), where λ minimises the log of their sum.
    """
    centred = x - x.mean(axis=0)
    gaps = (x - means)[:, independent_columns(centred.T @ centred)]

    def tilted(multipliers: Floats) -> tuple[float, Floats]:
        eta = gaps @ multipliers
        weights = np.exp(eta - eta.max())
        return eta.max() + np.log(weights.sum()), weights / weights.sum()

    multipliers = np.zeros(gaps.shape[1])
    current, weights = tilted(multipliers)
    for _ in range(100):
        gap = weights @ gaps
        # The minimum is the weights' entropy, so below zero there is none.
        if not np.any(np.abs(gap) > 1e-11) or current < 0:
            break
        spread = (gaps - gap).T * weights @ (gaps - gap) + 1e-12 * np.eye(len(gap))
        step = solve(spread, -gap)
        for _ in range(60):
            proposed, weights = tilted(multipliers + step)
            if proposed <= current + 1e-13:
                break
            step = step / 2
        multipliers, current = multipliers + step, proposed
    if np.any(np.abs(weights @ x - means) > 1e-7):
        raise FitError(UNREACHABLE)
    return weights
