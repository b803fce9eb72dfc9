"""Trials that strain `develop`, scored on its effect for the trials' average patient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from trialbridge.core import Bools, FitError, Floats, InputError, stream
from trialbridge.data.studies import Study
from trialbridge.learners.glm import expit
from trialbridge.network.hierarchical.model import hierarchical
from trialbridge.prediction.equation.predict import predict
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import DevelopNetwork, DevelopOptions
from trialbridge.prediction.tables.models import average_effects
from trialbridge.simulation import experiment
from trialbridge.simulation.experiment import numbered_covariates
from trialbridge.simulation.prediction import pooled_network
from trialbridge.simulation.scenario import ByPatient

ARMS, METHOD, REPLICATES = ("control", "treated"), "hierarchical", 1000
IMPUTATIONS = 3
Draw = Callable[[np.random.Generator, Floats, Bools], Floats]
"""Outcomes, from their means and from who is treated."""


def _normal(rng: np.random.Generator, mean: Floats, treated: Bools) -> Floats:
    return rng.normal(mean)


def _unequal(rng: np.random.Generator, mean: Floats, treated: Bools) -> Floats:
    return rng.normal(mean, np.where(treated, 1, 3))


def _skewed(rng: np.random.Generator, mean: Floats, treated: Bools) -> Floats:
    """Log-normal, and twice as wide under treatment, so that the arms' skews do not cancel."""
    return mean + (rng.lognormal(size=len(mean)) - np.exp(0.5)) * (1 + treated)


def _costs(rng: np.random.Generator, mean: Floats, treated: Bools) -> Floats:
    """Seven in ten are zero."""
    return rng.exponential(mean / 0.3) * (rng.random(len(mean)) < 0.3)


def _out_of_ten(rng: np.random.Generator, mean: Floats, treated: Bools) -> Floats:
    return rng.binomial(10, mean / 10).astype(float)


def _event(rng: np.random.Generator, log_odds: Floats, treated: Bools) -> Floats:
    return (rng.random(len(log_odds)) < expit(log_odds)).astype(float)


def _line(x: Floats, treated: Bools) -> Floats:
    return x[:, 0] + x[:, 1] + 0.5 * treated


def _curved(x: Floats, treated: Bools) -> Floats:
    return np.exp(x[:, 0])


def _nobody(x: Floats, treated: Bools) -> float:
    return 0.0


def _treated_and_ill(x: Floats, treated: Bools) -> Floats:
    """A tenth of the treated, and most of those in the top 5% of X₁."""
    return treated * expit(2.2 * x[:, 0] - 3.5)


def _opposite_ends(x: Floats, treated: Bools) -> Floats:
    return expit(-1.2 + x[:, 0] * np.where(treated, 1, -1))


def _both_tails(x: Floats, treated: Bools) -> Floats:
    return treated * expit(x[:, 0] ** 2 - 2)


@dataclass(frozen=True)
class Strain:
    """X₁ is standard normal, X₂ is 0 or 1, and any further covariates are noise."""

    name: str
    mean: ByPatient = _line
    """The log odds, if the outcome is an event."""
    draw: Draw = _normal
    trials: int = 3
    patients: int = 400
    allocation: float = 0.5
    dropout: ByPatient = _nobody
    missing_covariate: float = 0.0
    """The share who lack X₁."""
    covariates: int = 2


def _rare(risk: float, odds_ratio: float) -> ByPatient:
    return partial(_log_odds, np.log(risk), np.log(odds_ratio))


def _log_odds(level: float, effect: float, x: Floats, treated: Bools) -> Floats:
    return level + 0.5 * x[:, 0] + effect * treated


def _modified(x: Floats, treated: Bools) -> Floats:
    return x[:, 0] ** 2 + treated * (1 + 0.5 * x[:, 0] + 0.5 * x[:, 0] ** 2)


def _product(x: Floats, treated: Bools) -> Floats:
    return 2 * x[:, 0] * x[:, 1]


def _by_product(x: Floats, treated: Bools) -> Floats:
    return treated * expit(1.5 * x[:, 0] * (2 * x[:, 1] - 1) - 1)


def _bowl(x: Floats, treated: Bools) -> Floats:
    return 0.8 * x[:, 0] ** 2 - 1.5


def _spending(x: Floats, treated: Bools) -> Floats:
    return np.exp(0.6 * x[:, 0] + 0.7 * treated)


def _near_the_ceiling(x: Floats, treated: Bools) -> Floats:
    return 10 * expit(1 + 1.2 * x[:, 0] + 1.5 * treated)


