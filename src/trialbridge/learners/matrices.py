"""Solving and powers of symmetric matrices, which rounding may leave short of semi-definite."""

import numpy as np
import scipy

from trialbridge.core import FitError, Floats, Ints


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


def independent_columns(gram: Floats, tolerance: float = 1e-9) -> Ints:
    """The columns of Z that earlier ones do not determine, from ZᵀZ. Centre covariates first."""
    size = len(gram)
    root, failed = scipy.linalg.lapack.dpotrf(gram, lower=True)
    if not failed and (root.diagonal() ** 2 > tolerance * gram.diagonal()).all():
        return np.arange(size)
    factor = np.zeros((size, size))
    kept = []
    for j in range(size):
        column = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if column[0] > tolerance * gram[j, j] > 0:
            factor[j:, j] = column / np.sqrt(column[0])
            kept.append(j)
    return np.array(kept, dtype=int)


def solve(symmetric: Floats, right: Floats) -> Floats:
    """Solve a positive definite system, without the checks that dominate scipy's time here."""
    solution: Floats
    _, solution, failed = scipy.linalg.lapack.dposv(symmetric, right)
    if failed:
        raise FitError("its design matrix is singular")
    return solution


def inverse(symmetric: Floats) -> Floats:
    """Of a positive definite matrix."""
    root, failed = scipy.linalg.lapack.dpotrf(symmetric, lower=True)
    if failed:
        raise FitError("its design matrix is singular")
    lower = scipy.linalg.lapack.dpotri(root, lower=True)[0]
    return lower + np.tril(lower, -1).T
