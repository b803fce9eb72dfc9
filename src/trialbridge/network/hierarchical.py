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

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trialbridge.core import Bools, FitError, Floats
from trialbridge.data.studies import PublishedStudy
from trialbridge.learners.by_arm.cumulative_logit import without_covariates
from trialbridge.learners.glm import solve
from trialbridge.learners.likelihood import Normal
from trialbridge.learners.survival.follow_up import INTERVALS
from trialbridge.network import random_effects as random
from trialbridge.network.borrowing import zero_or_one
from trialbridge.network.random_effects import SecondStage
from trialbridge.network.residual_variances import moderate
from trialbridge.network.studies import FREE_SD, Network
from trialbridge.pooling.estimates import StudyEstimate
from trialbridge.pooling.multivariate import PooledNetwork, pool_network

BASELINE = ("intercept", "slopes", "shapes")
MOST_STEPS = 25
# In log odds, per SD for slopes. From too low a risk, an unchecked step overshoots without bound.
LONGEST_STEP = 1.5
# A linearisation that is this far out errs by about the square of it.
AT_REST = 0.02
# As good as flat, or the studies' own shapes would take up a steep one that they all share.
COMMON_SHAPE_SD = 10.0
# The shared offsets have half their full SD when τ₄ is this share of its prior's scale.
ONSET = 0.15
# The SD of modification by the baseline risk, over that by any one term.
RISK_FACTOR = 3.0


