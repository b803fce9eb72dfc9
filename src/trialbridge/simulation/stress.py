"""What the paper left out. Each scenario departs from the defaults of `Scenario` as it says."""

from functools import partial
from typing import Any

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.learners.glm import expit, logit
from trialbridge.simulation.scenario import Scenario, normal_and_binary


def _skewed(rng: np.random.Generator, treated: Bools) -> Floats:
    """Log-normal, and twice as wide under treatment, so that the arms' skews do not cancel."""
    return (rng.lognormal(size=len(treated)) - np.exp(0.5)) * (1 + treated)


def _zero_inflated(rng: np.random.Generator, treated: Bools) -> Floats:
    """Costs: nothing for 85% of patients, log-normal for the rest, and doubled by treatment."""
    costs = (rng.random(len(treated)) < 0.15) * rng.lognormal(1, 1, len(treated))
    return (costs - 0.15 * np.exp(1.5)) * (1 + treated)


def _bounded(rng: np.random.Generator, treated: Bools) -> Floats:
    """A score from 0 to 10, with most patients near its floor."""
    return 10 * (rng.beta(0.3, 1.7, len(treated)) - 0.15)


def _more_covariates(count: int, rng: np.random.Generator, n: int) -> Floats:
    x = normal_and_binary(rng, n)
    return np.column_stack([x, 0.3 * x[:, :1] + rng.normal(size=(n, count - 2))])


def _poor_overlap(x: Floats) -> Floats:
    """The paper's selection model 5."""
    return 2 * x[:, 0] + x[:, 1]


def _narrow(x: Floats) -> Floats:
    """Trials avoid both extremes of the first covariate."""
    return x[:, 0] / 2 - x[:, 0] ** 2 / 3 + x[:, 1] / 2


def _curved(x: Floats) -> Floats:
    return 2 + x[:, 0] + 0.5 * x[:, 0] ** 2 + x[:, 1]


def _strong(x: Floats) -> Floats:
    """The target's sampling error then outweighs the trials'."""
    return 2 + 3 * x[:, 0] + x[:, 1]


def _by_x2(x: Floats, treated: Bools) -> Floats:
    return 0.1 + 0.2 * x[:, 1]


def _by_x1_and_arm(x: Floats, treated: Bools) -> Floats:
    return expit(-1.5 + x[:, 0] * np.where(treated, 1, -0.5))


def _steep(x: Floats) -> Floats:
    return np.exp(x[:, 0])


def _sick_treated_leave(x: Floats, treated: Bools) -> Floats:
    return treated * expit(2.2 * x[:, 0] - 3.5)


def _by_product(x: Floats) -> Floats:
    """Enrolment rises with the first covariate in one category, and falls in the other."""
    return np.log(expit(1.5 * x[:, 0] * (2 * x[:, 1] - 1)))


def _young_or_old(x: Floats) -> Floats:
    """One trial enrols the lower half of the first covariate, and two the upper."""
    return np.where((x[:, 0] > 0) == np.array([[False], [True], [True]]), 0.0, -50.0)


def _on_ten(strength: float, x: Floats) -> Floats:
    return 0.5 * x[:, :2].sum(axis=1) + strength * x[:, 2:].sum(axis=1)


def _zero(x: Floats) -> float:
    return 0.0


def _rare_events(name: str, risk: float, ratio: float, **design: Any) -> Scenario:
    control, treated = logit(np.array([risk, risk * ratio])).tolist()
    return Scenario(
        name,
        binary=True,
        scale="ratio",
        baseline=lambda x: control,
        effect=lambda x: treated - control,
        selection=lambda x: -0.3 * x[:, 0],
        target_size=1000,
        **design,
    )


def _binary(intercept: float) -> dict[str, Any]:
    return {
        "binary": True,
        "baseline": lambda x: intercept + 0.5 * (x[:, 0] + x[:, 1]),
        "effect": lambda x: -0.6 + 0.4 * x[:, 0] + 0.3 * x[:, 1],
    }


