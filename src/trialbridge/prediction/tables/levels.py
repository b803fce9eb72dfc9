"""For ordered levels: the odds ratio at each cut point, and whether one would do for all."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from trialbridge.core import Floats
from trialbridge.learners.by_arm.cumulative_logit import cut_points
from trialbridge.learners.likelihood import Normal
from trialbridge.prediction.model import Model

_COLUMNS = ["model", "treatment", "at_least", "estimate", "se", "p_proportional"]


def odds_ratios(model: Model, patient: Floats) -> pd.DataFrame:
    """As logarithms, for the patient with these (1, terms − centre)."""
    return pd.DataFrame(_rows(model, patient), columns=_COLUMNS)


def _by_cut(estimates: Floats, patient: Floats, t: int) -> tuple[Floats, Floats]:
    """A treatment's log odds ratio at each cut point, and their gradients in `estimates`."""
    terms = len(patient)
    control, control_slopes = cut_points(estimates[0, terms:])
    cuts, slopes = cut_points(estimates[[0, t], terms:].sum(axis=0))
    gradients = np.zeros((len(cuts), *estimates.shape))
    gradients[:, 0, terms:], gradients[:, t, terms:] = slopes - control_slopes, slopes
    gradients[:, t, :terms] = patient
    return patient @ estimates[t, :terms] + cuts - control, gradients.reshape(len(cuts), -1)


def over_cuts(theta: Normal, treatments: int, counts: Floats) -> Iterator[tuple[float, float]]:
    """Each treatment's mean log odds ratio and its standard error, where the terms are zero.

    Cut points count as they would in a proportional-odds fit to patients with these counts of the
    levels (Whitehead, Stat Med 1993;12:2257).
    """
    below = np.cumsum(counts)[:-1]
    weights = below * (counts.sum() - below) * (counts[:-1] + counts[1:])
    weights, estimates = weights / weights.sum(), theta.mean.reshape(treatments, -1)
    patient = np.eye(estimates.shape[1] - len(counts) + 2)[0]
    for t in range(1, treatments):
        mean, gradient = (weights @ part for part in _by_cut(estimates, patient, t))
        yield float(mean), float(np.sqrt(gradient @ theta.covariance @ gradient))


def _rows(model: Model, patient: Floats) -> Iterator[tuple[object, ...]]:
    terms, width = len(patient), model.estimates.shape[1]
    for t, treatment in enumerate(model.treatments[1:], 1):
        estimates, gradients = _by_cut(model.estimates, patient, t)
        ses = np.sqrt(np.maximum(np.sum(gradients @ model.covariance * gradients, axis=1), 0))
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
