"""Merging or leaving out, at a site, what would describe under `min_cell` of its patients.

It is done to the rows, before anything is worked out. Every number that leaves the site then comes
from the same rows, so no difference between two of them can undo it. No patient is removed.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from trialbridge.core import Bools, Floats, Ints, Note, frame, note, two_valued
from trialbridge.data.canonical import in_content_order
from trialbridge.data.disclosure import (
    PATIENTS_A_PARAMETER,
    apart,
    is_small,
    parameters,
    refusals,
    reveals,
)
from trialbridge.data.dominance import dominant
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.labels import label
from trialbridge.data.options import Options
from trialbridge.data.studies import Covariate, Encoding, MergedCategory, Merges, Population, Study
from trialbridge.learners.by_arm.cumulative_logit import middle_cut

if TYPE_CHECKING:
    from pandas import DataFrame

# Naming one of these as rare tells nobody's measurement.
CODES = ({0, 1}, {1, 2})


def merged(study: Study, encoding: Encoding, options: Options, *, levels: bool = True) -> Study:
    """The rows that the site exports, in content order, with their `merges` and a note of each."""
    study = replace(study, merges=Merges(min_cell=(least := options.min_cell)))
    study = _with_merged_levels(study, options) if levels else study
    arms, x = _fitted_arms(study, least), study.x.copy()
    left_out, capped, categories = {}, {}, {}
    for covariate, values in zip(encoding.covariates, x.T, strict=True):
        name, seen = covariate.name, ~np.isnan(values)
        if not reveals(covariate, values, arms.values(), least):
            continue
        known = values[seen & ~np.isnan(study.y)]
        if is_small(np.array([np.sum(seen & rows) for rows in arms.values()]), least).any():
            left_out[name] = "left_out_few_values"
        elif _has_categories(covariate, values, arms, least):
            categories[name] = _merge_categories(covariate, values, study, arms, least)
        elif not (two_valued(known) or dominant(known, least)):
            capped[name] = [k for k, rows in arms.items() if _cap(covariate, values, rows, least)]
        if name in left_out or reveals(covariate, values, arms.values(), least):
            left_out.setdefault(name, "left_out_dominated")
            values[:] = np.nan
    left_out |= _thin_out(replace(study, x=x), encoding, least)
    notes = [
        note(why, [study.name], columns=columns, min_cell=least)
        for why in sorted(set(left_out.values()))
        if (columns := sorted(name for name in left_out if left_out[name] == why))
    ]
    notes += [
        note("capped_values", [study.name], column=name, arms=capped[name], min_cell=least)
        for name in sorted(capped.keys() - left_out)
    ]
    kept = [one for name in sorted(categories.keys() - left_out) for one in categories[name]]
    study = _with_few_gaps(_recorded(study, x, encoding, kept, notes), encoding)
    return in_content_order(study, encoding)  # The order must not tell who was merged.


def with_merged_categories(study: Study, encoding: Encoding, options: Options) -> Study:
    """The part of `merged` that keeps every covariate and the outcome, which weighting needs."""
    least, x, done = options.min_cell, study.x.copy(), []
    arms = {name: study.arm == a for a, name in enumerate(study.arms)}
    for covariate, values in zip(encoding.covariates, x.T, strict=True):
        if _has_categories(covariate, values, arms, least):
            done += _merge_categories(covariate, values, study, arms, least)
    done.sort(key=lambda one: one.covariate)
    return _recorded(replace(study, merges=Merges(min_cell=least)), x, encoding, done)


def changes(given: Sequence[Study], exported: Sequence[Study]) -> list[str]:
    """For the custodian. The centre has the same sentences, from the summaries' notes."""
    pairs = zip(given, exported, strict=True)
    return [str(one) for before, after in pairs for one in after.notes[len(before.notes) :]]


def preview(
    exported: Iterable[tuple[Study | Population, int]],
    merges: Sequence[str],
    encoding: Encoding,
    options: Options,
) -> "DataFrame":
    """What an export would refuse or change, without telling any arm's outcomes."""
    refused = [
        f"'{c.name}' needs variables.{c.name}.levels, so that every site codes it alike."
        for c in encoding.covariates
        if c.levels is not None and c.bands is None and options.variable(c.name).levels is None
    ]
    for rows, size in exported:
        refused += refusals(rows, encoding, options, size, blind=True)
    lines = [("refuse", line) for line in dict.fromkeys(refused)]
    return frame([*lines, *(("change", m) for m in merges)], "action detail")


