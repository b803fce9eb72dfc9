"""Array types, and what every layer asks of a column."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]


def two_valued(observed: Floats) -> bool:
    """Whether there are at most two distinct values."""
    if len(set(observed[:20].tolist())) > 2:
        return False
    return not len(observed) or bool(
        ((observed == observed.min()) | (observed == observed.max())).all()
    )


def fillable(values: Floats) -> Bools:
    """The gaps in those columns that have any value to fill them from."""
    missing = np.isnan(values)
    return missing & ~missing.all(axis=0)


def in_round_steps(values: Floats, most: float) -> Floats:
    """Rounded to a step of 1, 2 or 5 times a power of ten: the largest within `most`."""
    power = int(np.floor(np.log10(most)))
    step = 10.0**power * max(m for m in (1, 2, 5) if m == 1 or m * 10.0**power <= most)
    return np.array([round(float(v), -power) + 0.0 for v in np.round(values / step) * step])


def check_covariance(matrix: Floats, size: int, of: str, *, strict: bool = False) -> None:
    """Judged as a correlation matrix, so that units do not matter."""
    if not size and not matrix.size:
        return
    if matrix.shape != (size, size):
        raise ValueError(f"the covariance of {of} needs {size} rows of {size} values")
    if not strict and not matrix.any():
        return
    sds = np.sqrt(np.abs(np.diag(matrix)))
    sds[sds == 0] = 1
    correlation = matrix / np.outer(sds, sds)
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise ValueError(f"the covariance of {of} is not symmetric")
    try:
        np.linalg.cholesky(correlation + (-1e-14 if strict else 1e-5) * np.eye(size))
    except np.linalg.LinAlgError:
        raise ValueError(
            f"the covariance of {of} is not positive {'' if strict else 'semi-'}definite; "
            "write it with all its digits"
        ) from None


def moments(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Weighted means and covariance, with the weights' sum as divisor."""
    shares = weights / weights.sum()
    # Measured from one row, a constant column has a variance of exactly zero.
    shifted = x - x[0]
    means = shares @ shifted
    shifted -= means
    return means + x[0], (shifted.T * shares) @ shifted


def effective_size(weights: Floats) -> float:
    """How many equally weighted people would estimate a mean as precisely: (Σw)²/Σw².

    This is the effective sample size, or ESS (Kish, Survey Sampling, 1965, section 11.7).
    """
    return float(weights.sum() ** 2 / (weights @ weights))
