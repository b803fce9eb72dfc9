"""How far each study's patients lie from all the others'."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trialbridge.core import Floats, Note, frame, note
from trialbridge.data.studies import Encoding, Study

FAR = 1.0


def overlap(studies: Sequence[Study], encoding: Encoding) -> tuple[pd.DataFrame, list[Note]]:
    """Each term's standardised difference between a study and all the others, and notes."""
    sums = np.zeros((len(studies), 3, len(encoding.terms)))
    for total, study in zip(sums, studies, strict=True):
        design = encoding.design(study.x)
        seen = np.count_nonzero(~np.isnan(design), axis=0)
        total[:] = seen, np.nansum(design, axis=0), np.nansum(design**2, axis=0)
    rows, notes = [], []
    for j, study in enumerate(studies):
        (mean, variance), (theirs, their_variance) = map(
            _moments, (sums[j], np.delete(sums, j, 0).sum(0))
        )
        sd = np.sqrt((variance + their_variance) / 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            smd = np.where(np.isclose(mean, theirs, rtol=1e-9, atol=0), 0, (mean - theirs) / sd)
        known = [
            row
            for row in zip(encoding.terms, mean, theirs, smd, strict=True)
            if not np.isnan(row[3])
        ]
        rows += [(study.name, *row) for row in known]
        if far := [term for term, _, _, gap in known if abs(gap) > FAR]:
            notes.append(note("far_from_others", [study.name], sds=FAR, terms=far))
    return frame(rows, "study term mean mean_elsewhere smd"), notes


def _moments(sums: Floats) -> tuple[Floats, Floats]:
    n = np.where(sums[0] > 0, sums[0], np.nan)
    return sums[1] / n, np.maximum(sums[2] / n - (sums[1] / n) ** 2, 0)
