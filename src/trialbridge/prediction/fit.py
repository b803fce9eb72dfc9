"""The result of `develop`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from trialbridge.core.errors import count
from trialbridge.core.notes import Note, distinct, merge_studies, note
from trialbridge.core.result import Result
from trialbridge.core.stored import Stored
from trialbridge.core.text import capital, file_stem, interval, level_label
from trialbridge.data.describe import Description, frames
from trialbridge.data.studies import Encoding, Study
from trialbridge.prediction.development import Development, default_model
from trialbridge.prediction.doubts import doubts
from trialbridge.prediction.model import Model
from trialbridge.prediction.model_tables import model_tables
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.summary import StudySummary
from trialbridge.prediction.validation.performance import LOSSES, Optimism, score_tables
from trialbridge.prediction.validation.scores import StudyScores


@dataclass(frozen=True)
class Conduct:
    """What was done that neither the options nor the tables tell, for the methods."""

    left_out: Sequence[str]
    """Studies that could not be used."""
    for_dropout: Sequence[str]
    """Studies whose fits allow for their missing outcomes."""
    at_pooled_fit: Sequence[str]
    """Studies whose likelihood was taken again at the pooled fit."""
    settled: bool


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

    def headlines(self) -> list[str]:
        model, arms, outcome = self.model, self.network, self.options.outcome_type
        designs = arms.groupby("design")["study"].nunique()
        lines = [
            f"{count(len(self.models), 'model')} of {model.outcome} from "
            f"{count(designs.get('trial', 0), 'trial')} and "
            f"{count(designs.get('registry', 0), 'registry', 'registries')} "
            f"({count(arms['n'].sum(), 'patient')}), for {model.target or 'a new setting'}",
            f"{capital(outcome.pooling_scale(outcome.model_scale))}s against {model.treatments[0]} "
            f"for an average patient ({model.name}, {level_label(model.level)} limits):",
            *(
                f"  {row.treatment}: {interval(row.estimate, row.ci_low, row.ci_high)}"
                for row in self.effects[self.effects["source"] == model.name].itertuples()
            ),
        ]
        scores = self.performance
        loss = scores[(scores["metric"] == outcome.loss) & scores["treatment"].isna()]
        if len(total := loss[loss["study"].isna() & (loss["design"] != "other")]):
            lines.append(f"{capital(LOSSES[outcome.loss])} in held-out studies:")
            lines += [f"  {row.model}: {row.value:.4g}" for row in total.itertuples()]
        return lines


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
    tables |= frames(descriptions, encoding) | score_tables(scores, development.network, optimism)
    from_sites = merge_studies(one for summary in summaries for one in summary.notes)
    stages, step = development.network.stages, development.step
    left_out = [study for study in given if study.name not in stages]
    tables["flow"] = _with_left_out(tables["flow"], left_out)
    lost = sum(len(study.y) for study in given) - sum(one.n for one in descriptions) if given else 0
    foremost = tuple(doubts(development, tables, lost))
    conduct = Conduct(
        [study.name for study in left_out],
        [name for name, stage in stages.items() if stage.dropout_shift is not None],
        [name for name, stage in stages.items() if stage.pooled_fits],
        step is not None and step.settled,
    )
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
