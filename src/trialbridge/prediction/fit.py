"""The result of `develop`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from trialbridge.core import Note, Stored, distinct, note
from trialbridge.core.first_screen import FirstScreen
from trialbridge.core.notes import merge_studies
from trialbridge.core.result import Result
from trialbridge.core.text import file_stem
from trialbridge.data.description.records import Description
from trialbridge.data.description.tables import frames
from trialbridge.data.studies import Encoding, Study
from trialbridge.prediction.answers import first_screen
from trialbridge.prediction.development import Development, default_model
from trialbridge.prediction.doubts import doubts
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.summary import StudySummary
from trialbridge.prediction.tables.models import model_tables
from trialbridge.prediction.validation.performance import Optimism, score_tables, scored_earlier
from trialbridge.prediction.validation.records import StudyScores
from trialbridge.prediction.validation.sample_size import events_per_parameter


@dataclass(frozen=True)
class Conduct:
    """What was done that neither the options nor the tables tell, for the methods."""

    left_out: Sequence[str]
    """Studies that could not be used."""
    for_dropout: Sequence[str]
    """Studies whose fits allow for their missing outcomes."""
    for_censoring: Sequence[str]
    """Studies whose time at risk was weighted."""
    at_pooled_fit: Sequence[str]
    """Studies whose likelihood was taken again at the pooled fit."""
    settled: bool
    clustered: Sequence[str]
    """Studies that randomised clusters."""
    by_risk: bool
    """Whether the baseline risk was a candidate modifier."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Fit(Result):
    job = "develop"

    options: DevelopOptions
    models: dict[str, Model]
    """The final models, by approach."""
    held_out_models: dict[str, Model]
    """Those that `validate` needs, by name: `IIb without SCQM` for external validation, and
    `IIb for SCQM`, with that registry as its target, for internal."""
    encoding: Encoding
    descriptions: tuple[Description, ...]
    conduct: Conduct

    @property
    def model(self) -> Model:
        return default_model(self.models)

    def stored(self) -> dict[str, Stored]:
        folders = {"models": self.models, "held_out": self.held_out_models}
        return {"model.json": self.model} | {
            f"{folder}/{file_stem(model.name)}.json": model
            for folder, models in folders.items()
            for model in models.values()
        }

    @cached_property
    def first_screen(self) -> FirstScreen:
        return first_screen(self, self.model)


def build_fit(
    summaries: Sequence[StudySummary],
    development: Development,
    scores: Sequence[StudyScores],
    *,
    optimism: Optimism,
    notes: Sequence[Note],
    inputs: Mapping[str, str],
    given: Sequence[Study] = (),
) -> Fit:
    """`given` holds every study that was loaded, where the rows are at hand."""
    options, encoding = development.network.options, development.network.encoding
    summaries = sorted(summaries, key=lambda summary: summary.study)
    descriptions = tuple(s.description for s in summaries if s.description is not None)
    tables = model_tables(development)
    published = development.network.published
    tables |= frames(descriptions, encoding, options.outcome_type, published)
    tables |= score_tables(
        scores, options, development.network.design, optimism, len(encoding.terms)
    )
    tables["events_per_parameter"] = events_per_parameter(
        development.network, descriptions, development.concealed
    )
    sources = [s.notes for s in summaries] + [[*s.notes] for s in development.network.published]
    from_sites = merge_studies(one for own in sources for one in own)
    stages, step = development.network.stages, development.step
    left_out = [study for study in given if study.name not in stages]
    tables["flow"] = _with_left_out(tables["flow"], left_out)
    lost = sum(len(study.y) for study in given) - sum(one.n for one in descriptions) if given else 0
    foremost = tuple(doubts(development, tables, lost))
    conduct = Conduct(
        [study.name for study in left_out],
        [name for name, stage in stages.items() if stage.dropout_shift is not None],
        [name for name, stage in stages.items() if stage.censoring_weighted],
        [name for name, stage in stages.items() if stage.pooled_fits],
        step is not None and step.settled,
        [name for name, stage in stages.items() if stage.clusters],
        development.network.by_risk,
    )
    notes = [*notes, *scored_earlier(scores, options)]
    if step is not None and step.settled:
        notes = [*notes, note("settled", moved=step.moved)]
    return Fit(
        options=options,
        tables=tables,
        coded_notes=distinct([*foremost, *notes, *development.notes, *from_sites]),
        inputs=dict(inputs),
        models=development.models,
        held_out_models=development.validation_models,
        encoding=encoding,
        descriptions=descriptions,
        conduct=conduct,
    )


def _with_left_out(flow: pd.DataFrame, studies: Sequence[Study]) -> pd.DataFrame:
    steps = [
        (study.name, step, None, n)
        for study in studies
        for step, n in [*((one.step, one.n) for one in study.steps), ("Analysed", 0)]
    ]
    if not steps:
        return flow
    return pd.concat([flow, pd.DataFrame(steps, columns=flow.columns)], ignore_index=True)
