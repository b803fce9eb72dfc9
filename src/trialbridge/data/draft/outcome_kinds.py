"""The lines of a draft for a count, ordered levels, and ADaM's other visits."""

import re
from collections.abc import Sequence

import numpy as np

from trialbridge.core import listing
from trialbridge.data.draft.lines import comment, string
from trialbridge.data.draft.profiles import File, Profile
from trialbridge.data.labels import fold, label
from trialbridge.data.read.columns import as_text

# Patterns of folded names.
_EXPOSURE = re.compile(r"expos|at.?risk|(person|patient).?(y|time|day|week|month)|^pyrs?$")
MOST_LEVELS, MOST_VISITS = 10, 12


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


def _visits(long: File) -> tuple[dict[str, str], dict[str, str]]:
    """By a name for each: the baseline's visit; and those between it and the last."""
    visit = long.first(["avisit"])
    if not visit or not long.first(["aval"]):
        return {}, {}
    text, number = as_text(visit.column), long.first(["avisitn"])
    names = list(text.counts)
    if number and number.observed is not None and len(number.observed) == long.rows:
        first = {name: number.observed[text.among([name])].min() for name in names[:100]}
        names = sorted(first, key=first.__getitem__)
    at = next((i for i, name in enumerate(names) if fold(name) == "baseline"), -1)
    between = {re.sub(r"[^a-z0-9]", "", fold(name)): name for name in names[at + 1 : -1]}
    between = {f"at_{key}": name for key, name in between.items()}
    return {"baseline": names[at]} if at >= 0 else {}, dict([*between.items()][:MOST_VISITS])


def visit_options(longs: Sequence[File], transport: bool) -> list[str]:
    visits = list(map(_visits, longs))
    lines = []
    if any(baseline for baseline, _ in visits):
        lines.append(
            "# The outcome at baseline is joined below. It may go among the covariates"
            + (
                ' or, if the\n# target lacks it, under [transport]: adjust = ["baseline"]'
                if transport
                else "."
            )
        )
    if names := list(dict.fromkeys(name for _, between in visits for name in between)):
        lines += [
            "# To let earlier visits inform missing outcomes, uncomment them here and below:",
            comment(f"auxiliary = [{', '.join(map(string, names))}]"),
        ]
    return lines


def visit_columns(long: File) -> list[str]:
    """BASE would come from the outcome's row, which those who left do not have."""
    baseline, between = _visits(long)
    lines = [
        f'columns.{name} = {{ column = "AVAL", keep.AVISIT = {string(visit)} }}'
        for name, visit in (baseline | between).items()
    ]
    return [*lines[: len(baseline)], *map(comment, lines[len(baseline) :])]


def about_levels(outcome: Profile) -> str:
    return (
        f"Are {listing(outcome.levels)} scores to average? If so, write {string(outcome.name)}. "
        "For ordered levels or a count, also uncomment its options above. If they are categories, "
        "also recode them into two and name the event."
    )
