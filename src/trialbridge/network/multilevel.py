"""The hierarchical model with shrunk curves and products, by Laplace's approximation.

In arm a of study j, on treatment t, a patient with the columns z has the linear predictor

    αⱼ + δₜ + uⱼₐ + zᵀ(β + bⱼ + γₜ),    uⱼₐ ~ N(0, τ²/2),    bⱼ ~ N(0, SLOPE_SD²) on the lines

Every arm has its own δ, u and γ, so the choice of control changes nothing. A class shares its γ.
Groups of β and γ have learnt variances, but γ is left free along the gap between the trials and
the target, which is the direction that could bias the answer. The outcome and the columns are
standardised, and the columns are centred on the target.

For an outcome with curves this is the log hazard, and the last columns are functions of time. Their
bⱼ give each study its own baseline, and their γₜ, which no class shares, let effects change.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from trialbridge.core import Bools, FitError, Floats, Ints
from trialbridge.learners.matrices import inverse
from trialbridge.pooling.posterior import SETTING_SD

# Prior SDs, in the outcome's SDs: of an intercept or an effect, which is as good as flat; of a
# study's slopes around the common ones; and of modification along the gap.
FLAT_SD, SLOPE_SD, GAP_SD = 10.0, 0.07, 1.0
# A learnt SD is drawn towards these values, which count as one coefficient or a few.
LINE_SD, MODIFIER_SD, CURVE_SD = 0.3, 0.1, 0.025
# Among more curves and products than this, each is smaller and needs more evidence to stand out.
FEW_CURVES = 3
# On the log hazard's columns of time: the common shape, a study's own around it, and a typical
# change in an effect, which is learnt.
SHAPE_SD, OWN_SHAPE_SD, CHANGE_SD = 2.0, 0.5, 0.1
FEWEST_STEPS, MOST_STEPS, SETTLED, LONGEST_STEP = 7, 60, 0.02, 1.5


@dataclass(frozen=True)
class Columns:
    """The model's, after the intercept."""

    group: Ints
    """0 for the lines, which come first. Each other group has a variance of its own."""
    modifies: Bools
    times: int = 0
    """How many columns of time follow those."""


@dataclass(frozen=True)
class Treatments:
    classes: Ints
    gaps: Floats
    """Classes by columns: Σ⁻¹d, where d is the target's means less those of its trials with rows,
    and Σ their covariance. What is uncorrelated with that score has the same mean in both."""
    has_rows: Bools
    """By class."""


@dataclass(frozen=True)
class NetworkArms:
    """Of all studies, in order."""

    study: Ints
    treatment: Ints
    has_level: Bools
    """By study: false if it gives only contrasts."""

    @cached_property
    def of(self) -> list[Ints]:
        return np.split(np.arange(len(self.study)), np.flatnonzero(np.diff(self.study)) + 1)


Quadratics = Callable[[Floats, float], list[tuple[Floats, Floats]]]
"""From the arms' coefficients, and the degrees of freedom spent, to each study's H and g."""


@dataclass(frozen=True)
class OwnSlopes:
    """A study's b, given its arms' other coefficients c: normal around `at_zero` − c·gain."""

    at_zero: Floats
    gain: Floats
    covariance: Floats
    df: float


@dataclass(frozen=True)
class MultilevelFit:
    prior: "MultilevelPrior"
    studies: list[tuple[Floats, Floats]]
    """Each one's H and g, with its own slopes integrated out."""
    coefficients: Floats
    """Each arm's."""
    mean: Floats
    covariance: Floats
    """These two are of the unknowns, at a typical τ."""
    spent: float
    """Degrees of freedom."""
    own_slopes: list[OwnSlopes]

    def own_shape(self, study: int) -> tuple[Floats, Floats, Floats]:
        """That study's b on the columns of time: its mean, gradient in the unknowns, and the
        covariance that those leave."""
        prior, slopes = self.prior, self.own_slopes[study]
        arms, width = prior.arms.of[study], self.coefficients.shape[1]
        places = (prior.arms.treatment[arms, None] * width + np.arange(width)).ravel()
        to_arms = prior.to_coefficients[places].toarray()
        to_arms[::width] += prior.to_coefficients[arms - len(prior.arms.study)].toarray()
        last = slice(len(prior.lines) - prior.times, None)
        gradient = -slopes.gain[:, last].T @ to_arms
        return slopes.at_zero[last] + gradient @ self.mean, gradient, slopes.covariance[last, last]


