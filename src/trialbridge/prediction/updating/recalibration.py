"""`Model.recalibrate`: the same effects, on the baseline of new rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from trialbridge.core import (
    Bools,
    FitError,
    Floats,
    InputError,
    Ints,
    Note,
    count,
    note,
    series,
    significant,
)
from trialbridge.core.notes import LIFT_MIN_CELL, merge_studies
from trialbridge.data.disclosure import dominated
from trialbridge.data.studies import Study
from trialbridge.data.withholding import withheld_columns
from trialbridge.learners.likelihood import Block
from trialbridge.learners.survival.follow_up import INTERVALS
from trialbridge.learners.survival.smooth_hazards import vouched_for
from trialbridge.network.imputed import with_protected_times
from trialbridge.prediction.equation.predict import by_treatment, filled
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.updating.baseline import Arm, Baseline, Update
from trialbridge.prediction.updating.record import Recalibration
from trialbridge.prediction.updating.rows import NewRows, fingerprint

FEWEST_PATIENTS, FEWEST_EVENTS = 20, 10
# The slope is updated if its standard error is at most the first, or it lies as many of them from
# 1 as the second.
PRECISE, CLEARLY = 0.25, 3
# Of the twelve intervals to the horizon.
SHORTEST_FOLLOW_UP = 3
# A shift of this many SDs of the outcome is more often a slip than a setting.
FAR = 1.2
SUFFIX = ", recalibrated"
M = TypeVar("M", bound=Equation)


@dataclass(frozen=True)
class _Terms:
    index: Floats
    """The prognostic index less its mean, as coefficients of (1, terms − centre)."""
    hidden: Bools
    """The terms in which a few patients of some arm stand apart."""
    usual: Floats
    """The new covariance tells sums of the terms. In those sums, such a term has this value."""


def recalibrated(model: M, rows: NewRows, slope: bool | None = None) -> M:
    """`slope` says whether to update the calibration slope; by default, if the rows can bear it."""
    if slope not in (None, True, False):
        raise InputError("recalibrate: slope must be True or False, or be left out.")
    patients, study = together(model, rows.studies)
    _check_enough(model, patients, rows)
    arms, terms = _arms(model, with_protected_times(patients, rows.options), study, rows)
    baseline = Baseline(arms, rows.options.outcome_type, len(model.treatments))
    update, remarks = _chosen(baseline, slope, bool(terms.index.any()))
    own = merge_studies(one for each in rows.studies for one in each.notes)
    se, has_slope = np.sqrt(np.diag(update.covariance)).tolist(), update.covariance[1, 1] > 0
    outcome = rows.options.outcome_type
    if abs(update.estimate[0]) - 2 * se[0] > FAR * outcome.link_sd(model.residual_variance**0.5):
        remarks.append(note("baseline_moved_far", doubt=True))
    timing = model.timing
    if timing is not None:
        followed = vouched_for(outcome.follow_up(patients.y, patients.exposure))
        if followed < max(timing.reach):
            remarks.append(note("new_follow_up_ends", time=followed * timing.horizon / INTERVALS))
        timing = timing.model_copy(update={"reach": np.minimum(timing.reach, followed).tolist()})
    record = Recalibration(
        studies=[each.name for each in rows.studies],
        patients=len(patients.y),
        shift=float(update.estimate[0]),
        shift_se=se[0],
        slope=1 + float(update.estimate[1]) if has_slope else None,
        slope_se=se[1] if has_slope else None,
        fingerprints=[fingerprint(each, outcome) for each in rows.studies],
        notes=[*rows.notes, *own, *remarks],
    )
    fields: dict[str, Any] = _moved(model, update, terms) | _spread(model, update, arms)
    fields |= {
        "name": model.approach + SUFFIX,
        "target": series(record.studies, 6),
        "recalibrations": [*(model.recalibrations or ()), record],
        # No score of it may pass for one of the model that it came from.
        "evidence": hashlib.sha256(fields["estimates"].astype("<f8").tobytes()).hexdigest()[:16],
        "timing": timing,
        "held_out": [],
        "held_out_parts": [],
        "expansion": None,
    }
    return model.model_validate(dict(model) | fields)


def together(model: Equation, studies: Sequence[Study]) -> tuple[Study, Ints]:
    """All who have an outcome, as one study in the model's arms; and each one's own study."""
    parts = [one.take(~np.isnan(one.y)) for one in studies]
    sizes = [len(one.y) for one in parts]
    place = {name: t for t, name in enumerate(model.treatments)}
    alone = [np.full(len(one.y), -1) if one.cluster is None else one.cluster for one in parts]
    timed = [one.exposure for one in parts if one.exposure is not None]
    everyone = Study(
        name=series([one.name for one in parts], 6),
        arms=tuple(model.treatments),
        arm=np.concatenate([np.take([place.get(a, -1) for a in s.arms], s.arm) for s in parts]),
        x=np.vstack([one.x for one in parts]),
        y=np.concatenate([one.y for one in parts]),
        ids=np.zeros(sum(sizes), np.int8),
        exposure=np.concatenate(timed) if timed else None,
        cluster=np.concatenate(alone),
    )
    return everyone, np.repeat(range(len(parts)), sizes)


def _check_enough(model: Equation, patients: Study, rows: NewRows) -> None:
    options, n = rows.options, len(patients.y)
    more = "Gather more patients, or validate the model on these and keep it as it is."
    if n < (fewest := max(FEWEST_PATIENTS, options.min_cell)):
        raise InputError(
            f"Recalibration needs {fewest} patients with an outcome, and there are {n}. {more}"
        )
    fewest, outcome = max(FEWEST_EVENTS, options.min_cell), options.outcome_type
    cells = {name: int(own.sum()) for name, own in outcome.cells(patients.y).items()}
    if outcome.levels:
        commonest = max(cells, key=cells.__getitem__)
        cells = {f"other than {commonest}": n - cells[commonest]}
    for name, size in cells.items():
        if size < fewest:
            raise InputError(
                f"Recalibration needs {count(fewest, 'patient')} with {name}, and there are "
                f"{size}. {more}"
            )
    if (grid := outcome.grid) is not None:
        times = outcome.follow_up(patients.y, patients.exposure).time
        if np.count_nonzero(times >= SHORTEST_FOLLOW_UP) < fewest:
            raise InputError(
                f"Recalibration needs {count(fewest, 'patient')} followed to time "
                f"{significant(grid[SHORTEST_FOLLOW_UP])}, a quarter of the model's horizon. "
                f"Check that '{options.time}' is in the model's unit, or follow them longer."
            )
    if problems := dominated(patients, model.encoding, options):
        opening = "A model that was recalibrated to these rows would give patients' values away."
        raise InputError("\n".join([opening, *problems, LIFT_MIN_CELL]))


def _arms(model: Equation, patients: Study, study: Ints, rows: NewRows) -> tuple[list[Arm], _Terms]:
    z, theta = filled(model, patients.x), by_treatment(model)
    theta, shapes = np.hsplit(theta, [z.shape[1]])
    overall, in_arms = withheld_columns(patients, model.encoding, rows.options.min_cell)
    terms, usual = z[:, 1:], np.median(z[:, 1:], axis=0)
    slopes = np.bincount(patients.arm, minlength=len(theta)) @ theta[:, 1:] / len(z)
    index = np.where(overall, usual, terms) @ slopes
    if np.ptp(index) <= 1e-9 * np.abs(index).max():
        slopes, index = 0 * slopes, 0 * index
    mean, arms = index.mean(), []
    code = study * len(theta) + patients.arm
    order = np.argsort(code, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(code[order])) + 1):
        one, t = patients.take(own), int(patients.arm[own[0]])
        columns = np.column_stack([z[own, 0], index[own] - mean, z[own] @ theta[t]])
        cluster = one.cluster if one.cluster is not None and one.cluster[0] >= 0 else None
        block = Block(columns, one.y, one.exposure, None, cluster)
        masked = np.where(overall, usual, terms[own])
        arms.append(Arm(int(study[own[0]]), t, block, masked, shapes[t]))
    return arms, _Terms(np.r_[-mean, slopes], in_arms, usual)


def _chosen(baseline: Baseline, slope: bool | None, varies: bool) -> tuple[Update, list[Note]]:
    se = None
    try:
        if slope is not False and (varies or slope):
            try:
                update = baseline.update(with_slope=True)
            except FitError:
                if slope:
                    raise
            else:
                gain, se = update.estimate[1], float(np.sqrt(update.covariance[1, 1]))
                if 1 + gain < -2 * se:
                    raise InputError(
                        f"The calibration slope is {significant(1 + gain, 2)}: patients with "
                        "higher predictions had lower outcomes. Check how the outcome and the "
                        "covariates are coded. To update the baseline alone, turn slope off."
                    )
                if slope or se <= PRECISE or abs(gain) > CLEARLY * se:
                    return update, []
        return baseline.update(with_slope=False), [] if slope is False else [note("slope_kept")]
    except FitError as error:
        way_out = " Turn slope off, to update the baseline alone." if slope else ""
        raise InputError(f"These rows cannot recalibrate the model: {error}.{way_out}") from None


def _moved(model: Equation, update: Update, own_terms: _Terms) -> dict[str, Any]:
    """θ' = θ + Aφ. Since φ takes up G of any error in θ, the error of θ' is (I − AG) of that error,
    plus A times the error of φ. A moves only the control's row, which all treatments share."""
    (arms, width), terms = model.estimates.shape, len(own_terms.index)
    moves = np.zeros((arms * width, len(update.estimate)))
    moves[0, 0], moves[:terms, 1], moves[terms:width, 2:] = (
        1,
        own_terms.index,
        np.eye(width - terms),
    )
    absorbed = update.absorbed.copy()
    absorbed[:, 0] = absorbed.sum(axis=1)
    hidden = np.flatnonzero(own_terms.hidden)
    absorbed[:, 1:, 1 + hidden] = absorbed[:, 1:, :1] * own_terms.usual[hidden]
    left = np.eye(arms * width) - moves @ absorbed.reshape(len(absorbed), -1)
    # A slope above 1 magnifies the slopes' errors. One below it mostly stands for those errors.
    magnified = np.ones(arms * width)
    magnified[1:terms] = 1 + max(update.estimate[1], 0)
    own, between = left * magnified, update.between_studies * np.outer(moves[:, 0], moves[:, 0])
    covariances = {
        name: left @ matrix @ left.T + between
        for name in ("setting_covariance", "unconfounded_covariance")
        if (matrix := getattr(model, name)) is not None
    }
    covariances["covariance"] = own @ model.covariance @ own.T + moves @ update.covariance @ moves.T
    return {
        "estimates": model.estimates + (moves @ update.estimate).reshape(arms, width),
        **{name: (matrix + matrix.T) / 2 for name, matrix in covariances.items()},
    }


def _spread(model: Equation, update: Update, arms: Sequence[Arm]) -> dict[str, Any]:
    if not model.residual_variance:
        return {}
    ratios = (
        np.ones(len(model.treatments)) if model.residual_ratios is None else model.residual_ratios
    )
    expected = sum(len(arm.block.y) * ratios[arm.treatment] for arm in arms)
    return {"residual_variance": float(update.squares.sum() / expected)}
