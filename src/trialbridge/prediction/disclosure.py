"""Disclosure control: keeping the outcomes of fewer than `min_cell` patients out of every file.

Hiding a row of a table is not enough: the models with and without a study differ by that study's
own regression. So whatever that regression could tell of a few patients is kept out of it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import Floats, InputError, Note, count, listing, note
from trialbridge.data.disclosure import dominated, is_small, parameters, refusals, review
from trialbridge.data.dominance import dominant
from trialbridge.data.labels import fold
from trialbridge.data.merging import merged
from trialbridge.data.studies import Encoding, Study
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.summary import in_parts, joined_parts, parts_of, with_outcomes
from trialbridge.prediction.validation.records import StudyScores


def for_export(study: Study, encoding: Encoding, options: DevelopOptions) -> Study:
    """With small cells merged or left out, and parts joined until each is safe by itself."""
    study = merged(study, encoding, options)

    def is_safe(part: Study) -> bool:
        return not refusals(part, encoding, options, parameters(part, encoding))

    asked, parts = parts_of(study, options), joined_parts(with_outcomes(study), options, is_safe)
    notes = [note("parts_joined", [study.name], parts=one) for one in parts if one not in asked]
    if asked and not parts:
        notes.append(note("not_split", [study.name], column=options.split))
    return replace(study, parts=parts, notes=(*study.notes, *notes))


def exported_rows(
    studies: Sequence[Study], encoding: Encoding, options: DevelopOptions
) -> Iterator[tuple[Study, int]]:
    """Each set of patients that an export describes, with its model's parameters."""
    for study in studies:
        for rows in _described(with_outcomes(study), options):
            yield rows, parameters(rows, encoding)


def check_studies(
    studies: Sequence[Study], encoding: Encoding, options: DevelopOptions
) -> list[str]:
    """Stop, naming every problem; or list the small counts that the custodian should approve."""
    return review(exported_rows(studies, encoding, options), encoding, options)


def revealing(
    studies: Sequence[Study], encoding: Encoding, options: DevelopOptions
) -> tuple[str, ...]:
    """Why results from these studies may not be saved, even on one machine."""
    fitted = [with_outcomes(study) for study in studies]
    problems = [
        problem
        for study in fitted
        for rows in _described(study, options)
        for problem in dominated(rows, encoding, options)
    ]
    everyone = np.vstack([study.x for study in fitted])
    return tuple(problems or _own_terms(everyone, encoding, options.min_cell))


def _own_terms(x: Floats, encoding: Encoding, min_cell: int) -> Iterator[str]:
    """A term that only a few patients have fits their outcomes, and covaries with their values."""
    for covariate, values in zip(encoding.covariates, x.T, strict=True):
        name, levels = covariate.name, covariate.levels or ()
        sizes = {f"{name}={level}": int((values == i).sum()) for i, level in enumerate(levels)}
        for cell, n in (sizes or {f"an unusual '{name}'": dominant(values, min_cell)}).items():
            if 0 < n < min_cell:
                yield (
                    f"All studies together have {count(n, 'patient')} with {cell}, whose values "
                    f"would follow from the model. Merge categories, or take '{name}' out of the "
                    "covariates."
                )


def _described(study: Study, options: DevelopOptions) -> Iterator[Study]:
    """The whole less a remainder gives a part, so each part must be safe by itself."""
    yield study
    for parts in parts_of(study, options):
        part = study.take(in_parts(study, parts, options))
        yield replace(part, name=f"{study.name}: {', '.join(parts)}", steps=())


def check_scores(scores: StudyScores, study: Study, options: DevelopOptions) -> None:
    """Those who are scored, and those who were fitted but are not, must each be enough.

    Bins and quarters need no check: they were merged until each hid its patients.
    """
    fitted, min_cell = with_outcomes(study), options.min_cell
    for one in scores.validations:
        if any(0 < len({*own} & {*one.parts}) < len(own) for own in parts_of(study, options)):
            raise InputError(
                f"Study '{study.name}': the models hold out {listing(one.parts)}, which is too "
                "small to score by itself. Summarise with this min_cell, and pool again."
            )
        rows = fitted.take(in_parts(fitted, one.parts, options)) if one.parts else fitted
        sizes = dict(
            zip(map(fold, rows.arms), np.bincount(rows.arm, None, len(rows.arms)), strict=True)
        )
        few = [
            arm.treatment
            for arm in one.models[0].arms
            if arm.n < min_cell or 0 < sizes[fold(arm.treatment)] - arm.n < min_cell
        ]
        if few:
            raise InputError(
                f"Study '{study.name}': on {listing(few)}, fewer than {min_cell} patients are "
                "complete cases, or fewer are not, so the scores would give their outcomes away. "
                "Score everyone, by leaving as_published off."
            )


@dataclass(frozen=True)
class Protected:
    studies: list[Study]
    concealed: list[str]
    """Trials that are pooled, but never shown, scored or held out by themselves."""
    notes: list[Note]


def protect(studies: Sequence[Study], options: DevelopOptions) -> Protected:
    """Many trials with a small arm hide each other. Otherwise the small arms are left out."""
    least = options.min_cell
    small = {s.name: is_small(s.with_outcome, least) for s in studies}
    crowd = [s for s in studies if small[s.name].any() and not options.is_registry(s.name)]
    # Those that cannot be fitted hide nobody.
    crowd = [
        s for s in crowd if s.with_outcome.sum() - len(s.arms) >= options.outcome_type.fewest_df
    ]
    while crowd:
        sharing = Counter(arm for study in crowd for arm in study.arms)
        hidden = [study for study in crowd if min(sharing[arm] for arm in study.arms) >= least]
        if len(hidden) == len(crowd):
            break
        crowd = hidden
    kept, concealed = [], [study.name for study in crowd]
    notes = [note("concealed_trials", concealed, min_cell=least)] if crowd else []
    for study in studies:
        few = small[study.name]
        if study.name in concealed or not few.any():
            kept.append(study)
        elif few.all():
            notes.append(note("small_study", [study.name], min_cell=least))
        else:
            rest = study.after(f"In arms with at least {least} outcomes", ~few[study.arm])
            arms = np.compress(few, study.arms).tolist()
            dropped = note("small_arms", [study.name], arms=arms, min_cell=least)
            kept.append(replace(rest, notes=(*study.notes, dropped)))
    return Protected(kept, concealed, notes)
