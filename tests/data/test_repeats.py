"""Patients who are there twice stop the run; patients who are merely alike do not."""

import numpy as np
import pandas as pd
import pytest
from data_cases import loaded, stops, trials

from trialbridge.core.errors import InputError
from trialbridge.data.check.agreement import compare_sites
from trialbridge.data.description.records import describe
from trialbridge.data.options import Options
from trialbridge.data.sources import Data

CLEAN = trials(200)


def visits(frame, kept=1.0):
    rng = np.random.default_rng(0)
    each = [frame.assign(visit=v, outcome=rng.normal(size=len(frame))) for v in (1, 2, 3)]
    rows = pd.concat(each, ignore_index=True)
    return rows[(rows.visit == 1) | (rng.random(len(rows)) < kept)]


@pytest.mark.parametrize("name", ["subject", "USUBJID", "Patient ID"])
def test_an_identifier_that_is_not_declared_still_counts(name, tmp_path):
    frame = visits(CLEAN.assign(**{name: [f"P{i}" for i in range(200)]}))
    frame.to_csv(path := tmp_path / "t.csv")
    for table in (frame, path):
        stops(f"more than one row for 100 patients in '{name}'", tables=table, covariates="sex")
        assert len(loaded(Data(table, keep={"visit": 3})).studies[0].y) == 100
        stops("The target has more than one row", tables=CLEAN, target=table)
    stops("for 1 patient", tables=pd.concat([frame[:200], frame[:1]]))


def test_a_flag_with_an_identifiers_name_is_no_identifier():
    by_sex = CLEAN.sort_values("sex").assign(pid=np.arange(200) % 7 == 0)
    assert len(loaded(by_sex, covariates="sex").studies) == 2


def test_centres_may_each_number_their_patients_from_one():
    assert len(loaded(CLEAN.assign(subjid=np.arange(200) // 4 % 10)).studies) == 2


@pytest.mark.parametrize(("n", "kept"), [(200, 1), (200, 0.6), (600, 0.15), (30_000, 0.8)])
def test_visits_without_an_identifier_stop(n, kept):
    frame = visits(trials(n).assign(age=np.random.default_rng(1).normal(50, 10, n).round(3)), kept)
    stops("study 'A'", "several rows", "option id", tables=frame)
    assert len(loaded(frame.assign(row=range(len(frame))), id="row").studies) == 2


def test_visits_in_a_single_arm_registry_stop():
    registry = visits(CLEAN.assign(study="R", arm="active", age=CLEAN.age + 0.01))
    stops("study 'R'", "several rows", tables=[CLEAN, registry])


@pytest.mark.parametrize(("studies", "n"), [(2, 5000), (3, 200), (120, 12), (40, 60)])
@pytest.mark.parametrize("values", [2, 5, 40])
def test_honest_ties_run(studies, n, values):
    rng, size = np.random.default_rng(values), studies * n
    frame = trials(size, studies=[f"S{i}" for i in range(studies)]).assign(
        age=rng.integers(values, size=size), outcome=rng.random(size) < 0.1
    )
    for covariates in ("age", ["age", "sex"]):
        assert len(loaded(frame, event=True, covariates=covariates).studies) == studies


def test_a_registry_whose_covariates_decide_the_treatment_runs():
    frame = trials(600).assign(age=lambda d: d.age.round())
    frame["arm"] = np.where((frame.sex == "M") & (frame.age < 56), "active", "placebo")
    assert len(loaded(frame).studies) == 2


@pytest.mark.parametrize("covariates", ["school", ["school", "sex", "age"]])
def test_a_covariate_that_describes_clusters_runs(covariates):
    frame = trials(3000, studies=("A",)).assign(age=lambda d: (d.age / 5).round())
    assert len(loaded(frame.assign(school=frame.index % 40), covariates=covariates).studies) == 1


def test_a_balanced_factorial_design_runs():
    cells = pd.MultiIndex.from_product([range(20, 60), ["F", "M"], ["placebo", "active"], range(3)])
    frame = cells.to_frame(False, ["age", "sex", "arm", "copy"]).assign(study="A")
    assert len(loaded(frame.assign(outcome=np.sin(frame.index))).studies[0].y) == 480


@pytest.mark.parametrize(("n", "lost"), [(40, 1), (200, 1), (200, 30), (40_000, 1)])
@pytest.mark.parametrize("binary", [False, True])
def test_a_study_repeated_less_some_rows_stops(n, lost, binary):
    frame = trials(n)
    frame, keys = (frame.assign(outcome=frame.outcome > 0), {"event": 1}) if binary else (frame, {})
    copy = frame[frame.study == "A"].assign(study="C")[lost:][::-1]
    stops("Studies 'A' and 'C' hold nearly the same", tables=[frame, copy], **keys)


def test_sites_that_hold_one_study_less_a_row_stop():
    options = Options(control="placebo", covariates=["age", "sex"])

    def compare(*frames):
        sites = [loaded(frame) for frame in frames]
        described = [describe(site.studies[0], site.encoding) for site in sites]
        return compare_sites(described, sites[0].encoding, options)

    a, b = (CLEAN[CLEAN.study == name] for name in "AB")
    assert compare(a, b[1:]) == []
    with pytest.raises(InputError, match="nearly the same"):
        compare(a, a.assign(study="C")[1:])
