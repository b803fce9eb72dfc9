"""What every method starts from: two arms of one trial beside the target, without outcomes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from trialbridge.core import Bools, Floats, Ints, stream
from trialbridge.core.arrays import moments
from trialbridge.data.canonical import standardised
from trialbridge.data.options import OURS, Conventions
from trialbridge.effects.estimators.arm_design import ArmDesign, arm_design
from trialbridge.effects.estimators.arm_means import Surface, projector
from trialbridge.learners.dropout import chance_observed, relative_exposure
from trialbridge.learners.glm import logistic, with_intercept
from trialbridge.learners.splines import KNOT_QUANTILES, curvature_columns
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.sandwich import cluster_shares

if TYPE_CHECKING:
    from trialbridge.learners.bart.fit import ChainEnd

MOST_PRODUCTS = 10
ENOUGH_ROWS = 5000
# Too small to move an estimate, but enough to keep a category that the trial lacks finite.
SELECTION_RIDGE = 1e-7


def enough_rows(patients: int) -> int:
    """Ten target rows a patient are all that a flexible model can use."""
    return max(ENOUGH_ROWS, 10 * patients)


@dataclass(frozen=True)
class Matching:
    """What is matched where the target is a published study."""

    columns: Bools
    medians: Floats
    """NaN where none was printed."""
    estimated: Bools
    """Where the mean and SD only come from quartiles, so that the median takes their place."""

    @property
    def moments(self) -> Bools:
        """The columns whose mean and SD are aimed at."""
        return self.columns & ~self.estimated


@dataclass(frozen=True)
class TargetView:
    """The target under one imputation, by feature."""

    means: Floats
    sds: Floats
    rows: Floats | None = None
    weights: Floats | None = None
    matching: Matching | None = None


@dataclass(frozen=True)
class Setup:
    """The choices that reach a method."""

    outcome: OutcomeType
    conventions: Conventions = OURS
    selection_learners: Mapping[str, Any] = field(default_factory=dict)
    outcome_learners: Mapping[str, Any] = field(default_factory=dict)
    min_cell: int = 1


@dataclass
class Shared:
    """What one imputation of a comparison's covariates hands on, so the next need not search."""

    imputations: int
    """Of the whole analysis."""
    first: bool
    """Whether the analysis' first imputation is among these."""
    chain: "ChainEnd | None" = None
    trees: int | None = None
    """The most that boosting has needed."""
    ensemble: tuple[dict[str, float], dict[str, str]] | None = None
    """The Super Learner of selection."""
    splines: dict[tuple[Any, ...], tuple[Floats, Floats]] = field(default_factory=dict)
    """Columns and their curvature, which hold for as long as a column has no gaps."""


