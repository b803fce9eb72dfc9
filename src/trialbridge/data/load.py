"""From tables to checked studies and a target. Every problem is reported, in one error."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from trialbridge.core import Floats, InputError, Note, distinct, suggest
from trialbridge.data.check import encoded as checks
from trialbridge.data.check import horizon
from trialbridge.data.check.exposure import check_exposures
from trialbridge.data.check.redundant import constants, redundant
from trialbridge.data.check.repeats import check_unnamed_id
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise import targets
from trialbridge.data.harmonise.ancillary import check_somewhere
from trialbridge.data.harmonise.captions import agreed
from trialbridge.data.harmonise.covariates import behind_bands, one_spelling
from trialbridge.data.harmonise.encoding import choose_encoding, encoded_columns
from trialbridge.data.harmonise.gathering import Sources, read_sources
from trialbridge.data.harmonise.outcome import RecordedOutcome, read_response
from trialbridge.data.harmonise.splitting import split
from trialbridge.data.labels import fold
from trialbridge.data.options import Options
from trialbridge.data.published.studies import as_target, published_studies
from trialbridge.data.read.columns import as_text
from trialbridge.data.studies import (
    BaselineTable,
    Constant,
    Encoding,
    Population,
    PublishedStudy,
    Study,
)
from trialbridge.data.wording import Wording


@dataclass(frozen=True)
class Loaded:
    encoding: Encoding
    studies: tuple[Study, ...]
    """Sorted by name."""
    target: Population | BaselineTable | None
    notes: tuple[Note, ...]
    """About the files, or several studies. Unlike a study's own, they are not fit for export."""
    inputs: dict[str, str]
    """Each file's SHA-256, by its name."""
    constants: Sequence[Constant] = ()
    published: tuple[PublishedStudy, ...] = ()
    """Sorted by name."""
    captions: Mapping[str, Wording] = field(default_factory=dict)
    """The files' own labels and units, for `Options.worded`."""


def load(
    tables: Any,
    options: Options,
    target: Any = None,
    *,
    extra: Sequence[str] = (),
    lacking: Literal["stop", "allow"] = "stop",
    partial: bool = False,
    elsewhere: bool | None = None,
) -> Loaded:
    """Read, harmonise, check and encode.

    `extra` columns are read as labels where they exist. With `lacking="allow"`, a covariate that a
    study lacks is all NaN there. `partial` is one site of several: the encoding then follows from
    the options alone. `elsewhere` is whether other studies exist, if that is not `partial`.
    """
    findings = Findings()
    return load_sources(
        read_sources(tables, target, options, extra, findings), options, findings,
        extra=extra, lacking=lacking, partial=partial, elsewhere=elsewhere,
        has_target=target is not None,
    )  # fmt: skip


def load_sources(
    sources: Sources,
    options: Options,
    findings: Findings,
    *,
    extra: Sequence[str] = (),
    lacking: Literal["stop", "allow"],
    partial: bool,
    elsewhere: bool | None = None,
    has_target: bool = False,
) -> Loaded:
    """The rest of `load`, once the tables are read."""
    nothing = sources.complete and not sources.studies and not sources.published
    if nothing and not (has_target and partial):
        raise InputError("There are no studies. Give at least one table.")
    findings.problems += checks.garbled_labels(sources.parts, [options.arm, *sources.covariates])
    encoding = choose_encoding(sources, options, partial, findings)
    spelt = _arms(sources, options, partial, findings)
    studies = _studies(sources, encoding, spelt, options, extra, partial, findings)
    population = _target(sources, encoding, studies, options, findings)
    blocks = [study.x for study in studies]
    blocks += [population.x] if isinstance(population, Population) else []
    indicators = _indicators(encoding, blocks) if sources.published else []
    published = published_studies(
        sources.published, sources.curves, encoding, studies, indicators, spelt, options, findings
    )
    captions = agreed([(p.where, p.captions) for p in sources.parts], options, findings.notes)
    target_study, curves = sources.target_study, sources.curves
    del sources  # The studies hold their own copies.
    studies = checks.check_covariates(
        studies,
        population if isinstance(population, Population) else None,
        encoding,
        options,
        findings,
        may_lack=lacking == "allow",
        all_may_lack=partial,
        published=published,
    )
    if options.outcome not in findings.unusable:
        check_exposures(studies, published, options, findings)
    findings.stop_if_any()
    if options.outcome_type.grid is not None:
        elsewhere = partial if elsewhere is None else elsewhere
        horizon.check_rows(studies, published, curves, options, elsewhere, findings)
        studies = [replace(study, status=None) for study in studies]
    if target_study is not None:
        population = _study_as_target(target_study, [*studies, *published], encoding, partial)
    notes = distinct(findings.notes)
    loaded = Loaded(
        encoding,
        tuple(studies),
        population,
        notes,
        findings.inputs(),
        (),
        tuple(published),
        captions,
    )
    return loaded if partial or not studies else _without_redundant(loaded)


def _arms(sources: Sources, options: Options, partial: bool, findings: Findings) -> dict[str, str]:
    """Each arm's one spelling, by its folded name."""
    parts = [part for part, _ in sources.studies]
    arms: Counter[str] = Counter()
    for part in parts:
        if options.arm in part.columns:
            arms.update(as_text(part.columns[options.arm]).counts)
    # Counted as nobody, so that the patients' spelling wins.
    arms.update({row.arm: 0 for table in sources.published for row in table.rows})
    spelt = one_spelling(options.arm, arms, [*options.classed, options.control], findings.notes)
    unseen = partial or not sources.complete
    with findings.gathering():
        some_unknown = unseen or any(options.arm not in part.columns for part in parts)
        checks.check_arms(sorted({spelt[fold(arm)] for arm in arms}), options, some_unknown)
    return spelt