def information(
    prior: "MultilevelPrior", studies: Mapping[int, tuple[Floats, Floats]]
) -> tuple[Floats, Floats]:
    """H and g of the unknowns, from those of some studies' arms, by position."""
    arms, size = prior.arms, prior.to_coefficients.shape[0]
    h, g = np.zeros((size, size)), np.zeros(size)
    for j, (own_h, own_g) in studies.items():
        own = arms.of[j]
        width = len(own_g) // len(own)
        places = (arms.treatment[own, None] * width + np.arange(width)).ravel()
        levels = size - len(arms.study) + own
        h[places[:, None], places] += own_h
        h[levels[:, None], places] = own_h[::width]
        h[places[:, None], levels] = own_h[:, ::width]
        h[levels[:, None], levels] = own_h[::width, ::width]
        g[places] += own_g
        g[levels] = own_g[::width]
    return prior.from_coefficients @ (prior.from_coefficients @ h).T, prior.from_coefficients @ g


def posterior(h: Floats, g: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance under independent normal priors, whose variances may be zero."""
    sds = np.sqrt(variances)
    covariance = inverse(h * np.outer(sds, sds) + np.eye(len(g))) * np.outer(sds, sds)
    return covariance @ g, covariance


def fit_multilevel(
    quadratics: Quadratics, start: Floats, prior: "MultilevelPrior", *, learn: bool = True
) -> MultilevelFit:
    """Newton's method from each arm's coefficients `start`, learning the variances on the way."""
    arms, unit, lines = prior.arms, prior.unit, prior.lines
    coefficients, spent, width = start, float(len(arms.study)), start.shape[1]
    for step in range(MOST_STEPS):
        absorbed = [
            _without_slopes(h, g, width, lines, prior.own_sds)
            for h, g in quadratics(coefficients, spent)
        ]
        studies, own_slopes = [(h, g) for h, g, _ in absorbed], [b for *_, b in absorbed]
        if not arms.has_level.all():
            _pin_levels(studies, arms, coefficients, SETTING_SD * unit)
        mean, covariance = posterior(*information(prior, dict(enumerate(studies))), prior.variances)
        shared, levels = np.split(prior.to_coefficients @ mean, [-len(arms.study)])
        proposed = shared.reshape(-1, width)[arms.treatment]
        proposed[:, 0] += levels
        for own, b in zip(arms.of, own_slopes, strict=True):
            proposed[own[:, None], lines] += b.at_zero - proposed[own].ravel() @ b.gain
        determined = 1 - np.diag(covariance) / np.maximum(prior.variances, 1e-300)
        determined *= prior.variances > 0
        spent = float(determined.sum() + sum(b.df for b in own_slopes))
        moves = np.linalg.norm(proposed - coefficients, axis=1)
        if (step + 1 >= FEWEST_STEPS or not learn) and moves.max() < SETTLED * unit:
            return MultilevelFit(prior, studies, proposed, mean, covariance, spent, own_slopes)
        # From too low a risk, an unchecked step overshoots without bound.
        longest = LONGEST_STEP * unit * (1 + step / 10)
        shares = longest / np.maximum(moves, longest)
        coefficients = coefficients + (proposed - coefficients) * shares[:, None]
        if learn:
            prior.learn(mean, determined)
    raise FitError("its fit does not settle")


def _without_slopes(
    h: Floats, g: Floats, width: int, lines: Ints, sds: Floats
) -> tuple[Floats, Floats, OwnSlopes]:
    """H and g with the study's own slopes integrated out."""
    across = h.reshape(len(g), -1, width)[:, :, lines].sum(axis=1)
    within = across.reshape(len(g) // width, width, len(lines))[:, lines].sum(axis=0)
    score = g.reshape(-1, width)[:, lines].sum(axis=0)
    covariance = np.linalg.inv(within + np.diag(1 / sds**2))
    gain = across @ covariance
    df = len(lines) - float(np.diag(covariance) @ sds**-2)
    return (
        h - gain @ across.T,
        g - gain @ score,
        OwnSlopes(covariance @ score, gain, covariance, df),
    )


def _pin_levels(
    studies: list[tuple[Floats, Floats]], arms: NetworkArms, coefficients: Floats, sd: float
) -> None:
    """A study that prints only contrasts is taken to have about the others' level."""
    seen, width = arms.has_level[arms.study], coefficients.shape[1]
    for j in np.flatnonzero(~arms.has_level):
        own = arms.of[j]
        alike = seen & np.isin(arms.treatment, arms.treatment[own])
        if not (alike := alike if alike.any() else seen).any():
            level, picked = 0.0, np.ones(len(own), bool)
        else:
            level = float(coefficients[alike, 0].mean())
            picked = np.isin(arms.treatment[own], arms.treatment[alike])
            picked |= not picked.any()
        mean = np.kron(picked / picked.sum(), np.eye(width)[0]) / sd
        studies[j] = studies[j][0] + np.outer(mean, mean), studies[j][1] + mean * level / sd


class MultilevelPrior:
    """Independent normal priors on the unknowns, and the map from those to coefficients.

    The unknowns are those of time, β, δ and γ, then each study's α, and then each arm's u. `unit`
    is the outcome's SD on the linear predictor, `tau` the scale of τ's prior, and `flat` the SD of
    α and δ.
    """

    def __init__(
        self,
        columns: Columns,
        treatments: Treatments,
        arms: NetworkArms,
        unit: float,
        tau: float,
        flat: float,
    ) -> None:
        classes, self.times = treatments.classes, columns.times
        width = len(columns.group) + 1 + self.times
        has_rows = treatments.has_rows
        member = np.eye(len(has_rows))[classes]
        # A class known only from print lies around the mean of the others.
        around = member * has_rows + np.outer(member @ ~has_rows, has_rows) / max(has_rows.sum(), 1)
        _, slopes, in_time = np.hsplit(np.eye(width), [1, width - self.times])
        modifiers = slopes[:, columns.modifies]
        gaps = treatments.gaps.copy()
        gaps /= np.maximum(np.linalg.norm(gaps, axis=1, keepdims=True), 1e-9)
        along_gaps = (around[:, None, :] * (slopes @ gaps.T)).reshape(-1, len(has_rows))
        shared = [
            np.tile(in_time, (len(classes), 1)),
            np.kron(np.eye(len(classes)), in_time),
            np.tile(slopes, (len(classes), 1)),
            np.kron(np.eye(len(classes)), np.eye(width, 1)),
            np.kron(around + member * ~has_rows, modifiers),
            along_gaps,
        ]
        levels = [sparse.eye_array(len(arms.of), format="csr")[arms.study]]
        levels.append(sparse.eye_array(len(arms.study)))
        self.to_coefficients = sparse.block_diag([np.hstack(shared), sparse.hstack(levels)], "csr")
        self.to_coefficients.eliminate_zeros()
        self.from_coefficients = self.to_coefficients.T.tocsr()

        own, groups = columns.group[columns.modifies], columns.group.max(initial=0) + 1
        of_time = np.repeat([-1, 2 * groups], [self.times, self.times * len(classes)])
        self.group = np.concatenate(
            [
                of_time,
                columns.group,
                np.full(len(classes), -1),
                np.tile(own + groups, len(has_rows)),
            ]
        )
        last = np.arange(len(self.group) - len(has_rows) * len(own), len(self.group))
        self.gamma = last.reshape(len(has_rows), len(own))
        self.group[self.gamma[~has_rows]] = -1
        self.arms, self.unit, self.tau = arms, unit, tau
        lines = 1 + np.flatnonzero(columns.group == 0)
        self.lines = np.append(lines, np.arange(width - self.times, width))
        self.own_sds = np.repeat([SLOPE_SD * unit, OWN_SHAPE_SD], [len(lines), self.times])
        self.has_rows, self.gaps = has_rows, gaps[:, columns.modifies]
        # Two classes' modifiers differ by twice the variance of either.
        curve_sd = CURVE_SD * min(FEW_CURVES / max(groups - 1, 1), 1) ** 0.5
        typical = np.where(np.arange(groups) > 0, curve_sd, [[LINE_SD], [MODIFIER_SD]])
        self.counts = np.tile(np.where(np.arange(groups) > 0, max(0.75 * np.log(groups), 1), 1), 2)
        self.counts = np.append(self.counts, 1)
        self.typical = np.append((unit * typical) ** 2 / [[1], [2]], CHANGE_SD**2 / 2)
        self.least = 2 * self.typical[own + groups]
        self.variances = np.concatenate(
            [
                np.where(self.group < 0, flat**2, (0.3 * unit) ** 2),
                np.full(len(has_rows), (GAP_SD * unit) ** 2 / 2),
                np.full(len(arms.of), flat**2),
                np.full(len(arms.study), tau**2 / 2),
            ]
        )
        self.variances[self.gamma[~has_rows]] = self.least
        self.variances[: self.times] = SHAPE_SD**2

    def without_tau(self) -> Self:
        common = copy(self)
        common.tau, common.variances = 0.0, self.variances.copy()
        common.variances[-len(self.arms.study) :] = 0
        return common

    def learn(self, mean: Floats, determined: Floats) -> None:
        """A group's variance becomes Σξ² over its degrees of freedom (MacKay, 1992)."""
        learnt = np.flatnonzero(self.group >= 0)
        group, size = self.group[learnt], len(self.typical)
        squares = np.bincount(group, mean[learnt] ** 2, size) + self.counts * self.typical
        self.variances = self.variances.copy()
        self.variances[learnt] = (
            squares / (np.bincount(group, determined[learnt], size) + self.counts)
        )[group]
        if self.tau:
            u = slice(-len(self.arms.study), None)
            self.variances[u] = (mean[u] @ mean[u] + self.tau**2 / 4) / (determined[u].sum() + 1)
        if (known := int(self.has_rows.sum())) > 1:
            along = mean[len(self.group) :][: len(self.gaps), None] * self.gaps
            spread = np.var((mean[self.gamma] + along)[self.has_rows], axis=0, ddof=1)
            self.variances[self.gamma[~self.has_rows]] = self.least + spread * (1 + 1 / known)
