"""Scoring models on one study's rows, at its site."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan
from typing import Literal

import numpy as np

from trialbridge.core import Floats, InputError, Ints, listing
from trialbridge.core.arrays import fillable
from trialbridge.data.description.records import PERCENTS
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, Study
from trialbridge.outcomes.measures import RowMeasure
from trialbridge.pooling.sandwich import sandwich
from trialbridge.prediction.equation.record import Equation
from trialbridge.prediction.options import HIERARCHICAL, DevelopOptions
from trialbridge.prediction.summary import in_parts, parts_of
from trialbridge.prediction.validation.bins import FEWEST_IN_BIN, Cutter, binned, groupings
from trialbridge.prediction.validation.censored import scoring_time
from trialbridge.prediction.validation.errors import with_errors
from trialbridge.prediction.validation.measures import RowValues, from_rows
from trialbridge.prediction.validation.moments import Key, Moments
from trialbridge.prediction.validation.observed import Observed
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
        if own := score(one, options, cut, done):
            scored.append(own)
    return StudyScores(
        study=study, settings=options.settings(), evidence=evidence, validations=scored
    )


def score(
    validation_set: ValidationSet,
    options: DevelopOptions,
    cutters: dict[str, Cutter] | None = None,
    ungrouped: Collection[str] = (),
) -> Validation | None:
    """Risks are scored as late as can be; if that is never, there is no score.

    `cutters` remember, by treatment, how other sets have divided the same patients.
    """
    study, models, min_cell = validation_set.study, validation_set.models, options.min_cell
    if (time := validation_set.time(options)) == 0:
        return None
    observed = Observed(study, validation_set.arms, models, options, time)
    arms, n, (low, high) = observed.arms, len(study.y), observed.outcome.limits
    cutters = {} if cutters is None else cutters
    for t, arm in arms.items():
        cutters.setdefault(study.arms[t], Cutter(min_cell)).meet(arm)
    names = [model.approach for model in models]
    default = names.index(HIERARCHICAL) if HIERARCHICAL in names else 0
    spread = n > max(min_cell, FEWEST_IN_BIN) and validation_set.validation == "internal"
    scores, losses = {}, np.empty((len(models), n))
    # The default model cuts the arms first, so that it is others' bins that give way.
    for m in sorted(range(len(models)), key=lambda m: m != default):
        predicted, columns, measured = observed.compared(m)
        values = _values(measured)
        losses[m] = observed.weights * (columns[1] - observed.y) ** 2
        grouped = {}
        if observed.is_trial and m == default:
            others = [t for t in list(arms)[1:] if study.arms[t] not in ungrouped]
            cut = [
                (arms[t], cutters[study.arms[t]], predicted[t]) for t in (observed.first, *others)
            ]
            grouped = dict(zip(others, groupings(cut), strict=True))
        by_arm = []
        for t, arm in arms.items():
            losses[m, arm.rows] -= losses[m, arm.rows].mean()
            bins, shared = binned(arm, cutters[study.arms[t]], columns[1, arm.rows])
            by_arm.append(
                ArmScore(
                    **observed.moments(columns, t)._asdict(),
                    measures=values[study.arms[t]],
                    bins=bins,
                    bin_correlation=shared,
                    groupings=grouped.get(t, []),
                )
            )
        effects = zip(study.arms[1:], predicted[1:] - predicted[0], strict=True)
        scores[m] = ModelScore(
            model=names[m],
            arms=by_arm,
            measures=values[None],
            benefit=[_benefit(*pair, high - low) for pair in effects] if spread else [],
        )
        # A very small arm's values could be solved for, from its moments and errors together.
        if min(arm.n for arm in by_arm) >= 2 * min_cell:
            scores[m] = with_errors(scores[m], list(arms.values()), columns, measured, options)
    units = n if study.cluster is None else len(np.unique(study.cluster))
    return Validation(
        validation=validation_set.validation,
        parts=models[0].held_out_parts,
        models=[scores[m] for m in sorted(scores)],
        loss_covariance=sandwich(losses.T, study.cluster) * units / n / max(units - len(arms), 1),
        time=time,
    )


def values_alone(
    validation_set: ValidationSet, options: DevelopOptions, time: int | None
) -> Iterator[tuple[str, Key, float]]:
    """Each model's measures by this time, without errors. Their moments are taken all at once."""
    names = [model.approach for model in validation_set.models]
    study = validation_set.study
    observed = Observed(study, validation_set.arms, validation_set.models, options, time)
    columns, by_rows = np.empty((len(names), 3, len(study.y))), []
    for m in range(len(names)):
        _, columns[m], measured = observed.compared(m)
        by_rows.append(_values(measured))
    arms = [observed.moments(columns, t) for t in observed.arms]
    for measure in Moments([arms]).measures(options):
        for name, value in zip(names, measure.value.tolist(), strict=True):
            if not isnan(value):
                yield name, measure[:2], value
    for name, values in zip(names, by_rows, strict=True):
        if any(values.values()):
            for one in from_rows(arms, values, {}, options):
                yield name, one[:2], one.value


def _values(measured: Mapping[str | None, Mapping[str, RowMeasure]]) -> RowValues:
    return {t: {metric: one.value for metric, one in own.items()} for t, own in measured.items()}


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
