"""From published tables to `PublishedStudy`, and from one of those to a target."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from trialbridge import outcomes
from trialbridge.core import Floats, InputError, Note, listing, note
from trialbridge.data.findings import Findings
from trialbridge.data.labels import fold, label, repeated
from trialbridge.data.options import Options
from trialbridge.data.published import checks, statistics
from trialbridge.data.published.baseline import has_bare_percentages, summaries
from trialbridge.data.published.curves import Curve, Curves, curves_of
from trialbridge.data.published.outcome import are_bare_ratios, results
from trialbridge.data.published.table import (
    OF_EXPOSURE,
    OUTCOME,
    PrintedTable,
    Row,
    header_of,
    key_of,
)
from trialbridge.data.sources import Published, as_tables
from trialbridge.data.studies import (
    BaselineTable,
    Change,
    Encoding,
    PublishedStudy,
    Study,
    pooled_moments,
)
from trialbridge.outcomes.reading import PrintedResults

AnyOptions = TypeVar("AnyOptions", bound=Options)


def with_implied_event(tables: Any, options: AnyOptions) -> AnyOptions:
    """With no patients' rows there is no label to name, so `events` sets the outcome's type.

    Likewise, a count's `exposure` needs no option.
    """
    tables = as_tables(tables)
    if not tables or not all(isinstance(table, Published) for table in tables):
        return options
    try:
        headers = [name for table in tables for name in header_of(table, options, "")]
    except InputError:
        return options  # Loading reports it, with every other problem.
    keys = [key_of(name, options.covariates, options.outcome) for name in headers]
    printed = {key[1] for key in keys if key and key[0] == OUTCOME}
    return options.model_copy(update=outcomes.implied(options.outcome_type, options.kind, printed))


def published_studies(
    tables: Sequence[PrintedTable],
    curves: Sequence[Curves | None],
    encoding: Encoding,
    with_rows: Sequence[Study],
    indicators: Sequence[bool | None],
    arm_spellings: Mapping[str, str],
    options: Options,
    findings: Findings,
) -> list[PublishedStudy]:
    """`indicators` says which covariates are 0 or 1 in patients' rows; None where none has it."""
    if not tables:
        return []
    studies = []
    pairs = zip(encoding.covariates, indicators, strict=True)
    shares = [covariate.name for covariate, indicator in pairs if covariate.levels or indicator]
    for table, figures in zip(tables, curves, strict=True):
        percentages = False
        with findings.gathering():
            percentages = has_bare_percentages(table, shares)
        baseline = np.full((3, len(table.rows), len(encoding.terms)), np.nan)
        for j, covariate in enumerate(encoding.covariates):
            if covariate.name not in findings.unusable:
                with findings.gathering():
                    variable = options.variable(covariate.name)
                    own = summaries(table, covariate, variable, indicators[j], percentages)
                    baseline[:, :, encoding.owner == j] = own
        by_study: dict[str, list[int]] = {}
        for i, row in enumerate(table.rows):
            by_study.setdefault(fold(row.study), []).append(i)
        before = len(findings.problems)
        for places in by_study.values():
            arms = {i: arm_spellings[fold(table.rows[i].arm)] for i in places}
            places.sort(key=lambda i: (arms[i] != options.control, fold(arms[i])))
            with findings.gathering():
                rows = [table.rows[i] for i in places]
                names = tuple(arms[i] for i in places)
                drawn = curves_of(rows, figures)
                one = _study(rows, names, baseline[:, places], drawn, encoding, options)
                studies.append(
                    replace(one, changes=tuple(figures.part.changes)) if figures else one
                )
        del findings.problems[before + 5 :]  # One cause often recurs in every study.
    findings.notes += _absent(tables, encoding)
    _check_together(tables, with_rows, encoding, shares, options, findings)
    checks.check_twins(studies, with_rows, encoding, options.outcome_type, findings)
    return sorted(studies, key=lambda study: study.name)


def _check_together(
    tables: Sequence[PrintedTable],
    studies: Sequence[Study],
    encoding: Encoding,
    shares: Sequence[str],
    options: Options,
    findings: Findings,
) -> None:
    rows = [row for table in tables for row in table.rows]
    arms, names = ({getattr(row, key): None for row in rows} for key in ("arm", "study"))
    findings.problems += checks.near_spellings("arm", arms, [a for s in studies for a in s.arms])
    findings.problems += checks.near_spellings("study", names, [study.name for study in studies])
    for j, name in enumerate(encoding.names):
        if name not in shares:
            checks.check_spreads(rows, name, [study.x[:, j] for study in studies], findings)
    if options.outcome_type.has_units:
        checks.check_spreads(rows, OUTCOME, [study.y for study in studies], findings)


