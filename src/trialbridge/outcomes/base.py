"""What a type of outcome must supply. The defaults suit any generalised linear model."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from trialbridge.core import Bools, Floats, InputError, Ints
from trialbridge.learners.glm import Family
from trialbridge.learners.likelihood import Block, Blocks, Nested
from trialbridge.learners.survival.follow_up import FollowUp
from trialbridge.learners.survival.measures import Curves, Measure
from trialbridge.learners.survival.product_limit import ProductLimit
from trialbridge.outcomes.measures import RowMeasure
from trialbridge.outcomes.reading import OutcomeColumn, PrintedArms, PrintedResults, Response
from trialbridge.outcomes.wording import OutcomeWording
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.scales import DIFFERENCE, Scale

if TYPE_CHECKING:
    from trialbridge.pooling.effect import Pooled
    from trialbridge.pooling.posterior import Posterior

Pair = tuple[Floats, Floats]
Spread = tuple[Floats, Floats, Floats]
Linearised = tuple["Pooled | Posterior", Floats, Floats]
PoolingRule = Callable[[Floats, Floats, Floats, Floats, Floats], "Pooled | Posterior"]
"""From the trials' θ, v, c and df, and their outcome's SD on the scale of θ."""


@dataclass(frozen=True)
class LevelMeasure:
    """The two numbers that a scale contrasts."""

    values: Floats
    gradients: Floats
    """Of each in its own arm's shares, such that their contrast has its true gradient."""
    sd: float
    """What stands for the outcome's SD."""


