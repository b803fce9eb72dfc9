"""Each measure pooled over held-out studies (Debray et al., BMJ 2017;356:i6460)."""

from collections.abc import Sequence
from dataclasses import replace
from math import nan, sqrt

import numpy as np

from trialbridge.pooling.effect import pool_hartung_knapp
from trialbridge.prediction.validation.measures import Measure, unlinked

COLUMNS = ["studies", "n", "value", "ci_low", "ci_high", "pi_low", "pi_high", "tau"]


def pooled(parts: Sequence[Measure], level: float, shared: float = 0) -> tuple[float, ...] | None:
    """A row of `COLUMNS`, from the studies that have an interval. τ is on the linked scale.

    τ² is by REML, and the interval is the wider of the normal and Hartung and Knapp's. `shared` is
    what the studies' dependence adds to the variance of a common value, as a share of it.
    """
    parts = [part for part in parts if part.linked()[1] > 0]
    if not parts:
        return None
    sizes = len(parts), sum(part.n for part in parts)
    if len(parts) == 1:
        return *sizes, parts[0].value, *parts[0].interval(level), nan, nan, nan
    theta, se = np.array([part.linked() for part in parts]).T
    df = np.array([part.df for part in parts])
    # With few degrees of freedom a small variance is often luck, so it is widened as t's is.
    v = se**2 * (df + 2) / df
    fit = replace(pool_hartung_knapp(theta, v, v, df), shared=shared / np.sum(1 / v))
    values = fit.estimate, *fit.interval(level), *fit.prediction_interval(level)
    return *sizes, *(unlinked(parts[0].metric, float(value)) for value in values), sqrt(fit.tau2)
