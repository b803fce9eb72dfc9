"""The hierarchical model, on the studies' unshrunk fits.

For study j, with the intercept α, slopes β, effects δ and interactions γ:

    intercept_j = α + trial offset + N(0, τ₁²)        slopes_j = β + N(0, τ₂²)
    effects_j   = δ + N(0, τ₃²)                       a registry's arms gain offsets N(0, τ₄²)
    γ           ~ N(0, τ₅²), the same in all studies

A registry's offsets average to zero over its patients, so its baseline describes them all. Random
effects and γ belong to every arm alike, so the choice of control changes nothing.

All registries' arms also gain shared offsets, whose SD follows from τ₄. The baseline risk βᵀx is
one more modifier: since it is linear in x, that only widens γ's prior in the direction of β.

A published trial is one more trial, but its baseline is as good as free: it only compares its
arms. A class shares its γ; one with no rows gains a further N(0, s²), for s the others' spread.

For a time to an event, a study's baseline hazard has the shape κ + N(0, τ₆²), and effects change
with time by λ ~ N(0, τ₇²), the same in all studies. For ordered levels, κ and λ are of the log
widths of the levels, and λ = 0 is proportional odds.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.likelihood import Normal
from trialbridge.learners.matrices import solve
from trialbridge.network import random_effects as random
from trialbridge.network.borrowing import zero_or_one
from trialbridge.network.hierarchical.layout import layout_of
from trialbridge.network.hierarchical.residual_variances import moderate
from trialbridge.network.hierarchical.with_published import unseen_slopes, with_published
from trialbridge.network.random_effects import SecondStage
from trialbridge.network.studies import Network
from trialbridge.pooling.estimates import StudyEstimate
from trialbridge.pooling.multivariate import PooledNetwork, pool_network

BASELINE = ("intercept", "slopes", "shapes")
# As good as flat, or the studies' own shapes would take up a steep one that they all share.
COMMON_SHAPE_SD = 10.0
# The shared offsets have half their full SD when τ₄ is this share of its prior's scale.
ONSET = 0.15


@dataclass(frozen=True)
class _Pooled:
    pooled: PooledNetwork
    to_theta: Floats
    in_trial: Floats
    """These two are from what was pooled."""
    typical: dict[str, Floats]
    studies: list[StudyEstimate]
    loadings: Floats
    residual_ratios: Floats
    taus: list[str]
    confounding: Floats
    """The estimate of what the shared offsets add to a registry's θ."""


def hierarchical(
    network: Network,
    targets: Sequence[str | None] = (None,),
    *,
    without: Collection[str] = (),
    brief: bool = False,
) -> dict[str | None, SecondStage]:
    """The model for each target: a study's own baseline, or for `None` that of a new setting.

    `without` names standard deviations to hold at zero. `brief` gives only means, for a resample.
    """
    place = {name: j for j, name in enumerate(network.stages)}
    own = [place[target] for target in targets if target is not None]
    fit = _pool(network, own, without, brief=brief)
    baseline = [u for name, u in fit.typical.items() if name in BASELINE]

    @cache  # All studies' models share one, which may be large.
    def around(new_setting: bool) -> SecondStage:
        varying = {k: u for k, u in fit.typical.items() if new_setting or k not in BASELINE}
        stage = random.second_stage(
            fit.pooled.theta.mapped(fit.to_theta), fit.pooled, fit.taus, varying
        )
        if "offsets" in varying:
            stage = replace(stage, setting=stage.setting + np.outer(*[fit.confounding] * 2))
        # Without modifiers, that τ governs nothing.
        taus = {k: v for k, v in stage.taus.items() if k != "interactions" or network.has_modifiers}
        return replace(stage, taus=taus, residual_ratios=fit.residual_ratios)

    def model(target: str | None) -> SecondStage:
        if target is None:
            return around(True)
        shared = fit.in_trial if target in network.trials else fit.to_theta
        theta = fit.pooled.with_own[place[target]].mapped(np.hstack([shared, *baseline]))
        return replace(around(False), theta=theta)

    return {target: model(target) for target in targets}


