"""The time to an event, which censoring may hide, analysed up to a horizon."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from scipy.special import entr

from trialbridge.core import (
    Bools,
    FitError,
    Floats,
    InputError,
    Ints,
    listing,
    significant,
    suggest,
)
from trialbridge.learners.glm import POISSON
from trialbridge.learners.likelihood import Block, Blocks, Nested
from trialbridge.learners.survival import measures
from trialbridge.learners.survival.fitted_times import averaged_times, spread_visits
from trialbridge.learners.survival.follow_up import INTERVALS, FollowUp
from trialbridge.learners.survival.measures import Curves, Measure
from trialbridge.learners.survival.product_limit import ProductLimit
from trialbridge.learners.survival.smooth_hazards import (
    TIME_TERMS,
    HazardLikelihood,
    hazard_likelihoods,
)
from trialbridge.outcomes.as_risks import pool_in_units, pool_rates, pool_risks
from trialbridge.outcomes.base import Linearised, OutcomeType, Pair, PoolingRule
from trialbridge.outcomes.binary import Binary
from trialbridge.outcomes.continuous import Continuous
from trialbridge.outcomes.plain import Plain, compared, of_risks
from trialbridge.outcomes.reading import OutcomeColumn, Response, too_precise
from trialbridge.outcomes.risk_limits import risk_difference_limits, script_constants
from trialbridge.outcomes.wording import Words
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.scales import DIFFERENCE, HAZARD_RATIO, RATIO, RMST_DIFFERENCE, Scale

GUMBEL_SD = np.pi / np.sqrt(6)
"""That of a log cumulative hazard at the event."""


@dataclass(frozen=True)
class TimeToEvent(OutcomeType):
    """A response's `y` is 1 for an event by the horizon, and its `exposure` the recorded time."""

    time: str = "time"
    horizon: float = inf
    censored: tuple[str, ...] = ()

    name = "time_to_event"
    family = POISSON
    words = Words(
        measure="risk",
        expected="the risk that {subject} is {event}",
        axis="risk",
        preposition="of",
        regression="proportional hazards",
        linear_predictor="log hazard",
        prior_unit="on the log hazard scale",
        predicted="Risk of the event ({outcome} = {event})",
        effect_unit=" percentage points",
        patient_interval="for this patient's risk",
        observed="share with an event by the horizon",
        sampled="mean survival",
        network_regression="hazard",  # Its effects change with time.
        added="Half an event was",
        averaged="patients and times by their expected events",
    )
    scales = {
        HAZARD_RATIO: "hazard ratio",
        RMST_DIFFERENCE: "difference in restricted mean survival time",
        DIFFERENCE: "risk difference",
        RATIO: "risk ratio",
    }
    model_scale = HAZARD_RATIO
    effect_prior = 0.3 / GUMBEL_SD
    is_number = False
    has_risks = True
    by_scale = True
    pools_constant_arms = True
    in_time = (RMST_DIFFERENCE,)

    # Reading, and disclosure control

    printed = "curves"
    if_not_printed = "Counts of events, medians and other ratios depend on each trial's follow-up."

    def read(self, column: OutcomeColumn) -> Response:
        status, time = column.indicator(str(self.event)), column.times(str(self.time))
        time = np.where(np.isnan(status), np.nan, time)
        y = np.where(np.isnan(time), np.nan, status * (self._in_intervals(time) <= INTERVALS))
        others = [] if self.censored else column.values(other_than=self.event)
        return Response(y, time, next(iter(others), None), status)

    def check(self, column: OutcomeColumn, observed: Sequence[Floats], partial: bool) -> None:
        """Beside the event, only one status may occur, or those that `censored` lists."""
        name, event = self.column, str(self.event)
        values, others = column.values(), column.values(other_than=event)
        stray = set(others).intersection(*map(column.values, self.censored))
        unexplained = bool(stray if self.censored else others[1:])
        # A site's trial may have had no event.
        if values and others == values and (unexplained or not partial):
            hint = suggest(event, values)
            raise InputError(f"The event '{event}' never occurs in '{name}'. {hint}")
        if unexplained:
            unlisted = f", and censored lacks {listing(sorted(stray), 6)}" if self.censored else ""
            raise InputError(
                f"'{name}' has {listing(others, 6)} beside the event '{event}'{unlisted}. List "
                "those that mean censoring under censored, and any unknown status under missing. "
                "Competing risks are not supported; recode one as the event for a composite."
            )

    @property
    def printed_scales(self) -> list[Scale]:
        return [HAZARD_RATIO]

    def impossible(self, scale: Scale, estimate: float, se: float, n: tuple[int, int]) -> str:
        # The variance is least if everybody has the event.
        return too_precise(se, 1, n, "log hazard ratio", "n, and that the se is the logarithm's")

    def cells(self, y: Floats) -> dict[str, Bools]:
        return {"the event": y == 1}

    def fewer_events(self, n: float, mean: float) -> float:
        return n * max(mean, 0)

    # Fitting

    def _in_intervals(self, time: Floats) -> Floats:
        """Rounded, so that a change of units cannot move a time across an interval's edge."""
        return np.round(time / self.horizon * INTERVALS, 9)

    @property
    def grid(self) -> Floats:
        return np.append(0, np.arange(1, INTERVALS + 1) * self.horizon / INTERVALS)

    def follow_up(self, y: Floats, exposure: Floats | None) -> FollowUp:
        assert exposure is not None
        return FollowUp(np.minimum(self._in_intervals(exposure), INTERVALS), y)

    @property
    def limits(self) -> tuple[float, float]:
        return 0.0, 1.0

    def link_sd(self, sd: float) -> float:
        return GUMBEL_SD

    def likelihoods(self, blocks: Blocks, gram: Floats, withheld: Bools, rough: bool) -> Nested:
        return hazard_likelihoods(list(map(self._hazards, blocks)), gram, withheld, rough=rough)

    def _hazards(self, arm: Block) -> HazardLikelihood:
        return HazardLikelihood(arm.z, self.follow_up(arm.y, arm.exposure), arm.weights)

    # Pooling arms' means

    def measures(self, curves: Curves) -> dict[Scale, Measure]:
        by_horizon = measures.risk(curves)
        return {
            HAZARD_RATIO: measures.hazards(curves),
            RMST_DIFFERENCE: measures.restricted_mean(curves, self.horizon / INTERVALS),
            DIFFERENCE: by_horizon,
            RATIO: by_horizon,
        }

    def measure_sd(self, curves: Curves, scale: Scale) -> float:
        in_time = curves.per_log_hazard * self.horizon / INTERVALS
        return GUMBEL_SD * (in_time if scale is RMST_DIFFERENCE else 1)

    def on_own_times(self, fit: ProductLimit) -> dict[Scale, Pair]:
        (log_ratio, influence), arm = fit.cox(), fit.times.arm
        sizes = np.bincount(arm, fit.weights).astype(float)
        shares = measures.event_shares(log_ratio, float(fit.deaths.sum()), sizes)
        (areas, on_areas), width, risks = (
            fit.restricted_means(),
            self.horizon / INTERVALS,
            fit.risks(),
        )
        return {
            HAZARD_RATIO: (shares, influence * (shares * [-1, 1])[arm]),
            RMST_DIFFERENCE: (width * areas, width * on_areas),
            DIFFERENCE: risks,
            RATIO: risks,
        }

    def of_arms(self, scale: Scale) -> OutcomeType:
        if scale is RMST_DIFFERENCE:
            return Continuous(self.time, None, (0.0, self.horizon))
        return Binary(self.column, self.event)

    def continuity_correction(
        self, means: Floats, variances: Floats, plain: Floats, inverse_sizes: Floats, scale: Scale
    ) -> tuple[Floats, Floats]:
        if scale is RMST_DIFFERENCE:
            if not plain.any():
                raise FitError("with no events, its restricted means have no variance")
            return means, variances
        # That everyone has the event leaves a hazard finite.
        plain = np.minimum(plain, 0.5) if scale is HAZARD_RATIO else means
        return Binary().continuity_correction(means, variances, plain, inverse_sizes, scale)

    def risk_under(self, baseline: float, ratios: Floats) -> Floats:
        return 1 - (1 - baseline) ** ratios

    def pool(self, trials: TrialArms, scale: Scale, rule: PoolingRule) -> Linearised:
        """Each measure is pooled as a risk, so that arms without events stay in."""
        if scale is HAZARD_RATIO:
            return pool_rates(trials, scale, rule, GUMBEL_SD)
        if scale is not RMST_DIFFERENCE:

            def sd_at(risks: Floats) -> float:
                return float(GUMBEL_SD * scale.slope(risks) @ entr(1 - risks.clip(0, 1)) / 2)

            return pool_risks(trials, scale, rule, sd_at)
        unit, sizes = self.horizon, 1 / trials.inverse_sizes[:, 2]
        sd = max(float(np.average(trials.outcome_sds, weights=sizes)), unit / sizes.sum())
        return pool_in_units(trials.over(unit), unit, rule, lambda _: sd)

    # Predicting

    category_sd = 2.5
    loss = "brier"
    discrimination = "concordance", "concordance"
    calibration_line = False

    @property
    def shape_terms(self) -> tuple[str, ...]:
        return TIME_TERMS

    def residuals(self, arm: Block, coefficients: Floats) -> Pair:
        return self._hazards(arm).residuals(coefficients)

    def protected_exposure(self, y: Floats, exposure: Floats, arm: Ints, min_cell: int) -> Floats:
        known, protected = ~np.isnan(y), exposure.copy()
        spread = spread_visits(self.follow_up(y[known], exposure[known]), arm[known], min_cell)
        times = averaged_times(spread, arm[known], min_cell)
        protected[known] = times * self.horizon / INTERVALS
        return protected

    def derivatives(self, arm: Block, coefficients: Floats, extra: float) -> Pair:
        """The half event is spread over the time at risk. A hazard needs no half non-event."""
        hazards = self._hazards(arm)
        score, information = hazards.derivatives(coefficients)
        return score + extra * len(arm.y) / 2 * hazards.mean_design, information

    def expected(self, eta: Floats) -> Floats:
        """The risk by some time, from the log of the cumulative hazard then."""
        return -np.expm1(-self.family.mean(eta))

    def effect_limits(self, eta: Pair, v: Pair, covariance: Floats, z: float) -> Floats:
        def slope(eta: Floats) -> Floats:
            return np.exp(eta - self.family.mean(eta))

        return risk_difference_limits(eta, v, covariance, z, [(self.expected, slope)] * 2)

    def script_constants(self, z: float) -> dict[str, float]:
        return script_constants(z)

    # Wording

    @property
    def described(self) -> str:
        event = self.naming.event_heading(self.column, self.event)
        return f"{event}, and how soon it occurs, up to {self.naming.time(self.horizon)}."

    def plainly(self, scale: Scale) -> Plain:
        event, period = self.name_in_text, self.period(scale)
        unit = self.naming.duration_unit
        if scale is HAZARD_RATIO:
            speed = f"how fast {event} occurs, not in how many patients. 1 means no difference"
            return Plain(scale, f"the rate of {event}", speed, of_events=True)
        if scale is RMST_DIFFERENCE:
            subject = f"the average time without {event}{period}"
            definition = compared(scale, "the average event-free time")
            unit = f" {unit}" if unit else ""
            return Plain(scale, subject, definition, unit=unit, ways=("shorter", "longer"))
        return of_risks(scale, event, period)

    def measure_on(self, scale: Scale) -> str:
        named = {HAZARD_RATIO: "hazard", RMST_DIFFERENCE: "restricted mean survival time"}
        return named.get(scale, self.words.measure)

    def period(self, scale: Scale) -> str:
        word = "by" if scale in (DIFFERENCE, RATIO) else "up to"
        return f" {word} {self.naming.time(self.horizon)}"

    def contrast_methods(
        self, scale: Scale, pooled: Callable[[], str] | None, per_trial: bool
    ) -> list[str]:
        sentences = [
            "The hazard ratio is marginal: what Cox's model would give had a trial, with its own "
            "follow-up, enrolled the patients whom the curves describe. A risk is one less the "
            "curve at the horizon, and a restricted mean the area under the curve up to it."
        ]
        if pooled:
            sentences.append(
                f"On each scale, the arms were pooled with common weights {pooled()} and then "
                "contrasted by the delta method, with ratios on the log scale. For the hazard "
                "ratio, an arm's value was its events a patient, shared out in that ratio."
            )
        if per_trial:
            return [*sentences, "A trial with no events in an arm gained half an event in both."]
        return [*sentences, Binary().contrast_methods(RATIO, None, per_trial)[-1]]

    def prior_methods(self, prior: float, scale: Scale) -> str:
        words = f"{significant(prior * GUMBEL_SD)} on the log hazard ratio"
        if scale is HAZARD_RATIO:
            return words
        return f"{words}, converted to the {self.pooling_scale(scale)}"