_COMMON, _RARE = _binary(-0.8), _binary(-3.8)
"""Risks of 37% and 3% under the control."""
_DROPOUT: dict[str, Any] = {"baseline": _steep, "missing_outcome": _sick_treated_leave}
_PRODUCT: dict[str, Any] = {
    "baseline": lambda x: x[:, 0],
    "effect": lambda x: 2 + x[:, 0] * x[:, 1],
    "selection": _by_product,
}
_UNIT_SD: dict[str, Any] = {"baseline": _zero, "effect": lambda x: 0.5, "patients": 400}
"""The outcome's SD is 1, and each trial's standard error about 0.1."""
_TEN: dict[str, Any] = {
    "people": partial(_more_covariates, 10),
    "baseline": lambda x: x[:, :2].sum(axis=1) + 0.2 * x[:, 2:].sum(axis=1),
    "trials": 4,
    "patients": 200,
}
_TABLE: dict[str, Any] = {"target": "table", "target_size": 500}
_PRINTED: dict[str, Any] = {"target": "published", "target_size": 600}
_CURVED: dict[str, Any] = {"effect": _curved, "selection": _narrow}
_NULL: dict[str, Any] = {"baseline": _zero, "effect": _zero}
_SCALES = {"difference": "risk difference", "ratio": "risk ratio", "odds_ratio": "odds ratio"}

