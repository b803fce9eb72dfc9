"""One table gives one answer in every format, and a column's own type is believed."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import rdata
from data_cases import assert_same, loaded, stops, trials, with_cell
from notes import noted

from trialbridge.core.errors import InputError
from trialbridge.data import limits
from trialbridge.data.new_patients import load_patients
from trialbridge.data.read.columns import SINGLE_BITS, as_meant, shortened
from trialbridge.data.sources import Data, Target, data_from_plan

FILES = Path(__file__).parent / "files"
CLEAN = trials(120)
GRADES = np.resize([1, 2, 3, 4, 2, 3, 1], 120)


def write(frame, path, labels=None):
    """`labels` are value labels where the format has them; elsewhere they replace the codes."""
    kind, labels = path.suffix[1:], labels or {}
    if kind in ("sav", "zsav"):
        pyreadstat.write_sav(
            frame, str(path), variable_value_labels=labels, compress=kind == "zsav"
        )
        return path
    if kind == "dta":
        frame.to_stata(path, write_index=False, version=118, value_labels=labels)
        return path
    frame = frame.assign(**{name: frame[name].map(named) for name, named in labels.items()})
    text = frame.select_dtypes(exclude=["number", "category"]).columns
    widened = frame.astype(dict.fromkeys(frame.select_dtypes("float32").columns, float))
    for_r = widened.astype(dict.fromkeys(text, "string[python]"))
    writers = {
        "csv": lambda: frame.to_csv(path, index=False),
        "tsv": lambda: frame.to_csv(path, index=False, sep="\t", decimal=","),
        "txt": lambda: widened.to_csv(path, index=False, float_format="%.8g"),
        "xlsx": lambda: widened.to_excel(path, index=False),
        "xpt": lambda: pyreadstat.write_xport(widened, str(path)),
        "rds": lambda: rdata.write_rds(path, for_r),
        "RData": lambda: rdata.write_rda(path, {"trial": for_r, "n": 1}),
        "rda": lambda: rdata.write_rda(path, {"trial": for_r}, compression="xz"),
        "parquet": lambda: frame.to_parquet(path),
    }
    if kind in ("pandas", "polars"):
        return frame if kind == "pandas" else pl.from_pandas(frame)
    writers[kind]()
    return path


FORMATS = "csv tsv txt xlsx xpt dta sav zsav rds RData rda parquet pandas polars".split()  # noqa: SIM905


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", FORMATS)
def test_one_table_in_every_format(kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    true = trials(120, seed, ("Zürich", "Łódź")).assign(
        hba1c=rng.choice([5.6, 5.7, 6.1, 6.4, 6.5, 7.3], 120), who=np.arange(120) + 1001
    )
    for name in ("age", "sex", "outcome"):
        true[name] = true[name].mask(rng.random(120) < 0.08)
    coded = true.assign(arm=(true.arm == "active") + 1, sex=true.sex.map({"F": 1, "M": 2}))
    coded = coded.fillna({"outcome": 99.9})
    coded = coded.astype(dict.fromkeys(["outcome", "age", "hba1c"], "float32"))
    labels = {"arm": {1: "PBO", 2: "Drug"}, "sex": {1: "F", 2: "M"}}
    subjects = write(coded.drop(columns="outcome"), tmp_path / f"a.{kind}", labels)
    visits = write(coded[["who", "outcome", "hba1c"]][::-1], tmp_path / f"b.{kind}")
    within = {"hba1c": {"min": 5.7, "max": 6.5}}
    data = Data(
        subjects,
        join={"file": visits, "on": "who", "columns": "outcome", "keep": within},
        missing={"outcome": [99.9]},
        recode={"arm": {"placebo": "PBO", "active": "Drug"}},
        keep=within,
        drop={"sex": ""},
    )
    options = {"covariates": ["age", "sex", "hba1c"], "variables": {"hba1c": {"bands": [6.1]}}}
    kept = true[true.hba1c.between(5.7, 6.5) & true.sex.notna()]
    found = loaded(data, Target(subjects, subgroup=within), **options)
    expected = loaded(kept, true[true.hba1c.between(5.7, 6.5)], **options)
    patients = load_patients(subjects, found.encoding).x
    # Eight digits of text no longer say that they were single precision.
    close = {"rtol": 2e-7 if kind == "txt" else 1e-13}
    assert found.encoding == expected.encoding
    for one, other in zip(found.studies, expected.studies, strict=True):
        assert (one.name, one.arms, one.arm.tolist()) == (other.name, other.arms, [*other.arm])
        np.testing.assert_allclose(np.c_[one.x, one.y], np.c_[other.x, other.y], **close)
    np.testing.assert_allclose(found.target.x, expected.target.x, **close)
    np.testing.assert_allclose(patients, load_patients(true, found.encoding).x, **close)


def test_six_digits_survive_single_precision():
    rng = np.random.default_rng(0)
    digits, powers = rng.integers(-999_999, 999_999, 20_000), rng.integers(-12, 1, 20_000)
    meant = np.array([float(f"{d}e{p}") for d, p in zip(digits, powers, strict=True)])
    np.testing.assert_array_equal(shortened(meant.astype("f4").astype(float), SINGLE_BITS), meant)
    doubles = np.append(rng.normal(size=50), np.float32(5.7))
    assert as_meant(doubles) is doubles


def test_a_sas_number_of_four_bytes(tmp_path):
    path = write(pd.DataFrame({"age": [5.7, 99.9, 41.3, 6.4] * 10}), tmp_path / "t.xpt")
    data = path.read_bytes()
    head, rows = data[:-320], data[-320:]
    length = head.index(b"age ") - 4
    short = b"".join(rows[i : i + 4] for i in range(0, 320, 8))
    path.write_bytes(head[:length] + struct.pack(">h", 4) + head[length + 2 :] + short)
    encoding = loaded(CLEAN, covariates="age").encoding
    assert load_patients(path, encoding).x[:4, 0].tolist() == [5.7, 99.9, 41.3, 6.4]


@pytest.mark.parametrize("written", ["5.70", "5,7"])
def test_a_decimal_matches_however_it_is_written(written):
    frame = CLEAN.assign(dose=np.resize([written, "2", "3"], 120))
    assert sum(len(s.y) for s in loaded(Data(frame, keep={"dose": 5.7})).studies) == 40
    found = loaded(Data(frame, missing={"dose": 5.7}), covariates="dose")
    assert sum(np.isnan(s.x).sum() for s in found.studies) == 40


def test_a_missing_code_that_never_matches_is_noted():
    assert noted(loaded(Data(CLEAN, missing={"age": 999})), "unused_missing_code", codes="'999'")


@pytest.mark.parametrize("kind", ["pandas", "polars", "parquet", "rds"])
@pytest.mark.parametrize("as_type", [str, int])
def test_numbered_categories_are_categories(kind, as_type, tmp_path):
    if as_type is int and kind in ("polars", "rds"):
        pytest.skip("Their categories are text.")
    plain = CLEAN.assign(grade=GRADES * 4)
    factor = plain.assign(grade=plain.grade.astype(as_type).astype("category"))
    table = write(factor, tmp_path / f"t.{kind}")
    found = loaded(table, plain, covariates="grade")
    assert_same(
        found, loaded(plain, covariates="grade", variables={"grade": {"levels": [4, 8, 12, 16]}})
    )
    assert found.target.x[:, 0].tolist() == (GRADES - 1).tolist()
    stops("also has '99'", tables=table, target=with_cell(plain, "grade", 99), covariates="grade")
    stops("declare variables.grade.levels", tables=table, covariates="grade", partial=True)
    assert loaded(Data(table, multiply={"grade": 1}), covariates="grade").encoding.terms == [
        "grade"
    ]


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    return lambda frame, **labels: write(frame, tmp_path / f"t.{request.param}", labels)


def test_codes_with_one_label_stay_apart(labelled):
    plain = CLEAN.assign(grade=GRADES)
    path = labelled(plain, grade={1: "none", 2: "..", 3: "..", 4: "extreme"})
    by_code = loaded(plain, covariates="grade", variables={"grade": {"levels": [1, 2, 3, 4]}})
    assert_same(loaded(path, plain, covariates="grade"), by_code)
    assert len(loaded(path, covariates="grade").encoding.terms) == 3
    recode = {"grade": {"a": 1, "b": 2, "c": 3, "d": 4}}
    found = loaded(Data(path, recode=recode), covariates="grade")
    np.testing.assert_array_equal(found.studies[0].x, by_code.studies[0].x)
    for value, rows in ((2, GRADES == 2), ("..", np.isin(GRADES, [2, 3]))):
        assert sum(len(s.y) for s in loaded(Data(path, keep={"grade": value})).studies) == sum(rows)


def test_a_label_that_is_another_values_code_wins(labelled):
    path = labelled(CLEAN.assign(grade=GRADES), grade={1: "0", 2: "1", 3: "2", 4: "3"})
    found = loaded(Data(path, keep={"grade": 1}))
    assert sum(len(s.y) for s in found.studies) == sum(GRADES == 2)


def test_a_recode_by_code_overrules_the_labels(labelled):
    path = labelled(CLEAN.assign(sex=(CLEAN.sex == "M") + 1), sex={1: "M", 2: "F"})
    assert_same(loaded(Data(path, recode={"sex": {"F": 1, "M": 2}})), loaded(CLEAN))


def test_a_scale_with_a_few_labels_is_numbers(labelled):
    plain = CLEAN.assign(outcome=np.resize(range(11), 120), age=CLEAN.age.round().clip(35, 65))
    labels = {"outcome": {0: "No pain", 2: "Slight", 10: "Worst"}, "age": {65: "65 and over"}}
    path, keys = labelled(plain, **labels), {"keep": {"age": {"min": 40}}}
    for variables in ({}, {"age": {"bands": [50, 65]}}):
        found = loaded(Data(path, **keys), plain, variables=variables)
        assert_same(found, loaded(Data(plain, **keys), variables=variables))


@pytest.mark.parametrize(("code", "label"), [(11, "Not done"), (99, "keine Angabe"), (-1, "k. A.")])
def test_a_labelled_code_for_no_answer_is_no_measurement(code, label, labelled):
    plain = CLEAN.assign(outcome=np.append(np.resize(range(11), 119), code))
    path = labelled(plain, outcome={0: "No pain", code: label})
    stops(f"'{label}' (1 row)", "under missing", tables=path)
    expected = loaded(Data(plain, missing={"outcome": code}))
    for either in (code, label):
        assert_same(loaded(Data(path, missing={"outcome": either})), expected)


def test_codes_that_all_have_labels_are_numbers_only_when_asked(labelled):
    plain = CLEAN.assign(outcome=GRADES, age=GRADES[::-1])
    named = {1: "none", 2: "mild", 3: "bad", 4: "dire"}
    path = labelled(plain, outcome=named, age=named)
    stops("If their codes are scores", tables=path)
    variables = {"outcome": {"min": 1, "max": 4}, "age": {"bands": [3]}}
    assert_same(loaded(path, variables=variables), loaded(plain, variables=variables))
    stops("not among its levels", tables=path, variables=variables | {"age": {"bands": [50]}})


def test_a_join_matches_labels_or_their_codes(labelled):
    path = labelled(CLEAN.assign(site=GRADES), site={1: "N", 2: "E", 3: "S", 4: "W"})
    expected = loaded(CLEAN.assign(beds=GRADES * 10), covariates="beds")
    for key in ([4, 3, 2, 1], ["W", "S", "E", "N"]):
        sites = pd.DataFrame({"site": key, "beds": [40, 30, 20, 10]})
        data = Data(path, join={"file": sites, "on": "site", "columns": "beds"})
        assert_same(loaded(data, covariates="beds"), expected)


@pytest.mark.parametrize("kind", ["pandas", "polars", "parquet"])
def test_64_bit_identifiers_with_a_gap_stay_whole(kind, tmp_path):
    ids = pd.array([None, *(2**60 + i for i in range(119))], dtype="Int64")
    found = loaded(write(CLEAN.assign(id=ids), tmp_path / f"t.{kind}"), id="id")
    assert str(found.studies[0].ids[1]) == str(2**60)


@pytest.mark.parametrize("kind", ["pandas", "polars", "parquet"])
def test_a_column_of_lists_matters_only_if_it_is_used(kind, tmp_path):
    table = write(CLEAN.assign(drugs=[[1, 2]] * 120), tmp_path / f"t.{kind}")
    assert_same(loaded(table), loaded(CLEAN))
    stops("one value in each cell", tables=table, covariates="drugs")


def test_odd_columns_from_r():
    found = loaded(
        FILES / "odd.RData", covariates=["age", "sex", "smoker", "town", "rank"], id="id"
    )
    (study,) = found.studies
    assert found.encoding.terms == ["age", "sex=Male", "smoker=y", "town=Zürich", "rank"]
    assert study.ids.tolist() == [str(2**60 + i) for i in range(6)]
    expected = [[41, 52, np.nan, -3, 35, 47], [1, 0, 0, 1, 1, 0], [1, 0, np.nan] * 2, [1, 0] * 3]
    np.testing.assert_array_equal(study.x.T, [*expected, [6, 5, 4, 3, 2, 1]])
    np.testing.assert_array_equal(study.y, [1, np.nan, 3, 100_000, 5, 6])
    for name in ("matrix", "list"):
        stops("one value in each cell", tables=FILES / "odd.RData", covariates=name)


def test_text_from_r_on_windows(tmp_path):
    frame = CLEAN.replace("A", "Łódź").astype(
        dict.fromkeys(["study", "arm", "sex"], "string[python]")
    )
    rdata.write_rds(path := tmp_path / "t.rds", frame, compression=None)
    marked = struct.pack(">ii", 0x8009, 7) + "Łódź".encode()
    native = struct.pack(">ii", 9, 4) + "Łódź".encode("cp1250")
    data = path.read_bytes()
    assert marked in data
    path.write_bytes(data.replace(marked, native).replace(b"\5UTF-8", b"\6CP1250", 1))
    assert_same(loaded(path), loaded(frame))


def test_an_rdata_file_with_two_data_frames_needs_one_named(tmp_path):
    text = dict.fromkeys(["study", "arm", "sex"], "string[python]")
    frames = {"interim": trials(seed=1).astype(text), "final": CLEAN.astype(text)}
    rdata.write_rda(path := tmp_path / "t.RData", frames)
    stops("data frames 'interim' and 'final'", tables=path)
    assert_same(loaded(Data(path, sheet="final")), loaded(CLEAN))


def test_a_small_file_that_expands_vastly_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 10**5)
    (path := tmp_path / "t.rds").write_bytes(gzip.compress(bytes(10**7)))
    stops("expands to more than", tables=path)
    path.write_bytes(gzip.compress(path.read_bytes()))
    stops("compressed twice", tables=path)
    stops("2,000,000,000 rows, over the limit", tables=FILES / "vast.rds")


def test_the_key_encoding(tmp_path):
    frame = CLEAN.replace({"F": "Zürich", "M": "Bern"})
    frame.to_csv(path := tmp_path / "mac.csv", encoding="mac_roman")
    assert noted(loaded(path), "assumed_encoding", encoding="cp1252")
    stops("'ZŸrich' where The target has 'Zürich'", "key encoding", tables=path, target=frame)
    stops("was read as cp1252", tables=path, variables={"sex": {"levels": ["Zürich", "Bern"]}})
    found = loaded(Data(path, encoding="mac_roman"), Target(path, encoding="macintosh"))
    assert_same(found, loaded(frame))
    assert found.notes == ()
    join = {"file": path, "encoding": "mac_roman", "on": "outcome", "columns": "sex"}
    unique = frame.drop_duplicates("outcome", keep=False)
    join["keep"] = {"outcome": unique.outcome.tolist()}
    assert_same(loaded(Data(unique.drop(columns="sex"), join=join)), loaded(unique))
    stops("not text in utf-8", tables=Data(path, encoding="utf-8"))
    stops("takes no encoding", tables=Data(frame, encoding="cp1252"))
    for name in ("klingon", "hex"):
        with pytest.raises(InputError, match="not a character set"):
            Data(path, encoding=name)


@pytest.mark.parametrize("kind", ["xpt", "dta"])
def test_text_that_is_not_utf8_in_sas_and_old_stata(kind, tmp_path):
    path, frame = tmp_path / f"t.{kind}", CLEAN.replace("F", "Z@rich")
    keys = {"column_labels": {"age": "Marker (@g/L)"}} | ({"version": 12} if kind == "dta" else {})
    (pyreadstat.write_xport if kind == "xpt" else pyreadstat.write_dta)(frame, str(path), **keys)
    data = path.read_bytes().replace(b"(@g", b"(\xb5g")
    expected = loaded(CLEAN.replace("F", "Zürich"))
    path.write_bytes(data.replace(b"Z@rich", b"Z\xfcrich"))
    assert_same(loaded(path), expected)
    assert noted(loaded(path), "assumed_encoding", encoding="cp1252")
    path.write_bytes(data.replace(b"Z@rich", b"Z\x9frich"))
    assert_same(loaded(Data(path, encoding="mac_roman")), expected)


@pytest.mark.parametrize("kind", ["csv", "xlsx", "dta", "sav", "xpt", "rds", "parquet", "polars"])
def test_a_table_with_only_a_header(kind, tmp_path):
    empty = pd.DataFrame(columns=CLEAN.columns, dtype=float)
    stops("has no rows of data", tables=write(empty, tmp_path / f"t.{kind}"))


def test_a_nul_in_a_name(tmp_path):
    for path in ("a\0.csv", "a\0/b.csv", "~a\0.csv"):
        stops("NUL", tables=path)
    stops("NUL", tables=CLEAN.rename(columns={"age": "a\0"}), covariates="a\0")
    for keys in ({"file": "a\0.csv"}, {"file": "a.csv", "rename": {"age": "a\0"}}):
        with pytest.raises(InputError, match="NUL"):
            data_from_plan(keys, tmp_path)
    stops("There is no file", tables="a" * 5000 + "/b.csv")
