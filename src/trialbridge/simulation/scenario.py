"""A setting for `transport` with a known truth, and the synthetic data that it gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import Field, ValidationError

from trialbridge.core import Bools, Floats, InputError, Record
from trialbridge.core.stored import explain
from trialbridge.data.labels import Number, Whole
from trialbridge.data.published.studies import as_target
from trialbridge.data.studies import (
    BaselineTable,
    Encoding,
    Population,
    PublishedStudy,
    Study,
    SurveyDesign,
)
from trialbridge.effects.second_stage.pool import Rule
from trialbridge.outcomes.base import OutcomeType
from trialbridge.outcomes.binary import Binary
from trialbridge.outcomes.continuous import Continuous
from trialbridge.outcomes.count import Count
from trialbridge.outcomes.time_to_event import TimeToEvent
from trialbridge.pooling.scales import SCALES
from trialbridge.simulation.experiment import numbered_covariates
from trialbridge.simulation.outcomes.designs import Clusters, Counts, Levels, Visits
from trialbridge.simulation.outcomes.survival import Survival
from trialbridge.simulation.paper import enrolment

POPULATION = 20_000
ENROLLED_SHARE = 0.03
CLUSTER_SIZE = 100
CLUSTER_CORRELATION = 0.1
ARMS = ("control", "treatment")
COMPARATOR = "comparator"

ByPerson = Callable[[Floats], Floats | float]
ByPatient = Callable[[Floats, Bools], Floats | float]


def normal_and_binary(rng: np.random.Generator, n: int) -> Floats:
    return np.column_stack([rng.normal(size=n), rng.random(n) < 0.5])


class Scenario(Record):
    """Trials and a target drawn from one population. Functions take `x`, people by covariates."""

    name: str = Field(min_length=1)
    people: Callable[[np.random.Generator, int], Floats] = normal_and_binary
    """Draws the population's covariates."""
    hidden: Whole = Field(0, ge=0)
    """How many of the last covariates nobody measured."""
    baseline: ByPerson = lambda x: x[:, 0] + x[:, 1]
    """The mean outcome under the control; for a binary outcome, its log odds."""
    effect: ByPerson = lambda x: 2 + x[:, 0] + x[:, 1]
    """What treatment adds to `baseline`."""
    selection: ByPerson = lambda x: 0.5 * (x[:, 0] + x[:, 1])
    """The log odds of joining a trial, up to a constant; or a row of them for each trial."""
    noise: Callable[[np.random.Generator, Bools], Floats] = lambda rng, a: rng.normal(size=len(a))
    """A continuous outcome's errors, given who is treated. Their mean must be zero."""
    binary: bool = False
    survival: Survival | None = None
    """Makes the outcome a time to an event, which is scored on every scale."""
    counts: Counts | None = None
    levels: Levels | None = None
    """Likewise, a count or ordered levels."""
    cluster_trials: Clusters | None = None
    visits: Visits | None = None
    adjust: bool = False
    """Whether the trials measured the `hidden` covariates, and the analysis adjusts for them."""
    scale: str = "difference"
    trials: Whole = Field(5, ge=1, le=1000)
    patients: Whole = Field(300, ge=4, le=1_000_000)
    """In each trial."""
    allocation: Number = Field(0.5, gt=0, lt=1)
    """The share who are treated."""
    heterogeneity: Number = Field(0.0, ge=0)
    """τ, the SD of a shift in each trial's `effect`. The truth is that of no shift."""
    target: Literal["rows", "survey", "table", "published"] = "rows"
    """The last is a trial of a comparator against the control, known only from print."""
    comparator: ByPerson = lambda x: 1 + x[:, 0] + x[:, 1]
    """What that comparator adds to `baseline`. The truth is then the treatment against it."""
    target_size: Whole = Field(1500, ge=10, le=1_000_000)
    clusters: Whole = Field(30, ge=2)
    """In a survey, two to a stratum."""
    missing_outcome: ByPatient = lambda x, treated: 0.0
    """Each patient's chance of lacking the outcome."""
    missing_covariate: ByPatient = lambda x, treated: 0.0
    """Each person's chance of lacking the first covariate, in trials and in a target's rows."""
    imputations: Whole = Field(20, ge=2, le=1000)
    pooling: Rule = "random"
    as_published: bool = False
    replicates: Whole = Field(1000, ge=1)

    def __init__(self, name: str, **fields: Any) -> None:
        try:
            super().__init__(name=name, **fields)  # type: ignore[call-arg]
        except ValidationError as error:
            raise InputError(explain(error, f"Scenario '{name}'")) from None


