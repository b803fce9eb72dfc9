"""A study's summary: all that leaves its site for the models to be pooled."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from trialbridge.core.arrays import Bools, fillable
from trialbridge.core.errors import FitError, InputError, count, suggest
from trialbridge.core.notes import Note, from_sentences, note
from trialbridge.core.stored import Record, Stored
from trialbridge.data.description.records import Description, describe
from trialbridge.data.disclosure import is_small
from trialbridge.data.merging import as_described
from trialbridge.data.studies import Encoding, Study
from trialbridge.network.first_stage import FirstStage
from trialbridge.network.fit_studies import fit_studies
from trialbridge.network.imputed import Imputed, has_visits, impute_studies, with_protected_times
from trialbridge.prediction.options import DevelopOptions

# More registries, trials or parts than this are held out in this many groups, not one by one.
FOLDS = 10


class Remainder(Record):
    """A lone registry, fitted again without some of its parts."""

    parts: list[str]
    first_stage: FirstStage


class StudySummary(Stored):
    KIND = "develop-summary"
    FORMAT = 3
    MIGRATIONS = {2: from_sentences}

    study: str
    settings: dict[str, Any]
    encoding: Encoding
    description: Description | None = None
    """Absent for coefficients that were handed in."""
    first_stage: FirstStage
    without: list[Remainder] = []
    notes: list[Note] = []

    @model_validator(mode="after")
    def _terms_are_known(self) -> Self:
        known = self.encoding.terms
        for stage in [self.first_stage, *(rest.first_stage for rest in self.without)]:
            if "plain" not in stage.fits:
                raise ValueError("the plain fit is missing")
            for term in stage.terms:
                if term not in known:
                    raise ValueError(f"'{term}' is not a term of the model. {suggest(term, known)}")
        return self


@dataclass(frozen=True)
class Summarised:
    summaries: list[StudySummary]
    notes: list[Note]
    """On the studies that could not be summarised."""
    imputed: list[Imputed]


def folds(names: Sequence[str]) -> list[list[str]]:
    return [sorted(names)[k::FOLDS] for k in range(min(len(names), FOLDS))]


def with_outcomes(study: Study) -> Study:
    """The rows that are fitted and scored."""
    kept = ~np.isnan(study.y)
    return study if kept.all() else study.after("With an outcome", kept)


def parts_of(study: Study, options: DevelopOptions) -> list[list[str]]:
    """The groups of values of `split` that are held out in turn; none if it does not apply."""
    if options.split is None or not options.is_registry(study.name):
        return []
    if study.parts is not None:
        return study.parts
    if options.split not in study.extra:
        raise InputError(f"Study '{study.name}' has no column '{options.split}' to split it by.")
    labels = study.extra[options.split].tolist()
    if blank := sum(not isinstance(value, str) or not value for value in labels):
        raise InputError(
            f"Study '{study.name}': '{options.split}' is missing in {count(blank, 'row')}. "
            "Give those patients a part, such as 'unknown'."
        )
    if len(set(labels)) < 2:
        raise InputError(
            f"Study '{study.name}': '{options.split}' has one value, so it cannot split the "
            "registry. Choose another column, such as the clinic or the region."
        )
    if study.cluster is not None and len(set(zip(study.cluster, labels, strict=True))) > len(
        set(study.cluster)
    ):
        raise InputError(
            f"Study '{study.name}': '{options.split}' divides some of its clusters, which must be "
            "held out whole. Split by the clusters' own column, or by one that groups them."
        )
    return folds(list(set(labels)))


def in_parts(study: Study, parts: Sequence[str], options: DevelopOptions) -> Bools:
    """Which rows belong to `parts`."""
    wanted = set(parts)
    return np.array(
        [value in wanted for value in study.extra[options.split or ""].tolist()], dtype=bool
    )


def _large_enough(study: Study, options: DevelopOptions) -> list[list[str]]:
    """A group of parts with a small arm joins the next smallest, to hide it in the scores."""
    return joined_parts(
        study, options, lambda part: not is_small(part.with_outcome, options.min_cell).any()
    )


def joined_parts(
    study: Study, options: DevelopOptions, is_safe: Callable[[Study], bool]
) -> list[list[str]]:
    """`parts_of`, in which a group that is not safe joins the next smallest; none, if all do."""

    def judged(parts: list[str]) -> tuple[bool, int, list[str]]:
        part = study.take(in_parts(study, parts, options))
        return is_safe(part), int(part.with_outcome.sum()), sorted(parts)

    groups = sorted(map(judged, parts_of(study, options)))
    while len(groups) > 1 and not groups[0][0]:
        groups = sorted([judged(groups[0][2] + groups[1][2]), *groups[2:]])
    return sorted(parts for *_, parts in groups) if len(groups) > 1 else []


def summarise(
    studies: Sequence[Study],
    encoding: Encoding,
    options: DevelopOptions,
    concealed: Collection[str] = (),
) -> Summarised:
    """The studies' rows must be in content order."""
    groups = [_large_enough(study, options) for study in studies]
    rests = [
        # Or else the whole less a remainder could give a part's few times.
        with_protected_times(study, options).take(~in_parts(study, parts, options))
        for study, group in zip(studies, groups, strict=True)
        for parts in group
    ]
    imputed = impute_studies(studies, encoding, options)
    others = impute_studies(rests, encoding, options, protected=True) if rests else []
    fitted = fit_studies([*imputed, *others], options)
    remainders = iter(fitted[len(studies) :])
    done = Summarised([], [], imputed)
    for study, stage, group in zip(studies, fitted, groups, strict=False):
        without = [(parts, next(remainders)) for parts in group]
        if isinstance(stage, FitError):
            done.notes.append(note("study_not_fitted", [study.name], reason=str(stage)))
            continue
        notes = [*study.notes, *_remarks(study, stage, options, study.name in concealed)]
        notes += [
            note("remainder_not_fitted", [study.name], parts=parts, reason=str(rest))
            for parts, rest in without
            if isinstance(rest, FitError)
        ]
        summary = StudySummary(
            study=study.name,
            settings=options.settings(),
            encoding=encoding,
            description=description_of(study, encoding, options),
            first_stage=stage,
            without=[
                Remainder(parts=parts, first_stage=rest)
                for parts, rest in without
                if isinstance(rest, FirstStage)
            ],
            notes=notes,
        )
        done.summaries.append(summary)
    return done


