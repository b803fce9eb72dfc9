"""What every method returns for an outcome with curves, and the arms' means that follow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.effects.comparison import Setup
from trialbridge.effects.estimators.arm_means import ArmMeans, Surface, satterthwaite
from trialbridge.effects.estimators.hazard_model import CurveOutcomes
from trialbridge.learners.survival.follow_up import merged_intervals
from trialbridge.learners.survival.measures import Curves, Measure
from trialbridge.pooling.estimates import Curve
from trialbridge.pooling.sandwich import sandwich
from trialbridge.pooling.scales import Scale


@dataclass(frozen=True)
class Predicted:
    """The curves of the people who stand for the target."""

    survival: Floats
    """Arms by people by intervals."""
    weights: Floats
    surface: Callable[[Floats], Surface]

    def along(self, gradient: Floats) -> Surface:
        """The surface of a measure that has this gradient in the curves."""
        return self.surface((self.survival @ gradient)[..., 0].T)

    @property
    def sds(self) -> Floats:
        shares = self.weights / self.weights.sum()
        return np.sqrt(np.maximum(shares @ self.survival**2 - (shares @ self.survival) ** 2, 0))


@dataclass(frozen=True)
class ArmCurves:
    """For (control, treated). Patients are the completers."""

    outcomes: CurveOutcomes
    setup: Setup
    survival: Floats
    """Arms by intervals."""
    find_influence: Callable[[], Floats]
    """Arms by patients by intervals."""
    shares: Floats
    """Patients by arms."""
    predicted: Predicted | None = None
    exact: Mapping[Scale, tuple[Floats, Floats]] = field(default_factory=dict)
    """From the patients' own times: the arms' values, and each patient's influence on their own."""
    censoring_weighted: bool = True
    plain: bool = False
    """Whether it is a textbook estimate, with a normal interval and no weights to give away."""
    sampled: tuple[Floats, Floats] | None = None
    """A direction for each arm's curve, and a sampler's covariance along the two."""

    @cached_property
    def influence(self) -> Floats:
        return self.find_influence()

    @cached_property
    def _few(self) -> Bools:
        """By arm: whether a restricted mean would give away the times of its few events."""
        events = self.outcomes.hazards.events.sum(axis=1)
        return (events > 0) & (events < self.setup.min_cell)

    @cached_property
    def _positions(self) -> tuple[Floats, Floats]:
        """Each cell's mean position of its events, and each patient's influence on their cell's."""
        outcomes = self.outcomes
        own, cell = outcomes.follow_up, outcomes.hazards.cell
        weights = self.shares.sum(axis=1) * own.event * ~self._few[outcomes.arm]
        if self.censoring_weighted:
            weights = weights / outcomes.uncensored_at_exit
        weights = weights / np.maximum(np.bincount(cell, weights), 1e-300)[cell]
        offsets = np.bincount(cell, weights * (own.fraction - 0.5), self.survival.size)
        return 0.5 + offsets.reshape(2, -1).astype(float), weights * (
            own.fraction - 0.5 - offsets[cell]
        )

    @cached_property
    def curves(self) -> Curves:
        return Curves(self.survival, self._positions[0], self.outcomes.followed)

    @cached_property
    def _means(self) -> dict[Measure, ArmMeans]:
        return {}

    @cached_property
    def _measures(self) -> dict[Scale, Measure]:
        return self.outcomes.outcome.measures(self.curves)

    def on(self, scale: Scale) -> ArmMeans:
        """Scales that contrast the same measure share the work."""
        measure = self._measures[scale]
        if measure not in self._means:
            self._means[measure] = self._of(measure, scale)
        return self._means[measure]

    def _of(self, measure: Measure, scale: Scale) -> ArmMeans:
        outcomes, comparison = self.outcomes, self.outcomes.comparison
        gradient, arms = measure.by_survival[..., None], comparison.completers.arms
        hidden = self._few.any() and scale in outcomes.outcome.in_time
        if scale in self.exact and not hidden:
            values, own = self.exact[scale]
            parts = arms * own[:, None]
        else:
            values = measure.values
            own = self._positions[1] * measure.by_position.ravel()[outcomes.hazards.cell]
            parts = (self.influence @ gradient)[..., 0].T + arms * own[:, None]
        influence = np.zeros((len(comparison.observed), 2))
        influence[comparison.observed] = parts
        df = NORMAL_DF
        if not self.plain:
            df = satterthwaite(self.shares, parts @ [-1, 1] / self.shares.sum(axis=1))
        surface = partial(self.predicted.along, gradient) if self.predicted else None
        other = np.zeros((2, 2))
        if self.sampled:
            along = np.sum(self.sampled[0] * measure.by_survival, axis=1)
            other = np.outer(along, along) * self.sampled[1]
        sd = outcomes.outcome.measure_sd(self.curves, scale)
        return ArmMeans(values, influence, df, surface, other, sd)

    def stored(self) -> list[Curve]:
        """As far as the trial reaches.

        A weighted curve's fall at a lone event is that patient's weight, from which a covariate
        could follow. So it is kept only where `min_cell` events have passed, and between those
        times it takes the shape of the unweighted curve.
        """
        cluster = self.outcomes.comparison.completers.cluster
        variances = np.array([np.diag(sandwich(arm, cluster)) for arm in self.influence])
        if self.sampled:
            variances += self.sampled[0] ** 2 * np.diag(self.sampled[1])[:, None]
        sds = self.predicted.sds if self.predicted else np.zeros_like(variances)
        reach, curves = self.outcomes.reach, []
        for arm, events in enumerate(self.outcomes.hazards.events[:, :reach]):
            columns = [part[arm, :reach] for part in (self.survival, variances, sds)]
            if not self.plain and events.any():
                knots = merged_intervals(events, self.setup.min_cell)
                risks = 1 - self.outcomes.kaplan_meier.survival[arm, :reach]
                columns = [
                    np.interp(risks, np.r_[0, risks[knots]], np.r_[first, column[knots]])
                    for first, column in zip((1, 0, 0), columns, strict=True)
                ]
            curves.append(Curve(survival=columns[0], variances=columns[1], target_sds=columns[2]))
        return curves


NORMAL_DF = 1e12
