"""Ordered levels, analysed by each arm's distribution over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from trialbridge.core import Bools, Floats, InputError, Ints
from trialbridge.learners.by_arm import cumulative_logit as cumulative
from trialbridge.learners.by_arm.proportional_odds import proportional_odds
from trialbridge.learners.by_arm.ridge import ridge_likelihoods
from trialbridge.learners.glm import BINOMIAL, expit
from trialbridge.learners.likelihood import Block, Blocks, Nested
from trialbridge.outcomes.base import LevelMeasure, Linearised, OutcomeType, Pair, PoolingRule
from trialbridge.outcomes.binary import LOGISTIC_SD, Binary
from trialbridge.outcomes.continuous import Continuous
from trialbridge.outcomes.plain import POINTS, Plain
from trialbridge.outcomes.reading import (
    OutcomeColumn,
    PrintedArms,
    PrintedResults,
    Response,
    too_precise,
)
from trialbridge.outcomes.risk_limits import over_cuts, risk_difference_limits, script_constants
from trialbridge.outcomes.wording import Words
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.scales import DIFFERENCE, ODDS_RATIO, WIN_PROBABILITY, Scale

FEWEST_LEVELS, MOST_LEVELS = 3, 30


@dataclass(frozen=True)
class Ordinal(OutcomeType):
    """A response's `y` is its level's position, from 0. Effects are towards the higher levels."""

    names: tuple[str, ...] = ()
    widths: tuple[Floats, ...] = field(default=(), compare=False)
    """In a model: each treatment's `shape_terms`."""
    counted_as: tuple[int, ...] = field(default=(), compare=False)

    name = "ordinal"
    family = BINOMIAL
    words = Words(
        measure="level",
        expected="the level of {subject}",
        axis="mean level",
        preposition="on",
        regression="ordinal logistic",
        linear_predictor="log odds",
        prior_unit="on the log odds scale",
        predicted="Expected level of {outcome}",
        effect_unit=" levels",
        observed="mean level",
        trial_regression="logistic",
        network_regression="adjacent-category logistic",
        shifted="odds of a higher level",
        patient_interval="for the mean level of patients like this one, counting the lowest as 1",
        added="One patient, spread evenly over the levels, was",
        averaged="patients and cut points by their information, as proportional odds would",
    )
    scales = {ODDS_RATIO: "odds ratio", WIN_PROBABILITY: "win probability"}
    model_scale = ODDS_RATIO
    effect_prior = 0.3 / LOGISTIC_SD
    is_number = False
    by_scale = True
    pools_constant_arms = True

    # Reading, and disclosure control

    printed = "a column for each level, as in outcome=mild"
    if_not_printed = "A mean or a median level does not tell the patients at each."
    if_few = (
        "Merge that level with a neighbour, by recode and in outcome_levels, at every site; each "
        "arm then needs enough patients on both sides of a cut."
    )

    def read(self, column: OutcomeColumn) -> Response:
        return Response(column.positions(self.names))

    def check(self, column: OutcomeColumn, observed: Sequence[Floats], partial: bool) -> None:
        ends = {end for y in observed if len(y) for end in (y.min(), y.max())}
        if len(ends) == 1 and not partial:
            raise InputError(
                f"Every '{self.column}' is '{self.names[int(ends.pop())]}', so there is nothing to "
                "compare."
            )

    def reads(self, column: str) -> bool:
        return column.startswith("=")

    def published(self, arms: PrintedArms, n: Ints) -> PrintedResults:
        counts = arms.level_counts(self.names)
        means = counts @ np.arange(len(self.names)) / n
        return PrintedResults(means, np.full(len(n), np.nan), level_counts=counts)

    @property
    def printed_scales(self) -> list[Scale]:
        return [ODDS_RATIO]

    def impossible(self, scale: Scale, estimate: float, se: float, n: tuple[int, int]) -> str:
        # The variance is least without ties (Whitehead, Stat Med 1993;12:2257).
        return too_precise(se, 3, n, "log odds ratio", "n, the scale and the se")

    def cells(self, y: Floats) -> dict[str, Bools]:
        return {f"the level '{name}'": y == k for k, name in enumerate(self.names)}

    # Fitting

    @property
    def levels(self) -> tuple[str, ...]:
        return self.names

    @property
    def limits(self) -> tuple[float, float]:
        """Of a mean level, where the lowest counts as 1."""
        return 1.0, len(self.names)

    def link_sd(self, sd: float) -> float:
        return LOGISTIC_SD

    def per_link(self, mean: float, sd: float) -> float:
        return max(sd, 0.5) / 2

    # Pooling arms' means

    def on_levels(self, above: Floats, sizes: Floats) -> dict[Scale, LevelMeasure]:
        """The difference is that of the mean levels, which describe the arms."""
        sizes, shares = sizes / sizes.sum(), -np.diff(above, prepend=1, append=0)
        overall, positions = sizes @ shares, np.arange(shares.shape[1])
        log_ratio, of_ratio = proportional_odds(shares, sizes)
        # As two risks with this odds ratio, which stay finite where the arms do not overlap.
        mean = float(np.clip(sizes @ above.mean(axis=1), 1e-12, 1 - 1e-12))
        apart = np.array([0, log_ratio])
        risks = expit(
            scipy.optimize.brentq(lambda x: sizes @ expit(x + apart) - mean, -99, 99) + apart
        )
        ridits = np.cumsum(shares, axis=1) - shares / 2
        lead, means = shares[1] @ ridits[0] - 0.5, shares @ positions
        return {
            ODDS_RATIO: LevelMeasure(
                risks, (BINOMIAL.variance(risks) * [-1, 1])[:, None] * of_ratio, LOGISTIC_SD
            ),
            WIN_PROBABILITY: LevelMeasure(
                0.5 + np.array([-lead, lead]) / 2,
                np.diff(ridits[::-1]),
                LOGISTIC_SD * (1 - np.sum(overall**3)) / 6,
            ),
            DIFFERENCE: LevelMeasure(
                1 + means,
                np.ones_like(above),
                float(np.sqrt(max(overall @ positions**2 - sizes @ means**2, 0))),
            ),
        }

    def of_arms(self, scale: Scale) -> OutcomeType:
        return Continuous(self.column, None, self.limits) if scale is DIFFERENCE else Binary()

    def widest(self, scale: Scale) -> float:
        return 0.5 if scale is WIN_PROBABILITY else super().widest(scale)

    def continuity_correction(
        self, means: Floats, variances: Floats, plain: Floats, inverse_sizes: Floats, scale: Scale
    ) -> tuple[Floats, Floats]:
        if scale is ODDS_RATIO:
            plain = means.round(5)
            return Binary().continuity_correction(means, variances, plain, inverse_sizes, scale)
        return means, np.maximum(variances, inverse_sizes**2 / 16)

    def failures(self, better: str | None) -> dict[str, float]:
        if better is None:
            return {"all at the lowest level": 0, "all at the highest level": 1}
        return Binary().failures(better)

    def pool(self, trials: TrialArms, scale: Scale, rule: PoolingRule) -> Linearised:
        if scale is ODDS_RATIO:
            return Binary().pool(trials, scale, rule)

        def floored(theta: Floats, v: Floats, c: Floats, df: Floats, sds: Floats) -> Any:
            """Where the arms do not overlap, a fraction of one patient supplies the spread."""
            return rule(theta, np.maximum(v, c**2 / 32), c, df, sds)

        return super().pool(trials, scale, floored)

    # Predicting

    category_sd = 2.5

    @property
    def shape_terms(self) -> tuple[str, ...]:
        return cumulative.width_terms(len(self.names))

    def _cumulative(self, arm: Block, extra: float = 0) -> cumulative.CumulativeLikelihood:
        """Completed outcomes come as shares of the levels."""
        shares = arm.y if arm.y.ndim == 2 else np.eye(len(self.names))[arm.y.astype(int)]
        return cumulative.CumulativeLikelihood(arm.z, shares + extra / len(self.names))

    def likelihoods(self, blocks: Blocks, gram: Floats, withheld: Bools, rough: bool) -> Nested:
        arms = list(map(self._cumulative, blocks))
        counts = np.sum([arm.shares.sum(axis=0) for arm in arms], axis=0)
        intercept, widths = cumulative.without_covariates(counts)
        start = np.r_[intercept, 0 * blocks[0].z[0, 1:], widths]
        return ridge_likelihoods(arms, gram, withheld, start, rough=rough)

    def derivatives(self, arm: Block, coefficients: Floats, extra: float) -> Pair:
        """The one further patient is spread evenly over the levels."""
        return self._cumulative(arm, extra).derivatives(coefficients)

    def residuals(self, arm: Block, coefficients: Floats) -> Pair:
        return self._cumulative(arm).residuals(coefficients)

    def under(self, shapes: Floats) -> OutcomeType:
        return replace(self, widths=tuple(shapes))

    @property
    def _cuts(self) -> Floats:
        return np.array([cumulative.cut_points(own)[0] for own in self.widths])

    def expected(self, eta: Floats) -> Floats:
        counted = np.array(self.counted_as or range(self._cuts.shape[-1] + 1))
        return np.asarray(1 + counted[0] + expit(eta[..., None] + self._cuts) @ np.diff(counted))

    def counting(self, levels: Sequence[int] | None) -> OutcomeType:
        return replace(self, counted_as=tuple(levels or ()))

    def shape_slopes(self, eta: Floats) -> Floats:
        weights = BINOMIAL.variance(expit(eta[..., None] + self._cuts))
        weights /= weights.sum(axis=-1, keepdims=True) + 1e-300
        slopes = np.array([cumulative.cut_points(own)[1] for own in self.widths])
        return (weights.swapaxes(0, 1) @ slopes).swapaxes(0, 1)

    def ranked(self, eta: Floats) -> Pair:
        """The mean level's log odds between the ends, since arms' cut points may differ."""
        above, below = (expit(side * (eta[..., None] + self._cuts)) for side in (1, -1))
        up, down = above.sum(axis=-1) + 1e-300, below.sum(axis=-1) + 1e-300
        return np.log(up) - np.log(down), (above * below).sum(axis=-1) * (1 / up + 1 / down)

    def further_predictions(self, eta: Floats) -> dict[str, Floats]:
        chances = cumulative.chances(eta[..., None] + self._cuts)[0]
        return {f"probability={name}": chances[..., k] for k, name in enumerate(self.names)}

    def observed(self, y: Floats, exposure: Floats | None) -> Pair:
        return y + 1, np.ones(len(y))

    def effect_limits(self, eta: Pair, v: Pair, covariance: Floats, z: float) -> Floats:
        return risk_difference_limits(eta, v, covariance, z, list(map(over_cuts, self._cuts)))

    def script_constants(self, z: float) -> dict[str, float]:
        return script_constants(z) | {
            "narrowest": cumulative.NARROWEST,
            "widest": cumulative.WIDEST,
        }

    def regression_methods(self) -> list[str]:
        return [
            "It modelled the log odds of lying above each cut point between the levels. A "
            "covariate had one odds ratio for all cut points. A treatment could also change the "
            "distances between them, and so have an odds ratio of its own at each."
        ]

    # Wording

    @property
    def described(self) -> str:
        span = f"from {self.names[0]} up to {self.names[-1]}"
        return f"{self._heading}, in {len(self.names)} levels {span}."

    def plainly(self, scale: Scale) -> Plain:
        if scale is not WIN_PROBABILITY:
            subject = f"the odds of a higher level of {self.name_in_text}"
            meaning = (
                "1 means no difference, and above 1 the treatment gives higher levels. It "
                "overstates the change in the chance of a higher level"
            )
            return Plain(scale, subject, meaning, "are")
        # The two arms' chances are p and 1 − p, which differ by twice p's distance from a half.
        return Plain(
            scale,
            f"the chance of a higher level of {self.name_in_text} than a patient in the other arm",
            "the chance that a treated patient is at a higher level than a control, with ties "
            "counting half, so 0.5 is no effect",
            unit=POINTS,
            factor=200,
        )

    def measure_on(self, scale: Scale) -> str:
        return "mean level" if scale is DIFFERENCE else self.words.measure

    def reading(self, scale: Scale) -> str:
        meaning = "An odds ratio above 1 means higher levels with the treatment."
        if scale is WIN_PROBABILITY:
            meaning = (
                "The win probability is the chance that a treated patient is at a higher level "
                "than a control, with ties counting half, so 0.5 is no effect."
            )
        return f"The levels run from '{self.names[0]}' up to '{self.names[-1]}'. {meaning}"

    def contrast_methods(
        self, scale: Scale, pooled: Callable[[], str] | None, per_trial: bool
    ) -> list[str]:
        if scale is WIN_PROBABILITY:
            return [
                "A trial's win probability came from its arms' two distributions, by the delta "
                "method."
            ]
        words = [
            "A trial's odds ratio was the one that a proportional-odds model would fit to its "
            "arms' two distributions. Its variance, by the delta method, does not assume that the "
            "odds are proportional; if they are not, it is an average over the thresholds."
        ]
        if pooled:
            words.append(
                "Each trial was pooled as two risks with its odds ratio, under common weights "
                f"{pooled()}."
            )
        return words

    def prior_methods(self, prior: float, scale: Scale) -> str:
        words = Binary().prior_methods(prior, ODDS_RATIO)
        return words if scale is ODDS_RATIO else f"{words}, converted to the win probability"
