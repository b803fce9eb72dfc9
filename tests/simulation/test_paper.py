import numpy as np
import pandas as pd
import pytest

import trialbridge as tb
from trialbridge.core.errors import FitError
from trialbridge.simulation import paper
from trialbridge.simulation.experiment import EFFECT_MEASURES

(EXPERIMENT,) = paper.experiments()


def scored(methods):
    cells = pd.MultiIndex.from_frame(pd.DataFrame(EXPERIMENT.cells))
    found = paper.score(3, 0, methods)
    return {name: pd.DataFrame(found[name], cells, EFFECT_MEASURES) for name in methods}


@pytest.fixture(scope="module")
def scores():
    return scored(["unweighted", "logistic", "superlearner", "tmle"])


def test_data_follow_the_paper():
    draws = [paper.draw(0, replicate) for replicate in range(8)]
    assert len(set(paper.SCENARIOS)) == 120
    assert draws[0][0].shape == (1500, 2)
    for selection, gamma in {1: (0, 0), 3: (0, 1), 5: (2, 1)}.items():
        trials = [drawn[selection, i] for _, drawn in draws for i in range(5)]
        assert np.mean([len(trial.x) for trial in trials]) == pytest.approx(300, abs=9)
        # At a small sampling fraction, selection shifts a normal covariate by nearly γ.
        shift = np.vstack([trial.x for trial in trials]).mean(axis=0) - [0, 0.5]
        assert 0.7 * gamma[0] - 0.04 < shift[0] < gamma[0] + 0.04
        assert (shift[1] > 0.1) == (gamma[1] > 0)

    x = np.vstack([trial.x for trial in trials])
    a = np.concatenate([trial.treated for trial in trials])
    y = np.concatenate([trial.outcome(6) for trial in trials])
    design = np.column_stack([np.ones(len(x)), x, a, a[:, None] * x])
    assert np.linalg.lstsq(design, y)[0] == pytest.approx([0, 1, 1, 2, 1, 2], abs=0.15)
    assert paper.truth(6) == 3


@pytest.mark.parametrize("inference", ["default", "published"])
def test_shared_fits_give_the_numbers_of_transport(scores, inference):
    target, trials = paper.draw(3, 0)
    frames = [
        pd.DataFrame(trials[key].x, columns=["x1", "x2"]).assign(
            study=f"trial {key[1]}",
            arm=np.where(trials[key].treated, "treatment", "control"),
            outcome=trials[key].outcome(5),
        )
        for key in paper.trials_of(5, 2)
    ]
    result = tb.transport(
        pd.concat(frames, ignore_index=True),
        pd.DataFrame(target, columns=["x1", "x2"]),
        control="control",
        covariates=["x1", "x2"],
        methods=["unweighted", "logistic", "tmle"],
        as_published=inference == "published",
    )
    assert len(result.pooled) == 3
    for row in result.pooled.itertuples():
        ours = scores[row.method].loc[5, 5, 2, inference]
        smd = result.balance.smd[result.balance.method == row.method].abs().mean()
        expected = [row.estimate - 2.5, row.ci_high - row.ci_low, row.se, smd]
        assert ours[["bias", "width", "se", "balance"]].tolist() == pytest.approx(expected)
        assert ours.coverage == (row.ci_low <= 2.5 <= row.ci_high)


def test_a_method_scores_the_same_alone(scores):
    pd.testing.assert_frame_equal(scored(["superlearner"])["superlearner"], scores["superlearner"])


def test_failed_fits_are_counted_and_a_missing_interval_misses(monkeypatch):
    def fit_method(method, outcomes, *arguments):
        if outcomes.comparison.key[2] == 5:
            raise FitError("on purpose")
        return real(method, outcomes, *arguments)

    real = paper.fit_method
    monkeypatch.setattr(paper, "fit_method", fit_method)
    found = scored(["unweighted"])["unweighted"]
    measures = ["failed", "failed_fits", "coverage"]
    assert found.loc[1, 5, 0, "default"][measures].tolist() == [1, 5, 0]
    assert found.loc[1, 5, 2, "published"][measures[:2]].tolist() == [0, 3]
    assert found.loc[1, 4, 0, "default"].failed_fits == 0


def test_the_network_is_scored_under_our_inference_alone(tmp_path):
    summary = tb.simulate("paper", tmp_path, replicates=1, methods=["network"], jobs=1)
    assert list(summary.inference) == ["default"] * 120
    assert summary.bias.abs().max() < 0.5