def _recorded(
    study: Study,
    x: Floats,
    encoding: Encoding,
    categories: list[MergedCategory],
    notes: Sequence[Note] = (),
) -> Study:
    assert study.merges is not None
    merges = study.merges.model_copy(update={"categories": categories})
    same = dict(zip(encoding.names, (x == study.x).T, strict=True))
    return replace(
        study,
        x=x,
        behind_bands={k: np.where(same[k], v, np.nan) for k, v in study.behind_bands.items()},
        merges=merges,
        notes=(*study.notes, *notes, *_category_notes(study.name, merges)),
    )


def _fitted_arms(study: Study, min_cell: int) -> dict[str, Bools]:
    """Those with an outcome. A small arm cannot be mended, and must not cost the others a term."""
    arms = {name: (study.arm == a) & ~np.isnan(study.y) for a, name in enumerate(study.arms)}
    return {name: rows for name, rows in arms.items() if rows.sum() >= min_cell}


def _has_categories(
    covariate: Covariate, values: Floats, arms: dict[str, Bools], min_cell: int
) -> bool:
    """A number's two values are categories if they are codes, or each is common in some arm."""
    if covariate.levels is not None:
        return True
    if not two_valued(known := values[~np.isnan(values)]):
        return False
    both = set(np.unique(known).tolist())
    return both in CODES or all(
        any(np.sum(values[rows] == value) >= min_cell for rows in arms.values()) for value in both
    )


def _merge_categories(
    covariate: Covariate, values: Floats, study: Study, arms: dict[str, Bools], min_cell: int
) -> list[MergedCategory]:
    """In place. A rare one joins its arm's commonest, or the nearest band that is large enough.

    The other arms keep it, or else one small arm would undo a whole registry's adjustment.
    """
    done = []
    for arm, rows in arms.items():
        codes, counts = np.unique(values[rows & ~np.isnan(values)], return_counts=True)
        if counts.sum() < min_cell:
            continue
        hosts = np.flatnonzero(counts >= min(min_cell, counts.max()))
        hosts = hosts if counts.max() >= min_cell else hosts[:1]
        for k in np.setdiff1d(np.arange(len(codes)), hosts):
            distance = np.abs(codes[hosts] - codes[k]) * (covariate.bands is not None)
            rare, into = codes[[k, hosts[np.lexsort([-counts[hosts], distance])[0]]]].tolist()
            values[(study.arm == study.arms.index(arm)) & (values == rare)] = into
            names = (covariate.levels[int(v)] if covariate.levels else v for v in (rare, into))
            pair = dict(zip(("rare", "into"), names, strict=True))
            done.append(MergedCategory(arm=arm, covariate=covariate.name, **pair))
    return done


def _category_notes(study: str, merges: Merges) -> Iterator[Note]:
    arms: dict[tuple[str, str], list[str]] = {}
    for one in merges.categories:
        rare, into = (f"{one.covariate}={label(value)}" for value in (one.rare, one.into))
        arms.setdefault((rare, into), []).append(one.arm)
    for (rare, into), own in arms.items():
        least = merges.min_cell
        yield note("merged_category", [study], rare=rare, into=into, arms=own, min_cell=least)


def _cap(covariate: Covariate, values: Floats, rows: Bools, min_cell: int) -> bool:
    """In place: an arm's few values that stand out go to the nearest of the others, or a knot."""
    rows = rows & ~np.isnan(values)
    own = values[rows]
    for knot in reversed((covariate.knots or [])[:-2]):
        if np.sum(own > knot) < min_cell:
            own = np.minimum(own, knot)
    for k in range(len(covariate.terms) if len(own) else 0):
        term = covariate.columns(own)[:, k]
        if few := dominant(term, min_cell):
            others = own[np.argsort(np.abs(term - np.median(term)))[:-few]]
            own = np.clip(own, others.min(), others.max())
    changed, values[rows] = bool((own != values[rows]).any()), own
    return changed


