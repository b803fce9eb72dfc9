"""The sampling error of each measure in one study, from every patient's influence on it."""

from collections.abc import Mapping, Sequence

import numpy as np

from trialbridge.core import Floats
from trialbridge.outcomes.measures import RowMeasure
from trialbridge.pooling.sandwich import totals_by
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation.bins import ArmRows
from trialbridge.prediction.validation.moments import Moments
from trialbridge.prediction.validation.records import Error, ModelScore

_I, _J = np.triu_indices(4)
CHUNK = 4096
MANY = 20_000
"""In a larger arm, without clusters, the degrees of freedom are taken to be its size."""


# A squared error's fourth power can overflow, which leaves one degree of freedom.
@np.errstate(over="ignore", invalid="ignore")
def with_errors(
    score: ModelScore,
    arms: Sequence[ArmRows],
    columns: Floats,
    measured: Mapping[str | None, Mapping[str, RowMeasure]],
    options: DevelopOptions,
) -> ModelScore:
    """An influence in `measured` is on all the study's rows, or on those of its own arm."""
    moments = Moments([score.arms])
    found = list(moments.measures(options))
    forms = np.array([one.form() for one in found])
    by_rows = [(t, metric, one) for t, own in measured.items() for metric, one in own.items()]
    parts = np.zeros((2, len(found) + len(by_rows)))
    for a, (arm, own) in enumerate(zip(arms, score.arms, strict=True)):
        both = forms[:, a] + forms[:, a].swapaxes(1, 2)
        coefficients = both[:, _I, _J] / (1 + (_I == _J))
        used = np.flatnonzero(coefficients[:, 1:].any(axis=1))
        centred = columns[:, arm.rows] - own.means[:, None]
        parts[:, used] += _of_forms(coefficients[used, 1:], centred, own.covariance, arm)
        influences = {
            k: one.influence[arm.rows] if len(one.influence) > len(arm.rows) else one.influence
            for k, (t, _, one) in enumerate(by_rows, len(found))
            if t == own.treatment or len(one.influence) == columns.shape[1]
        }
        if influences:
            influence = np.array(list(influences.values()))
            influence -= influence.mean(axis=1, keepdims=True) * arm.weights
            parts[:, list(influences)] += _variances(_powers(influence, arm), arm)

    normal = [*moments.normal_variances(forms).sum(axis=1).tolist(), *[0.0] * len(by_rows)]
    errors: dict[str | None, dict[str, Error]] = {treatment: {} for treatment in measured}
    keys = [one[:2] for one in found] + [one[:2] for one in by_rows]
    for (t, metric), (variance, spread), plain in zip(keys, parts.T.tolist(), normal, strict=True):
        errors[t][metric] = Error(
            se=variance**0.5,
            df=max(round(variance / spread * variance), 1) if 0 < spread < np.inf else 1,
            design_effect=variance / plain if plain else None,
        )
    own_arms = [arm.model_copy(update={"errors": errors[arm.treatment]}) for arm in score.arms]
    return score.model_copy(update={"arms": own_arms, "errors": errors[None]})


def _of_forms(coefficients: Floats, centred: Floats, covariance: Floats, arm: ArmRows) -> Floats:
    """Patients are taken a few thousand at a time, which stay in the cache. Clusters are not."""
    means = np.r_[0, 0, 0, covariance[_I[4:] - 1, _J[4:] - 1]][:, None]
    step, powers = CHUNK if arm.cluster is None else len(arm.y), np.zeros((2, len(coefficients)))
    many, gram = arm.cluster is None and len(arm.y) > MANY, np.zeros((len(means),) * 2)
    for start in range(0, len(arm.y), step):
        v, rows = centred[:, start : start + step], slice(start, start + step)
        products = np.vstack([v, v[0] * v, v[1] * v[1:], v[2:] ** 2])
        products -= means
        products *= arm.weights[rows]
        if many:
            gram += products @ products.T
        else:
            powers += _powers(coefficients @ products, arm, rows)
    if many:
        powers[0] = np.maximum((coefficients @ gram * coefficients).sum(axis=1), 0)
    return _variances(powers, arm)


def _powers(influence: Floats, arm: ArmRows, rows: slice = slice(None)) -> Floats:
    """Σz² and Σz⁴ over patients or clusters, where z² is raised by 1/(1 − the unit's share).

    That is Bell and McCaffrey's correction for a mean (Surv Methodol 2002;28:169).
    """
    shares = arm.weights[rows] / len(arm.y)
    if arm.cluster is not None:
        influence = totals_by(influence.T, arm.cluster).T
        shares = np.bincount(arm.cluster, shares).astype(float)
    squares = np.square(influence, out=influence)
    squares *= 1 / np.maximum(1 - shares, 1e-9)
    return np.array([squares.sum(axis=1), np.einsum("ij,ij->i", squares, squares)])


def _variances(powers: Floats, arm: ArmRows) -> Floats:
    """Each measure's variance V in this arm, and V²/df.

    The degrees of freedom are Satterthwaite's, from how unevenly the units add to V: few events,
    or a long tail, leave few. They are never more than the effective number of units allows.
    """
    variance, fourth = powers
    units = effective = float(len(arm.y))
    if arm.cluster is not None:
        sizes = np.bincount(arm.cluster, arm.weights)
        units, effective = len(sizes), sizes.sum() ** 2 / (sizes @ sizes)
    uneven = (fourth - variance**2 / units) / 2
    return np.array([variance, np.maximum(uneven, variance**2 / max(effective - 1, 1))])
