"""The lines of a draft for a count or ordered levels."""

import re
from collections.abc import Sequence

import numpy as np

from trialbridge.core import listing
from trialbridge.data.draft.lines import comment, string
from trialbridge.data.draft.profiles import File, Profile
from trialbridge.data.labels import fold, label

# Patterns of folded names.
_EXPOSURE = re.compile(r"expos|at.?risk|(person|patient).?(y|time|day|week|month)|^pyrs?$")
MOST_LEVELS = 10


def exposures(one: File) -> list[Profile]:
    """The columns that may be a time at risk, if the outcome may be a count."""
    outcome = one.role("outcome")
    if one.is_adam or not outcome or not _whole(outcome):
        return []
    return [
        column
        for key, column in one.columns.items()
        if _EXPOSURE.search(key) and column.observed is not None and column.observed.min() >= 0
    ]


def _whole(column: Profile) -> bool:
    """Whether it has three or more values, all whole and none negative."""
    values = column.observed
    return (
        values is not None and column.distinct > 2 and not (values % 1).any() and values.min() >= 0
    )


def hints(files: Sequence[File]) -> list[str]:
    """Options to uncomment, since a count or a level looks like any other number or label."""
    outcomes = [column for one in files if (column := one.role("outcome"))]
    lines = []
    if outcomes and all(map(_whole, outcomes)):
        names = [column.name for one in files for column in exposures(one)]
        lines += [
            "# If the outcome counts events, and perhaps over unequal times at risk:",
            '# outcome_type = "count"',
            comment(f"exposure = {string(names[0] if names else '')}"),
        ]
    if outcomes and all(column.distinct <= MOST_LEVELS for column in outcomes):
        numbers = [column.observed for column in outcomes if column.observed is not None]
        levels = [label(value) for value in np.unique(np.concatenate([[], *numbers]))]
        levels += [level for one in outcomes if one.observed is None for level in one.levels]
        levels = list({fold(level): level for level in levels}.values())
        if len(levels) > 2:
            lines += [
                "# If the outcome's values are ordered levels, list them from the lowest:",
                comment(f"outcome_levels = [{', '.join(map(string, levels))}]"),
            ]
    return lines


def about_levels(outcome: Profile) -> str:
    return (
        f"Are {listing(outcome.levels)} scores to average? If so, write {string(outcome.name)}. "
        "For ordered levels or a count, also uncomment its options above. If they are categories, "
        "also recode them into two and name the event."
    )
