"""TMLE's outcome model Q: a Super Learner whose built-in learners are linear smoothers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from trialbridge.core.arrays import Floats, Ints
from trialbridge.core.errors import FitError
from trialbridge.core.outcomes import OutcomeType
from trialbridge.effects import designs
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.regression import ArmDesign, arm_design
from trialbridge.effects.features import moments
from trialbridge.effects.weights.selection import unbalanced_products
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
    influence: Callable[[Floats, Floats], Floats | float]
    """∂/∂y of Σ u·target − Σ w·fitted in each arm, given u and w as rows by arms."""


@dataclass(frozen=True)
class OutcomeModel:
    q: Predictions
    ensemble: dict[str, float]
    failures: dict[str, str]


def _design(comparison: Comparison, f: Floats, modifiers: int) -> ArmDesign:
    n = len(comparison.x)
    return arm_design(f[:n], f[n:], comparison.treated, modifiers)


def _along_the_gap(comparison: Comparison, gap: Gap) -> Floats:
    """The intercept and, if there is a gap d, the column fᵀΣ⁻¹d. Both modify the effect, unshrunk.

    Modification γ by the columns f biases TMLE by (γ − γ̂)ᵀd, and this one column estimates γᵀd.
    Without it, a learner that finds little modification would pass off extrapolation as precise.
    """
    intercept, n = comparison.once(designs.main_terms)[:, :1], len(comparison.x)
    if gap is None:
        return intercept
    f = comparison.once(lines_and_products)
    covariance = moments(f[:n], np.ones(n))[1]
    ridge = np.diag(PRODUCT_RIDGE * (np.arange(len(gap)) >= comparison.x.shape[1]))
    direction = np.linalg.pinv(covariance + ridge, rcond=1e-9, hermitian=True) @ gap
    if (distance := np.sqrt(abs(direction @ covariance @ direction))) < 1e-6:
        return intercept
    return np.column_stack([intercept, (f - f[:n].mean(axis=0)) @ direction / distance])


def lines_and_products(comparison: Comparison) -> Floats:
    products = designs.products(comparison, comparison.once(unbalanced_products))
    return np.hstack([comparison.once(designs.main_terms)[:, 1:], products])


def _mean(comparison: Comparison, gap: Gap) -> ArmDesign:
    first = comparison.once(_along_the_gap, gap)
    return _design(comparison, first, first.shape[1])


def _main(comparison: Comparison, gap: Gap) -> ArmDesign:
    first = comparison.once(_along_the_gap, gap)
    f = np.hstack([first, comparison.once(designs.main_terms)[:, 1:]])
    return _design(comparison, f, first.shape[1])


def _interactions(comparison: Comparison, gap: Gap) -> ArmDesign:
    f = designs.two_way(comparison, len(comparison.x) / PATIENTS_PER_TERM)
    return _design(comparison, f, comparison.x.shape[1] + 1)


def _spline(comparison: Comparison, gap: Gap) -> tuple[ArmDesign, Ints]:
    """With each column's group of penalties. The intercept and the arm are in group 0."""
    f, group = comparison.once(designs.flexible, comparison.once(unbalanced_products))
    first = comparison.once(_along_the_gap, gap)
    f, group = np.hstack([first, f[:, 1:]]), np.pad(group, (first.shape[1] - 1, 0))
    by_arm = np.where(group > 0, group + group.max(), 0)
    return _design(comparison, f, f.shape[1]), np.append(group, by_arm)


def _predictions(design: ArmDesign, y: Floats, kind: OutcomeType, penalty: Floats) -> Predictions:
    fit = smoother(design.z, y, kind, penalty)
    target = kind.mean(design.predict(fit.coefficients))

    def influence(u: Floats, w: Floats) -> Floats:
        in_trial = (design.z.T * kind.variance(fit.fitted)) @ w
        return fit.influence(design.gradient(u * kind.variance(target)) - in_trial)

    return Predictions(fit.fitted, fit.held_out, target, influence)


