"""Validated, immutable records, and the versioned JSON files that hold them."""

import json
import math
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import to_json

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import InputError, checked_path, suggest

DEEPEST = 20
# A product of three such numbers is still finite.
LARGEST = 1e100
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def _finite_array(value: Any) -> Floats:
    # One that cannot be changed need not be copied.
    fixed = isinstance(value, np.ndarray) and not value.flags.writeable
    try:
        array = np.array(value, dtype=float, copy=None if fixed else True)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("expected numbers, in rows of equal length") from None
    if not np.isfinite(array).all():
        raise ValueError("expected finite numbers")
    array.flags.writeable = False
    return array


Array = Annotated[
    Floats,
    PlainValidator(_finite_array),
    PlainSerializer(np.ndarray.tolist),
    WithJsonSchema({"type": "array"}),
]
"""A finite array of any shape, stored as nested lists."""


@cache
def _known_keys(kind: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in kind.model_fields.items()]


class Record(BaseModel):
    """Strictly typed and frozen. An unknown key is an error that offers the nearest known one."""

    model_config = ConfigDict(
        strict=True,
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _name_unknown_keys(cls, given: Any, validate: Any) -> Any:
        if isinstance(given, dict):
            known = _known_keys(cls)
            for key in given:
                if key not in known:
                    raise ValueError(f"'{key}' is not a known key. {suggest(str(key), known)}")
        return validate(given)

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        """Validate what a user gave; `where` opens each line of the `InputError`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(explain(error, where)) from None


def explain(error: ValidationError, where: str) -> str:
    lines = []
    for problem in error.errors():
        key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "missing":
            cause = "is required"
        lines.append(
            f"{where}: {key + ': ' if key else ''}{cause}{'' if cause[-1] == '?' else '.'}"
        )
    return "\n".join(dict.fromkeys(lines))


class Stored(Record):
    """A record that is a whole file: `{"kind": KIND, "format": FORMAT, ...its fields}`.

    Nested arrays and records use `list`, not `tuple`, as JSON does.
    """

    KIND: ClassVar[str]
    FORMAT: ClassVar[int] = 1
    MIGRATIONS: ClassVar[dict[int, Callable[[dict[str, Any]], dict[str, Any]]]] = {}
    """By format, what takes its fields to the next. One that only gained fields needs none."""

    def to_json(self) -> str:
        fields = self.model_dump(mode="json", exclude_none=True)
        return readable_json({"kind": self.KIND, "format": self.FORMAT, **fields}) + "\n"


S = TypeVar("S", bound=Stored)


def read_stored(path: str | os.PathLike[str], *kinds: type[S]) -> S:
    """Open a file as whichever of `kinds` it says that it is."""
    name = checked_path(path).name
    try:
        fields = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not a JSON file: {error}.") from None
    said = fields.pop("kind", None) if isinstance(fields, dict) else None
    kind = next((kind for kind in kinds if said == kind.KIND), None)
    if kind is None:
        wanted = " or ".join(f"'{kind.KIND}'" for kind in kinds)
        raise InputError(f"{name} is of kind {said!r}, but a file of kind {wanted} is needed here.")
    version = fields.pop("format", None)
    check_format(version, kind.FORMAT, name)
    check_contents(fields, name)
    try:
        for step in range(version, kind.FORMAT):
            fields = kind.MIGRATIONS.get(step, dict)(fields)
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # A migration meets the fields before any check has.
        raise InputError(f"{name} is damaged: its parts do not fit together.") from error
    stored = kind.parse(fields, name)
    try:
        for note in getattr(stored, "notes", ()):
            str(note)
    except Exception as error:  # Any value can reach any filter of the note's wording.
        raise InputError(f"{name} is damaged: one of its notes cannot be read.") from error
    return stored


def check_contents(
    value: Any, name: str, largest: float = LARGEST, keys: tuple[str, ...] = ()
) -> None:
    """Refuse what TOML and JSON allow, but no plan or stored file can mean."""
    if len(keys) > DEEPEST:
        raise InputError(f"{name} is nested more than {DEEPEST} deep, under '{keys[0]}'.")
    problem = ""
    if isinstance(value, dict):
        for key, part in value.items():
            check_contents(key, name, largest, keys)
            check_contents(part, name, largest, (*keys, key))
    elif isinstance(value, list):
        for position, part in enumerate(value, 1):
            if type(part) is not float or abs(part) > largest:  # Spares a call for each cell.
                check_contents(part, name, largest, (*keys, str(position)))
    elif isinstance(value, str) and _NOT_TEXT.search(value):
        problem = f"{value!r} holds a NUL, or half of a character"
    elif isinstance(value, int | float) and abs(value) > largest:
        problem = "this number is too large"
    if problem:
        raise InputError(f"{name}: {'.'.join(keys) + ': ' if keys else ''}{problem}.")


def check_format(version: object, newest: int, name: str) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{name} must state its format, as the whole number {newest}.")
    if version > newest:
        raise InputError(
            f"{name} has format {version}, newer than this trialbridge reads ({newest}). "
            "Upgrade trialbridge."
        )


def readable_json(value: Any, indent: str = "") -> str:
    """JSON that a data custodian can read: whatever holds no further nesting takes one line."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    kinds = set(map(type, parts))
    if isinstance(value, list) and kinds == {float} and math.isfinite(sum(value)):
        return to_json(value).decode().replace(",", ", ")  # The same numbers, ten times as fast.
    if not any(issubclass(kind, dict | list) for kind in kinds):
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner = indent + "  "
    lines = [readable_json(part, inner) for part in parts]
    if isinstance(value, dict):
        lines = [f"{readable_json(key)}: {line}" for key, line in zip(value, lines, strict=True)]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{closing}"


# Files of format 1 hold these among their settings, though no number in a summary depends on them.
_ONLY_FOR_REPORTS = ("better", "level")


def check_settings(theirs: dict[str, Any], ours: dict[str, Any], name: str) -> None:
    """Refuse a file that was made for another analysis."""
    if isinstance(forms := theirs.get("variables"), dict):  # Format 1 lists empty ones too.
        theirs = theirs | {"variables": {name: form for name, form in forms.items() if form}}
    differences = [
        f"{key} is {json.dumps(theirs.get(key))} there and {json.dumps(ours.get(key))} in this plan"
        for key in dict.fromkeys([*ours, *theirs])
        if theirs.get(key) != ours.get(key) and key not in _ONLY_FOR_REPORTS
    ]
    if differences:
        raise InputError(
            f"{name} was made under other analysis settings: {'; '.join(differences)}. "
            "Every site must use the same ones."
        )
