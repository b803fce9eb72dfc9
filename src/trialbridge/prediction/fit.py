"""The result of `develop`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from trialbridge.core.errors import count, listing
from trialbridge.core.text import bullets, printable
from trialbridge.data.describe import Description, frames
from trialbridge.data.encoding import Encoding
from trialbridge.data.studies import Study
from trialbridge.prediction.development import Development, default_model
from trialbridge.prediction.doubts import doubts
from trialbridge.prediction.model import Model
from trialbridge.prediction.model_tables import model_tables
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.summary import StudySummary
from trialbridge.prediction.validation.performance import loss_name
from trialbridge.prediction.validation.scores import StudyScores
from trialbridge.prediction.validation.tables import Optimism, score_tables


@dataclass(frozen=True)
class Conduct:
    """What was done that neither the options nor the tables tell, for the methods."""

    left_out: Sequence[str]
    """Studies that could not be used."""
    for_dropout: Sequence[str]
    """Studies whose fits allow for their missing outcomes."""
    at_pooled_fit: Sequence[str]
    """Studies whose logistic likelihood was taken again at the pooled fit."""
    settled: bool


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    models: dict[str, Model]
    """The final models, by approach."""
    held_out_models: dict[str, Model]
    """Those that `validate` needs, by name: `IIb without SCQM` for external validation, and
    `IIb for SCQM`, with that registry as its target, for internal."""
    tables: dict[str, pd.DataFrame]
    """Aggregates only. The manual's page on prediction describes each."""
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    """The notes that bear on whether to trust the models; they also open `notes`."""
    options: DevelopOptions
    encoding: Encoding
    descriptions: tuple[Description, ...]
    conduct: Conduct
    inputs: dict[str, str]
    plan: dict[str, Any] | None = None
    revealing: tuple[str, ...] = ()
    """The variables that a few patients dominate, in words. `save` refuses if there are any."""

    @property
    def model(self) -> Model:
        return default_model(self.models)

    @property
    def performance(self) -> pd.DataFrame:
        return self.tables["performance"]

    def __repr__(self) -> str:
        model, arms = self.model, self.tables["network"]
        designs = arms.groupby("design")["study"].nunique()
        effects = self.tables["effects"]
        scale = "Log odds ratios" if self.options.event is not None else "Effects"
        lines = [
            f"{count(len(self.models), 'model')} of {model.outcome} from "
            f"{count(designs.get('trial', 0), 'trial')} and "
            f"{count(designs.get('registry', 0), 'registry', 'registries')} "
            f"({count(arms['n'].sum(), 'patient')}), for {model.target or 'a new setting'}",
            f"{scale} against {model.treatments[0]} for an average patient "
            f"({model.name}, {100 * model.level:g}% limits):",
            *(
                f"  {row.treatment}: {_interval(row)}"
                for row in effects[effects["source"] == model.name].itertuples()
            ),
        ]
        scores = self.performance
        loss = scores[(scores["metric"] == loss_name(self.options)) & scores["treatment"].isna()]
        total = loss[loss["study"].isna() & (loss["design"] != "other")]
        if len(total):
            name = "Brier score" if self.options.event is not None else "Mean squared error"
            lines.append(f"{name} in held-out studies:")
            lines += [f"  {row.model}: {row.value:.4g}" for row in total.itertuples()]
        notes = ["", "Notes", bullets(self.notes)] if self.notes else []
        return "\n".join([*map(printable, lines), *notes])


def build_fit(
    summaries: Sequence[StudySummary],
    development: Development,
    scores: Sequence[StudyScores],
    *,
    optimism: Optimism,
    notes: Sequence[str],
    inputs: Mapping[str, str],
    given: Sequence[Study] = (),
) -> Fit:
    """`given` holds every study that was loaded, where the rows are at hand."""
    options, encoding = development.network.options, development.network.encoding
    summaries = sorted(summaries, key=lambda summary: summary.study)
    descriptions = tuple(s.description for s in summaries if s.description is not None)
    tables = model_tables(development)
    tables |= frames(descriptions, encoding) | score_tables(scores, development.network, optimism)
    from_sites = _merged(summaries)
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
        notes = [
            *notes,
            "The estimates have settled: the studies' likelihoods at the pooled fit move them by "
            f"at most {step.moved:.3f} standard errors. No further trip to any site is needed.",
        ]
    said = [*foremost, *notes, *development.notes, *from_sites]
    return Fit(
        development.models,
        development.validation_models,
        tables,
        tuple(dict.fromkeys(said)),
        foremost,
        options,
        encoding,
        descriptions,
        conduct,
        dict(inputs),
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


def _interval(row: Any) -> str:
    """To two digits of the standard error."""
    places = max(0, 1 - math.floor(math.log10(row.se)))
    return f"{row.estimate:,.{places}f} ({row.ci_low:,.{places}f} to {row.ci_high:,.{places}f})"


def _merged(summaries: Sequence[StudySummary]) -> list[str]:
    """The studies' notes, with what several say in the same words said once."""
    sayers: dict[str, list[str]] = {}
    for summary in summaries:
        for note in summary.notes:
            words = note.removeprefix(f"Study '{summary.study}': ")
            sayers.setdefault(words, []).extend([summary.study] * (words != note))
    return [
        f"{'Studies' if len(names) > 1 else 'Study'} {listing(names)}: {words}" if names else words
        for words, names in sayers.items()
    ]