def _thin_out(study: Study, encoding: Encoding, min_cell: int) -> dict[str, str]:
    """Blanks covariates in place: those with most terms first, then by name, from the last."""
    fitted, left_out = ~np.isnan(study.y), {}
    rows = study.take(fitted)

    def without(j: int) -> Study:
        return replace(rows, x=np.where(np.arange(rows.x.shape[1]) == j, np.nan, rows.x))

    def leave_out(j: int, why: str) -> None:
        study.x[:, j] = rows.x[:, j] = np.nan
        left_out[encoding.names[j]] = why

    sizes = [(len(c.terms), c.name, j) for j, c in enumerate(encoding.covariates)]
    order = [j for *_, j in sorted(sizes, reverse=True)]
    for j in order:
        if PATIENTS_A_PARAMETER * (now := parameters(rows, encoding)) <= len(rows.y):
            break
        if parameters(without(j), encoding) < now:
            leave_out(j, "left_out_parameters")
    while min_cell > 1 and (now := len(apart(rows, encoding))):
        helps = (j for j in order if len(apart(without(j), encoding)) < now)
        if (first := next(helps, None)) is None:
            break
        leave_out(first, "left_out_repeated")
    return left_out


def _with_merged_levels(study: Study, options: Options) -> Study:
    """Neighbouring levels join in every arm alike, which leaves proportional odds as they were."""
    names, least = options.outcome_type.levels, options.min_cell
    arms = _fitted_arms(study, least).values() if names else ()
    counts = np.array([np.bincount(study.y[rows].astype(int), None, len(names)) for rows in arms])
    if not is_small(counts, least).any() or len(groups := _level_groups(counts, least)) < 2:
        return study
    counted_as = list(range(len(names)))
    for group in groups:
        for k in group:
            counted_as[k] = _stands_for(group, len(names))
    y, known = study.y.copy(), ~np.isnan(study.y)
    y[known] = np.take(counted_as, y[known].astype(int))
    notes = [
        note(
            "merged_levels",
            [study.name],
            levels=[names[k] for k in group],
            into=names[counted_as[group[0]]],
            min_cell=least,
        )
        for group in groups
        if len(group) > 1
    ]
    merges = Merges(min_cell=least, levels=counted_as)
    return replace(study, y=y, merges=merges, notes=(*study.notes, *notes))


def _level_groups(counts: Ints, min_cell: int) -> list[list[int]]:
    """`counts` is arms by levels. Each run of levels has nobody, or enough, in every arm.

    Of the ways to cut the scale so, this keeps most of its information, which goes with 1 − Σp³.
    The model's intercept is the middle cut, so that stays if it can.
    """
    middle = middle_cut(levels := counts.shape[1])
    below, shares = np.pad(counts.cumsum(axis=1), [(0, 0), (1, 0)]), counts.sum(0) / counts.sum()
    best: dict[int, tuple[float, list[list[int]]]] = {0: (0.0, [])}
    for end in range(1, levels + 1):
        ways = [
            (
                # A cut that adds no information is kept too.
                loss + shares[start:end].sum() ** 3 + (start <= middle < end - 1) - 1e-9,
                [*groups, list(range(start, end))],
            )
            for start, (loss, groups) in best.items()
            if not is_small(below[:, end] - below[:, start], min_cell).any()
        ]
        if ways:
            best[end] = min(ways)
    groups = best[levels][1]
    return groups if sum(bool(shares[group].any()) for group in groups) > 1 else []


def _stands_for(group: list[int], levels: int) -> int:
    """The level nearest the middle cut, unless that would leave nobody on one side of the cut."""
    middle = middle_cut(levels)
    if middle in group[:-1] and (group[0] == 0 or group[-1] == levels - 1):
        return 0 if group[0] == 0 else levels - 1
    return min(group, key=lambda k: abs(k - middle - 0.4))


def _few_gaps(study: Study, min_cell: int) -> Bools:
    """Patients by covariates: the missing values of which an arm has only a few."""
    gaps = np.isnan(study.x)
    gaps &= ~gaps[~np.isnan(study.y)].all(axis=0)
    counts = np.array([gaps[study.arm == a].sum(axis=0) for a in range(len(study.arms))])
    return gaps & is_small(counts, min_cell)[study.arm]


def _with_few_gaps(study: Study, encoding: Encoding) -> Study:
    assert study.merges is not None
    least = study.merges.min_cell
    if not (names := sorted(np.compress(_few_gaps(study, least).any(axis=0), encoding.names))):
        return study
    said = note("few_missing", [study.name], columns=list(map(str, names)), min_cell=least)
    return replace(study, notes=(*study.notes, said))


def as_described(study: Study, encoding: Encoding, options: Options) -> Study:
    """For an export's description: a few missing values count as their first imputation."""
    if study.merges is None or not (few := _few_gaps(study, options.min_cell)).any():
        return study
    kind = options.outcome_type
    filled = impute_study(study, encoding, options.seed, 0, outcomes=False, kind=kind)
    return replace(study, x=np.where(few, filled.x, study.x))
