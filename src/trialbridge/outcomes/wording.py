"""The part of a type of outcome that names it and its effects."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from trialbridge.core import exact
from trialbridge.outcomes.plain import POINTS, Naming, Plain, compared
from trialbridge.pooling.scales import Scale


@dataclass(frozen=True)
class Words:
    """What reports say. `{outcome}` and `{event}` stand for the user's own."""

    measure: str
    """An arm's expected outcome."""
    expected: str
    """The same in a sentence, of some `{subject}`."""
    axis: str
    preposition: str
    """Between an effect and the outcome's name."""
    regression: str
    linear_predictor: str
    prior_unit: str
    """That of `link_sd`."""
    predicted: str
    """This and the next two are the calculator's."""
    effect_unit: str
    patient_interval: str
    observed: str = ""
    """A published arm's plain mean, if that is not its `measure`."""
    sampled: str = ""
    """What BART's traces are a difference in, likewise."""
    trial_regression: str = ""
    network_regression: str = ""
    """These two are `transport`'s, where they are not `regression`."""
    shifted: str = "mean outcome"
    """What a shift of the missing outcomes' linear predictor adds to, or multiplies."""
    added: str = "Half an event and half a non-event were"
    """To each treatment, by `derivatives`."""
    averaged: str = "patients by p(1 − p), as an adjusted odds ratio does"
    """What `develop`'s average effects weight."""


@dataclass(frozen=True)
class OutcomeWording(ABC):
    column: str = "outcome"
    event: str | None = None
    naming: Naming = field(default=Naming(), kw_only=True, compare=False, repr=False)

    words: ClassVar[Words]
    scales: ClassVar[dict[Scale, str]]
    """The effects that it has, with their names."""
    in_time: ClassVar[tuple[Scale, ...]] = ()
    """The scales whose unit is that of time."""
    has_risks: ClassVar[bool] = False
    """Whether its difference is one of risks."""

    @property
    @abstractmethod
    def has_units(self) -> bool: ...

    def say(self, words: str, **more: str) -> str:
        """One of `words`, with its blanks filled."""
        return words.format(outcome=self.column, event=self.event, **more)

    @property
    def name_in_text(self) -> str:
        """Its label, or else its column's name; with the event, if it has one."""
        if self.event is not None:
            return self.naming.event(self.column, self.event)
        return self.naming.label or ("the outcome" if self.column == "outcome" else self.column)

    @property
    def described(self) -> str:
        """What was recorded, as a sentence."""
        unit = f", in {self.naming.unit}" if self.naming.unit else ""
        return f"{self._heading}{unit}."

    @property
    def _heading(self) -> str:
        return self.naming.label or f"The column {self.column!r}"

    def unit_on(self, scale: Scale) -> str | None:
        """Of an effect, and of what it contrasts, unless `period` gives it."""
        if scale in self.in_time:
            return self.naming.duration_unit
        return self.naming.unit if self.has_units else None

    def which_is_better(self, better: str | None) -> str:
        if not better:
            return "The analysis was not told which way is better."
        if self.has_risks:
            return f"Treatment aims to {'bring it about' if better == 'higher' else 'prevent it'}."
        return f"{better.capitalize()} is better."

    def plainly(self, scale: Scale) -> Plain:
        unit = self.naming.unit
        unit = POINTS if unit == "%" else f" {unit}" if unit else ""
        return Plain(scale, self.name_in_text, compared(scale, "the average"), unit=unit)

    def measure_on(self, scale: Scale) -> str:
        """What this scale contrasts."""
        return self.words.measure

    def period(self, scale: Scale) -> str:
        """What follows the name of an effect or a measure, if it depends on a span of time."""
        return ""

    def reading(self, scale: Scale) -> str:
        """What a reader must know to understand an effect, beyond its name."""
        return ""

    def pooling_scale(self, scale: Scale) -> str:
        return f"log {self.scales[scale]}" if scale.is_ratio else self.scales[scale]

    def contrast_methods(
        self, scale: Scale, pooled: Callable[[], str] | None, per_trial: bool
    ) -> list[str]:
        """How effects came from arms' means; `pooled` cites the pooling of those, if any."""
        return []

    def prior_methods(self, prior: float, scale: Scale) -> str:
        return f"{exact(prior)} within-arm standard deviations"
