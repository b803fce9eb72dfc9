"""`calculator.html`: one offline page that predicts for a patient from a model."""

import json
from typing import Any

import numpy as np

from trialbridge.core import decimals, level_label
from trialbridge.data.studies import Covariate
from trialbridge.prediction.model import Model
from trialbridge.report.numbers import number
from trialbridge.report.page import templates

# What the page's script reads, under the names of the model's file.
FIELDS = (
    "critical_value", "encoding", "treatments", "centre", "precision",
    "estimates", "covariance", "setting_covariance", "residual_variance", "support",
    "residual_ratios", "outcome", "ranges", "timing", "levels",
)  # fmt: skip


def calculator(model: Model, title: str | None = None, about: str | None = None) -> str:
    stored = json.loads(model.to_json())
    constants = model.typed_outcome.script_constants(model.critical_value)
    return (
        templates()
        .get_template("calculator.html")
        .render(
            model=model,
            title=title,
            about=about,
            level=level_label(model.level),
            places=decimals([np.sqrt(model.residual_variance)], 3),
            fields=[_field(model, covariate) for covariate in model.encoding.covariates],
            numbers={name: stored.get(name) for name in FIELDS} | {"constants": constants},
        )
    )


def _field(model: Model, covariate: Covariate) -> dict[str, Any]:
    """A list to choose from, or a box for a number. Bands are entered as the number itself."""
    supports = [by_name[covariate.name] for by_name in model.support if covariate.name in by_name]
    ends = [end for one in supports for end in (one.low, one.high) if end is not None]
    hint = ""
    if covariate.bands is not None:
        hint = "A number, which the model puts in a band"
    elif covariate.levels is None:
        # It shows the units. The range would too, but is rounded outwards to impossible values.
        mean = model.centre[model.encoding.terms.index(covariate.name)]
        hint = f"Average: {number(mean, decimals([np.ptp(ends) / 4 if ends else mean]))}"
    return {
        "name": covariate.name,
        "levels": covariate.levels if covariate.bands is None else None,
        "hint": hint,
        # A phone's decimal keypad has no minus sign.
        "keypad": "decimal" if min(ends or covariate.bands or [-1]) >= 0 else "text",
    }
