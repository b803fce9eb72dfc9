"""Files as they are really saved give the clean result, or a message that names the cause."""

import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_cases import assert_same, loaded, stops, trials, with_cell
from notes import noted

from trialbridge.data import limits
from trialbridge.data.sources import Data

FILES = Path(__file__).parent / "files"
CLEAN = trials(studies=("007", "Zürich"))
CLEAN.loc[[2, 7], "outcome"] = np.nan
CLEAN.loc[4, "outcome"] = 0.0


def csv(frame=CLEAN, **keys):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | keys)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "trial.csv").write_bytes(text.encode(encoding))
        return tmp_path / "trial.csv"

    return save


FORMS = {
    "semicolons": csv(sep=";"),
    "tabs": csv(sep="\t"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "crlf": csv(lineterminator="\r\n"),
    "cr": csv(lineterminator="\r"),
    "all quoted": csv(quoting=1),
    "no last newline": csv().rstrip(),
    "blank rows": csv().replace("\n", "\n\n", 5) + "\n \n",
    "rows of separators": csv().replace("\n", "\n,,,,\n", 3) + ",,,,\n",
    "title rows": 'Trial "A, by age\n\nExported;today\n' + csv(),
    "spaces": csv().replace(",", " , "),
    "trailing separators": csv().replace("\n", ",\n").replace("sex,", "sex"),
    "row names": csv(index=True),
    "upper-case header": csv(CLEAN.rename(columns=str.upper)),
    "a note over two lines": csv(CLEAN.assign(note="a,\nb")),
    "NA": csv(na_rep="NA"),
    "a dot": csv(na_rep="."),
    "SAS special missing": csv(na_rep=".A"),
    "typeset minus": csv().replace("-", "−"),
    "decomposed accents": csv().replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_of_csv_reads_as_the_clean_frame(form, saved):
    assert_same(loaded(saved(FORMS[form])), loaded(CLEAN))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding, saved):
    assert_same(loaded(saved(csv(quoting=1), encoding)), loaded(CLEAN))


@pytest.mark.parametrize("name", ["≥5 µg/m²", "[b]\x1b薬", "é"])
def test_valid_utf8_is_never_taken_for_another_encoding(name, saved):
    assert loaded(saved(csv(CLEAN.head(8).assign(study=name)))).studies[0].name == name


def test_spellings_of_a_label_are_one_label():
    messy = CLEAN.copy()
    messy.loc[[0, 2, 1, 3], "arm"] = ["Placebo", "PLACEBO ", "Active", "active."]
    messy.loc[5, "sex"] = messy.sex[5].lower()
    assert_same(loaded(messy), loaded(CLEAN))
    assert_same(loaded(messy[::-1]), loaded(CLEAN[::-1]))
    assert noted(loaded(messy), "merged_spellings", levels=["active", "placebo"])
    assert loaded(messy, control="PlaceBo").studies[0].arms[0] == "PlaceBo"


def test_none_na_and_leading_zeros_stay_text(saved):
    frame = CLEAN.replace({"active": "None", "F": "NA"}).assign(id=[f"{i:03}" for i in range(60)])
    found = loaded(saved(csv(frame)), id="id")
    assert (found.studies[0].name, found.studies[0].arms) == ("007", ("placebo", "None"))
    assert found.studies[0].ids[1] == "001"
    assert found.encoding.terms == ["age", "sex=NA"]
    assert noted(found, "kept_as_category", levels=["NA"])


def test_labels_that_all_look_like_numbers_stay_as_written(saved):
    found = loaded(saved(csv(trials(studies=("007", "1.1", "1.10")))))
    assert [study.name for study in found.studies] == ["007", "1.1", "1.10"]


def test_a_region_that_is_na_throughout_one_file(saved):
    one = CLEAN[CLEAN.study == "007"].assign(sex="NA")
    found = loaded([saved(csv(one)), CLEAN[CLEAN.study != "007"].assign(sex="EU")])
    assert (found.studies[0].x[:, 1] == 1).all()


@pytest.mark.parametrize("row", [3, 150])
@pytest.mark.parametrize("cell", ["<5", "90+", "#DIV/0!", "1,234", "71 kg"])
def test_a_word_among_numbers_stops(cell, row, saved):
    path = saved(csv(with_cell(trials(200), "age", cell, row)))
    stops("trial.csv", "'age'", f"'{cell}'", "1 row", tables=path)


@pytest.mark.parametrize("row", [3, 150])
def test_an_infinity_stops(row, saved):
    frame = with_cell(trials(200), "outcome", np.inf, row)
    for table in (frame, frame.astype({"outcome": float}), saved(csv(frame))):
        stops("'outcome'", "inf", "1 row", tables=table)


def test_a_column_of_measurements_never_becomes_categories():
    stops(
        "not numbers", "variables.age.levels", tables=CLEAN.assign(age=CLEAN.age.map("{} y".format))
    )


@pytest.mark.parametrize(("separator", "mark", "other"), [(",", ",", "."), (";", ".", ",")])
def test_an_ambiguous_number_needs_the_decimal_mark(separator, mark, other, saved):
    ages = [f"1{mark}{i + 200}" for i in range(60)]
    path = saved(csv(CLEAN.assign(age=ages, outcome=range(60)), sep=separator))
    stops("could group thousands", "60 rows", "decimal =", tables=path)
    assert loaded(Data(path, decimal=mark)).studies[0].x[0, 0] == 1.2
    assert loaded(Data(path, decimal=other)).studies[0].x[0, 0] == 1200


def test_grouped_thousands_read_where_a_value_proves_the_mark(saved):
    path = saved(csv(CLEAN.assign(age=[f"{1000.5 + i:,}" for i in range(60)])))
    assert loaded(path).studies[0].x[1, 0] == 1001.5


def test_mixed_decimal_marks_stop(saved):
    stops("mixes decimal points", "'4,5'", tables=saved(csv(with_cell(CLEAN, "age", "4,5"))))


@pytest.mark.parametrize(
    "last", ["007,active,1,5,40,F\n", "007,active,1.", "Source: the sponsor\n"]
)
def test_a_row_out_of_line_stops(last, saved):
    stops("out of line", "row 62", tables=saved(csv() + last))


def test_a_row_of_totals_stops(saved):
    target = saved(csv(CLEAN[["study", "age"]]) + "Total,3000\n")
    stops("'Total'", tables=CLEAN, target=target, covariates=["age"])


def test_awkward_names_and_labels_are_kept(saved):
    names = {"age": "age (years)", "sex": "1st visit"}
    frame = CLEAN.rename(columns=names).replace({"M": "[x] $/<b>", "F": "=SUM(A1)"})
    found = loaded(saved(csv(frame)), covariates=list(names.values()))
    assert found.encoding.terms == ["age (years)", "1st visit=[x] $/<b>"]


def test_misspellings_get_the_nearest_name(saved):
    path = saved(csv())
    stops("no column 'agee'", "Did you mean 'age'?", tables=path, covariates=["agee", "sex"])
    stops("Did you mean 'placebo'?", tables=path, control="placbo")
    stops("Did you mean 'trial.csv'?", tables=path.with_name("trail.csv"))


def test_a_column_named_twice_stops(saved):
    stops("2 columns named 'age'", tables=saved(csv(pd.concat([CLEAN, CLEAN.age], axis=1))))


@pytest.mark.parametrize(
    "suffix", ["csv", "xlsx", "sas7bdat", "xpt", "dta", "sav", "rds", "parquet", "docx"]
)
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\0\0\x81\xff" * 20])
def test_a_damaged_file_is_named(suffix, content, tmp_path):
    (tmp_path / f"bad.{suffix}").write_bytes(content)
    stops(f"bad.{suffix}", tables=tmp_path / f"bad.{suffix}")


def test_limits(saved, monkeypatch):
    path = saved(csv())
    for limit, noun in {
        "ROWS": "rows",
        "FILE_BYTES": "bytes",
        "STUDIES": "studies",
        "ARMS": "arms",
    }.items():
        with monkeypatch.context() as patch:
            patch.setattr(limits, limit, 1)
            stops(f"{noun}, over the limit of 1", tables=path)
    many = {name: {"levels": [f"l{i}" for i in range(100)]} for name in "abcd"}
    stops("396 terms, over the limit", tables=path, covariates=list(many), variables=many)


def test_inputs_are_hashed_by_name(saved):
    path = saved(csv())
    assert loaded(path).inputs == {"trial.csv": hashlib.sha256(path.read_bytes()).hexdigest()}


def test_excel_with_a_title_and_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "trial.xlsx") as book:
        pd.DataFrame({"Read me": ["age is in years"]}).to_excel(book, sheet_name="Notes")
        CLEAN.to_excel(book, sheet_name="Data", startrow=3, startcol=1, index=False, na_rep="NA")
    assert_same(loaded(path), loaded(CLEAN))
    stops("Did you mean 'Data'?", tables=Data(path, sheet="Dta"))


