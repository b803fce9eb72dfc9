"""A printed count of events does not tell how unevenly patients share them, so it borrows that."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trialbridge.core import Note, note
from trialbridge.data.studies import PublishedStudy
from trialbridge.effects.methods import BEFORE_TRANSPORT
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis


def with_overdispersion(
    published: Sequence[PublishedStudy], meta: MetaAnalysis
) -> tuple[Sequence[PublishedStudy], list[Note]]:
    """Each exposure is divided by 1 + km, where m is the study's events a patient.

    k is the negative binomial's, by moments over the arms of the trials with rows. As in
    `printed_dispersion`, it holds what uneven exposures add.
    """
    counted = [study.name for study in published if study.exposure is not None]
    if not counted:
        return published, []
    k = _dispersion(meta)

    def discounted(study: PublishedStudy) -> PublishedStudy:
        if study.exposure is None or not k:
            return study
        each = np.sum(study.outcomes * study.exposure) / study.n.sum()
        return replace(study, exposure=study.exposure / (1 + k * each))

    return list(map(discounted, published)), [note("printed_counts", counted, doubt=k is None, k=k)]


def _dispersion(meta: MetaAnalysis) -> float | None:
    """An arm's total of y events in n patients has the variance y + ky²/n."""
    arms = {
        (study, name): (tally.events, tally.patients, rate.variance * tally.exposure**2)
        for treatment, _, trials in meta.each([BEFORE_TRANSPORT])
        for study, trial in trials.items()
        for name, rate in zip(
            meta.arms(treatment, study), (trial.control, trial.treated), strict=True
        )
        if (tally := (meta.descriptions[study].tallies or {}).get(name)) and tally.exposure
    }
    # Clusters add to that variance, so such trials serve only if there is no other.
    alone = [own for (study, _), own in arms.items() if not meta.descriptions[study].clusters]
    y, n, variances = np.array(alone or [*arms.values()], float).reshape(-1, 3).T
    return max(float(np.sum(variances - y) / np.sum(y**2 / n)), 0.0) if y.any() else None
