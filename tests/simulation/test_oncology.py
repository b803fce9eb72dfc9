"""The synthetic dossier of overall survival follows its stated truth, and can be read."""

import numpy as np
import pytest

import trialbridge as tb
from trialbridge.simulation.oncology import oncology, true_survival


def test_deaths_follow_the_true_hazards():
    rows = oncology()["trials"].dropna()
    for arm, own in rows.groupby("arm"):
        expected = -np.log(true_survival(own, arm, own.months.to_numpy())).sum()
        assert (own.status == "died").sum() == pytest.approx(expected, abs=3 * expected**0.5)


def test_its_plan_reads_rows_and_curves(tmp_path):
    follow_up = tb.check(tb.example("oncology", tmp_path)).tables["follow_up"]
    assert follow_up.patients.tolist() == [600, 540, 565]
    assert (follow_up.followed_to == 36).all()