def test_excel_with_two_sheets_of_data_needs_one_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "trial.xlsx") as book:
        trials(seed=1).to_excel(book, sheet_name="Interim")
        CLEAN.to_excel(book, sheet_name="Final")
    stops("'Interim' and 'Final'", "sheet", tables=path)
    assert_same(loaded(Data(path, sheet="final")), loaded(CLEAN))


def test_an_excel_error_is_not_a_missing_value(tmp_path):
    with_cell(CLEAN, "age", "#DIV/0!").to_excel(tmp_path / "trial.xlsx")
    stops("#DIV/0!", tables=tmp_path / "trial.xlsx")


def test_excel_numbers_keep_their_value_beside_text_with_decimal_commas(tmp_path):
    frame = with_cell(CLEAN.assign(age=1.234), "age", "2,5", row=1)
    frame.to_excel(tmp_path / "trial.xlsx")
    found = loaded(Data(tmp_path / "trial.xlsx", decimal=","))
    assert found.studies[0].x[:2, 0].tolist() == [1.234, 2.5]


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_become_labels_and_declared_codes_missing(suffix, tmp_path):
    import pyreadstat

    coded = CLEAN.assign(arm=(CLEAN.arm == "active") + 1, sex=(CLEAN.sex == "M") * 1)
    labels = {"arm": {1: "placebo", 2: "active"}, "sex": {0: "F", 1: "M"}}
    path = str(tmp_path / f"trial.{suffix}")
    if suffix == "sav":
        labels["outcome"] = {999: "not seen"}
        coded, keys = coded.fillna(999), {"missing_ranges": {"outcome": [999]}}
    else:
        coded["outcome"] = coded.outcome.astype(object).where(coded.outcome.notna(), "a")
        keys = {"missing_user_values": {"outcome": ["a"]}}
    getattr(pyreadstat, f"write_{suffix}")(coded, path, variable_value_labels=labels, **keys)
    assert_same(loaded(path), loaded(CLEAN))
    by_code = Data(path, recode={"arm": {"placebo": 1, "active": 2}})
    assert_same(loaded(by_code), loaded(CLEAN))


