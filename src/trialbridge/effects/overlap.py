"""Overlap and balance before any effect is looked at, for `check`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trialbridge.data.describe import frames
from trialbridge.data.encoding import Encoding
from trialbridge.data.studies import BaselineTable, Population, Study
from trialbridge.effects.analysis import gather
from trialbridge.effects.first_stage.eligibility import apply_eligibility
from trialbridge.effects.first_stage.trials import summarise_trials
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage import doubts, patient_doubts, tables
from trialbridge.effects.target import TargetSummary, prepare_target


def check_overlap(
    encoding: Encoding,
    studies: Sequence[Study],
    target: Population | BaselineTable | TargetSummary,
    options: TransportOptions,
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """The first stage under the simplest weights, of which nothing about outcomes is kept."""
    has_rows = isinstance(target, Population)
    options.methods_for(target_rows=has_rows)
    method = "logistic" if has_rows else "entropy"
    options = options.model_copy(
        update={
            "methods": [method],
            "primary": method,
            "scale": "difference",
            "imputations": min(options.imputations, 5),
        }
    )
    prepared = prepare_target(target, encoding, options)
    trials = [apply_eligibility(study, encoding, prepared, options) for study in studies]
    summaries = summarise_trials(trials, encoding, prepared, options)[0]
    meta = gather(summaries, prepared.summary, encoding, options)
    rows = []
    notes = [note for summary in summaries for note in summary.notes] + prepared.summary.notes
    notes += [sentence for _, sentence in patient_doubts.about_unused(meta)]
    for treatment, comparisons in meta.comparisons.items():
        for study, comparison in comparisons.items():
            row = {"study": study, "treatment": treatment, "n": comparison.n}
            for column, name in (("worst_smd", "unweighted"), ("worst_smd_weighted", method)):
                if found := comparison.methods.get(name):
                    row[column] = np.abs(found.smd).max()
            rows.append(row | ({"ess": found.ess} if found else {}))
        found_notes = [
            *patient_doubts.about_left_out(meta, treatment),
            *doubts.about_overlap(meta, treatment),
        ]
        notes += [sentence for _, sentence in doubts.on_subject(meta, treatment, found_notes)]
    overlap = tables.frame(rows, "study treatment n ess worst_smd worst_smd_weighted")
    descriptions = [*(summary.description for summary in summaries), prepared.summary.description]
    return frames(descriptions, encoding) | {"overlap": overlap}, notes
