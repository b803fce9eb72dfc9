"""`Model.recalibrate`, against statsmodels and known truths."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from develop_data import LEVELS, counted, network, timed
from new_rows import KINDS, ONE_ARM, binary, model_of, received, weakened
from scipy.special import logit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import trialbridge as tb

FIXTURES = Path(__file__).parents[1] / "fixtures/develop"


@pytest.mark.parametrize("kind", ["continuous", "binary", "count"])
def test_one_arm_is_the_regression_on_the_linear_predictor(kind):
    model, rows = model_of(kind), weakened(kind)
    family, link = {
        "continuous": (sm.families.Gaussian(), np.asarray),
        "binary": (sm.families.Binomial(), logit),
        "count": (sm.families.Poisson(), np.log),
    }[kind]
    y, z = rows.outcome.replace({"yes": 1, "no": 0}), sm.add_constant(link(received(model, rows)))
    glm = sm.GLM(y.astype(float), z, family, exposure=rows.get("years"))
    theirs = glm.fit(cov_type="HC0" if kind == "count" else "nonrobust")
    new = model.recalibrate(rows)
    (done,) = new.recalibrations
    assert link(received(new, rows)) == pytest.approx(z @ theirs.params, abs=2e-3)
    assert done.slope == pytest.approx(theirs.params.iloc[1], abs=1e-3)
    assert done.slope_se == pytest.approx(theirs.bse.iloc[1], rel=0.2 if kind == "count" else 0.01)
    if kind == "continuous":
        assert new.residual_variance == pytest.approx(theirs.scale, rel=0.15)


def test_cut_points_and_slope_are_those_of_an_ordinal_regression():
    model, rows = model_of("ordinal"), weakened("ordinal")
    index = -logit(received(model, rows, "probability=none"))
    theirs = OrderedModel(rows.outcome.map(LEVELS.index), index[:, None], distr="logit")
    theirs = theirs.fit(method="bfgs", disp=False)
    new = model.recalibrate(rows)
    ours = np.column_stack([received(new, rows, f"probability={level}") for level in LEVELS])
    assert ours == pytest.approx(np.asarray(theirs.predict()), abs=2e-3)
    assert new.recalibrations[0].slope_se == pytest.approx(theirs.bse.iloc[0], rel=0.03)


def test_a_hazard_of_another_shape_is_mended_and_the_slope_is_coxs():
    model, rows = model_of("time"), weakened("time")
    rows["months"] = 12 * (rows.months / 12) ** 0.6
    died = (rows.outcome == "died") & (rows.months <= 24)
    index = np.log(-np.log(1 - received(model, rows)))
    cox = sm.PHReg(rows.months.clip(upper=24), index[:, None], died).fit()
    new = model.recalibrate(rows)
    assert new.recalibrations[0].slope == pytest.approx(cox.params[0], abs=0.02)
    assert new.recalibrations[0].slope_se == pytest.approx(cox.bse[0], rel=0.05)
    curve = sm.SurvfuncRight(rows.months, died)
    for time in (4, 12, 22):
        risk = 1 - curve.surv_prob[curve.surv_times <= time][-1]
        assert received(new, rows, horizon=time).mean() == pytest.approx(risk, abs=0.015)
        assert time > 4 or received(model, rows, horizon=time).mean() > risk + 0.03


def test_risks_after_the_new_follow_up_are_marked():
    rows = timed(ONE_ARM, seed=5, ends={"away": 12.5})
    new = model_of("time").recalibrate(rows)
    assert new.predict(rows[:1]).extrapolated.all()
    assert not new.predict(rows[:1], horizon=12).extrapolated.any()


def test_other_units_stop_or_are_doubted():
    rows = timed(ONE_ARM, seed=5)
    with pytest.raises(tb.InputError, match="Check that 'months' is in the model's unit"):
        model_of("time").recalibrate(rows.assign(months=rows.months / 12))
    rows = counted(ONE_ARM, seed=5)
    assert "moved very far" in str(
        model_of("count").recalibrate(rows.assign(years=12 * rows.years))
    )


@pytest.mark.parametrize("kind", KINDS)
def test_effects_stay_and_the_model_is_one_like_any_other(kind, tmp_path):
    model, rows = model_of(kind), weakened(kind, {"away": {"usual": 200, "new": 200}})
    new = model.recalibrate(rows.drop(columns="study"))
    before, after = (one.coefficients.query("treatment == 'new'") for one in (model, new))
    pd.testing.assert_frame_equal(before, after)
    new.save(tmp_path / "new.json")
    opened = tb.load_model(tmp_path / "new.json")
    pd.testing.assert_frame_equal(opened.predict(rows[:9]), new.predict(rows[:9]))
    assert "Recalibrated to 400 patients of New data" in str(opened)
    with pytest.raises(tb.InputError, match="already holds"):
        model.save(tmp_path / "new.json")


def test_confounding_between_arms_reaches_neither_the_slope_nor_the_effects():
    model, rows = (
        model_of("continuous"),
        weakened("continuous", {"away": {"usual": 500, "new": 400}}),
    )
    rows = rows[(rows.score > 0.8) == (rows.arm == "new")]
    plain = model.recalibrate(rows)
    confounded = rows.assign(outcome=rows.outcome + 3 * (rows.arm == "new"))
    new = model.recalibrate(confounded)
    assert new.recalibrations[0].slope == pytest.approx(plain.recalibrations[0].slope)
    assert new.predict(rows).effect.to_numpy() == pytest.approx(model.predict(rows).effect)
    assert received(new, rows).mean() == pytest.approx(confounded.outcome.mean())


def test_the_mean_prediction_is_as_uncertain_as_the_mean_of_the_clusters():
    model, rows = model_of("continuous"), network(ONE_ARM, seed=3)
    rows["school"] = np.arange(len(rows)) % 60
    rows["outcome"] += np.random.default_rng(0).normal(size=60)[rows.school]
    new = model.recalibrate(tb.Data(rows, cluster="school"), slope=False)
    residuals = sm.OLS(rows.outcome - received(model, rows), np.ones(len(rows)))
    theirs = residuals.fit(cov_type="cluster", cov_kwds={"groups": rows.school}).bse.iloc[0]
    assert new.recalibrations[0].shift_se == pytest.approx(theirs, rel=0.05)
    z = np.tile(
        np.r_[1, [rows.age.mean(), rows.score.mean(), (rows.sex == "M").mean()] - new.centre], 2
    )
    assert np.sqrt(z @ new.covariance @ z) == pytest.approx(theirs, rel=0.05)
    assert z @ new.setting_covariance @ z == pytest.approx(0, abs=1e-9)


def test_a_lone_patients_category_does_not_follow_from_the_covariance():
    """Whichever patient is the one man, with the same prediction error, the file is the same."""
    model = model_of("continuous")
    women = network({"away": {"new": 200}}, seed=3).assign(sex="F")
    errors, files = women.outcome - received(model, women), []
    for man in (0, 1):
        rows = women.assign(sex=np.where(women.index == man, "M", "F"))
        files.append(model.recalibrate(rows.assign(outcome=received(model, rows) + errors)))
    assert files[0].covariance == pytest.approx(files[1].covariance, abs=1e-12)


def test_too_little_stops_and_a_slope_needs_more():
    model, rows = model_of("binary"), binary(ONE_ARM, seed=2)
    with pytest.raises(tb.InputError, match="needs 20 patients with an outcome"):
        model.recalibrate(rows[:19])
    with pytest.raises(tb.InputError, match="needs 10 patients with the event, and there are 9"):
        model.recalibrate(pd.concat([rows[rows.outcome == "no"], rows[rows.outcome == "yes"][:9]]))
    small = model.recalibrate(rows[:60])
    assert small.recalibrations[0].slope is None
    assert "slope_kept" in [one.code for one in small.notes]
    rows = network({"away": {"usual": 200}})
    with pytest.raises(tb.InputError, match="higher predictions had lower outcomes"):
        model_of("continuous").recalibrate(rows.assign(outcome=-rows.outcome))


@pytest.mark.parametrize("name", ["model", "model-binary"])
def test_a_model_of_format_1_is_recalibrated(name):
    rows = network({"away": {"usual": 300, "new": 200}}, seed=7, binary=name != "model")
    rows["score"] += 1
    new = tb.load_model(FIXTURES / f"{name}.json").recalibrate(rows)
    observed = rows.outcome if name == "model" else rows.outcome == "yes"
    assert received(new, rows).mean() == pytest.approx(observed.mean(), abs=1e-6)
    assert ", recalibrated' of 'outcome', for away" in repr(new)
    assert ". Brackets hold 95% limits." in repr(new)


def test_limits_cover_a_setting_that_differs_as_the_model_allows_and_is_shifted():
    model, rng = model_of("continuous"), np.random.default_rng(0)
    rows, covered = network({"away": {"usual": 40, "new": 80}}, seed=3), []
    spread = model.covariance + model.setting_covariance
    for _ in range(100):
        own = rng.multivariate_normal(model.estimates.ravel(), spread).reshape(2, -1)
        own[0, 0] += 3
        truth = received(model.model_copy(update={"estimates": own}), rows)
        new = model.recalibrate(rows.assign(outcome=truth + rng.normal(size=120)))
        mean = new.model_copy(update={"residual_variance": 0.0})
        low, high = (received(mean, rows, f"outcome_{end}") for end in ("low", "high"))
        covered.append((low < truth) & (truth < high))
    assert 0.92 < np.mean(covered) < 0.98
