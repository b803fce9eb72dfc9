"""The tables that `transport` gives, and which of them is the answer."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from trialbridge.core import InputError, listing, suggest
from trialbridge.core.notes import Names
from trialbridge.core.result import Result
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import JointArms
from trialbridge.pooling.scales import SCALES


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Estimates(Result):
    """An effect is treatment minus, or over, control."""

    job = "transport"
    has_target = True

    options: TransportOptions
    primary: str
    pairwise: str | None
    """The best of the methods that work trial by trial, if it gave an estimate."""
    target_kind: str
    """`rows`, `survey`, `baseline table` or, without covariates, `none`."""
    target_study: str | None
    """The study whose patients are the target."""
    earlier_summaries: tuple[str, ...]
    """The studies that release 0.1.0 summarised."""
    joint_arms: dict[str, dict[str, JointArms] | None]
    """By study and method."""
    weights: pd.DataFrame | None = None
    """By patient, with mean 1 in each trial: in memory only. None if pooled from summaries."""

    @property
    def transported(self) -> bool:
        """Whether the answer is about the target, and not the trials' own patients."""
        return METHODS[self.primary].transports and self.target_kind != "none"

    @property
    def has_curves(self) -> bool:
        return self.options.outcome_type.grid is not None

    @property
    def better(self) -> str | None:
        """Of the effect. The option is about the event, and fewer events mean a longer time."""
        options = self.options
        if options.better and SCALES[options.scale] in options.outcome_type.in_time:
            return "higher" if options.better == "lower" else "lower"
        return options.better

    @property
    def measure(self) -> str:
        """What the effect contrasts."""
        return self.options.outcome_type.measure_on(SCALES[self.options.scale])

    @property
    def effect_label(self) -> str:
        """With any horizon."""
        options = self.options
        return options.effect_label + options.outcome_type.period(SCALES[options.scale])

    @property
    def reading(self) -> str:
        """How to read the answers, such as which way the levels run. It may be empty."""
        return self.options.outcome_type.reading(SCALES[self.options.scale])

    def label(self, method: str) -> str:
        plain = METHODS[method].across_studies and not self.options.covariates
        return "Network meta-analysis" if plain else METHODS[method].label

    def in_text(self, method: str) -> str:
        """Its name in the middle of a sentence."""
        return METHODS[method].in_text or self.label(method).lower()

    def trial_arms(self, study: str, method: str | None = None) -> tuple[pd.Series, pd.DataFrame]:
        """One trial's arms' means in the target and their covariance, by treatment and arm."""
        method = method or self.pairwise or self.primary
        if study not in self.joint_arms:
            raise InputError(f"'{study}' is not a study. {suggest(study, self.joint_arms)}")
        if (by_method := self.joint_arms[study]) is None:
            raise InputError(
                f"trial_arms needs the arms' joint covariance, which the summary of '{study}' is "
                "too old to hold. Summarize that study again."
            )
        if method not in by_method:
            raise InputError(f"In '{study}', only {listing(by_method)} give that covariance.")
        arms, control = by_method[method], self.options.control
        pairs = [(treatment, arm) for treatment in arms.treatments for arm in (control, treatment)]
        index = pd.MultiIndex.from_tuples(pairs, names=["treatment", "arm"])
        return pd.Series(arms.means, index), pd.DataFrame(arms.covariance, index, index)

    @property
    def unanchored_rows(self) -> list[Any]:
        """Of `contrasts`: each such comparison once, by the best method."""
        # Each contrast is followed by its reverse.
        rows = [row for row in self.contrasts.itertuples() if not row.anchored][::2]
        method = self.options.primary_among([row.method for row in rows])
        return [row for row in rows if row.method == method]

    @property
    def names(self) -> Names:
        labels = {name: self.label(name) for name in METHODS}
        return Names(self.options.term_label, lambda name: labels.get(name, name))