@dataclass(frozen=True)
class Comparison:
    """Features are centred in the trial and scaled; those constant everywhere are left out.

    What several methods need is worked out once. Stacked columns have the trial's rows first, and
    then the target's.
    """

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
    matching: Matching | None = None
    exposure: Floats | None = None
    """For a rate: with mean 1 among those who have an outcome, and 0 for the rest."""
    cluster: Ints | None = None
    shared: Shared | None = None
    """None unless covariates were imputed."""

    def stream(self, *purpose: str | int) -> np.random.Generator:
        return stream(*self.key, *purpose)

    @property
    def lines(self) -> Bools:
        """The continuous columns to which the plan gave no spline."""
        return (np.bincount(self.owner)[self.owner] == 1) & ~self.discrete

    @cached_property
    def arms(self) -> Floats:
        """Rows by (control, treated) indicators."""
        return np.array([~self.treated, self.treated], float).T

    def arm_shares(self, weights: Floats) -> Floats:
        """Rows by arms: each patient's share of the arm's weight."""
        by_arm = self.arms * weights[:, None]
        # The floor keeps the other patients' mean computable beside one overwhelming weight.
        by_arm = np.maximum(by_arm, self.arms * by_arm.max(axis=0) * 1e-10)
        return by_arm / by_arm.sum(axis=0)

    @property
    def completers(self) -> "Comparison":
        """The patients who have an outcome, on the whole trial's centre and scale."""
        # Caching itself would keep its arrays alive long after its task.
        return self if self.observed.all() else self._completers

    @cached_property
    def _completers(self) -> "Comparison":
        rows = self.observed
        by_patient = {
            name: values[rows]
            for name in ("x", "treated", "observed", "exposure", "cluster")
            if (values := getattr(self, name)) is not None
        }
        return replace(self, **by_patient)

    @cached_property
    def everyone(self) -> "Comparison":
        """As if all had an outcome, over the same time."""
        return replace(self, observed=np.ones(len(self.x), bool), exposure=None)

    @property
    def followed_alike(self) -> bool:
        return bool(self.observed.all()) and (self.exposure is None or not np.ptp(self.exposure))

    @property
    def precision(self) -> Floats | float:
        """Each patient's weight in a model of the outcome."""
        return 1.0 if self.exposure is None else self.exposure

    def held_out_scale(self, shares: Floats) -> Floats:
        """What holding out each patient, with their cluster, does to a residual from a mean."""
        return 1 / (1 - cluster_shares(shares.sum(axis=1), self.cluster))

    @property
    def units(self) -> int:
        """How many were randomised."""
        return len(self.x if self.cluster is None else np.unique(self.cluster))

    @cached_property
    def _stands_for(self) -> Floats:
        """How many patients each completer stands for."""
        inverse = np.ones(len(self.x))
        for arm in (self.treated, ~self.treated):
            inverse[arm] /= chance_observed(self.x[arm], self.observed[arm])
            if self.exposure is not None:
                inverse[arm] *= relative_exposure(self.x[arm], self.exposure[arm])
        return inverse

    def with_dropout(self, weights: Floats) -> Floats:
        """The completers' weights, each divided by the chance of having an outcome in that arm."""
        return (weights * self._stands_for)[self.observed]

    @property
    def thinned(self) -> "Comparison":
        """With `enough_rows` of the target, for a flexible model of selection.

        Each trial and imputation draws its own. The error that this adds is a tenth of what the
        weighted variance already overstates by taking the weights as given.
        """
        return self if len(self.target) <= enough_rows(len(self.x)) else self._thinned

    @cached_property
    def _thinned(self) -> "Comparison":
        most = enough_rows(len(self.x))
        rows = self.stream("thinning").choice(len(self.target), most, replace=False)
        weights = self.target_weights[rows] / self.target_weights[rows].mean()
        return replace(self, target=self.target[rows], target_weights=weights)

    @cached_property
    def membership(self) -> tuple[Floats, Floats]:
        """Stacked: 1 for the target's people, and each row's weight."""
        member = np.repeat([0.0, 1.0], [len(self.x), len(self.target)])
        return member, np.concatenate([np.ones(len(self.x)), self.target_weights])

    @cached_property
    def main_terms(self) -> Floats:
        """Stacked, after an intercept."""
        return np.asfortranarray(with_intercept(np.vstack([self.x, self.target])))

    @cached_property
    def selection_model(self) -> Floats:
        """The coefficients of logit e(x) on main terms, where e(x) = P(target | x)."""
        return logistic(self.main_terms, *self.membership, penalty=SELECTION_RIDGE).coefficients

    @cached_property
    def selection_scores(self) -> list[Floats]:
        """logit e(x), for the trial's rows and for the target's."""
        return np.split(self.main_terms @ self.selection_model, [len(self.x)])

    @cached_property
    def overlap(self) -> float:
        """The share of the target whose selection score some patient of each arm reaches."""
        trial, target = self.selection_scores
        reached = min(trial[arm & self.observed].max() for arm in (self.treated, ~self.treated))
        return float(np.average(target <= reached + 1e-6, weights=self.target_weights))

    @cached_property
    def squared_distance(self) -> float:
        """Mahalanobis' D², from the trial to the target's means.

        Weights that reach those means have 1/ESS ≥ (1 + D²)/n. Weights that fall short can have a
        large ESS, which would let a far extrapolation pass for a precise trial.
        """
        precision = np.linalg.pinv(self.x.T @ self.x / len(self.x), rcond=1e-9, hermitian=True)
        return float(self.means @ precision @ self.means)

    @cached_property
    def unbalanced_pairs(self) -> Ints:
        """The columns whose products the logistic weights leave least like the target's.

        Only a product that differs between the two can bias the estimate. Outcomes play no part in
        the choice, so it adds no error that the variance would miss.
        """
        scores = self.selection_scores[0]
        in_trial = moments(self.x, np.exp(scores - scores.max()))[1]
        gaps = np.abs(moments(self.target, self.target_weights)[1] - in_trial)
        varies = np.ptp(self.x, axis=0) > 0
        pairs = np.argwhere((self.owner[:, None] < self.owner) & np.outer(varies, varies))
        return pairs[np.argsort(-gaps[*pairs.T].round(7), kind="stable")[:MOST_PRODUCTS]]

    def products(self, pairs: Ints) -> Floats:
        return self.main_terms[:, pairs[:, 0] + 1] * self.main_terms[:, pairs[:, 1] + 1]

    @cached_property
    def lines_and_products(self) -> Floats:
        return np.hstack([self.main_terms[:, 1:], self.products(self.unbalanced_pairs)])

    @cached_property
    def curves(self) -> list[Floats]:
        """Stacked, with knots from the trial: each of `lines`' curvature."""
        return self.splines(len(self.x), KNOT_QUANTILES)

    def splines(self, knot_rows: int, quantiles: tuple[float, ...]) -> list[Floats]:
        """Stacked: what a spline adds to each of `lines` that has enough distinct values."""
        known, blocks = self.shared.splines if self.shared else {}, []
        for j in np.flatnonzero(self.lines):
            line, key = self.main_terms[:, j + 1], (j, len(self.target), knot_rows, quantiles)
            if key not in known or not np.array_equal(known[key][0], line):
                known[key] = line.copy(), curvature_columns(line, line[:knot_rows], quantiles)
            blocks.append(known[key][1])
        return [block for block in blocks if block.size]

    def flexible(self, pairs: Ints) -> tuple[Floats, Ints]:
        """Stacked: the intercept, lines, curves and products; and each column's group.

        The intercept is in group 0 and the lines in 1. Each covariate's curve and each product has
        a group of its own, so that a learnt penalty cannot drown one in the noise of the rest.
        """
        sizes = [1, self.x.shape[1], *(block.shape[1] for block in self.curves), *[1] * len(pairs)]
        columns = np.hstack([self.main_terms, *self.curves, self.products(pairs)])
        return columns, np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def line_by_arm(self) -> ArmDesign:
        """Predicted at the trial's own rows."""
        f = with_intercept(self.x)
        return arm_design(f, f, self.treated, f.shape[1])

    @cached_property
    def surface_over_target(self) -> Callable[[Floats], Surface]:
        return projector(self.target, self.target_weights)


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
    matching = target.matching and Matching(
        target.matching.columns[kept],
        (target.matching.medians - centre)[kept] / scale,
        target.matching.estimated[kept],
    )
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
        matching=matching,
    )
