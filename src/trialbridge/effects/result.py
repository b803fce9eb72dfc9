"""The result of `transport`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from trialbridge.core import InputError, count, level_label, listing, suggest
from trialbridge.core.result import Result, verdict
from trialbridge.core.text import interval, wrapped
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import JointArms
from trialbridge.pooling.scales import SCALES

MOST_ANSWERS = 4


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TransportResult(Result):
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
    def answers(self) -> list[str]:
        """The primary method's result in words, for each treatment."""
        before = {(row.treatment, row.method): row for row in self.before_transport.itertuples()}
        rows = (row for row in self.pooled.itertuples() if row.method == self.primary)
        answers = [
            self._answer(row, self.options.control, before.get((row.treatment, row.method)))
            for row in rows
        ]
        return answers + self._against_published() + self._unanchored_answers()

    def _against_published(self) -> list[str]:
        """Treatments with rows against those known only from print, unless they are many."""
        with_rows = {*self.network.treatment[self.network.design == "rows"]}
        rows = [
            row
            for row in self.contrasts.itertuples()
            if row.method == self.primary and row.anchored and METHODS[row.method].across_studies
            if row.treatment in with_rows and row.comparator not in with_rows
            if self.options.control not in (row.treatment, row.comparator)
        ]
        return [self._answer(row, row.comparator) for row in rows if len(rows) <= MOST_ANSWERS]

    def _unanchored_answers(self) -> list[str]:
        # Each contrast is followed by its reverse.
        rows = [row for row in self.contrasts.itertuples() if not row.anchored][::2]
        method = self.options.primary_among([row.method for row in rows])
        return [
            f"Unanchored comparison: in the patients of {self.target_study}, the "
            f"{self.effect_label} for {row.treatment} against {row.comparator} is "
            f"{_interval(row, f'{level_label(self.options.level)} CI ')}, by {self.label(method)}. "
            "No randomised comparison supports it."
            for row in rows
            if row.method == method
        ]

    def _answer(self, row: Any, comparator: str, before: Any | None = None) -> str:
        options, together = self.options, METHODS[row.method].across_studies
        trials = self.network.study.nunique() if together else int(row.trials)
        source = f"{trials} linked trials" if together and trials > 1 else count(trials, "trial")
        patients = "trial's own patients" if trials == 1 else "trials' own patients"
        if before is not None and before.excluded:
            patients += f", less the {before.excluded:,} in categories that the target lacks"
        sentences = [
            f"In the {'target population' if self.transported else patients}, the "
            f"{self.effect_label} for {row.treatment} against {comparator} is "
            f"{_interval(row, f'{level_label(options.level)} CI ')}, by "
            f"{self.label(row.method)} from {source}."
        ]
        null = SCALES[options.scale].shown(0)
        direction = "higher" if row.estimate > null else "lower"
        sentences.append(
            verdict(row, null, comparator, self.better)
            or f"The {self.measure} is {direction} with {row.treatment}."
        )
        if before is not None and self.transported:
            sentences.append(f"In the same {patients}, it is {_interval(before)}.")
        return " ".join(sentences)

    def headlines(self) -> list[str]:
        lines = [wrapped(text) for text in [*self.answers, self.reading] if text]
        for treatment, rows in self.pooled.groupby("treatment", sort=False):
            lines += ["", f"{treatment} against {self.options.control}"]
            lines += [
                f"  {row.method:<13}{_interval(row):<32} trials: {row.trials}"
                for row in rows.itertuples()
            ]
        return lines


def _interval(row: Any, label: str = "") -> str:
    return interval(row.estimate, row.ci_low, row.ci_high, label=label)
