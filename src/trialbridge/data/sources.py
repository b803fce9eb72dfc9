"""Where a table is and how to harmonise it: `[[data]]`, `[[published]]` and `[target]`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from trialbridge.core import InputError, Record, checked_path, listing
from trialbridge.data.labels import Cells, Label, Labels, Name, Number, Whole, as_list, fold, label


class Condition(Record):
    """Which rows a filter matches: a list of values, or a range that includes its ends."""

    values: Cells | None = None
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.values is None) == (self.min is None and self.max is None):
            raise ValueError("give a list of values, or a range with min, max or both")
        return self

    def __str__(self) -> str:
        if self.values is not None:
            return " or ".join(f"'{value}'" if value else "empty" for value in self.values)
        ends = (("at least", self.min), ("at most", self.max))
        return " and ".join(f"{words} {label(end)}" for words, end in ends if end is not None)


def _as_condition(given: Any) -> Any:
    return given if isinstance(given, dict | Condition) else {"values": as_list(given)}


Filter = dict[Name, Annotated[Condition, BeforeValidator(_as_condition)]]


class FileKeys(Record):
    """What any table may declare, a joined one included."""

    sheet: Label | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Name | None = None
    keep: Filter = {}
    drop: Filter = {}

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, UnicodeError):
            raise ValueError(
                f"'{name}' is not a character set, as are 'cp1250', 'mac_roman' and 'shift_jis'"
            ) from None
        return name


class OtherRow(Record):
    """A joined column that comes from another row, such as an earlier visit's."""

    column: Name
    keep: Filter = Field(min_length=1)
    """Each of these replaces the join's own filter on its column."""


def _as_source(given: Any) -> str | OtherRow:
    if isinstance(given, dict | OtherRow):
        return OtherRow.model_validate(given)
    if not isinstance(given, str) or not given.strip():
        raise ValueError("give a column's name, or a table with column and keep")
    return given


class Join(FileKeys):
    """Columns from another table, which its filters bring to one row for each subject."""

    file: Any = Field(repr=False)
    on: Annotated[list[Name], Field(min_length=1), BeforeValidator(as_list)]
    columns: dict[Name, Annotated[str | OtherRow, PlainValidator(_as_source)]] = Field(min_length=1)
    """The analysis' name = the joined table's name."""

    @field_validator("columns", mode="before")
    @classmethod
    def _same_names(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {str(name): name for name in as_list(given)}

    def by_row(self) -> list[tuple[FileKeys, dict[str, str]]]:
        """The filters of each row that it takes, with that row's columns."""
        plain = {new: old for new, old in self.columns.items() if isinstance(old, str)}
        rows: list[tuple[FileKeys, dict[str, str]]] = [(self, plain)] if plain else []
        for new, old in self.columns.items():
            if isinstance(old, OtherRow):
                replaced = set(map(fold, old.keep))
                keep = {name: one for name, one in self.keep.items() if fold(name) not in replaced}
                rows.append((self.model_copy(update={"keep": keep | old.keep}), {new: old.column}))
        return rows


class ColumnKeys(FileKeys):
    rename: dict[Name, Name] = {}
    """The analysis' name = the table's name."""
    missing: dict[Name, Labels] = {}
    recode: dict[Name, dict[Label, Cells]] = {}
    multiply: dict[Name, Number] = {}

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        for column, recode in self.recode.items():
            olds = [old for olds in recode.values() for old in set(olds)]
            if twice := sorted({old for old in olds if olds.count(old) > 1}):
                raise ValueError(f"recode.{column} gives {listing(twice)} two new values")
        if 0 in self.multiply.values():
            raise ValueError("multiply cannot be 0")
        return self


class TableKeys(ColumnKeys):
    join: Annotated[list[Join], BeforeValidator(as_list)] = []

    @model_validator(mode="after")
    def _defined_once(self) -> Self:
        made = [*self.rename, *(name for join in self.join for name in join.columns)]
        if twice := sorted({name for name in made if made.count(name) > 1}):
            raise ValueError(f"rename and join define {listing(twice)} twice")
        return self


class DataKeys(TableKeys):
    study: Label | None = None
    """The name of the one study in this table, which then needs no study column."""
    change_from: Name | None = None
    """The baseline column to subtract from the outcome."""
    cluster: Name | None = None
    """The column of the units that were randomised, such as schools, if they are not patients."""


class PublishedKeys(ColumnKeys):
    """Here `multiply` names a covariate or the outcome, and acts on all its columns."""

    study: Label | None = None
    """The name of the one study in this table."""


class StudyKeys(Record):
    study: Label


class TargetKeys(TableKeys):
    weight: Name | None = None
    strata: Name | None = None
    cluster: Name | None = None
    subgroup: Filter = {}


def _as_statistics(given: Any) -> Any:
    return given if isinstance(given, dict) else {"mean": given}


class BaselineKeys(Record):
    n: Whole = Field(ge=2)
    summary: dict[Name, Annotated[dict[Label, Number], BeforeValidator(_as_statistics)]]
    """By covariate: `mean` and `sd`, or each level's share."""


class Data:
    """A table of patients (a frame or a path), with the keys of a plan's `[[data]]`."""

    def __init__(self, table: Any, **keys: Any) -> None:
        self.table = table
        self.keys = DataKeys.parse(keys, name_of(table, "Data"))

    def __repr__(self) -> str:
        return _shown("Data", self.table, self.keys)


class Published:
    """Trials known only from print: a table with a row an arm, and the keys of `[[published]]`.

    Its columns are `study`, `arm` and `n`; then `events`, or `mean` and `sd`, or `events` and
    `exposure`, or a column for each level, as `outcome=mild`, or `estimate`, `se` and `scale`; then
    covariates, as `age_mean` and `age_sd`, `male` or `sex=M`.

    For a time to an event, `curves` (a frame, a path or a `Data`) holds the rows that were
    reconstructed from Kaplan-Meier figures: study, arm, time and status. They replace the results.
    """

    def __init__(self, table: Any, curves: Any = None, **keys: Any) -> None:
        self.table, self.curves = table, curves
        self.keys = PublishedKeys.parse(keys, name_of(table, "Published"))

    def __repr__(self) -> str:
        return _shown("Published", self.table, self.keys)

    @property
    def files(self) -> list[Any]:
        """Its table, and then those that its curves come from."""
        if isinstance(self.curves, Data):
            return [self.table, self.curves.table, *(join.file for join in self.curves.keys.join)]
        return [self.table] if self.curves is None else [self.table, self.curves]


class Target:
    """The target population (a frame or a path), with the keys of a plan's `[target]`.

    `weight`, `strata` and `cluster` name the columns of a survey's design. `subgroup` picks rows,
    as in `{"sex": "F", "age": {"min": 65}}`, and keeps that design.
    """

    keys: TargetKeys | BaselineKeys | StudyKeys

    def __init__(
        self,
        table: Any,
        *,
        weight: str | None = None,
        strata: str | None = None,
        cluster: str | None = None,
        subgroup: Mapping[str, Any] | None = None,
        **keys: Any,
    ) -> None:
        keys |= {"weight": weight, "strata": strata, "cluster": cluster}
        keys["subgroup"] = {} if subgroup is None else subgroup
        self.table = table
        self.keys = TargetKeys.parse(keys, name_of(table, "Target"))

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any], *, n: int) -> Self:
        """A published baseline table: `{"age": {"mean": 41, "sd": 11}, "sex": {"F": 0.26}}`."""
        return cls._without_table(
            BaselineKeys.parse({"summary": summary, "n": n}, "The baseline table")
        )

    @classmethod
    def from_study(cls, study: str) -> Self:
        """The patients of one of the studies, published or with rows, over all its arms."""
        return cls._without_table(StudyKeys.parse({"study": study}, "Target.from_study"))

    @classmethod
    def _without_table(cls, keys: BaselineKeys | StudyKeys) -> Self:
        target = cls(None)
        target.keys = keys
        return target

    def __repr__(self) -> str:
        return _shown("Target", self.table, self.keys)


