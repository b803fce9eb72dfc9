"""The hierarchical model, on the studies' unshrunk fits.

For study j, with the intercept α, slopes β, effects δ and interactions γ:

    intercept_j = α + trial offset + N(0, τ₁²)        slopes_j = β + N(0, τ₂²)
    effects_j   = δ + N(0, τ₃²)                       a registry's arms gain offsets N(0, τ₄²)
    γ           ~ N(0, τ₅²), the same in all studies

A registry's offsets average to zero over its patients, so its baseline describes them all. Random
effects and γ belong to every arm alike, so the choice of control changes nothing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.likelihood import Normal
from trialbridge.network import random_effects as random
from trialbridge.network.random_effects import SecondStage
from trialbridge.network.residual_variances import moderate
from trialbridge.network.studies import Network
from trialbridge.pooling.estimates import StudyEstimate
from trialbridge.pooling.multivariate import PooledNetwork, pool_network

BASELINE = ("intercept", "slopes")


@dataclass(frozen=True)
class _Pooled:
    pooled: PooledNetwork
    to_theta: Floats
    """From what was pooled, with the trials' offset last if there is one, to θ."""
    typical: dict[str, Floats]
    studies: list[StudyEstimate]
    loadings: Floats
    residual_ratios: Floats


def hierarchical(
    network: Network, targets: Sequence[str | None] = (None,), *, without: Collection[str] = ()
) -> dict[str | None, SecondStage]:
    """The model for each target: a study's own baseline, or for `None` that of a new setting.

    `without` names standard deviations to hold at zero.
    """
    place = {name: j for j, name in enumerate(network.stages)}
    fit = _pool(network, [place[target] for target in targets if target is not None], without)
    baseline = (u * (name in BASELINE) for name, u in fit.typical.items())
    with_baseline = np.hstack([fit.to_theta, *baseline])
    models: dict[str | None, SecondStage] = {}
    for target in targets:
        if target is None:
            theta, varying = fit.pooled.theta.mapped(fit.to_theta), fit.typical
        else:
            theta = fit.pooled.with_own[place[target]].mapped(with_baseline)
            varying = {name: u for name, u in fit.typical.items() if name not in BASELINE}
        names = [*fit.typical, "interactions"]
        stage = random.second_stage(theta, fit.pooled, names, varying)
        models[target] = replace(stage, residual_ratios=fit.residual_ratios)
    return models


def own_coefficients(network: Network) -> tuple[Normal, dict[str, Floats]]:
    """θ, and the posterior mean of each study's own coefficients, in its own units."""
    fit = _pool(network, [], (), effects=True)
    theta, own = fit.pooled.theta, {}
    for j, name in enumerate(network.stages):
        mean = fit.studies[j].mapping @ (theta.mean + fit.loadings[j] @ fit.pooled.effects[j])
        own[name] = mean / network.factors(name, network.stages[name].fits["plain"])
    return theta.mapped(fit.to_theta), own


def _pool(
    network: Network, own: Sequence[int], without: Collection[str], *, effects: bool = False
) -> _Pooled:
    arms, conventions = len(network.treatments), network.options.conventions
    typical = {
        "intercept": random.intercept(network),
        "slopes": random.slopes(network),
        "effects": random.effects(network, centred=conventions.symmetric_priors),
    }
    if network.registries:
        typical["offsets"] = random.offsets(network, np.full(arms, 1 / arms))
    typical = {name: loadings for name, loadings in typical.items() if name not in without}

    # θ gains a last coefficient, the trials' offset, if there are registries to differ from.
    extra = int(bool(network.trials and network.registries))
    to_theta = np.eye(network.size)
    if conventions.symmetric_priors:
        to_theta[:, network.interactions] = random.interactions(network, centred=True)
    moderated = moderate(network)
    studies, by_study = [], []
    for name in network.stages:
        study = network.estimate(name, "plain")
        offset = study.mapping[:, :extra] * (name in network.trials)
        mapping = np.hstack([study.mapping @ to_theta, offset])
        covariance = moderated.covariances.get(name, study.covariance)
        studies.append(StudyEstimate(study.estimate, covariance, mapping))
        parts = typical | ({"offsets": _offsets(network, name)} if "offsets" in typical else {})
        by_study.append({k: np.vstack([u, np.zeros_like(u[:extra])]) for k, u in parts.items()})

    scales = [getattr(network.options.priors, name) for name in [*typical, "interactions"]]
    shrunk = np.r_[network.interactions, np.zeros(extra, dtype=bool)]
    heterogeneity = random.heterogeneity(by_study, scales, shrunk)
    pooled = pool_network(
        studies,
        heterogeneity,
        fallback=np.r_[network.fallback, np.zeros(extra)],
        prior=np.r_[_category_precision(network), np.zeros(extra)],
        own=own,
        effects=effects,
    )
    to_theta = np.hstack([to_theta, np.zeros((network.size, extra))])
    return _Pooled(
        pooled, to_theta, typical, studies, heterogeneity.loadings, moderated.by_treatment
    )


def _category_precision(network: Network) -> Floats:
    precision = np.zeros(network.size)
    if network.options.conventions.category_prior:
        zero_or_one = np.isclose(network.scale**2, network.centre * (1 - network.centre), atol=0)
        sds = network.options.outcome_type.category_sd * network.scale / network.outcome_scale
        precision[network.slopes] = zero_or_one / sds**2
    return precision


def _offsets(network: Network, study: str) -> Floats:
    stage = network.stages[study]
    shares = np.zeros(len(network.treatments))
    for arm in stage.arms:
        shares[network.treatments.index(arm.treatment)] = arm.n / stage.n
    return random.offsets(network, shares) * (study in network.registries)
