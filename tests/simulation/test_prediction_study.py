import trialbridge as tb
from trialbridge.core.errors import FitError
from trialbridge.simulation import prediction, prediction_designs, prediction_stress, stress
from trialbridge.simulation.outcomes import prediction_survival


def test_every_model_is_scored_in_every_setting(tmp_path):
    summary = tb.simulate("prediction", tmp_path, replicates=2, jobs=1)
    setting = prediction.SETTINGS["confounded registries"]
    rows = [row for r in range(2) for row in prediction.score(setting, 0, r)]
    assert set(summary.method) == {row["model"] for row in rows}
    assert len(summary) == 10 * len(prediction.SETTINGS)
    assert not summary.failed.any()
    mse = summary.set_index(["scenario", "method"]).mse[setting.name]
    own = [row["effect_mse"] for row in rows if row["model"] == "hierarchical"]
    assert abs(mse["hierarchical"] - sum(own) / 2) < 1e-12
    assert mse.idxmin() == "hierarchical"
    assert "hierarchical" in (tmp_path / "figures" / "summary.svg").read_text("utf-8")


def test_a_failed_fit_is_counted(tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise FitError("on purpose")

    monkeypatch.setattr(prediction, "score", fail)
    summary = tb.simulate("prediction", tmp_path, replicates=2, methods=["IV"], jobs=1)
    assert (summary.failed == 2).all()
    assert (summary.coverage == 0).all()


def test_the_stress_study_draws_both_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(stress, "SCENARIOS", stress.SCENARIOS[:1])
    summary = tb.simulate("stress", tmp_path, replicates=1, jobs=1)
    ours = summary[summary.method == "hierarchical"]
    names = [one.name for one in prediction_stress.STRAINS]
    names += [
        f"{one.name}, {by}"
        for one in prediction_survival.SURVIVAL
        for by in prediction_survival.SCORED_AT
    ]
    names += [
        f"{one.name}, {what}"
        for one in prediction_designs.DESIGNS
        for what in prediction_designs.SCORED
    ]
    assert ours.scenario.tolist() == [f"develop: {name}" for name in names]
    assert len(summary) > len(ours) and not summary.failed.any()
    assert "develop: dropout" in (tmp_path / "figures" / "summary.svg").read_text("utf-8")
