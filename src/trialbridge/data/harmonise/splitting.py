"""From a harmonised table to its studies, with the count of people at each step."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialbridge.core import Floats, InputError, Ints, count, listing, note
from trialbridge.data import limits
from trialbridge.data.check.repeats import check_repeated_rows, check_unnamed_id
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.ancillary import read_ancillary, with_ancillary
from trialbridge.data.harmonise.clusters import with_clusters, within_clusters
from trialbridge.data.harmonise.keys import HarmonisedTable
from trialbridge.data.labels import fold, spellings
from trialbridge.data.options import Options
from trialbridge.data.read.columns import Text, as_text
from trialbridge.data.read.numerals import means_missing
from trialbridge.data.sources import DataKeys
from trialbridge.data.studies import FIRST_STEP, Change, Encoding, Step, Study
from trialbridge.outcomes.reading import Response


def split(
    part: HarmonisedTable,
    keys: DataKeys,
    encoding: Encoding,
    columns: Sequence[Floats],
    behind_bands: Mapping[str, Floats],
    response: Response,
    arm_spellings: Mapping[str, str],
    options: Options,
    extra: Sequence[str],
    findings: Findings,
) -> list[Study]:
    """`columns` are the encoded covariates."""
    everyone = len(part.table.ids)
    if keys.study is None:
        study = _one_spelling(as_text(part.table.columns[options.study]))
    else:
        _check_one_study(part, keys.study, options)
        study = Text(np.zeros(everyone, np.int8), [keys.study])
    arm = _one_spelling(as_text(part.table.columns[options.arm]), arm_spellings)
    kept = part.kept
    _check_labelled(part, keys, options, {options.study: study[kept], options.arm: arm[kept]})
    way_out = "Check that the right column is named."
    limits.check_limit(len(study.names), limits.STUDIES, f"{part.where} has", "studies", way_out)
    limits.check_limit(len(arm.names), limits.STUDIES, f"{part.where} has", "arms", way_out)

    tallies = [(FIRST_STEP, _tally(study, arm))]
    tallies += [(one.step, _tally(study[one.kept], arm[one.kept])) for one in part.filters]
    order = np.argsort(study.codes[kept], kind="stable")
    sizes = tallies[-1][1].sum(axis=1)
    arm_codes = arm.codes[kept]
    labels = {name: as_text(part.columns[name]) for name in extra if name in part.columns}
    labels = {name: _one_spelling(text) for name, text in labels.items()}
    changes = tuple(part.changes)
    if keys.change_from:
        changes += (Change(column=options.outcome, change=f"change from '{keys.change_from}'"),)
    unnamed = part.unnamed_id
    ancillary, clusters = read_ancillary(part, options, findings), None
    if keys.cluster and part.require(keys.cluster, findings):
        clusters = _one_spelling(as_text(part.columns[keys.cluster]))
        clusters = clusters.renamed("" if means_missing(name) else name for name in clusters.names)
    studies = []
    # One pass in the file's order is far quicker than one for each study, and usually settles it.
    distinct = not part.table.has_id or pd.Index(part.ids, part.ids.dtype, copy=False).is_unique
    x, y, ends = _stacked(columns, order), response.y[order], np.cumsum(sizes)
    for code, name in enumerate(study.names):
        block = slice(ends[code] - sizes[code], ends[code])
        rows = order[block]
        if not len(rows):
            findings.notes.append(note("study_filtered_out", [name], table=part.where))
            continue
        present = np.flatnonzero(tallies[-1][1][code]).tolist()
        present.sort(key=lambda a: (arm.names[a] != options.control, fold(arm.names[a])))
        position = np.zeros(len(arm.names), int)
        position[present] = np.arange(len(present))
        own = {key: text[rows].spread(text.names, None, object) for key, text in labels.items()}
        one = Study(
            name=name,
            arms=tuple(arm.names[a] for a in present),
            arm=position.take(arm_codes.take(rows)),
            x=x[block],
            y=y[block],
            ids=part.ids[rows],
            extra={key: values for key, values in own.items() if labels[key][rows].counts},
            steps=tuple(_step(step, tally[code], arm.names, present) for step, tally in tallies),
            changes=changes,
            exposure=None if response.exposure is None else response.exposure[rows],
            non_event=response.non_event,
            status=None if response.status is None else response.status[rows],
            behind_bands={name: values[rows] for name, values in behind_bands.items()},
        )
        with findings.gathering():
            one = with_ancillary(one, ancillary, rows, options)
            if clusters is not None:
                one = with_clusters(one, clusters[rows], str(keys.cluster), encoding)
            if options.id and not distinct:
                _check_ids(one, options.id)
            elif unnamed:
                _check_unnamed(one, unnamed[0], unnamed[1][rows])
            if not options.id and not findings.unusable:
                check_repeated_rows(replace(one, x=within_clusters(one.x, one.cluster)))
                if one.exposure is not None:  # Times show copies that a few categories cannot.
                    timed = within_clusters(np.column_stack([one.x, one.exposure]), one.cluster)
                    check_repeated_rows(replace(one, x=timed))
        studies.append(one)
    return studies


def _check_unnamed(study: Study, column: str, ids: Floats) -> None:
    x, arm = study.x, study.arm if study.cluster is None else None
    if study.cluster is not None:  # Each may number its patients from 1.
        x = within_clusters(x, study.cluster)
        ids = ids * (study.cluster.max() + 1) + study.cluster
    way_out = "If they are different patients, name their identifier with the option id."
    check_unnamed_id(column, ids, x, f"Study '{study.name}'", way_out, arm)


def _check_one_study(part: HarmonisedTable, name: str, options: Options) -> None:
    """Merging trials would break the comparison within each."""
    if name in part.table.header and (name == options.study or name not in part.columns):
        raise InputError(
            f"{part.where} has a column '{name}', but in a table's own keys, study is the name of "
            f"its one study. To read that column, use rename.{options.study} = '{name}'."
        )
    if options.study in part.columns:
        held = _one_spelling(as_text(part.columns[options.study])).counts
        if len(held) > 1:
            raise InputError(
                f"{part.subject(options.study)} holds {listing(held, 6)}, but the key study makes "
                f"them one study, '{name}'. Remove that key, or keep one study's rows."
            )


def _check_labelled(
    part: HarmonisedTable, keys: DataKeys, options: Options, labels: dict[str, Text]
) -> None:
    problems = []
    for name, text in labels.items():
        if empty := int(np.count_nonzero(text.codes < 0)):
            problems.append(
                f"{part.subject(name)} is empty in {count(empty, 'row')}. Fill them in, or keep "
                f"only the rows with a known {name}."
            )
        # R writes a missing label as NA, which would pass for one more arm or study.
        meant = fold(name) in map(fold, keys.recode) or "NA" in (options.control, keys.study)
        if "NA" in text.names and not meant and (unsure := text.counts.get("NA")):
            problems.append(
                f"{part.subject(name)} is 'NA' in {count(unsure, 'row')}. Fill them in or, "
                "if NA is a name, list it in a recode."
            )
    if problems:
        raise InputError("\n".join(problems))


def _one_spelling(text: Text, fixed: Mapping[str, str] | None = None) -> Text:
    spelt = spellings(Counter(text.counts)) | dict(fixed or {})
    return text.renamed(spelt.get(fold(name), "") for name in text.names)


def _tally(study: Text, arm: Text) -> Ints:
    """Rows by study and arm; the last column holds the rows without an arm."""
    shape = len(study.names) + 1, len(arm.names) + 1
    cells = (study.codes.astype(np.intp) + 1) * shape[1] + arm.codes + 1
    return np.roll(np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)[1:], -1, axis=1)


def _step(step: str, tally: Ints, arms: Sequence[str], first: list[int]) -> Step:
    others = sorted(set(np.flatnonzero(tally[:-1]).tolist()) - set(first), key=arms.__getitem__)
    by_arm = {arms[a]: int(tally[a]) for a in [*first, *others]}
    return Step(step=step, n=int(tally.sum()), by_arm=by_arm)


def _stacked(columns: Sequence[Floats], order: Ints) -> Floats:
    x = np.empty((len(order), len(columns)), order="F")
    for j, column in enumerate(columns):
        column.take(order, out=x[:, j], mode="clip")  # The default mode copies twice.
    return x


def _check_ids(study: Study, column: str) -> None:
    ids = pd.Index(study.ids, dtype=study.ids.dtype, copy=False)
    if ids.is_unique:
        return
    again = [one for one in ids[ids.duplicated()].dropna().unique() if one not in ("", "NA", ".")]
    if again:
        raise InputError(
            f"Study '{study.name}' has more than one row for {count(len(again), 'patient')} in "
            f"'{column}', such as {listing(again[:3])}. Keep one row each, such as one visit."
        )
