"""`calculator.html`: one offline page that predicts for a patient from a model."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trialbridge.core import Note, decimals, level_label
from trialbridge.core.first_screen import concerns
from trialbridge.core.notes import Names
from trialbridge.data.options import Variable
from trialbridge.data.studies import Covariate
from trialbridge.outcomes.plain import Naming
from trialbridge.prediction.equation.best import CONSTANTS
from trialbridge.prediction.model import Model
from trialbridge.report.numbers import exact, number
from trialbridge.report.templating import templates

# What the page's script reads, under the names of the model's file.
FIELDS = (
    "critical_value", "encoding", "treatments", "centre", "precision", "estimates", "covariance",
    "setting_covariance", "unconfounded_covariance", "residual_variance", "support",
    "residual_ratios", "outcome", "better", "ranges", "timing", "levels",
)  # fmt: skip


def calculator(
    model: Model, title: str | None = None, about: str | None = None, notes: Sequence[Note] = ()
) -> str:
    """`notes` are those of the model's report."""
    stored, typed = json.loads(model.to_json()), model.typed_outcome
    numbers = {name: stored.get(name) for name in FIELDS} | {
        "constants": typed.script_constants(model.critical_value),
        "ranking": CONSTANTS,
        "labels": list(map(model.label_of, model.encoding.names)),
    }
    duration = model.timing.time if model.timing else model.exposure or ""
    naming = Naming(duration=model.label_of(duration), duration_unit=model.unit_of(duration))
    worded = replace(typed, column=model.label_of(model.outcome), naming=naming)
    return (
        templates()
        .get_template("calculator.html")
        .render(
            model=model,
            title=title,
            about=about,
            quantity=worded.say(worded.words.predicted) + worded.per,
            unit=model.unit_of(model.outcome) if typed.has_units else None,
            doubts=_serious(notes, Names(model.term_label)),
            level=level_label(model.level),
            places=decimals([np.sqrt(model.residual_variance)], 3),
            fields=[_field(model, covariate) for covariate in model.encoding.covariates],
            numbers=numbers,
        )
    )


def _serious(notes: Sequence[Note], names: Names) -> list[tuple[str, str]]:
    """A finding and its meaning for each, the gravest first."""
    return [(f"{c.finding}.", c.meaning) for c in concerns(notes, names) if c.gravity != "mild"]


def _field(model: Model, covariate: Covariate) -> dict[str, Any]:
    """A list to choose from, or a box for a number. Bands are entered as the number itself."""
    name = covariate.name
    supports = [by_name[name] for by_name in model.support if name in by_name]
    ends = [end for one in supports for end in (one.low, one.high) if end is not None]
    choices: list[tuple[float, str]] = [(one, exact(one)) for one in model.two_values.get(name, ())]
    if covariate.levels is not None and covariate.bands is None:
        choices = list(enumerate(covariate.levels))
    declared = model.ranges.get(name, Variable()).limits
    return {
        "label": model.label_with_unit(name),
        "choices": choices,
        "hint": _studied(min(ends), max(ends), declared) if ends and not choices else "",
        # A phone's decimal keypad has no minus sign.
        "keypad": "decimal" if max(declared[0], min(ends, default=-1)) >= 0 else "text",
    }


def _studied(low: float, high: float, declared: tuple[float, float]) -> str:
    """The model's range was rounded outwards, perhaps to impossible values, so this rounds in."""
    if low == high:
        return f"Studied: only {exact(low)}"
    low, high = np.clip([0 if 0 < -low < (high - low) / 12 else low, high], *declared)
    places = decimals([high - low], 2)
    low, high = np.ceil(low * 10**places) / 10**places, np.floor(high * 10**places) / 10**places
    return f"Studied: about {number(low, places)} to {number(high, places)}"
