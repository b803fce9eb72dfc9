"""What `load` checks across studies, what a site may hold, and new patients."""

import numpy as np
import pandas as pd
import pytest
from data_cases import assert_same, loaded, stops, trials, with_cell

from trialbridge.core.errors import InputError
from trialbridge.core.notes import note
from trialbridge.data.canonical import content_order
from trialbridge.data.new_patients import load_patients
from trialbridge.data.sources import Data
from trialbridge.data.studies import Covariate, Encoding

CLEAN = trials()
A, B = (CLEAN[CLEAN.study == name] for name in "AB")
LEVELS = {"sex": {"levels": ["F", "M"]}}


def test_studies_are_sorted_and_rows_keep_their_order():
    found = loaded([B, A[::-1]])
    assert [study.name for study in found.studies] == ["A", "B"]
    assert found.studies[0].ids.tolist() == A.index[::-1].tolist()
    np.testing.assert_array_equal(found.studies[1].x, np.c_[B.age, B.sex == "M"])


def test_every_problem_is_reported_at_once():
    first = with_cell(with_cell(A, "age", "<5", 0), "outcome", "dead", 1)
    tables = [first, with_cell(B, "arm", None), "absent.csv"]
    message = stops(
        "'<5'",
        "'dead'",
        "'arm' is empty in 1 row",
        "absent.csv",
        "The target has no column 'sex'",
        tables=tables,
        target=A[["age"]],
    )
    assert len(message.splitlines()) == 5


def test_a_row_without_a_study_and_a_table_without_a_name_stop():
    stops("'study' is empty in 1 row", tables=with_cell(CLEAN, "study", " "))
    stops("no column 'study'", "key study", tables=A.drop(columns="study"))
    with_na = with_cell(CLEAN, "arm", "NA")
    stops("'arm' is 'NA' in 1 row", tables=with_na)
    named = Data(with_na, recode={"arm": {name: name for name in ("NA", "active", "placebo")}})
    assert loaded(named).studies[1].arms == ("placebo", "active", "NA")
    stops("no studies", tables=[])


@pytest.mark.parametrize("without", [B.drop(columns="age"), B.assign(age=np.nan)])
def test_a_covariate_that_a_study_lacks(without):
    stops(
        "'age' has no values in study 'B'", "drop the covariate or the study", tables=[A, without]
    )
    first, second = loaded([A, without], lacking="allow").studies
    assert np.isnan(second.x[:, 0]).all()
    assert (first.notes, second.notes) == ((), (note("lacks_covariates", ["B"], columns=["age"]),))
    stops("'age'", tables=without, lacking="allow")
    stops("no values in the target", tables=A, target=without, lacking="allow")


def test_constant_and_duplicated_covariates_are_dropped():
    frame = CLEAN.assign(site="X", months=CLEAN.age * 12, female=CLEAN.sex == "F")
    found = loaded(frame, frame, covariates=["site", "age", "sex", "months", "female", "AGE"])
    assert_same(found, loaded(CLEAN))
    assert found.target.x.shape == (60, 2)
    assert len(found.notes) == 4
    stops("Name one that varies", tables=frame, covariates=["site"])


def test_a_covariate_that_varies_only_in_the_target_stays():
    found = loaded(CLEAN.assign(sex="F"), CLEAN)
    assert found.encoding.terms == ["age", "sex=M"]


@pytest.mark.parametrize(("no", "yes"), [("no", "yes"), (1, 2), (0, 1)])
def test_a_two_valued_outcome_needs_its_event(no, yes):
    frame = with_cell(
        CLEAN.assign(outcome=np.where(CLEAN.outcome > 0, yes, no)), "outcome", "NA", 0
    )
    stops("two values", "event", tables=frame)
    y = loaded(frame, event=yes).studies[0].y
    np.testing.assert_array_equal(y, [np.nan, *(A.outcome[1:] > 0)])
    stops("never occurs", tables=frame, event="maybe")
    stops(
        "must have two values",
        "'unknown'",
        tables=with_cell(frame, "outcome", "unknown"),
        event=yes,
    )


def test_outcomes_that_allow_no_comparison_stop():
    stops("nothing to compare", tables=CLEAN.assign(outcome=3))
    gone = CLEAN.assign(outcome=CLEAN.outcome.mask((CLEAN.study == "B") & (CLEAN.arm == "active")))
    stops("Study 'B' has no 'outcome' at all in arm 'active'", tables=gone)


def test_extra_columns_are_labels_where_they_exist():
    first, second = loaded([A.assign(wave=1.0), B], extra=["wave", "age"]).studies
    assert set(first.extra["wave"]) == {"1"}
    assert list(second.extra) == ["age"]


def test_a_site_has_the_encoding_and_rows_of_the_whole():
    whole = loaded(CLEAN, variables=LEVELS)
    site = loaded(B, variables=LEVELS, partial=True)
    assert site.encoding == whole.encoding
    np.testing.assert_array_equal(site.studies[0].x, whole.studies[1].x)
    assert (site.studies[0].steps, site.studies[0].notes) == (whole.studies[1].steps, ())
    assert loaded([], A, variables=LEVELS, partial=True).encoding == whole.encoding
    stops("declare variables.sex.levels", tables=A, partial=True)


def test_a_site_needs_no_control_event_or_variation():
    frame = A.assign(arm="active", sex="F", outcome="no").drop(columns="age")
    found = loaded(frame, variables=LEVELS, event="yes", partial=True, lacking="allow")
    assert found.encoding.terms == ["age", "sex=M"]
    assert not found.studies[0].y.any()


ENCODING = Encoding(
    covariates=[
        Covariate(name="age", levels=["<50", ">=50"], bands=[50.0]),
        Covariate(name="sex", levels=["F", "M"]),
    ]
)


def test_new_patients():
    frame = pd.DataFrame({"YEARS": [50, None], "sex": ["m", None], "who": ["a", "b"]})
    data = Data(frame, rename={"age": "YEARS"})
    patients = load_patients(data, ENCODING, "who")
    assert patients.ids.tolist() == ["a", "b"]
    np.testing.assert_array_equal(patients.x, [[1, 1], [np.nan, np.nan]])
    assert load_patients(data, ENCODING, "absent").ids.tolist() == [0, 1]
    with pytest.raises(InputError, match=r"no column 'age'.*\n.*'X' \(2 rows\), not among"):
        load_patients(frame.assign(sex="X"), ENCODING, None)


@pytest.mark.parametrize("distinct", [2, 50, 100_000])
def test_the_fast_content_order_is_the_plain_lexical_one(distinct):
    rng = np.random.default_rng(distinct)
    x = rng.integers(distinct, size=(3000, 12)) / 7
    x[rng.random(x.shape) < 0.1] = np.nan
    x = x[rng.integers(3000, size=5000)]
    x[::3, 0] = 1.0
    y, arm = rng.integers(2, size=(2, 5000))
    encoding = Encoding(covariates=[Covariate(name=name) for name in "lkjihgfedcba"])
    assert (content_order(x, encoding, y, arm) == np.lexsort([y, arm, *x.T])).all()
