"""The second stages of Seo et al.: approaches I to IV."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from trialbridge.core.arrays import Bools, Floats
from trialbridge.core.errors import FitError
from trialbridge.data.labels import fold
from trialbridge.network import random_effects as random
from trialbridge.network.first_stage import FitKind
from trialbridge.network.random_effects import SecondStage
from trialbridge.network.studies import Network
from trialbridge.pooling.multivariate import Normal, StudyEstimate, pool_network


def registries_alone(
    network: Network, kind: FitKind, target: str | None, *, baseline_only: bool = False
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
    pooled = pool_network(studies, fallback=fallback)
    return random.second_stage(pooled.theta, pooled, [], {})


def design_naive(network: Network, kind: FitKind) -> SecondStage:
    """Approaches II and IV (equations 4 to 6 and 10)."""
    studies = [network.estimate(name, kind) for name in network.stages]
    return _pool(network, studies, ~network.interactions if kind == "main" else None)


def design_adjusted(network: Network, kind: FitKind, weights: Mapping[str, float]) -> SecondStage:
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


def on_baseline(network: Network, baseline: SecondStage, effects: SecondStage) -> SecondStage:
    """Approaches IIc and IIIb: α and β of one fit with γ and δ of another, taken as independent."""
    first = np.arange(network.size) < network.width

    def joined(left: Floats, right: Floats) -> Floats:
        return left * np.outer(first, first) + right * np.outer(~first, ~first)

    theta = Normal(
        np.where(first, baseline.theta.mean, effects.theta.mean),
        joined(baseline.theta.covariance, effects.theta.covariance),
    )
    return replace(effects, theta=theta, setting=joined(baseline.setting, effects.setting))


def _pool(network: Network, studies: list[StudyEstimate], fitted: Bools | None) -> SecondStage:
    """Pool under the chosen heterogeneity. Coefficients that are not `fitted` are zero."""
    options, priors = network.options, network.options.priors
    varying: dict[str, Floats] = {}
    scales: list[float] = []
    if options.heterogeneity != "common":
        varying, scales = {"effects": random.effects(network)}, [priors.effects]
    if options.heterogeneity == "full":
        varying |= {"intercept": random.intercept(network), "slopes": random.slopes(network)}
        scales += [priors.intercept, priors.slopes]
        if fitted is None:
            varying["interaction slopes"] = random.interactions(network)
            scales.append(priors.slopes)

    kept = np.ones(network.size, dtype=bool) if fitted is None else fitted
    by_study = [{name: loadings[kept] for name, loadings in varying.items()}] * len(studies)
    pooled = pool_network(
        [replace(study, mapping=study.mapping[:, kept]) for study in studies],
        random.heterogeneity(by_study, scales) if varying else None,
        fallback=network.fallback[kept],
    )
    theta = pooled.theta.mapped(np.eye(network.size)[:, kept])
    return random.second_stage(theta, pooled, list(varying), varying)
