"""The first stage: from each study's rows to its `FirstStage`. No study sees another's data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from operator import itemgetter

import numpy as np

from trialbridge.core import FitError, Floats, parallel_map
from trialbridge.learners.likelihood import Nested, design
from trialbridge.network.allowances.design import for_design
from trialbridge.network.allowances.dropout import Dropout, corrected, correction
from trialbridge.network.first_stage import Arm, FirstStage, full_gram
from trialbridge.network.imputed import Imputed, Standardised, everyone_once
from trialbridge.network.options import NetworkOptions
from trialbridge.network.posteriors import Units, study_fits
from trialbridge.network.support import study_support

# In SDs. Rounded so, the difference between two sets of means describes nobody.
SHIFT_STEP = 0.05
# Studies are fitted in groups whose imputations' likelihoods hold about this many numbers.
AT_ONCE = 20_000_000
# Of the LASSO. What noise they leave averages out over the resamples.
RESAMPLE_DRAWS = 150


@dataclass(frozen=True)
class _Completed:
    arm_squares: Floats
    arm_rss: Floats
    likelihoods: Nested


def fit_studies(
    studies: Sequence[Imputed], options: NetworkOptions, *, brief: bool = False
) -> list[FirstStage | FitError]:
    """Each study fitted to every imputation, or why it cannot be.

    `brief` runs one chain, and gives no diagnostics or ranges, for a resample or a simulation.
    """
    shared = partial(parallel_map, jobs=options.jobs, scheduler=options.scheduler, compiled=True)
    sizes = [len(s.fills) * len(s.rows.withheld) ** 2 for s in studies]
    fitted: list[FirstStage | FitError] = []
    for _, pairs in groupby(zip(np.cumsum(sizes) // AT_ONCE, studies, strict=True), itemgetter(0)):
        some = [study for _, study in pairs]
        copies = [(study.rows, fill) for study in some for fill in study.fills]
        completed = iter(list(shared(_complete, copies, label="Fitting studies")))
        grouped = [(study, list(islice(completed, len(study.fills))), brief) for study in some]
        fitted += shared(_combine, grouped, label="Sampling")
    return fitted


def fit_resample(imputed: Imputed) -> FirstStage:
    """Briefly, and in this process."""
    completed = [_complete((imputed.rows, fill)) for fill in imputed.fills]
    fitted = _combine((imputed, completed, True), RESAMPLE_DRAWS)
    if isinstance(fitted, FitError):
        raise fitted
    return fitted


def _complete(copy: tuple[Standardised, Floats]) -> _Completed | FitError:
    rows, fill = copy
    if not rows.units.treatments:
        return FitError("none of its patients has an outcome")
    blocks = rows.blocks(rows.completed(fill))
    squares = [block.z.T @ block.z for block in blocks]
    given = blocks, full_gram(squares, rows.followed, len(rows.units.shape_terms)), rows.withheld
    try:
        likelihoods = rows.options.outcome_type.likelihoods(*given, rough=rows.options.one_stage)
    except FitError as error:
        return error
    full, rss = likelihoods[0], np.zeros(len(blocks))
    for a, (z, y, *_) in enumerate(blocks if full.rss is not None else ()):
        rss[a] = np.sum((y - design(z, a, full.columns) @ full.estimate) ** 2)
    return _Completed(np.array(squares), rss, likelihoods)


def _combine(
    group: tuple[Imputed, list[_Completed | FitError], bool], length: int | None = None
) -> FirstStage | FitError:
    imputed, results, brief = group
    completed = [result for result in results if isinstance(result, _Completed)]
    if failures := [result for result in results if isinstance(result, FitError)]:
        return failures[0]
    rows, dropout = imputed.rows, imputed.dropout
    study, units, options = rows.study, rows.units, rows.options
    likelihoods, width = [copy.likelihoods for copy in completed], len(units.block)
    has_residuals = likelihoods[0][0].rss is not None
    try:
        allowance, dispersion = for_design(imputed, likelihoods[0][0])
        if allowance is not None:
            likelihoods = corrected(likelihoods, allowance, width)
        if dropout is not None:
            by = correction(dropout, _own_fit(dropout), residual_variance=has_residuals)
            likelihoods = corrected(likelihoods, by, width)
        kinds = options.needed_fits(brief=brief)
        fits, convergence = study_fits(
            likelihoods, units, kinds, (options.seed, study.name), brief=brief, length=length
        )
    except FitError as error:
        return error
    squares = np.mean([copy.arm_squares for copy in completed], axis=0)
    scored = study.take(~np.isnan(study.y))
    support, arm_support = (
        ({}, []) if brief else study_support(scored, rows.encoding, options.min_cell)
    )
    rss = np.mean([copy.arm_rss for copy in completed], axis=0)
    levels, merges = len(options.outcome_type.levels), study.merges
    return FirstStage(
        terms=list(units.terms),
        centre=units.centre,
        arms=[_arm(name, s, units) for name, s in zip(units.treatments, squares, strict=True)],
        outcome_mean=float(scored.y.mean()),
        outcome_variance=float(scored.y.var()),
        fits=fits,
        support=support,
        arm_support=arm_support,
        residual_shares=rss / rss.sum() if has_residuals else None,
        convergence=convergence,
        withheld=[units.terms[k - 1] for k in np.unique(np.flatnonzero(rows.withheld) % width)],
        dropout_shift=_shift(imputed),
        followed=rows.followed,
        censoring_weighted=(rows.weights and rows.weights.for_censoring) or None,
        dispersion=dispersion,
        mean_exposure=float(np.mean(np.asarray(scored.exposure))) if dispersion else None,
        level_counts=np.bincount(scored.y.astype(int), None, levels).tolist() if levels else None,
        clusters=None if scored.cluster is None else len(np.unique(scored.cluster)),
        merges=merges if merges and (merges.categories or merges.levels) else None,
    )


def _own_fit(dropout: Dropout) -> Floats:
    """Where to linearise the likelihood until there is a pooled fit."""
    arms = dropout.arms
    z = np.vstack([design(arm.z, a, dropout.columns) for a, arm in enumerate(arms)])
    y = np.concatenate([arm.y for arm in arms])
    observed = np.concatenate([arm.weights > 0 for arm in arms])
    penalty = np.where(dropout.columns % arms[0].z.shape[1] > 0, 4.0, 0.1)
    return dropout.family.fit(z[observed], y[observed], penalty=penalty).coefficients


def _shift(imputed: Imputed) -> Floats | None:
    rows = imputed.rows
    if imputed.dropout is not None:
        arms = [(arm.z, arm.weights > 0) for arm in imputed.dropout.arms]
    elif imputed.completed or (rows.weights and rows.weights.for_dropout):
        arms = [(z, ~np.isnan(y)) for z, y, *_ in everyone_once(imputed)]
    else:
        return None
    terms = np.vstack([z[:, 1:] for z, _ in arms])
    observed = np.concatenate([seen for _, seen in arms])
    if np.count_nonzero(~observed) < rows.options.min_cell:
        return np.zeros(terms.shape[1])
    shift = terms.mean(axis=0) - terms[observed].mean(axis=0)
    return np.round(shift / SHIFT_STEP) * SHIFT_STEP * rows.units.scale


def _arm(treatment: str, squares: Floats, units: Units) -> Arm:
    n = round(squares[0, 0])
    mean = squares[0, 1:] / n
    covariance = (squares[1:, 1:] - n * np.outer(mean, mean)) / max(n - 1, 1)
    varies = np.diag(covariance) > 1e-10 * np.diag(squares)[1:] / n  # Else it is only rounding.
    scale = units.scale * varies
    return Arm(
        treatment=treatment,
        n=n,
        means=units.centre + units.scale * mean,
        covariance=covariance * np.outer(scale, scale),
    )
