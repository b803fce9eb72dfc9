"""The 120 scenarios of Hong et al., under the published inference and ours.

With common random numbers a replicate has only 30 distinct trials, five for each selection model,
and each trial's weights serve all six outcome models.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy.optimize import brentq

from trialbridge.core import Bools, FitError, Floats, stream
from trialbridge.data.options import PUBLISHED
from trialbridge.data.studies import Population, Study
from trialbridge.effects.analysis import first_stage
from trialbridge.effects.comparison import Setup, TargetView, compare
from trialbridge.effects.estimators.outcomes import Outcomes, outcomes_of
from trialbridge.effects.first_stage.method_fit import MethodFit, fit_method, weights_of
from trialbridge.effects.methods import METHODS, Method
from trialbridge.effects.network.data import linked_studies
from trialbridge.effects.network.model import NetworkModel
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage.pool import Pooling, TargetError, pool_effect
from trialbridge.effects.weights.selection import Weights
from trialbridge.learners.glm import expit
from trialbridge.outcomes.continuous import Continuous
from trialbridge.pooling.estimates import ArmEstimates, TrialArms
from trialbridge.pooling.scales import DIFFERENCE
from trialbridge.simulation.experiment import (
    EFFECT_MEASURES,
    Experiment,
    effect_scores,
    failure_scores,
    numbered_covariates,
)

# The paper's Table 1: (φ₁, φ₂) of each outcome model, which are also (γ₁, γ₂) of each selection
# model. Selection model 1 is a random sample.
COEFFICIENTS = {1: (0, 0), 2: (1, 0), 3: (0, 1), 4: (1, 1), 5: (2, 1), 6: (1, 2)}
POPULATION, TARGET, PATIENTS, TRIALS = 11_500, 1_500, 300, 5
SCENARIOS = list(product(COEFFICIENTS, range(2, 7), (5, 4, 2, 0)))
"""Outcome model, selection model, and how many of the trials are random samples instead."""
OUTCOME = Continuous()
SETUPS = {"default": Setup(OUTCOME), "published": Setup(OUTCOME, PUBLISHED)}
REPLICATES = {
    "unweighted": 1000, "logistic": 1000, "gbm": 200, "superlearner": 1000, "bart": 200,
    "tmle": 1000, "network": 200,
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


def _both_inferences(
    method: Method, outcomes: Outcomes, weights: Mapping[str, Callable[[str], Weights]]
) -> dict[str, MethodFit]:
    """The fit under each inference that gives one. Only a model that extrapolates has two kinds
    of weights."""
    fits: dict[str, MethodFit] = {}
    with suppress(FitError):
        fits["default"] = fit_method(method, outcomes, weights["default"], SETUPS["default"])
        if method.sampler:
            fits["published"] = replace(fits["default"], setup=SETUPS["published"])
        else:
            own = weights["published" if method.extrapolates else "default"]
            fits["published"] = fit_method(method, outcomes, own, SETUPS["published"])
    return fits


def score(seed: int, replicate: int, methods: Sequence[str]) -> dict[str, Floats]:
    target, trials = draw(seed, replicate)
    by_trial = [name for name in methods if not METHODS[name].across_studies]
    scores = _by_trial(target, trials, seed, replicate, by_trial) if by_trial else {}
    return scores | {
        name: _together(target, trials, name) for name in methods if name not in scores
    }


def _together(target: Floats, trials: dict[tuple[int, int], Trial], method: str) -> Floats:
    """The paper has no such method, so there are no scores under its inference."""
    encoding = numbered_covariates(2)
    given = {"control": "0", "covariates": encoding.names, "methods": [method], "jobs": 1}
    options = TransportOptions.parse(given, "paper")
    population, scores = Population(target, np.ones(TARGET)), {}
    for model in COEFFICIENTS:
        studies = [
            Study(
                str(key),
                ("0", "1"),
                one.treated.astype(int),
                one.x,
                one.outcome(model),
                np.arange(len(one.x)),
            )
            for key, one in trials.items()
        ]
        summaries, described = first_stage(encoding, studies, population, options)
        by_key = dict(zip(trials, summaries, strict=True))
        for keys in {trials_of(selection, samples) for _, selection, samples in SCENARIOS}:
            data = linked_studies([by_key[key] for key in keys], (), {}, options)
            effect = NetworkModel(data, described, encoding, options).contrast(1, 0)
            scores[model, keys] = effect_scores(
                truth(model), effect.estimate, *effect.interval(0.95), effect.se, np.nan, 0
            )
    ours = np.array([scores[model, trials_of(*design)] for model, *design in SCENARIOS])
    return np.vstack([ours, np.full(ours.shape, np.nan)])


def _by_trial(
    target: Floats,
    trials: dict[tuple[int, int], Trial],
    seed: int,
    replicate: int,
    methods: Sequence[str],
) -> dict[str, Floats]:
    sds = target.std(axis=0)
    sds[0] = target[:, 0].std(ddof=1)
    view = TargetView(target.mean(axis=0), sds, target, np.ones(TARGET))
    error = TargetError(np.cov(target.T) / TARGET, TARGET, df=TARGET - 1)
    owner, steps = np.arange(2), np.array([0.0, 1.0])
    effects: dict[tuple[str, int, tuple[int, int], str], tuple[ArmEstimates, float]] = {}
    for key, trial in trials.items():
        comparison = compare(trial.x, trial.treated, view, owner, steps, (seed, replicate, *key))
        weights = {how: weights_of(comparison, setup) for how, setup in SETUPS.items()}
        outcomes = {m: outcomes_of(comparison, trial.outcome(m), OUTCOME) for m in COEFFICIENTS}
        for method, model in product(methods, COEFFICIENTS):
            for how, fit in _both_inferences(METHODS[method], outcomes[model], weights).items():
                smds = (np.average(trial.x, 0, fit.weights.values) - view.means) / sds
                estimate = fit.estimate(DIFFERENCE)
                effects[method, model, key, how] = estimate, float(np.abs(smds).mean())

    @cache  # With five random samples, the selection model makes no difference.
    def pool(method: str, model: int, keys: tuple[tuple[int, int], ...], how: str) -> list[float]:
        fitted = [one for key in keys if (one := effects.get((method, model, key, how)))]
        if not fitted:
            return failure_scores(TRIALS)
        pool_arms = SETUPS[how].conventions.pool_arms
        pooling = Pooling(error, OUTCOME, OUTCOME.effect_prior, pool_arms=pool_arms)
        pooled = pool_effect(TrialArms.of(estimate for estimate, _ in fitted), pooling).pooled
        smd = sum(smd for _, smd in fitted) / len(fitted)
        low, high = pooled.interval(0.95)
        lost = TRIALS - len(fitted)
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
    return [
        Experiment(
            "paper",
            cells,
            EFFECT_MEASURES,
            score,
            list(METHODS),
            REPLICATES,
            {},
        )
    ]
