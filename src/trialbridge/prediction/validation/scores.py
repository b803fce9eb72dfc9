"""How models fare in one study: aggregates from which every measure follows, made at its site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from trialbridge.core import Array, Floats, InputError, Ints, Record, Stored, listing
from trialbridge.data.describe import PERCENTS
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, Study
from trialbridge.network.first_stage import Expansion, StudyFit
from trialbridge.pooling.sandwich import sandwich
from trialbridge.prediction.equation.predict import at_time, by_treatment, filled
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.summary import in_parts, parts_of
from trialbridge.prediction.validation.bins import FEWEST_IN_BIN, Bin, binned
from trialbridge.prediction.validation.censored import CensoredArm, calibration, scoring_time


class ArmScore(Record):
    treatment: str
    n: int = Field(ge=1)
    means: Array
    """Of the outcome, its prediction, and the prediction under the study's first arm."""
    covariance: Array
    """Of the same three, with divisor n."""
    measures: dict[str, float] = {}
    """Those that do not follow from the moments."""
    bins: list[Bin] = []

    @model_validator(mode="after")
    def _three_columns(self) -> Self:
        if self.means.shape != (3,) or self.covariance.shape != (3, 3):
            raise ValueError("means needs 3 values, and covariance 3 rows of 3")
        return self


class Benefit(Record):
    """The spread of a treatment's predicted effects over the study's patients."""

    treatment: str
    mean: float
    sd: float
    quantiles: list[float] = Field(min_length=5, max_length=5)
    """At 5, 25, 50, 75 and 95%, rounded to a tenth of the SD from the mean."""
    share_negative: float


class ModelScore(Record):
    model: str
    arms: list[ArmScore] = Field(min_length=1)
    measures: dict[str, float] = {}
    """Over all arms together, so its AUC mostly rewards the average effect."""
    benefit: list[Benefit] = []


class Validation(Record):
    """One set of patients, scored by one set of models."""

    validation: Literal["internal", "external"]
    parts: list[str] = []
    models: list[ModelScore] = Field(min_length=1)
    loss_covariance: Array
    """Of the models' squared errors, within arms; it gives intervals for their differences."""
    time: int | None = Field(None, ge=1)
    """For a time to an event: by how many intervals the risks were scored. Moments and bins are
    then weighted for censoring."""

    @property
    def n(self) -> int:
        return sum(arm.n for arm in self.models[0].arms)

    @model_validator(mode="after")
    def _one_row_a_model(self) -> Self:
        if self.loss_covariance.shape != (len(self.models),) * 2:
            raise ValueError("loss_covariance needs a row and a column for each model")
        return self


class Quadratic(Record):
    """A study's likelihood at the pooled fit, as an estimate and its covariance."""

    fit: StudyFit
    expansion: Expansion
    """As it came with the models, so that pooling needs no record of earlier trips."""


class StudyScores(Stored):
    KIND = "develop-scores"
    FORMAT = 2
    MIGRATIONS = {1: lambda fields: fields | {"format_1": True}}

    study: str
    settings: dict[str, Any]
    evidence: str
    """That of the models."""
    validations: list[Validation]
    quadratic: Quadratic | None = None
    format_1: Literal[True] | None = None
    """The models that were scored then differ a little from those that the summaries give now."""


@dataclass(frozen=True)
class ValidationSet:
    """Patients, and the models to score on them, which share their treatments and population."""

    validation: Literal["internal", "external"]
    study: Study
    models: Sequence[Model]

    @cached_property
    def arms(self) -> dict[int, Ints]:
        """The rows of each treatment."""
        return {int(t): np.flatnonzero(self.study.arm == t) for t in np.unique(self.study.arm)}

    def time(self, options: DevelopOptions) -> int | None:
        """For a time to an event: the latest that both these patients and the models reach."""
        if self.models[0].timing is None:
            return None
        reach = [m.timing.reach[t] for m in self.models if m.timing for t in self.arms]
        follow_up = options.outcome_type.follow_up(self.study.y, self.study.exposure)
        arms = [follow_up.take(rows) for rows in self.arms.values()]
        return scoring_time(arms, min(reach), options.min_cell)


