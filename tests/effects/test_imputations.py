"""Imputations that share their work give what each would have found alone."""

import numpy as np
import pandas as pd
from pytest import approx
from scipy.special import expit

import trialbridge as tb
from trialbridge.effects.comparison import TargetView
from trialbridge.effects.first_stage import fitting
from trialbridge.effects.first_stage.target_sample import sample_of


def hard_case(people):
    """The modifier drives selection. It is missing in 40%, more often after a high outcome."""
    rng = np.random.default_rng(0)
    trial = pd.DataFrame(rng.normal([0.7, 0], size=(240, 2)), columns=["a", "b"])
    treated = np.arange(240) % 2
    y = trial.a * (0.5 + treated) + 0.5 * trial.b + rng.normal(size=240)
    trial = trial.assign(study="T", arm=np.where(treated, "drug", "placebo"), outcome=y)
    trial["a"] = trial.a.mask(rng.random(240) < 0.8 * expit(y - y.mean()))
    return trial, pd.DataFrame(rng.normal(size=(people, 2)), columns=["a", "b"])


def run(trial, target, methods, **options):
    options = {"control": "placebo", "covariates": ["a", "b"], "jobs": 1} | options
    return tb.transport(trial, target, methods=methods, **options)


def test_shared_searches_give_the_answers_of_whole_ones(monkeypatch):
    data, methods = hard_case(400), ["gbm", "superlearner", "bart", "tmle"]
    shared = run(*data, methods)
    monkeypatch.setattr(fitting, "Shared", lambda *_: None)
    alone = run(*data, methods)
    ours, theirs = (one.per_trial.set_index("method") for one in (shared, alone))
    assert ((ours.estimate - theirs.estimate).abs() < 0.2 * theirs.se).all()
    assert ours.se.to_numpy() == approx(theirs.se, rel=0.1)
    assert ours.loc["tmle"].se == approx(theirs.loc["tmle"].se, rel=1e-9)
    assert shared.traces.equals(alone.traces)


def test_neither_jobs_nor_the_order_of_rows_changes_what_is_shared():
    trial, target = hard_case(10_000)
    methods = ["superlearner", "bart"]
    one = run(trial, target, methods, imputations=11)
    other = run(trial[::-1], target[::-1], methods, imputations=11, jobs=2)
    assert one.per_trial.equals(other.per_trial)


def test_samples_of_a_large_target_give_the_answer_of_all_of_it(monkeypatch):
    data = hard_case(12_000)
    sampled = run(*data, ["logistic", "tmle"], imputations=5).per_trial
    monkeypatch.setattr(fitting, "sample_of", lambda target, *_: target)
    whole = run(*data, ["logistic", "tmle"], imputations=5).per_trial
    assert not sampled.equals(whole)
    assert ((sampled.estimate - whole.estimate).abs() < 0.05 * whole.se).all()
    assert sampled.se.to_numpy() == approx(whole.se, rel=0.02)


def test_a_surveys_sample_keeps_its_means_and_enough_effective_rows():
    rng = np.random.default_rng(1)
    normal = rng.normal(size=(40_000, 2))
    rows = np.column_stack([1e6 * normal[:, 0], normal > 1, normal[:, 1] <= 1, np.ones(40_000)])
    weights = np.exp(0.8 * normal[:, 0])
    means = np.average(rows, 0, weights)
    sample = sample_of(TargetView(means, rows.std(axis=0), rows, weights), 100, rng)
    assert len(sample.rows) < 12_000
    assert np.average(sample.rows, 0, sample.weights) == approx(means)
    assert sample.weights.sum() ** 2 / np.sum(sample.weights**2) == approx(5000, rel=0.1)
