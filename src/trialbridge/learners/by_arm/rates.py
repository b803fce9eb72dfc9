"""One arm's Poisson likelihood, with the log of each patient's time at risk as an offset."""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.glm import POISSON


@dataclass(frozen=True)
class RateLikelihood:
    z: Floats
    y: Floats
    exposure: Floats

    def loss(self, coefficients: Floats) -> float:
        eta = self.z @ coefficients
        return float(self.exposure @ POISSON.mean(eta) - self.y @ eta)

    def residuals(self, coefficients: Floats) -> tuple[Floats, Floats]:
        expected = np.maximum(self.exposure * POISSON.mean(self.z @ coefficients), 1e-12)
        return self.y - expected, expected

    def derivatives(self, coefficients: Floats) -> tuple[Floats, Floats]:
        residuals, expected = self.residuals(coefficients)
        return residuals @ self.z, (self.z.T * expected) @ self.z