def validation_sets(
    study: Study, encoding: Encoding, models: Sequence[Model], options: DevelopOptions
) -> list[ValidationSet]:
    """The models that were made to be scored on this study or, failing those, the final ones."""
    name = fold(study.name)
    sets: dict[tuple[str, ...], dict[str, Model]] = {}
    order = [variant.name for variant in options.variants()]
    # Beside registries, a trial's own model only carries its expansion.
    as_target = options.is_registry(study.name) or not options.registries
    for model in (model for model in models if model.approach in order):
        if name in map(fold, model.held_out):
            sets.setdefault(("external", *model.held_out_parts), {})[model.approach] = model
        elif as_target and model.target is not None and fold(model.target) == name:
            sets.setdefault(("internal",), {})[model.approach] = model
    final = {model.approach: model for model in models if model.name == model.approach}
    if not sets and final:
        seen = name in map(fold, next(iter(final.values())).studies)
        sets["internal" if seen else "external",] = final

    scored = []
    for (validation, *parts), group in sorted(sets.items()):
        chosen = [group[approach] for approach in order if approach in group]
        if not chosen or (parts and not parts_of(study, options)):
            continue
        rows = study.take(in_parts(study, parts, options)) if parts else study
        patients = scorable(rows, encoding, chosen[0], options)
        if len(patients.y):
            scored.append(
                ValidationSet(
                    "internal" if validation == "internal" else "external", patients, chosen
                )
            )
    return scored


def scorable(study: Study, encoding: Encoding, model: Model, options: DevelopOptions) -> Study:
    """The patients with an outcome and one of the model's treatments, in the model's columns.

    Unless `score_incomplete`, only those who have every covariate that their study measured.
    """
    ours = {covariate.name: covariate for covariate in encoding.covariates}
    if other := [c.name for c in model.encoding.covariates if ours.get(c.name) != c]:
        raise InputError(
            f"Study '{study.name}' does not define {listing(other)} as the model does. Declare the "
            "same levels, bands and knots in every site's plan."
        )
    x = study.x[:, [encoding.names.index(name) for name in model.encoding.names]]
    position = {fold(name): t for t, name in enumerate(model.treatments)}
    arm = np.array([position.get(fold(name), -1) for name in study.arms])[study.arm]
    kept = (arm >= 0) & ~np.isnan(study.y)
    if not options.conventions.score_incomplete:
        kept &= ~(np.isnan(x) & ~np.isnan(x).all(axis=0)).any(axis=1)
    return replace(study, arms=tuple(model.treatments), arm=arm, x=x).take(kept)


def without_small_arms(
    validation_sets: Sequence[ValidationSet], min_cell: int
) -> list[ValidationSet]:
    """An arm can be small here and not in the fit, if only complete cases are scored."""
    kept = []
    for one in validation_sets:
        if (rows := (one.study.with_outcome >= min_cell)[one.study.arm]).any():
            kept.append(one if rows.all() else replace(one, study=one.study.take(rows)))
    return kept


def score_study(
    study: str, evidence: str, sets: Sequence[ValidationSet], options: DevelopOptions
) -> StudyScores:
    scored = [found for one in sets if (found := score(one, options, options.min_cell))]
    return StudyScores(
        study=study, settings=options.settings(), evidence=evidence, validations=scored
    )


