"""A study made ready for its regressions: standardised, imputed, and with its dropout modelled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from trialbridge.core import Bools, FitError, Floats, Ints, parallel_map
from trialbridge.core.arrays import fillable
from trialbridge.data.canonical import standardised
from trialbridge.data.impute.chained_equations import ROUNDS, impute_study
from trialbridge.data.studies import Encoding, Study
from trialbridge.data.withholding import withheld_columns
from trialbridge.learners.glm import with_intercept
from trialbridge.learners.likelihood import FEWEST_DF, Block, Blocks, design_squares, estimable
from trialbridge.learners.survival import stand_ins
from trialbridge.learners.survival.smooth_hazards import vouched_for
from trialbridge.network.allowances.completed import Completed, completed
from trialbridge.network.allowances.dropout import Dropout, fit_dropout
from trialbridge.network.allowances.propensity import treatment_weights
from trialbridge.network.first_stage import Followed
from trialbridge.network.options import NetworkOptions
from trialbridge.network.posteriors import Units

# One patient in this many, of each arm, must have every covariate for the rest to be set aside.
FEWEST_COMPLETE = 3
# Without an outcome. A lone patient's covariates must change nothing that is exported.
FEWEST_LOST = 2
# Of chained equations, as `mice` takes by default.
RESAMPLE_ROUNDS = 5


@dataclass(frozen=True)
class Weights:
    by_arm: Sequence[Floats | None]
    """The patients with an outcome, by intervals."""
    for_dropout: bool
    for_censoring: bool


@dataclass(frozen=True)
class Standardised:
    study: Study
    encoding: Encoding
    options: NetworkOptions
    units: Units
    measured: Ints
    """The terms that the study has, by name, so that the order of covariates changes nothing."""
    withheld: Bools
    """The columns of the full design that would fit a few patients exactly."""
    followed: list[Followed] | None
    weights: Weights | None = None
    """These two are for a time to an event."""

    def completed(self, fill: Floats) -> Floats:
        """The covariates, with one imputation's values in their gaps."""
        if not len(fill):
            return self.study.x
        x = self.study.x.copy()
        x[fillable(x)] = fill
        return x

    def blocks(self, x: Floats, *, everyone: bool = False) -> Blocks:
        """Of the patients with an outcome, unless `everyone`."""
        study, units, blocks = self.study, self.units, []
        for a, treatment in enumerate(units.treatments):
            rows = (study.arm == study.arms.index(treatment)) & (everyone | ~np.isnan(study.y))
            terms = self.encoding.design(x[rows])[:, self.measured]
            z = with_intercept(standardised(terms, units.centre, units.scale))
            y = standardised(study.y[rows], units.outcome_centre, units.outcome_scale)
            exposure = None if study.exposure is None else study.exposure[rows]
            weights = None if everyone or not self.weights else self.weights.by_arm[a]
            cluster = None if study.cluster is None else study.cluster[rows]
            blocks.append(Block(z, y, exposure, weights, cluster))
        return blocks


@dataclass(frozen=True)
class Imputed:
    rows: Standardised
    fills: Sequence[Floats]
    """Each imputation's values; one empty array if no covariate is missing."""
    dropout: Dropout | None
    completed: Completed | None = None
    """In place of `dropout`, for counts, levels, earlier visits and treatment weights."""
    treatment_weights: Sequence[Floats] | None = None
    """By arm, for the patients of `completed`, or else those with an outcome."""


def impute_studies(
    studies: Sequence[Study],
    encoding: Encoding,
    options: NetworkOptions,
    *,
    protected: bool = False,
) -> list[Imputed]:
    """The studies' rows must be in content order. `protected` says that their times already are."""
    to_fit = studies if protected else [with_protected_times(study, options) for study in studies]
    prepared = [
        _standardise(study, fitted.exposure, encoding, options)
        for study, fitted in zip(studies, to_fit, strict=True)
    ]
    counts = [options.imputations if _incomplete(rows.study) else 0 for rows in prepared]
    shared = partial(parallel_map, jobs=options.jobs, scheduler=options.scheduler, compiled=True)
    copies = [(rows, m) for rows, n in zip(prepared, counts, strict=True) for m in range(n)]
    fills = iter(list(shared(_fill, copies, label="Imputing")))
    imputed = [
        Imputed(rows, list(islice(fills, n)) or [np.empty(0)], None)
        for rows, n in zip(prepared, counts, strict=True)
    ]
    # In this process, since the result is as large as the rows.
    modelled = parallel_map(_with_dropout, imputed, jobs=1, label="Modelling dropout")
    return list(map(_with_treatment_weights, modelled))


