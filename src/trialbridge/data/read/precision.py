"""Numbers that were stored with few bits, as their writer meant them: 5.7, not 5.69999981."""

import numpy as np

from trialbridge.core.arrays import Floats

SINGLE_BITS = 25
"""Single precision keeps 24 bits and rounds, so it errs by at most one unit of the 25th."""


def shortened(values: Floats, bits: int) -> Floats:
    """Each value as a short decimal that is within one unit of its last bit, if there is one."""
    short, fewest = values.copy(), int((bits - 2) * np.log10(2))
    rows = np.flatnonzero((values != np.rint(values)) & (np.abs(values) > 1e-12))
    for digits in (fewest, fewest + 1):
        stored = values[rows]
        places = digits - 1 - np.floor(np.log10(np.abs(stored))).astype(int)
        scale = (10.0 ** np.arange(32)).take(places, mode="clip")
        decimal = np.rint(stored * scale) / scale
        near = np.abs(decimal - stored) <= np.ldexp(1.0, np.frexp(stored)[1] - bits)
        short[rows[near]] = decimal[near]
        rows = rows[~near]
    return short


def _are_single(values: Floats) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):  # A workbook keeps 15 digits of them.
        return not (np.abs(values.astype(np.float32) - values) > 1e-14 * np.abs(values)).any()


def as_meant(values: Floats, *, single: bool = False) -> Floats:
    """Shortened if all are in single precision, which they stay when a program widens them."""
    sample = values[:: len(values) // 100 + 1]
    if not single and not (_are_single(sample) and _are_single(values)):
        return values
    # A column usually has a fixed number of decimal places, which is far quicker to restore.
    for places in range(7):
        if not _differ(sample.round(places), sample) and not _differ(
            short := values.round(places), values
        ):
            return short
    return shortened(values, SINGLE_BITS)


def _differ(decimals: Floats, singles: Floats) -> bool:
    first, second = decimals.astype(np.float32), singles.astype(np.float32)
    return bool(((first < second) | (first > second)).any())


def margin(end: float) -> float:
    """How far a value may miss a number in the plan, and still be that number.

    A unit factor rounds. So does single precision once it is exported as text, as 5.6999998, but
    it holds whole numbers exactly.
    """
    return abs(end) * (2.0**-23 if end % 1 and abs(end) < 1e5 else 1e-12)
