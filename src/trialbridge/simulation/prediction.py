"""The prediction study: every model of `develop`, scored on the patients of a new registry."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from trialbridge.core import FitError, Floats, InputError, Ints, stream
from trialbridge.data.studies import Encoding, Study
from trialbridge.network.fit_studies import fit_studies
from trialbridge.network.imputed import impute_studies
from trialbridge.network.one_stage import for_every_approach, settle
from trialbridge.outcomes.base import OutcomeType
from trialbridge.outcomes.binary import Binary
from trialbridge.outcomes.continuous import Continuous
from trialbridge.prediction.disclosure import protect
from trialbridge.prediction.equation.predict import predict
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import DevelopNetwork, DevelopOptions
from trialbridge.prediction.second_stage import as_models, fit_models
from trialbridge.simulation.experiment import Experiment, numbered_covariates

TREATMENTS = ("control", "first", "second")
SIZES = {
    "registry 1": (1137, 629, 291),
    "registry 2": (807, 196, 66),
    "trial 1": (209, 308, 0),
    "trial 2": (413, 0, 803),
    "trial 3": (392, 0, 399),
}
SLOPES = np.array([0.5, 0.3, 0.2, 0.2, 0.1, 0.1, 0.05, 0.0, 0.0])
EFFECTS = np.array([0.0, -1.1, -1.7])
MODIFIERS = np.array([[0] * 9, [1, -1] + [0] * 7, [0, 0, 1, -1] + [0] * 5])
RESIDUAL_SD = 1.2
NEW_PATIENTS = (400, 300, 300)
ENCODING = numbered_covariates(len(SLOPES))


MEASUREMENT, EVENT = Continuous(), Binary(event="1")


@dataclass(frozen=True)
class Setting:
    """Nine standard normal covariates. If the outcome is binary, all is on the log odds."""

    name: str
    modification: float = 0.0
    """Each treatment's effect rises by this per SD of one covariate, and falls with another."""
    intercept_sd: float = 0.0
    slope_sd: float = 0.0
    trial_offset: float = 0.0
    confounding: tuple[float, float] = (0.0, 0.0)
    """The mean and SD of what is added to each treated arm of a registry."""
    effect_sd: float = 0.0
    correlation: float = 0.0
    """Between any two covariates."""
    risk: float = 0.0
    """Each treatment's effect changes by this share of the covariates' part of the baseline."""
    selection: float = 0.0
    """How far the first covariate lies higher in a registry's treated arms, in its SDs."""
    curvature: float = 0.0
    """The coefficient of the first covariate's square, which the models lack."""
    intercept: float = 4.5
    outcome_type: OutcomeType = MEASUREMENT


_DIFFERING = Setting("baselines differ", 0.25, intercept_sd=0.3, slope_sd=0.04, trial_offset=0.5)
_CONFOUNDED = replace(_DIFFERING, name="confounded registries", confounding=(0.7, 0.28))
SETTINGS = {
    setting.name: setting
    for setting in (
        Setting("identical studies"),
        _DIFFERING,
        _CONFOUNDED,
        replace(_CONFOUNDED, name="confounded, effects differ", effect_sd=0.15),
        replace(_CONFOUNDED, name="confounded, binary", intercept=0.3, outcome_type=EVENT),
        replace(_CONFOUNDED, name="confounded, rare event", intercept=-2.5, outcome_type=EVENT),
    )
}


def draw_studies(setting: Setting, rng: np.random.Generator) -> list[Study]:
    studies = []
    for name, sizes in SIZES.items():
        x, arm, y = _draw(setting, sizes, name.startswith("registry"), rng)
        present, arm = np.unique(arm, return_inverse=True)
        arms = tuple(TREATMENTS[t] for t in present)
        studies.append(Study(name, arms, arm, x, y, np.arange(len(y))))
    return studies


def _draw(
    setting: Setting, sizes: Sequence[int], registry: bool, rng: np.random.Generator
) -> tuple[Floats, Ints, Floats]:
    arm = np.repeat(np.arange(len(sizes)), sizes)
    x = np.sqrt(1 - setting.correlation) * rng.standard_normal((len(arm), len(SLOPES)))
    x += np.sqrt(setting.correlation) * rng.standard_normal((len(arm), 1))
    x[:, 0] += registry * setting.selection * ((arm > 0) - np.mean(arm > 0))
    level = rng.normal(0 if registry else setting.trial_offset, setting.intercept_sd)
    by_arm = rng.normal(0, setting.effect_sd / np.sqrt(2), len(sizes))
    by_arm[1:] += registry * rng.normal(*setting.confounding, len(sizes) - 1)
    eta = _linear_predictors(setting, x)[np.arange(len(arm)), arm] + level + by_arm[arm] - by_arm[0]
    eta += x @ rng.normal(0, setting.slope_sd, len(SLOPES))
    return x, arm, setting.outcome_type.draw(eta, rng, lambda: rng.normal(0, RESIDUAL_SD, len(eta)))