def impute_resample(
    study: Study, times: Floats | None, encoding: Encoding, options: NetworkOptions
) -> Imputed:
    """Once, and with no model of dropout. `times` are these rows' among their whole study's
    protected ones: if they were protected afresh, repeated rows would pass for visits or ties."""
    rows = _standardise(study, times, encoding, options)
    fill = _fill((rows, 0), RESAMPLE_ROUNDS) if _incomplete(study) else np.empty(0)
    return Imputed(rows, [fill], None)


def with_protected_times(study: Study, options: NetworkOptions) -> Study:
    if study.exposure is None:
        return study
    given = study.y, study.exposure, study.arm, options.min_cell
    return replace(study, exposure=options.outcome_type.protected_exposure(*given))


def _standardise(
    study: Study, times: Floats | None, encoding: Encoding, options: NetworkOptions
) -> Standardised:
    """`times` are the exposures to fit, in place of the study's own."""
    scored = study.take(~np.isnan(study.y))
    present = np.count_nonzero(~np.isnan(scored.x), axis=0) > 0
    terms, design = encoding.terms, encoding.design(scored.x)
    by_name = np.argsort(terms)
    measured = by_name[present[encoding.owner][by_name]]
    centre, scale = np.reshape([_location(design[:, k]) for k in measured], (-1, 2)).T
    units = Units(
        [study.arms[a] for a in np.unique(scored.arm)],
        [terms[k] for k in measured],
        centre,
        scale,
        *(
            options.outcome_type.regression_units(*_location(study.y))
            if len(scored.y)
            else (0.0, 1.0)
        ),
        options.outcome_type.shape_terms,
    )
    slopes, interactions = withheld_columns(scored, encoding, options.min_cell)[:, measured]
    ends = 1, len(units.shape_terms)
    by_arm = [np.pad(interactions if a else slopes, ends) for a in range(len(units.treatments))]
    # Without ids or labels, there is less to send to workers.
    bare = replace(study, exposure=times, ids=np.zeros(len(study.y), np.int8), extra={})
    followed = _followed(scored, bare, options) if options.outcome_type.grid is not None else None
    return Standardised(bare, encoding, options, units, measured, np.ravel(by_arm), followed)


def _followed(scored: Study, fitted: Study, options: NetworkOptions) -> list[Followed]:
    exact, protected = (
        options.outcome_type.follow_up(scored.y, time[~np.isnan(time)])
        for time in (np.asarray(scored.exposure), np.asarray(fitted.exposure))
    )
    return [
        Followed(
            entered=int(protected.interval[rows].max()) + 1, reach=vouched_for(exact.take(rows))
        )
        for rows in (scored.arm == arm for arm in np.unique(scored.arm))
    ]


def _location(values: Floats) -> tuple[float, float]:
    """The mean and SD of what is observed. A constant standardises to exactly zero."""
    values = values[~np.isnan(values)]
    if not np.ptp(values):
        return float(values[0]), 1.0
    return float(values.mean()), float(values.std(ddof=1))


def _incomplete(study: Study) -> bool:
    return bool(fillable(study.x[~np.isnan(study.y)]).any())


def _fill(copy: tuple[Standardised, int], rounds: int = ROUNDS) -> Floats:
    rows, imputation = copy
    # Without a model of dropout, outcomes are imputed alongside, though they go unused.
    seed, outcomes_too = rows.options.seed, not rows.options.conventions.model_dropout
    study = impute_study(
        rows.study,
        rows.encoding,
        seed,
        imputation,
        outcomes=outcomes_too,
        kind=rows.options.outcome_type,
        rounds=rounds,
    )
    return study.x[fillable(rows.study.x)]


