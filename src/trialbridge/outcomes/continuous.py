"""A measurement, analysed by its mean."""

from collections.abc import Sequence

import numpy as np

from trialbridge.core import Bools, Floats, InputError, Ints, listing, two_valued
from trialbridge.learners.glm import GAUSSIAN
from trialbridge.learners.likelihood import FEWEST_DF, Blocks, Nested, least_squares
from trialbridge.outcomes.base import OutcomeType, Pair
from trialbridge.outcomes.reading import OutcomeColumn, PrintedArms, PrintedResults, Response
from trialbridge.outcomes.wording import Words
from trialbridge.pooling.scales import DIFFERENCE

_NAME_THE_EVENT = "Name the one that counts as the event with the option event."


class Continuous(OutcomeType):
    name = "continuous"
    family = GAUSSIAN
    words = Words(
        measure="mean",
        expected="{subject}",
        axis="{outcome}",
        preposition="in",
        regression="linear",
        linear_predictor="outcome",
        prior_unit="in SDs of the outcome",
        predicted="Predicted {outcome}",
        effect_unit="",
        patient_interval="where this one patient's outcome is likely to fall",
    )
    scales = {DIFFERENCE: "mean difference"}
    model_scale = DIFFERENCE
    effect_prior = 0.25
    exact_quadratic = True
    fewest_df = FEWEST_DF
    printed = "mean and sd"
    if_not_printed = (
        "If the outcome is an event, give the option event; if it is a count, outcome_type; and if "
        "it has levels, outcome_levels."
    )

    def read(self, column: OutcomeColumn) -> Response:
        return Response(column.numbers(if_two_labels=_NAME_THE_EVENT))

    def check(self, column: OutcomeColumn, observed: Sequence[Floats], partial: bool) -> None:
        if not observed or not all(map(two_valued, observed)):
            return
        values = [f"{value:.15g}" for value in np.unique(np.concatenate(observed))]
        if len(values) == 1 and not partial:
            raise InputError(
                f"Every '{self.column}' is {values[0]}, so there is nothing to compare."
            )
        if len(values) in (2, 3):
            raise InputError(
                f"'{self.column}' has only two values in a study: {listing(values)}. "
                + _NAME_THE_EVENT
            )

    def reads(self, column: str) -> bool:
        return column.startswith("mean")

    def published(self, arms: PrintedArms, n: Ints) -> PrintedResults:
        means, sds = arms.means_and_sds()
        return PrintedResults(means, sds / np.sqrt(n))

    def units(self, mean: float, sd: float) -> tuple[float, float]:
        return mean, sd

    def link_sd(self, sd: float) -> float:
        return sd

    def likelihoods(self, blocks: Blocks, gram: Floats, withheld: Bools, rough: bool) -> Nested:
        return least_squares(blocks, gram, withheld)

    def effect_limits(self, eta: Pair, v: Pair, covariance: Floats, z: float) -> Floats:
        effect, margin = eta[1] - eta[0], z * np.sqrt(np.maximum(v[1] + v[0] - 2 * covariance, 0))
        widest = np.ptp(self.limits)
        return np.clip([effect - margin, effect + margin], -widest, widest)
