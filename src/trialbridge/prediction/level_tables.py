"""For ordered levels: the odds ratio at each cut point, and whether one would do for all."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from trialbridge.core import Floats
from trialbridge.learners.by_arm.cumulative_logit import cut_points
from trialbridge.prediction.model import Model

_COLUMNS = ["model", "treatment", "at_least", "estimate", "se", "p_proportional"]


def odds_ratios(model: Model, patient: Floats) -> pd.DataFrame:
    """As logarithms, for the patient with these (1, terms − centre)."""
    return pd.DataFrame(_rows(model, patient), columns=_COLUMNS)


def _rows(model: Model, patient: Floats) -> Iterator[tuple[object, ...]]:
    terms, width = len(patient), model.estimates.shape[1]
    control, control_slopes = cut_points(model.estimates[0, terms:])
    for t, treatment in enumerate(model.treatments[1:], 1):
        cuts, slopes = cut_points(model.estimates[[0, t], terms:].sum(axis=0))
        gradients = np.zeros((len(cuts), *model.estimates.shape))
        gradients[:, 0, terms:], gradients[:, t, terms:] = slopes - control_slopes, slopes
        gradients[:, t, :terms] = patient
        flat = gradients.reshape(len(cuts), -1)
        ses = np.sqrt(np.maximum(np.sum(flat @ model.covariance * flat, axis=1), 0))
        estimates = patient @ model.estimates[t, :terms] + cuts - control
        own = slice(t * width + terms, (t + 1) * width)
        p = _proportional(model.estimates[t, terms:], model.covariance[own, own])
        for level, estimate, se in zip((model.levels or [])[1:], estimates, ses, strict=True):
            yield model.name, treatment, level, estimate, se, p


def _proportional(changes: Floats, covariance: Floats) -> float:
    """Wald's test that no level's width changes, or that of their sum, by Bonferroni's rule."""
    if not changes.any():
        return np.nan
    each = chdtrc(len(changes), changes @ np.linalg.solve(covariance, changes))
    together = chdtrc(1, changes.sum() ** 2 / covariance.sum())
    return float(min(min(len(changes), 2) * min(each, together), 1))
