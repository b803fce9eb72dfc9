"""Counts, ordered levels, clusters and earlier visits, as they strain `develop`.

Each is scored on the model's average effect, and on what it predicts for a patient with X = 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from trialbridge.core import Bools, FitError, Floats, InputError, stream
from trialbridge.data.studies import Study
from trialbridge.learners.glm import expit, logit
from trialbridge.prediction.options import HIERARCHICAL
from trialbridge.prediction.second_stage import as_models, fit_models
from trialbridge.prediction.tables.models import average_effects
from trialbridge.simulation import experiment
from trialbridge.simulation.outcomes.designs import Clusters, Counts, Levels, Visits
from trialbridge.simulation.prediction_stress import ARMS, network_of, predicted_effect

# IIa has no τ, whose prior would hide an interval that is too short.
METHODS = [HIERARCHICAL, "IIa"]
SCORED = ("average effect", "predicted effect")
EFFECT, SLOPES = -0.5, np.array([0.5, 0.3])


@dataclass(frozen=True)
class Design:
    """Two standard normal covariates, and a continuous outcome unless another is named."""

    name: str
    counts: Counts | None = None
    levels: Levels | None = None
    binary: bool = False
    clusters: Clusters | None = None
    visits: Visits | None = None
    trials: int = 3
    patients: int = 300
    replicates: int = 250

    @property
    def options(self) -> dict[str, Any]:
        if self.counts:
            return {"outcome_type": "count", "exposure": "exposure"}
        if self.levels:
            return {"outcome_levels": self.levels.outcome.levels}
        return {"event": "1"} if self.binary else {}


def _shorter_if_treated(x: Floats, treated: Bools) -> Floats:
    return np.exp(0.3 * x[:, 0] - 0.5 * treated)


_COUNTS, _LEVELS = Counts(exposure=_shorter_if_treated), Levels(strength=(2, 1.3, 0.6, 0))
_TWELVE = Design("12 clusters", clusters=Clusters(count=12), trials=1, patients=600)
_VISITS, _IGNORED = Visits(), Visits(used=False)
DESIGNS = [
    Design("overdispersed counts", _COUNTS),
    Design("zero-inflated counts", _COUNTS.model_copy(update={"zeros": 0.4})),
    Design("counts, 12 trials of 40", _COUNTS, trials=12, patients=40),
    Design("levels", levels=Levels()),
    Design("levels, odds not proportional", levels=_LEVELS),
    Design("levels, 12 trials of 40", levels=Levels(), trials=12, patients=40, replicates=100),
    _TWELVE,
    replace(_TWELVE, name="40 clusters", clusters=Clusters(count=40)),
    replace(_TWELVE, name="12 clusters, binary", binary=True),
    replace(_TWELVE, name="12 clusters, counts", counts=_COUNTS),
    replace(_TWELVE, name="12 clusters, levels", levels=Levels()),
    Design("visits", visits=_VISITS),
    Design("visits ignored", visits=_IGNORED),
    Design("visits, counts", _COUNTS, visits=_VISITS),
    Design("visits ignored, counts", _COUNTS, visits=_IGNORED),
    Design("visits, levels", levels=Levels(), visits=_VISITS, replicates=100),
    Design("visits ignored, levels", levels=Levels(), visits=_IGNORED, replicates=100),
]


def draw(design: Design, name: str, rng: np.random.Generator) -> Study:
    n, cluster, exposure, visits = design.patients, None, None, None
    x, treated = rng.normal(size=(n, len(SLOPES))), np.arange(n) < n / 2
    baseline = x @ SLOPES
    if design.clusters:
        cluster, treated, shift = design.clusters.assign(x, 0.5, rng)
        baseline += shift
    eta = baseline + EFFECT * treated
    if design.counts:
        y, exposure = design.counts.draw(x, treated, eta + 1, rng)
    elif design.levels:
        y = design.levels.draw(baseline, np.where(treated, EFFECT, 0.0), rng)
    else:
        y = (rng.random(n) < expit(eta)).astype(float) if design.binary else rng.normal(eta)
    if design.visits:
        recorded, stays = design.visits.draw(y, treated, rng)
        y, visits = np.where(stays, y, np.nan), recorded if design.visits.used else None
        exposure = None if exposure is None else np.where(stays, exposure, np.nan)
    more: dict[str, Any] = {"exposure": exposure, "cluster": cluster, "auxiliary": visits}
    return Study(name, ARMS, treated.astype(int), x, y, np.arange(n), **more)


def truths(design: Design) -> tuple[float, float]:
    """At X = 0, over all clusters."""
    shifts = ndtri((np.arange(1000) + 0.5) / 1000) * (design.clusters.sd if design.clusters else 0)
    effects = [np.full(len(shifts), effect) for effect in (0, EFFECT)]
    if design.counts:
        return EFFECT, design.counts.effects(shifts + 1, effects)["difference"]
    if design.levels:
        control, treated = (design.levels.above(shifts, own).sum(1).mean() for own in effects)
        return design.levels.effects(shifts, effects, 0.5)["odds_ratio"], treated - control
    if design.binary:
        risks = np.array([expit(shifts + own).mean() for own in effects])
        return float(logit(risks) @ [-1, 1]), float(risks @ [-1, 1])
    return EFFECT, EFFECT


def score(design: Design, seed: int, replicate: int, methods: Sequence[str]) -> dict[str, Floats]:
    rng = stream(seed, "develop", design.name.replace(" ignored", ""), replicate)
    studies = [draw(design, f"trial {k}", rng) for k in range(design.trials)]
    scores = dict.fromkeys(methods, np.array([experiment.failure_scores(len(studies))] * 2))
    try:
        network = network_of(studies, design.name, approaches=METHODS, **design.options)
    except (FitError, InputError):
        return scores
    fitted, lost = fit_models(network, [None])[None], len(studies) - len(network.stages)
    for name, model in as_models(network, None, fitted).items():
        ((_, average, se),) = average_effects(network, fitted.stages[name], network)
        reach, predicted = (
            model.critical_value * se,
            predicted_effect(model, np.zeros((1, len(SLOPES)))),
        )
        both = (average, average - reach, average + reach, se), predicted
        pairs = zip(truths(design), both, strict=True)
        scores[name] = np.array(
            [experiment.effect_scores(t, *own, np.nan, lost) for t, own in pairs]
        )
    return {name: scores[name] for name in methods}


def experiments() -> list[experiment.Experiment]:
    return [
        experiment.Experiment(
            name=f"develop: {one.name}",
            cells=[{"scenario": f"develop: {one.name}, {what}"} for what in SCORED],
            measures=experiment.EFFECT_MEASURES,
            score=partial(score, one),
            methods=METHODS,
            replicates=dict.fromkeys(METHODS, one.replicates),
            settings={"trials": one.trials, "patients": one.patients},
        )
        for one in DESIGNS
    ]
