"""Times to an event: read rightly, or stopped with the cause."""

import re

import numpy as np
import pandas as pd
import pytest
from data_cases import loaded, stops, with_cell
from plans import write_plan
from time_cases import KEYS, followed

import trialbridge as tb
from trialbridge.data.check.agreement import compare_sites
from trialbridge.data.description.records import Description, describe
from trialbridge.data.description.tables import frames
from trialbridge.data.disclosure import review
from trialbridge.data.impute.chained_equations import cumulative_hazards, impute_study
from trialbridge.data.options import Options

A, B = followed("A"), followed("B", 300)
OPTIONS = Options.parse({"control": "placebo", "covariates": ["age", "sex"]} | KEYS, "test")
LEVELS = {"sex": {"levels": ["F", "M"]}}


def read(*tables, **keys):
    return loaded(list(tables), **KEYS | keys)


def refused(tables, *phrases, **keys):
    return stops(*phrases, tables=tables, **KEYS | keys)


def pooled(*tables, horizon=24):
    """Each table is a site. It gives the notes."""
    options = OPTIONS.model_copy(update={"horizon": horizon})
    sites = [read(table, partial=True, variables=LEVELS, horizon=horizon) for table in tables]
    described = [describe(s.studies[0], s.encoding, 5, options.outcome_type) for s in sites]
    return compare_sites(described, sites[0].encoding, options)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"event": None}, "time needs event"),
        ({"time": None}, "horizon needs time"),
        ({"time": None, "horizon": None, "censored": 0}, "censored needs time"),
        ({"time": "age"}, "only one of"),
        ({"censored": [0, 1]}, "which is the event"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": float("inf")}, "horizon"),
        ({"variables": {"time": {"bands": [3]}}}, "only min and max"),
    ],
)
def test_options_that_make_no_sense(keys, cause):
    refused([A], cause, **keys)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (with_cell(A, "time", -0.5), "negative in 1 row"),
        (with_cell(A, "time", "ongoing"), "'ongoing'"),
        (with_cell(A, "time", 999), "missing value"),
        (A.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(A.index, "D")), "not dates"),
        (A.assign(time=43_000 + 30 * A.time), "seems to hold dates"),
        (with_cell(A, "outcome", 2), "Competing risks are not supported"),
        (A.assign(outcome=A.outcome.map({0: "alive", 1: "dead"})), "'1' never occurs"),
        (tb.Data(A.rename(columns={"outcome": "CNSR"}), rename={"outcome": "CNSR"}), "ADaM"),
        (A.drop(columns="time"), "no column 'time'"),
    ],
)
def test_bad_times_and_statuses(frame, cause):
    refused([frame], cause)


def test_censored_lists_the_other_statuses():
    three = A.assign(outcome=A.outcome.mask((A.outcome == 0) & (A.index % 3 == 0), 2))
    np.testing.assert_array_equal(read(three, censored=[0, 2]).studies[0].y, read(A).studies[0].y)
    refused([three], "censored lacks '2'", censored=0)


def test_a_tables_keys_act_on_its_times():
    days = A.assign(id=A.index, d=(A.time * 30).mask(A.index == 5, -9))
    keys = {"missing": {"time": -9}, "multiply": {"time": 1 / 30}, "keep": {"time": {"min": 1}}}
    join = {"file": days[["id", "d"]], "on": "id", "columns": {"time": "d"}}
    expected = A.time.drop(5)[A.time >= 1]
    for table in (
        tb.Data(days.drop(columns="time"), rename={"time": "d"}, **keys),
        tb.Data(days.drop(columns=["time", "d"]), join=join, **keys),
    ):
        np.testing.assert_allclose(read(table).studies[0].exposure, expected)
    refused([A], "above its max of 30", variables={"time": {"max": 30}})


@pytest.mark.parametrize("horizon", [None, 60, 730])
def test_the_horizon_that_is_offered_is_supported(horizon):
    short = followed("B", end=12)
    message = refused([A, short], "in 'A'; all of them reach", horizon=horizon)
    offered = float(re.search(r"horizon = ([\d.]+),", message)[1])
    fifth = A.groupby("arm").time.apply(lambda times: times.nlargest(5).min()).min()
    assert fifth - 1 <= offered < fifth and offered % 1 == 0
    read(A, short, horizon=offered)


def test_only_the_centre_can_tell_that_no_site_reaches_the_horizon():
    short = [followed(name, end=12) for name in "BC"]
    assert not pooled(A, *short)
    with pytest.raises(tb.InputError, match=r"No study follows .* horizon = 10\."):
        pooled(*short)
    refused([A.assign(time=A.time + 1)], "Nobody has the event", horizon=0.5)


