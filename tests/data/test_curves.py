"""Published trials with a time to an event."""

import numpy as np
import pandas as pd
import pytest
from data_cases import loaded, stops, with_cell
from notes import noted
from plans import write_plan
from time_cases import KEYS, followed, in_print

import trialbridge as tb
from trialbridge.api.plan import read_plan
from trialbridge.data.load import load
from trialbridge.report import studies

ROWS = followed()
TABLE, CURVES = in_print(followed("P", 300, arms=("placebo", "rival")))
RATIOS = TABLE.assign(estimate=["", "0.70 (0.52 to 0.94)"], scale=["", "HR"])


def read(table=TABLE, curves=CURVES, **keys):
    return loaded([ROWS, tb.Published(table, curves, **keys)], **KEYS).published[0]


def assert_same(study):
    for ours, theirs in zip(study.curves, read().curves, strict=True):
        np.testing.assert_allclose(ours.time, theirs.time)
        np.testing.assert_array_equal(ours.event, theirs.event)


def test_curves_give_each_arms_rows_to_the_horizon():
    study = read()
    assert study.arms == ("placebo", "rival") and study.scale is None and np.isnan(study.ses).all()
    for a, (_, own) in enumerate(CURVES.groupby("arm")):
        assert study.outcomes[a] == pytest.approx((own.outcome * (own.time <= 24)).mean())
        np.testing.assert_allclose(study.curves[a].time * 2, np.sort(own.time.clip(upper=24)))


def test_order_spelling_and_keys_change_nothing():
    assert_same(read(curves=CURVES[::-1].assign(arm=CURVES.arm.mask(CURVES.index < 1, "PLACEBO "))))
    raw = CURVES.assign(days=CURVES.time * 30, dead=CURVES.outcome.map({0: "no", 1: "yes"}))
    keys = {
        "rename": {"time": "days", "outcome": "dead"},
        "multiply": {"time": 1 / 30},
        "recode": {"outcome": {1: "yes", 0: "no"}},
    }
    raw = raw[["arm", "days", "dead"]]
    assert_same(read(curves=raw, study="P", **keys))
    assert_same(read(curves=tb.Data(raw, study="P", **keys)))
    more = [pd.concat([one, one.assign(study="Q")]) for one in (TABLE, CURVES)]
    assert_same(read(*more, drop={"study": "Q"}))


def test_a_few_rows_fewer_are_noted():
    study = read(curves=CURVES[2:])
    assert study.n.tolist() == [149, 149] and noted(study.notes, "sizes_from_curves")


def test_a_hazard_ratio_beside_curves():
    table = pd.concat([TABLE, RATIOS.assign(study="Q", n=[200, 210])])
    drawn, printed = loaded([ROWS, tb.Published(table, CURVES)], **KEYS).published
    assert drawn.curves and printed.curves is None and printed.scale.name == "hazard_ratio"
    assert printed.outcomes[1] == pytest.approx(np.log(0.7))
    assert printed.ses[1] == pytest.approx(np.log(0.94 / 0.52) / 3.92, rel=1e-3)


EVENTS = CURVES.groupby("arm").outcome.sum().to_numpy()


@pytest.mark.parametrize(
    ("table", "curves", "cause"),
    [
        (TABLE, CURVES[CURVES.arm == "rival"], "no curve for 'placebo'"),
        (TABLE[:1], CURVES, "curves for 'P: rival'"),
        (TABLE, CURVES[40:], "its curve has 130 rows"),
        (TABLE, CURVES.assign(time=CURVES.time * 30), "other units"),
        (TABLE, CURVES.assign(outcome=1 - CURVES.outcome), "inverted"),
        (TABLE.assign(events=EVENTS // 2), CURVES, f"its curve has {EVENTS[0]} events"),
        (TABLE, with_cell(CURVES, "time", None), "leaves no gaps"),
        (TABLE, with_cell(CURVES, "outcome", 2), "Competing risks"),
        (TABLE, CURVES.rename(columns={"outcome": "survival"}), "not a figure's coordinates"),
        (TABLE, pd.concat([CURVES[::2], CURVES[::2].assign(arm="rival")]), "the same rows"),
        (TABLE.assign(events=EVENTS), None, "needs curves, or else estimate"),
        (RATIOS.assign(scale="ratio"), None, "must be on 'hazard_ratio'"),
        (RATIOS.assign(estimate=["", "0.7"], se=["", "0.02"]), None, "at least 0.12"),
    ],
)
def test_what_stops(table, curves, cause):
    stops(cause, tables=[ROWS, tb.Published(table, curves)], **KEYS)


def test_curves_need_a_time():
    stops("Give the option time", tables=[ROWS, tb.Published(TABLE, CURVES)], event=1)


@pytest.mark.parametrize("curves", ["in/curves.csv", {"file": "in/curves.csv", "decimal": "."}])
def test_in_a_plan(tmp_path, curves):
    (tmp_path / "in").mkdir()
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    CURVES.to_csv(tmp_path / "in/curves.csv", index=False)
    keys = {"control": "placebo", "covariates": ["age"], "develop": {}}
    published = [{"file": "table.csv", "curves": curves}]
    plan = read_plan(write_plan(tmp_path, ROWS, published=published, **KEYS, **keys))
    data = load(plan.data, plan.options)
    assert_same(data.published[0])
    assert "curves.csv" in data.inputs and "in/" not in str(plan.keys)
    assert tb.check(plan.path).tables["follow_up"].patients.tolist() == [400, 300]


def test_pool_takes_curves_and_records_their_file(tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    CURVES.to_csv(tmp_path / "curves.csv", index=False)
    keys = {"control": "placebo", "covariates": ["age"], "jobs": 1, **KEYS}
    keys |= {"published": [{"file": "table.csv", "curves": "curves.csv"}]}
    job = {"methods": ["unweighted"]}
    plan = write_plan(tmp_path, ROWS, ROWS[["age"]], transport=job, **keys)
    result = tb.pool(plan, tb.summarize(plan, tmp_path / "out").files)
    assert "curves.csv" in result.inputs
    (table,) = studies.follow_up(result)
    assert [row[2] for row in table.rows] == ["200", "200", "150", "150"]
    assert {row[5] for row in table.rows} == {"over 24"}
