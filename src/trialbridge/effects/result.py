"""The result of `transport`."""

from dataclasses import dataclass
from functools import cached_property

from trialbridge.core.first_screen import FirstScreen
from trialbridge.effects import answers
from trialbridge.effects.estimates import Estimates


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TransportResult(Estimates):
    """Effects in a target population, and what they mean in words."""

    @property
    def answers(self) -> list[str]:
        """The primary method's result in words, for each comparison."""
        return answers.answers(self)

    @cached_property
    def first_screen(self) -> FirstScreen:
        return answers.first_screen(self)
