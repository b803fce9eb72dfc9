"""The synthetic dossier's known truth, which its tutorial quotes."""

import numpy as np
import pytest
from scipy.special import logit

import trialbridge as tb
from trialbridge.api.plan import read_plan
from trialbridge.simulation.dossier import dossier, true_risk


def test_the_network_finds_the_truth_that_a_plain_one_misses(tmp_path):
    plan = read_plan(tb.example("dossier", tmp_path), methods=["network"], jobs=1)
    target = dossier()["target"]
    odds = {arm: logit(true_risk(target, arm).mean()) for arm in ("ours", "rival_a")}
    truth = np.exp(odds["ours"] - odds["rival_a"])
    assert truth == pytest.approx(1.1, abs=0.05)

    def contrast(result):
        return result.contrasts.query("treatment == 'ours' and comparator == 'rival_a'").iloc[0]

    adjusted = contrast(plan.job.run(plan.data, plan.target, plan.options))
    keys = {"control": "placebo", "outcome": "response", "event": "yes", "scale": "odds_ratio"}
    plain = contrast(tb.transport(plan.data, covariates=[], jobs=1, **keys))
    assert adjusted.ci_low < truth < adjusted.ci_high
    assert abs(adjusted.estimate - truth) < abs(plain.estimate - truth) / 2
