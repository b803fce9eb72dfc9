"""Nodes at which to integrate over a few standard deviations with half-normal priors.

The posterior may lie against zero, far out in the prior's tail, or in a narrow peak. So each
standard deviation's conditional density is traced on a grid that closes in on its mass, and a
lattice is laid over the product of these. Nothing is random, and nodes move smoothly with the data.
"""

from collections.abc import Callable

import numpy as np

from trialbridge.core import Floats

# Korobov lattices, chosen for their evenness in up to five dimensions, and in six or seven.
NODES, GENERATORS = 251, (20, 46)
# Grids are even in s = asinh(τ / (KNEE × the prior's scale)): linear near zero, then logarithmic.
KNEE, WIDEST = 0.02, 8.5
SWEEPS = 3
# Enough for means that are then averaged over many resamples.
ROUGH_NODES, ROUGH_GENERATOR, ROUGH_SWEEPS = 37, 7, 1
# Flattening the conditionals lets their product cover a posterior with correlations.
FLATTEN = 0.7


def nodes(
    log_likelihood: Callable[[Floats], Floats], scales: Floats, *, rough: bool = False
) -> tuple[Floats, Floats]:
    """Rows of τ, and log weights that need only each row's log-likelihood added."""
    size = len(scales)
    count, generator = (ROUGH_NODES, ROUGH_GENERATOR) if rough else (NODES, GENERATORS[size > 5])
    centre = np.full(size, np.arcsinh(1 / KNEE))
    windows = [np.linspace(0, WIDEST, 10)] * size
    traced: list[tuple[Floats, Floats]] = []
    for _ in range(ROUGH_SWEEPS if rough else SWEEPS):
        for c, (grid, density) in enumerate(traced):
            low, high = _quantiles(grid, density / 2, np.array([0.001, 0.999]))[0]
            margin = 0.6 * (windows[c][1] - windows[c][0])
            windows[c] = np.linspace(max(low - margin, 0), min(high + margin, WIDEST), 10)
        traced = []
        for c in range(size):
            grid = np.sort(np.r_[windows[c], 0, WIDEST]) if windows[c][0] > 0 else windows[c]
            grid = grid if grid[-1] >= WIDEST else np.r_[grid, WIDEST]
            s = np.tile(centre, (len(grid), 1))
            s[:, c] = grid
            density = log_likelihood(KNEE * scales * np.sinh(s)) + _log_prior(grid)
            centre[c] = _quantiles(grid, density, np.array([0.5]))[0][0]
            traced.append((grid, density))

    s, log_weights = np.empty((count, size)), np.zeros(count)
    for c, (grid, density) in enumerate(traced):
        lattice = (np.arange(count) * generator**c % count + 0.25) / count
        s[:, c], proposal = _quantiles(grid, FLATTEN * density, 1 - np.abs(2 * lattice - 1))
        log_weights += _log_prior(s[:, c]) - proposal
    return KNEE * scales * np.sinh(s), log_weights


def _log_prior(s: Floats) -> Floats:
    return np.log(np.cosh(s)) - (KNEE * np.sinh(s)) ** 2 / 2


def _quantiles(grid: Floats, log_density: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Quantiles of the density whose log is linear between grid points, and its log at each."""
    height = log_density - log_density.max()
    width, rise = np.diff(grid), np.diff(height)
    fall = np.maximum(np.abs(rise), 1e-9)
    mass = width * np.exp(np.maximum(height[:-1], height[1:])) * -np.expm1(-fall) / fall
    edges = np.r_[0, np.cumsum(mass)]
    piece = np.searchsorted(edges, shares * edges[-1]) - 1
    inside = (shares * edges[-1] - edges[piece]) / mass[piece]
    # Measured from each piece's higher end, so that no exponential overflows.
    rising = rise[piece] > 0
    depth = -np.log1p(np.where(rising, 1 - inside, inside) * np.expm1(-fall[piece])) / fall[piece]
    along = np.where(rising, 1 - depth, depth)
    return grid[piece] + along * width[piece], height[piece] + along * rise[piece]