def file_path(given: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(checked_path(given)))


def as_tables(given: Any) -> list[Any]:
    """One table stands for a list of one."""
    return list(given) if isinstance(given, list | tuple) else [given]


def is_json(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) and Path(given).suffix.lower() == ".json"


def name_of(table: Any, otherwise: str) -> str:
    """A file's name, without its folders."""
    return Path(table).name if isinstance(table, str | os.PathLike) else otherwise


def _shown(kind: str, table: Any, keys: Record) -> str:
    given = [f"{key}={value!r}" for key, value in keys if value not in (None, {}, [])]
    return f"{kind}({', '.join([name_of(table, '...'), *given])})"


def data_from_plan(entry: dict[str, Any], folder: Path, where: str = "[[data]]") -> Data:
    data = Data(_file(entry, folder, where))
    data.keys = DataKeys.parse(_other_keys(entry, folder), f"{where} for {data.table.name}")
    return data


def published_from_plan(entry: dict[str, Any], folder: Path) -> Published:
    published = Published(_file(entry, folder, "[[published]]"))
    keys = {key: value for key, value in entry.items() if key != "file"}
    if isinstance(curves := keys.pop("curves", None), str):
        published.curves = _file({"file": curves}, folder, "curves")
    elif curves is not None:
        published.curves = data_from_plan(curves, folder, "[published.curves]")
    published.keys = PublishedKeys.parse(keys, f"[[published]] for {published.table.name}")
    return published


def target_from_plan(entry: dict[str, Any], folder: Path) -> Target:
    if isinstance(entry, dict) and "file" not in entry and entry.keys() & {"summary", "n"}:
        return Target._without_table(BaselineKeys.parse(entry, "[target]"))
    if isinstance(entry, dict) and "study" in entry:
        if others := sorted(entry.keys() - {"study"}):
            raise InputError(f"[target] names a study, so it takes no {listing(others)}.")
        return Target._without_table(StudyKeys.parse(entry, "[target]"))
    target = Target(_file(entry, folder, "[target]"))
    target.keys = TargetKeys.parse(_other_keys(entry, folder), "[target]")
    return target


def _file(entry: Any, folder: Path, where: str) -> Path:
    file = entry.get("file") if isinstance(entry, dict) else None
    if not isinstance(file, str):
        has = f" It has {listing(entry)}." if isinstance(entry, dict) and entry else ""
        raise InputError(f'{where} needs a file, as in file = "trial.csv".{has}')
    # A plan written on Windows must also work at a site that runs Linux.
    return folder / file_path(file.replace("\\", "/"))


def _other_keys(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    keys = {key: value for key, value in entry.items() if key != "file"}
    if "join" in keys:
        files = [(_file(join, folder, "A join"), join) for join in as_list(keys["join"])]
        keys["join"] = [join | {"file": file} for file, join in files]
    return keys
