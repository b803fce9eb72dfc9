"""Regressions of the outcome on covariates and arm, and the `regression` method."""

from dataclasses import dataclass

import numpy as np

from trialbridge.core.arrays import Bools, Floats
from trialbridge.core.errors import FitError
from trialbridge.core.outcomes import CONTINUOUS, OutcomeType
from trialbridge.effects.comparison import Comparison, Setup, completers, with_dropout
from trialbridge.effects.estimators.arm_means import ArmMeans, OutcomeFit, from_influence, projector
from trialbridge.effects.features import GOOD_BALANCE
from trialbridge.effects.weights.selection import by_entropy
from trialbridge.learners.glm import independent_columns, with_intercept
from trialbridge.learners.smoother import Smoother, learnt_penalty, smoother

RIDGE = 1e-5
ARM_CODES = np.array([-0.5, 0.5])
# A prior SD of 2.5 on standardised log odds ratios keeps separation finite (Gelman et al., 2008).
LOGISTIC_RIDGE = 1 / 2.5**2


@dataclass(frozen=True)
class ArmDesign:
    """The columns [F, a·F[:, :modifiers]] with a = ∓½, where F starts with an intercept."""

    rows: Floats
    """F at the rows over which predictions are averaged."""
    modifiers: int
    z: Floats

    def predict(self, coefficients: Floats) -> Floats:
        """The linear predictor at `rows`, under each arm."""
        shared = self.rows.shape[1]
        by_arm = np.repeat(coefficients[:shared, None], 2, axis=1)
        by_arm[: self.modifiers] += coefficients[shared:, None] * ARM_CODES
        return self.rows @ by_arm

    def gradient(self, weights: Floats) -> Floats:
        """Of each arm's weighted sum of `predict`, in the coefficients."""
        sums = self.rows.T @ weights
        return np.vstack([sums, sums[: self.modifiers] * ARM_CODES])

    def penalty(self, kind: OutcomeType, ridge: float) -> Floats:
        """Interactions are held tighter, so an arm that lacks a category borrows the other's."""
        shared = self.rows.shape[1]
        least = (ridge / 1000, ridge) if kind is CONTINUOUS else (LOGISTIC_RIDGE, LOGISTIC_RIDGE)
        penalty = np.repeat(least, [shared, self.modifiers])
        penalty[[0, shared]] = 1e-10 if kind is CONTINUOUS else 1e-3
        return penalty


def arm_design(trial: Floats, rows: Floats, treated: Bools, modifiers: int) -> ArmDesign:
    interactions = trial[:, :modifiers] * (treated - 0.5)[:, None]
    return ArmDesign(rows, modifiers, np.hstack([trial, interactions]))


def by_arm_design(comparison: Comparison) -> ArmDesign:
    """A line for each arm, predicted at the trial's own rows."""
    f = with_intercept(comparison.x)
    return arm_design(f, f, comparison.treated, f.shape[1])


def _weighted_fit(
    design: ArmDesign, y: Floats, kind: OutcomeType, penalty: Floats, weights: Floats
) -> tuple[Smoother, Floats]:
    # Weights that sum to their effective size make the penalty mean the same at any overlap.
    fit = smoother(design.z, y, kind, penalty, weights * weights.sum() / (weights @ weights))
    return fit, kind.mean(design.predict(fit.coefficients))


def fit_by_arm(
    comparison: Comparison, y: Floats, kind: OutcomeType, weights: Floats
) -> tuple[Smoother, Floats]:
    """The weighted regression with arm interactions, and its predictions under each arm."""
    design = comparison.once(by_arm_design)
    return _weighted_fit(design, y, kind, design.penalty(kind, RIDGE), weights)


def enough_for_regression(comparison: Comparison) -> bool:
    terms = len(independent_columns(comparison.x.T @ comparison.x))
    return bool(comparison.arms.sum(axis=0).min() >= terms + 3)


def _with_squares(comparison: Comparison, shares: Floats) -> ArmDesign:
    """Adds the square of each covariate whose spread the weights leave unlike the target's.

    Where predictions are made, a square is shifted to the target's mean of it, the variance.
    """
    columns = comparison.lines & (comparison.sds > 0)
    squares = ((comparison.x - comparison.means)[:, columns] / comparison.sds[columns]) ** 2
    gaps = 1 - shares @ squares
    # A standard normal's square has an SD of √2.
    unmatched = np.abs(gaps) / np.sqrt(2) > GOOD_BALANCE
    f = np.hstack([with_intercept(comparison.x), squares[:, unmatched] - 1])
    shift = np.pad(gaps[unmatched], (comparison.x.shape[1] + 1, 0))
    seen = comparison.observed
    return arm_design(f[seen], f + shift, comparison.treated[seen], f.shape[1])


def regression(comparison: Comparison, y: Floats, setup: Setup) -> OutcomeFit:
    """The weighted regression with arm interactions, averaged over the target.

    The entropy-weighted trial has the target's means, so it stands in for the target's rows:
    exactly for a continuous outcome, and to first order for a binary one. Squares are shrunk by a
    learnt penalty, so they matter only where the outcome is seen to curve.
    """
    if not enough_for_regression(comparison.once(completers)):
        raise FitError("an arm has too few patients for the number of covariates")
    kind, shares = setup.kind, comparison.once(by_entropy, setup).values
    design = comparison.once(_with_squares, shares)
    penalty = design.penalty(kind, RIDGE)
    is_square = np.arange(design.modifiers) > comparison.x.shape[1]
    if is_square.any():
        group = np.concatenate([is_square, 2 * is_square])
        penalty = learnt_penalty(design.z, y, kind, np.where(group > 0, 0.01, penalty), group)

    def means(weights: Floats) -> ArmMeans:
        fit, predictions = _weighted_fit(
            design, y, kind, penalty, with_dropout(comparison, weights)
        )
        influence = fit.influence(design.gradient(kind.variance(predictions) * shares[:, None]))
        surface = projector(comparison.x, shares)(predictions)
        return from_influence(shares @ predictions, influence, y - fit.held_out, surface)

    return OutcomeFit(means)
