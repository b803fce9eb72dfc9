"""The model Q of a comparison's outcomes: a Super Learner of linear smoothers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from trialbridge.core import FitError, Floats, Ints
from trialbridge.core.arrays import moments
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_design import ArmDesign, arm_design, two_way
from trialbridge.learners.glm import Family
from trialbridge.learners.smoother import backward_selection, learnt_penalty, smoother
from trialbridge.learners.superlearner import cross_fit, stack, stratified_folds

RIDGE = 0.01
PATIENTS_PER_TERM = 3
PRODUCT_RIDGE = 1.0
"""Added to each product's variance in Σ, or a nearly empty cell would decide the direction."""

Gap = Floats | None
"""The target's means of `lines_and_products` less the weighted trial's, if Q must span it."""


@dataclass(frozen=True)
class Predictions:
    fitted: Floats
    held_out: Floats
    target: Floats
    """Target rows by arms."""
    pull: Callable[[Floats, Floats], Floats | float]
    """∂/∂y of Σ u·target − Σ w·fitted in each arm, given u and w as rows by arms."""


@dataclass(frozen=True)
class OutcomeModel:
    q: Predictions
    ensemble: dict[str, float]
    failures: dict[str, str]


def _design(comparison: Comparison, f: Floats, modifiers: int) -> ArmDesign:
    n = len(comparison.x)
    return arm_design(f[:n], f[n:], comparison.treated, modifiers)


def along_the_gap(comparison: Comparison, gap: Gap) -> Floats:
    """The intercept and, if there is a gap d, the column fᵀΣ⁻¹d. Both modify the effect, unshrunk.

    Here f is `lines_and_products`, and Σ its covariance in the trial. Modification γ by f biases
    TMLE by (γ − γ̂)ᵀd, and this one column estimates γᵀd. Without it, a learner that finds little
    modification would pass off extrapolation as precise.
    """
    intercept, n = comparison.main_terms[:, :1], len(comparison.x)
    if gap is None:
        return intercept
    f = comparison.lines_and_products
    covariance = moments(f[:n], np.ones(n))[1]
    ridge = np.diag(PRODUCT_RIDGE * (np.arange(len(gap)) >= comparison.x.shape[1]))
    direction = np.linalg.pinv(covariance + ridge, rcond=1e-9, hermitian=True) @ gap
    if (distance := np.sqrt(abs(direction @ covariance @ direction))) < 1e-6:
        return intercept
    return np.column_stack([intercept, (f - f[:n].mean(axis=0)) @ direction / distance])


def _predictions(
    comparison: Comparison, design: ArmDesign, y: Floats, family: Family, penalty: Floats
) -> Predictions:
    fit = smoother(design.z, y, family, penalty, comparison.precision, comparison.cluster)
    target = np.minimum(family.mean(design.predict(fit.coefficients)), family.ceiling(y))

    def pull(u: Floats, w: Floats) -> Floats:
        in_trial = (design.z.T * family.variance(fit.fitted)) @ w
        return fit.pull(design.gradient(u * family.variance(target)) - in_trial)

    return Predictions(fit.fitted, fit.held_out, target, pull)


def _glm(comparison: Comparison, design: ArmDesign, y: Floats, family: Family) -> Predictions:
    if design.z.shape[1] > max(len(y) / PATIENTS_PER_TERM, 2):
        raise FitError("it has too many terms")
    return _predictions(comparison, design, y, family, design.penalty(family, RIDGE))


def _mean(comparison: Comparison, y: Floats, family: Family, unshrunk: Floats) -> Predictions:
    return _glm(comparison, _design(comparison, unshrunk, unshrunk.shape[1]), y, family)


def main_terms(comparison: Comparison, y: Floats, family: Family, unshrunk: Floats) -> Predictions:
    f = np.hstack([unshrunk, comparison.main_terms[:, 1:]])
    return _glm(comparison, _design(comparison, f, unshrunk.shape[1]), y, family)


def _interactions(comparison: Comparison, y: Floats, family: Family, _: Floats) -> Predictions:
    f = two_way(comparison.main_terms, comparison.owner, len(y) / PATIENTS_PER_TERM)
    return _glm(comparison, _design(comparison, f, comparison.x.shape[1] + 1), y, family)


