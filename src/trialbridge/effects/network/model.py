"""The fitted network, and each treatment's mean outcome in the target."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from trialbridge.core import Bools, FitError, Floats, InputError, percent
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding
from trialbridge.effects.estimators.arm_means import projector
from trialbridge.effects.features import feature_owners
from trialbridge.effects.first_stage.eligibility import COMMON_SHARE, FEWEST_IN_CATEGORY
from trialbridge.effects.network.basis import LINES, basis_of
from trialbridge.effects.network.data import NetworkData
from trialbridge.effects.network.heterogeneity import OverTau, TargetMeans
from trialbridge.effects.network.likelihood import Likelihoods
from trialbridge.effects.network.populations import populations
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage.pool import TargetError
from trialbridge.effects.target import TargetSummary, sampling_error
from trialbridge.learners.glm import Family
from trialbridge.learners.likelihood import Normal, mixture
from trialbridge.network.multilevel import (
    FLAT_SD,
    Columns,
    MultilevelFit,
    MultilevelPrior,
    NetworkArms,
    Treatments,
    fit_multilevel,
)
from trialbridge.pooling import effect as rules
from trialbridge.pooling.estimates import between_imputations
from trialbridge.pooling.posterior import SETTING_SD, Posterior
from trialbridge.pooling.scales import DIFFERENCE, SCALES, Scale

MOST_UNKNOWNS = 4000
FAR = 2.33
"""SDs from an arm's mean, beyond which a hundredth of its patients lie on either side."""
MOST_BEYOND = 0.9
RIDGE = 0.02
Level = tuple[float, Floats, float, Posterior | None]
"""The target's intercept, its gradient and its further variance; and the settings' spread."""