def _glm(
    columns: Callable[[Comparison, Gap], ArmDesign],
    comparison: Comparison,
    y: Floats,
    kind: OutcomeType,
    gap: Gap,
) -> Predictions:
    design = comparison.once(columns, gap)
    if design.z.shape[1] > max(len(y) / PATIENTS_PER_TERM, 2):
        raise FitError("it has too many terms")
    return _predictions(design, y, kind, design.penalty(kind, RIDGE))


def _stepwise(comparison: Comparison, y: Floats, kind: OutcomeType, gap: Gap) -> Predictions:
    design = comparison.once(_main, None)
    if design.z.shape[1] > len(y) / PATIENTS_PER_TERM:
        raise FitError("it has too many terms")
    group = np.concatenate([[0], comparison.owner + 1, [0]])
    df = np.bincount(group)
    df[np.unique(comparison.owner[comparison.discrete]) + 1] -= 1
    full = smoother(design.z, y, kind, design.penalty(kind, RIDGE))
    kept = backward_selection(full, y, kind, group, np.maximum(df, 1))[:-1]
    design = _design(comparison, comparison.once(designs.main_terms)[:, kept], 1)
    return _predictions(design, y, kind, design.penalty(kind, RIDGE))


def _penalised_spline(
    comparison: Comparison, y: Floats, kind: OutcomeType, gap: Gap
) -> Predictions:
    """Slopes, curves, products and their interactions with the arm, each set under its penalty."""
    design, group = comparison.once(_spline, gap)
    penalty = learnt_penalty(design.z, y, kind, design.penalty(kind, RIDGE), group)
    return _predictions(design, y, kind, penalty)


def _users(
    learner: object, comparison: Comparison, y: Floats, kind: OutcomeType, gap: Gap
) -> Predictions:
    """Such a learner may interpolate, so only its held-out predictions meet the outcomes."""
    rng = comparison.stream("outcome learner")
    folds = stratified_folds(comparison.treated.astype(int), rng)
    x = np.column_stack([comparison.x, comparison.treated])
    rows = len(comparison.target)
    new = np.column_stack([np.tile(comparison.target, (2, 1)), np.repeat([0, 1], rows)])
    fits = cross_fit(learner, x, y, np.ones(len(y)), folds, new, int(rng.integers(2**31)))
    held_out, target = map(kind.inside, fits)
    return Predictions(held_out, held_out, target.reshape(2, rows).T, lambda u, w: 0.0)


Learner = Callable[[Comparison, Floats, OutcomeType, Gap], Predictions]
_BOTH: dict[str, Learner] = {
    "main terms": partial(_glm, _main),
    "interactions": partial(_glm, _interactions),
}
PUBLISHED_LIBRARY: dict[str, Learner] = {**_BOTH, "stepwise": _stepwise}
# Stepwise is no linear smoother: its held-out residuals would ignore its own selection.
OUR_LIBRARY: dict[str, Learner] = {
    "mean": partial(_glm, _mean),
    **_BOTH,
    "penalised spline": _penalised_spline,
}


def outcome_model(comparison: Comparison, y: Floats, setup: Setup, gap: Gap = None) -> OutcomeModel:
    library = dict(PUBLISHED_LIBRARY if setup.as_published else OUR_LIBRARY)
    library |= {name: partial(_users, given) for name, given in setup.outcome_learners.items()}
    fits, failures = {}, {}
    for name, learner in library.items():
        try:
            fits[name] = learner(comparison, y, setup.kind, gap)
        except FitError as error:
            failures[name] = str(error)
    if not fits:
        raise FitError("the trial is too small for every outcome learner")
    shares = stack(np.column_stack([fit.held_out for fit in fits.values()]), y)
    used = [(share, fit) for share, fit in zip(shares, fits.values(), strict=True) if share > 0]

    def mixed(part: Callable[[Predictions], Floats | float]) -> Floats:
        return np.asarray(sum(share * part(fit) for share, fit in used))

    q = Predictions(
        setup.kind.inside(mixed(lambda fit: fit.fitted)),
        setup.kind.inside(mixed(lambda fit: fit.held_out)),
        setup.kind.inside(mixed(lambda fit: fit.target)),
        lambda u, w: mixed(lambda fit: fit.influence(u, w)),
    )
    return OutcomeModel(q, dict(zip(fits, shares.tolist(), strict=True)), failures)
