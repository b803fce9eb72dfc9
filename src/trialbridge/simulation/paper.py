"""The 120 scenarios of Hong et al., under the published inference and ours.

With common random numbers a replicate has only 30 distinct trials, five for each selection model,
and each trial's weights serve all six outcome models.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy.optimize import brentq

from trialbridge.core.arrays import Bools, Floats
from trialbridge.core.errors import FitError
from trialbridge.core.outcomes import CONTINUOUS, expit
from trialbridge.core.seeds import stream
from trialbridge.effects.comparison import Comparison, Setup, TargetView, compare
from trialbridge.effects.estimates import ArmEstimates, TrialArms
from trialbridge.effects.first_stage.fitting import MethodFit, fit_method
from trialbridge.effects.methods import METHODS
from trialbridge.effects.second_stage.pool import Pooling, TargetError, pool_effect
from trialbridge.pooling.scales import SCALES
from trialbridge.simulation.experiment import (
    EFFECT_MEASURES,
    Experiment,
    effect_scores,
    failure_scores,
)

# The paper's Table 1: (φ₁, φ₂) of each outcome model, which are also (γ₁, γ₂) of each selection
# model. Selection model 1 is a random sample.
COEFFICIENTS = {1: (0, 0), 2: (1, 0), 3: (0, 1), 4: (1, 1), 5: (2, 1), 6: (1, 2)}
POPULATION, TARGET, PATIENTS, TRIALS = 11_500, 1_500, 300, 5
SCENARIOS = list(product(COEFFICIENTS, range(2, 7), (5, 4, 2, 0)))
"""Outcome model, selection model, and how many of the trials are random samples instead."""
SETUPS = {"default": Setup(CONTINUOUS), "published": Setup(CONTINUOUS, as_published=True)}
REPLICATES = {
    "unweighted": 1000, "logistic": 1000, "gbm": 200, "superlearner": 1000, "bart": 200,
    "tmle": 1000,
}  # fmt: skip


@dataclass(frozen=True)
class Trial:
    x: Floats
    treated: Bools
    noise: Floats

    def outcome(self, model: int) -> Floats:
        """Y(a) ~ N(X₁ + X₂ + a·(2 + φ₁X₁ + φ₂X₂), 1)."""
        return self.x.sum(axis=1) + self.treated * (2 + self.x @ COEFFICIENTS[model]) + self.noise


def truth(model: int) -> float:
    return 2 + 0.5 * COEFFICIENTS[model][1]


def enrolment(scores: Floats, share: float) -> Floats:
    """Each person's chance of joining a trial: expit(γ₀ + score), with γ₀ solved for its mean."""
    reach = np.abs(scores).max() + 20
    return expit(scores + brentq(lambda a: expit(a + scores).mean() - share, -reach, reach))


def draw(seed: int, replicate: int) -> tuple[Floats, dict[tuple[int, int], Trial]]:
    """The target's rows, and the trials by selection model and position.

    The paper writes selection for P(S = 0), and S = 0 is a trial: trials lean to high X. All draw
    on the same 10,000 people, who keep their potential outcomes from one trial to the next.
    """
    rng = stream(seed, "paper", replicate)
    people = np.column_stack([rng.normal(size=POPULATION), rng.random(POPULATION) < 0.5])
    target, others = people[:TARGET], people[TARGET:]
    noise = rng.normal(size=(len(others), 2))
    trials = {}
    for model, gamma in COEFFICIENTS.items():
        chance = enrolment(others @ gamma, PATIENTS / len(others))
        for position in range(TRIALS):
            rows = np.flatnonzero(rng.random(len(others)) < chance)
            arm = rng.permutation(len(rows)) % 2
            trials[model, position] = Trial(others[rows], arm > 0, noise[rows, arm])
    return target[np.lexsort(target.T[::-1])], trials


def trials_of(selection: int, random_samples: int) -> tuple[tuple[int, int], ...]:
    return tuple((1 if i < random_samples else selection, i) for i in range(TRIALS))


def _both_inferences(comparison: Comparison, y: Floats, method: str) -> dict[str, MethodFit]:
    """The fit under each inference that gives one."""
    fits: dict[str, MethodFit] = {}
    with suppress(FitError):
        fit = fits["default"] = fit_method(comparison, y, method, SETUPS["default"])
        if method == "bart":  # Its draws do not depend on the inference.
            fits["published"] = replace(fit, setup=SETUPS["published"])
        elif METHODS[method].weights == "tmle":
            fits["published"] = fit_method(comparison, y, method, SETUPS["published"])
        else:  # Nor do these weights.
            outcome = METHODS[method].fit(comparison, fit.outcomes.standard, SETUPS["published"])
            fits["published"] = replace(fit, setup=SETUPS["published"], outcome=outcome)
    return fits


def score(seed: int, replicate: int, methods: Sequence[str]) -> dict[str, Floats]:
    target, trials = draw(seed, replicate)
    sds = target.std(axis=0)
    sds[0] = target[:, 0].std(ddof=1)
    view = TargetView(target.mean(axis=0), sds, target, np.ones(TARGET))
    error = TargetError(np.cov(target.T) / TARGET, TARGET, df=TARGET - 1)
    owner, steps = np.arange(2), np.array([0.0, 1.0])
    effects: dict[tuple[str, int, tuple[int, int], str], tuple[ArmEstimates, float]] = {}
    for key, trial in trials.items():
        comparison = compare(trial.x, trial.treated, view, owner, steps, (seed, replicate, *key))
        for method, model in product(methods, COEFFICIENTS):
            for how, fit in _both_inferences(comparison, trial.outcome(model), method).items():
                smds = (np.average(trial.x, 0, fit.weights.values) - view.means) / sds
                estimate = fit.estimate(SCALES["difference"])
                effects[method, model, key, how] = estimate, float(np.abs(smds).mean())

    @cache  # With five random samples, the selection model makes no difference.
    def pool(method: str, model: int, keys: tuple[tuple[int, int], ...], how: str) -> list[float]:
        found = [one for key in keys if (one := effects.get((method, model, key, how)))]
        if not found:
            return failure_scores(TRIALS)
        pooling = Pooling(error, as_published=SETUPS[how].as_published)
        pooled = pool_effect(TrialArms.of(estimate for estimate, _ in found), pooling).pooled
        smd = sum(smd for _, smd in found) / len(found)
        low, high = pooled.interval(0.95)
        lost = TRIALS - len(found)
        return effect_scores(truth(model), pooled.estimate, low, high, pooled.se, smd, lost)

    return {
        method: np.array(
            [
                pool(method, model, trials_of(selection, random_samples), how)
                for how, (model, selection, random_samples) in product(SETUPS, SCENARIOS)
            ]
        )
        for method in methods
    }


def experiments() -> list[Experiment]:
    cells = [
        {"outcome_model": om, "selection_model": sm, "random_samples": rs, "inference": how}
        for how, (om, sm, rs) in product(SETUPS, SCENARIOS)
    ]
    return [Experiment("paper", cells, EFFECT_MEASURES, score, list(METHODS), REPLICATES, {})]
