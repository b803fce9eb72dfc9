"""The answer if outcomes are missing not at random: pattern mixtures over the trials' summaries.

In an arm, a share p lack the outcome, and at random their mean would be m. An assumption puts m′ in
its place, which moves the arm's mean by p(m′ − m) (White, Higgins and Wood, Stat Med 2008;27:711).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy

from trialbridge.core import Floats, frame
from trialbridge.effects.methods import NETWORK
from trialbridge.effects.network.model import NetworkModel
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.pool import pool_effect
from trialbridge.effects.summary import MethodSummary, MissingOutcomes
from trialbridge.pooling.effect import Pooled
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.posterior import Posterior

STEPS = np.array([0.25, 0.5, 1, 1.5, 2])
FURTHER = np.array([3, 5, 10])
"""Shifts, in SDs on the link. The further ones are shown only on the way to a tipping point."""
Assumption = Callable[[MissingOutcomes], Floats]
"""To m′, as arms by values."""
Pooling = Callable[..., Pooled | Posterior]
"""From an assumption, and whether its values are known."""


def missing_outcomes(meta: MetaAnalysis, headline: NetworkModel | None) -> pd.DataFrame:
    """For the best method that works trial by trial. It has no rows if no outcome is missing.

    A network that heads the report, on just the same trials, is moved as far as that method is.
    """
    every = list(meta.each_primary())
    if headline and any(trials.keys() != set(headline.data.studies) for *_, trials in every):
        headline = None
    rows = []
    for treatment, method, trials in every:
        if not any(trial.missing for trial in trials.values()):
            continue
        pooled: Pooling = partial(_pooled, meta, list(trials.values()))
        if headline and not meta.options.baseline_risk:
            pair = map(headline.data.treatments.index, (treatment, meta.options.control))
            start = meta.effects[treatment, method].pooled
            method, pooled = (
                NETWORK,
                partial(_moved, headline.contrast(next(pair), next(pair)), start, pooled),
            )
        sd = float(np.mean([trial.outcome_sd for trial in trials.values()]))
        own = _assumptions(meta, pooled, meta.pooling.outcome.link_sd(sd))
        rows += [{"treatment": treatment, "method": method} | row for row in own]
    return frame(rows, "assumption shift treatment method estimate ci_low ci_high")


def _moved(
    effect: Posterior,
    start: Pooled | Posterior,
    pooled: Pooling,
    assumption: Assumption,
    known: bool = False,
) -> Posterior:
    end = pooled(assumption, known)
    shared = effect.shared + max(end.se**2 - start.se**2, 0)
    return replace(effect, estimate=effect.estimate + end.estimate - start.estimate, shared=shared)


def _assumptions(meta: MetaAnalysis, pooled: Pooling, sd: float) -> Iterator[dict[str, Any]]:
    outcome, options, family = meta.pooling.outcome, meta.options, meta.pooling.outcome.family

    def shifted(shift: float) -> Pooled | Posterior:
        def assumption(own: MissingOutcomes) -> Floats:
            control, treated = own.expected
            return np.array([control, family.mean(family.link(family.inside(treated)) + shift)])

        return pooled(assumption)

    def limit(side: int, shift: float) -> float:
        return shifted(shift).interval(options.level)[side]

    yield {"assumption": "missing at random", "shift": 0.0} | options.shown(shifted(0))
    steps = sd * np.r_[STEPS, FURTHER]
    results = {float(shift): shifted(shift) for shift in np.sort(np.r_[-steps, 0, steps])}
    limits = {shift: one.interval(options.level) for shift, one in results.items()}
    turns = [
        scipy.optimize.brentq(partial(limit, side), low, high, xtol=1e-6 * sd)
        for low, high in pairwise(results)
        for side in (0, 1)
        if limits[low][side] * limits[high][side] < 0
    ]
    tipping = min(turns, key=abs, default=0.0)
    for shift, result in results.items():
        if abs(shift) <= sd * STEPS[-1] or 0 < shift * tipping < 2 * tipping**2:
            yield {"assumption": "shift", "shift": shift} | options.shown(result)
    if turns:
        yield {"assumption": "tipping point", "shift": tipping} | options.shown(shifted(tipping))
    reference = pooled(lambda own: np.array([own.expected[0], own.reference]))
    yield {"assumption": "jump to reference"} | options.shown(reference)
    for name, value in outcome.failures(options.better).items():
        failed = pooled(partial(_all, value), known=True)
        yield {"assumption": name} | options.shown(failed)


def _all(value: float, own: MissingOutcomes) -> Floats:
    return np.full(own.expected.shape, value)


def _pooled(
    meta: MetaAnalysis, trials: list[MethodSummary], assumption: Assumption, known: bool = False
) -> Pooled | Posterior:
    """The variance at random stays, unless m′ is `known`; and that of p is added."""
    arms, outcome, scale = TrialArms.of(trials), meta.pooling.outcome, meta.pooling.scale
    shares, moves = np.zeros((2, len(trials), 2))
    for t, trial in enumerate(trials):
        if own := trial.missing:
            shares[t], change = own.shares, own.shares[:, None] * (assumption(own) - own.expected)
            moves[t] = change[:, 0]
            if outcome.levels and trial.curves:
                above, sizes = (
                    np.array([c.survival for c in trial.curves]),
                    1 / arms.inverse_sizes[t, :2],
                )
                moved = np.minimum.accumulate(np.clip(above + change, 0, 1), axis=1)
                before, after = (outcome.on_levels(a, sizes)[scale].values for a in (above, moved))
                moves[t] = after - before
    kept = 1 - shares * known
    added = moves**2 * (1 - shares) ** 2 / np.maximum(shares, 1e-12) * arms.inverse_sizes[:, :2]
    if outcome.per_exposure:
        added *= 2 / arms.inverse_sizes[:, :2] / np.array([[trial.ess] for trial in trials])
    variances = kept**2 * arms.variances[:, :2] + added
    twice_covariance = arms.variances @ [1, 1, -1] * kept.prod(axis=1)
    means = arms.values[:, :2] + moves
    changed = replace(
        arms,
        values=np.column_stack([means, means @ [-1, 1]]),
        variances=np.column_stack([variances, variances.sum(axis=1) - twice_covariance]),
    )
    return pool_effect(changed, meta.pooling).pooled
