"""Each approach's second stage (Seo et al.'s are I to IV), and its result written as a `Model`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import NormalDist
from typing import Any

import numpy as np

from trialbridge.core import Bools, FitError, Floats
from trialbridge.data.labels import fold
from trialbridge.data.options import Variable
from trialbridge.learners.likelihood import Normal
from trialbridge.learners.survival.smooth_hazards import TIME_BASIS
from trialbridge.network import random_effects as random
from trialbridge.network.first_stage import FitKind
from trialbridge.network.hierarchical.model import hierarchical
from trialbridge.network.random_effects import SecondStage
from trialbridge.network.support import two_values
from trialbridge.pooling.estimates import StudyEstimate
from trialbridge.pooling.multivariate import pool_network
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import APPROACHES, DevelopNetwork, Variant
from trialbridge.prediction.timing import Timing
from trialbridge.prediction.updating.record import Columns


def registries_alone(
    network: DevelopNetwork, kind: FitKind, target: str | None, *, baseline_only: bool = False
) -> SecondStage:
    """Approach I: the target registry or, for a new setting, the registries pooled."""
    names = network.registries if target is None else [target]
    fallback = network.fallback
    if baseline_only:
        if not any(network.options.control in network.stages[name].treatments for name in names):
            raise FitError("its registry has no patients on the control")
        fallback = np.maximum(fallback, np.arange(network.size) > 0)
    if not names:
        raise FitError("it has no registry")
    studies = [network.estimate_from(name, network.stages[name].fits[kind]) for name in names]
    pooled = pool_network(studies, fallback=fallback, prior=network.shape_prior)
    return random.second_stage(pooled.theta, pooled, [], {})


def design_naive(network: DevelopNetwork, kind: FitKind) -> SecondStage:
    """Approaches II and IV (equations 4 to 6 and 10)."""
    studies = [network.estimate(name, kind) for name in network.stages]
    main = ~network.interactions & ~network.changes
    return _pool(network, studies, main if kind == "main" else None)


def design_adjusted(
    network: DevelopNetwork, kind: FitKind, weights: Mapping[str, float]
) -> SecondStage:
    """Approach III (equations 7 and 8): trials give only their comparisons, and a registry's S
    becomes DSD, where D is 1/√w on its comparisons and 1 elsewhere."""
    if not network.registries:
        raise FitError("it has no registry")
    studies = []
    for name in network.stages:
        study, compares = network.estimate(name, kind), network.comparisons(name, kind)
        weight = np.where(compares, weights[fold(name)], 1) if fold(name) in weights else compares
        kept = weight > 0
        if kept.any():
            d = weight[kept].astype(float) ** -0.5
            covariance = study.covariance[np.ix_(kept, kept)] * np.outer(d, d)
            studies.append(StudyEstimate(study.estimate[kept], covariance, study.mapping[kept]))
    return _pool(network, studies, None)


def on_baseline(
    network: DevelopNetwork, baseline: SecondStage, effects: SecondStage
) -> SecondStage:
    """Approaches IIc and IIIb: α and β of one fit with γ and δ of another, taken as independent."""
    first = np.arange(network.size) < network.width

    def joined(left: Floats, right: Floats) -> Floats:
        if not (left.any() or right.any()):
            return left
        return left * np.outer(first, first) + right * np.outer(~first, ~first)

    theta = Normal(
        np.where(first, baseline.theta.mean, effects.theta.mean),
        joined(baseline.theta.covariance, effects.theta.covariance),
    )
    setting = joined(baseline.setting, effects.setting)
    unconfounded = None if effects.unconfounded is None else setting
    return replace(effects, theta=theta, setting=setting, unconfounded=unconfounded)


def _pool(
    network: DevelopNetwork, studies: list[StudyEstimate], fitted: Bools | None
) -> SecondStage:
    """Pool under the chosen heterogeneity. Coefficients that are not `fitted` are zero."""
    options, priors = network.options, network.options.priors
    varying: dict[str, Floats] = {}
    scales: list[float] = []
    if options.heterogeneity != "common":
        varying, scales = {"effects": random.effects(network)}, [priors.effects]
    if options.heterogeneity == "full":
        varying |= {"intercept": random.intercept(network), "slopes": random.slopes(network)}
        scales += [priors.intercept, priors.slopes]
        if network.shape_terms:
            varying["shapes"] = random.shapes(network)
            scales.append(priors.shapes)
        if fitted is None:
            varying["interaction slopes"] = random.interactions(network)
            scales.append(priors.slopes)

    kept = np.ones(network.size, dtype=bool) if fitted is None else fitted
    by_study = [{name: loadings[kept] for name, loadings in varying.items()}] * len(studies)
    pooled = pool_network(
        [replace(study, mapping=study.mapping[:, kept]) for study in studies],
        random.heterogeneity(by_study, scales) if varying else None,
        fallback=network.fallback[kept],
        prior=network.shape_prior[kept],
    )
    theta = pooled.theta.mapped(np.eye(network.size)[:, kept])
    return random.second_stage(theta, pooled, list(varying), varying)


@dataclass(frozen=True)
class Fitted:
    """The models for one target, by name, and the reason for each that could not be fitted."""

    stages: dict[str, SecondStage]
    failures: dict[str, str]


def fit_models(
    network: DevelopNetwork,
    targets: Sequence[str | None],
    variants: Sequence[Variant] | None = None,
    lasso: FitKind = "lasso",
    *,
    brief: bool = False,
) -> dict[str | None, Fitted]:
    """A target is a study, or `None` for a new setting. `lasso` picks the hyperprior.

    If `brief`, only the means can be relied on.
    """
    by_target = {target: Fitted({}, {}) for target in targets}
    pooled: dict[object, dict[str | None, SecondStage]] = {}

    baseline = cache(partial(registries_alone, network, baseline_only=True))

    def fit(variant: Variant, target: str | None) -> SecondStage:
        approach = variant.approach
        kind = lasso if approach.first_stage == "lasso" else approach.first_stage
        if approach.pooling == "registry":
            return registries_alone(network, kind, target)
        key = (approach.pooling, kind, *variant.weights.values())
        if key not in pooled and approach.pooling == "hierarchical":
            pooled[key] = hierarchical(network, targets, brief=brief)
        elif key not in pooled:
            pooled[key] = dict.fromkeys(
                targets,
                design_adjusted(network, kind, variant.weights)
                if approach.pooling == "weighted"
                else design_naive(network, kind),
            )
        if not approach.registry_baseline:
            return pooled[key][target]
        return on_baseline(network, baseline(kind, target), pooled[key][target])

    for variant in network.variants() if variants is None else variants:
        for target, fitted in by_target.items():
            try:
                fitted.stages[variant.name] = fit(variant, target)
            except FitError as error:
                fitted.failures[variant.name] = str(error)
    return by_target


def as_models(
    network: DevelopNetwork,
    target: str | None,
    fitted: Fitted,
    *,
    evidence: str = "",
    suffix: str = "",
    held_out: Sequence[str] = (),
    held_out_parts: Sequence[str] = (),
) -> dict[str, Model]:
    """The models by name, which is the approach's and then `suffix`."""
    options, stages = network.options, network.stages
    served = [target] if target is not None else network.registries or network.trials
    patients = network.population(served)
    residuals = [stages[name].fits["plain"].residual_variance or 0.0 for name in served]
    support = network.support
    shared: dict[str, Any] = {
        "outcome": options.outcome,
        "outcome_type": options.outcome_type.name,
        "event": options.event,
        "exposure": options.exposure,
        "levels": list(options.outcome_type.levels) or None,
        "better": options.better,
        "id": options.id,
        "columns": Columns(**options.model_dump(include=set(Columns.model_fields))),
        "level": options.level,
        "critical_value": NormalDist().inv_cdf((1 + options.level) / 2),
        "encoding": network.encoding,
        "treatments": network.treatments,
        "target": target,
        "studies": [*stages, *(study.name for study in network.published)],
        "assumed_modifiers": np.compress(network.assumed, network.treatments).tolist() or None,
        "held_out": list(held_out),
        "held_out_parts": list(held_out_parts),
        **_filling(network, served),
        # Each registry counts as one setting, however large.
        "residual_variance": float(np.mean(residuals)),
        "support": support,
        "two_values": two_values(network.encoding, network.centre, network.scale, support),
        "ranges": {
            name: Variable(min=one.min, max=one.max)
            for name, one in options.variables.items()
            if one.has_range
        },
        "wording": options.wording,
        "evidence": evidence,
        "settings": options.settings(),
    }
    matrix, shift = network.in_units(patients.mean)
    sizes = np.zeros(len(network.treatments))
    for arm in (arm for name in served for arm in stages[name].arms):
        sizes[network.treatments.index(arm.treatment)] += arm.n

    def in_units(covariance: Floats) -> Floats:
        """Most approaches' settings do not vary, and their zeros then take no memory."""
        if not covariance.any():
            return np.broadcast_to(0.0, matrix.shape)
        mapped = matrix @ covariance @ matrix.T
        mapped.flags.writeable = False  # So that it is not copied.
        return mapped

    models = {}
    for name, stage in fitted.stages.items():
        theta = stage.theta.mapped(matrix)
        setting, true = in_units(stage.setting), stage.unconfounded
        if true is not None:
            true = setting if true is stage.setting else in_units(true)
        models[name + suffix] = Model(
            name=name + suffix,
            approach=name,
            estimates=(theta.mean + shift).reshape(-1, network.width),
            covariance=theta.covariance,
            setting_covariance=setting,
            unconfounded_covariance=true,
            residual_ratios=_relative(stage.residual_ratios, sizes),
            timing=_timing(network, served, name),
            **shared,
        )
    return models