HONEST = {
    "ties and zeros": B.assign(time=B.time // 3 * 3),
    "no censoring": followed("B", rate=0.3, end=1e6),
    "an arm without events": B.assign(outcome=B.outcome * (B.arm == "placebo")),
    "no events": B.assign(outcome=0),
    "a twelfth as long": followed("B", end=3),
    "an eighth of the risk": followed("B", rate=0.005),
    "five times the risk": followed("B", rate=0.2),
    "an end at 96": B.assign(time=B.time.where(B.outcome == 1, 96)),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_trials_pass(name):
    assert len(read(A, HONEST[name]).studies) == 2
    pooled(A, HONEST[name])


@pytest.mark.parametrize("factor", [30.4375, 1 / 12])
def test_other_units_stop_until_they_are_converted_or_vouched_for(factor):
    other = B.assign(time=B.time * factor)
    refused([A, other], "other units", "multiply.time = 1")
    refused([A, other], "other units", horizon=None)
    with pytest.raises(tb.InputError, match="other units"):
        pooled(A, other)
    for right in (1 / factor, 1):
        read(A, tb.Data(other, multiply={"time": right}))
        pooled(A, tb.Data(other, multiply={"time": right}))


def test_an_inverted_status_stops():
    inverted = B.assign(outcome=1 - B.outcome)
    refused([A, inverted], "inverted in study 'B'")
    with pytest.raises(tb.InputError, match="inverted in study 'B'"):
        pooled(A, inverted, horizon=33)
    read(A, tb.Data(inverted, recode={"outcome": {1: 1, 0: 0}}))
    ended = B.assign(time=B.time.clip(upper=15), outcome=B.outcome * (B.time < 15))
    refused([ended], "reach its last time", event=0, horizon=12)
    with pytest.raises(tb.InputError, match="may mean different things"):
        pooled(A, B.assign(outcome=2 - B.outcome))


def test_times_tell_copies_from_chance():
    plain = {"covariates": ["sex"]}
    refused([A, A.assign(study="C").iloc[1:]], "nearly the same patients", **plain)
    refused([pd.concat([A, A])], "several rows", **plain)
    read(A, A.assign(study="C", time=A.time * 1.01), **plain)


def test_counts_of_follow_up():
    data = read(with_cell(A, "time", None), horizon=30)
    outcome = OPTIONS.model_copy(update={"horizon": 30}).outcome_type
    description = describe(data.studies[0], data.encoding, 5, outcome)
    assert description.missing_outcomes == {"placebo": 0, "active": 1}
    tables, own = frames([description], data.encoding, outcome), A[A.arm == "placebo"]
    for row in tables["at_risk"].query("arm == 'placebo' and time > 0").itertuples():
        assert row.at_risk == (own.time >= row.time).sum()
        assert row.events == own.outcome[own.time.between(row.time - 2.5, row.time, "right")].sum()
    own = own.sort_values("time")
    reverse = np.cumprod(1 - (1 - own.outcome) / np.arange(len(own), 0, -1))
    totals = tables["follow_up"].iloc[0]
    assert totals.median_follow_up == pytest.approx(own.time[reverse <= 0.5].min(), abs=0.6)
    assert (totals.patients, totals.events + totals.censored, totals.followed_to) == (200, 200, 30)

    stored = description.model_dump()
    stored["follow_up"]["placebo"]["events"][-1] = 199
    with pytest.raises(tb.InputError, match="do not fit"):
        Description.parse(stored, "A summary")


def test_disclosure_control():
    data = read(A)
    lines = [
        line for line in review([(data.studies[0], 0)], data.encoding, OPTIONS) if "to" in line
    ]
    assert len(lines) == 2 and all("censored in the intervals to" in line for line in lines)
    few = read(A.assign(outcome=A.outcome.mask((A.arm == "active") & (A.index > 7), 0)))
    with pytest.raises(tb.InputError, match="with the event"):
        review([(few.studies[0], 0)], few.encoding, OPTIONS)
    small = data.studies[0].take((A.arm == "placebo").to_numpy() | (A.index < 8))
    assert list(describe(small, data.encoding, 5, OPTIONS.outcome_type).follow_up) == ["placebo"]


def test_check_shows_follow_up_but_no_effect(tmp_path):
    rows = pd.concat([A, followed("B", end=12)])
    keys = {"control": "placebo", "covariates": ["age"], "develop": {}}
    checked = tb.check(write_plan(tmp_path, rows, **KEYS, **keys))
    events = rows.outcome[rows.time <= 24].sum()
    assert f"{events} events in 800 patients" in repr(checked)
    assert "ends before it in 'B'" in " ".join(repr(checked).split())
    assert not any("arm" in checked.tables[name] for name in ("at_risk", "follow_up"))


def test_cumulative_hazards_are_nelson_and_aalens():
    study = read(A).studies[0].take(np.arange(0, 10, 2))
    study.exposure[:], study.y[:] = [3, 1, 3, 3, 7], [1, 1, 0, 1, 0]
    np.testing.assert_allclose(cumulative_hazards(study), [0.7, 0.2, 0.7, 0.7, 0.7])


def test_imputation_keeps_a_covariates_bearing_on_time_and_fills_no_outcome():
    rows = followed(n=4000, rate=0.3, end=1e6)
    gaps = rows.assign(age=rows.age.mask(rows.index % 4 < 2), time=rows.time.mask(rows.index < 40))
    data = read(gaps)
    filled = impute_study(data.studies[0], data.encoding, 0, 0, outcomes=True)
    assert np.isnan(filled.y).sum() == 40
    # Nearly all have the event, so the status alone would give no correlation.
    at = (rows.index % 4 < 2) & (rows.index >= 40)
    ours, true = (np.corrcoef(x[at], rows.time[at])[0, 1] for x in (filled.x[:, 0], rows.age))
    assert true < -0.25 and ours == pytest.approx(true, abs=0.08)
