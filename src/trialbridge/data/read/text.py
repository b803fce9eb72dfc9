"""Turning a file's bytes into text."""

from pathlib import Path

from charset_normalizer import from_bytes

from trialbridge.core import InputError

UTF8 = "utf_8"


def decoded(data: bytes, where: str, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the character set in which it was read."""
    if encoding is not None:
        try:
            return data.decode(encoding).removeprefix("\ufeff"), encoding
        except UnicodeError:
            raise InputError(
                f"{where} holds bytes that are not text in {encoding}. Give its character set with "
                "the key encoding."
            ) from None
    # Held to these encodings, it cannot garble a short file; any mess is a table's own business.
    readings = from_bytes(
        data, cp_isolation=[UTF8, "utf_16", "cp1252"], preemptive_behaviour=False, threshold=10
    )
    # They come best first, but bytes that are valid UTF-8 are never so by chance.
    best = min(readings, key=lambda one: UTF8 not in one.could_be_from_charset, default=None)
    if best is None or "\0" in (text := str(best)):
        raise InputError(
            f"{where} holds bytes that are not text in UTF-8, UTF-16 or cp1252, such as NUL. Save "
            "it again as UTF-8 or, for a table, give its character set with the key encoding."
        )
    return text, UTF8 if UTF8 in best.could_be_from_charset else best.encoding


def decode(path: Path) -> str:
    return decoded(path.read_bytes(), path.name)[0]
