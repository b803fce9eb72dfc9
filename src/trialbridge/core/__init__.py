"""What every layer needs. The names that several modules use are gathered here."""

from trialbridge.core.arrays import Bools, Floats, Ints, check_covariance, two_valued
from trialbridge.core.errors import (
    FitError,
    InputError,
    checked_path,
    count,
    listing,
    series,
    suggest,
)
from trialbridge.core.frames import frame
from trialbridge.core.notes import Note, distinct, from_sentences, note
from trialbridge.core.parallel import parallel_map
from trialbridge.core.seeds import stream
from trialbridge.core.stored import Array, Record, Stored, read_stored
from trialbridge.core.text import (
    bullets,
    capital,
    decimals,
    exact,
    figure,
    interval_decimals,
    level_label,
    percent,
    printable,
    significant,
)

__all__ = [
    "Array", "Bools", "FitError", "Floats", "InputError", "Ints", "Note", "Record", "Stored",
    "bullets", "capital", "check_covariance", "checked_path", "count", "decimals", "distinct",
    "exact", "figure", "frame", "from_sentences", "interval_decimals", "level_label", "listing",
    "note", "parallel_map", "percent", "printable", "read_stored", "series", "significant",
    "stream", "suggest", "two_valued",
]  # fmt: skip
