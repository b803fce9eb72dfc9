"""A finished model's scores in each new study. They are also what leaves that study's site."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from trialbridge.core import InputError, Note, Stored, count, note
from trialbridge.data.disclosure import dominated
from trialbridge.data.dominance import dominant, stands_apart
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, Study
from trialbridge.prediction.equation.predict import at_time, by_treatment, filled
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.updating.rows import UNNAMED, NewRows, fingerprint
from trialbridge.prediction.validation.records import Validation
from trialbridge.prediction.validation.scores import ValidationSet, scorable, score_study


class ScoredStudy(Stored):
    KIND = "model-scores"

    study: str
    design: Literal["trial", "registry"]
    model: str
    """Its `digest`."""
    validations: list[Validation] = Field(min_length=1, max_length=1)
    notes: list[Note] = []


def digest(model: Equation) -> str:
    """Of what its predictions follow from."""
    numbers = np.r_[model.estimates.ravel(), model.centre].astype("<f8")
    return hashlib.sha256(numbers.tobytes() + repr(model.treatments).encode()).hexdigest()[:16]


def scored_studies(model: Equation, rows: NewRows) -> tuple[list[ScoredStudy], list[Note]]:
    """Also notes on the studies that give no score."""
    options, scored, notes = rows.options, [], list(rows.notes)
    # Scores go by the approach, which a recalibrated model shares with the one that it came from.
    alone = model.model_copy(update={"approach": model.name, "held_out_parts": []})
    for study in rows.studies:
        seen = list(_seen(model, study))
        internal = any(one.severity == "doubt" for one in seen)
        patients = scorable(study, model.encoding, alone, options)
        sets = [ValidationSet("internal" if internal else "external", patients, [alone])]
        if not (validations := score_study(study.name, "", sets, options).validations):
            notes.append(note("too_short_to_score", [study.name], doubt=True))
            continue
        one = ScoredStudy(
            study=study.name,
            design="registry" if options.is_registry(study.name) else "trial",
            model=digest(model),
            validations=validations,
            notes=[*seen, *study.notes],
        )
        scored.append(one)
    if not scored:
        raise InputError("\n".join(map(str, notes)))
    return scored, notes


def _seen(model: Equation, study: Study) -> Iterator[Note]:
    name, earlier = fold(study.name), model.recalibrations or []
    if name in map(fold, model.studies):
        yield note("developed_on_it", [study.name], doubt=True)
    if any(fingerprint(study, model.typed_outcome) in one.fingerprints for one in earlier):
        yield note("recalibrated_to_it", [study.name], doubt=True)
    elif name != fold(UNNAMED) and any(name in map(fold, one.studies) for one in earlier):
        yield note("recalibrated_to_its_namesake", [study.name])


def revealing(model: Equation, rows: NewRows, *, exported: bool = False) -> Iterator[str]:
    """Why these scores would give patients' values away. `exported` ones are held to more, but go
    without the tables that describe the covariates."""
    options, theta = rows.options, by_treatment(at_time(model))
    outcome, least = options.outcome_type, options.min_cell
    for study in rows.studies:
        patients = scorable(study, model.encoding, model, options)
        encoding = Encoding(covariates=[]) if exported else model.encoding
        described = replace(patients, x=patients.x[:, : len(encoding.names)])
        yield from dominated(described, encoding, options, exported=exported)
        z, first = filled(model, patients.x), patients.arm.min()
        for t in np.unique(patients.arm) if least > 1 else ():
            own, where = patients.arm == t, f"Study '{study.name}', arm '{model.treatments[t]}'"
            eta = z[own] @ theta[[t, first], : z.shape[1]].T
            if stands_apart(eta) or any(dominant(column, least) for column in eta.T):
                yield (
                    f"{where}: nearly all the variation in the predictions comes from a few "
                    "patients, whose outcomes would follow from the scores. Check their covariates."
                )
            # A mean level counts nobody.
            cells = outcome.cells(patients.y[own]) if exported and not outcome.levels else {}
            for cell, members in cells.items():
                if 0 < (size := int(members.sum())) < least:
                    yield (
                        f"{where} has {count(size, 'patient')} with {cell}, under the least that "
                        f"may be exported ({least}). Gather more patients, or follow them longer."
                    )
