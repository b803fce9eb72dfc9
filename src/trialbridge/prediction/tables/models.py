"""The tables that follow from the summaries and the models."""

from collections.abc import Iterator
from contextlib import suppress
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core import FitError, Floats, frame
from trialbridge.data.description.tables import published_frames
from trialbridge.network.hierarchical.model import hierarchical
from trialbridge.network.posteriors import LASSO_KINDS
from trialbridge.network.random_effects import SecondStage
from trialbridge.prediction.development import Development, default_model
from trialbridge.prediction.equation.predict import at_time
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import HIERARCHICAL, DevelopNetwork
from trialbridge.prediction.second_stage import as_models, fit_models
from trialbridge.prediction.tables.levels import odds_ratios, over_cuts
from trialbridge.prediction.tables.times import over_time

_Rows = Iterator[tuple[Any, ...]]
_PRIOR_NAMES = {"lasso": "b ~ U(0, 5)", "lasso_second": "1/b ~ Gamma(1, 0.1)"}


def model_tables(development: Development) -> dict[str, pd.DataFrame]:
    network = development.network
    coefficients = pd.concat(
        {name: model.coefficients for name, model in development.models.items()}, names=["model"]
    )
    coefficients = coefficients.reset_index("model").reset_index(drop=True)
    tables = {
        "network": frame(_arms(network), "study design treatment n"),
        "study_coefficients": frame(
            (row for row in _study_coefficients(network) if row[0] not in development.concealed),
            "study design fit treatment versus term estimate se",
        ),
        "effects": frame(_effects(development), "source treatment estimate se"),
        "coefficients": coefficients,
        "heterogeneity": frame(_taus(development), "model component tau tau_low tau_high"),
        "convergence": frame(
            (row for row in _convergence(network) if row[0] not in development.concealed),
            "study hyperprior rhat effective_draws draws laplace_scale",
        ),
        "hyperprior": _hyperprior(development, coefficients),
    }
    z = NormalDist().inv_cdf((1 + network.options.level) / 2)
    outcome = network.options.outcome_type
    if outcome.levels:
        model = default_model(development.models)
        tables["odds_ratios"] = odds_ratios(model, development.average_patient)
    for table in (
        table for name, table in tables.items() if name != "hyperprior" and "se" in table
    ):
        table["ci_low"] = table["estimate"] - z * table["se"]
        table["ci_high"] = table["estimate"] + z * table["se"]
    widest, limits = outcome.widest(outcome.model_scale), ["estimate", "ci_low", "ci_high"]
    tables["effects"][limits] = tables["effects"][limits].clip(-widest, widest)
    if outcome.has_risks:
        tables["absolute_risks"] = frame(
            _risks(default_model(development.models), development.average_patient),
            "treatment control_risk risk difference ci_low ci_high",
        )
    if outcome.grid is not None:
        tables |= over_time(development, z)
    return tables | published_frames(network.published, network.encoding)


def _arms(network: DevelopNetwork) -> _Rows:
    for name, stage in network.stages.items():
        for arm in stage.arms:
            yield name, network.design(name), arm.treatment, arm.n
    for study in network.published:
        for treatment, n in zip(study.arms, study.n.tolist(), strict=True):
            yield study.name, "published", treatment, n


def _study_coefficients(network: DevelopNetwork) -> _Rows:
    """Intercepts are at the study's own covariate means."""
    for name, stage in network.stages.items():
        order = {term: k for k, term in enumerate([*network.encoding.terms, *stage.shape_terms])}
        first = stage.treatments[0]
        for kind, fit in stage.fits.items():
            if kind == "lasso_second":
                continue
            pairs = zip(fit.coefficients, np.sqrt(np.diag(fit.covariance)), strict=True)
            for c, se in sorted(
                pairs,
                key=lambda p: (stage.treatments.index(p[0].treatment), order.get(p[0].term, -1)),
            ):
                versus = None if c.treatment == first else first
                study = name, network.design(name), kind
                yield *study, c.treatment, versus, c.term, c.estimate, se


