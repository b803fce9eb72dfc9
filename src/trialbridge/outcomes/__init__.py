"""The types of outcome. Nothing outside this package asks which one it has."""

from collections.abc import Collection, Sequence
from math import inf

from trialbridge.core import suggest
from trialbridge.outcomes.base import OutcomeType
from trialbridge.outcomes.binary import Binary
from trialbridge.outcomes.continuous import Continuous
from trialbridge.outcomes.count import Count
from trialbridge.outcomes.ordinal import FEWEST_LEVELS, MOST_LEVELS, Ordinal
from trialbridge.outcomes.time_to_event import TimeToEvent

OUTCOME_TYPES: dict[str, type[OutcomeType]] = {
    kind.name: kind for kind in (Continuous, Binary, TimeToEvent, Count, Ordinal)
}
_IMPLIED_BY = {TimeToEvent.name: "time", Ordinal.name: "outcome_levels", Binary.name: "event"}
_ALSO_TAKES = {TimeToEvent.name: "event", Count.name: "exposure"}
_WHAT_FOR = {
    "time": "It is for a time to an event; a count's time at risk is its exposure",
    "outcome_levels": "It is for an ordinal outcome; remove it, or the other type's options",
    "event": "It is for a binary outcome or a time to an event; remove it, or the other type's "
    "options",
    "exposure": "It is a count's time at risk; remove it, or give outcome_type = 'count'",
}
NAMED = {Count.name}
"""The types that no other option implies."""


def chosen(
    column: str,
    event: str | None,
    declared: tuple[float, float],
    *,
    time: str | None = None,
    horizon: float | None = None,
    censored: Sequence[str] = (),
    kind: str | None = None,
    exposure: str | None = None,
    levels: Sequence[str] = (),
) -> OutcomeType:
    """The type that these options ask for. It raises `ValueError` if they make none."""
    if time is None and (horizon or censored):
        raise ValueError(
            f"{'horizon' if horizon else 'censored'} needs time, the column of follow-up times"
        )
    given = {"time": time, "outcome_levels": levels, "event": event, "exposure": exposure}
    name = _agreed(kind, [option for option, value in given.items() if value])
    if name == Count.name:
        return Count(column, None, declared, exposure)
    if name == Ordinal.name:
        if not FEWEST_LEVELS <= len(levels) <= MOST_LEVELS:
            raise ValueError(
                f"outcome_levels needs from {FEWEST_LEVELS} to {MOST_LEVELS} levels. Of two, name "
                "the event instead; merge more by recode, or analyse them as numbers"
            )
        return Ordinal(column, None, declared, tuple(levels))
    if time is not None:
        if event is None:
            raise ValueError(
                f"time needs event: the value of '{column}' that marks an event, such as 1 or, in "
                "ADaM's CNSR, 0"
            )
        return TimeToEvent(column, event, declared, time, horizon or inf, tuple(censored))
    return (Continuous if event is None else Binary)(column, event, declared)


def _agreed(kind: str | None, given: Sequence[str]) -> str:
    """The type's name, from `outcome_type` or else from the other options that are `given`."""
    implied = (name for name, option in _IMPLIED_BY.items() if option in given)
    name = kind or next(implied, Continuous.name)
    if name not in OUTCOME_TYPES:
        raise ValueError(f"outcome_type '{name}' is not a type. {suggest(name, OUTCOME_TYPES)}")
    words = name.replace("_", "-")
    if (needed := _IMPLIED_BY.get(name)) and needed not in given:
        raise ValueError(f"outcome_type '{name}' needs the option {needed}")
    for option in given:
        if option not in (needed, _ALSO_TAKES.get(name)):
            raise ValueError(f"{option} does not suit {words} outcomes. {_WHAT_FOR[option]}")
    return name


def implied(kind: OutcomeType, named: str | None, printed: Collection[str]) -> dict[str, str]:
    """Where all studies are published, their columns can stand in for these options."""
    if isinstance(kind, Count) and "exposure" in printed:
        return {"exposure": kind.exposure or "exposure"}
    # Beside an exposure, events may be a count's, and only `outcome_type` can say so.
    undecided = isinstance(kind, Continuous) and named is None and "exposure" not in printed
    counted = any(map(Binary().reads, printed)) and not any(map(kind.reads, printed))
    return {"event": "1"} if undecided and counted else {}
