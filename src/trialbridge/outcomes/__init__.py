"""The types of outcome. Nothing outside this package asks which one it has."""

from trialbridge.outcomes.base import OutcomeType
from trialbridge.outcomes.binary import Binary
from trialbridge.outcomes.continuous import Continuous

OUTCOME_TYPES: dict[str, type[OutcomeType]] = {kind.name: kind for kind in (Continuous, Binary)}


def chosen(column: str, event: str | None, declared: tuple[float, float]) -> OutcomeType:
    """The type that these options ask for."""
    return (Continuous if event is None else Binary)(column, event, declared)
