"""The layout that CONTRIBUTING describes, and its recipes for a new method and outcome type."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import statsmodels.formula.api as smf
from develop_data import network
from report_pages import render
from transport_data import row, transport, trials_and_target

import trialbridge as tb
from trialbridge import outcomes
from trialbridge.api.save import report_of
from trialbridge.effects.estimators.means import weighted
from trialbridge.effects.methods import METHODS, Method
from trialbridge.learners.glm import Family
from trialbridge.learners.likelihood import Likelihood, design, estimable, is_interaction
from trialbridge.outcomes.base import OutcomeType
from trialbridge.outcomes.continuous import Continuous
from trialbridge.outcomes.reading import Response
from trialbridge.pooling.scales import DIFFERENCE, RATIO
from trialbridge.report.develop import page

SOURCE = Path(tb.__file__).parent
MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): path.read_text("utf-8")
    for path in SOURCE.rglob("*.py")
    if path.stem != "__init__"
}


def test_no_folder_has_over_fifteen_modules():
    packages = [name.rpartition(".")[0] for name in MODULES]
    assert max(map(packages.count, packages)) <= 15


def test_no_two_modules_import_each_other():
    imports = {
        (name, imported)
        for name, text in MODULES.items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom)
        for imported in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    }
    assert not {pair for pair in imports if pair[::-1] in imports}


def test_only_outcomes_tell_their_types_apart():
    """Simulations choose a type, as users do."""
    naming = re.compile(
        r"outcomes\.(binary|continuous|count|ordinal|time_to)"
        r"|event is (not )?None|== \"(binary|continuous)"
    )
    allowed = ("trialbridge.outcomes", "trialbridge.simulation")
    assert not [
        k for k, text in MODULES.items() if naming.search(text) and not k.startswith(allowed)
    ]


def test_a_new_method_is_a_row(monkeypatch):
    twin = Method("Twin", "logistic", weighted, "the same again.", weighted_mean=True)
    monkeypatch.setitem(METHODS, "twin", twin)
    result = transport(*trials_and_target(), methods=["logistic", "twin"], primary="twin")
    assert row(result.pooled, "twin").se == row(result.pooled, "logistic").se
    assert "twin, in which the same again." in render(result)["report.html"]


class Tally(OutcomeType):
    """As little as a type can be: Poisson counts, with no exposure and no overdispersion."""

    name = "tally"
    family = Family(np.exp, np.log, np.asarray, lambda mu: np.maximum(mu, 1e-9), np.exp)
    words = replace(Continuous.words, regression="Poisson", linear_predictor="log mean")
    scales = {DIFFERENCE: "mean difference", RATIO: "rate ratio"}  # noqa: RUF012
    model_scale = RATIO
    effect_prior = 0.25

    def read(self, column):
        return Response(column.numbers(""))

    def check(self, column, observed, partial):
        if any((y < 0).any() for y in observed):
            raise tb.InputError("A count is negative.")

    def link_sd(self, sd):
        return 1.0

    def likelihoods(self, blocks, gram, withheld, rough):
        y, width = np.concatenate([arm.y for arm in blocks]), blocks[0].z.shape[1]
        kept = estimable(gram, width, len(y), withheld)
        fit = self.family.fit(np.vstack([design(b.z, a, kept) for a, b in enumerate(blocks)]), y)
        full = Likelihood(kept, fit.coefficients, fit.information, None, len(y))
        return full, full.restricted(~is_interaction(kept, width))

    def effect_limits(self, eta, v, covariance, z):
        low, high = np.exp(eta)
        margin = z * np.sqrt(low**2 * v[0] + high**2 * v[1] - 2 * low * high * covariance)
        return np.array([high - low - margin, high - low + margin])


@pytest.fixture
def counts(monkeypatch):
    monkeypatch.setitem(outcomes.OUTCOME_TYPES, "tally", Tally)
    monkeypatch.setattr(outcomes, "chosen", lambda *fields, **_: Tally(*fields))
    table = network({name: {"usual": 300, "new": 300} for name in "ABC"})
    eta = 1 + 0.02 * (table.age - 50) - 0.5 * (table.arm == "new")
    return table.assign(outcome=np.random.default_rng(0).poisson(np.exp(eta)))


def test_a_new_outcome_type_is_one_class_in_transport(counts):
    target = counts.sample(600, weights=counts.age**3, replace=True, random_state=0)
    keys = {"control": "usual", "covariates": ["age"], "jobs": 1}
    result = tb.transport(counts, target, **keys)
    assert set(result.pooled.method) == set(METHODS) - {"bart"}
    truth = np.exp(1 + 0.02 * (target.age - 50)).mean() * (np.exp(-0.5) - 1)
    assert abs(row(result.pooled).estimate - truth) < 2 * row(result.pooled).se
    assert "Poisson regression" in render(result)["report.html"]
    with pytest.raises(tb.InputError, match="'bart' does not support a tally"):
        tb.transport(counts, target, methods="bart", **keys)


def test_a_new_outcome_type_is_one_class_in_develop(counts, monkeypatch):
    fit = tb.develop(counts, control="usual", covariates=["age"], approaches="hierarchical", jobs=1)
    one_stage = smf.poisson("outcome ~ study + age + I(1 * (arm == 'new'))", counts).fit(disp=0)
    effect = fit.effects.iloc[0].estimate
    assert effect == pytest.approx(one_stage.params.iloc[-1], abs=0.25 * one_stage.bse.iloc[-1])
    assert fit.model.predict(counts[:1]).outcome[1] > 0
    monkeypatch.setattr(page, "calculator", lambda *_: "")  # That takes the type's script.
    assert report_of(fit).screen.answers[1][0] == "new against usual"
