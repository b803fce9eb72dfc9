"""The lines of a draft that choose rows: the patients, and ADaM's parameter and visits."""

import re
from collections.abc import Sequence

from trialbridge.core import listing
from trialbridge.data.draft.lines import comment, question, string
from trialbridge.data.draft.profiles import File, Profile
from trialbridge.data.labels import fold
from trialbridge.data.read.columns import as_text

MOST_VISITS = 12


def filters(one: File, transport: bool) -> list[str]:
    """The filters that leave one row for each randomised patient."""
    lines = []
    if flag := one.first(["ittfl", "randfl", "fasfl"]):
        lines += _flagged(flag, "the patients to analyse")
    if transport and (design := one.first(["design"])) and len(design.levels) > 1:
        lines.append(_keep_which(design, "Which are randomised trials"))
    return lines + (one_visit(one, joined=False) if one.is_long else [])


def one_visit(one: File, *, joined: bool) -> list[str]:
    lines = [
        _keep_which(column, words)
        for names, words in (
            (["paramcd", "param"], "Which parameter is the outcome"),
            (["avisit", "avisitn"], "At which visit"),
        )
        if (column := one.first(names)) and column.distinct > 1
    ]
    if flag := one.first(["anl01fl"]):
        lines += _flagged(flag, "one record a visit")
    derived = one.first(["dtype"])
    if derived and joined:
        lines.append(f'{_keep(derived)} = ""  # observed values; the others are imputed afresh')
    elif derived:
        words = f'Keep "" for observed values, or derived ones too, of {listing(derived.levels)}?'
        lines.append(question(f"{_keep(derived)} = []", words))
    if not joined:
        lines.append(
            "# Patients without that row would vanish. To keep them, give ADSL to init too."
        )
    return lines


def _flagged(flag: Profile, meaning: str) -> list[str]:
    return [f'{_keep(flag)} = "Y"  # {meaning}'] if "y" in map(fold, flag.levels) else []


def _keep(column: Profile) -> str:
    return f"keep.{column.name}"  # It is one of the names above, so it needs no quotes.


def _keep_which(column: Profile, words: str) -> str:
    return question(
        f"{_keep(column)} = []", f"{words}, of {listing(as_text(column.column).counts)}?"
    )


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