def everyone_once(imputed: Imputed) -> Blocks:
    """Under the first imputation, with the patients who have no outcome."""
    rows, fill = imputed.rows, imputed.fills[0]
    if not len(fill) and fillable(rows.study.x).any():
        fill = _fill((rows, 0))
    return rows.blocks(rows.completed(fill), everyone=True)


def _with_weights(imputed: Imputed) -> Imputed:
    """A hazard has no working response to predict, so those who remain are weighted."""
    rows, weights = imputed.rows, []
    for_dropout = for_censoring = False
    for z, y, exposure, *_ in everyone_once(imputed):
        seen = ~np.isnan(y)
        follow_up = rows.options.outcome_type.follow_up(y[seen], np.asarray(exposure)[seen])
        own = stand_ins.for_censoring(z[seen, 1:], follow_up)
        for_censoring |= own is not None
        if np.count_nonzero(~seen) >= FEWEST_LOST:
            for_dropout = True
            own = stand_ins.for_missing(z[:, 1:], seen)[:, None] * (1 if own is None else own)
        weights.append(None if own is None else stand_ins.stabilised(own, follow_up))
    return replace(
        imputed, rows=replace(rows, weights=Weights(weights, for_dropout, for_censoring))
    )


def _is_weighted(rows: Standardised) -> bool:
    asked = rows.options.treatment_weights and rows.options.is_registry(rows.study.name)
    return asked and len(rows.units.treatments) > 1 and len(rows.measured) > 0


def _with_treatment_weights(imputed: Imputed) -> Imputed:
    if not _is_weighted(imputed.rows):
        return imputed
    everyone = everyone_once(imputed)
    weights = treatment_weights(everyone)
    if not imputed.completed:
        weights = [own[~np.isnan(arm.y)] for own, arm in zip(weights, everyone, strict=True)]
    return replace(imputed, treatment_weights=weights)


def has_visits(study: Study) -> bool:
    return study.auxiliary is not None and not np.isnan(study.auxiliary[np.isnan(study.y)]).all()


def _with_completion(imputed: Imputed) -> Imputed:
    study, treatments = imputed.rows.study, imputed.rows.units.treatments
    if not treatments:
        return imputed
    order = np.concatenate([np.flatnonzero(study.arm == study.arms.index(t)) for t in treatments])
    given = everyone_once(imputed), study.take(order).auxiliary, imputed.rows.options.outcome_type
    try:
        return replace(imputed, completed=completed(*given))
    except FitError:  # A note then says that those without an outcome were omitted.
        return imputed


def _with_dropout(imputed: Imputed) -> Imputed:
    """Imputed covariates flatten curves, so this uses the patients who lack none, if it can."""
    rows = imputed.rows
    study, lost = rows.study, np.isnan(rows.study.y)
    if rows.options.conventions.model_dropout and rows.followed is not None:
        return _with_weights(imputed)
    if not rows.options.conventions.model_dropout or lost.sum() < FEWEST_LOST:
        return imputed
    outcome = rows.options.outcome_type
    if outcome.per_exposure or outcome.levels or has_visits(study) or _is_weighted(rows):
        return _with_completion(imputed)
    unmeasured = np.isnan(study.x[~lost]).all(axis=0)
    complete = np.count_nonzero(np.isnan(study.x[:, ~unmeasured]), axis=1) == 0
    usable = np.bincount(study.arm[~lost & complete], minlength=len(study.arms))
    if (FEWEST_COMPLETE * usable >= study.with_outcome).all() and (lost & complete).any():
        rows = replace(rows, study=study.take(complete))
        blocks = rows.blocks(rows.study.x, everyone=True)
    else:
        blocks = everyone_once(imputed)
    observed = [z[~np.isnan(y)] for z, y, *_ in blocks]
    if not observed:
        return imputed
    room, width = sum(map(len, observed)) - FEWEST_DF, len(rows.measured) + 1
    columns = estimable(design_squares([z.T @ z for z in observed]), width, room, rows.withheld)
    if not (columns % width).any():
        return imputed
    try:
        return replace(
            imputed, dropout=fit_dropout(blocks, columns, rows.options.outcome_type.family)
        )
    except FitError:  # The study's own regression fails too, and says why.
        return imputed
