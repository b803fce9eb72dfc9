"""The measures of Seo et al. (equations 11 to 14), which follow from each arm's moments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.glm import independent_columns, solve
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
    form: Floats
    """A matrix A for each arm. A patient's influence is vᵀAv, up to a constant, where v is 1 and
    their three columns less the arm's means."""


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

    def _centred(self, combination: Floats) -> Floats:
        """Of each arm's columns, as one of its v."""
        centred = np.empty_like(self._means)
        centred[:] = combination
        centred[:, 0] = (self._means * combination).sum(axis=1)
        return centred

    def _product(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """Of two combinations: its sum over each arm, and its form."""
        form = self._centred(first)[:, :, None] * self._centred(second)[:, None, :]
        means = form[:, 0, 0] + (form[:, 1:, 1:] * self._covariances).sum(axis=(1, 2))
        return self.n * means, form

    def normal_variances(self, forms: Floats) -> Floats:
        """Each arm's part in each measure's variance, were its patients independent and normal."""
        both = forms + forms.swapaxes(-1, -2)
        line, square = both[..., 1:, :1], both[..., 1:, 1:] @ self._covariances
        first = (line * (self._covariances @ line)).sum(axis=(-1, -2))
        return np.maximum(
            self.n * (first + (square * square.swapaxes(-1, -2)).sum((-1, -2)) / 2), 0
        )

    @cached_property
    def _errors(self) -> tuple[Floats, Floats]:
        return self._product(PREDICTED - OUTCOME, PREDICTED - OUTCOME)

    @property
    def squared_error(self) -> float:
        """The mean of (ŷ - y)², equation 11."""
        return float(self._errors[0].sum() / self.n.sum())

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
    def totals(self) -> dict[str | None, tuple[float, Floats]]:
        """The outcome's squares about each treatment's mean, or 0 for rounding; and their form."""
        totals: dict[str | None, tuple[float, Floats]] = {}
        for treatment, own in self.members.items():
            n = own @ self.n
            mean = float((own * self.n) @ self._means[:, 1] / n)
            squares, form = self._product(OUTCOME - mean * ONE, OUTCOME - mean * ONE)
            total = float(own @ squares)
            totals[treatment] = (
                total if total > 1e-20 * n * mean**2 else 0,
                own[:, None, None] * form,
            )
        return totals

    def measures(self, options: DevelopOptions) -> Iterator[MomentMeasure]:
        losses, loss_form = self._errors
        biases, bias_form = self._product(PREDICTED - OUTCOME, ONE)
        sizes = {treatment: int(own @ self.n) for treatment, own in self.members.items()}

        def explained(
            treatment: str | None, total: float, form: Floats
        ) -> tuple[float, int, Floats]:
            own = self.members[treatment]
            left = float(own @ losses) / total
            return (
                1 - left,
                sizes[treatment],
                (left * form - own[:, None, None] * loss_form) / total,
            )

        for treatment, own in self.members.items():
            n = sizes[treatment]
            for metric, sums, form in (
                (options.outcome_type.loss, losses, loss_form),
                ("bias", biases, bias_form),
            ):
                yield MomentMeasure(
                    treatment, metric, float(own @ sums) / n, n, own[:, None, None] * form / n
                )
            if self.totals[treatment][0]:
                yield MomentMeasure(treatment, "r2", *explained(treatment, *self.totals[treatment]))
        parts = [part for treatment, part in self.totals.items() if treatment is not None]
        if (within := sum(total for total, _ in parts)) and options.conventions.within_arms:
            forms = np.sum([form for _, form in parts], axis=0)
            yield MomentMeasure(None, "r2_within_arms", *explained(None, within, forms))
        lines = [self._outcome_line()] if options.outcome_type.calibration_line else []
        for designs in [*lines, self._benefit_line(options.conventions.within_arms)]:
            for key, value, form in self._regression(designs):
                yield MomentMeasure(*key, value, sizes[key[0]], form)
        for treatment, (n, shares) in self._against_control(options.control).items():
            value, form = float(shares @ biases), shares[:, None, None] * bias_form
            yield MomentMeasure(treatment, "effect_bias", value, n, form)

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

    def _benefit_line(self, within_arms: bool) -> list[Line]:
        """Equation 14: y on an intercept, ŷ₀ and (ŷₜ - ŷ₀)·1(arm = t).

        Over several studies each has its own intercept, so that arms are compared within studies.
        With `within_arms` so has each arm, or else the right average effect alone gives slope 1.
        """
        designs = []
        for j, study in enumerate(self.scores):
            for a, arm in enumerate(study.arms):
                intercept = "benefit_intercept" if len(self.scores) == 1 else f"_{j}"
                if a and within_arms:
                    intercept = f"_{j} {a}"
                design: Line = {(None, intercept): ONE, (None, "baseline_slope"): BASE}
                if a:
                    design[arm.treatment, "benefit_slope"] = PREDICTED - BASE
                designs.append(design if len(study.arms) > 1 else {})
        return designs

    def _regression(self, designs: Sequence[Line]) -> Iterator[tuple[Key, float, Floats]]:
        """Least squares. A regressor that the earlier ones determine has no estimate."""
        keys = sorted(dict.fromkeys(k for d in designs for k in d), key=lambda k: "slope" in k[1])
        position = {key: k for k, key in enumerate(keys)}
        regressors = np.zeros((len(keys), len(designs), 4))
        for a, design in enumerate(designs):
            for key, combination in design.items():
                regressors[position[key], a] = combination
        squares = self._means[:, :, None] * self._means[:, None, :]
        squares[:, 1:, 1:] += self._covariances
        crossed = np.einsum("kai,aij->kaj", regressors, self.n[:, None, None] * squares)
        gram = np.tensordot(crossed, regressors, ([1, 2], [1, 2]))
        if not len(kept := independent_columns(gram)):
            return
        gram, regressors = gram[np.ix_(kept, kept)], regressors[kept]
        estimates = solve(gram, crossed[kept, :, 1].sum(axis=1))
        residual = OUTCOME - np.tensordot(estimates, regressors, 1)
        shown = [k for k, place in enumerate(kept) if keys[place][1][0] != "_"]
        levers = np.tensordot(solve(gram, np.eye(len(kept))[:, shown]).T, regressors, 1)
        for k, lever in zip(shown, levers, strict=True):
            yield keys[kept[k]], float(estimates[k]), self._product(lever, residual)[1]
