"""Slips that show only beside other rows: totals, two spellings, an SE for an SD, a trial twice."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np

from trialbridge.core import Floats, InputError, note, significant
from trialbridge.data.findings import Findings
from trialbridge.data.labels import fold
from trialbridge.data.published import statistics
from trialbridge.data.published.table import N, Row
from trialbridge.data.studies import Encoding, PublishedStudy, Study
from trialbridge.outcomes.base import OutcomeType

_TOTALS = ("total", "totals", "grand total", "overall", "all patients")
_PERHAPS = re.compile(r"\b(all|any|both|pooled|combined|total|overall)\b")
_TOTAL_OR_ARM = "The row may be a total or an arm. Drop it, or else give it another name."
FAR = 3.5
"""The ratio of two SDs beyond which √n is the likelier cause."""


def without_totals(rows: Sequence[Row], findings: Findings) -> list[Row]:
    """A total is known by its name and its n, since an operation too may be called total."""

    sizes: dict[tuple[str, str], list[int]] = {}
    for row in (row for row in rows if not _is_total(row)):
        with suppress(InputError):  # It is reported with its study.
            n = statistics.size(row)
            for group in ((fold(row.study), ""), ("", fold(row.arm)), ("", "")):
                sizes.setdefault(group, []).append(n)
    kept = []
    for row in rows:
        own = sizes.get((fold(row.study), ""), [])
        if _is_total(row):
            groups = own, sizes.get(("", fold(row.arm)), []), sizes.get(("", ""), [])
            if not any(len(n) > 1 and sum(n) == statistics.size(row) for n in groups):
                raise row.error(N, f"which is not the other rows' sum. {_TOTAL_OR_ARM}")
        elif not row.study or not row.arm:
            raise InputError(f"{row.where} has a row without a study or an arm. Fill it in.")
        elif _PERHAPS.search(fold(row.arm)) and len(own) > 2 and _sums_others(row, own):
            raise row.error(N, f"which is the sum of other arms. {_TOTAL_OR_ARM}")
        else:
            kept.append(row)
    if totals := len(rows) - len(kept):
        findings.notes.append(note("total_rows", table=rows[0].where, rows=totals))
    return kept


def _is_total(row: Row) -> bool:
    return any(fold(label).rstrip(":") in _TOTALS for label in (row.study, row.arm))


def _sums_others(row: Row, sizes: Sequence[int]) -> bool:
    """As `All doses` does. It is the sum of every other arm, or of all but one."""
    rest = sum(sizes) - 2 * statistics.size(row)
    return rest == 0 or (len(sizes) > 3 and rest in sizes)


def near_spellings(noun: str, printed: Collection[str], others: Collection[str]) -> Iterator[str]:
    """`SEC 300` beside `SEC_300`, or `CLEAR*` beside `CLEAR`, would split one in two."""
    first: dict[str, str] = {}
    for name in [*others, *printed]:
        bare = re.sub(r"(?<=\D)[ _–-]+(?=\w)|[ _–-]+(?=[^\W\d])|[*†‡§]+$", "", fold(name))
        if fold(other := first.setdefault(bare, name)) != fold(name) and name in printed:
            yield (
                f"The {noun} '{name}' of a published table is spelt nearly as '{other}' is. Spell "
                "them alike or, if they differ, further apart."
            )


def check_spreads(
    rows: Sequence[Row], name: str, patients: Sequence[Floats], findings: Findings
) -> None:
    """Stop at an SD that is √n times too small or too large, beside other studies' SDs."""
    printed = []
    for row in rows:
        with suppress(InputError):  # It has been reported, or the column holds shares.
            if (moments := statistics.moments(row, name)).sd > 0 and np.isfinite(moments.mean):
                printed.append((row, moments))
    observed = [v for values in patients if len(v := values[~np.isnan(values)]) >= 10]
    known = np.array([(v.mean(), v.std()) for v in observed] or [m[:2] for _, m in printed])
    if len(known) < (1 if observed else 3):
        return
    # The upper of two middle values, since an SE for an SD is by far the commoner slip.
    mean, typical = np.percentile(known, 50, axis=0, method="higher")
    for row, moments in printed:
        if moments.lone_spread is None or not abs(moments.mean - mean) < 2 * typical:
            continue
        statistic, key = moments.lone_spread
        power, meant = (1, "an SE") if statistic == "sd" else (-1, "an SD")
        other = moments.sd * statistics.size(row) ** (power / 2)
        if (typical / moments.sd) ** power > FAR and 0.5 < other / typical < 2:
            cause = (
                f"which looks like {meant}, as other studies have an SD near "
                f"{significant(typical)}. Name its column for what it is or, if it is right, give "
                "both the sd and the se."
            )
            findings.problems.append(str(row.error(key, cause)))
            return


def check_twins(
    published: Sequence[PublishedStudy],
    studies: Sequence[Study],
    encoding: Encoding,
    kind: OutcomeType,
    findings: Findings,
) -> None:
    """One trial under two names, such as its own and its paper's, would count twice."""
    results = {study.name: (study.outcomes, study.means) for study in published}
    groups: dict[tuple[object, ...], list[PublishedStudy | Study]] = {}
    for one in published:
        groups.setdefault((one.arms, *one.n), []).append(one)
    for study in studies:
        if (shape := (study.arms, *study.with_outcome)) in groups:
            groups[shape].append(study)
            values = np.ma.masked_invalid(np.column_stack([study.y, encoding.design(study.x)]))
            arms = [
                values[study.arm == a].mean(axis=0).filled(np.nan) for a in np.unique(study.arm)
            ]
            results[study.name] = np.array(arms)[:, 0], np.array(arms)[:, 1:]
    if kind.per_exposure:  # Printed exposures are rounded, so compare events per patient.
        for one in (one for one in published if one.exposure is not None):
            results[one.name] = one.outcomes * np.asarray(one.exposure) / one.n, one.means
    for group in groups.values():
        outcomes = np.array([results[one.name][0] for one in group])
        for i, first in enumerate(group):
            if isinstance(first, PublishedStudy):
                # Printed means are rounded; counts are not.
                slack = np.nan_to_num(0.1 * first.ses) + 1e-9
                same = np.isclose(outcomes[i + 1 :], outcomes[i], 0, slack, equal_nan=True)
                for j in i + 1 + np.flatnonzero(same.all(axis=1))[:3]:
                    _compare(first, group[j].name, results[group[j].name][1], findings)


def _compare(study: PublishedStudy, other: str, means: Floats, findings: Findings) -> None:
    """Two studies with the same results, by their baseline means."""
    gaps = (np.abs(means - study.means) / (study.sds + 1e-300))[:, ~study.are_shares]
    if (gaps > 0.01).any():
        return
    if np.count_nonzero(gaps <= 0.01) > 1:
        findings.problems.append(
            f"Studies '{study.name}' and '{other}' have the same arms, sizes, results and "
            "baseline means, so they are one trial. List it once."
        )
    elif len(set(study.n)) > 1:  # Trials of a planned size can agree by chance.
        findings.notes.append(note("same_results", [study.name, other]))
