"""Clusters, and the columns of `adjust` and `auxiliary`."""

import numpy as np
import pandas as pd
import pytest
from data_cases import schools, stops, trials, with_cell
from notes import noted

import trialbridge as tb
from trialbridge.data.description.records import describe
from trialbridge.data.description.tables import frames
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.load import load
from trialbridge.effects.options import TransportOptions

SCHOOLS = schools()
RNG = np.random.default_rng(1)
VISITS = trials(120).assign(
    base=RNG.normal(20, 5, 120).round(1),
    week8=RNG.normal(0, 5, 120).round(1),
    stage=RNG.choice(["I", "II", "III"], 120),
)


def read(tables, partial=False, **keys):
    given = {"control": "placebo", "covariates": ["age"]} | keys
    return load(tables, TransportOptions.parse(given, "test"), partial=partial)


def clustered(table):
    return tb.Data(table, cluster="school")


def test_clusters_are_numbered_by_neither_rows_nor_labels():
    (study,) = read(clustered(SCHOOLS)).studies
    assert sorted(set(study.cluster)) == list(range(12))
    assert len(set(zip(study.cluster, SCHOOLS.school, strict=True))) == 12
    other = SCHOOLS.sample(frac=1, random_state=0).assign(
        school=lambda t: "s" + (t.school * 5 % 13).astype(str), age=lambda t: t.age * 12
    )
    (again,) = read(clustered(other)).studies
    np.testing.assert_array_equal(again.cluster, study.cluster[other.index])


@pytest.mark.parametrize("labels", [np.nan, "NA", np.arange(len(SCHOOLS))])
def test_one_table_holds_both_kinds_of_trial(labels):
    alone = schools(seed=1).assign(study="B", school=labels)
    a, b = read(clustered(pd.concat([SCHOOLS, alone]))).studies
    assert a.cluster is not None and b.cluster is None
    assert "one by one" in str(noted(b, "not_clustered", "B"))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (with_cell(SCHOOLS, "school", 1, 0), "1 cluster in more than one arm, such as '1'"),
        (with_cell(SCHOOLS, "school", None), "has no 'school' in 1 row"),
        (SCHOOLS[SCHOOLS.school < 5], "arm 'active' has 2 with an outcome"),
        (SCHOOLS.assign(outcome=SCHOOLS.outcome.where(SCHOOLS.school < 5)), "too few clusters"),
        (SCHOOLS.drop(columns="school"), "no column 'school'"),
    ],
)
def test_impossible_clusters_stop(table, cause):
    stops(cause, tables=clustered(table))


def test_few_clusters_are_noted():
    (study,) = read(clustered(SCHOOLS[SCHOOLS.school < 8])).studies
    assert "only 8 clusters" in str(noted(study, "few_clusters"))
    stops("another role", tables=tb.Data(SCHOOLS, cluster="age"))


def test_covariates_of_whole_clusters_are_not_repeated_patients():
    homes = schools(clusters=200, size=3)
    homes = homes.assign(age=homes.groupby("school").age.transform("first"))
    with pytest.raises(tb.InputError, match="several rows"):
        read(homes)
    assert read(clustered(homes)).encoding.names == ["age"]
    twice = pd.concat([SCHOOLS, SCHOOLS])
    with pytest.raises(tb.InputError, match="several rows"):
        read(clustered(twice))


def test_ancillary_columns_take_the_tables_keys():
    table = with_cell(VISITS, "base", -9, 0).rename(columns={"base": "BL"})
    keys = {"rename": {"base": "BL"}, "missing": {"base": -9}, "multiply": {"week8": 2}}
    data = tb.Data(table, **keys, keep={"study": "A"})
    loaded = read(data, adjust=["stage", "base"], auxiliary="week8")
    own = VISITS[VISITS.study == "A"]
    expected = [own.base.mask(own.index == 0), own.stage == "II", own.stage == "III"]
    np.testing.assert_array_equal(loaded.studies[0].adjust.T, expected)
    np.testing.assert_array_equal(loaded.studies[0].auxiliary.T, [2 * own.week8])
    assert loaded.encoding.names == ["age"]


def test_each_study_has_the_terms_that_it_can():
    in_a = VISITS.study == "A"
    table = VISITS.assign(
        week8=VISITS.week8.where(in_a),
        base=VISITS.base.where(in_a | (VISITS.arm == "active")),
        stage=VISITS.stage.where(in_a | (VISITS.stage != "I"), "II"),
    )
    a, b = read(table, adjust=["base", "stage"], auxiliary="week8").studies
    assert (a.adjust.shape[1], b.adjust.shape[1], b.auxiliary) == (3, 1, None)
    assert "which auxiliary lists" in str(noted(b, "lacks_ancillary", columns=["week8"]))
    assert noted(b, "one_sided_covariate", column="base")
    assert read(VISITS, partial=True, adjust="bsae").studies[0].adjust is None


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (VISITS.rename(columns={"base": "bsae"}), "adjust lists 'base', which no study has"),
        (with_cell(VISITS, "base", 999), "list them under missing"),
        (with_cell(VISITS, "base", 25_000), "far from all its other values"),
        (VISITS.assign(base=VISITS.outcome + 3), "repeats the outcome"),
    ],
)
def test_implausible_ancillary_columns_stop(table, cause):
    with pytest.raises(tb.InputError, match=cause):
        read(table, adjust="base")


@pytest.mark.parametrize("option", ["adjust", "auxiliary"])
def test_ancillary_columns_inform_a_missing_covariate(option):
    table = trials(600, studies=["A"])
    hidden = table.index % 3 == 0
    near = (table.age + np.random.default_rng(2).normal(0, 2, 600)).mask(table.index % 50 == 1)
    loaded = read(table.assign(age=table.age.mask(hidden), near=near), **{option: "near"})
    filled = impute_study(loaded.studies[0], loaded.encoding, 0, 0, outcomes=False)
    assert np.corrcoef(filled.x[hidden, 0], table.age[hidden])[0, 1] > 0.9
    np.testing.assert_array_equal(getattr(filled, option)[:, 0], near)


def test_a_cluster_informs_its_patients_covariates():
    table = schools(40, 15).assign(age=lambda t: t.age / 5 + t.school)
    hidden = table.index % 7 == 0
    loaded = read(clustered(table.assign(age=table.age.mask(hidden))))
    filled = impute_study(loaded.studies[0], loaded.encoding, 0, 0, outcomes=False)
    assert np.corrcoef(filled.x[hidden, 0], table.age[hidden])[0, 1] > 0.9


def test_clusters_are_described_by_arm():
    loaded = read(clustered(SCHOOLS[SCHOOLS.school > 0].iloc[1:]))
    clusters = frames([describe(loaded.studies[0], loaded.encoding)], loaded.encoding)["clusters"]
    assert clusters.values.tolist() == [["A", "placebo", 5, 50, 10], ["A", "active", 6, 59, 59 / 6]]