def own_coefficients(network: Network) -> tuple[Normal, dict[str, Floats]]:
    """θ, and the posterior mean of each study's own coefficients, in its own units."""
    fit = _pool(network, [], (), effects=True)
    theta, own = fit.pooled.theta, {}
    for j, name in enumerate(network.stages):
        mean = fit.studies[j].mapping @ (theta.mean + fit.loadings[j] @ fit.pooled.effects[j])
        if name in network.unused_levels:
            residual = solve(fit.studies[j].covariance, fit.studies[j].estimate - mean)
            mean += network.free_variances(name, "plain") * residual
        own[name] = mean / network.factors(name, network.stages[name].fits["plain"])
    return theta.mapped(fit.to_theta), own


def _pool(
    network: Network,
    own: Sequence[int],
    without: Collection[str],
    *,
    effects: bool = False,
    brief: bool = False,
) -> _Pooled:
    arms, conventions = len(network.treatments), network.options.conventions
    typical = {
        "intercept": random.intercept(network),
        "slopes": random.slopes(network),
        "effects": random.effects(network, centred=conventions.symmetric_priors),
    }
    if network.shape_terms:
        typical["shapes"] = random.shapes(network)
    if network.registries:
        typical["offsets"] = random.offsets(network, np.full(arms, 1 / arms))
    typical = {name: loadings for name, loadings in typical.items() if name not in without}

    layout, moderated = layout_of(network, typical.get("offsets")), moderate(network)
    offsets = {name: _offsets(network, name) for name in network.registries}
    studies = []
    for name in network.stages:
        study = network.estimate(name, "plain")
        own_theta = layout.in_trial if name in network.trials else layout.to_theta
        shared = offsets[name] @ layout.shared if name in offsets and layout.shared.size else 0
        mapping = study.mapping @ (own_theta + shared)
        covariance = moderated.covariances.get(name, study.covariance)
        studies.append(StudyEstimate(study.estimate, covariance, mapping))

    # The prior on assumed modifiers enters as one more study, which estimates them as zero.
    names = [*network.stages, *(study.name for study in network.published)]
    alike = {name: layout.loadings(u * (name != "offsets")) for name, u in typical.items()}
    padded = [
        alike | {"offsets": layout.loadings(offsets[name])}
        if name in offsets and "offsets" in typical
        else alike
        for name in names
    ]
    if layout.assumed.any():
        padded.append({name: np.zeros_like(u) for name, u in alike.items()})
    taus = list(typical | layout.shrunk)
    scales = [getattr(network.options.priors, name) for name in taus]
    heterogeneity = random.heterogeneity(padded, scales, np.array(list(layout.shrunk.values())))
    if layout.shared.size:
        sds = partial(_with_shared_sd, network.options.priors.offsets)
        heterogeneity = replace(heterogeneity, shrunk_sds=sds)
    pool = partial(
        pool_network,
        heterogeneity=heterogeneity,
        fallback=layout.padded(network.fallback),
        prior=layout.padded(_slope_precision(network) + network.shapes / COMMON_SHAPE_SD**2),
        own=own,
        own_effects=np.isin(taus, BASELINE)[heterogeneity.component],
        effects=effects or bool(network.published),
        brief=brief,
    )
    if network.published:
        pooled = with_published(network, layout, heterogeneity.loadings, studies, pool)
    else:
        pooled = pool(studies)
    confounding = np.zeros(network.size)
    if layout.shared.size:
        confounding = typical["offsets"] @ layout.shared @ pooled.theta.mean
    return _Pooled(
        pooled, layout.to_theta, layout.in_trial, typical, studies, heterogeneity.loadings,
        moderated.by_treatment, taus, confounding,
    )  # fmt: skip


def _with_shared_sd(scale: float, taus: Floats) -> Floats:
    """In place of τ₄, the first column. Registries that agree with the trials keep their say, and
    any clear confounding may all be shared. A τ of its own would cost even where there is none."""
    rise = (taus[:, 0] / (ONSET * scale)) ** 4
    return np.column_stack([scale * rise / (1 + rise), taus[:, 1:]])


def _slope_precision(network: Network) -> Floats:
    precision = np.zeros(network.size)
    if network.options.conventions.category_prior:
        sds = network.options.outcome_type.category_sd * network.scale / network.outcome_scale
        precision[network.slopes] = zero_or_one(network.centre, network.scale) / sds**2
    if network.published:
        precision += network.fallback * unseen_slopes(network)
    return precision


def _offsets(network: Network, registry: str) -> Floats:
    shares = np.zeros(len(network.treatments))
    for arm in network.stages[registry].arms:
        shares[network.treatments.index(arm.treatment)] = arm.n / network.stages[registry].n
    return random.offsets(network, shares)
