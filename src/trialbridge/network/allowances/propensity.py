"""Weights by which each arm of a registry stands for all of its patients.

Where prognosis is curved, an arm's linear fit depends on who was given that treatment, and the
difference passes for an effect or a modifier. With the weights ω = 1/P(arm | x), the fit is right
if either the regression or P is. For rows R, information W and residuals r, a step of Newton's
method moves the estimates by

    (A − B)r,      A = (RᵀΩWR)⁻¹RᵀΩ,    B = (RᵀWR)⁻¹Rᵀ

and adds (A − B) Var(r) (A − B)ᵀ to their covariance. Shape terms stay as they are.
"""

from collections.abc import Sequence

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.learners.likelihood import Blocks
from trialbridge.learners.matrices import solve
from trialbridge.learners.survival.stand_ins import for_missing
from trialbridge.network.allowances.spread import Linearised


def treatment_weights(everyone: Blocks) -> list[Floats]:
    """By arm, with mean 1 in each. P is a penalised logistic regression, with curves."""
    x = np.vstack([arm.z[:, 1:] for arm in everyone])
    arm = np.repeat(range(len(everyone)), [len(arm.y) for arm in everyone])
    inverses = (for_missing(x, arm == a) for a in range(len(everyone)))
    return [own / own.mean() for own in inverses]


def weighted(
    fit: Linearised, weights: Sequence[Floats], moved: Bools, variances: Floats
) -> tuple[Floats, Floats]:
    """The shift in the `moved` coefficients, and what it adds to the covariance.

    `variances` are those of the patients' scores.
    """
    rows, change = fit.rows[:, moved], np.zeros((len(moved), len(fit.u)))
    for sign, own in ((1, np.concatenate(weights)), (-1, 1)):
        change[moved] += sign * solve((rows.T * (own * fit.w)) @ rows, rows.T * own)
    # The model tends to fit worst where weights are largest. One factor shows no residual.
    residuals, say = fit.residuals, np.sum(change**2, axis=0) + 1e-300
    misfit = (say @ residuals**2 / (say @ variances)) / (residuals @ residuals / variances.sum())
    return change @ residuals, max(misfit, 1) * (change * variances) @ change.T
