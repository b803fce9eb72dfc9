"""One arm's mean in another population, with no control beside it."""

import numpy as np

from trialbridge.core import FitError, Floats
from trialbridge.effects.estimators.arm_means import held_out
from trialbridge.effects.estimators.regression import RIDGE
from trialbridge.learners.glm import Family, with_intercept
from trialbridge.learners.matrices import independent_columns
from trialbridge.learners.smoother import smoother

ArmMean = tuple[float, Floats]
"""The mean, and each patient's influence on it."""


def weighted_arm(x: Floats, y: Floats, shares: Floats, family: Family) -> ArmMean:
    """Σwy/Σw, with the weights taken as given."""
    mean = float(shares @ y)
    return mean, shares * held_out(y - mean, shares[:, None])


def regressed_arm(x: Floats, y: Floats, shares: Floats, family: Family) -> ArmMean:
    """The regression's predictions, averaged under the weights.

    The fit itself is not weighted: under a canonical link that would only give back Σwy/Σw.
    """
    if len(y) < len(independent_columns(x.T @ x)) + 3:
        raise FitError("an arm has too few patients for the number of covariates")
    z = with_intercept(x)
    fit = smoother(z, y, family, np.full(z.shape[1], RIDGE))
    pull = fit.pull(z.T @ (shares * family.variance(fit.fitted)))
    return float(shares @ fit.fitted), pull * (y - fit.held_out)
