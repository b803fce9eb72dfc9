import numpy as np
import pytest
from learner_cases import case, reference
from scipy import stats

from trialbridge.core.errors import FitError
from trialbridge.learners.bart.fit import bart

DBARTS = reference("dbarts")


def fit(data, seed=0, **changes):
    given = {"x": data.x, "treated": data.treated, "y": data.y, "target": data.target}
    given |= {"target_weights": data.weights, "rng": np.random.default_rng(seed)}
    return bart(**given | changes)


def summaries(spec, seeds):
    """What dbarts.R records, for each seed."""
    data, kept, binary = case(spec["data"]), slice(spec.get("patients")), "event_above" in spec
    y = (data.y > spec["event_above"]).astype(float) if binary else data.y
    trial = {"x": data.x[kept], "treated": data.treated[kept], "y": y[kept]}
    fits = [fit(data, seed, probit=binary, rows=data.target[:300], **trial) for seed in seeds]
    return {
        "control": [f.means[:, 0].mean() for f in fits],
        "effect": [np.diff(f.means).mean() for f in fits],
        "sd": [np.diff(f.means).std(ddof=1) for f in fits],
        "spread": [np.diff(f.at_rows).std(ddof=1) for f in fits],
    } | ({} if binary else {"sigma": [f.sigma.mean() for f in fits]})


@pytest.mark.parametrize("name", DBARTS)
def test_the_posterior_agrees_with_dbarts(name):
    spec = DBARTS[name]
    for quantity, ours in summaries(spec, range(12)).items():
        # Means of 12 runs agree within their own error, at 5% over all the 33 comparisons.
        peer = spec["grow_prune"][quantity]
        assert stats.ttest_ind(ours, peer, equal_var=False).pvalue > 0.05 / 33, quantity
        # dbarts' default moves shift its answer, but by less than two single runs may differ.
        peer = spec["default"][quantity]
        error = np.hypot(np.std(ours, ddof=1), np.std(peer, ddof=1))
        assert np.mean(ours) == pytest.approx(np.mean(peer), abs=2 * error), quantity


def test_the_seed_fixes_the_draws_and_rows_leave_them_alone():
    data = case("survey")
    first, again = fit(data), fit(data, rows=data.x)
    assert (first.means == again.means).all()
    assert (first.means != fit(data, seed=1).means).all()
    assert (first.means.shape, first.sigma.shape, first.at_rows) == ((1000, 2), (1000,), None)


def test_units_and_the_order_of_the_target_change_nothing():
    data = case("survey")
    plain = fit(data, rows=data.x)
    x, target = 2.54 * data.x + 70, 2.54 * data.target[::-1] + 70
    moved = fit(
        data, x=x, y=1e3 * data.y - 5, target=target, target_weights=7 * data.weights[::-1], rows=x
    )
    assert (moved.means + 5) / 1e3 == pytest.approx(plain.means, abs=1e-12)
    assert (moved.at_rows + 5) / 1e3 == pytest.approx(plain.at_rows, abs=1e-12)
    assert moved.sigma / 1e3 == pytest.approx(plain.sigma, abs=1e-12)


@pytest.mark.parametrize("binary", [False, True])
def test_a_mean_is_the_weighted_mean_of_the_rows(binary):
    data, rng = case("survey"), np.random.default_rng(0)
    target, weights = rng.normal(0, 2, (50_000, 3)), rng.lognormal(0, 2, 50_000)
    y = (data.y > 2).astype(float) if binary else data.y
    one = fit(data, y=y, target=target, target_weights=weights, rows=target, probit=binary, draws=1)
    assert one.means[0] == pytest.approx(np.average(one.at_rows, 0, weights), abs=1e-5)
    assert len(one.sigma) == (not binary)


@pytest.mark.parametrize(("patients", "columns"), [(70_000, 1), (640, 300)])
def test_many_patients_or_columns(patients, columns):
    rng = np.random.default_rng(1)
    x, treated = rng.integers(0, 2, (patients, columns)) * 1.0, rng.random(patients) < 0.5
    y = treated * (1 + 2 * x[:, -1]) + rng.normal(0, 0.5, patients)
    target = rng.integers(0, 2, (100, columns)) * 1.0
    target[:, -1] = 1
    trees, sweeps = (20, 100) if columns == 1 else (200, 2000)
    found = bart(
        x, treated, y, target, np.ones(100), rng, trees=trees, burn_in=sweeps, draws=sweeps
    )
    assert found.means.mean(axis=0) == pytest.approx([0, 3], abs=10 / np.sqrt(patients))


@pytest.mark.parametrize("columns", [0, 1, 20])
@pytest.mark.parametrize("binary", [False, True])
def test_eight_patients_whose_arm_decides_the_outcome(columns, binary):
    rng, treated = np.random.default_rng(2), np.arange(8) < 4
    x, target = rng.normal(size=(8, columns)), rng.normal(size=(1, columns))
    found = bart(x, treated, treated * 1.0, target, np.ones(1), rng, probit=binary, rows=target)
    assert 0 < np.diff(found.means).mean() < 1.01
    assert np.isfinite(found.at_rows).all()


def test_a_column_constant_in_the_trial_is_ignored():
    data = case("survey")
    x, target = np.c_[np.full(200, 0.1), data.x], np.c_[np.arange(500), data.target]
    assert (fit(data, x=x, target=target).means == fit(data).means).all()


def test_a_constant_outcome_is_refused():
    with pytest.raises(FitError, match="same for every patient"):
        fit(case("survey"), y=np.ones(200))


@pytest.mark.parametrize("binary", [False, True])
def test_a_chain_that_goes_on_from_other_data_forgets_them(binary):
    rng = np.random.default_rng(4)
    x, treated = rng.normal(size=(300, 2)), rng.random(300) < 0.5
    y = x[:, 0] + treated * (1 + x[:, 1]) + rng.normal(size=300)
    y, target = (y > 0.5) * 1.0 if binary else y, rng.normal(0.5, size=(200, 2))

    def fit(x, rows=slice(None), **more):
        data = x[rows], treated[rows], y[rows], target, np.ones(200), rng
        return bart(*data, probit=binary, rows=target, **more)

    fresh, carried = fit(x), fit(x, after=fit(x[:, ::-1], slice(200), draws=1).end)
    sds = fresh.means.std(axis=0)
    assert np.all(np.abs(carried.means.mean(axis=0) - fresh.means.mean(axis=0)) < 0.35 * sds)
    assert carried.means.std(axis=0) == pytest.approx(sds, rel=0.2)
    assert carried.at_rows.mean(axis=0) == pytest.approx(carried.means[::4].mean(axis=0), abs=1e-4)
