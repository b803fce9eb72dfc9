"""Counts, ordered levels, clusters and earlier visits in `develop`."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from develop_data import (
    COUNTED,
    GRADED,
    LEVELS,
    SIZES,
    centres,
    counted,
    effect,
    fitted,
    graded,
    network,
    options,
)
from notes import noted
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

import trialbridge as tb
from trialbridge.api.develop import load_studies
from trialbridge.learners.by_arm.cumulative_logit import CumulativeLikelihood, chances, cut_points
from trialbridge.learners.glm import newton, with_intercept
from trialbridge.prediction.validation.bootstrap import resampled

R = json.loads((Path(__file__).parents[1] / "reference/develop_designs.json").read_text())
ROWS = pd.DataFrame(R["rows"]).assign(study="S", arm=lambda rows: rows.t)
TRIALS = {name: {"usual": 200, "new": 200} for name in "ABC"}
OURS = {"registries": [], "approaches": "hierarchical"}
CHANCES = [f"probability={level}" for level in LEVELS]


def alone(outcome, rows=ROWS, **keys):
    keys = {"approaches": "IV", "as_published": True, "jobs": 1} | keys
    return tb.develop(rows, control=0, covariates="x", outcome=outcome, **keys)


def assert_agrees(fit, reference, estimates, ses):
    own = fit.study_coefficients.query("fit == 'plain'")
    names = ["(Intercept)", "x", "t", "t:x"]
    assert_allclose(own.estimate, [reference["estimate"][k] for k in names], atol=estimates)
    assert_allclose(own.se[::2], [reference["se"][k] for k in names[::2]], rtol=ses)


def test_rates_agree_with_glm_and_its_sandwich():
    assert_agrees(alone("count", **COUNTED), R["count"], 2e-5, 0.06)


@pytest.mark.parametrize(("outcome", "event", "close"), [("score", None, 1e-7), ("event", 1, 3e-3)])
def test_clusters_keep_the_estimates_and_agree_with_their_sandwich(outcome, event, close):
    assert_agrees(
        alone(outcome, tb.Data(ROWS, cluster="village"), event=event), R[outcome], close, 0.06
    )


def test_approach_iv_agrees_with_polr():
    fit, polr = alone("level", outcome_levels=[1, 2, 3, 4, 5]), R["level"]
    own = fit.study_coefficients.query("fit == 'main'").iloc[[-1, 1]]
    assert_allclose(
        own.estimate, [polr["estimate"][k] for k in "tx"], atol=1e-3
    )  # One step from a ridge.
    assert_allclose(own.se, [polr["se"][k] for k in "tx"], rtol=0.02)
    predicted = fit.model.predict(ROWS[:5]).iloc[2 * np.arange(5) + ROWS.t[:5]]
    assert_allclose(predicted.filter(like="probability="), polr["chances"], atol=2e-4)


def test_the_maximum_for_levels_is_polrs():
    levels = CumulativeLikelihood(with_intercept(ROWS[["t", "x"]]), np.eye(5)[ROWS.level - 1])
    fit = newton(np.eye(6), levels.loss, levels.derivatives, 0, None, 1e-16)
    assert_allclose(fit.coefficients[1:3], [R["level"]["estimate"][k] for k in "tx"], atol=1e-6)


def test_the_score_and_information_of_levels_are_those_of_their_likelihood():
    rng = np.random.default_rng(0)
    z, at = np.column_stack([np.ones(30), rng.normal(size=30)]), rng.normal(size=6)
    seen = CumulativeLikelihood(z, np.eye(6)[rng.integers(0, 6, 30)])
    assert_allclose(seen.derivatives(at)[0], -approx_fprime(at, seen.loss), atol=1e-4)
    mean = CumulativeLikelihood(z, chances((z @ at[:2])[:, None] + cut_points(at[2:])[0])[0])
    curvature = -approx_fprime(at, lambda point: mean.derivatives(point)[0])
    assert_allclose(seen.derivatives(at)[1], curvature, atol=1e-4)


def as_printed(rows):
    arms = rows.groupby(["study", "arm"])
    table = arms.agg(n=("age", "size"), score_mean=("score", "mean"), score_sd=("score", "std"))
    if "years" in rows:
        return table.assign(events=arms.outcome.sum(), exposure=arms.years.sum()).reset_index()
    counts = arms.outcome.value_counts().unstack(fill_value=0).add_prefix("outcome=")
    return table.join(counts).reset_index()


def with_a_published_trial(rows, **keys):
    studies = [rows[rows.study != "P"], tb.Published(as_printed(rows[rows.study == "P"]))]
    return fitted(studies, covariates="score", variables={}, **OURS | keys)


PRINTED = TRIALS | {"P": {"usual": 300, "newer": 300}}


def test_the_unit_of_exposure_changes_only_the_unit():
    rows = counted(PRINTED, missing=False)
    rows["outcome"] = rows.outcome.mask((rows.index % 9 == 0) & (rows.study == "A"))
    years, days = (
        with_a_published_trial(rows.assign(years=rows.years * k), **COUNTED) for k in (1, 365)
    )
    pd.testing.assert_frame_equal(years.effects, days.effects, atol=1e-6)
    rates = [fit.model.predict(rows[:5]).loc[:, "outcome":"effect_high"] for fit in (years, days)]
    assert_allclose(rates[0], 365 * rates[1], rtol=1e-5)
    errors = [fit.performance.query("metric == 'mse'").value for fit in (years, days)]
    assert_allclose(errors[0], 365**2 * errors[1], rtol=1e-5)


@pytest.mark.parametrize(("draw", "keys"), [(counted, COUNTED), (graded, GRADED)])
def test_a_published_trial_tells_about_what_its_rows_would(draw, keys):
    rows, keys = draw(PRINTED), keys | {"modifiers": []}
    whole = fitted(rows[rows.study == "P"], covariates="score", variables={}, **OURS | keys)
    printed, known = (
        fit.effects.query("source == 'hierarchical, tau = 0'").iloc[-1].copy()
        for fit in (with_a_published_trial(rows, **keys), whole)
    )
    assert abs(printed.estimate - known.estimate) < 0.6 * known.se
    if "exposure" in keys:  # Totals give only the crude rates, whose sandwich is the reference.
        arms = [own for _, own in rows[rows.study == "P"].groupby("arm")]
        errors = [own.outcome / own.outcome.sum() - own.years / own.years.sum() for own in arms]
        known["se"] = np.linalg.norm(np.concatenate(errors))
    assert printed.se == pytest.approx(known.se, rel=0.15)


def test_a_printed_odds_ratio_is_marginal():
    table = {"study": "P", "arm": ["usual", "newer"], "n": 300, "scale": "odds_ratio"}
    table |= {"estimate": [None, 0.4], "se": [None, 0.16], "score_mean": 0, "score_sd": 1}
    studies = [graded(TRIALS), tb.Published(pd.DataFrame(table))]
    fit = fitted(studies, covariates="score", variables={}, **OURS | GRADED)
    assert 1.01 < fit.effects.iloc[1].estimate / np.log(0.4) < 1.12


@cache
def of_levels(strength=1):
    return fitted(graded(TRIALS, times=3, strength=strength), **OURS | GRADED)


def test_the_levels_probabilities_add_up_to_the_expected_level():
    predicted = of_levels().model.predict(network()[:40].assign(score=np.linspace(-30, 30, 40)))
    assert (predicted[CHANCES] > 0).all(axis=None)
    assert_allclose(predicted[CHANCES].sum(axis=1), 1)
    assert_allclose(predicted[CHANCES] @ np.arange(1, 6), predicted.outcome)
    assert predicted.outcome_low.min() >= 1
    assert predicted.outcome_high.max() <= 5


def test_the_limits_of_an_expected_level_are_those_of_its_posterior():
    model, patient = of_levels().model, network()[:1].assign(score=2.5)
    draws = np.random.default_rng(0).multivariate_normal(
        model.estimates.ravel(), model.covariance, 4000
    )
    z = np.r_[
        1,
        model.encoding.design(np.array([[patient.age[0], 2.5, patient.sex[0] == "M"]]))[0]
        - model.centre,
    ]
    arms = draws.reshape(len(draws), 2, -1).cumsum(axis=1)
    levels = [
        [chances(z @ a[:4] + cut_points(a[4:])[0])[0] @ np.arange(5) for a in pair] for pair in arms
    ]
    limits = model.predict(patient).loc[1, ["effect_low", "effect_high"]].astype(float)
    assert_allclose(limits, np.quantile(np.diff(levels), [0.025, 0.975]), atol=0.012)


def test_odds_that_are_not_proportional_are_followed_and_doubted():
    fit = of_levels((2, 1.3, 0.6, 0))
    cuts = fit.tables["odds_ratios"]
    assert (abs(cuts.estimate - [-1, -0.65, -0.3, 0]) < 2.5 * cuts.se).all()
    assert noted(fit, "odds_not_proportional")
    assert not noted(of_levels(), "odds_not_proportional")


def test_the_one_odds_ratio_is_near_that_of_proportional_odds_even_where_they_fail():
    rows = graded({"A": {"usual": 1500, "newer": 1500}}, strength=(2.5, 1.5, 0.5, -0.5))
    ours = effect(fitted(rows, **OURS | GRADED))
    theirs = effect(fitted(rows, **OURS | GRADED | {"approaches": "IV"}, as_published=True), "IV")
    assert ours.estimate == pytest.approx(theirs.estimate, abs=0.2)


@pytest.mark.parametrize(("lost", "to"), [("severe", "dead"), ("mild", "none"), ("dead", "severe")])
def test_a_study_that_lacks_a_level_does_not_shift_the_others(lost, to):
    rows = graded(TRIALS, times=3)
    rows.loc[(rows.study == "A") & (rows.outcome == lost), "outcome"] = to
    fit = fitted(rows, **OURS | GRADED)
    assert noted(fit, "level_not_used")
    assert fit.conduct.settled
    ours, whole = (one.model.predict(rows[:20])[CHANCES] for one in (fit, of_levels()))
    assert_allclose(ours, whole, atol=0.015)


@pytest.mark.parametrize(
    ("draw", "keys", "value"), [(counted, COUNTED, 0), (graded, GRADED, "none")]
)
def test_an_arm_with_one_value_gives_finite_predictions(draw, keys, value):
    rows = draw()
    rows.loc[rows.arm == "newer", "outcome"] = value
    fit = fitted(rows, **keys)
    assert fit.conduct.settled
    for model in fit.models.values():
        predicted = model.predict(rows[:3])
        assert np.isfinite(predicted.loc[:, "outcome":"effect_high"]).all(axis=None)
        assert (predicted.effect[2::3] < 0).all()


def test_the_bootstrap_draws_whole_clusters():
    plan = options(control=0, covariates="x", outcome="score", variables={}, registries=[])
    (study,) = load_studies(tb.Data(ROWS, cluster="village"), plan).studies
    sample, _ = resampled(study, np.random.default_rng(0))
    totals = [np.bincount(one.cluster, one.y).round(6) for one in (study, sample)]
    assert len(totals[0]) == len(totals[1]) > len(set(totals[1]))
    assert set(totals[1]) < set(totals[0])


def test_a_split_must_keep_clusters_whole():
    rows = tb.Data(ROWS.assign(half=ROWS.index % 2), cluster="village")
    with pytest.raises(tb.InputError, match="divides some of its clusters"):
        alone("score", rows, registries="S", split="half")


def test_a_cluster_trial_counts_for_less_beside_others():
    rows = network(dict.fromkeys("AB", SIZES["trial 1"]), times=3)
    rows["ward"] = (rows.index // 50).where(rows.study == "A")
    rows["outcome"] += np.random.default_rng(0).normal(size=12)[rows.ward.fillna(0).astype(int)]
    fit = fitted(tb.Data(rows, cluster="ward"), **OURS, bootstrap=2)
    ses = fit.study_coefficients.query("term == 'intercept' and treatment == 'new'").se
    assert ses.iloc[0] > 3 * ses.iloc[1]
    assert fit.conduct.clustered == ["A"]


def test_clusters_leave_the_effect_that_of_the_average_patient():
    sizes = np.tile([10, 10, 10, 10, 150], 4)
    ward, rng = np.repeat(range(20), sizes), np.random.default_rng(0)
    rows = pd.DataFrame({"study": "S", "ward": ward, "arm": ward % 2, "large": sizes[ward] > 10})
    rows["x"] = rows.large + rng.normal(size=len(rows))
    rows["y"] = rng.normal(rows.arm * rows.x + rng.normal(size=20)[ward])
    plain, clustered = (
        effect(alone("y", table), "IV") for table in (rows, tb.Data(rows, cluster="ward"))
    )
    assert abs(clustered.estimate - plain.estimate) < 0.1 * clustered.se


KINDS = {
    "continuous": (lambda latent, rng: latent, {}),
    "binary": (lambda latent, rng: 1.0 * (latent > 0), {"event": 1}),
    "count": (lambda latent, rng: rng.poisson(np.exp(latent / 2)), {"outcome_type": "count"}),
    "ordinal": (lambda latent, rng: np.digitize(latent, [-1, 1]), {"outcome_levels": [0, 1, 2]}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_earlier_visit_removes_the_bias_of_dropout(kind):
    outcome, keys = KINDS[kind]
    rng = np.random.default_rng(2)
    rows = centres(1, 6000, lambda rng, t: 0.5 * t.x + rng.normal(size=len(t)))
    rows["visit"], rows["outcome"] = (
        rows.outcome,
        outcome(rows.outcome + rng.normal(0, 0.3, 6000), rng),
    )
    leaves = (rows.arm == "t") & (rng.logistic(size=6000) < rows.visit - 0.5)
    seen = rows.assign(outcome=rows.outcome.mask(leaves))
    keys = keys | OURS | {"control": "c", "covariates": "x", "jobs": 1}
    whole, informed, plain = (
        effect(tb.develop(table, **keys, **more), "hierarchical, tau = 0")
        for table, more in ((rows, {}), (seen, {"auxiliary": "visit"}), (seen, {}))
    )
    assert abs(informed.estimate - whole.estimate) < 0.2 * abs(plain.estimate - whole.estimate)
    assert whole.se < informed.se < 1.5 * whole.se
