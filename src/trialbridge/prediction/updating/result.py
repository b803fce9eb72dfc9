"""The result of `Model.validate`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from trialbridge.core import InputError, Note, distinct, frame, listing, note
from trialbridge.core.first_screen import FirstScreen, concerns
from trialbridge.core.notes import merge_studies
from trialbridge.core.result import Result
from trialbridge.data.description.records import Description
from trialbridge.data.description.tables import frames
from trialbridge.data.labels import repeated
from trialbridge.data.studies import Encoding
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.summary import description_of
from trialbridge.prediction.updating.answers import answers, question
from trialbridge.prediction.updating.rows import NewRows
from trialbridge.prediction.updating.scoring import ScoredStudy, digest, revealing, scored_studies
from trialbridge.prediction.validation.doubts import poor_predictions
from trialbridge.prediction.validation.performance import score_tables, scored_earlier
from trialbridge.prediction.validation.records import StudyScores

# Of the root mean squared error.
FAIR_EFFECT = 0.05
# Patients, and of those both with and without any event.
ENOUGH = 100


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ModelValidation(Result):
    job = "validate"
    drawn_as = Fit
    """It has what the figures and tables of a fit's performance read."""

    options: DevelopOptions
    model: Equation
    descriptions: tuple[Description, ...] = ()
    """None come from other sites."""

    @property
    def models(self) -> dict[str, Equation]:
        return {self.model.name: self.model}

    @property
    def encoding(self) -> Encoding:
        return self.model.encoding

    @cached_property
    def first_screen(self) -> FirstScreen:
        given = self.model, self.options, self.tables
        earlier = (str(one) for one in self.coded_notes if one.code == "scored_earlier")
        return FirstScreen(
            question(*given),
            [*answers(*given), *earlier],
            concerns(self.coded_notes, self.names),
            aside="The intervals are for these patients' settings, and take the model as given.",
        )


def validated(model: Equation, rows: NewRows) -> ModelValidation:
    """The stages that separate sites would run, with no files between them."""
    options, (scored, notes) = rows.options, scored_studies(model, rows)
    result = from_scores(model, scored, options, [*rows.loaded.notes, *notes])
    described = tuple(description_of(study, model.encoding, options) for study in rows.studies)
    return replace(
        result,
        tables=result.tables | frames(described, model.encoding, options.outcome_type),
        descriptions=described,
        inputs=rows.loaded.inputs,
        revealing=tuple(revealing(model, rows)),
    )


def from_scores(
    model: Equation,
    scored: Sequence[ScoredStudy],
    options: DevelopOptions,
    notes: Sequence[Note] = (),
) -> ModelValidation:
    if other := [one.study for one in scored if one.model != digest(model)]:
        raise InputError(f"The scores of {listing(other)} are of another model than this one.")
    if twice := repeated(one.study for one in scored):
        raise InputError(
            f"Study {listing(twice)} is given twice. If those are different studies, name each "
            "with the key study."
        )
    scored = sorted(scored, key=lambda one: one.study)
    designs = {one.study: str(one.design) for one in scored}
    registries = [name for name, design in designs.items() if design == "registry"]
    options = options.model_copy(update={"registries": registries})
    scores = [
        StudyScores(study=one.study, settings={}, evidence=one.model, validations=one.validations)
        for one in scored
    ]
    # Beside registries, a fit sets its trials' outcomes aside. Here every setting was chosen.
    everywhere = options.model_copy(update={"registries": []})
    tables = score_tables(scores, everywhere, designs.__getitem__)
    arms = [
        (one.study, one.design, arm.treatment, arm.n)
        for one in scored
        for arm in one.validations[0].models[0].arms
    ]
    tables["network"] = frame(arms, "study design treatment n")
    said = [
        *poor_predictions(tables["performance"], model.name, everywhere),
        *_missed_effects(tables["performance"], options),
        *_few(scored, options),
        *merge_studies(remark for one in scored for remark in one.notes),
        *scored_earlier(scores, options),
        *notes,
    ]
    return ModelValidation(options=options, tables=tables, coded_notes=distinct(said), model=model)


def _missed_effects(performance: pd.DataFrame, options: DevelopOptions) -> Iterator[Note]:
    """Over all the trials, since each may differ by chance or by its setting."""
    totals = performance[performance["study"].isna() & (performance["design"] == "trial")]
    losses = performance["value"][performance["metric"] == options.outcome_type.loss]
    for row in totals[totals["metric"] == "effect_bias"].itertuples():
        if max(row.ci_low, -row.ci_high) > FAIR_EFFECT * losses.min() ** 0.5:
            limits = [float(row.value), float(row.ci_low), float(row.ci_high)]
            yield note("effect_is_off", doubt=True, arm=row.treatment, limits=limits)


def _few(scored: Sequence[ScoredStudy], options: DevelopOptions) -> Iterator[Note]:
    arms = [arm for one in scored for arm in one.validations[0].models[0].arms]
    n, outcome = sum(arm.n for arm in arms), options.outcome_type
    mean = sum(arm.n * float(arm.means[0]) for arm in arms) / n
    if min(n, outcome.fewer_events(n, mean) if outcome.has_risks else n) < ENOUGH:
        yield note("small_validation", doubt=True, fewest=ENOUGH, events=outcome.has_risks)
