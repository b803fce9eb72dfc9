"""How the effect varies in the target: by each covariate's slope, and by subgroup."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from trialbridge.core import FitError, Floats, Note, frame, note
from trialbridge.data.labels import fold, label
from trialbridge.data.studies import Encoding
from trialbridge.effects.features import from_terms
from trialbridge.effects.first_stage.subgroups import subgroup_levels
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS, NETWORK
from trialbridge.effects.network.model import NetworkModel
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.pool import TargetError, pool_effect
from trialbridge.effects.second_stage.synthesis import Synthesis
from trialbridge.effects.second_stage.tables import EFFECT
from trialbridge.effects.summary import SubgroupSummary, TrialSummary
from trialbridge.pooling.estimates import TrialArms

Row = dict[str, Any]


def modifier_effects(both: Synthesis) -> pd.DataFrame:
    """What a unit of each term adds to the effect, on the scale of pooling; a log, for a ratio.

    `unweighted` pools the trials' least-squares slopes. The network's are shrunk, and conditional.
    """
    options, encoding = both.meta.options, both.meta.target.encoding
    z, rows = ndtri((1 + options.level) / 2), []
    terms, contrasts = _plain_terms(encoding)
    slopes = [
        *_from_lines(both.meta, contrasts),
        *(_from_network(both.network, contrasts) if both.network else ()),
    ]
    for names, estimates, ses in slopes:
        rows += [
            names
            | {"term": term, "estimate": b, "se": se, "ci_low": b - z * se, "ci_high": b + z * se}
            for term, b, se in zip(terms, estimates, ses, strict=True)
            if se > 0
        ]
    return frame(rows, f"treatment method scale term {EFFECT}")


def _plain_terms(encoding: Encoding) -> tuple[list[str], Floats]:
    """Those that are no spline's, and by features: a unit more, or that level for the first."""
    size = len(encoding.terms)
    steps = from_terms(np.eye(size), encoding) - from_terms(np.zeros((size, size)), encoding)
    plain = np.array([encoding.covariates[j].knots is None for j in encoding.owner], bool)
    return np.compress(plain, encoding.terms).tolist(), steps[plain]


def _from_lines(meta: MetaAnalysis, contrasts: Floats) -> Iterator[tuple[Row, Floats, Floats]]:
    """Weighted by the trials' sizes. Disagreement between them widens the limits."""
    for treatment, method, trials in meta.each([BEFORE_TRANSPORT]):
        own = [c for study, c in meta.comparisons[treatment].items() if c.lines and study in trials]
        if not (own and len(contrasts)):
            continue
        gradient = meta.effects[treatment, method].gradient
        slopes = np.array([[line.coefficients[1:] for line in c.lines or ()] for c in own])
        covariances = np.array([[line.covariance[1:, 1:] for line in c.lines or ()] for c in own])
        b = np.einsum("a,taf,kf->tk", gradient, slopes, contrasts)
        v = np.einsum("a,tafg,kf,kg->tk", gradient**2, covariances, contrasts, contrasts)
        # A trial tells of a term only if all the features that it contrasts vary there.
        varies = (np.diagonal(covariances, axis1=2, axis2=3) > 0).all(axis=1)
        told = ~varies @ (contrasts != 0).T == 0
        weights = told * np.array([[c.n] for c in own], float)
        weights /= np.maximum(weights.sum(axis=0), 1)
        estimates = np.sum(weights * b, axis=0)
        spread = np.sum(weights * (b - estimates) ** 2, axis=0) / np.maximum(
            told.sum(axis=0) - 1, 1
        )
        ses = np.sqrt(np.maximum(np.sum(weights**2 * v, axis=0), spread))
        yield (
            {"treatment": treatment, "method": method, "scale": meta.options.scale},
            estimates,
            ses,
        )


def _from_network(model: NetworkModel, contrasts: Floats) -> Iterator[tuple[Row, Floats, Floats]]:
    fit, treatments, lines = (
        model.means.fit,
        model.data.treatments,
        slice(1, contrasts.shape[1] + 1),
    )
    unit = model.likelihoods.unit if model.outcome.exact_quadratic else 1
    in_units = contrasts * unit / model.people.scale[lines] / model.basis.scale
    width = fit.coefficients.shape[1]
    maps = [
        fit.prior.to_coefficients[t * width : (t + 1) * width][lines]
        for t in range(len(treatments))
    ]
    control = maps[treatments.index(model.options.control)]
    for treatment, own in zip(treatments, maps, strict=True):
        gradients = in_units @ (own - control).toarray()
        ses = np.sqrt(np.abs(np.sum(gradients @ fit.covariance * gradients, axis=1)))
        names = {"treatment": treatment, "method": NETWORK, "scale": model.outcome.model_scale.name}
        yield names, gradients @ fit.mean, ses


def subgroups(
    both: Synthesis, summaries: Sequence[TrialSummary]
) -> tuple[pd.DataFrame, list[Note]]:
    """By the headline's method; or by the network, where that can give no estimate."""
    meta, rows, lacking = both.meta, [], []
    covariates = {covariate.name: covariate for covariate in meta.target.encoding.covariates}
    for name, value, share in subgroup_levels(meta.target, meta.options):
        levels = covariates[name].levels
        level = levels[int(value)] if levels else label(value)
        parts = [
            g
            for one in summaries
            for g in one.subgroups or ()
            if (g.covariate, g.value) == (name, value)
        ]
        own = [] if both.network_heads else list(_by_trial(meta, parts))
        if (
            both.network
            and METHODS[both.primary].transports
            and len(own) < len(both.network.data.treatments) - 1
        ):
            done = {row["treatment"] for row in own}
            own += [
                row
                for row in _by_network(both.network, name, value, share)
                if row["treatment"] not in done
            ]
        rows += [{"covariate": name, "level": level, "share": share} | row for row in own]
        lacking += [] if own else [f"{name}={level}"]
    columns = f"covariate level treatment method {EFFECT} share trials"
    return frame(rows, columns), [note("no_subgroup", levels=lacking)] if lacking else []


def _by_trial(meta: MetaAnalysis, parts: Sequence[SubgroupSummary]) -> Iterator[Row]:
    for treatment in meta.comparisons if parts else ():
        first = parts[0]
        own = (
            c for part in parts for c in part.comparisons if fold(c.treatment) == fold(treatment)
        )
        on_scale = (c.on_scale(meta.options.scale).methods.get(first.method) for c in own)
        if trials := [trial for trial in on_scale if trial]:
            error = TargetError(first.covariance, first.effective_size, first.df)
            pooled = pool_effect(TrialArms.of(trials), replace(meta.pooling, target=error)).pooled
            names = {"treatment": treatment, "method": first.method, "trials": len(trials)}
            yield names | meta.options.shown(pooled)


def _by_network(whole: NetworkModel, name: str, value: float, share: float) -> Iterator[Row]:
    try:
        model = whole.within(name, value, share)
    except FitError:
        return
    treatments = model.data.treatments
    control = treatments.index(model.options.control)
    for t, treatment in enumerate(treatments):
        if t != control:
            names = {"treatment": treatment, "method": NETWORK, "trials": len(model.data.studies)}
            yield names | model.options.shown(model.contrast(t, control))
