"""The types of outcome. Nothing outside this package asks which one it has."""

from collections.abc import Collection, Sequence
from math import inf

from trialbridge.outcomes.base import OutcomeType
from trialbridge.outcomes.binary import Binary
from trialbridge.outcomes.continuous import Continuous
from trialbridge.outcomes.count import Count
from trialbridge.outcomes.ordinal import Ordinal
from trialbridge.outcomes.time_to_event import TimeToEvent

OUTCOME_TYPES: dict[str, type[OutcomeType]] = {
    kind.name: kind for kind in (Continuous, Binary, TimeToEvent, Count, Ordinal)
}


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
    if kind == Count.name:
        return Count(column, None, declared, exposure)
    if levels:
        return Ordinal(column, None, declared, tuple(levels))
    if time is None and (horizon or censored):
        raise ValueError(
            f"{'horizon' if horizon else 'censored'} needs time, the column of follow-up times"
        )
    if time is not None:
        if event is None:
            raise ValueError(
                f"time needs event: the value of '{column}' that marks an event, such as 1 or, in "
                "ADaM's CNSR, 0"
            )
        return TimeToEvent(column, event, declared, time, horizon or inf, tuple(censored))
    return (Continuous if event is None else Binary)(column, event, declared)


def implied_event(event: str | None, printed: Collection[str]) -> str | None:
    """Where all studies are published, their columns can stand in for the option."""
    counted = any(map(Binary().reads, printed)) and not any(map(Continuous().reads, printed))
    return "1" if event is None and counted else event
