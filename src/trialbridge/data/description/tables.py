"""The tables that describe the studies, in every result."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from trialbridge.core import frame
from trialbridge.data.description.follow_up import follow_up_frames, printed_counts
from trialbridge.data.description.tallies import printed_tallies, tally_frames
from trialbridge.data.studies import Encoding, PublishedStudy
from trialbridge.outcomes.base import OutcomeType

if TYPE_CHECKING:
    from pandas import DataFrame

from trialbridge.data.description.records import PERCENTS, Description


def frames(
    descriptions: Sequence[Description],
    encoding: Encoding,
    kind: OutcomeType | None = None,
    published: Sequence[PublishedStudy] = (),
) -> dict[str, "DataFrame"]:
    """The tables `baseline`, `missingness`, `flow`, `harmonised` and `clusters`; and those of the
    outcome, which need its `kind` and take in the `published` arms.

    `level` is missing for a number. `arm` is missing for a target, and in `flow` for all arms
    together.
    """
    quantiles = [f"q{percent:02}" for percent in PERCENTS]
    categorical = {covariate.name for covariate in encoding.covariates if covariate.levels}
    baseline, missingness, flow, harmonised, clusters = [], [], [], [], []
    for one in descriptions:
        by_name = {covariate.name: covariate for covariate in one.covariates}
        covariates = [by_name[name] for name in encoding.names if name in by_name]
        for c in covariates:
            if c.observed and not c.shares and c.name in categorical:
                continue  # Withheld. A row without a level would pass for a number's.
            row = {"study": one.name, "covariate": c.name, "n": c.observed}
            baseline += [
                row | {"level": level, "count": (c.counts or {}).get(level), "share": share}
                for level, share in (c.shares or {}).items()
            ] or [
                row
                | {"mean": c.mean, "sd": c.sd}
                | dict(zip(quantiles, c.quantiles or (), strict=False))
            ]
        gaps = [*((c.name, c.missing) for c in covariates), ("outcome", one.missing_outcomes)]
        for name, by_arm in gaps:
            for arm, missing in by_arm.items():
                n = one.arms.get(arm, one.n)
                share = missing / n if n else 0.0
                missingness.append((one.name, arm if one.arms else None, name, n, missing, share))
        for step in one.steps:
            sizes = [(None, step.n), *step.by_arm.items()]
            flow += [(one.name, step.step, arm, n) for arm, n in sizes]
        harmonised += [(one.name, change.column, change.change) for change in one.changes]
        clusters += [
            (one.name, arm, n, one.arms[arm], one.arms[arm] / n)
            for arm, n in (one.clusters or {}).items()
            if n
        ]
    tallies = {one.name: one.tallies for one in descriptions if one.arms}
    tallies |= {study.name: printed_tallies(study) for study in published}
    followed = {one.name: one.follow_up for one in descriptions if one.arms}
    followed |= {study.name: printed_counts(study) for study in published}
    numbers = ["share", "mean", "sd", *quantiles]
    described = frame(baseline, " ".join(["study covariate level n count", *numbers]))
    described["count"] = described["count"].astype("Int64")
    for name in (name for name in numbers if described[name].dtype != float):
        described[name] = described[name].astype(float)
    return {
        "baseline": described,
        "missingness": frame(missingness, "study arm variable n missing share"),
        "flow": frame(flow, "study step arm n"),
        "harmonised": frame(harmonised, "study column change"),
        "clusters": frame(clusters, "study arm clusters patients mean_size"),
        **follow_up_frames(followed, kind.grid if kind else None),
        **tally_frames(tallies, kind.levels if kind else ()),
    }


def published_frames(
    published: Sequence[PublishedStudy], encoding: Encoding
) -> dict[str, "DataFrame"]:
    """The tables as they were read. A contrast is on its `scale`, so a ratio is a logarithm."""
    if not published:
        return {}
    outcomes, baseline = [], []
    for study in published:
        for a, treatment in enumerate(study.arms):
            arm, scale = (study.name, treatment), study.scale and study.scale.name
            mean = study.outcomes[a] + (study.level_counts is not None)  # Levels count from 1.
            outcomes.append((*arm, study.n[a], scale, mean, study.ses[a]))
            terms = zip(encoding.terms, study.means[a], study.sds[a], strict=True)
            baseline += [(*arm, *term) for term in terms if not np.isnan(term[1])]
    return {
        "published": frame(outcomes, "study treatment n scale estimate se"),
        "published_baseline": frame(baseline, "study treatment term mean sd"),
    }
