"""A study's summary: all that leaves its site for the models to be pooled."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from trialbridge.core.arrays import Bools
from trialbridge.core.errors import FitError, InputError, count, listing, suggest
from trialbridge.core.stored import Record, Stored
from trialbridge.data.describe import Description, describe
from trialbridge.data.encoding import Encoding
from trialbridge.data.studies import Study
from trialbridge.network.first_stage import INTERCEPT, FirstStage
from trialbridge.network.fit_studies import fit_studies
from trialbridge.network.imputed import Imputed, impute_studies
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.small_cells import arm_sizes, is_small

# More registries, trials or parts than this are held out in this many groups, not one by one.
FOLDS = 10


class Remainder(Record):
    """A lone registry, fitted again without some of its parts."""

    parts: list[str]
    first_stage: FirstStage


class StudySummary(Stored):
    KIND = "develop-summary"
    FORMAT = 2

    study: str
    settings: dict[str, Any]
    encoding: Encoding
    description: Description | None = None
    """Absent for coefficients that were handed in."""
    first_stage: FirstStage
    without: list[Remainder] = []
    notes: list[str] = []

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
    notes: list[str]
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
    if options.split not in study.extra:
        raise InputError(f"Study '{study.name}' has no column '{options.split}' to split it by.")
    labels = study.extra[options.split].tolist()
    if blank := sum(not isinstance(value, str) or not value for value in labels):
        raise InputError(
            f"Study '{study.name}': '{options.split}' is missing in {count(blank, 'row')}. "
            "Give those patients a part, or filter them out."
        )
    if len(set(labels)) < 2:
        raise InputError(
            f"Study '{study.name}': '{options.split}' has one value, so it cannot split the "
            "registry. Choose another column, such as the clinic or the region."
        )
    return folds(list(set(labels)))


def in_parts(study: Study, parts: Sequence[str], options: DevelopOptions) -> Bools:
    """Which rows belong to `parts`."""
    wanted = set(parts)
    return np.array(
        [value in wanted for value in study.extra[options.split or ""].tolist()], dtype=bool
    )


def _large_enough(
    study: Study, groups: list[list[str]], options: DevelopOptions
) -> list[list[str]]:
    """A group of parts with a small arm joins the next smallest, to hide it in the scores."""
    sized = [(arm_sizes(study.take(in_parts(study, parts, options))), parts) for parts in groups]
    while len(sized) > 1 and any(is_small(sizes, options.min_cell).any() for sizes, _ in sized):
        sized.sort(key=lambda pair: (not is_small(pair[0], options.min_cell).any(), pair[0].sum()))
        (few, these), (more, those), *rest = sized
        sized = [(few + more, sorted(these + those)), *rest]
    return sorted(parts for _, parts in sized) if len(sized) > 1 else []


def summarise(
    studies: Sequence[Study],
    encoding: Encoding,
    options: DevelopOptions,
    concealed: Collection[str] = (),
) -> Summarised:
    """The studies' rows must be in content order."""
    groups = [_large_enough(study, parts_of(study, options), options) for study in studies]
    rests = [
        study.take(~in_parts(study, parts, options))
        for study, group in zip(studies, groups, strict=True)
        for parts in group
    ]
    imputed = impute_studies([*studies, *rests], encoding, options)
    fitted = fit_studies(imputed, options)
    remainders = iter(fitted[len(studies) :])
    found = Summarised([], [], imputed[: len(studies)])
    for study, stage, group in zip(studies, fitted, groups, strict=False):
        without = [(parts, next(remainders)) for parts in group]
        if isinstance(stage, FitError):
            found.notes.append(f"Study '{study.name}' was left out: {stage}.")
            continue
        notes = [*study.notes, *_remarks(study, stage, options, study.name in concealed)]
        notes += [
            f"Study '{study.name}' could not be fitted without {listing(parts)}: {rest}."
            for parts, rest in without
            if isinstance(rest, FitError)
        ]
        summary = StudySummary(
            study=study.name,
            settings=options.settings(),
            encoding=encoding,
            description=_description(study, encoding, options.min_cell),
            first_stage=stage,
            without=[
                Remainder(parts=parts, first_stage=rest)
                for parts, rest in without
                if isinstance(rest, FirstStage)
            ],
            notes=notes,
        )
        found.summaries.append(summary)
    return found


def _description(study: Study, encoding: Encoding, min_cell: int) -> Description:
    """Missing values among everyone, but distributions among the fitted patients only.

    Two sets of means would differ by the covariates of the few who have no outcome.
    """
    everyone, fitted = describe(study, encoding, min_cell), with_outcomes(study)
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
) -> list[str]:
    """Counts stay in the description, where the disclosure check looks for them."""
    notes, where = [], f"Study '{study.name}'"
    scored = ~np.isnan(study.y)
    missing = np.isnan(study.x)[scored]
    if (missing.any(axis=0) & ~missing.all(axis=0)).any():
        notes.append(f"{where}: missing covariates were imputed {options.imputations} times.")
    if stage.dropout_shift is not None:
        notes.append(
            f"{where}: missing outcomes were predicted from the arm and covariates for the fit, "
            "which assumes that they are missing at random given those. They were not scored."
        )
    elif not scored.all():
        notes.append(
            f"{where}: patients without an outcome were neither fitted nor scored, which assumes "
            "that it is missing at random given the arm and covariates."
        )
    if stage.withheld:
        notes.append(
            f"{where}: fewer than {options.min_cell} patients of an arm stand apart in "
            f"{listing(stage.withheld)}, so its own fit has no coefficient for them alone."
        )
    sloped = {c.treatment for c in stage.fits["plain"].coefficients if c.term != INTERCEPT}
    if stage.terms and (not sloped or (len(stage.arms) > 1 and sloped == {stage.treatments[0]})):
        notes.append(
            f"{where} has too little information for {'interactions' if sloped else 'slopes'} of "
            "its own, and gives only the coefficients that it can estimate."
        )
    if options.event is not None and not concealed:
        for arm in stage.treatments:
            outcomes = study.y[scored & (study.arm == study.arms.index(arm))]
            if not np.ptp(outcomes):
                notes.append(
                    f"{where}: {'everybody' if outcomes[0] else 'nobody'} on '{arm}' had the "
                    "event, so the study bounds that arm's risk on one side only."
                )
    return notes
