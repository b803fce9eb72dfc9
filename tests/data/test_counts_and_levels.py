"""Counts and ordered levels, in rows and in print: read rightly, or stopped with the cause."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from data_cases import COUNT, LEVELS, ORDINAL, counts, graded, loaded, stops, trials, with_cell
from notes import noted
from plans import write_plan

import trialbridge as tb
from trialbridge.data.check.agreement import compare_sites
from trialbridge.data.description.records import describe
from trialbridge.data.description.tables import frames
from trialbridge.data.disclosure import review
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.options import Options
from trialbridge.data.published.studies import with_implied_event

COUNTS, GRADED = counts(), graded()


def options(**keys):
    return Options.parse({"control": "placebo", "covariates": ["age", "sex"]} | keys, "test")


def printed(**columns):
    arms = {"study": "P", "arm": ["placebo", "active"], "n": [100, 80]}
    return pd.DataFrame(arms | {"age_mean": 50, "age_sd": 10, "sex=M": 0.5, "sex=F": 0.5} | columns)


def at_levels(*cells, names=LEVELS):
    return printed(**{f"outcome={name}": own for name, own in zip(names, cells, strict=True)})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"exposure": "years"}, "give outcome_type = 'count'"),
        (COUNT | {"event": 1}, "event does not suit count"),
        (COUNT | ORDINAL, "outcome_levels does not suit count"),
        (COUNT | {"time": "days"}, "time at risk is its exposure"),
        (ORDINAL | {"event": 1}, "event does not suit ordinal"),
        ({"outcome_type": "continuous", "event": 1}, "event does not suit continuous"),
        ({"outcome_type": "ordinal"}, "needs the option outcome_levels"),
        ({"outcome_type": "counts"}, "Did you mean 'count'"),
        ({"outcome_levels": ["no", "yes"]}, "name the event instead"),
        ({"outcome_levels": range(31)}, "from 3 to 30"),
        ({"outcome_levels": ["a", "b", "A"]}, "repeats 'A'"),
        (COUNT | {"exposure": "age"}, "'age' can be only one of"),
        ({"auxiliary": ["Age"]}, "auxiliary lists 'Age' twice, or beside another role"),
        ({"auxiliary": "week8", "time": "days", "event": 1}, "dropout is censoring"),
    ],
)
def test_contradictory_options_stop(keys, cause):
    with pytest.raises(tb.InputError, match=cause):
        options(**keys)


def test_sites_share_the_type_but_not_the_names_of_columns():
    assert options(event=1).settings() == options(event=1, outcome_type="binary").settings()
    assert options(**COUNT).settings() == options(**COUNT | {"exposure": "FUP"}).settings()
    differing = [{}, COUNT, {"outcome_type": "count"}, ORDINAL, {"outcome_levels": LEVELS[::-1]}]
    assert len({repr(options(**keys).settings()) for keys in differing}) == len(differing)


def test_a_count_without_time_at_risk_is_missing():
    table = COUNTS[COUNTS.study == "A"].reset_index(drop=True).astype({"outcome": float})
    table.loc[:2, ["outcome", "years"]] = [[0, 0], [2, np.nan], [np.nan, 1]]
    read = loaded(table, **COUNT)
    (study,) = read.studies
    np.testing.assert_array_equal(study.y, table.outcome.mask(table.index < 3))
    np.testing.assert_array_equal(study.exposure, table.years.mask(table.index < 3))
    assert "2 rows" in str(noted(read, "no_exposure", rows=2))
    (study,) = loaded(table, outcome_type="count").studies
    np.testing.assert_array_equal(study.exposure, np.where(table.outcome.isna(), np.nan, 1))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (with_cell(COUNTS, "outcome", -2), "is negative, in 1 row, in study 'B'"),
        (with_cell(COUNTS, "outcome", 1.5), "is fractional"),
        (with_cell(COUNTS, "outcome", 999), "list them under missing"),
        (with_cell(COUNTS, "outcome", 2000), "far from all its other values"),
        (with_cell(COUNTS, "years", 365), "far from all its other values"),
        (with_cell(COUNTS, "years", -1), "'years' is negative"),
        (with_cell(with_cell(COUNTS, "years", 0), "outcome", 1), "events where 'years' is zero"),
        (COUNTS.drop(columns="years"), "no column 'years'"),
        (COUNTS.assign(outcome=0), "Every 'outcome' is 0"),
        (tb.Data(COUNTS, change_from="age"), "a count cannot have change_from"),
    ],
)
def test_impossible_counts_stop(table, cause):
    stops(cause, tables=table, **COUNT)


@pytest.mark.parametrize("factor", [7, 12, 52, 365.25])
def test_exposures_in_other_units_stop(factor):
    a, b = (own for _, own in COUNTS.groupby("study"))
    b = b.assign(years=b.years * factor)
    stops("other units in study 'A' than in 'B'", tables=[a, b], **COUNT)
    for multiply in (1, 1 / factor):
        assert loaded([a, tb.Data(b, multiply={"years": multiply})], **COUNT).studies


def test_a_longer_trial_with_the_same_rate_passes():
    longer = counts(seed=1, studies=["C"], years=10)
    assert not loaded([COUNTS, longer], **COUNT).notes
    in_decades = loaded([COUNTS, longer.assign(years=longer.years / 10)], **COUNT)
    assert "same units" in str(noted(in_decades, "rates_far_apart", "C"))


def test_levels_are_positions_however_they_are_spelt():
    table = with_cell(with_cell(GRADED, "outcome", " SEVERE", 0), "outcome", "NA", 1)
    table = table[(table.study == "A") & (table.outcome != "mild")]
    expected = table.outcome.map({"None": 0, "moderate": 2, "severe": 3, " SEVERE": 3})
    np.testing.assert_array_equal(loaded(table, **ORDINAL).studies[0].y, expected)
    scores = trials().assign(outcome=np.resize([1.0, 10.0, 2.0], 60))
    assert loaded(scores, outcome_levels=[10, 2, 1]).studies[0].y[:3].tolist() == [2, 0, 0]


def test_an_undeclared_level_stops():
    stops("'sever' (1 row)", "'severe'?", tables=with_cell(GRADED, "outcome", "sever"), **ORDINAL)
    stops("Every 'outcome' is 'mild'", tables=GRADED.assign(outcome="mild"), **ORDINAL)


def test_published_counts_are_rates():
    table = printed(events=[150, 0], exposure=[1200, 900])
    (study,) = loaded([COUNTS, tb.Published(table, multiply={"years": 1 / 12})], **COUNT).published
    np.testing.assert_allclose([study.outcomes, study.exposure], [[1.5, 0], [100, 75]])
    assert np.isnan(study.ses).all()
    stops("other units", tables=[COUNTS, tb.Published(table.assign(events=150))], **COUNT)
    stops("rows have none", tables=[COUNTS, tb.Published(table)], outcome_type="count")
    (study,) = loaded(tb.Published(printed(events=[150, 60])), outcome_type="count").published
    assert study.exposure.tolist() == [100, 80]


def test_a_counts_events_never_imply_a_binary_outcome():
    rates, events = printed(events=[50, 9], exposure=[90, 70]), printed(events=[50, 9])
    assert with_implied_event(tb.Published(events), options()).event == "1"
    assert with_implied_event(tb.Published(rates), options()).event is None
    for table, exposure in ((rates, "exposure"), (events, None)):
        implied = with_implied_event(tb.Published(table), options(outcome_type="count"))
        assert (implied.event, implied.exposure) == (None, exposure)


@pytest.mark.parametrize(
    "cells",
    [
        ([10, 8], [20, 0], [30, 32], [40, 40]),
        ([0.1, 0.1], [0.2, 0], [0.3, 0.4], [0.4, 0.5]),
        (["10%", "10%"], ["20%", 0], ["30%", "40%"], ["40%", "50%"]),
        (["10 (10%)", "8/80"], [20, 0], [30, "32 (40)"], [40, 40]),
    ],
)
def test_published_levels_come_as_counts_or_shares(cells):
    table = at_levels(*cells).iloc[:, ::-1]
    (study,) = loaded([GRADED, tb.Published(table)], **ORDINAL).published
    assert study.level_counts.tolist() == [[10, 20, 30, 40], [8, 0, 32, 40]]
    np.testing.assert_allclose(study.outcomes, [2, 2.3])


@pytest.mark.parametrize(
    ("table", "keys", "cause"),
    [
        (printed(events=[1.5, 2], exposure=90), COUNT, "and not a rate"),
        (printed(events=["30/100", "9/80"], exposure=90), COUNT, "not of patients with any"),
        (printed(events=[30, 9]), COUNT, "'exposure' is empty"),
        (printed(events=[30, 9], exposure=0), COUNT, "above 0"),
        (at_levels(10, 20, 30, 40), ORDINAL, "add up to 100 patients"),
        (at_levels("100%", "80%", "50%", "20%"), ORDINAL, "one level only"),
        (at_levels([10, None], 20, 30, [40, 30]), ORDINAL, "Write 0"),
        (at_levels(20, 30, [50, 30], names=LEVELS[1:]), ORDINAL, "no column 'outcome=None'"),
        (at_levels(1, 2, 3, 4, names=[*LEVELS[:3], "sever"]), ORDINAL, "Did you mean 'severe'"),
        (printed(mean=2, sd=1), ORDINAL, "An ordinal outcome needs a column for each level"),
        (printed(estimate=[None, 0.6], se=[None, 0.04], scale="win_probability"), ORDINAL, "on"),
        (printed(estimate=[None, 2], se=[None, 0.04], scale="OR"), ORDINAL, "at least"),
    ],
)
def test_bad_published_results_stop(table, keys, cause):
    stops(cause, tables=tb.Published(table), **keys)


@pytest.mark.parametrize(
    ("keys", "scale", "expected"),
    [(COUNT, "rate ratio", np.log(0.5)), (COUNT, "difference", 0.5), (ORDINAL, "OR", np.log(0.5))],
)
def test_published_contrasts(keys, scale, expected):
    table = printed(estimate=[None, 0.5], se=[None, 0.3], scale=scale)
    (study,) = loaded(tb.Published(table), **keys).published
    assert (study.outcomes[1], study.ses[1]) == pytest.approx((expected, 0.3))
    assert study.exposure is None and study.level_counts is None


def described(table, keys, **more):
    read = loaded(table, **keys, **more)
    kind = options(**keys).outcome_type
    return read, [describe(study, read.encoding, 5, kind) for study in read.studies]


def test_rates_and_levels_are_described_by_arm():
    read, own = described([COUNTS, tb.Published(printed(events=[150, 60], exposure=90))], COUNT)
    rates = frames(own, read.encoding, options(**COUNT).outcome_type, read.published)["event_rates"]
    rates = rates.set_index(["study", "arm"])
    totals = COUNTS.groupby(["study", "arm"])[["outcome", "years"]].sum()
    np.testing.assert_allclose(rates.rate[totals.index], totals.outcome / totals.years)
    assert rates.loc["P", "active"].tolist() == [80, 60, 90, 60 / 90]
    read, own = described(GRADED, ORDINAL)
    levels = frames(own, read.encoding, options(**ORDINAL).outcome_type)["levels"]
    expected = GRADED.groupby(["study", "arm", "outcome"]).size()
    assert levels.set_index(["study", "arm", "level"]).patients.to_dict() == expected.to_dict()
    assert levels.level[:4].tolist() == LEVELS


def test_sites_in_other_units_of_exposure_stop():
    def pooled(factor):
        tables = [counts(studies=["A"]), counts(seed=5, studies=["B"])]
        tables[1]["years"] *= factor
        sites = [described(table, COUNT) for table in tables]
        return compare_sites([own[0] for _, own in sites], sites[0][0].encoding, options(**COUNT))

    assert not pooled(1)
    with pytest.raises(tb.InputError, match="other units"):
        pooled(12)


def test_sites_pool_to_the_same_rates(tmp_path):
    keys = {"control": "placebo", "covariates": ["age"], "transport": {"methods": ["tmle"]}} | COUNT
    files = {}
    for name, own in COUNTS.groupby("study"):
        plan = write_plan(tmp_path / name, own, COUNTS[["age"]], jobs=1, **keys)
        files |= {file.name: file for file in tb.summarize(plan, tmp_path / f"{name}_out").files}
    pooled = tb.pool(plan, [file for name, file in files.items() if name.endswith(".json")])
    totals = COUNTS.groupby(["study", "arm"]).outcome.sum()
    assert pooled.event_rates.set_index(["study", "arm"]).events.to_dict() == totals.to_dict()


def first_arm(table, column, values):
    rows = (table.study == "A") & (table.arm == "placebo")
    table = table.copy()
    table.loc[rows, column] = [*values, *[values[-1]] * (rows.sum() - len(values))]
    return table


@pytest.mark.parametrize(
    ("table", "keys", "cause"),
    [
        (first_arm(COUNTS, "outcome", [2, 1, 3, 0]), COUNT, "3 patients with any event"),
        (first_arm(COUNTS, "outcome", [0, 0, 1]), COUNT, "2 patients with no event"),
        (first_arm(COUNTS, "outcome", [60, 1, 1, 1, 1, 0]), COUNT, "variation in the outcome"),
        (first_arm(COUNTS, "years", [50, 0.01]), COUNT, "exposure is that of 1 patient"),
        (first_arm(GRADED, "outcome", ["mild", "None"]), ORDINAL, "level 'mild'.*a neighbour"),
    ],
)
def test_an_export_gives_no_patient_away(table, keys, cause):
    def reviewed(rows, **more):
        ranges = {"outcome": {"max": 100}, "years": {"max": 100}} if keys is COUNT else {}
        read = loaded(rows, **keys, variables=ranges)
        return review([(s, 3) for s in read.studies], read.encoding, options(**keys, **more))

    reviewed(COUNTS if keys is COUNT else GRADED)
    assert not reviewed(table, min_cell=1)
    with pytest.raises(tb.InputError, match=cause):
        reviewed(table)


def test_a_counts_rate_informs_a_missing_covariate():
    rng = np.random.default_rng(0)
    table = counts(4000, studies=["A"]).assign(years=rng.uniform(0.2, 3, 4000))
    table["outcome"] = rng.poisson(table.years * np.exp((table.age - 50) / 15))
    hidden = rng.random(4000) < 0.4
    gappy = table.assign(age=table.age.mask(hidden), outcome=table.outcome.mask(table.index < 9))
    read = loaded(gappy, **COUNT)
    kind = options(**COUNT).outcome_type
    filled = impute_study(read.studies[0], read.encoding, 0, 0, outcomes=True, kind=kind)
    assert np.isnan(filled.y[:9]).all()
    slopes = [
        sm.GLM(table.outcome, sm.add_constant(age), sm.families.Poisson(), exposure=table.years)
        .fit()
        .params.iloc[1]
        for age in (table.age, filled.x[:, 0])
    ]
    assert slopes[1] == pytest.approx(slopes[0], rel=0.08)


def test_a_small_arms_imputed_levels_are_levels():
    table = graded(48).pipe(lambda t: t.assign(outcome=t.outcome.mask(t.index < 12)))
    read, kind = loaded(table, **ORDINAL), options(**ORDINAL).outcome_type
    filled = impute_study(read.studies[0], read.encoding, 0, 0, outcomes=True, kind=kind)
    assert set(filled.y) <= {0, 1, 2, 3}
