"""The largest inputs that are accepted, all well above real use."""

from pathlib import Path

from trialbridge.core import InputError

FILE_BYTES = 2_000_000_000
EXPANDED_BYTES = 100_000_000
EXPANSION = 100
"""A compressed file may expand to `EXPANDED_BYTES`, or to this many times its size."""
ROWS = 10_000_000
ROWS_WITH_UNNAMED_ID = 200_000
"""In a larger table, identifiers are read only if the option `id` names them."""
STUDIES = 1_000
ARMS = 50
LEVELS = 100
TERMS = 300
COEFFICIENTS = 1_000
MATRIX_BYTES = 2_000_000_000
STUDY_VALUES = 100_000_000
CUT_TERMS = 2_000
"""These four are `develop`'s: see `prediction/size.py`."""
TRIAL_PATIENTS = 1_000_000
TRIAL_VALUES = 20_000_000
"""These two are `transport`'s, whose flexible models take about 6 GB at either."""
LABEL = 120
UNIT = 30
"""The most characters in a column's label, and in its unit."""
TITLE_ROWS = 50
"""How far down a sheet or text file its header may be."""


def check_limit(size: int, limit: int, subject: str, noun: str, way_out: str) -> None:
    if size > limit:
        raise InputError(f"{subject} {size:,} {noun}, over the limit of {limit:,}. {way_out}")


def most_expanded(path: Path) -> int:
    return min(max(EXPANDED_BYTES, EXPANSION * path.stat().st_size), FILE_BYTES)


def check_expansion(size: int, path: Path) -> None:
    if size > (most := most_expanded(path)):
        raise InputError(
            f"{path.name} expands to more than {most:,} bytes, the limit for a file of its size. "
            "Keep only the columns that the plan uses, or save it as CSV."
        )