_DROPOUT = Strain("dropout", _curved, trials=8, dropout=_treated_and_ill)
_BINARY = Strain("dropout, binary", _bowl, _event, dropout=_both_tails)
_TINY = Strain("20 trials of 24", trials=20, patients=24, allocation=0.75)
STRAINS = [
    _DROPOUT,
    replace(_DROPOUT, name="dropout, missing covariate", trials=4, missing_covariate=0.2),
    replace(_DROPOUT, name="dropout, 12 trials of 40", trials=12, patients=40),
    Strain("dropout, curved effect, 3:1", _modified, allocation=0.75, dropout=_opposite_ends),
    Strain("dropout by a product", _product, dropout=_by_product),
    _BINARY,
    replace(_BINARY, name="dropout, binary, missing covariate", missing_covariate=0.2),
    Strain("dropout, bounded outcome", _near_the_ceiling, _out_of_ten, dropout=_opposite_ends),
    Strain("dropout, zero-inflated, 3:1", _spending, _costs, 4, 200, 0.75, _opposite_ends),
    replace(_TINY, name="skewed, 20 trials of 24, 3:1", draw=_skewed),
    replace(_TINY, name="zero-inflated, 20 trials of 24, 3:1", mean=_spending, draw=_costs),
    Strain("unequal variances, 3 trials of 40, 3:1", _line, _unequal, 3, 40, 0.75),
    Strain("2 trials of 12", trials=2, patients=12),
    Strain("rare event, vaccine", _rare(0.04, 0.06), _event, 6, 500),
    Strain("rare event, 12 trials, 3:1", _rare(0.01, 1), _event, 12, 200, 0.75),
    # In these, an arm's few events or costs often say nothing of how far its mean may be.
    Strain("five events in all", _rare(0.04, 0.06), _event, 1, 200),
    Strain("five costs in an arm", _spending, _costs, 2, 30, 0.25),
]


def draw(strain: Strain, rng: np.random.Generator) -> tuple[list[Study], float]:
    """The trials, and the true effect over all their patients."""
    n, studies, effects = strain.patients, [], []
    treated = np.arange(n) < n * strain.allocation
    for number in range(strain.trials):
        x = rng.normal(size=(n, strain.covariates))
        x[:, 1] = x[:, 1] > 0
        effects.append(
            np.mean(strain.mean(x, np.ones(n, bool)) - strain.mean(x, np.zeros(n, bool)))
        )
        y = strain.draw(rng, np.zeros(n) + strain.mean(x, treated), treated)
        y[rng.random(n) < strain.dropout(x, treated)] = np.nan
        x[rng.random(n) < strain.missing_covariate, 0] = np.nan
        studies.append(Study(f"trial {number}", ARMS, treated.astype(int), x, y, np.arange(n)))
    return studies, float(np.mean(effects))


def network_of(studies: Sequence[Study], name: str, **options: Any) -> DevelopNetwork:
    encoding = numbered_covariates(studies[0].x.shape[1])
    given = {"control": ARMS[0], "covariates": encoding.names, "approaches": [METHOD], "jobs": 1}
    return pooled_network(studies, encoding, DevelopOptions.parse(given | options, name))


def predicted_effect(
    model: Model, x: Floats, time: float | None = None
) -> tuple[float, float, float, float]:
    """For one patient: the estimate, its limits, and the standard error that they imply."""
    predicted = predict(model, x, time=time)
    effect, low, high = (predicted[f"effect{end}"][0, 1] for end in ("", "_low", "_high"))
    return effect, low, high, (high - low) / 2 / model.critical_value


def score(strain: Strain, seed: int, replicate: int, methods: Sequence[str]) -> dict[str, Floats]:
    rng = stream(seed, "develop", strain.name, replicate)
    studies, truth = draw(strain, rng)
    event, seed = "1" if strain.draw is _event else None, int(rng.integers(2**31))
    try:
        network = network_of(studies, strain.name, event=event, seed=seed, imputations=IMPUTATIONS)
        ((_, estimate, se),) = average_effects(network, hierarchical(network)[None], network)
    except (FitError, InputError):
        return {METHOD: np.array([experiment.failure_scores(len(studies))])}
    reach, lost = NormalDist().inv_cdf(0.975) * se, len(studies) - len(network.stages)
    scores = experiment.effect_scores(
        truth, estimate, estimate - reach, estimate + reach, se, np.nan, lost
    )
    return {METHOD: np.array([scores])}


def as_experiment(
    scenario: Any, labels: Sequence[str], scorer: Any, replicates: int
) -> experiment.Experiment:
    return experiment.Experiment(
        name=f"develop: {scenario.name}",
        cells=[{"scenario": f"develop: {label}"} for label in labels],
        measures=experiment.EFFECT_MEASURES,
        score=partial(scorer, scenario),
        methods=[METHOD],
        replicates={METHOD: replicates},
        settings={key: value for key, value in vars(scenario).items() if not callable(value)},
    )


def experiments() -> list[experiment.Experiment]:
    return [as_experiment(one, [one.name], score, REPLICATES) for one in STRAINS]
