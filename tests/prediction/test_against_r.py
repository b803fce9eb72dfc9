"""Both stages against JAGS and metafor; the scripts are in tests/reference."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from develop_data import summarize_studies
from numpy.testing import assert_allclose

from trialbridge.api.develop import develop
from trialbridge.data.options import Conventions
from trialbridge.network import posteriors
from trialbridge.prediction.assemble import assemble
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.second_stage import Fitted, as_models, design_adjusted

REFERENCE = Path(__file__).parents[1] / "reference"
STUDIES = pd.read_csv(REFERENCE / "jags_studies.csv")
JAGS = json.loads((REFERENCE / "jags.json").read_text())
METAFOR = json.loads((REFERENCE / "rma_mv.json").read_text())
KEYS = {"control": "A", "covariates": ["age", "sex"], "registries": ["registry 1", "registry 2"]}


def summaries(studies, **keys):
    keys = KEYS | keys
    levels = {"sex": {"levels": ["F", "M"]}} if "sex" in keys["covariates"] else {}
    options = DevelopOptions.parse(keys | {"variables": levels}, "test")
    return summarize_studies(studies, options, 1)[0], options


def assert_as_metafor(model, expected):
    assert_allclose(model.coefficients["estimate"], expected["estimate"], rtol=1e-6, atol=1e-12)
    assert_allclose(model.coefficients["se"], expected["se"], rtol=1e-6, atol=1e-12)


def assert_as_jags(mean, sd, expected):
    """Within four Monte Carlo errors of JAGS, plus 1.5% of an SD for our own."""
    ours = 0.015 * np.array(expected["sd"])
    assert np.all(np.abs(mean - expected["mean"]) < 4 * np.array(expected["mean_error"]) + ours)
    assert np.all(np.abs(sd - expected["sd"]) < 4 * np.array(expected["sd_error"]) + ours)


@pytest.mark.parametrize("approach", ["IIa", "IV"])
def test_common_effect_pooling_is_that_of_rma_mv(approach):
    assert_as_metafor(develop(STUDIES, **KEYS, approaches=[approach]).model, METAFOR[approach])


@pytest.mark.parametrize("weight", ["0.25", "0"])
def test_design_adjusted_pooling_is_that_of_rma_mv(weight):
    network = assemble(*summaries(STUDIES, approaches=["IIa"]))
    stage = design_adjusted(network, "plain", dict.fromkeys(KEYS["registries"], float(weight)))
    model = as_models(network, None, Fitted({"III": stage}, {}))["III"]
    assert_as_metafor(model, METAFOR["weighted"][weight])


@pytest.mark.parametrize("case", JAGS["first_stage"], ids=lambda c: f"{c['study']}, {c['fit']}")
def test_the_lasso_has_the_posterior_of_jags(case, monkeypatch):
    monkeypatch.setattr(posteriors, "DRAWS", 10_000)
    rows = STUDIES[STUDIES["study"] == case["study"]]
    stage = summaries(rows, covariates=case["covariates"])[0][0].first_stage
    fit = stage.fits[case["fit"]]
    order = np.argsort(stage.columns(fit))
    covariance = fit.covariance[np.ix_(order, order)]
    sd = np.sqrt(np.diag(covariance))
    assert_as_jags(fit.estimates[order], sd, case)
    assert_allclose(covariance / np.outer(sd, sd), case["correlation"], atol=0.04)
    assert fit.residual_variance == pytest.approx(case["residual_variance"], rel=0.005)
    assert stage.convergence[case["fit"]].rhat < 1.01


@pytest.mark.parametrize(
    ("name", "population", "keys"),
    [
        ("treatment", "new_setting", {"approaches": ["IIa"], "heterogeneity": "treatment"}),
        ("full", "new_setting", {"approaches": ["IIa"], "heterogeneity": "full"}),
        ("hierarchical", "new_setting", {"approaches": ["hierarchical"]}),
        (
            "hierarchical_as_published",
            "new_setting",
            {"approaches": ["hierarchical"], "as_published": True},
        ),
        (
            "hierarchical",
            "registry_1",
            {"approaches": ["hierarchical"], "target_registry": "registry 1"},
        ),
    ],
)
def test_random_effects_have_the_posterior_of_jags(name, population, keys, monkeypatch):
    """The reference model has neither of these; test_confounding holds them to known truths."""
    plain = Conventions(shared_confounding=False, risk_modifier=False)
    monkeypatch.setattr("trialbridge.data.options.OURS", plain)
    fit = develop(STUDIES, **KEYS, **keys)
    found = fit.model.coefficients
    assert_as_jags(found["estimate"], found["se"], JAGS[name][population])
    order = ["intercept", "slopes", "effects", "offsets", "interaction slopes", "interactions"]
    taus = fit.tables["heterogeneity"].set_index("component")["tau"].reindex(order).dropna()
    assert_allclose(taus, JAGS[name]["tau_median"], rtol=0.08)
