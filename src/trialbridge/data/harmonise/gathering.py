"""Reading the tables of an analysis, each with the columns that its options call for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from trialbridge.core import InputError, note
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.captions import as_change
from trialbridge.data.harmonise.filters import DERIVED, conditions, record_derived
from trialbridge.data.harmonise.keys import HarmonisedTable, harmonise
from trialbridge.data.labels import fold
from trialbridge.data.options import Options
from trialbridge.data.published.checks import without_totals
from trialbridge.data.published.curves import Curves, check_listed, parted, read_curves
from trialbridge.data.published.table import PrintedTable, read_table
from trialbridge.data.sources import (
    BaselineKeys,
    Data,
    DataKeys,
    Published,
    StudyKeys,
    Target,
    TargetKeys,
    as_tables,
)


@dataclass(frozen=True)
class Sources:
    covariates: list[str]
    studies: list[tuple[HarmonisedTable, DataKeys]]
    target: tuple[HarmonisedTable, TargetKeys] | None
    baseline: BaselineKeys | None
    published: list[PrintedTable]
    curves: list[Curves | None]
    """For each of `published`."""
    target_study: str | None
    complete: bool
    """False if a table could not be read, so that nothing is known to be absent everywhere."""

    @property
    def parts(self) -> list[HarmonisedTable]:
        return [part for part, _ in [*self.studies, *([self.target] if self.target else [])]]


def read_sources(
    tables: Any, target: Any, options: Options, extra: Sequence[str], findings: Findings
) -> Sources:
    first: dict[str, str] = {}
    for name in options.covariates:
        first.setdefault(fold(name), name)
    covariates = list(first.values())
    if len(covariates) < len(options.covariates):
        findings.notes.append(note("covariate_listed_twice"))
    categories = [name for name, v in options.variables.items() if v.levels and not v.bands]

    tables = as_tables(tables)
    studies, printed, curves = [], [], []
    for number, table in enumerate(tables, 1):
        if isinstance(table, Published):
            with findings.gathering():
                where = "The published table" if len(tables) == 1 else f"Table {number}"
                arms, figures = parted(table, options)
                read = read_table(arms, covariates, options, where, findings)
                read = replace(read, rows=without_totals(read.rows, findings))
                own = read_curves(figures, options, findings) if figures else None
                if own:
                    check_listed(own, read.rows, read.where)
                printed.append(read)
                curves.append(own)
            continue
        data = table if isinstance(table, Data) else Data(table)
        keys = data.keys
        groups = [options.arm, options.study, *filter(None, [keys.cluster])]
        baseline = [keys.change_from] if keys.change_from else []
        time = [name for name in (options.time, options.exposure) if name]
        numbers = [options.outcome, *time, *covariates, *baseline, *options.ancillary_columns]
        event = [] if options.outcome_type.is_number else [options.outcome]
        where = "The data" if len(tables) == 1 else f"Table {number}"
        with findings.gathering():
            if keys.cluster and fold(keys.cluster) in map(fold, [*groups[:2], *numbers]):
                raise InputError(
                    f"{where}: cluster names '{keys.cluster}', which has another role. It is the "
                    "column of the units that were randomised within a study, such as schools."
                )
            part = harmonise(
                data.table,
                keys,
                f"The table of '{keys.study}'" if keys.study else where,
                findings,
                names=[*groups, *numbers, *extra, DERIVED],
                labels={*groups, *categories, *event, DERIVED, *set(extra).difference(numbers)},
                id=options.id,
                seek_id=options.id is None,
                min_cell=options.min_cell,
            )
            if all(fold(options.outcome) not in map(fold, join.columns) for join in keys.join):
                record_derived(part.table, conditions(keys), part.kept, findings)
            if keys.change_from and (caption := part.captions.get(options.outcome)):
                part = replace(
                    part, captions={**part.captions, options.outcome: as_change(caption)}
                )
            studies.append((replace(part, study=keys.study, study_column=options.study), keys))

    if options.ancillary:  # What was carried forward would hide the dropout that they model.
        findings.problems += map(str, findings.derived)
    findings.notes += findings.derived

    if isinstance(target, Published):
        raise InputError("List a Published among the studies, and use Target.from_study.")
    if isinstance(target, Data):
        raise InputError("The target takes its keys in a Target, not a Data.")
    target = target if target is None or isinstance(target, Target) else Target(target)
    rows = published = None
    if target is not None and isinstance(target.keys, TargetKeys):
        groups = [name for name in (target.keys.strata, target.keys.cluster) if name]
        weight = [target.keys.weight] if target.keys.weight else []
        with findings.gathering():
            part = harmonise(
                target.table,
                target.keys,
                "The target",
                findings,
                names=[*covariates, *groups, *weight],
                labels={*categories, *set(groups).difference(covariates)},
                seek_id=True,
                identifier=options.id,
                min_cell=options.min_cell,
            )
            rows = part, target.keys
    elif target is not None and isinstance(target.keys, BaselineKeys):
        published = target.keys
    study = target.keys.study if target and isinstance(target.keys, StudyKeys) else None
    complete = len(studies) + len(printed) == len(tables)
    return Sources(covariates, studies, rows, published, printed, curves, study, complete)
