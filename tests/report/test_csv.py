import csv
import io

import numpy as np
import pandas as pd
import pytest

from trialbridge.report.tables import to_csv


def cells(frame):
    return list(csv.reader(io.StringIO(to_csv(frame).removeprefix("\ufeff"), newline="")))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("text", ["=SUM(A1)", "+A1", "-A1+2", "@cmd", "  =1", "\t=1", "\n=1"])
def test_a_formula_becomes_text(text, dtype):
    frame = pd.DataFrame({text: pd.Series([text, "plain", None], dtype=dtype), "n": [1, 2, 3]})
    before = frame.copy()
    assert cells(frame) == [["'" + text, "n"], ["'" + text, "1"], ["plain", "2"], ["", "3"]]
    pd.testing.assert_frame_equal(frame, before)


def test_harmless_text_is_untouched():
    texts = ["a=b", "-5", "+", "-", "<30", "007", 'say "so", twice', "two\nlines"]
    assert cells(pd.DataFrame({"label": texts}))[1:] == [[text] for text in texts]


def test_a_carriage_return_cannot_start_a_row():
    assert cells(pd.DataFrame({"label": ["x\r=1"]})) == [["label"], ["x\n=1"]]


def test_numbers_keep_their_sign_and_every_digit():
    values = np.random.default_rng(0).normal(size=50) * 10.0 ** np.arange(-25, 25)
    frame = pd.DataFrame({"float": values, "mixed": pd.Series([*values[1:], "=x"], dtype=object)})
    rows = cells(frame)[1:]
    assert [float(row[0]) for row in rows] == list(values)
    assert [float(row[1]) for row in rows[:-1]] == list(values[1:])


def test_a_repeated_index_changes_nothing():
    assert cells(pd.DataFrame({"a": ["=1+", "b"]}, index=[7, 7])) == [["a"], ["'=1+"], ["b"]]


def test_only_text_beyond_ascii_gets_the_mark_that_excel_needs():
    assert to_csv(pd.DataFrame({"arm": ["drug"]})) == "arm\ndrug\n"
    saved = to_csv(pd.DataFrame({"arm": ["Plaçebo 治"]})).encode()
    assert saved.startswith(b"\xef\xbb\xbf")
    assert pd.read_csv(io.BytesIO(saved)).arm[0] == "Plaçebo 治"


def test_an_empty_frame_keeps_its_header():
    assert to_csv(pd.DataFrame(columns=["study", "n"])) == "study,n\n"


def test_a_file_is_what_pandas_would_write():
    rng = np.random.default_rng(0)
    edges = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-4, 9.9e-5, 1e16, 1e16 - 2, 5e-324, 3.0]
    floats = np.r_[edges, rng.normal(size=2000) * 10 ** rng.uniform(-12, 20, 2000)]
    others = {
        "whole": [1, -2],
        "gaps": pd.array([1, None]),
        "flag": [True, False],
        "single": np.float32([0.1, np.nan]),
        "date": pd.to_datetime(["2020-01-31", None]),
        "text, quoted": ['a "b", c\nd', None],
        "mixed": np.array([1, 1.0, True, -np.inf, "x", np.nan, (1, 2)], dtype=object),
        "level": pd.Categorical([2, None]),
    }
    repeated = {
        k: pd.Series(v).iloc[np.arange(len(floats)) % len(v)].array for k, v in others.items()
    }
    frame = pd.DataFrame({"float": floats, **repeated})
    for part in (frame, frame[["float"]], frame[:0]):
        assert to_csv(part) == part.to_csv(index=False, lineterminator="\n")
