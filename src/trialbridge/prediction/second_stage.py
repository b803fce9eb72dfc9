"""Fitting every model that the options ask for to one network, and writing it as a `Model`."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import FitError
from trialbridge.data.options import Variable
from trialbridge.network.first_stage import FitKind
from trialbridge.network.hierarchical import hierarchical
from trialbridge.network.random_effects import SecondStage
from trialbridge.network.studies import Network
from trialbridge.network.support import treatment_support
from trialbridge.prediction import published
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import Variant


@dataclass(frozen=True)
class Fitted:
    """The models for one target, by name, and the reason for each that could not be fitted."""

    stages: dict[str, SecondStage]
    failures: dict[str, str]


def fit_models(
    network: Network,
    targets: Sequence[str | None],
    variants: Sequence[Variant] | None = None,
    lasso: FitKind = "lasso",
) -> dict[str | None, Fitted]:
    """A target is a study, or `None` for a new setting. `lasso` picks the hyperprior."""
    found = {target: Fitted({}, {}) for target in targets}
    pooled: dict[object, dict[str | None, SecondStage]] = {}

    def fit(variant: Variant, target: str | None) -> SecondStage:
        approach = variant.approach
        kind = lasso if approach.first_stage == "lasso" else approach.first_stage
        if approach.pooling == "registry":
            return published.registries_alone(network, kind, target)
        key = (approach.pooling, kind, *variant.weights.values())
        if key not in pooled and approach.pooling == "hierarchical":
            pooled[key] = hierarchical(network, targets)
        elif key not in pooled:
            pooled[key] = dict.fromkeys(
                targets,
                published.design_adjusted(network, kind, variant.weights)
                if approach.pooling == "weighted"
                else published.design_naive(network, kind),
            )
        if not approach.registry_baseline:
            return pooled[key][target]
        baseline = published.registries_alone(network, kind, target, baseline_only=True)
        return published.on_baseline(network, baseline, pooled[key][target])

    for variant in network.options.variants() if variants is None else variants:
        for target, fitted in found.items():
            try:
                fitted.stages[variant.name] = fit(variant, target)
            except FitError as error:
                fitted.failures[variant.name] = str(error)
    return found


def as_models(
    network: Network,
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
    # A little of everyone's covariance keeps the filling sane where these patients do not vary.
    own, everyone = map(network.filling_covariance, (served, list(stages)))
    covariance = 0.99 * own + 0.01 * everyone
    precision = np.linalg.inv(covariance + 1e-4 * np.eye(len(covariance)))
    residuals = [stages[name].fits["plain"].residual_variance or 0.0 for name in served]
    shared: dict[str, Any] = {
        "outcome": options.outcome,
        "outcome_type": options.outcome_type.name,
        "event": options.event,
        "better": options.better,
        "id": options.id,
        "level": options.level,
        "critical_value": NormalDist().inv_cdf((1 + options.level) / 2),
        "encoding": network.encoding,
        "treatments": network.treatments,
        "target": target,
        "studies": list(stages),
        "held_out": list(held_out),
        "held_out_parts": list(held_out_parts),
        "centre": network.centre + network.scale * patients.mean,
        "precision": (precision + precision.T) / 2 / np.outer(network.scale, network.scale),
        # Each registry counts as one setting, however large.
        "residual_variance": float(np.mean(residuals)),
        "support": treatment_support(stages.values(), network.encoding, network.treatments),
        "ranges": {
            name: Variable(min=one.min, max=one.max)
            for name, one in options.variables.items()
            if (one.min, one.max) != (None, None)
        },
        "evidence": evidence,
        "settings": options.settings(),
    }
    matrix, shift = network.in_units(patients.mean)
    sizes = np.zeros(len(network.treatments))
    for arm in (arm for name in served for arm in stages[name].arms):
        sizes[network.treatments.index(arm.treatment)] += arm.n
    models = {}
    for name, stage in fitted.stages.items():
        theta = stage.theta.mapped(matrix)
        models[name + suffix] = Model(
            name=name + suffix,
            approach=name,
            estimates=(theta.mean + shift).reshape(-1, network.width),
            covariance=theta.covariance,
            setting_covariance=matrix @ stage.setting @ matrix.T,
            residual_ratios=_relative(stage.residual_ratios, sizes),
            **shared,
        )
    return models


def _relative(ratios: Floats | None, sizes: Floats) -> Floats | None:
    """To the residual variance over these patients; absent if it is the same on all treatments."""
    if ratios is None or not np.ptp(ratios):
        return None
    return ratios / np.average(ratios, weights=sizes)