@dataclass(frozen=True)
class OutcomeType(OutcomeWording):
    declared: tuple[float, float] = (-inf, inf)
    """The outcome's `min` and `max`."""

    name: ClassVar[str]
    family: ClassVar[Family]
    model_scale: ClassVar[Scale]
    """The one on which a regression's coefficients are effects."""
    effect_prior: ClassVar[float]
    """The default scale of `transport`'s prior on τ, in units of `link_sd`."""
    is_number: ClassVar[bool] = True
    """Whether its column is read as numbers, which have units and a range, or as labels."""
    bart_link: ClassVar[str] = "identity"
    exact_quadratic: ClassVar[bool] = False
    """Whether `likelihoods` is exact. If not, it is taken again at the pooled fit."""
    fewest_df: ClassVar[int] = 0
    """The patients beyond its coefficients that a study needs."""
    category_sd: ClassVar[float] = inf
    """The prior SD of a 0/1 term's coefficient, if that can lack a maximum."""
    loss: ClassVar[str] = "mse"
    discrimination: ClassVar[tuple[str, str]] = "r2", "r2_within_arms"
    """Its measure over all arms, and within them."""
    calibration_line: ClassVar[bool] = True
    """Whether calibration is a least-squares line; if not, `row_measures` gives it."""
    pools_constant_arms: ClassVar[bool] = False
    """Whether `pool` can use a trial whose outcome never varies, such as one without events."""
    by_scale: ClassVar[bool] = False
    """Whether each scale contrasts numbers of its own, and not the arms' two means."""
    per_exposure: ClassVar[bool] = False
    """Whether an arm's mean is a rate: its outcomes over its `exposure`."""
    printed: ClassVar[str] = "patients' rows"
    """The columns that a published table gives for it, in words."""
    if_not_printed: ClassVar[str] = ""
    """The way out, if a published table has another type's columns."""
    if_few: ClassVar[str] = "Merge arms, or use another outcome."
    """The way out, if one of its `cells` is too small to export."""

    # Reading, and disclosure control

    @property
    def has_units(self) -> bool:
        """Whether studies whose values lie far apart have probably measured them differently."""
        return self.is_number and not self.per_exposure

    @abstractmethod
    def read(self, column: OutcomeColumn) -> Response:
        """One table's outcomes. It raises `InputError` at any that this type cannot have."""

    @abstractmethod
    def check(self, column: OutcomeColumn, observed: Sequence[Floats], partial: bool) -> None:
        """Of all tables, and each study's outcomes. With `partial`, other studies are elsewhere."""

    def reads(self, column: str) -> bool:
        """Whether this column of a published table holds an arm's own result."""
        return False

    def published(self, arms: PrintedArms, n: Ints) -> PrintedResults:
        """Each arm's mean outcome and its standard error, which is NaN if the family gives it."""
        raise InputError(f"A {self.name} outcome cannot take published arms.")

    @property
    def printed_scales(self) -> list[Scale]:
        """Those on which a published contrast can be used."""
        return list(self.scales)

    def impossible(self, scale: Scale, estimate: float, se: float, n: tuple[int, int]) -> str:
        """Why two arms of these sizes cannot give a published contrast; empty if they can."""
        return ""

    def cells(self, y: Floats) -> dict[str, Bools]:
        """The sets of patients whose number a mean outcome gives away, by name."""
        return {}

    def fewer_events(self, n: float, mean: float) -> float:
        """The size of the smallest of those cells, among `n` patients with this mean."""
        return inf

    # Fitting

    @property
    def limits(self) -> tuple[float, float]:
        """Where an expected outcome can lie."""
        return self.declared

    @property
    def grid(self) -> Floats | None:
        """For a type whose arms have curves: the times at which they are given, from zero."""
        return None

    @property
    def levels(self) -> tuple[str, ...]:
        """For a type whose arms have distributions: lowest first. `y` is a level's position."""
        return ()

    def follow_up(self, y: Floats, exposure: Floats | None) -> FollowUp:
        """For a type with a `grid`, from patients who all have an outcome."""
        raise NotImplementedError

    def units(self, mean: float, sd: float) -> tuple[float, float]:
        """The centre and unit by which outcomes with these moments are standardised."""
        return 0.0, 1.0

    def fitting_unit(self, mean: float, sd: float) -> float:
        """One in which such outcomes have about the family's variance, as its penalties assume."""
        return self.units(mean, sd)[1]

    @abstractmethod
    def link_sd(self, sd: float) -> float:
        """What stands for the outcome's SD on the linear predictor. Priors are in this unit."""

    def per_link(self, mean: float, sd: float) -> float:
        """How far the mean of outcomes with these moments moves with their linear predictor."""
        return max(float(self.family.variance(np.array(mean))), 0.01)

    def can_pool(self, variance: float) -> bool:
        """Whether a trial whose effect has this variance can be used."""
        return self.pools_constant_arms or variance > 0

    @abstractmethod
    def likelihoods(self, blocks: Blocks, gram: Floats, withheld: Bools, rough: bool) -> Nested:
        """A study's, with and without interactions. A `rough` one only starts Newton's method."""

    # Pooling arms' means

    def measures(self, curves: Curves) -> dict[Scale, Measure]:
        """For a type with a `grid`: the two arms' numbers that each scale contrasts."""
        raise NotImplementedError

    def measure_sd(self, curves: Curves, scale: Scale) -> float:
        """Likewise, what stands for the outcome's SD."""
        return self.link_sd(1.0)

    def on_own_times(self, fit: ProductLimit) -> dict[Scale, Pair]:
        """The measures that need no grid, each with every patient's influence on their arm's."""
        return {}

    def on_levels(self, above: Floats, sizes: Floats) -> dict[Scale, "LevelMeasure"]:
        """For a type with `levels`, from (control, treated) by the shares above each level."""
        raise NotImplementedError

    @property
    def stored_scales(self) -> list[Scale]:
        """With the difference, whose two numbers describe the arms."""
        return list(dict.fromkeys([*self.scales, DIFFERENCE]))

    def of_arms(self, scale: Scale) -> "OutcomeType":
        """The type whose means are the numbers that this scale contrasts."""
        return self

    def widest(self, scale: Scale) -> float:
        """The largest effect that there can be, on the scale of pooling."""
        return inf if scale.is_ratio else float(np.ptp(self.of_arms(scale).limits))

    def continuity_correction(
        self, means: Floats, variances: Floats, plain: Floats, inverse_sizes: Floats, scale: Scale
    ) -> tuple[Floats, Floats]:
        """Two arms' means and variances, fit for one trial's contrast. `plain` is unweighted."""
        return means, variances

    def pool(self, trials: TrialArms, scale: Scale, rule: PoolingRule) -> Linearised:
        """The pooled effect, each trial's θ, and that θ's gradient in the trial's two means."""
        theta, v, c, df = trials.part(2)
        return rule(theta, v, c, df, trials.outcome_sds), theta, np.tile([-1.0, 1.0], (len(c), 1))

    def risk_under(self, baseline: float, ratios: Floats) -> Floats:
        """For a type that `has_risks`: where ratios on the model's scale take this risk."""
        raise NotImplementedError

    def failures(self, better: str | None) -> dict[str, float]:
        """By name: what failure imputation gives every missing outcome, or every threshold's."""
        return {}

    def arm_spread(self, trials: TrialArms, arm: int, weights: Floats, corrected: bool) -> Spread:
        """For one arm's prediction interval: its centre, and each trial's variance and SD.

        `corrected` asks for the variance that a continuity correction adds.
        """
        means, v, *_ = trials.part(arm)
        # An arm whose outcome never varies would otherwise have an infinite weight.
        v = np.maximum(v, 1e-12 * (trials.variances[:, 2].min() or trials.outcome_sds.max() ** 2))
        return np.array(weights @ means), v, trials.outcome_sds

    # Predicting

    @property
    def shape_terms(self) -> tuple[str, ...]:
        """What an arm's regression has after its covariates: the shape of its baseline."""
        return ()

    def regression_units(self, mean: float, sd: float) -> tuple[float, float]:
        """`units`, for a study's regression, which sees counts and not rates."""
        return self.units(mean, sd)

    def protected_exposure(self, y: Floats, exposure: Floats, arm: Ints, min_cell: int) -> Floats:
        """Times at risk to fit, from which no sum of a regression gives a patient's own back."""
        return exposure

    def derivatives(self, arm: Block, coefficients: Floats, extra: float) -> Pair:
        """One arm's score and information in its own coefficients.

        Each patient bears the share `extra` of half an event, and of half a non-event.
        """
        residuals, weights = self.residuals(arm, coefficients)
        score = arm.z.T @ (residuals + extra * (0.5 - arm.y + residuals))
        return score, (arm.z.T * ((1 + extra) * weights)) @ arm.z

    def residuals(self, arm: Block, coefficients: Floats) -> Pair:
        """Each patient's score and information in their own linear predictor."""
        mean = self.family.inside(self.family.mean(arm.z @ coefficients))
        return arm.y - mean, self.family.variance(mean)

    def under(self, shapes: Floats) -> "OutcomeType":
        """For treatments with these rows of `shape_terms`. They are then the last axis of any η."""
        return self

    def counting(self, levels: Sequence[int] | None) -> "OutcomeType":
        """Whose `expected` counts each level as the one at this position, as a site may have."""
        return self

    def shape_slopes(self, eta: Floats) -> Floats:
        """Along a further axis: the shift in η that moves `expected` as each shape term does."""
        return np.empty((*eta.shape, 0))

    def ranked(self, eta: Floats) -> Pair:
        """Nearly normal values that order treatments as `expected` does, and their slopes in η."""
        return eta, np.ones_like(eta)

    def further_predictions(self, eta: Floats) -> dict[str, Floats]:
        """The columns of `predict` that only this type has."""
        return {}

    def observed(self, y: Floats, exposure: Floats | None) -> Pair:
        """What `expected` predicts, for each patient of an arm; and weights with mean 1."""
        return y, np.ones(len(y))

    def expected(self, eta: Floats) -> Floats:
        return np.clip(self.family.mean(eta), *self.limits)

    @abstractmethod
    def effect_limits(self, eta: Pair, v: Pair, covariance: Floats, z: float) -> Floats:
        """Two rows of limits for a difference in `expected`, from (control, treated) normal η."""

    def script_constants(self, z: float) -> dict[str, float]:
        """For `scripts/NAME.js`, which repeats `expected` and `effect_limits` in the calculator."""
        return {}

    def draw(self, eta: Floats, rng: np.random.Generator, noise: Callable[[], Floats]) -> Floats:
        """Outcomes for a simulation. `noise` gives residuals, for a type that has them."""
        return self.expected(eta) + noise()

    @property
    def per(self) -> str:
        """What follows the name of a prediction, if it has a unit to name."""
        return ""

    def regression_methods(self) -> list[str]:
        """What a report says of each study's regression, beyond its name."""
        return []

    def row_measures(self, eta: Floats, y: Floats) -> dict[str, RowMeasure]:
        """The measures of performance that do not follow from means and covariances.

        A type with a `grid` has those of `validation/censored.py` instead.
        """
        return {}

    def benefit_measures(
        self, effect: Floats, y: Floats, arms: tuple[Ints, Ints], key: tuple[int, str]
    ) -> dict[str, RowMeasure]:
        """Likewise for predicted effects, in two arms' rows. `key` seeds any random choice."""
        return {}