def _effects(development: Development) -> _Rows:
    """Each treatment's effect for the trials' average patient, from several bodies of evidence."""
    network = development.network
    sources: list[tuple[str, DevelopNetwork, SecondStage]] = []
    for source, names in (("trials", network.trials), ("registries", network.registries)):
        if network.trials and network.registries:
            stages = {name: network.stages[name] for name in names}
            published = network.published if source == "trials" else []
            with suppress(FitError):
                alone = DevelopNetwork(stages, network.encoding, network.options, published)
                sources.append((source, alone, hierarchical(alone, without=["offsets"])[None]))
    sources += [(name, network, stage) for name, stage in development.fitted.stages.items()]
    if HIERARCHICAL in development.models:
        with suppress(FitError):
            common = hierarchical(network, without=["effects"])[None]
            sources.append(("hierarchical, tau = 0", network, common))
    for source, own, stage in sources:
        for row in average_effects(own, stage, network):
            yield source, *row


def average_effects(
    fitted: DevelopNetwork, stage: SecondStage, whole: DevelopNetwork
) -> Iterator[tuple[str, float, float]]:
    """Each treatment, its effect and its standard error, for the average patient of `whole`."""
    terms, times = np.split(whole.average_patient(), [len(whole.centre)])
    at = (whole.centre + whole.scale * terms - fitted.centre) / fitted.scale
    if whole.options.outcome_type.levels:
        names = whole.trials or whole.registries
        counts = 0.5 + np.sum([np.array(whole.stages[k].level_counts) for k in names], axis=0)
        own = over_cuts(stage.theta.mapped(fitted.in_units(at)[0]), len(fitted.treatments), counts)
        yield from ((t, *pair) for t, pair in zip(fitted.treatments[1:], own, strict=True))
        return
    to_units = fitted.in_units(np.r_[at, times])[0]
    theta = stage.theta.mapped(to_units[:: fitted.width])
    for t, treatment in enumerate(fitted.treatments[1:], 1):
        yield treatment, theta.mean[t], np.sqrt(theta.covariance[t, t])


def _risks(model: Model, patient: Floats) -> _Rows:
    """What `predict` gives, at any horizon, for the patient with these (1, terms − centre)."""
    then, outcome = at_time(model), model.typed_outcome
    for t, treatment in enumerate(model.treatments[1:], 1):
        arms = np.zeros((2, len(model.treatments)))
        arms[:, 0] = arms[1, t] = 1
        rows = np.kron(arms, patient)
        eta, v = rows @ then.estimates.reshape(-1, 1), (rows @ then.covariance @ rows.T)[..., None]
        control, risk = outcome.expected(eta).ravel()
        pair = (eta[0], eta[1]), (v[0, 0], v[1, 1])
        limits = outcome.effect_limits(*pair, v[0, 1], model.critical_value)
        yield treatment, control, risk, risk - control, *np.ravel(limits)


def _taus(development: Development) -> _Rows:
    """Posterior medians and limits, in the outcome's units; slopes are per SD of the covariate."""
    network = development.network
    tail = (1 - network.options.level) / 2
    for model, stage in development.fitted.stages.items():
        for component, (nodes, weights) in stage.taus.items():
            limits = _quantiles(nodes, weights, [0.5, tail, 1 - tail]) * network.outcome_scale
            yield model, component, *limits


def _quantiles(values: Floats, weights: Floats, shares: list[float]) -> Floats:
    order = np.argsort(values)
    return np.interp(shares, np.cumsum(weights[order]) - weights[order] / 2, values[order])


def _convergence(network: DevelopNetwork) -> _Rows:
    for name, stage in network.stages.items():
        for kind in LASSO_KINDS:
            if (c := stage.convergence.get(kind)) is not None:
                yield name, _PRIOR_NAMES[kind], c.rhat, c.effective_draws, c.draws, c.laplace_scale


def _hyperprior(development: Development, coefficients: pd.DataFrame) -> pd.DataFrame:
    """The models that use the LASSO, refitted under the second hyperprior; `shift` is in SEs."""
    network, target = development.network, development.target
    variants = [
        variant
        for variant in network.options.variants()
        if variant.approach.first_stage == "lasso" and variant.name in development.models
    ]
    refitted = as_models(
        network, target, fit_models(network, [target], variants, "lasso_second")[target]
    )
    table = coefficients[coefficients["model"].isin(list(refitted))].reset_index(drop=True)
    second = [value for model in refitted.values() for value in model.coefficients["estimate"]]
    table["estimate_second"] = np.array(second, dtype=float)
    table["shift"] = (table["estimate_second"] - table["estimate"]) / table["se"]
    return table