@dataclass(frozen=True)
class _Layout:
    """What is pooled: α, β and δ; the classes' γ; those that are assumed; the trials' offset; λ;
    and the registries' shared offsets."""

    to_theta: Floats
    in_trial: Floats
    """The same, with the offset added to the intercept."""
    main: Bools
    """The coefficients of θ that come first."""
    shrunk: dict[str, Bools]
    """By the name of their τ."""
    assumed: Bools
    changes: Bools
    """The coefficients of θ that λ gives."""
    shared: Floats
    """Picks the shared offsets."""

    def padded(self, values: Floats) -> Floats:
        """Rows of θ that are zero for every γ and λ, as rows of what is pooled."""
        rest = np.zeros((len(self.assumed) - self.main.sum(), *values.shape[1:]))
        return np.concatenate([values[self.main], rest])

    def loadings(self, of_theta: Floats) -> Floats:
        """Likewise for a random effect, which may move λ."""
        if not of_theta[self.changes].any():
            return self.padded(of_theta)
        own = self.shrunk["changes"]
        moves = np.linalg.solve(self.to_theta[np.ix_(self.changes, own)], of_theta[self.changes])
        pooled = self.padded(of_theta - self.to_theta[:, own] @ moves)
        pooled[own] = moves
        return pooled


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

    `without` names standard deviations to hold at zero. `brief` is for when only means are wanted.
    """
    place = {name: j for j, name in enumerate(network.stages)}
    own = [place[target] for target in targets if target is not None]
    fit = _pool(network, own, without, brief=brief)
    baseline = [u * (name in BASELINE) for name, u in fit.typical.items()]
    models: dict[str | None, SecondStage] = {}
    for target in targets:
        if target is None:
            theta, varying = fit.pooled.theta.mapped(fit.to_theta), fit.typical
        else:
            shared = fit.in_trial if target in network.trials else fit.to_theta
            theta = fit.pooled.with_own[place[target]].mapped(np.hstack([shared, *baseline]))
            varying = {name: u for name, u in fit.typical.items() if name not in BASELINE}
        stage = random.second_stage(theta, fit.pooled, fit.taus, varying)
        if "offsets" in varying:
            stage = replace(stage, setting=stage.setting + np.outer(*[fit.confounding] * 2))
        if not network.has_modifiers:  # That τ then governs nothing.
            stage = replace(
                stage, taus={k: v for k, v in stage.taus.items() if k != "interactions"}
            )
        models[target] = replace(stage, residual_ratios=fit.residual_ratios)
    return models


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

    layout, moderated = _layout(network, typical.get("offsets")), moderate(network)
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
        effects=effects or bool(network.published),
        brief=brief,
    )
    if network.published:
        pooled = _with_published(network, layout, heterogeneity.loadings, studies, pool)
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


def _layout(network: Network, offsets: Floats | None) -> _Layout:
    unit, main = np.eye(network.size), ~network.interactions & ~network.changes
    conventions = network.options.conventions
    if conventions.symmetric_priors:
        interactions = random.interactions(network, centred=True)
        changes = random.changes(network, centred=True)
    else:
        interactions, changes = unit[:, network.interactions], unit[:, network.changes]
    if network.by_risk:
        interactions = np.hstack([interactions, RISK_FACTOR * random.by_risk(network)])
    # Trials have an offset if there are registries to differ from.
    offset = np.zeros((network.size, int(bool(network.trials and network.registries))))
    shared = 0 * offsets if offsets is not None and conventions.shared_confounding else unit[:, :0]
    assumed = random.assumed_interactions(network)
    blocks = [unit[:, main], interactions, assumed, offset, changes, shared]
    kind = np.repeat(range(6), [block.shape[1] for block in blocks])
    to_theta = np.hstack(blocks)
    in_trial = to_theta + random.intercept(network) * (kind == 3)
    shrunk = {"offsets": kind == 5} if shared.size else {}
    shrunk |= {"interactions": kind == 1} | ({"changes": kind == 4} if network.shape_terms else {})
    picks = np.eye(len(kind))[kind == 5]
    return _Layout(to_theta, in_trial, main, shrunk, kind == 2, network.changes, picks)


def _with_published(
    network: Network,
    layout: _Layout,
    loadings: Floats,
    studies: list[StudyEstimate],
    pool: Callable[[list[StudyEstimate]], PooledNetwork],
) -> PooledNetwork:
    """Fisher scoring: each published trial is linearised at its own coefficients, until they rest.

    The start depends on the data alone, so that sites and a single run take the same steps.
    """
    outcome, unit = network.options.outcome_type, network.outcome_scale
    origin = network.outcome_centre * np.eye(1, network.width)
    maps = [
        unit * np.kron(network.by_arm(study.arms), np.eye(network.width)) @ layout.in_trial
        for study in network.published
    ]
    points = [_start(network, study) for study in network.published]
    baseline = np.flatnonzero(layout.padded(network.shapes | (np.arange(network.size) == 0)))
    sds = _assumed_sds(network, np.zeros(network.size))
    lengths = np.zeros(len(points))
    for _ in range(MOST_STEPS):
        printed, free = [], []
        for k, (at, matrix) in enumerate(zip(points, maps, strict=True)):
            near = network.printed[k].linearised(at)
            estimate = near.estimate - near.mapping @ np.broadcast_to(origin, at.shape).ravel()
            mapping = near.mapping @ matrix
            # A contrast shows no baseline, so it has that of a typical trial.
            free.append(mapping[:, baseline] * (0 if network.published[k].scale else FREE_SD))
            covariance = near.covariance + free[k] @ free[k].T
            printed.append(StudyEstimate(estimate, covariance, mapping))
        if len(sds):
            picked = np.eye(len(layout.assumed))[layout.assumed]
            printed.append(StudyEstimate(np.zeros(len(sds)), np.diag(sds**2), picked))
        try:
            pooled = pool([*studies, *printed])
        except FitError:
            if not lengths.any():
                raise
            break
        for k, (at, matrix) in enumerate(zip(points, maps, strict=True)):
            j = len(studies) + k
            own = pooled.theta.mean + loadings[j] @ pooled.effects[j]
            residual = printed[k].estimate - printed[k].mapping @ own
            own[baseline] += FREE_SD * free[k].T @ solve(printed[k].covariance, residual)
            step = (matrix @ own).reshape(at.shape) + origin - at
            lengths[k] = 0 if outcome.exact_quadratic else np.linalg.norm(step, axis=1).max()
            at += step * LONGEST_STEP / max(lengths[k], LONGEST_STEP)
        before, sds = sds, _assumed_sds(network, layout.to_theta @ pooled.theta.mean)
        if lengths.max() < AT_REST and np.allclose(sds, before, rtol=AT_REST, atol=0):
            unseen = int(_unseen_slopes(network).sum())
            return replace(pooled, unidentified=max(pooled.unidentified, unseen))
    raise FitError(
        f"the published trial '{network.published[lengths.argmax()].name}' reports what the "
        "other studies make impossible; check its figures, or give its arms' own outcomes"
    )


def _start(network: Network, study: PublishedStudy) -> Floats:
    """Coefficients with no slopes, at each arm's outcome drawn a little towards the others'."""
    stages, outcome = network.stages.values(), network.options.outcome_type
    if outcome.levels:
        counts = np.sum([np.array(s.level_counts) for s in stages], axis=0)
        printed = counts if study.level_counts is None else study.level_counts
        arms = map(without_covariates, np.broadcast_to(printed, (len(study.n), len(counts))))
        return np.array([np.r_[first, 0 * network.centre, widths] for first, widths in arms])
    each = [s.outcome_mean / (s.mean_exposure or 1) for s in stages]
    overall = float(network.shares(network.stages) @ each)
    if outcome.per_exposure and not overall:
        overall = 0.5 / sum(s.n * (s.mean_exposure or 1) for s in stages)
    means, family = np.full(len(study.n), overall), outcome.family
    if study.scale is None:
        means = (study.n * study.outcomes + overall) / (study.n + 1)
    if study.curves:
        means = means * study.n / [curve.time.sum() + 1 for curve in study.curves]
    elif network.shape_terms:
        means = means / INTERVALS
    return np.outer(family.link(family.inside(means)), np.eye(1, network.width))


def _assumed_sds(network: Network, theta: Floats) -> Floats:
    """Each modifier's SD over the classes with rows, but at least the scale of τ₅'s prior."""
    classes, assumed = network.classes, network.assumed
    slopes = network.by_arm(network.treatments) @ theta.reshape(-1, network.width)
    seen = slopes[~assumed][np.unique(classes[~assumed], return_index=True)[1]]
    spread = seen[:, network.modifying].std(axis=0, ddof=int(len(seen) > 1))
    sds = np.maximum(spread, network.options.priors.interactions)
    return np.tile(sds, len(np.unique(classes[assumed])))


def _slope_precision(network: Network) -> Floats:
    precision = np.zeros(network.size)
    if network.options.conventions.category_prior:
        sds = network.options.outcome_type.category_sd * network.scale / network.outcome_scale
        precision[network.slopes] = zero_or_one(network.centre, network.scale) / sds**2
    if network.published:
        precision += network.fallback * _unseen_slopes(network)
    return precision


def _unseen_slopes(network: Network) -> Bools:
    """Those of which the rows say nothing. Published tables are too weak to hold one alone."""
    mappings = np.vstack([network.estimate(name, "plain").mapping for name in network.stages])
    return network.slopes & (np.abs(mappings).max(axis=0) < 1e-8)


def _offsets(network: Network, registry: str) -> Floats:
    shares = np.zeros(len(network.treatments))
    for arm in network.stages[registry].arms:
        shares[network.treatments.index(arm.treatment)] = arm.n / network.stages[registry].n
    return random.offsets(network, shares)