@dataclass(frozen=True)
class DataSet:
    encoding: Encoding
    studies: list[Study]
    target: Population | BaselineTable
    truths: dict[str, float]
    """By scale, as they are pooled: a ratio's logarithm."""

    @property
    def truth(self) -> float:
        return next(iter(self.truths.values()))


def _values(scenario: Scenario, function: str, n: int, *arguments: Any) -> Floats:
    """One finite number for each of `n` people, from one of the scenario's functions."""
    values = np.asarray(getattr(scenario, function)(*arguments), dtype=float)
    by_trial = (scenario.trials, n) if function == "selection" else ()
    if values.shape not in ((), (n,), by_trial) or not np.isfinite(values).all():
        raise InputError(
            f"Scenario '{scenario.name}': {function} must return one finite number for each person."
        )
    return np.broadcast_to(values, values.shape or n)


def draw(scenario: Scenario, rng: np.random.Generator) -> DataSet:
    """Everyone is drawn with replacement from a fresh population, whose own effect is the truth."""
    people = np.asarray(scenario.people(rng, POPULATION), dtype=float)
    if people.ndim != 2 or len(people) != POPULATION or not np.isfinite(people).all():
        raise InputError(
            f"Scenario '{scenario.name}': people(rng, n) must return n rows of finite numbers."
        )
    if (measured := people.shape[1] - scenario.hidden) < 1:
        raise InputError(f"Scenario '{scenario.name}': every covariate is hidden.")
    baseline, effect, selection = (
        _values(scenario, name, POPULATION, people) for name in ("baseline", "effect", "selection")
    )
    printed = scenario.target == "published"
    rival = _values(scenario, "comparator", POPULATION, people) if printed else 0 * effect

    chances = [enrolment(scores, ENROLLED_SHARE) for scores in np.atleast_2d(selection)]
    n = scenario.patients
    size = scenario.trials // len(chances), n
    enrolled = np.vstack([rng.choice(POPULATION, size, p=p / p.sum()) for p in chances])
    studies, followed = [], []
    for number, rows in enumerate(enrolled, 1):
        x, treated = people[rows], rng.permutation(n) < round(scenario.allocation * n)
        shift = scenario.heterogeneity * rng.normal()
        cluster, own = None, baseline[rows]
        if scenario.cluster_trials:
            cluster, treated, shifts = scenario.cluster_trials.assign(x, scenario.allocation, rng)
            own = own + shifts
        y, times = _outcomes(scenario, x, treated, own, effect[rows], shift, number - 1, rng)
        if scenario.survival:
            followed.append(scenario.survival.followed(x, treated, number - 1))
        further: dict[str, Any] = {"adjust": x[:, measured:] if scenario.adjust else None}
        if scenario.visits:
            visits, stays = scenario.visits.draw(y, treated, rng)
            y[~stays], further["auxiliary"] = np.nan, visits if scenario.visits.used else None
        y[rng.random(n) < _values(scenario, "missing_outcome", n, x, treated)] = np.nan
        x = _as_recorded(scenario, x, treated, rng)
        study = Study(f"trial {number}", ARMS, treated.astype(int), x, y, np.arange(n))
        studies.append(replace(study, exposure=times, cluster=cluster, **further))
    encoding = numbered_covariates(measured)
    target = (
        as_target(_published(scenario, people, baseline, rival, rng), encoding)
        if printed
        else _target(scenario, people, rng)
    )
    if scenario.cluster_trials:
        baseline = baseline + rng.normal(0, scenario.cluster_trials.sd, POPULATION)
    if scenario.counts:
        return DataSet(
            encoding, studies, target, scenario.counts.effects(baseline, [rival, effect])
        )
    if scenario.levels:
        truths = scenario.levels.effects(baseline, [rival, effect], scenario.allocation)
        return DataSet(encoding, studies, target, truths)
    if survival := scenario.survival:
        arms = [survival.cumulative_hazards(baseline, own) for own in (rival, effect)]
        return DataSet(encoding, studies, target, survival.effects(arms, np.sum(followed, axis=0)))
    means = _outcome_type(scenario).expected(baseline + np.array([rival, effect])).mean(axis=1)
    control, treatment = SCALES[scenario.scale].g(means)
    return DataSet(encoding, studies, target, {scenario.scale: float(treatment - control)})


def _outcome_type(scenario: Scenario) -> OutcomeType:
    if scenario.survival:
        return TimeToEvent(horizon=scenario.survival.horizon)
    if scenario.counts or scenario.levels:
        return scenario.levels.outcome if scenario.levels else Count()
    return Binary() if scenario.binary else Continuous()


