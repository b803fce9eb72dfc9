"""Scoring models on one study's rows, at its site."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from trialbridge.core import Floats, InputError, Ints, listing
from trialbridge.core.arrays import fillable
from trialbridge.data.description.records import PERCENTS
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, Study
from trialbridge.outcomes.measures import RowMeasure
from trialbridge.pooling.sandwich import sandwich
from trialbridge.prediction.equation.predict import at_time, by_treatment, filled
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.options import HIERARCHICAL, DevelopOptions
from trialbridge.prediction.summary import in_parts, parts_of
from trialbridge.prediction.validation.bins import FEWEST_IN_BIN, ArmRows, Cutter, binned, groupings
from trialbridge.prediction.validation.censored import CensoredArm, calibration, scoring_time
from trialbridge.prediction.validation.errors import with_errors
from trialbridge.prediction.validation.records import (
    ArmScore,
    Benefit,
    ModelScore,
    StudyScores,
    Validation,
)


@dataclass(frozen=True)
class ValidationSet:
    """Patients, and the models to score on them, which share their treatments and population."""

    validation: Literal["internal", "external"]
    study: Study
    models: Sequence[Equation]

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
    study: Study, encoding: Encoding, models: Sequence[Equation], options: DevelopOptions
) -> list[ValidationSet]:
    """The models that were made to be scored on this study or, failing those, the final ones."""
    name = fold(study.name)
    sets: dict[tuple[str, ...], dict[str, Equation]] = {}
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


def scorable(study: Study, encoding: Encoding, model: Equation, options: DevelopOptions) -> Study:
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
        kept &= ~fillable(x).any(axis=1)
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
    """A treatment is grouped by benefit externally or, where that cannot be, internally."""
    cutters: dict[tuple[str, ...], dict[str, Cutter]] = {}
    scored: list[Validation] = []
    for one in sets:  # The external come first.
        done = {a.treatment for v in scored for m in v.models for a in m.arms if a.groupings}
        cut = cutters.setdefault(tuple(one.models[0].held_out_parts), {})
        if own := score(one, options, options.min_cell, None, cut, done):
            scored.append(own)
    return StudyScores(
        study=study, settings=options.settings(), evidence=evidence, validations=scored
    )


def score(
    validation_set: ValidationSet,
    options: DevelopOptions,
    min_cell: int | None = None,
    time: int | None = None,
    cutters: dict[str, Cutter] | None = None,
    ungrouped: Collection[str] = (),
) -> Validation | None:
    """Without `min_cell`, there are no errors, bins, groups or spread of benefit.

    Risks are scored by `time` intervals, or as late as can be; if that is never, there is no score.
    `cutters` remember, by treatment, how other sets have divided the same patients.
    """
    study, outcome = validation_set.study, validation_set.models[0].typed_outcome
    outcome = outcome.counting(study.merges.levels if study.merges else None)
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
    people = {t: ArmRows.of(rows, y, weights, study.cluster) for t, rows in arms.items()}
    cutters = {} if cutters is None else cutters
    for t, arm in people.items() if min_cell else ():
        cutters.setdefault(study.arms[t], Cutter(min_cell or 1)).meet(arm)
    is_trial, (low, high) = not options.is_registry(study.name), outcome.limits
    names = [model.approach for model in models]
    default = names.index(HIERARCHICAL) if HIERARCHICAL in names else 0
    scores, losses = {}, np.empty((len(models), len(z)))
    # The default model cuts the arms first, so that it is others' bins that give way.
    for m in sorted(range(len(models)), key=lambda m: m != default):
        theta, shapes = np.hsplit(by_treatment(models[m]), [z.shape[1]])
        eta, received = theta @ z.T, (study.arm, np.arange(len(z)))
        predicted, own = outcome.under(shapes).expected(eta.T).T, eta[received]
        columns = np.array([y, predicted[received], predicted[first]])
        losses[m] = weights * (columns[1] - y) ** 2
        overall = calibration(columns[1], y, weights) if censored else outcome.row_measures(own, y)
        measured: dict[str | None, dict[str, RowMeasure]] = {None: overall}
        grouped = {}
        if min_cell and is_trial and m == default:
            others = [t for t in list(arms)[1:] if study.arms[t] not in ungrouped]
            cut = [(people[t], cutters[study.arms[t]], predicted[t]) for t in (first, *others)]
            grouped = dict(zip(others, groupings(cut), strict=True))
        by_arm = []
        for t, rows in arms.items():
            losses[m, rows] -= losses[m, rows].mean()
            name, own_columns = study.arms[t], columns[:, rows]
            measured[name] = outcome.row_measures(own[rows], y[rows])
            if censored:
                measured[name] |= censored[t].concordance(own[rows])
                measured[name] |= calibration(own_columns[1], own_columns[0], weights[rows])
            if t != first and is_trial:
                effect, key = predicted[t] - predicted[first], (options.seed, study.name)
                measured[name] |= outcome.benefit_measures(effect, y, (arms[first], rows), key)
            means, covariance = _moments(own_columns, people[t].weights)
            bins, shared = binned(people[t], cutters[name], own_columns[1]) if min_cell else ([], 0)
            by_arm.append(
                ArmScore(
                    treatment=name,
                    n=len(rows),
                    means=means,
                    covariance=covariance,
                    measures={metric: one.value for metric, one in measured[name].items()},
                    bins=bins,
                    bin_correlation=shared,
                    groupings=grouped.get(t, []),
                )
            )
        many = min_cell is not None and len(z) > max(min_cell, FEWEST_IN_BIN)
        spread = many and validation_set.validation == "internal"
        effects = zip(study.arms[1:], predicted[1:] - predicted[0], strict=True)
        scores[m] = ModelScore(
            model=names[m],
            arms=by_arm,
            measures={metric: one.value for metric, one in overall.items()},
            benefit=[_benefit(*pair, high - low) for pair in effects] if spread else [],
        )
        # A very small arm's values could be solved for, from its moments and errors together.
        if min_cell and min(map(len, arms.values())) >= 2 * min_cell:
            scores[m] = with_errors(scores[m], list(people.values()), columns, measured, options)
    units = len(z) if study.cluster is None else len(np.unique(study.cluster))
    return Validation(
        validation=validation_set.validation,
        parts=models[0].held_out_parts,
        models=[scores[m] for m in sorted(scores)],
        loss_covariance=sandwich(losses.T, study.cluster)
        * units
        / len(z)
        / max(units - len(arms), 1),
        time=time,
    )


def _moments(columns: Floats, weights: Floats) -> tuple[Floats, Floats]:
    means = columns @ weights / weights.sum()
    centred = columns - means[:, None]
    return means, (centred * weights) @ centred.T / weights.sum()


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
