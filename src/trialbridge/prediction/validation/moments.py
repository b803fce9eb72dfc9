"""The measures of Seo et al. (equations 11 to 14), which follow from each arm's moments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.learners.matrices import independent_columns, solve
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation.records import ArmScore, ModelScore

# Each arm's moments are those of these columns.
ONE, OUTCOME, PREDICTED, BASE = np.eye(4)

Key = tuple[str | None, str]
"""A treatment, or none for all arms; and a metric."""
Line = dict[Key, Floats]
"""For one arm, each regressor as a combination of the arm's columns."""


class MomentMeasure(NamedTuple):
    treatment: str | None
    metric: str
    value: float
    n: int
    form: Callable[[], Floats]
    """Gives a matrix A for each arm. A patient's influence is vᵀAv, up to a constant, where v is 1
    and their three columns less the arm's means."""


@dataclass(frozen=True)
class Moments:
    """One model's, in every arm of these studies."""

    scores: Sequence[ModelScore]

    @cached_property
    def arms(self) -> list[ArmScore]:
        return [arm for study in self.scores for arm in study.arms]

    @cached_property
    def n(self) -> Floats:
        return np.array([arm.n for arm in self.arms], dtype=float)

    @cached_property
    def _covariances(self) -> Floats:
        return np.array([arm.covariance for arm in self.arms])

    @cached_property
    def _means(self) -> Floats:
        return np.array([[1, *arm.means] for arm in self.arms])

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
        return self._means[:, 2] - self._means[:, 1]

    @cached_property
    def _losses(self) -> Floats:
        """Each arm's sum."""
        c = self._covariances
        return self.n * (c[:, 0, 0] - 2 * c[:, 0, 1] + c[:, 1, 1] + self._biases**2)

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
        sums = self.n * self._means[:, 1]
        return {t: float(own @ sums / (own @ self.n)) for t, own in self.members.items()}

    @cached_property
    def totals(self) -> dict[str | None, float]:
        """The outcome's squares about each treatment's mean; 0 if that is only rounding."""
        totals = {}
        for (treatment, own), mean in zip(
            self.members.items(), self._centres.values(), strict=True
        ):
            n = own * self.n
            total = float(n @ (self._covariances[:, 0, 0] + (self._means[:, 1] - mean) ** 2))
            totals[treatment] = total if total > 1e-20 * n.sum() * mean**2 else 0.0
        return totals

    def _explained(
        self, treatment: str | None, metric: str, about: Sequence[str | None]
    ) -> MomentMeasure:
        """One less the loss over the outcome's squares `about` these treatments' means."""
        own, total = self.members[treatment], sum(self.totals[t] for t in about)
        left = float(own @ self._losses) / total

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
        value = float(shares @ self._losses)
        return MomentMeasure(
            treatment, metric, value, n, lambda: shares[:, None, None] * self._loss_form
        )

    def _bias(self, treatment: str | None, metric: str, n: int, shares: Floats) -> MomentMeasure:
        value = float(shares * self.n @ self._biases)
        return MomentMeasure(
            treatment, metric, value, n, lambda: shares[:, None, None] * self._bias_form
        )

    def measures(self, options: DevelopOptions) -> Iterator[MomentMeasure]:
        sizes = {treatment: int(own @ self.n) for treatment, own in self.members.items()}
        for treatment, n in sizes.items():
            shares = self.members[treatment] / n
            yield self._loss(treatment, options.outcome_type.loss, n, shares)
            yield self._bias(treatment, "bias", n, shares)
            if self.totals[treatment]:
                yield self._explained(treatment, "r2", [treatment])
        treatments, within_arms = list(sizes)[1:], options.conventions.within_arms
        if within_arms and any(self.totals[t] for t in treatments):
            yield self._explained(None, "r2_within_arms", treatments)
        lines = [(self._outcome_line(), None)] if options.outcome_type.calibration_line else []
        for designs, strata in [*lines, self._benefit_line(within_arms)]:
            for key, value, form in self._regression(designs, strata):
                yield MomentMeasure(*key, value, sizes[key[0]], form)
        for treatment, (n, shares) in self._against_control(options.control).items():
            yield self._bias(treatment, "effect_bias", n, shares)

    def _against_control(self, control: str) -> dict[str, tuple[int, Floats]]:
        """Weights on the arms' sums that give a treatment's mean less the control's, by study."""
        weights: dict[str, Floats] = {}
        start = 0
        for study in self.scores:
            for a, arm in enumerate(study.arms):
                if a and study.arms[0].treatment == control:
                    own = weights.setdefault(arm.treatment, np.zeros(len(self.n)))
                    own[[start, start + a]] = -arm.n, arm.n
            start += len(study.arms)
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
        for study in self.scores:
            for a, arm in enumerate(study.arms):
                design: Line = {(None, "baseline_slope"): BASE}
                count += not a or within_arms
                reported = len(self.scores) == 1 and count == 1
                if reported:
                    design[None, "benefit_intercept"] = ONE
                if a:
                    design[arm.treatment, "benefit_slope"] = PREDICTED - BASE
                designs.append(design if len(study.arms) > 1 else {})
                strata.append(0 if reported else count)
        return designs, np.array(strata)

    @cached_property
    def _squares(self) -> Floats:
        """Each arm's Σ vvᵀ, for v = (1, its three columns)."""
        squares = self._means[:, :, None] * self._means[:, None, :]
        squares[:, 1:, 1:] += self._covariances
        return self.n[:, None, None] * squares

    def _regression(
        self, designs: Sequence[Line], strata: Ints | None
    ) -> Iterator[tuple[Key, float, Callable[[], Floats]]]:
        """Least squares. A regressor that the earlier ones determine has no estimate."""
        keys = sorted(dict.fromkeys(k for d in designs for k in d), key=lambda k: "slope" in k[1])
        position = {key: k for k, key in enumerate(keys)}
        columns = np.zeros((len(keys) + 1, len(designs), 4))
        columns[-1] = OUTCOME
        for a, design in enumerate(designs):
            for key, combination in design.items():
                columns[position[key], a] = combination
        taken = np.zeros(len(columns))
        if strata is not None:  # Their intercepts are taken out by centring.
            sums = np.zeros((strata[-1] + 1, len(columns)))
            np.add.at(sums, strata, np.einsum("kai,ai->ak", columns, self._squares[:, 0]))
            sums[0] = 0
            centres = sums / np.maximum(np.bincount(strata, self.n), 1)[:, None]
            columns[:, :, 0] -= centres[strata].T
            taken = np.sqrt((sums * centres).sum(axis=0))
        flat = columns.reshape(len(columns), -1)
        gram = np.einsum("kai,aij->kaj", columns, self._squares).reshape(flat.shape) @ flat.T
        # One column stands for those intercepts, so that each is judged by its uncentred size.
        ahead = np.concatenate([[1], taken[:-1]])
        judged = ahead[:, None] * ahead
        judged[1:, 1:] += gram[:-1, :-1]
        if not len(kept := independent_columns(judged)[1:] - 1):
            return
        gram, moment = gram[kept][:, kept], gram[kept, -1]
        estimates = solve(gram, moment)

        def form(k: int) -> Floats:
            lever = solve(gram, 1.0 * (kept == kept[k])) @ flat[kept]
            residual = flat[-1] - estimates @ flat[kept]
            return self._form(lever.reshape(-1, 4), residual.reshape(-1, 4))

        for k, (place, estimate) in enumerate(zip(kept.tolist(), estimates.tolist(), strict=True)):
            yield keys[place], estimate, partial(form, k)
