"""A network's published trials, with what their tables lack taken from the studies with rows."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from trialbridge.core import Floats
from trialbridge.data.studies import PublishedStudy
from trialbridge.learners.survival.follow_up import INTERVALS
from trialbridge.learners.survival.smooth_hazards import TIME_BASIS
from trialbridge.network.allowances.spread import printed_dispersion
from trialbridge.network.first_stage import FirstStage
from trialbridge.network.options import NetworkOptions
from trialbridge.network.published import PublishedArms, PublishedCurves, PublishedLevels


def printed_trials(
    published: Sequence[PublishedStudy],
    people: Sequence[Floats],
    stages: Mapping[str, FirstStage],
    options: NetworkOptions,
) -> Iterator[PublishedArms | PublishedCurves | PublishedLevels]:
    """`people` holds, for each trial, the points that stand for its arms' patients."""
    outcome, shares = options.outcome_type, _half_events(published, stages.values())
    for study, points in zip(published, people, strict=True):
        added = options.one_stage and study.scale is None
        extra = np.array([shares.get(t, 0) * added for t in study.arms], dtype=float)
        if outcome.levels:
            yield PublishedLevels(study, points, outcome, extra)
        elif outcome.grid is not None:
            trials = [stage for name, stage in stages.items() if not options.is_registry(name)]
            followed = _followed(trials or stages.values())
            yield PublishedCurves(study, points, TIME_BASIS, outcome, followed, extra * study.n / 2)
        else:
            n, outcomes = study.n * (1 + extra), (study.outcomes + extra / 2) / (1 + extra)
            if study.exposure is not None:
                events = study.outcomes * study.exposure
                k = printed_dispersion([s.dispersion for s in stages.values() if s.dispersion])
                n = study.exposure / (1 + k * events / study.n)
                outcomes = (events + extra * study.n / 2) / study.exposure
            yield PublishedArms(points, n, outcomes, study.ses, study.scale, outcome.family)


def _half_events(
    published: Sequence[PublishedStudy], stages: Collection[FirstStage]
) -> dict[str, float]:
    """Each patient's share of `one_stage`'s half events, on the treatments that have no rows."""
    patients, with_rows = Counter[str](), {t for stage in stages for t in stage.treatments}
    for study in (study for study in published if study.scale is None):
        patients.update(dict(zip(study.arms, study.n.tolist(), strict=True)))
    return {t: 1 / n for t, n in patients.items() if t not in with_rows}


def _followed(stages: Collection[FirstStage]) -> Floats:
    """By interval: the share of these patients whose arm was still being followed."""
    total = np.zeros(INTERVALS)
    for stage in stages:
        for arm, followed in zip(stage.arms, stage.followed or (), strict=True):
            total[: followed.entered] += arm.n
    return total / total[0]
