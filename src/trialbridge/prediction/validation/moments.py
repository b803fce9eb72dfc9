"""The measures of Seo et al. (equations 11 to 14), which follow from each arm's moments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.learners.matrices import independent_columns, solve
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation.records import ArmScore

# Each arm's moments are those of these columns.
ONE, OUTCOME, PREDICTED, BASE = np.eye(4)

Key = tuple[str | None, str]
"""A treatment, or none for all arms; and a metric."""
Line = dict[Key, Floats]
"""For one arm, each regressor as a combination of the arm's columns."""


class ArmMoments(NamedTuple):
    """As in an `ArmScore`, but the arrays may be stacks, with one layer for each model."""

    treatment: str
    n: int
    means: Floats
    covariance: Floats


class MomentMeasure(NamedTuple):
    treatment: str | None
    metric: str
    value: Floats
    """One number; or one for each model of a stack, and NaN for any that has none."""
    n: int
    form: Callable[[], Floats]
    """Gives a matrix A for each arm. A patient's influence is vᵀAv, up to a constant, where v is 1
    and their three columns less the arm's means."""


@dataclass(frozen=True)
class Moments:
    """Of every arm of these studies. Forms and variances are only for a single model."""

    studies: Sequence[Sequence[ArmScore | ArmMoments]]

    @cached_property
    def arms(self) -> list[ArmScore | ArmMoments]:
        return [arm for study in self.studies for arm in study]

    @cached_property
    def n(self) -> Floats:
        return np.array([arm.n for arm in self.arms], dtype=float)

    @cached_property
    def _covariances(self) -> Floats:
        return np.array([arm.covariance for arm in self.arms]).swapaxes(0, -3)

    @cached_property
    def _means(self) -> Floats:
        means = np.array([arm.means for arm in self.arms]).swapaxes(0, -2)
        return np.concatenate([np.ones((*means.shape[:-1], 1)), means], axis=-1)

    @cached_property
    def _outcome(self) -> tuple[Floats, Floats]:
        """Its mean and variance in each arm, which all models share."""
        means, variances = np.array([(a.means.item(0), a.covariance.item(0)) for a in self.arms]).T
        return means, variances

    def _form(self, first: Floats, second: Floats) -> Floats:
        """Of the product of two combinations of each arm's columns."""
        both = np.empty((2, *self._means.shape))
        both[0], both[1] = first, second
        both[:, :, 0] = (both * self._means).sum(axis=2)
        return both[0, :, :, None] * both[1, :, None, :]

    def normal_variances(self, forms: Floats) -> Floats:
        """Each arm's part in each measure's variance, were its patients independent and normal."""
        both = forms + forms.swapaxes(-1, -2)
        line, square = both[..., 1:, :1], both[..., 1:, 1:] @ self._covariances
        first = (line * (self._covariances @ line)).sum(axis=(-1, -2))
        return np.maximum(
            self.n * (first + (square * square.swapaxes(-1, -2)).sum((-1, -2)) / 2), 0
        )

    @cached_property
    def _biases(self) -> Floats:
        return self._means[..., 2] - self._means[..., 1]

    @cached_property
    def _losses(self) -> Floats:
        """Each arm's sum."""
        c = self._covariances
        return self.n * (c[..., 0, 0] - 2 * c[..., 0, 1] + c[..., 1, 1] + self._biases**2)

    @cached_property
    def _loss_form(self) -> Floats:
        return self._form(PREDICTED - OUTCOME, PREDICTED - OUTCOME)

    @cached_property
    def _bias_form(self) -> Floats:
        return self._form(PREDICTED - OUTCOME, ONE)

    @property
    def squared_error(self) -> float:
        """The mean of (ŷ - y)², equation 11."""
        return float(self._losses.sum() / self.n.sum())

    @cached_property
    def members(self) -> dict[str | None, Floats]:
        """1 for the arms of each treatment."""
        names = [arm.treatment for arm in self.arms]
        own = {
            name: np.array([name == other for other in names], float)
            for name in dict.fromkeys(names)
        }
        return {None: np.ones(len(names))} | own

    @cached_property
    def _centres(self) -> dict[str | None, float]:
        sums = self.n * self._outcome[0]
        return {t: float(own @ sums / (own @ self.n)) for t, own in self.members.items()}

    @cached_property
    def totals(self) -> dict[str | None, float]:
        """The outcome's squares about each treatment's mean; 0 if that is only rounding."""
        totals, (means, variances) = {}, self._outcome
        for (treatment, own), mean in zip(
            self.members.items(), self._centres.values(), strict=True
        ):
            n = own * self.n
            total = float(n @ (variances + (means - mean) ** 2))
            totals[treatment] = total if total > 1e-20 * n.sum() * mean**2 else 0.0
        return totals

    def _explained(
        self, treatment: str | None, metric: str, about: Sequence[str | None]
    ) -> MomentMeasure:
        """One less the loss over the outcome's squares `about` these treatments' means."""
        own, total = self.members[treatment], sum(self.totals[t] for t in about)
        left = self._losses @ own / total

        def form() -> Floats:
            deviation = OUTCOME - np.outer(
                sum(self.members[t] * self._centres[t] for t in about), ONE
            )
            return (
                own[:, None, None]
                / total
                * (left * self._form(deviation, deviation) - self._loss_form)
            )

        return MomentMeasure(treatment, metric, 1 - left, int(own @ self.n), form)

    def _loss(self, treatment: str | None, metric: str, n: int, shares: Floats) -> MomentMeasure:
        value = self._losses @ shares
        return MomentMeasure(
            treatment, metric, value, n, lambda: shares[:, None, None] * self._loss_form
        )

    def _bias(self, treatment: str | None, metric: str, n: int, shares: Floats) -> MomentMeasure:
        value = self._biases @ (shares * self.n)
        return MomentMeasure(
            treatment, metric, value, n, lambda: shares[:, None, None] * self._bias_form
        )

    def measures(self, options: DevelopOptions) -> Iterator[MomentMeasure]:
        outcome = options.outcome_type
        sizes = {treatment: int(own @ self.n) for treatment, own in self.members.items()}
        for treatment, n in sizes.items():
            shares = self.members[treatment] / n
            yield self._loss(treatment, outcome.loss, n, shares)
            yield self._bias(treatment, "bias", n, shares)
            if self.totals[treatment]:
                yield self._explained(treatment, "r2", [treatment])
        treatments, within_arms = list(sizes)[1:], options.conventions.within_arms
        if within_arms and any(self.totals[t] for t in treatments):
            yield self._explained(None, "r2_within_arms", treatments)
        lines = [(self._outcome_line(), None)] if outcome.calibration_line else []
        for designs, strata in [*lines, self._benefit_line(within_arms)]:
            for key, value, form in self._regression(designs, strata):
                yield MomentMeasure(*key, value, sizes[key[0]], form)
        for treatment, (n, shares) in self._against_control(options.control).items():
            yield self._bias(treatment, "effect_bias", n, shares)

    def _against_control(self, control: str) -> dict[str, tuple[int, Floats]]:
        """Weights on the arms' sums that give a treatment's mean less the control's, by study."""
        weights: dict[str, Floats] = {}
        start = 0
        for study in self.studies:
            for a, arm in enumerate(study):
                if a and study[0].treatment == control:
                    own = weights.setdefault(arm.treatment, np.zeros(len(self.n)))
                    own[[start, start + a]] = -arm.n, arm.n
            start += len(study)
        sizes = {name: int(own[own > 0].sum()) for name, own in weights.items()}
        return {name: (n, weights[name] / self.n / n) for name, n in sizes.items()}

    def _outcome_line(self) -> list[Line]:
        """Equation 13: y on an intercept and ŷₜ·1(arm = t)."""
        return [
            {(None, "calibration_intercept"): ONE, (arm.treatment, "calibration_slope"): PREDICTED}
            for arm in self.arms
        ]

    def _benefit_line(self, within_arms: bool) -> tuple[list[Line], Ints]:
        """Equation 14: y on an intercept, ŷ₀ and (ŷₜ - ŷ₀)·1(arm = t).

        Over several studies each has its own intercept, so that arms are compared within studies.
        With `within_arms` so has each arm, or else the right average effect alone gives slope 1.
        Those intercepts are not reported, and are given as each arm's stratum, from 1.
        """
        designs, strata, count = [], [], 0
        for study in self.studies:
            for a, arm in enumerate(study):
                design: Line = {(None, "baseline_slope"): BASE}
                count += not a or within_arms
                reported = len(self.studies) == 1 and count == 1
                if reported:
                    design[None, "benefit_intercept"] = ONE
                if a:
                    design[arm.treatment, "benefit_slope"] = PREDICTED - BASE
                designs.append(design if len(study) > 1 else {})
                strata.append(0 if reported else count)
        return designs, np.array(strata)

    @cached_property
    def _squares(self) -> Floats:
        """Each arm's Σ vvᵀ, for v = (1, its three columns)."""
        squares = self._means[..., :, None] * self._means[..., None, :]
        squares[..., 1:, 1:] += self._covariances
        return self.n[:, None, None] * squares

    def _regression(
        self, designs: Sequence[Line], strata: Ints | None
    ) -> Iterator[tuple[Key, Floats, Callable[[], Floats]]]:
        """Least squares. A regressor that the earlier ones determine has no estimate."""
        keys = sorted(dict.fromkeys(k for d in designs for k in d), key=lambda k: "slope" in k[1])
        position = {key: k for k, key in enumerate(keys)}
        models = self._means.shape[:-2]
        columns = np.zeros((*models, len(designs), len(keys) + 1, 4))
        columns[..., -1, :] = OUTCOME
        for a, design in enumerate(designs):
            for key, combination in design.items():
                columns[..., a, position[key], :] = combination
        ahead = np.zeros((*models, len(keys) + 1))
        ahead[..., 0] = 1
        if strata is not None:  # Their intercepts are taken out by centring.
            starts = np.flatnonzero(np.diff(strata, prepend=-1))
            sums = np.add.reduceat((columns @ self._squares[..., :1])[..., 0], starts, axis=-2)
            centres = sums * ((strata[starts] > 0) / np.add.reduceat(self.n, starts))[:, None]
            columns[..., 0] -= centres.take(np.searchsorted(strata[starts], strata), axis=-2)
            ahead[..., 1:] = np.sqrt((sums * centres).sum(axis=-2))[..., :-1]
        gram = (columns @ self._squares @ columns.swapaxes(-1, -2)).sum(axis=-3)
        # One column stands for those intercepts, so that each is judged by its uncentred size.
        judged = ahead[..., :, None] * ahead[..., None, :]
        judged[..., 1:, 1:] += gram[..., :-1, :-1]
        estimates = np.full((*models, len(keys)), np.nan)
        for m in product(*map(range, models)):
            if len(kept := independent_columns(judged[m])[1:] - 1):
                rows = gram[m].take(kept, axis=0)
                estimates[m][kept] = solve(rows.take(kept, axis=1), rows[:, -1])

        def form(k: int) -> Floats:
            lever = solve(gram[kept][:, kept], 1.0 * (kept == k)) @ columns[:, kept]
            return self._form(lever, columns[:, -1] - estimates[kept] @ columns[:, kept])

        for k in np.flatnonzero(~np.atleast_2d(np.isnan(estimates)).all(axis=0)).tolist():
            yield keys[k], estimates[..., k], partial(form, k)
