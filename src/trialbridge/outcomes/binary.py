"""An event that happens or does not, analysed by its risk."""

from collections.abc import Callable, Sequence

import numpy as np

from trialbridge.core import (
    Bools,
    FitError,
    Floats,
    InputError,
    Ints,
    listing,
    significant,
    stream,
    suggest,
)
from trialbridge.learners.glm import BINOMIAL
from trialbridge.learners.likelihood import Blocks, Nested
from trialbridge.learners.logistic_likelihood import logistic_likelihoods
from trialbridge.outcomes.as_risks import contrast_source, pool_risks
from trialbridge.outcomes.base import Linearised, OutcomeType, Pair, PoolingRule, Spread
from trialbridge.outcomes.measures import (
    RowMeasure,
    c_for_benefit,
    concordance,
    logistic_calibration,
    ranked,
)
from trialbridge.outcomes.plain import Plain, of_risks
from trialbridge.outcomes.reading import (
    OutcomeColumn,
    PrintedArms,
    PrintedResults,
    Response,
    too_precise,
)
from trialbridge.outcomes.risk_limits import risk_difference_limits, script_constants
from trialbridge.outcomes.wording import Words
from trialbridge.pooling import risks
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.scales import DIFFERENCE, ODDS_RATIO, RATIO, Scale

LOGISTIC_SD = np.pi / np.sqrt(3)


