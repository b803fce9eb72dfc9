"""The columns of a regression on covariates and arm."""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Bools, FitError, Floats, Ints
from trialbridge.learners.glm import Family

MOST_INTERACTIONS = 300
ARM_CODES = np.array([-0.5, 0.5])


@dataclass(frozen=True)
class ArmDesign:
    """The columns Z = [F, a·F[:, :modifiers]], where a = ∓½ is the arm and F has an intercept."""

    z: Floats
    rows: Floats
    """F at the rows over which predictions are averaged."""
    modifiers: int

    def predict(self, coefficients: Floats) -> Floats:
        """The linear predictor at `rows`, under each arm."""
        shared = self.rows.shape[1]
        by_arm = np.repeat(coefficients[:shared, None], 2, axis=1)
        by_arm[: self.modifiers] += coefficients[shared:, None] * ARM_CODES
        return self.rows @ by_arm

    def gradient(self, weights: Floats, codes: Floats = ARM_CODES) -> Floats:
        """Of each column's weighted sum of `predict` under its arm, in the coefficients."""
        sums = self.rows.T @ weights
        return np.vstack([sums, sums[: self.modifiers] * codes])

    def penalty(self, family: Family, slight: float) -> Floats:
        intercepts, *others = family.ridges(slight)
        penalty = np.repeat(others, [self.rows.shape[1], self.modifiers])
        penalty[[0, self.rows.shape[1]]] = intercepts
        return penalty


def arm_design(trial: Floats, rows: Floats, treated: Bools, modifiers: int) -> ArmDesign:
    interactions = trial[:, :modifiers] * (treated - 0.5)[:, None]
    return ArmDesign(np.hstack([trial, interactions]), rows, modifiers)


def two_way(z: Floats, owner: Ints, most: float) -> Floats:
    """Main terms and their products across covariates, unless that makes over `most` columns."""
    first, second = np.nonzero(owner[:, None] < owner)
    if len(first) > MOST_INTERACTIONS or z.shape[1] + len(first) > most:
        raise FitError("it has too many terms")
    columns = np.empty((z.shape[1] + len(first), len(z)))
    columns[: z.shape[1]] = z.T
    for product, i, j in zip(columns[z.shape[1] :], first + 1, second + 1, strict=True):
        np.multiply(z[:, i], z[:, j], out=product)
    return columns.T
