"""A number of events, analysed by its rate over each patient's time at risk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from trialbridge.core import Bools, FitError, Floats, InputError, Ints, significant
from trialbridge.learners.by_arm.rates import RateLikelihood
from trialbridge.learners.by_arm.ridge import ridge_likelihoods
from trialbridge.learners.glm import QUASI_POISSON
from trialbridge.learners.likelihood import Block, Blocks, Nested
from trialbridge.outcomes.as_risks import contrast_source, pool_rates
from trialbridge.outcomes.base import Linearised, OutcomeType, Pair, PoolingRule, Spread
from trialbridge.outcomes.plain import Plain, compared
from trialbridge.outcomes.reading import OutcomeColumn, PrintedArms, PrintedResults, Response
from trialbridge.outcomes.risk_limits import risk_difference_limits, script_constants
from trialbridge.outcomes.wording import Words
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.risks import FEW_EVENTS
from trialbridge.pooling.scales import DIFFERENCE, RATIO, Scale


@dataclass(frozen=True)
class Count(OutcomeType):
    """A response's `y` is the count. Its `exposure` is positive wherever `y` is known."""

    exposure: str | None = None
    """Without this column, everyone's is 1."""

    name = "count"
    family = QUASI_POISSON
    words = Words(
        measure="rate",
        expected="the rate of {subject}",
        axis="rate",
        preposition="of",
        regression="quasi-Poisson",
        linear_predictor="log rate",
        prior_unit="on the log rate scale",
        predicted="Expected rate of {outcome}",
        effect_unit="",
        shifted="rate",
        patient_interval="for the mean rate of patients like this one, not for one patient's count",
        added="Half an event was",
        averaged="patients by their information, which rises with their expected events",
    )
    scales = {RATIO: "rate ratio", DIFFERENCE: "rate difference"}
    model_scale = RATIO
    effect_prior = 0.3
    per_exposure = True
    pools_constant_arms = True

    # Reading, and disclosure control

    printed = "events and, with the option exposure, each arm's total exposure"
    if_not_printed = "A rate alone does not tell how many events it rests on."

    def read(self, column: OutcomeColumn) -> Response:
        y = column.counts()
        exposure = column.times(self.exposure) if self.exposure else np.ones(len(y))
        column.refuse(
            (exposure == 0) & (y > 0),
            f"has events where '{self.exposure}' is zero",
            "Events need time at risk. Correct it, as by counting the first day, or empty it.",
        )
        known = ~np.isnan(y) & (exposure > 0)
        unexposed = int(np.count_nonzero(~np.isnan(y) & ~known))
        y, exposure = np.where(known, [y, exposure], np.nan)
        return Response(y, exposure, unexposed=unexposed)

    def check(self, column: OutcomeColumn, observed: Sequence[Floats], partial: bool) -> None:
        known = [y for y in observed if len(y)]
        if known and not partial and not any(y.any() for y in known):
            raise InputError(f"Every '{self.column}' is 0, so there are no rates to compare.")

    def reads(self, column: str) -> bool:
        return column == "events"

    def published(self, arms: PrintedArms, n: Ints) -> PrintedResults:
        events, exposure = arms.counts_and_exposures()
        return PrintedResults(events / exposure, np.full(len(n), np.nan), exposure=exposure)

    def cells(self, y: Floats) -> dict[str, Bools]:
        """If nobody has two events, their total also tells how many patients had none."""
        return {"any event": y > 0} | ({} if (y > 1).any() else {"no event": y == 0})

    def fewer_events(self, n: float, mean: float) -> float:
        """Here `n` is an exposure, and `mean` a rate."""
        return n * max(mean, 0)

    # Fitting

    @property
    def limits(self) -> tuple[float, float]:
        return 0.0, inf

    def units(self, mean: float, sd: float) -> tuple[float, float]:
        """Of rates, so that the unit of exposure changes no fit."""
        return 0.0, mean or 1.0

    def fitting_unit(self, mean: float, sd: float) -> float:
        return max(sd**2 / mean, mean / 100) if mean > 0 else 1.0

    def link_sd(self, sd: float) -> float:
        return 1.0

    def per_link(self, mean: float, sd: float) -> float:
        return mean or 1.0

    # Pooling arms' means

    def continuity_correction(
        self, means: Floats, variances: Floats, plain: Floats, inverse_sizes: Floats, scale: Scale
    ) -> tuple[Floats, Floats]:
        """Where an arm has no events, each gains half of one."""
        if plain.all():
            return means, variances
        if scale.is_ratio and not plain.any():
            raise FitError("with no events, a trial says nothing of a ratio")
        corrected = means + 0.5 * inverse_sizes
        variances = np.maximum(corrected * inverse_sizes, variances)
        return corrected if scale.is_ratio else means, variances

    def pool(self, trials: TrialArms, scale: Scale, rule: PoolingRule) -> Linearised:
        return pool_rates(trials, scale, rule, 1.0)

    def arm_spread(self, trials: TrialArms, arm: int, weights: Floats, corrected: bool) -> Spread:
        """An arm is taken to have had at least half an event."""
        rates, v, c, _ = trials.part(arm)
        centre = np.array(max(weights @ rates, weights**2 @ c / 2))
        return centre, np.maximum(v, centre * c / 4), np.full(len(v), centre)

    # Predicting

    category_sd = 2.5

    def regression_units(self, mean: float, sd: float) -> tuple[float, float]:
        return 0.0, 1.0

    def likelihoods(self, blocks: Blocks, gram: Floats, withheld: Bools, rough: bool) -> Nested:
        """They are fitted about the study's own rate, so the unit of exposure changes nothing."""
        events = sum(arm.y.sum() for arm in blocks) + 0.5
        rate = events / sum(np.asarray(arm.exposure).sum() for arm in blocks)
        arms = [RateLikelihood(arm.z, arm.y, rate * np.asarray(arm.exposure)) for arm in blocks]
        full, main = (
            replace(one, estimate=one.estimate + np.log(rate) * (one.columns == 0))
            for one in ridge_likelihoods(arms, gram, withheld, 0 * blocks[0].z[0], rough=rough)
        )
        return full, main

    def derivatives(self, arm: Block, coefficients: Floats, extra: float) -> Pair:
        """A rate needs no half non-event."""
        rates = RateLikelihood(arm.z, arm.y + extra / 2, np.asarray(arm.exposure))
        return rates.derivatives(coefficients)

    def residuals(self, arm: Block, coefficients: Floats) -> Pair:
        return RateLikelihood(arm.z, arm.y, np.asarray(arm.exposure)).residuals(coefficients)

    def observed(self, y: Floats, exposure: Floats | None) -> Pair:
        assert exposure is not None
        return y / exposure, exposure / exposure.mean()

    def effect_limits(self, eta: Pair, v: Pair, covariance: Floats, z: float) -> Floats:
        return risk_difference_limits(eta, v, covariance, z, [(self.expected, self.expected)] * 2)

    def script_constants(self, z: float) -> dict[str, float]:
        return script_constants(z)

    @property
    def per(self) -> str:
        if not self.exposure:
            return " per patient"
        if unit := self.naming.one_duration:
            return f" per {unit}"
        return f" per unit of {self.naming.duration or repr(self.exposure)}"

    def regression_methods(self) -> list[str]:
        offset = f"The log of '{self.exposure}' was its offset. " if self.exposure else ""
        return [
            f"{offset}Its covariance was a sandwich in which a count with mean μ had the variance "
            "μ + kμ², for a k that was estimated by moments and, in any later step, drawn towards "
            "that of all the studies."
        ]

    # Wording

    def period(self, scale: Scale) -> str:
        return "" if scale.is_ratio else self.per

    def reading(self, scale: Scale) -> str:
        return f"A rate is the count {self._counted}{self.per}."

    @property
    def _counted(self) -> str:
        return f"of {self.naming.label}" if self.naming.label else f"'{self.column}'"

    @property
    def described(self) -> str:
        return f"The count {self._counted}, as a rate{self.per}."

    def plainly(self, scale: Scale) -> Plain:
        subject = f"the rate of {self.name_in_text}"
        return Plain(scale, subject, compared(scale, "the rate"), unit=self.per)

    def contrast_methods(
        self, scale: Scale, pooled: Callable[[], str] | None, per_trial: bool
    ) -> list[str]:
        return [
            contrast_source(self, scale, pooled),
            "A trial with no events in an arm gained half of one in both."
            if per_trial
            else f"Where an arm had under {FEW_EVENTS} effective events in all, the two arms "
            "shared a continuity correction of at most one.",
        ]

    def prior_methods(self, prior: float, scale: Scale) -> str:
        words = f"{significant(prior)} on the log rate ratio"
        return (
            words if scale.is_ratio else f"{words}, converted to a difference at the pooled rates"
        )
