"""What every method starts from: two arms of one trial beside the target, without outcomes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from trialbridge.core.arrays import Bools, Floats, Ints
from trialbridge.core.outcomes import OutcomeType
from trialbridge.core.seeds import stream
from trialbridge.data.canonical import standardised
from trialbridge.effects.features import moments
from trialbridge.learners.dropout import chance_observed

T = TypeVar("T")


@dataclass(frozen=True)
class TargetView:
    """The target under one imputation, by feature."""

    means: Floats
    sds: Floats
    rows: Floats | None = None
    weights: Floats | None = None


@dataclass(frozen=True)
class Setup:
    """The choices that reach a method."""

    kind: OutcomeType
    as_published: bool = False
    selection_learners: Mapping[str, Any] = field(default_factory=dict)
    outcome_learners: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Comparison:
    """Features are centred in the trial and scaled; those constant everywhere are left out."""

    x: Floats
    treated: Bools
    observed: Bools
    """Who has an outcome."""
    means: Floats
    sds: Floats
    """Both are the target's."""
    target: Floats
    """No rows, if only the target's summary is known."""
    target_weights: Floats
    owner: Ints
    """Each column's covariate."""
    discrete: Bools
    unit: Floats
    """Columns by features: takes slopes here to slopes in the features' own units."""
    key: tuple[Any, ...]
    """The seed, and whatever else names this comparison's random streams."""
    _known: dict[Any, Any] = field(default_factory=dict, init=False)

    def stream(self, *purpose: str | int) -> np.random.Generator:
        return stream(*self.key, *purpose)

    def once(self, derive: Callable[..., T], *arguments: Any) -> T:
        """`derive(self, *arguments)`, kept for other methods and other imputed outcomes."""
        key = (derive, *map(id, arguments))
        if key not in self._known:
            derived = derive(self, *arguments)
            if derived is self:  # Holding itself would keep its arrays alive long after its task.
                return derived
            # The arguments are kept too, so that their identities cannot be reused.
            self._known[key] = derived, arguments
        return self._known[key][0]

    @property
    def lines(self) -> Bools:
        """The continuous columns to which the plan gave no spline."""
        return (np.bincount(self.owner)[self.owner] == 1) & ~self.discrete

    @property
    def arms(self) -> Floats:
        """Rows by (control, treated) indicators."""
        return np.column_stack([~self.treated, self.treated]).astype(float)


def completers(comparison: Comparison) -> Comparison:
    """The patients who have an outcome, on the whole trial's centre and scale."""
    rows = comparison.observed
    if rows.all():
        return comparison
    x, treated = comparison.x[rows], comparison.treated[rows]
    return replace(comparison, x=x, treated=treated, observed=rows[rows])


def _chance_observed(comparison: Comparison) -> Floats:
    chance = np.ones(len(comparison.x))
    for arm in (comparison.treated, ~comparison.treated):
        chance[arm] = chance_observed(comparison.x[arm], comparison.observed[arm])
    return chance


def with_dropout(comparison: Comparison, weights: Floats) -> Floats:
    """The completers' weights, each divided by the chance of having an outcome in that arm."""
    return (weights / comparison.once(_chance_observed))[comparison.observed]


def compare(
    x: Floats,
    treated: Bools,
    target: TargetView,
    owner: Ints,
    steps: Floats,
    key: tuple[Any, ...],
    observed: Bools | None = None,
) -> Comparison:
    """Columns are put in the order of `owner`, each feature's covariate.

    `steps` is the distance between a feature's two values, or 0 for a continuous one.
    A two-valued feature is scaled by half its step, not its SD, so that a ridge penalty shrinks a
    rare category more than a common one.
    """
    centre, covariance = moments(x, np.ones(len(x)))
    sds = np.sqrt(np.diag(covariance))
    gap = np.abs(target.means - centre) * ~np.isclose(target.means, centre, rtol=1e-12, atol=0)
    spread = np.where(sds > 0, sds, np.where(target.sds > 0, target.sds, gap))
    by_owner = np.argsort(owner, kind="stable")
    kept = by_owner[spread[by_owner] > 0]
    scale = np.where(steps > 0, steps / 2, spread)[kept]
    rows = np.empty((0, len(centre))) if target.rows is None else target.rows
    return Comparison(
        x=standardised(x[:, kept], centre[kept], scale),
        treated=treated,
        observed=np.ones(len(x), bool) if observed is None else observed,
        means=(target.means - centre)[kept] / scale,
        sds=target.sds[kept] / scale,
        target=standardised(rows[:, kept], centre[kept], scale),
        target_weights=np.empty(0) if target.weights is None else target.weights,
        owner=owner[kept],
        discrete=steps[kept] > 0,
        unit=np.eye(len(centre))[kept] / scale[:, None],
        key=key,
    )