def spline_design(comparison: Comparison, unshrunk: Floats) -> tuple[ArmDesign, Ints]:
    """Slopes, curves, products and their interactions with the arm; and their penalties' groups."""
    f, group = comparison.flexible(comparison.unbalanced_pairs)
    f, group = np.hstack([unshrunk, f[:, 1:]]), np.pad(group, (unshrunk.shape[1] - 1, 0))
    groups = np.append(group, np.where(group > 0, group + group.max(), 0))
    return _design(comparison, f, f.shape[1]), groups


def _spline(comparison: Comparison, y: Floats, family: Family, unshrunk: Floats) -> Predictions:
    design, groups = spline_design(comparison, unshrunk)
    penalty = learnt_penalty(
        design.z, y, family, design.penalty(family, RIDGE), groups, comparison.precision
    )
    return _predictions(comparison, design, y, family, penalty)


def _stepwise(comparison: Comparison, y: Floats, family: Family, _: Floats) -> Predictions:
    design = _design(comparison, comparison.main_terms, 1)
    if design.z.shape[1] > len(y) / PATIENTS_PER_TERM:
        raise FitError("it has too many terms")
    group = np.concatenate([[0], comparison.owner + 1, [0]])
    df = np.bincount(group)
    df[np.unique(comparison.owner[comparison.discrete]) + 1] -= 1
    full = smoother(design.z, y, family, design.penalty(family, RIDGE), comparison.precision)
    kept = backward_selection(full, y, family, group, np.maximum(df, 1))[:-1]
    design = _design(comparison, comparison.main_terms[:, kept], 1)
    return _predictions(comparison, design, y, family, design.penalty(family, RIDGE))


def _users(
    learner: object, comparison: Comparison, y: Floats, family: Family, _: Floats
) -> Predictions:
    """Such a learner may interpolate, so only its held-out predictions meet the outcomes."""
    rng = comparison.stream("outcome learner")
    units = np.arange(len(y)) if comparison.cluster is None else comparison.cluster
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    folds = stratified_folds(comparison.treated[first].astype(int), rng)[unit]
    x = np.column_stack([comparison.x, comparison.treated])
    rows = len(comparison.target)
    new = np.column_stack([np.tile(comparison.target, (2, 1)), np.repeat([0, 1], rows)])
    fits = cross_fit(learner, x, y, np.ones(len(y)), folds, new, int(rng.integers(2**31)))
    held_out, target = map(family.inside, fits)
    return Predictions(held_out, held_out, target.reshape(2, rows).T, lambda u, w: 0.0)


Learner = Callable[[Comparison, Floats, Family, Floats], Predictions]
"""Its last argument is `along_the_gap`."""
PUBLISHED_LIBRARY: dict[str, Learner] = {
    "main terms": main_terms,
    "interactions": _interactions,
    "stepwise": _stepwise,
}
# Stepwise is no linear smoother: its held-out residuals would ignore its own selection.
OUR_LIBRARY: dict[str, Learner] = {
    "mean": _mean,
    "main terms": main_terms,
    "interactions": _interactions,
    "penalised spline": _spline,
}


def outcome_model(comparison: Comparison, y: Floats, setup: Setup, gap: Gap = None) -> OutcomeModel:
    library = dict(OUR_LIBRARY if setup.conventions.flexible_models else PUBLISHED_LIBRARY)
    library |= {name: partial(_users, given) for name, given in setup.outcome_learners.items()}
    family, unshrunk = setup.outcome.family, along_the_gap(comparison, gap)
    fits, failures = {}, {}
    for name, learner in library.items():
        try:
            fits[name] = learner(comparison, y, family, unshrunk)
        except FitError as error:
            failures[name] = str(error)
    if not fits:
        raise FitError("the trial is too small for every outcome learner")
    shares = stack(
        np.column_stack([fit.held_out for fit in fits.values()]), y, comparison.precision
    )
    used = [(share, fit) for share, fit in zip(shares, fits.values(), strict=True) if share > 0]

    def mixed(part: Callable[[Predictions], Floats | float]) -> Floats:
        return np.asarray(sum(share * part(fit) for share, fit in used))

    q = Predictions(
        family.inside(mixed(lambda fit: fit.fitted)),
        family.inside(mixed(lambda fit: fit.held_out)),
        family.inside(mixed(lambda fit: fit.target)),
        lambda u, w: mixed(lambda fit: fit.pull(u, w)),
    )
    return OutcomeModel(q, dict(zip(fits, shares.tolist(), strict=True)), failures)