def _linear_predictors(setting: Setting, x: Floats) -> Floats:
    """Patients by treatments, in a typical registry without confounding."""
    slopes = SLOPES + setting.modification * MODIFIERS + setting.risk * np.outer([0, 1, 1], SLOPES)
    return setting.intercept + EFFECTS + x @ slopes.T + setting.curvature * x[:, :1] ** 2


def fit(
    studies: Sequence[Study],
    setting: Setting,
    seed: int,
    encoding: Encoding = ENCODING,
    **options: Any,
) -> dict[str, Model]:
    """The product's models for a new setting, without validation or diagnostics."""
    chosen = DevelopOptions(
        control=TREATMENTS[0],
        covariates=encoding.names,
        registries=[study.name for study in studies if study.name.startswith("registry")],
        event=setting.outcome_type.event,
        seed=seed,
        jobs=1,
        **options,
    )
    network = pooled_network(studies, encoding, chosen)
    return as_models(network, None, fit_models(network, [None])[None])


def pooled_network(
    studies: Sequence[Study], encoding: Encoding, options: DevelopOptions
) -> DevelopNetwork:
    """The steps of `develop` up to the second stage, with short chains and no descriptions."""
    imputed = impute_studies(protect(studies, options).studies, encoding, options)
    fitted = zip(imputed, fit_studies(imputed, options, brief=True), strict=True)
    stages = {one.rows.study.name: s for one, s in fitted if not isinstance(s, FitError)}
    network = DevelopNetwork(stages, encoding, options)
    return for_every_approach(settle(network, imputed).network) if options.one_stage else network


def errors(
    models: dict[str, Model], setting: Setting, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Each model on the patients of a new registry; effects are risk differences if binary."""
    x, arm, y = _draw(setting, NEW_PATIENTS, True, rng)
    truth = setting.outcome_type.expected(_linear_predictors(setting, x))
    truth = (truth - truth[:, :1])[:, 1:]
    for name, model in models.items():
        predicted = predict(model, x[:, [ENCODING.names.index(k) for k in model.encoding.names]])
        effect, low, high = (predicted[f"effect{end}"][:, 1:] for end in ("", "_low", "_high"))
        own = (predicted[f"outcome{end}"][np.arange(len(y)), arm] for end in ("", "_low", "_high"))
        outcome, lowest, highest = own
        inside = float(np.mean((lowest <= y) & (y <= highest)))
        yield {
            "model": name,
            "effect_mse": float(np.mean((effect - truth) ** 2)),
            "effect_bias": float(np.mean(effect - truth)),
            "effect_coverage": float(np.mean((low <= truth) & (truth <= high))),
            "effect_width": float(np.mean(high - low)),
            "outcome_mse": float(np.mean((outcome - y) ** 2)),
            "outcome_coverage": inside if model.residual_variance else None,
        }


def score(setting: Setting, seed: int, replicate: int, **options: Any) -> list[dict[str, Any]]:
    """One replicate: a row for each model, by default all ten."""
    rng = stream(seed, "prediction", setting.name, replicate)
    models = fit(draw_studies(setting, rng), setting, int(rng.integers(2**31)), **options)
    return list(errors(models, setting, rng))


MODELS = (
    "I", "IIa", "IIb", "IIc", "IIIa-0.25", "IIIa-0.5", "IIIb-0.25", "IIIb-0.5", "IV",
    "hierarchical",
)  # fmt: skip
REPLICATES = 1000
_OF_EFFECTS = ("bias", "mse", "coverage", "width")
_OF_OUTCOMES = ("outcome_mse", "outcome_coverage")
MEASURES = (*_OF_EFFECTS, *_OF_OUTCOMES, "failed")


def _scores(
    setting: Setting, seed: int, replicate: int, models: Sequence[str]
) -> dict[str, Floats]:
    try:
        rows = score(setting, seed, replicate, approaches=[m.partition("-")[0] for m in models])
    except (FitError, InputError):
        rows = []
    keys = [*(f"effect_{measure}" for measure in _OF_EFFECTS), *_OF_OUTCOMES]
    by_model = {row["model"]: [*(row[key] for key in keys), 0] for row in rows}
    failure = [{"coverage": 0, "failed": 1}.get(measure, np.nan) for measure in MEASURES]
    return {model: np.array([by_model.get(model, failure)], dtype=float) for model in models}


def experiments() -> list[Experiment]:
    return [
        Experiment(
            name=name,
            cells=[{"scenario": name}],
            measures=MEASURES,
            score=partial(_scores, setting),
            methods=MODELS,
            replicates=dict.fromkeys(MODELS, REPLICATES),
            settings=vars(setting) | {"outcome_type": setting.outcome_type.name},
        )
        for name, setting in SETTINGS.items()
    ]
