"""From a table to the patients for whom a model is to predict."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialbridge.core import Bools, Floats, Note, note
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.covariates import behind_bands
from trialbridge.data.harmonise.encoding import encoded_columns
from trialbridge.data.harmonise.keys import harmonise
from trialbridge.data.options import Variable
from trialbridge.data.sources import Data
from trialbridge.data.studies import Constant, Encoding


@dataclass(frozen=True)
class NewPatients:
    ids: NDArray[Any]
    x: Floats
    unlike: Bools
    """Who differs in a covariate that had one value in all the studies."""
    notes: tuple[Note, ...]
    behind_bands: dict[str, Floats]


def load_patients(
    table: Any,
    encoding: Encoding,
    id: str | None = None,
    constants: Sequence[Constant] = (),
    variables: Mapping[str, Variable] | None = None,
) -> NewPatients:
    """New patients, encoded as a model's were. Without an `id` column, rows keep their labels.

    A value outside a range that `variables` declares stops.
    """
    data = table if isinstance(table, Data) else Data(table)
    findings = Findings()
    every = Encoding(covariates=[*encoding.covariates, *(one.covariate for one in constants)])
    categories = [c.name for c in every.covariates if c.levels and not c.bands]
    part = harmonise(
        data.table, data.keys, "The table of patients", findings,
        names=every.names, labels=categories, id=id,
    )  # fmt: skip
    for name in encoding.names:
        part.require(name, findings, " If it was not measured, add it as an empty column.")
    x, fixed = np.hsplit(
        np.array(encoded_columns(part, every, variables or {}, findings, fitting=False)).T,
        [len(encoding.covariates)],
    )
    alike = np.isclose(fixed, [one.value for one in constants], atol=0) | np.isnan(fixed)
    unlike = np.count_nonzero(~alike, axis=1) > 0
    findings.stop_if_any()
    if id and not part.table.has_id:
        findings.notes.append(note("no_id_column", column=id))
    from_file = isinstance(data.table, str | os.PathLike) and not part.table.has_id
    if from_file and (skipped := int(part.table.ids[-1]) + 1 - len(part.table.ids)):
        findings.notes.append(note("empty_rows", rows=skipped))
    if left_out := len(part.table.ids) - len(x):
        findings.notes.append(note("patients_filtered_out", patients=left_out))
    return NewPatients(
        part.ids, x, unlike, tuple(findings.notes), behind_bands(part, encoding.covariates)
    )