SCENARIOS = [
    Scenario("reference"),
    Scenario("random samples", selection=_zero),
    Scenario("poor overlap", selection=_poor_overlap),
    Scenario("poor overlap, no modifier", selection=_poor_overlap, effect=lambda x: 2.0),
    Scenario(
        "poor overlap, weak modifier", selection=_poor_overlap, effect=lambda x: 2 + x[:, 0] / 4
    ),
    Scenario("curved outcome", baseline=lambda x: np.exp(x[:, 0] / 2) + x[:, 1], effect=_curved),
    Scenario("curved selection", selection=_narrow),
    Scenario("curved outcome and selection", **_CURVED),
    Scenario("curved outcome, poor overlap", effect=_curved, selection=_poor_overlap),
    Scenario("modifiers that interact", effect=lambda x: 2 + x[:, 1] + 2 * x[:, 0] * x[:, 1]),
    Scenario("product in effect and selection", **_PRODUCT),
    Scenario("product, 8 covariates", people=partial(_more_covariates, 8), **_PRODUCT),
    Scenario("product, 15 small trials", trials=15, patients=50, **_PRODUCT),
    Scenario("1 trial", trials=1),
    Scenario("2 trials", trials=2),
    Scenario("10 trials", trials=10, patients=150),
    Scenario("20 trials", trials=20, patients=100),
    *(
        Scenario(f"heterogeneity, {k} trials", trials=k, heterogeneity=0.5)
        for k in (2, 3, 4, 5, 10)
    ),
    *(
        Scenario(f"2 trials, τ = {tau} SD", trials=2, heterogeneity=tau, **_UNIT_SD)
        for tau in (0, 0.15, 0.3, 0.5)
    ),
    Scenario("target of 200", target_size=200),
    Scenario("target of 50", target_size=50),
    Scenario("3:1 allocation", allocation=0.75),
    Scenario(
        "20 covariates",
        people=partial(_more_covariates, 20),
        baseline=lambda x: x[:, :2].sum(axis=1) + 0.2 * x[:, 2:].sum(axis=1),
        effect=lambda x: 2 + x[:, :2].sum(axis=1) + 0.25 * x[:, 2:6].sum(axis=1),
        selection=lambda x: 0.5 * x[:, :2].sum(axis=1) + 0.15 * x[:, 2:10].sum(axis=1),
    ),
    Scenario("10 covariates", selection=partial(_on_ten, 0.15), **_TEN),
    Scenario("10 covariates, all select", selection=partial(_on_ten, 0.5), **_TEN),
    Scenario(
        "10 covariates, all modify",
        selection=partial(_on_ten, 0.3),
        effect=lambda x: 2 + 0.15 * x.sum(axis=1),
        **_TEN,
    ),
    Scenario("complementary trials", effect=_curved, selection=_young_or_old, trials=3),
    Scenario("skewed outcome", noise=_skewed),
    Scenario("skewed outcome, 20 small trials", noise=_skewed, trials=20, patients=40),
    Scenario("zero-inflated outcome, 1 trial", noise=_zero_inflated, trials=1, patients=100),
    Scenario(
        "zero-inflated outcome, 3:1, dropout",
        noise=_zero_inflated,
        trials=3,
        patients=100,
        allocation=0.75,
        **_DROPOUT,
    ),
    Scenario("bounded outcome, 4 trials of 30", noise=_bounded, trials=4, patients=30, **_NULL),
    Scenario("1 trial of 40", trials=1, patients=40),
    Scenario("missing outcomes", missing_outcome=_by_x1_and_arm),
    Scenario(
        "dropout, curved prognosis",
        effect=_zero,
        selection=_zero,
        trials=8,
        patients=400,
        target_size=1000,
        **_DROPOUT,
    ),
    Scenario("dropout, curved effect and selection", **_CURVED, **_DROPOUT),
    Scenario("dropout, 15 trials of 30", effect=_zero, trials=15, patients=30, **_DROPOUT),
    Scenario(
        "dropout by a missing covariate",
        effect=_zero,
        missing_covariate=_by_x2,
        imputations=3,
        trials=3,
        **_DROPOUT,
    ),
    Scenario(
        "dropout, curved log odds",
        binary=True,
        scale="odds_ratio",
        baseline=lambda x: x[:, 0] ** 2 - 2,
        effect=_zero,
        missing_outcome=_sick_treated_leave,
    ),
    Scenario("missing covariate", missing_covariate=_by_x2, imputations=5),
    *(
        Scenario(f"{name} event, {label}", scale=scale, **outcome)
        for name, outcome in (("common", _COMMON), ("rare", _RARE))
        for scale, label in _SCALES.items()
    ),
    Scenario("rare event, 20 small trials", scale="ratio", trials=20, patients=100, **_RARE),
    _rare_events("vaccine", 0.04, 0.06, trials=10, patients=300),
    _rare_events("rare harm", 0.007, 4, trials=30, patients=100),
    _rare_events("rare event, no effect, 3:1", 0.01, 1, trials=30, patients=120, allocation=0.75),
    Scenario("common event, heterogeneity", scale="odds_ratio", heterogeneity=0.5, **_COMMON),
    Scenario("common event, poor overlap", selection=_poor_overlap, **_COMMON),
    Scenario("clustered survey", target="survey"),
    *(
        Scenario(f"strong modifier, {n} clusters", target="survey", clusters=n, effect=_strong)
        for n in (30, 8)
    ),
    Scenario("baseline table", **_TABLE),
    Scenario("baseline table, common event", **_TABLE, **_COMMON),
    Scenario("baseline table, curved outcome and selection", **_TABLE, **_CURVED),
    Scenario("published comparator", trials=2, **_PRINTED),
    Scenario("published comparator, poor overlap", trials=2, selection=_poor_overlap, **_PRINTED),
    Scenario("published comparator, curved effect", trials=2, **_CURVED, **_PRINTED),
    Scenario(
        "published comparator, other modifiers",
        trials=2,
        comparator=lambda x: 2 - x[:, 0],
        **_PRINTED,
    ),
    Scenario("published comparator, heterogeneity", trials=4, heterogeneity=0.25, **_PRINTED),
    Scenario("published comparator, dropout", trials=2, **_DROPOUT, **_PRINTED),
    Scenario(
        "published comparator, common event",
        trials=2,
        scale="odds_ratio",
        comparator=lambda x: -0.3 + 0.4 * x[:, 0] + 0.3 * x[:, 1],
        **_COMMON,
        **_PRINTED,
    ),
    # No method can be right in these: the data do not hold what the truth depends on.
    Scenario("baseline table, product", **_TABLE, **_PRODUCT),
    Scenario("hidden modifier", hidden=1, effect=lambda x: 2 + x[:, 0] + 2 * x[:, 1]),
    Scenario(
        "unseen turn, excluded patients",
        selection=lambda x: np.where(x[:, 0] > -0.5, 0, -50),
        effect=lambda x: 2 + np.abs(x[:, 0] + 0.5),
    ),
    Scenario(
        "unseen turn, poor overlap",
        selection=lambda x: 3 * x[:, 0],
        effect=lambda x: 2 + 2 * np.abs(x[:, 0] + 0.5),
    ),
]
