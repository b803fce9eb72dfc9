"""Our default model, on the studies' unshrunk fits.

    intercept_j = α + trial offset + N(0, τ₁²)        slopes_j = β + N(0, τ₂²)
    effects_j   = δ + N(0, τ₃²)                       a registry's arms gain offsets N(0, τ₄²)
    γ           ~ N(0, τ₅²), the same in all studies

A registry's offsets average to zero over its patients, so its baseline describes them all. Random
effects and γ belong to every arm alike, so the choice of control changes nothing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.outcomes import BINARY
from trialbridge.network import random_effects as random
from trialbridge.network.random_effects import SecondStage
from trialbridge.network.residual_variances import Moderated, moderate
from trialbridge.network.studies import Network
from trialbridge.pooling.multivariate import Normal, PooledNetwork, StudyEstimate, pool_network

BASELINE = ("intercept", "slopes")
# The prior SD of a category's log odds ratio, which has no maximum if nobody in it has the event.
CATEGORY_SD = 2.5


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
    arms, published = len(network.treatments), network.options.as_published
    typical = {
        "intercept": random.intercept(network),
        "slopes": random.slopes(network),
        "effects": random.effects(network, centred=not published),
    }
    if network.registries:
        typical["offsets"] = random.offsets(network, np.full(arms, 1 / arms))
    typical = {name: loadings for name, loadings in typical.items() if name not in without}

    # θ gains a last coefficient, the trials' offset, if there are registries to differ from.
    extra = int(bool(network.trials and network.registries))
    to_theta = np.eye(network.size)
    if not published:
        to_theta[:, network.interactions] = random.interactions(network, centred=True)
    moderated = Moderated({}, np.ones(arms)) if published else moderate(network)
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
    if network.options.outcome_type is BINARY and not network.options.as_published:
        zero_or_one = np.isclose(network.scale**2, network.centre * (1 - network.centre), atol=0)
        sds = CATEGORY_SD * network.scale / network.outcome_scale
        precision[network.slopes] = zero_or_one / sds**2
    return precision


def _offsets(network: Network, study: str) -> Floats:
    stage = network.stages[study]
    shares = np.zeros(len(network.treatments))
    for arm in stage.arms:
        shares[network.treatments.index(arm.treatment)] = arm.n / stage.n
    return random.offsets(network, shares) * (study in network.registries)
