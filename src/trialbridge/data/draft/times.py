"""The lines of a draft for a time to an event."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trialbridge.core import listing
from trialbridge.data.draft.lines import comment, question, renamed, string
from trialbridge.data.draft.outcome_kinds import exposures
from trialbridge.data.draft.profiles import File, Profile
from trialbridge.data.labels import fold, label
from trialbridge.data.read.columns import as_text

# Patterns of folded names.
STATUS = re.compile(r"cens|cnsr|(^|[\W_])(status|event|dead|died|death)($|[\W_])")
TIME = re.compile(r"time|follow|^(days|weeks|months|years|fu)$|(^|[\W_])(os|pfs|dfs|tte|surv)")
_AT_BASELINE = re.compile(
    r"since|prior|diagnos|marital|smok|ecog|perf|meno|recept|(^|_)(er|pr|hr)_"
)


@dataclass(frozen=True)
class Timing:
    """The columns of one file that may be the time, and the status."""

    times: list[Profile]
    statuses: list[Profile]

    @property
    def is_adam(self) -> bool:
        return fold(self.statuses[0].name) == "cnsr" and fold(self.times[0].name) == "aval"

    @property
    def columns(self) -> list[Profile]:
        return [*self.times, *self.statuses]


def timing(one: File) -> Timing | None:
    """None if it has no such pair, or if another column is named as the outcome."""
    if (cnsr := one.first(["cnsr"])) and (aval := one.first(["aval"])):
        return Timing([aval], [cnsr])
    if exposures(one):
        return None
    outcome = one.role("outcome")
    named = {key: c for key, c in one.columns.items() if not _AT_BASELINE.search(key)}
    times = [c for k, c in named.items() if TIME.search(k) and c.kind == "numbers" and not c.levels]
    statuses = [c for key, c in named.items() if STATUS.search(key) and 0 < len(c.levels) <= 4]
    if outcome and 0 < len(outcome.levels) <= 4:
        statuses = [outcome, *statuses]
    elif outcome:
        return None
    return Timing(times, statuses) if times and statuses else None


def options(timings: Sequence[Timing], adam: bool) -> list[str]:
    """With `adam`, every file is an ADTTE, and the plan keeps its names."""
    statuses = [status for one in timings for status in one.statuses]
    if adam:
        lines = ['time = "AVAL"', 'outcome = "CNSR"', "event = 0"]
        observed = [c.observed for c in statuses if c.observed is not None]
        codes = np.unique(np.concatenate([[], *observed]))
        if (codes > 1).any():
            reasons = ", ".join(map(label, codes[codes > 0]))
            lines.append(f"censored = [{reasons}]  # ADaM's reasons for censoring")
    else:
        values = listing(dict.fromkeys(level for status in statuses for level in status.levels))
        words = f"Which of {values} marks the event, and not censoring?"
        if any(len(status.levels) > 2 for status in statuses):
            words += " List those that mean censoring under censored."
        lines = [
            'time = "time"  # if follow-up was not censored, remove this and any rename of it',
            question('event = ""', words),
        ]
    asked = "What is the last time of interest? check tells the longest that the studies support."
    return [*lines, comment(f"QUESTION: {asked}"), "# horizon ="]


def roles(own: Timing | None, adam: bool, *, joined: bool = False) -> list[str]:
    """The lines that name one file's time and status, or ask for them."""
    if adam:
        return ['columns = ["AVAL", "CNSR"]'] if joined else []
    key, lines = "columns" if joined else "rename", []
    for role, words, columns in (
        ("time", "time", own.times if own else []),
        ("outcome", "status", own.statuses if own else []),
    ):
        if len(columns) != 1:
            among = f", of {listing(c.name for c in columns)}" if columns else ""
            lines.append(question(f'{key}.{role} = ""', f"Which column is the {words}{among}?"))
        elif joined:
            lines.append(f"columns.{role} = {string(columns[0].name)}")
        else:
            lines += renamed(role, columns[0])
    return lines


def recode(own: Timing | None, adam: bool) -> list[str]:
    """Beside other files, ADaM's status would be read the wrong way round."""
    if adam or not own or not own.is_adam:
        return []
    words = 'CNSR is 0 for an event. Recode it as the other files have it: { "1" = 0, "0" = 1 }?'
    return [question('recode.outcome = ""', words)]


def curves_of(table: File, files: Sequence[File]) -> File | None:
    """The file that has only a time and a status, for studies of this published table."""

    def studies(one: File) -> set[str]:
        column = one.role("study")
        return set(map(fold, as_text(column.column).counts)) if column else set()

    for one in files:
        if (own := timing(one)) and one.role("arm"):
            known = [*own.columns, *map(one.role, ("study", "arm", "id"))]
            bare = all(column in known for column in one.columns.values())
            if bare and studies(one) <= studies(table):
                return one
    return None