def _study(
    rows: Sequence[Row],
    arms: tuple[str, ...],
    baseline: Floats,
    curves: Sequence[Curve],
    encoding: Encoding,
    options: Options,
) -> PublishedStudy:
    name = rows[0].study
    if twice := repeated(arms):
        raise InputError(
            f"{rows[0].where}: study '{name}' lists arm {listing(dict.fromkeys(twice))} more than "
            "once. Keep one row an arm, such as one visit, or give each dose its own name."
        )
    n = np.array([statistics.size(row) for row in rows])
    means, sds, medians = baseline

    def covariates(marked: Any) -> list[str]:
        return [encoding.names[j] for j in np.unique(encoding.owner[marked.any(axis=0)])]

    from_quartiles = [
        column
        for column in covariates(~np.isnan(means + medians))
        for row in rows
        if not any(row[column, statistic] for statistic in ("mean", "mean_sd", "mean_se"))
        and row[column, ""].form in ("empty", "quartiles")
    ]
    remarks = {
        "not_reported": covariates(np.isnan(means) & np.isnan(medians)),
        "only_a_median": covariates(np.isnan(means) & ~np.isnan(medians)),
        "no_sd_reported": covariates(np.isnan(sds) & ~np.isnan(means)),
        "from_quartiles": list(dict.fromkeys(from_quartiles)),
    }
    notes = tuple(note(code, [name], columns=names) for code, names in remarks.items() if names)
    if curves:
        sizes = np.array([len(curve.y) for curve in curves])
        if other := np.compress(sizes != n, arms).tolist():
            n, notes = sizes, (*notes, note("sizes_from_curves", [name], arms=other))
        shares = np.array([curve.y.mean() for curve in curves])
        printed = PrintedResults(shares, np.full(len(n), np.nan))
    else:
        printed = results(rows, options)
    if (scale := printed.scale) and scale.is_ratio and are_bare_ratios(rows):
        notes += (note("bare_ratios", [name], scale=scale.name),)
    factor = rows[0].factors.get(OF_EXPOSURE)
    changes = [Change(column="exposure", change=f"multiplied by {label(factor)}")] if factor else []
    followed = tuple(options.outcome_type.follow_up(curve.y, curve.time) for curve in curves)
    return PublishedStudy(
        name,
        arms,
        n,
        means,
        sds,
        medians,
        **vars(printed),
        notes=notes,
        from_quartiles=tuple(remarks["from_quartiles"]),
        curves=followed or None,
        changes=tuple(changes),
    )


def _absent(tables: Sequence[PrintedTable], encoding: Encoding) -> list[Note]:
    reported = {key[0] for table in tables for key in table.keys}
    unread = {name.casefold(): name for table in tables for name in table.unread}
    notes = []
    for name in (name for name in encoding.names if name not in reported):
        stem = name.casefold()
        near = [header for header in unread if stem in header] or [
            header
            for end in ("", "_mean")
            for header in get_close_matches(stem + end, unread, 1, 0.75)
        ]
        notes.append(note("not_published", column=name, nearest=unread[near[0]] if near else None))
    return notes


def as_read(published: Sequence[PublishedStudy], encoding: Encoding) -> pd.DataFrame:
    """Each arm's size, means and SDs, to check against the papers. It shows no outcome."""
    names = [name for term in encoding.terms for name in (term, f"{term}_sd")]
    rows = []
    for study in published:
        sds = np.where(study.are_shares, np.nan, study.sds)
        pairs = np.dstack([study.means, sds]).reshape(len(study.arms), len(names))
        rows += [
            [study.name, *arm, *pair] for *arm, pair in zip(study.arms, study.n, pairs, strict=True)
        ]
    frame = pd.DataFrame(rows, columns=["study", "arm", "n", *names])
    return frame.dropna(axis=1, how="all") if rows else frame


def as_target(study: PublishedStudy, encoding: Encoding) -> BaselineTable:
    means, sds = pooled_moments(study.n, study.means, study.sds)
    if lacking := [encoding.names[j] for j in np.unique(encoding.owner[np.isnan(means + sds)])]:
        raise InputError(
            f"Study '{study.name}' is the target, so every arm needs a share, or a mean and an SD, "
            f"for {listing(lacking)}. Add them, or drop the covariate."
        )
    sds = np.where(study.are_shares, np.sqrt(np.maximum(means * (1 - means), 0)), sds)
    return BaselineTable(int(study.n.sum()), means, sds, from_study=study)