def score(
    validation_set: ValidationSet,
    options: DevelopOptions,
    min_cell: int | None = None,
    time: int | None = None,
) -> Validation | None:
    """Without `min_cell`, neither bins nor the spread of benefit are given.

    Risks are scored by `time` intervals, or as late as can be; if that is never, there is no score.
    """
    fewest = None if min_cell is None else max(min_cell, FEWEST_IN_BIN)
    study, outcome = validation_set.study, validation_set.models[0].typed_outcome
    if (time := time or validation_set.time(options)) == 0:
        return None
    models = [at_time(model, time) for model in validation_set.models]
    z, arms = filled(models[0], study.x), validation_set.arms
    first, y, weights, censored = min(arms), np.empty(len(z)), np.empty(len(z)), {}
    if time is None:
        for rows in arms.values():
            exposure = None if study.exposure is None else study.exposure[rows]
            y[rows], weights[rows] = outcome.observed(study.y[rows], exposure)
    else:
        follow_up = outcome.follow_up(study.y, study.exposure)
        for t, rows in arms.items():
            prognosis = z[rows] @ by_treatment(models[-1])[t]
            censored[t] = CensoredArm(follow_up.take(rows), time, prognosis, options.min_cell)
            y[rows], weights[rows] = censored[t].status, censored[t].weights
    used: dict[int, set[int]] = {t: set() for t in arms}
    low, high = outcome.limits
    scores, losses = [], np.empty((len(models), len(z)))
    for model, loss in zip(models, losses, strict=True):
        theta, shapes = np.hsplit(by_treatment(model), [z.shape[1]])
        eta, received = theta @ z.T, (study.arm, np.arange(len(z)))
        predicted, own = outcome.under(shapes).expected(eta.T).T, eta[received]
        columns = np.array([y, predicted[received], predicted[first]])
        loss[:] = weights * (columns[1] - y) ** 2
        by_arm = []
        for t, rows in arms.items():
            loss[rows] -= loss[rows].mean()
            own_columns, own_weights, bins = columns[:, rows], weights[rows], []
            measures = outcome.row_measures(own[rows], y[rows])
            if censored:
                measures |= censored[t].concordance(own[rows])
                measures |= calibration(own_columns[1], own_columns[0], own_weights)
            if t != first and not options.is_registry(study.name):
                effect, key = predicted[t] - predicted[first], (options.seed, study.name)
                measures |= outcome.benefit_measures(effect, y, (arms[first], rows), key)
            if fewest is not None and min_cell is not None:
                known = own_weights > 0 if censored else slice(None)
                given = own_columns[1, known], own_columns[0, known], own_weights[known]
                cluster = None if study.cluster is None else study.cluster[rows][known]
                bins = binned(*given, cluster, fewest, used[t], min_cell)
            by_arm.append(_arm_score(study.arms[t], own_columns, own_weights, measures, bins))
        spread = fewest is not None and validation_set.validation == "internal" and len(z) > fewest
        effects = zip(study.arms[1:], predicted[1:] - predicted[0], strict=True)
        overall = calibration(columns[1], y, weights) if censored else outcome.row_measures(own, y)
        scores.append(
            ModelScore(
                model=model.approach,
                arms=by_arm,
                measures=overall,
                benefit=[_benefit(*pair, high - low) for pair in effects] if spread else [],
            )
        )
    units = len(z) if study.cluster is None else len(np.unique(study.cluster))
    return Validation(
        validation=validation_set.validation,
        parts=models[0].held_out_parts,
        models=scores,
        loss_covariance=sandwich(losses.T, study.cluster)
        * units
        / len(z)
        / max(units - len(arms), 1),
        time=time,
    )


def _arm_score(
    treatment: str, columns: Floats, weights: Floats, measures: dict[str, float], bins: list[Bin]
) -> ArmScore:
    means = columns @ weights / weights.sum()
    centred = columns - means[:, None]
    return ArmScore(
        treatment=treatment,
        n=len(weights),
        means=means,
        covariance=(centred * weights) @ centred.T / weights.sum(),
        measures=measures,
        bins=bins,
    )


def _benefit(treatment: str, effect: Floats, bound: float) -> Benefit:
    """No effect can lie beyond ±`bound`."""
    mean, sd = float(effect.mean()), float(effect.std())
    sd = sd if sd > 1e-9 * abs(mean) else 0.0  # Approach IV varies only by rounding.
    tenths = np.round(10 * (np.percentile(effect, PERCENTS) - mean) / (sd or np.inf))
    return Benefit(
        treatment=treatment,
        mean=mean,
        sd=sd,
        quantiles=np.clip(mean + sd * tenths / 10, -bound, bound).tolist(),
        share_negative=round(float(np.mean(effect < 0)), 2),
    )
