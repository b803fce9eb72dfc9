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

    k is the negative binomial's, by moments over the arms of the trials with rows.
    """
    counted = [study.name for study in published if study.exposure is not None]
    if not counted:
        return published, []
    excess = squares = 0.0
    for treatment, _, trials in meta.each([BEFORE_TRANSPORT]):
        for study, trial in trials.items():
            for arm in (trial.control, trial.treated):
                events, patients = (
                    arm.estimate / arm.inverse_size,
                    meta.comparisons[treatment][study].n / 2,
                )
                excess += arm.variance / arm.inverse_size**2 - events
                squares += events**2 / patients
    k = max(excess / squares, 0) if squares else None

    def discounted(study: PublishedStudy) -> PublishedStudy:
        if study.exposure is None or not k:
            return study
        each = np.sum(study.outcomes * study.exposure) / study.n.sum()
        return replace(study, exposure=study.exposure / (1 + k * each))

    return list(map(discounted, published)), [note("printed_counts", counted, doubt=k is None, k=k)]