class Binary(OutcomeType):
    name = "binary"
    family = BINOMIAL
    words = Words(
        measure="risk",
        expected="the risk that {subject} is {event}",
        axis="risk",
        preposition="of",
        regression="logistic",
        linear_predictor="log odds",
        prior_unit="on the log odds scale",
        predicted="Probability that {outcome} is {event}",
        effect_unit=" percentage points",
        patient_interval="for this patient's probability",
        shifted="odds of the event",
    )
    scales = {DIFFERENCE: "risk difference", RATIO: "risk ratio", ODDS_RATIO: "odds ratio"}
    model_scale = ODDS_RATIO
    effect_prior = 0.3 / LOGISTIC_SD
    is_number = False
    has_risks = True
    pools_constant_arms = True
    bart_link = "probit"
    category_sd = 2.5
    loss = "brier"
    discrimination = "auc", "auc"
    calibration_line = False
    printed = "events"
    if_not_printed = "If the outcome is a measurement, remove the option event."

    def read(self, column: OutcomeColumn) -> Response:
        others = column.values(other_than=self.event)
        return Response(column.indicator(str(self.event)), non_event=next(iter(others), None))

    def check(self, column: OutcomeColumn, observed: Sequence[Floats], partial: bool) -> None:
        """Anything but the event counts as no event, so only one other value may occur."""
        name, event = self.column, str(self.event)
        values, others = column.values(), column.values(other_than=event)
        if len(others) == len(values) > (1 if partial else 0):
            hint = suggest(event, values)
            raise InputError(f"The event '{event}' never occurs in '{name}'. {hint}")
        if len(others) > 1:
            raise InputError(
                f"'{name}' must have two values when event is given, but has {listing(values, 6)}. "
                "Recode them into two, list some under missing, or remove event."
            )
        if values and not others and not partial:
            raise InputError(f"Every '{name}' is the event '{event}', so none can be compared.")

    def reads(self, column: str) -> bool:
        return column == "events"

    def published(self, arms: PrintedArms, n: Ints) -> PrintedResults:
        return PrintedResults(arms.events() / n, np.full(len(n), np.nan))

    def impossible(self, scale: Scale, estimate: float, se: float, n: tuple[int, int]) -> str:
        if scale is DIFFERENCE and (abs(estimate) > 1 or se > 2 * np.sqrt(1 / n[0] + 1 / n[1])):
            return "but a difference of risks and its se are shares: write 12 points as 0.12."
        # Risks of a half give the least variance of a log odds ratio.
        if scale is ODDS_RATIO:
            return too_precise(se, 4, n, "log odds ratio", "n, the scale and the se")
        return ""

    def cells(self, y: Floats) -> dict[str, Bools]:
        return {"the event": y == 1, "no event": y == 0}

    def fewer_events(self, n: float, mean: float) -> float:
        return n * max(min(mean, 1 - mean), 0)

    @property
    def limits(self) -> tuple[float, float]:
        return 0.0, 1.0

    def link_sd(self, sd: float) -> float:
        return LOGISTIC_SD

    def likelihoods(self, blocks: Blocks, gram: Floats, withheld: Bools, rough: bool) -> Nested:
        return logistic_likelihoods(blocks, gram, withheld, tolerance=0.02 if rough else 1e-5)

    def continuity_correction(
        self, means: Floats, variances: Floats, plain: Floats, inverse_sizes: Floats, scale: Scale
    ) -> tuple[Floats, Floats]:
        """Where an arm has no events or only events, each gains half of one and half of none."""
        if not np.isin(plain, (0, 1)).any():
            return means, variances
        if scale.is_ratio and plain[0] == plain[1]:
            raise FitError("with no events, or only events, a trial says nothing of a ratio")
        sizes = 1 / inverse_sizes + 1
        corrected = (means / inverse_sizes + 0.5) / sizes
        variances = np.maximum(corrected * (1 - corrected) / sizes, variances)
        return corrected if scale.is_ratio else means, variances

    def pool(self, trials: TrialArms, scale: Scale, rule: PoolingRule) -> Linearised:
        def sd_at(pooled: Floats) -> float:
            return float(LOGISTIC_SD * scale.slope(pooled) @ BINOMIAL.variance(pooled) / 2)

        return pool_risks(trials, scale, rule, sd_at)

    def risk_under(self, baseline: float, ratios: Floats) -> Floats:
        return baseline * ratios / (1 - baseline + baseline * ratios)

    def failures(self, better: str | None) -> dict[str, float]:
        if better is None:
            return {"all without the event": 0, "all with the event": 1}
        return {"failure": float(better == "lower")}

    def arm_spread(self, trials: TrialArms, arm: int, weights: Floats, corrected: bool) -> Spread:
        both = trials.values[:, :2], trials.inverse_sizes[:, :2]
        off_zero, added = risks.with_half_events(*both, weights, risks.FEW_EVENTS)
        centre = np.array(weights @ off_zero[:, arm])
        v = trials.variances[:, arm] + (added[:, arm] if corrected else 0)
        return (
            centre,
            np.maximum(v, 1e-20),
            np.full(len(v), LOGISTIC_SD * BINOMIAL.variance(centre)),
        )

    def effect_limits(self, eta: Pair, v: Pair, covariance: Floats, z: float) -> Floats:
        return risk_difference_limits(eta, v, covariance, z)

    def script_constants(self, z: float) -> dict[str, float]:
        return script_constants(z)

    def draw(self, eta: Floats, rng: np.random.Generator, noise: Callable[[], Floats]) -> Floats:
        return (rng.random(len(eta)) < self.expected(eta)).astype(float)

    def row_measures(self, eta: Floats, y: Floats) -> dict[str, RowMeasure]:
        if (auc := concordance(eta, y)) is None:
            return {}
        return {"auc": auc} | logistic_calibration(*ranked(eta), y, np.ones(len(y)))

    def benefit_measures(
        self, effect: Floats, y: Floats, arms: tuple[Ints, Ints], key: tuple[int, str]
    ) -> dict[str, RowMeasure]:
        c = c_for_benefit(effect, y, arms, stream(*key, "pairs"))
        return {} if c is None else {"c_for_benefit": c}

    @property
    def described(self) -> str:
        return f"{self.naming.event_heading(self.column, self.event)}."

    def plainly(self, scale: Scale) -> Plain:
        return of_risks(scale, self.name_in_text)

    def contrast_methods(
        self, scale: Scale, pooled: Callable[[], str] | None, per_trial: bool
    ) -> list[str]:
        return [
            contrast_source(self, scale, pooled),
            "A trial with no events, or only events, in an arm gained half of each in both."
            if per_trial
            else f"Where an arm had under {risks.FEW_EVENTS} effective events or non-events in "
            "all, the two arms shared a continuity correction of at most one.",
        ]

    def prior_methods(self, prior: float, scale: Scale) -> str:
        words = f"{significant(prior * LOGISTIC_SD)} on the log odds ratio"
        if scale == ODDS_RATIO:
            return words
        return f"{words}, converted to the {self.pooling_scale(scale)} at the pooled risks"