def _studies(
    sources: Sources,
    encoding: Encoding,
    spelt: Mapping[str, str],
    options: Options,
    extra: Sequence[str],
    partial: bool,
    findings: Findings,
) -> list[Study]:
    parts = [part for part, _ in sources.studies]
    unseen = partial or not sources.complete
    studies = []
    for part, keys in sources.studies:
        columns = encoded_columns(part, encoding, options.variables, findings)
        if options.id and not part.table.has_id:
            findings.problems.append(part.table.lacks(keys.rename.get(options.id, options.id)))
        response = read_response(part, options, keys.change_from, findings)
        one_study = " If it is one study, give its name with the key study."
        named = keys.study is not None or part.require(options.study, findings, one_study)
        if part.require(options.arm, findings) and named:
            with findings.gathering():
                usable = [c for c in encoding.covariates if c.name not in findings.unusable]
                numbers = behind_bands(part, usable)
                studies += split(
                    part,
                    keys,
                    encoding,
                    columns,
                    numbers,
                    response,
                    spelt,
                    options,
                    extra,
                    findings,
                )
    if not unseen:
        check_somewhere(parts, options, findings)
    printed = [{fold(row.study): row.study for row in table.rows} for table in sources.published]
    checks.check_studies(studies, [n for own in printed for n in own.values()], options, findings)
    with findings.gathering():
        parts += [curves.part for curves in sources.curves if curves]
        column = RecordedOutcome([p for p in parts if options.outcome in p.columns], options)
        observed = [study.y[~np.isnan(study.y)] for study in studies]
        options.outcome_type.check(column, observed, unseen)
    return sorted(studies, key=lambda study: study.name)


def _target(
    sources: Sources, encoding: Encoding, studies: list[Study], options: Options, findings: Findings
) -> Population | BaselineTable | None:
    if sources.baseline is not None:
        known = _indicators(encoding, [study.x for study in studies])
        indicators = np.array([indicator is not False for indicator in known])
        return targets.baseline_table(sources.baseline, encoding, indicators, findings)
    if sources.target is not None:
        part, keys = sources.target
        columns = encoded_columns(part, encoding, options.variables, findings)
        design = [name for name in (keys.weight, keys.strata, keys.cluster) if name]
        if sum(part.require(name, findings) for name in design) == len(design):
            with findings.gathering():
                if part.unnamed_id and columns:
                    way_out = "If they are different people, remove or rename that column."
                    check_unnamed_id(*part.unnamed_id, np.array(columns).T, "The target", way_out)
                return targets.population(part, keys, columns)
    return None


def _indicators(encoding: Encoding, blocks: Sequence[Floats]) -> list[bool | None]:
    """Whether each covariate has only the values 0 and 1; None if it has none."""
    only, seen = np.ones(len(encoding.names), bool), np.zeros(len(encoding.names), bool)
    for x in blocks:
        only &= ((x == 0) | (x == 1) | np.isnan(x)).all(axis=0)
        seen |= ~np.isnan(x).all(axis=0)
    return [bool(one) if known else None for one, known in zip(only, seen, strict=True)]


def _study_as_target(
    name: str, studies: Sequence[Study | PublishedStudy], encoding: Encoding, partial: bool
) -> Population | BaselineTable:
    for study in (study for study in studies if fold(study.name) == fold(name)):
        if isinstance(study, Study):
            return targets.patients_of(study, encoding)
        return as_target(study, encoding)
    hint = suggest(name, (study.name for study in studies)) if studies else ""
    if partial:
        hint += (
            " List its table under [[published]] or, if its rows are at another site, make the "
            "target the target.json that they export."
        )
    raise InputError(
        f"The target is study '{name}', which is not among the studies. {hint.strip()}"
    )


def _without_redundant(loaded: Loaded) -> Loaded:
    encoding, target = loaded.encoding, loaded.target
    blocks = [study.x for study in loaded.studies]
    dropped = redundant(encoding, blocks, target, loaded.published)
    if not dropped:
        return loaded
    kept = [j for j in range(len(encoding.covariates)) if j not in dropped]
    if not kept:
        raise InputError("Every covariate has the same value everywhere. Name one that varies.")
    terms = np.isin(encoding.owner, kept)
    published = {
        s.name: replace(
            s, means=s.means[:, terms], sds=s.sds[:, terms], medians=s.medians[:, terms]
        )
        for s in loaded.published
    }
    if isinstance(target, Population):
        target = replace(target, x=target.x[:, kept])
    elif target is not None:
        study = published[target.from_study.name] if target.from_study else None
        target = replace(target, means=target.means[terms], sds=target.sds[terms], from_study=study)
    return Loaded(
        Encoding(covariates=[encoding.covariates[j] for j in kept]),
        tuple(replace(study, x=study.x[:, kept]) for study in loaded.studies),
        target,
        (*loaded.notes, *dropped.values()),
        loaded.inputs,
        constants(encoding, blocks, dropped),
        tuple(published.values()),
        loaded.captions,
    )