def _outcomes(
    scenario: Scenario,
    x: Floats,
    treated: Bools,
    baseline: Floats,
    effect: Floats,
    shift: float,
    trial: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats | None]:
    """One trial's, with its patients' times if they have any. `shift` is that of its effect."""
    if survival := scenario.survival:
        cumulative = survival.cumulative_hazards(baseline + treated * shift, treated * effect)
        return survival.draw(x, treated, cumulative, trial, rng)
    if scenario.counts:
        return scenario.counts.draw(x, treated, baseline + treated * (effect + shift), rng)
    if scenario.levels:
        return scenario.levels.draw(baseline, treated * (effect + shift), rng), None
    noise = partial(_values, scenario, "noise", len(x), rng, treated)
    return _outcome_type(scenario).draw(baseline + treated * (effect + shift), rng, noise), None


def _published(
    scenario: Scenario, x: Floats, baseline: Floats, effect: Floats, rng: np.random.Generator
) -> PublishedStudy:
    """Two equal arms, sampled at random from the population."""
    outcome, n = _outcome_type(scenario), scenario.target_size // 2
    rows, treated = rng.integers(POPULATION, size=2 * n), np.arange(2 * n) >= n
    shift = scenario.heterogeneity * rng.normal()
    y, times = _outcomes(scenario, x[rows], treated, baseline[rows], effect[rows], shift, 0, rng)
    y, arms = y.reshape(2, n), x[rows, : x.shape[1] - scenario.hidden].reshape(2, n, -1)
    results: dict[str, Any] = {"outcomes": y.mean(axis=1), "ses": np.full(2, np.nan)}
    if outcome.exact_quadratic:
        results["ses"] = y.std(axis=1, ddof=1) / np.sqrt(n)
    elif outcome.levels:
        results["level_counts"] = np.sum(y[..., None] == np.arange(len(outcome.levels)), 1, float)
    elif times is not None and outcome.per_exposure:
        exposure = times.reshape(2, n).sum(axis=1)
        results |= {"outcomes": y.sum(axis=1) / exposure, "exposure": exposure}
    elif times is not None:
        results["curves"] = tuple(map(outcome.follow_up, y, times.reshape(2, n)))
    return PublishedStudy(
        name="published trial",
        arms=(ARMS[0], COMPARATOR),
        n=np.array([n, n]),
        means=arms.mean(axis=1),
        sds=arms.std(axis=1),
        medians=np.full(arms[:, 0].shape, np.nan),
        **results,
    )


def _as_recorded(scenario: Scenario, x: Floats, treated: Bools, rng: np.random.Generator) -> Floats:
    chance = _values(scenario, "missing_covariate", len(x), x, treated)
    first = np.where(rng.random(len(x)) < chance, np.nan, x[:, 0])
    return np.column_stack([first, x[:, 1 : x.shape[1] - scenario.hidden]])


def _target(
    scenario: Scenario, people: Floats, rng: np.random.Generator
) -> Population | BaselineTable:
    n = scenario.target_size
    if scenario.target == "survey":
        x, weights, design = _survey(people, n, scenario.clusters, rng)
    else:
        x, weights, design = people[rng.integers(len(people), size=n)], np.ones(n), None
    if scenario.target == "table":
        x = x[:, : x.shape[1] - scenario.hidden]
        return BaselineTable(n, x.mean(axis=0), x.std(axis=0))
    return Population(_as_recorded(scenario, x, np.zeros(len(x), bool), rng), weights, design)


def _survey(
    people: Floats, n: int, clusters: int, rng: np.random.Generator
) -> tuple[Floats, Floats, SurveyDesign]:
    """Neighbours are alike in the first covariate. High values of the last are oversampled."""
    noise = people[:, 0].std() * np.sqrt(1 / CLUSTER_CORRELATION - 1)
    neighbours = np.argsort(rng.normal(people[:, 0], noise)).reshape(-1, CLUSTER_SIZE)
    appeal = np.where(people[:, -1] > people[:, -1].mean(), 3.0, 1.0)
    each, rows, weights = max(n // clusters, 1), [], []
    for members in rng.choice(neighbours, clusters):
        total = appeal[members].sum()
        rows.append(rng.choice(members, each, p=appeal[members] / total))
        weights.append(total / appeal[rows[-1]])
    stratum = np.minimum(np.arange(clusters) // 2, clusters // 2 - 1)
    design = SurveyDesign(np.repeat(np.arange(clusters), each), stratum)
    return people[np.concatenate(rows)], np.concatenate(weights) / np.mean(weights), design
