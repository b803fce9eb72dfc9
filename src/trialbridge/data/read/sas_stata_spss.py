"""SAS, Stata and SPSS files. pyreadstat gives NaN for the missing codes that a file declares."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyreadstat

from trialbridge.data.labels import label
from trialbridge.data.read.captions import from_caption
from trialbridge.data.read.columns import Column, column_from, shortened, with_value_labels
from trialbridge.data.read.tables import InputTable, Request, build_table
from trialbridge.data.wording import Wording

FUNCTIONS = {
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
    ".dta": pyreadstat.read_dta,
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
}
# Read in this character set, each byte is one character, so text that is not used cannot fail.
BYTES = "ISO-8859-1"


def read_file(path: Path, request: Request) -> InputTable:
    suffix = path.suffix.lower()
    reader = partial(FUNCTIONS[suffix], str(path))
    as_bytes = request.encoding is not None or not _states_its_encoding(path)

    def texts(values: Iterable[Any], request: Request = request) -> list[Any]:
        if not as_bytes:
            return list(values)
        return request.decode_each([v.encode(BYTES) if isinstance(v, str) else v for v in values])

    about = reader(metadataonly=True, encoding=BYTES)[1]
    if not as_bytes and not all(name.isascii() for name in about.column_names):
        about = reader(metadataonly=True)[1]
    request.check_rows(about.number_rows or 0)
    names, header = about.column_names, [label(name) for name in texts(about.column_names)]
    request = request.for_rows(about.number_rows or 0)
    used = [names[i] for i in request.used(header)] or names[:1]
    frame, about = reader(usecols=used, encoding=BYTES if as_bytes else None)

    def column(position: int, as_labels: bool) -> Column:
        name = names[position]
        values, width = frame[name], about.variable_storage_width[name]
        if values.dtype.kind == "f" and suffix in (".sas7bdat", ".xpt") and 0 < width < 8:
            values = shortened(values.to_numpy(), 8 * width - 11)  # SAS cuts off the last bytes.
        elif as_bytes and about.readstat_variable_types[name] == "string":
            codes, distinct = pd.factorize(values)
            values = pd.Categorical.from_codes(codes, texts(distinct))
        typed = not isinstance(values, pd.Categorical)
        read = column_from(values, request.notation, as_labels=as_labels, typed=typed)
        labels = about.variable_value_labels.get(name, {})
        return with_value_labels(read, zip(texts(labels), texts(labels.values()), strict=True))

    def caption(position: int, request: Request) -> Wording:
        return from_caption(*texts([about.column_names_to_labels.get(names[position])], request))

    return build_table(request, header, range(len(frame)), column, caption=caption)


def _states_its_encoding(path: Path) -> bool:
    """SAS transport files have no place for it, and Stata's are UTF-8 only from release 118."""
    if path.suffix.lower() != ".dta":
        return path.suffix.lower() != ".xpt"
    with path.open("rb") as file:
        start = file.read(31)
    return start.startswith(b"<stata_dta>") and not start.endswith(b"117")