@pytest.mark.parametrize(
    "name", ["plain.rds", "factors.rds", "labelled.rds", "trial.sas7bdat", "trial.xpt"]
)
def test_files_written_by_r_read_as_their_csv(name):
    covariates = ["age", "smoker", "region"]
    found = loaded(FILES / name, covariates=covariates)
    assert_same(found, loaded(FILES / "trial.csv", covariates=covariates))
    assert found.encoding.terms == ["age", "smoker", "region=NA", "region=Zürich"]
    assert found.studies[0].y[0] == 0


def test_an_rds_must_hold_a_data_frame():
    stops("one data frame", tables=FILES / "vector.rds")


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    CLEAN.astype({"arm": "category"}).to_parquet(tmp_path / "trial.parquet")
    assert_same(loaded(tmp_path / "trial.parquet"), loaded(CLEAN))


def test_polars_and_other_kinds_of_pandas_frame():
    import polars as pl

    frame = with_cell(CLEAN, "sex", None)
    polars = pl.DataFrame(frame.to_dict("list")).with_columns(pl.col("arm").cast(pl.Categorical))
    categories = frame.astype({"sex": pd.CategoricalDtype(["M", "unused", "F"])})
    for table in (
        polars,
        polars.lazy(),
        frame.convert_dtypes(),
        frame.set_index("study"),
        categories,
    ):
        assert_same(loaded(table), loaded(frame))
    stops("must be a pandas or polars frame", tables={"age": [1]})


def test_libraries_are_imported_only_on_use():
    program = """
import sys
import trialbridge.data.description.records, trialbridge.data.disclosure
import trialbridge.data.impute.chained_equations
assert not {"pandas", "numba"} & set(sys.modules)
import trialbridge.data.load
assert not {"pyreadstat", "rdata", "python_calamine", "polars", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
