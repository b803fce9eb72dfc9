"""An outcome and its effects, in a clinician's words."""

from collections.abc import Sequence
from dataclasses import dataclass

from trialbridge.core.text import capital, exact, figure, interval_figures
from trialbridge.pooling.scales import Scale

POINTS = " percentage points"
_YES = {"1", "yes", "y", "true"}
_NOUNS = {"died": "death", "dead": "death"}
_TIMES = {"hours", "days", "weeks", "months", "years"}


@dataclass(frozen=True)
class Naming:
    """The labels and units, if any, of the outcome and of its column of times or exposures."""

    label: str | None = None
    unit: str | None = None
    duration: str | None = None
    duration_unit: str | None = None

    def event(self, column: str, value: str | None) -> str:
        """`Stroke`, `Vital status (died)`, or `the event` where only a code would say which."""
        coded = str(value).isdigit()
        name = self.label or (None if coded or column == "outcome" else column)
        said = str(value).casefold()
        if name and (said in _YES or _NOUNS.get(said, said) == name.casefold()):
            return name
        return f"{name} ({value})" if name and not coded else "the event"

    def recorded_event(self, column: str, value: str | None) -> str:
        """What follows "The event is", even where `event` cannot name it."""
        if (name := self.event(column, value)) != "the event":
            return name
        return f"that {self.label or f'the column {column!r}'} is {value}"

    def event_heading(self, column: str, value: str | None) -> str:
        """The same, to begin a sentence."""
        if self.event(column, value) != "the event":
            return capital(self.event(column, value))
        return f"The event {self.recorded_event(column, value)}"

    @property
    def one_duration(self) -> str | None:
        """`year`."""
        unit = self.duration_unit
        return unit[:-1] if unit and unit.casefold() in _TIMES else unit

    def time(self, value: float) -> str:
        """`36 months`, or `time 36`."""
        unit = self.one_duration if value == 1 else self.duration_unit
        return f"{exact(value)} {unit}" if unit else f"time {exact(value)}"


@dataclass(frozen=True)
class Plain:
    """An effect reads "`subject` `verb` 0.3 mm lower with the treatment than with the control"."""

    scale: Scale
    subject: str
    definition: str
    """What the scale's number is."""
    verb: str = "is"
    unit: str = ""
    """What follows a difference."""
    factor: float = 1
    """From a difference to that unit."""
    ways: tuple[str, str] = "lower", "higher"
    of_events: bool = False
    """Whether patients in 100 say the same more plainly."""

    @property
    def noun(self) -> str:
        """Of a ratio, whose subject begins `the odds of` or the like: `odds`. Otherwise empty."""
        return self.subject.removeprefix("the ").split()[0] if self.scale.is_ratio else ""

    def change(self, value: float, places: int, multiple: bool = False) -> str:
        """`0.33 mm lower`, `28% lower` or, as a `multiple`, `3.1 times as high`."""
        return "".join(self._parts(value, places, multiple))

    def ends(self, limits: Sequence[float], places: int, multiple: bool = False) -> str:
        """`from 12% lower to 40% higher`, or `from 0.25 to 0.72 mm lower`."""
        (low, first), (high, second) = (self._parts(one, places, multiple) for one in limits)
        if first != second:
            return f"from {low}{first} to {high}{second}"
        if limits[1] < self.scale.shown(0) and not multiple:
            low, high = high, low
        return f"from {low} to {high}{second}"

    def _parts(self, value: float, places: int, multiple: bool) -> tuple[str, str]:
        gap = value - self.scale.shown(0)
        way = self.ways[int(gap > 0)]
        if multiple:
            return interval_figures(value, value, value, places)[0], " times as high"
        if self.scale.is_ratio:
            return figure(100 * abs(gap), max(places - 2, 0), [0, 100]) + "%", f" {way}"
        size = self.factor * abs(gap)
        if self.factor > 1:
            places = max(places - 2, int(size < 10))
        return figure(size, places, [0]), f"{self.unit} {way}"


def compared(scale: Scale, quantity: str) -> str:
    """The definition of a plain difference or ratio."""
    how = "divided by" if scale.is_ratio else "minus"
    return f"{quantity} with the treatment, {how} the same with the control"


def of_risks(scale: Scale, event: str, period: str = "") -> Plain:
    if scale.name == "odds_ratio":
        odds = (
            "1 means no difference. It overstates how much likelier the event is, so quote the "
            "patients in 100"
        )
        return Plain(scale, f"the odds of {event}", odds, "are", of_events=True)
    subject, chance = f"the chance of {event}{period}", compared(scale, f"the chance of {event}")
    return Plain(scale, subject, chance, unit=POINTS, factor=100, of_events=True)
