"""What each release since 0.2.0 stored opens whole, and gives the numbers that it gave then."""

import json
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest

import trialbridge as tb
from trialbridge.core.stored import read_stored
from trialbridge.effects.summary import TrialSummary
from trialbridge.effects.target import TargetSummary
from trialbridge.prediction.summary import StudySummary
from trialbridge.prediction.updating.scoring import ScoredStudy
from trialbridge.prediction.validation.records import StudyScores

FIXTURES = Path(__file__).parents[1] / "fixtures"


def each(pattern):
    found = sorted(FIXTURES.glob(f"[0-9]*/{pattern}"))
    assert found
    return pytest.mark.parametrize("folder", found, ids=lambda p: f"{p.parent.name}/{p.name}")


def assert_as_stored(table, path):
    expected = pd.read_csv(path)
    found = pd.read_csv(StringIO(table.to_csv(index=False)))[list(expected)]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5, atol=1e-8)


@each("transport-*")
def test_summaries_give_the_same_effects(folder):
    assert_as_stored(tb.pool(folder / "plan.toml", folder).scales, folder / "scales.csv")


@each("develop-*")
def test_summaries_and_scores_give_the_same_model(folder):
    fit, models = tb.pool(folder / "plan.toml", sorted(folder.glob("*.json"))), folder / "models"
    assert_as_stored(fit.performance, folder / "performance.csv")
    assert_as_stored(fit.model.predict(models / "patients.csv"), models / "developed.csv")


@each("develop-*")
def test_models_predict_the_same_and_take_their_scores(folder):
    models = folder / "models"
    for name in ("recalibrated", "developed"):
        model = tb.load_model(models / f"{name}.json")
        assert_as_stored(model.predict(models / "patients.csv"), models / f"{name}.csv")
    assert "clinic" in set(model.validate(models / "scores.json").performance.study)


@each("*-*")
def test_nothing_in_a_file_is_lost(folder):
    model = type(tb.load_model(FIXTURES / "develop" / "model.json"))
    for path in folder.rglob("*.json"):
        kinds = TrialSummary, TargetSummary, StudySummary, StudyScores, ScoredStudy, model
        assert json.loads(read_stored(path, *kinds).to_json()) == json.loads(path.read_bytes())
