"""Times to an event that strain `develop`, scored on a typical patient's difference in risk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trialbridge.core import Bools, FitError, Floats, InputError, stream
from trialbridge.data.studies import Study
from trialbridge.learners.glm import expit
from trialbridge.learners.survival.follow_up import INTERVALS
from trialbridge.prediction.second_stage import as_models, fit_models
from trialbridge.simulation import experiment
from trialbridge.simulation.prediction_stress import (
    ARMS,
    METHOD,
    as_experiment,
    network_of,
    predicted_effect,
)
from trialbridge.simulation.scenario import ByPatient

STEPS, REPLICATES = 96, 400
TIMES = np.linspace(0, 1, STEPS + 1)
"""The horizon is 1. Effects are constant within each of these steps."""
SCORED_AT = {"by a third of the horizon": 1 / 3, "by the horizon": 1.0}
TYPICAL = np.array([[0.0, 0.5]])


def _proportional(time: Floats) -> Floats:
    return np.full(len(time), -0.5)


def _delayed(time: Floats) -> Floats:
    return np.where(time > 0.25, -0.8, 0)


def _crossing(time: Floats) -> Floats:
    return np.where(time < 0.25, 0.5, -0.7)


def _none(time: Floats) -> Floats:
    return np.zeros(len(time))


def _u_shaped(x: Floats, treated: Bools) -> Floats:
    return 0.5 * x[:, 0] ** 2 + 0.3 * x[:, 0]


def _treated_extremes_leave(x: Floats, treated: Bools) -> Floats:
    return 0.1 + treated * x[:, 0] ** 2


def _prognosis(x: Floats, treated: Bools) -> Floats:
    return 0.6 * x[:, 0] + 0.4 * (x[:, 1] - 0.5)


def _at_random(x: Floats, treated: Bools) -> float:
    return 0.3


def _treated_and_ill_leave(x: Floats, treated: Bools) -> Floats:
    return np.where(treated, 0.8 * np.exp(1.2 * x[:, 0]), 0.2)


@dataclass(frozen=True)
class Survival:
    """X₁ is standard normal and X₂ is 0 or 1. Each study has a Weibull baseline of its own."""

    name: str
    effect: Callable[[Floats], Floats] = _proportional
    """The log hazard ratio, by time."""
    prognosis: ByPatient = _prognosis
    censoring: ByPatient = _at_random
    """Its hazard."""
    ends: tuple[float, ...] = (1.5, 1.5, 1.5, 1.5)
    """Each trial's last time."""
    patients: int = 300
    hazard: float = 0.7
    """A typical control's cumulative hazard at the horizon."""
    shape: float = 1.3
    registry: int = 0
    """Its patients, of whom the frailer are treated; their frailty is not measured."""
    visits: int = 0
    """If any, events are seen only at these, each in a window of a twentieth of their spacing."""


SURVIVAL = [
    Survival("survival, proportional"),
    Survival("survival, delayed effect", _delayed),
    Survival("survival, crossing curves", _crossing),
    Survival("survival, censoring by prognosis", censoring=_treated_and_ill_leave),
    Survival("survival, censoring by curved prognosis", _none, _u_shaped, _treated_extremes_leave),
    Survival("survival, unequal follow-up, delayed effect", _delayed, ends=(0.2, 0.4, 0.6, 1.5)),
    Survival("survival, 20 trials of 40", ends=(1.5,) * 20, patients=40),
    Survival("survival, confounded registry", ends=(1.5, 1.5), registry=2000),
    Survival("survival, rare event", hazard=0.03),
    Survival("survival, three visits", visits=3),
]


def _cumulative(scenario: Survival, shape: float) -> Floats:
    """Arms by `TIMES`, for a typical patient."""
    log_ratios = np.outer([0, 1], scenario.effect(TIMES[1:] - 0.5 / STEPS))
    steps = scenario.hazard * np.diff(TIMES**shape) * np.exp(log_ratios)
    return np.pad(np.cumsum(steps, axis=1), [(0, 0), (1, 0)])


def draw_survival(scenario: Survival, rng: np.random.Generator) -> list[Study]:
    plan = [(f"trial {k}", scenario.patients, end) for k, end in enumerate(scenario.ends)]
    studies = []
    for name, n, end in plan + (
        [("registry", scenario.registry, 1.5)] if scenario.registry else []
    ):
        x = np.column_stack([rng.normal(size=n), rng.random(n) < 0.5])
        treated, eta = np.arange(n) < n / 2, rng.normal(0, 0.15) + np.zeros(n)
        if name == "registry":
            frailty = rng.normal(0, 0.6, n)
            treated, eta = rng.random(n) < expit(2 * frailty + 0.5 * x[:, 0]), eta + frailty
        reached = rng.exponential(size=n) * np.exp(-eta - scenario.prognosis(x, treated))
        by_arm = _cumulative(scenario, scenario.shape * rng.lognormal(0, 0.1))
        control, other = (np.interp(reached, own, TIMES, right=np.inf) for own in by_arm)
        event = np.where(treated, other, control)
        if scenario.visits:
            event = (np.ceil(event * scenario.visits) - rng.random(n) / 20) / scenario.visits
        lost = np.minimum(rng.exponential(size=n) / scenario.censoring(x, treated), end)
        y, time = (event <= lost).astype(float), np.minimum(event, lost)
        studies.append(Study(name, ARMS, treated.astype(int), x, y, np.arange(n), exposure=time))
    return studies


def score_survival(
    scenario: Survival, seed: int, replicate: int, methods: Sequence[str]
) -> dict[str, Floats]:
    studies = draw_survival(scenario, stream(seed, "develop", scenario.name, replicate))
    given = {"time": "time", "event": "1", "horizon": 1}
    given["registries"] = ["registry"] if scenario.registry else []
    try:
        network = network_of(studies, scenario.name, **given)
        model = as_models(network, None, fit_models(network, [None])[None])[METHOD]
    except (FitError, InputError):
        return {METHOD: np.array([experiment.failure_scores(len(studies))] * len(SCORED_AT))}
    scores, lost = [], len(studies) - len(network.stages)
    for time in SCORED_AT.values():
        risks = -np.expm1(-_cumulative(scenario, scenario.shape)[:, round(time * STEPS)])
        effect = predicted_effect(model, TYPICAL, time * INTERVALS)
        scores.append(experiment.effect_scores(risks[1] - risks[0], *effect, np.nan, lost))
    return {METHOD: np.array(scores)}


def experiments() -> list[experiment.Experiment]:
    return [
        as_experiment(one, [f"{one.name}, {by}" for by in SCORED_AT], score_survival, REPLICATES)
        for one in SURVIVAL
    ]
