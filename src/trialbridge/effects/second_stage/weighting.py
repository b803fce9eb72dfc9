"""What the weights did: each arm's effective size, the covariates' means, and their own spread."""

from math import inf

import numpy as np
import pandas as pd

from trialbridge.core import frame
from trialbridge.effects.methods import METHODS
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis


def effective_sizes(meta: MetaAnalysis) -> pd.DataFrame:
    """`n` counts the patients with an outcome. Summaries of 0.1.0 lack `events` and `ess`."""
    rows = []
    for treatment, method, trials in meta.each():
        for study, trial in trials.items():
            described, events = meta.descriptions[study], meta.comparisons[treatment][study].events
            for a, arm in enumerate(meta.arms(treatment, study)):
                rows.append(
                    {"study": study, "treatment": treatment, "method": method, "arm": arm}
                    | {"n": described.arms[arm] - described.missing_outcomes.get(arm, 0)}
                    | {"events": events[a] if events else np.nan}
                    | {"ess": trial.arm_ess[a] if trial.arm_ess else np.nan}
                )
    table = frame(rows, "study treatment method arm n events ess")
    table["events"] = table["events"].astype("Int64")
    return table


def weighted_means(meta: MetaAnalysis) -> pd.DataFrame:
    """In the covariates' own units. `after` is missing where the target's SD of zero hides it."""
    rows, means, sds = [], meta.target.means.mean(axis=0), meta.target.sds
    for treatment, method, trials in meta.each([m for m in meta.methods if METHODS[m].transports]):
        for study, trial in trials.items():
            before = meta.comparisons[treatment][study].means
            after = np.where(
                (sds > 0) | (np.abs(trial.smd) < 1e-9), means + trial.smd * sds, np.nan
            )
            columns = zip(
                meta.target.features,
                means * np.nan if before is None else before,
                after,
                means,
                strict=True,
            )
            names = {"study": study, "treatment": treatment, "method": method}
            rows += [
                names | dict(zip(["term", "before", "after", "target"], one, strict=True))
                for one in columns
            ]
    return frame(rows, "study treatment method term before after target")


def weight_bins(meta: MetaAnalysis) -> pd.DataFrame:
    rows = (
        {"study": study, "treatment": treatment, "method": method, "low": low, "high": high, "n": n}
        for treatment, method, trials in meta.each(
            [m for m in meta.methods if METHODS[m].transports]
        )
        for study, trial in trials.items()
        if (bins := trial.weight_bins)
        for low, high, n in zip(bins.edges, [*bins.edges[1:], inf], bins.counts, strict=True)
    )
    return frame(rows, "study treatment method low high n")