class NetworkModel:
    likelihoods_of = Likelihoods

    def __init__(
        self,
        data: NetworkData,
        target: TargetSummary,
        encoding: Encoding,
        options: TransportOptions,
    ) -> None:
        self.data, self.target, self.options = data, target, options
        self.outcome, self.scale = options.outcome_type, SCALES[options.scale]
        self.basis = basis = basis_of(encoding, target.means, target.sds, target.categories)
        treatments, studies = data.treatments, len(data.studies)
        if (len(treatments) + 1) * len(basis.names) + 3 * studies > MOST_UNKNOWNS:
            raise FitError(f"it would have over {MOST_UNKNOWNS:,} coefficients")
        self.arms = NetworkArms(
            study=np.repeat(np.arange(studies), [len(own) for own in data.arms]),
            treatment=np.array([treatments.index(name) for own in data.arms for name in own]),
            has_level=np.array([True] * len(data.moments) + [not s.scale for s in data.published]),
        )
        if not self.arms.has_level.any() and self.scale is not self.outcome.model_scale:
            raise InputError(
                f"Every study gives only contrasts, so there is no {self.outcome.words.measure} "
                f"from which to work out a {options.effect_label}. Use scale = "
                f"'{self.outcome.model_scale.name}'."
            )
        self.people = populations(basis, data.summaries, data.moments, data.published, target)
        features = {name: k for k, name in enumerate(target.features)}
        lines = [
            np.array([features[c] for c in own.columns if c in features], int)
            for own in data.moments
        ]
        self.likelihoods = self.likelihoods_of(
            data.moments, data.published, self.people, self.arms, self.outcome, lines
        )
        self.link_sd = self.outcome.link_sd(self.likelihoods.sd / self.likelihoods.unit)
        may_modify = np.array(options.may_modify(encoding.names), bool)
        self.modifies = may_modify[basis.covariates].sum(axis=1) == 2
        self.shift = 0.0
        """What takes the studies' level to that of `baseline_risk`."""
        self._fit()

    def _fit(self) -> None:
        options = self.options
        for name, share in self.out_of_reach(np.ones(len(self.arms.study), bool)).items():
            if share > (COMMON_SHARE if name in self.target.categories else MOST_BEYOND):
                raise FitError(
                    f"in '{name}', {percent(share)} of the target is unlike every trial's patients"
                )
        columns = Columns(self.basis.group, self.modifies, self.likelihoods.times)
        # One trial says nothing of τ.
        random = options.pooling != "common" and len(self.data.studies) > 1
        tau, start = options.prior * self.link_sd if random else 0.0, self.likelihoods.start()
        flat = FLAT_SD * max(self.link_sd, np.ptp(start[:, 0]) / 4)
        prior = MultilevelPrior(columns, self.classes, self.arms, self.link_sd, tau, flat)
        self.means = self._anchored(fit_multilevel(self.likelihoods.quadratics, start, prior))
        self.grid = self.means.over_tau()

    def within(self, covariate: str, value: float, share: float) -> Self:
        """Fitted again for one level, so that modification along its own gap is not shrunk."""
        part = copy(self)
        for cached in ("classes", "common"):
            vars(part).pop(cached, None)
        part.people = self.people.within(self.basis, self.target, covariate, value)
        whole = self.error
        part.error = TargetError(whole.covariance / share, whole.effective_size * share, whole.df)
        part.options = self.options.model_copy(update={"baseline_risk": None})
        part._fit()
        return part

    def _anchored(self, fit: MultilevelFit) -> TargetMeans:
        """With `baseline_risk`, the level moves to give the control that risk, without error."""
        if not (known := self.options.baseline_risk) or not self.arms.has_level.any():
            return self._in_target(fit)
        risks = self.on_scale(DIFFERENCE)
        control = self.values_of(self.data.treatments.index(self.options.control))

        def excess(shift: float) -> float:
            self.shift = shift
            return risks.arm(self._in_target(fit).values[control])[0] - known

        self.shift = scipy.optimize.brentq(excess, -40, 40, xtol=1e-9)
        means = self._in_target(fit)
        of_risk = np.zeros(len(means.values))
        of_risk[control] = risks.arm(means.values[control])[1]
        held = np.eye(len(of_risk)) - np.outer(means.by_level, of_risk) / (of_risk @ means.by_level)
        errors = {name: held @ getattr(means, name) @ held.T for name in ("of_baseline", "shared")}
        return replace(means, gradients=held @ means.gradients, settings=None, **errors)

    def out_of_reach(self, arms: Bools) -> dict[str, float]:
        """By covariate: the target's share that is far from each of these arms."""
        basis, likelihoods, lines = (
            self.basis,
            self.likelihoods,
            slice(1, len(self.basis.centre) + 1),
        )
        points = [arm[:, lines] for study in self.people.published for arm in study]
        means = np.array([*likelihoods.means[:, lines], *(arm.mean(axis=0) for arm in points)])
        spread = np.diagonal(likelihoods.covariances, axis1=1, axis2=2)[:, lines]
        variances = np.array([*spread, *(arm.var(axis=0) for arm in points)])
        # For a category, this limit is passed where the arms have under three such patients.
        limits = np.where(basis.discrete, likelihoods.n[arms].sum() / FEWEST_IN_CATEGORY, FAR**2)
        squares = (self.people.target[:, None, lines] - means[arms]) ** 2
        # Matching the target's means moves its points a little off their categories.
        slack = np.where(basis.discrete, 0.25, 1e-4)
        far = (squares > limits * variances[arms] + slack).all(axis=1)
        owner = feature_owners(basis.encoding)
        return {
            name: round(float(far[:, owner == j].any(axis=1).mean()), 2)
            for j, name in enumerate(basis.encoding.names)
        }

    @cached_property
    def classes(self) -> Treatments:
        classes = np.array(self.options.class_numbers(self.data.treatments))
        likelihoods, rows = self.likelihoods, slice(len(self.likelihoods.y))
        gaps = np.zeros((classes.max() + 1, len(self.basis.names)))
        of_arm, study = classes[self.arms.treatment[rows]], self.arms.study[rows]
        own = 1 + np.flatnonzero(self.modifies & (self.basis.tier == LINES))
        for c in np.unique(of_arm):
            weights = likelihoods.size * np.isin(study, study[of_arm == c])
            parts = zip(likelihoods.means, likelihoods.covariances, strict=True)
            trials = mixture(
                [Normal(m[own], v[np.ix_(own, own)]) for m, v in parts], weights / weights.sum()
            )
            gap = self.people.target[:, own].mean(axis=0) - trials.mean
            # Where the trials do not vary, they can tell nothing of modification.
            values, vectors = np.linalg.eigh(trials.covariance)
            gaps[c, own - 1] = vectors @ (gap @ vectors * (values > RIDGE) / (values + RIDGE))
        return Treatments(classes, gaps, np.isin(np.arange(len(gaps)), of_arm))

    @cached_property
    def common(self) -> OverTau:
        """As `grid`, had all the trials one effect."""
        fit = self.means.fit
        if not fit.prior.tau:
            return self.grid
        refit = fit_multilevel(
            self.likelihoods.quadratics, fit.coefficients, fit.prior.without_tau(), learn=False
        )
        return copy(self)._anchored(refit).over_tau()

    @cached_property
    def error(self) -> TargetError:
        error = sampling_error(self.target, self.people.in_trials, self.basis.encoding)
        return replace(error, covariance=error.covariance + between_imputations(self.target.means))

    def _in_target(self, fit: MultilevelFit) -> TargetMeans:
        """Predictions are averaged over the target's people, so contrasts are marginal."""
        family, people, count = self.outcome.family, self.people.target, len(self.data.treatments)
        to_treatments = fit.prior.to_coefficients[: count * people.shape[1]]
        coefficients = (to_treatments @ fit.mean).reshape(count, -1)
        level, of_level, variance, settings = self._baseline(fit, family)

        predicted = family.mean(people @ coefficients.T + level)
        means = family.inside(predicted.mean(axis=0))
        slopes = (
            family.variance(predicted).T @ people / len(people) / family.variance(means)[:, None]
        )
        gradients = (np.eye(count)[:, :, None] * slopes).reshape(count, -1) @ to_treatments
        gradients += np.outer(slopes[:, 0], of_level)

        shared = self._shared(predicted / family.variance(means))
        added = variance * np.outer(slopes[:, 0], slopes[:, 0])
        return TargetMeans(
            fit, family.link(means), gradients, slopes[:, :1], added, settings, shared
        )

    def _shared(self, predictions: Floats) -> Floats:
        """The covariance of the means of the target's people by values, from its sampling."""
        lines = self.people.target[:, 1 : len(self.basis.centre) + 1]
        surface = projector(lines, np.ones(len(lines)))(predictions)
        by_feature = (
            surface.slopes / (self.people.scale[1 : lines.shape[1] + 1] * self.basis.scale)[:, None]
        )
        shared = by_feature.T @ self.error.covariance @ by_feature
        return shared + surface.unexplained / self.error.effective_size

    @cached_property
    def home(self) -> int | None:
        """The target's own study, if that gives a baseline."""
        target = fold(self.target.from_study or "")
        own = [fold(name) == target for name in self.data.studies] & self.arms.has_level
        return int(own.argmax()) if own.any() else None

    def _baseline(self, fit: MultilevelFit, family: Family, origin: float = 0.0) -> Level:
        """That of the target's study, or else the one that gives the studies' mean outcome.

        The weights do not involve outcomes. A mean of risks is unbiased where one of logs is not.
        """
        studies = self.data.studies
        alphas = np.eye(
            len(studies), len(fit.mean), len(fit.mean) - len(self.arms.study) - len(studies)
        )
        if self.home is not None or not self.arms.has_level.any():
            alpha = alphas[self.home or 0]
            return float(alpha @ fit.mean) + self.shift, alpha, 0.0, None
        alphas = alphas[self.arms.has_level]
        sizes = np.bincount(self.arms.study, self.likelihoods.n)[self.arms.has_level]
        weights = 1 / (1 / sizes + SETTING_SD**2)
        weights /= weights.sum()
        shares = np.bincount(self.arms.treatment, self.likelihoods.n) / self.likelihoods.n.sum()
        person = np.kron(shares, np.pad(self.people.target.mean(0), (0, self.likelihoods.times)))
        typical = person @ fit.prior.to_coefficients[: len(person)] @ fit.mean - origin
        levels = alphas @ fit.mean + typical
        level = family.link(family.inside(np.array(weights @ family.mean(levels)))) - typical
        pulls = weights * np.maximum(family.variance(family.mean(levels)), 1e-12)
        of_level = pulls @ alphas / pulls.sum()
        apart = alphas - of_level
        v = np.maximum(
            np.sum(apart @ fit.covariance * apart, axis=1), 0.1 * self.link_sd**2 / sizes
        )
        scales = np.full(len(v), SETTING_SD * self.link_sd)
        settings = rules.posterior(levels, v, v, np.full(len(v), np.inf), scales)
        variance = weights @ weights * settings.evident_tau2
        return float(level) + self.shift, of_level, float(variance), settings

    def natural(self, linked: Floats) -> Floats:
        """From the link's scale to the outcome's own."""
        return self.likelihoods.centre + self.likelihoods.unit * self.outcome.family.mean(linked)

    def on_scale(self, scale: Scale) -> Self:
        other = copy(self)
        other.scale, other.options = scale, self.options.model_copy(update={"scale": scale.name})
        return other

    def values_of(self, treatment: int) -> slice:
        """Its place among the values of `means`."""
        each = self.likelihoods.times + 1
        return slice(treatment * each, (treatment + 1) * each)

    def has(self, treatment: int) -> bool:
        """Whether the studies tell its outcome on this scale."""
        return self.scale is self.outcome.model_scale or bool(self.arms.has_level.any())

    def arm(self, linked: Floats) -> tuple[float, Floats]:
        """An arm's outcome from its own values, and its gradient in them."""
        family = self.outcome.family
        slope = self.likelihoods.unit * family.variance(family.mean(linked))
        return float(self.natural(linked)[0]), slope

    def ranked(self, draws: Floats) -> Floats:
        """From draws of the values, each treatment's number that rises with its outcome."""
        return draws

    def per_effect(self, treatment: int, gradient: Floats) -> float:
        """How far a contrast moves with that treatment's coefficient."""
        moves = gradient * self.means.by_level
        return float(2 * moves[self.values_of(treatment)].sum() - moves.sum()) / 2

    def gradient(self, treatment: int, comparator: int, grid: OverTau) -> tuple[float, Floats]:
        """A contrast on the plan's scale, and its gradient in the linked means."""
        family, linked = self.outcome.family, grid.mixed.mean
        signs = np.eye(len(linked))[treatment] - np.eye(len(linked))[comparator]
        means = family.inside(self.natural(linked))
        slopes = (
            self.scale.slope(means) * self.likelihoods.unit * family.variance(family.mean(linked))
        )
        return float(signs @ self.scale.g(means)), signs * slopes

    def contrast(self, treatment: int, comparator: int, grid: OverTau | None = None) -> Posterior:
        grid = grid or self.grid
        estimate, gradient = self.gradient(treatment, comparator, grid)
        used = np.flatnonzero(gradient)
        within = grid.covariances[:, used[:, None], used] @ gradient[used] @ gradient[used]
        shared = self.means.shared[used[:, None], used] @ gradient[used] @ gradient[used]
        df = np.inf
        if self.outcome.family.dispersions:
            sizes = np.bincount(self.arms.treatment, self.likelihoods.n)[[treatment, comparator]]
            welch = np.sum(1 / sizes) ** 2 / np.sum(1 / sizes**3)
            df = max(welch * self.likelihoods.residual_share(self.means.fit.spent), 1)
        df = min(df, *self.likelihoods.cluster_df[[treatment, comparator]])
        per_effect = abs(self.per_effect(treatment, gradient))
        return Posterior(
            estimate=estimate,
            weights=np.empty(0),
            variances=np.empty(0),
            prior_scale=self.means.fit.prior.tau * per_effect,
            informative=len(self.data.studies),
            tau=grid.tau * per_effect,
            probabilities=grid.probabilities,
            offsets=(grid.means[:, used] - grid.mixed.mean[used]) @ gradient[used],
            within=within,
            within_error=np.full(len(within), within[0] ** 2 / df),
            shared=max(float(shared), 0.0),
            shared_df=self.error.df,
        )