def description_of(study: Study, encoding: Encoding, options: DevelopOptions) -> Description:
    """Missing values among everyone, but distributions among the fitted patients only.

    Two sets of means would differ by the covariates of the few who have no outcome.
    """
    study = as_described(study, encoding, options)
    min_cell, fitted = options.min_cell, with_outcomes(study)
    everyone = describe(study, encoding, min_cell, options.outcome_type)
    if fitted is study:
        return everyone
    covariates = [
        ours.model_copy(update={"missing": theirs.missing})
        for ours, theirs in zip(
            describe(fitted, encoding, min_cell).covariates, everyone.covariates, strict=True
        )
    ]
    return everyone.model_copy(update={"covariates": covariates, "steps": list(fitted.steps)})


def _remarks(
    study: Study, stage: FirstStage, options: DevelopOptions, concealed: bool
) -> Iterator[Note]:
    """Counts stay in the description, where the disclosure check looks for them."""
    own, scored = [study.name], ~np.isnan(study.y)
    if fillable(study.x[scored]).any():
        yield note("covariates_imputed", own, imputations=options.imputations)
    if stage.dropout_shift is not None:
        visits: dict[str, Any] = {"auxiliary": options.auxiliary} if has_visits(study) else {}
        yield note("dropout_weighted" if stage.followed else "dropout_modelled", own, **visits)
    elif not scored.all():
        yield note("dropout_omitted", own)
    if stage.censoring_weighted:
        yield note("censoring_weighted", own)
    if stage.withheld:
        yield note("withheld_terms", own, terms=stage.withheld, min_cell=options.min_cell)
    sloped = {c.treatment for c in stage.fits["plain"].coefficients if c.term in stage.terms}
    if stage.terms and (not sloped or (len(stage.arms) > 1 and sloped == {stage.treatments[0]})):
        yield note("reduced_fit", own, lacking="interactions" if sloped else "slopes")
    for arm in () if concealed else stage.treatments:
        y = study.y[scored & (study.arm == study.arms.index(arm))]
        if not options.outcome_type.fewer_events(len(y), y.mean()):
            yield note("uniform_arm", own, arm=arm, everybody=bool(y[0]))
