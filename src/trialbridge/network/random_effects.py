"""The ways in which a study may differ from the network, as loadings U on θ, with K = UUᵀ."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.learners.likelihood import Normal
from trialbridge.learners.matrices import solve
from trialbridge.network.studies import Network
from trialbridge.pooling.estimates import Heterogeneity
from trialbridge.pooling.multivariate import PooledNetwork

# The SD of an offset's first time term, over that of the offset.
FADING = 0.4


@dataclass(frozen=True)
class SecondStage:
    """A model's standardised coefficients."""

    theta: Normal
    setting: Floats
    """The covariance of one setting's own coefficients around θ."""
    unidentified: int = 0
    taus: Mapping[str, tuple[Floats, Floats]] = field(default_factory=dict)
    """Each standard deviation's nodes, and their posterior probabilities."""
    residual_ratios: Floats | None = None
    """Each treatment's residual variance, up to a factor."""
    unconfounded: Floats | None = None
    """`setting` without a registry's offsets, if effects may vary between studies."""


def intercept(network: Network) -> Floats:
    return np.eye(network.size, 1)


def slopes(network: Network) -> Floats:
    return np.eye(network.size)[:, network.slopes]


def shapes(network: Network) -> Floats:
    return np.eye(network.size)[:, network.shapes]


def changes(network: Network, *, centred: bool = False) -> Floats:
    """Each shape term's part of the effects, correlated across treatments as the δ are."""
    timed = np.eye(network.width)[:, network.shapes[: network.width]]
    return _by_treatment(_contrasts(len(network.treatments), centred), timed)


def effects(network: Network, *, centred: bool = False) -> Floats:
    """Each δ has variance τ², and two of one study have covariance τ²/2.

    If `centred`, the control's outcome varies too, so that the mean over treatments does not.
    """
    return _by_treatment(_contrasts(len(network.treatments), centred), np.eye(network.width, 1))


def interactions(network: Network, *, centred: bool = False) -> Floats:
    """Each modifier's γ, correlated across classes as the δ are across treatments."""
    return _by_treatment(_by_class(network, centred), np.eye(network.width)[:, network.modifying])


def by_risk(network: Network) -> Floats:
    """Likewise for one more modifier: the baseline risk, βᵀx in its own SDs."""
    slopes = np.pad(_risk_slopes(network), (1, network.shape_terms))
    return _by_treatment(_by_class(network, True), slopes[:, None])


def _risk_slopes(network: Network) -> Floats:
    """From within the arms, and common to them all. Slopes fitted to the control's patients alone
    would err with its outcomes, and make the effect seem to grow with the risk."""
    information, score = np.diag(network.fallback[network.slopes]), np.zeros(len(network.centre))
    for name, stage in network.stages.items():
        study = network.estimate(name, "plain")
        term = stage.columns(network.fit(name, "plain")) % len(stage.block)
        sloped = (term > 0) & (term <= len(stage.terms))
        if sloped.any():
            mapping = study.mapping[np.ix_(sloped, network.slopes)]
            weighted = solve(study.covariance[np.ix_(sloped, sloped)], mapping).T
            information += weighted @ mapping
            score += weighted @ study.estimate[sloped]
    slopes = np.linalg.solve(information, score)
    variance = slopes @ network.population(list(network.stages)).covariance @ slopes
    return slopes / np.sqrt(variance) if variance > 1e-12 else np.zeros_like(slopes)


def _by_class(network: Network, centred: bool) -> Floats:
    classes = network.classes
    contrasts = _contrasts(classes.max() + 1, centred)[classes]
    contrasts[1:][classes[1:] == 0] = 0
    return contrasts


def assumed_interactions(network: Network) -> Floats:
    """A further departure of each modifier, in each class that is known only from print."""
    classes = network.classes
    members = (classes[:, None] == np.unique(classes[network.assumed])).astype(float)
    members[1:] -= members[0]
    return _by_treatment(members, np.eye(network.width)[:, network.modifying])


def _by_treatment(treatments: Floats, terms: Floats) -> Floats:
    """Their Kronecker product."""
    product = treatments[:, None, :, None] * terms[None, :, None, :]
    return product.reshape(len(treatments) * len(terms), treatments.shape[1] * terms.shape[1])


def _contrasts(size: int, centred: bool) -> Floats:
    others = size - 1
    differences = np.linalg.cholesky((np.eye(others) + 1) / 2)
    control = -differences.sum(axis=0) / (others + 1) if centred else np.zeros(others)
    return np.vstack([control, differences])


def offsets(network: Network, shares: Floats) -> Floats:
    """An offset for each arm, less their mean over patients who divide among arms as `shares`.

    Confounding fades as the frailer patients leave, so a hazard's offset has a trend in time too.
    """
    by_arm = np.eye(len(shares)) - shares
    by_arm[1:] -= by_arm[0]
    terms = np.eye(network.width, 1)
    if network.options.outcome_type.grid is not None:
        terms = np.hstack(
            [terms, FADING * np.eye(network.width, 1, network.shape_terms - network.width)]
        )
    return _by_treatment(by_arm, terms)


def heterogeneity(
    by_study: list[dict[str, Floats]], scales: list[float], shrunk: Bools | None = None
) -> Heterogeneity:
    """From each study's loadings, named by their τ in the order of `scales`."""
    widths = [loadings.shape[1] for loadings in by_study[0].values()]
    loadings = np.array([np.hstack(list(study.values())) for study in by_study])
    return Heterogeneity(np.array(scales), loadings, np.repeat(range(len(widths)), widths), shrunk)


def second_stage(
    theta: Normal, pooled: PooledNetwork, names: list[str], varying: Mapping[str, Floats]
) -> SecondStage:
    """`names` are those of the pooled τ; `varying` holds the loadings that a setting still has."""
    variances = dict(zip(names, pooled.weights @ pooled.tau**2, strict=True))
    parts = {name: variances[name] * u @ u.T for name, u in varying.items()}
    confounding = parts.pop("offsets", 0)
    setting = sum(parts.values(), np.broadcast_to(0.0, theta.covariance.shape))
    taus = {name: (tau, pooled.weights) for name, tau in zip(names, pooled.tau.T, strict=True)}
    unconfounded = setting if "effects" in varying else None
    setting = setting + confounding if "offsets" in varying else setting
    return SecondStage(theta, setting, pooled.unidentified, taus, None, unconfounded)