def with_estimates(
    model: Model, network: DevelopNetwork, target: str, fitted: Fitted
) -> list[Model]:
    """Copies of a model that make the predictions of these fits. Their limits and ranges are
    still the old model's, so they serve only to be scored."""
    served = [target]
    filling, (matrix, shift) = (
        _filling(network, served),
        network.in_units(network.population(served).mean),
    )
    return [
        model.model_copy(
            update=filling
            | {
                "name": name,
                "approach": name,
                "estimates": (matrix @ stage.theta.mean + shift).reshape(-1, network.width),
                "timing": _timing(network, served, name),
            }
        )
        for name, stage in fitted.stages.items()
    ]


def _filling(network: DevelopNetwork, served: Sequence[str]) -> dict[str, Floats]:
    # A little of everyone's covariance keeps the filling sane where these patients do not vary.
    covariance = 0.99 * network.filling_covariance(served) + 0.01 * network.overall_covariance
    precision = np.linalg.inv(covariance + 1e-4 * np.eye(len(covariance)))
    precision = (precision + precision.T) / 2 / np.outer(network.scale, network.scale)
    precision.flags.writeable = False  # So that the models share it.
    centre = network.centre + network.scale * network.population(served).mean
    return {"centre": centre, "precision": precision}


def _timing(network: DevelopNetwork, served: Sequence[str], approach: str) -> Timing | None:
    """A treatment's curve needs follow-up on it, and in the studies that give the baseline."""
    grid = network.options.outcome_type.grid
    if grid is None:
        return None
    alone = APPROACHES[approach.partition("-")[0]].pooling == "registry"
    reach = network.reach(served) if alone else network.reach(network.stages, published=True)
    return Timing(
        time=str(network.options.time),
        horizon=network.options.horizon or 0.0,
        basis=TIME_BASIS,
        reach=np.minimum(reach, network.reach(served).max()).tolist(),
    )


def _relative(ratios: Floats | None, sizes: Floats) -> Floats | None:
    """To the residual variance over these patients; absent if it is the same on all treatments."""
    if ratios is None or not np.ptp(ratios):
        return None
    return ratios / np.average(ratios, weights=sizes)
