"""Powers of symmetric matrices, which rounding may have left just short of semi-definite."""

import numpy as np

from trialbridge.core import Floats


def matrix_power(symmetric: Floats, power: float, floor: float = 0.0) -> Floats:
    """Of one matrix or a stack of them, with eigenvalues raised to `floor`."""
    values, vectors = np.linalg.eigh(symmetric)
    return vectors * np.maximum(values, floor)[..., None, :] ** power @ vectors.swapaxes(-1, -2)


def pseudo_power(
    symmetric: Floats, power: float, *, atol: float = 0.0, rtol: float = 0.0
) -> Floats:
    """Zero in the directions whose eigenvalues are negligible, as a pseudo-inverse is."""
    values, vectors = np.linalg.eigh(symmetric)
    kept = values > atol + rtol * values.max(initial=0)
    return vectors[:, kept] * values[kept] ** power @ vectors[:, kept].T
