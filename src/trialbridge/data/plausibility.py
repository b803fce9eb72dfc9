"""Whether a number's values can be true."""

import numpy as np

from trialbridge.core.arrays import Floats
from trialbridge.core.errors import InputError, count, listing
from trialbridge.data.options import Variable


def check_range(values: Floats, variable: Variable, subject: str) -> None:
    """Stop at values outside a declared `min` and `max`. `subject` opens the message."""
    for side, key, end, sign in (
        ("below", "min", variable.min, -1),
        ("above", "max", variable.max, 1),
    ):
        # A unit factor must not round a value on the boundary out of the range.
        if end is not None and (beyond := sign * (values - end) > abs(end) * 1e-12).any():
            raise InputError(
                f"{subject} has {_rows(values[beyond])}, {side} its {key} of {end:g}. Correct "
                "them, list them under missing, or widen the range."
            )


def _rows(values: Floats) -> str:
    shown = listing((f"{value:.10g}" for value in np.unique(values)), 4)
    return f"{shown} ({count(len(values), 'row')})"
