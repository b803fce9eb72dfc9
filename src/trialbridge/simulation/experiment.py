"""What the runner runs: data sets drawn by replicate, and scored by method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialbridge.core import Floats
from trialbridge.data.studies import Covariate, Encoding


@dataclass(frozen=True)
class Experiment:
    """Scenarios that share their random numbers, and so are run together."""

    name: str
    cells: Sequence[Mapping[str, Any]]
    """The labels of each row of results."""
    measures: Sequence[str]
    """Each is a value of one replicate, whose mean over replicates is reported."""
    score: Callable[[int, int, Sequence[str]], Mapping[str, Floats]]
    """From (seed, replicate, methods) to each method's cells by measures.

    A method's scores must not depend on which other methods ran with it.
    """
    methods: Sequence[str]
    """All that it can run, in the order of its tables."""
    replicates: Mapping[str, int]
    """The methods that run by default, and how often."""
    settings: Mapping[str, Any]
    """Whatever else must be the same for two runs' replicates to be merged."""


COUNTS = ("failed", "failed_fits")
"""These measures are summed: replicates with no estimate, and trials that a method failed on."""

EFFECT_MEASURES = ("bias", "mse", "coverage", "width", "se", "balance", *COUNTS)


def effect_scores(
    truth: float, estimate: float, low: float, high: float, se: float, balance: float, lost: int
) -> list[float]:
    """One replicate's `EFFECT_MEASURES`. No estimate (NaN) counts as an interval that missed."""
    error, covered = estimate - truth, float(low <= truth <= high)
    return [error, error**2, covered, high - low, se, balance, float(np.isnan(estimate)), lost]


def failure_scores(lost: int) -> list[float]:
    return effect_scores(0, np.nan, np.nan, np.nan, np.nan, np.nan, lost)


def numbered_covariates(count: int) -> Encoding:
    return Encoding(covariates=[Covariate(name=f"x{k + 1}") for k in range(count)])
