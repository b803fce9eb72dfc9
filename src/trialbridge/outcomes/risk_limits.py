"""Limits for a difference of two risks, rates or mean levels, which rise with a normal η."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import iadd
from statistics import NormalDist

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.glm import BINOMIAL, expit

STEPS, POINTS = 4, 987
# The spiral is taken in rings of RING points, whose last EDGE go evenly round the inner edge.
RING, EDGE = 100, 34
# Patients at a time. Arrays this small stay in the cache.
BATCH = 64
# In standard deviations: the largest allowance for a bend, and turn on the way to the extreme.
MOST_BEND, MOST_TURN = 0.2, 0.8
_SHARES = (np.arange(POINTS) + 0.5) / POINTS
_SPIRAL = np.sqrt(-2 * np.log(_SHARES)) * np.exp(1j * np.pi * (3 - 5**0.5) * np.arange(POINTS))
_PLANE = np.array([np.ones(POINTS), _SPIRAL.real, _SPIRAL.imag])

Link = tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]
"""An arm's risk from η, and that risk's slope."""
LOGISTIC: Link = expit, lambda eta: BINOMIAL.variance(expit(eta))


def over_cuts(cuts: Floats) -> Link:
    """The sum of the logistic risks at η + each cut point, which share one exponential."""
    odds = np.exp(np.clip(cuts, -700, 700))

    def risks(eta: Floats) -> Iterator[Floats]:
        against = np.exp(-np.maximum(eta, -700.0))
        return (own / (own + against) for own in odds)

    return (
        lambda eta: reduce(iadd, risks(eta)),
        lambda eta: reduce(iadd, map(BINOMIAL.variance, risks(eta))),
    )


def tail_rank(z: float) -> int:
    return int(NormalDist().cdf(-z) * POINTS)


def _outermost(rank: int) -> int:
    """The points of the first ring: a few times those of both tails, and mostly enough."""
    return min(max(10 * (rank + 1), RING), POINTS)


def script_constants(z: float) -> dict[str, float]:
    spiral = {"steps": STEPS, "points": POINTS, "rank": tail_rank(z)}
    spiral |= {"outermost": _outermost(tail_rank(z)), "ring": RING, "edge": EDGE}
    return spiral | {"most_bend": MOST_BEND, "most_turn": MOST_TURN}


def risk_difference_limits(
    means: tuple[Floats, Floats],
    variances: tuple[Floats, Floats],
    covariance: Floats,
    z: float,
    links: Sequence[Link] = (LOGISTIC, LOGISTIC),
) -> Floats:
    """The quantiles at ∓z of D = risk(η₁) − risk(η₀), for jointly normal η.

    Write η₀ = m₀ + a·u and η₁ = m₁ + b·u, for u standard normal in the plane. Were D's contours
    straight, its quantile at z would be its extreme on the circle |u| = |z|. If they are nearly so,
    the mean of D one step to each side of that point allows for their bend. Otherwise, D is worked
    out on a spiral of equally likely points. `scripts/risk.js` repeats this.
    """
    (m0, m1), a = means, np.sqrt(np.maximum(variances[0], 1e-30))
    (risk0, slope0), (risk1, slope1) = links
    b = covariance / a
    c = np.sqrt(np.maximum(variances[1] - b * b, 1e-30))

    def etas(u: Floats, v: Floats) -> tuple[Floats, Floats]:
        return m0 + a * u, m1 + b * u + c * v

    def difference(u: Floats, v: Floats) -> Floats:
        control, treated = etas(u, v)
        return risk1(treated) - risk0(control)

    def steepest(u: Floats, v: Floats) -> tuple[Floats, Floats, Floats]:
        control, treated = etas(u, v)
        control, treated = slope0(control), slope1(treated)
        along, across = b * treated - a * control, c * treated
        slope = np.sqrt(along * along + across * across) + 1e-300
        return along / slope, across / slope, slope

    radius, origin = np.array([[-z], [z]]), np.zeros_like(m0)
    u, v, slope = steepest(origin, origin)
    turn = np.zeros((2, len(m0)))
    for _ in range(STEPS):
        before, (u, v, slope) = (u, v), steepest(radius * u, radius * v)
        turn += np.sqrt((u - before[0]) ** 2 + (v - before[1]) ** 2)
    extreme = difference(radius * u, radius * v)
    left, right = (difference(radius * u - s * v, radius * v + s * u) for s in (-1, 1))
    limits = (left + right) / 2
    straight = (np.abs(limits - extreme) < MOST_BEND * slope) & (turn < MOST_TURN)

    bent = np.flatnonzero(~(straight[0] & straight[1]))
    planes = np.array([[m0, a, origin], [m1, b, c]]).swapaxes(1, 2).take(bent, axis=1)
    limits[:, bent] = _on_spiral(planes, links, tail_rank(z))
    return limits


def _on_spiral(planes: Floats, links: Sequence[Link], rank: int) -> Floats:
    """D at this rank from each end. `planes` is arms by patients by η's coefficients of 1 and u.

    D has no peak or hollow, so if a ring's inner edge is in neither tail, nothing inside it is.
    """
    (risk0, _), (risk1, _) = links
    limits, rows = np.empty((2, planes.shape[1])), np.arange(planes.shape[1])
    tails, ends = np.empty((len(rows), 0)), np.r_[: rank + 1, -1 - rank : 0]
    for ring in map(np.array, np.split(_PLANE, range(_outermost(rank), POINTS, RING), axis=1)):
        if not len(rows):
            break
        before, tails = tails, np.empty((len(rows), len(ends)))
        edge = np.empty((len(rows), min(EDGE, ring.shape[1])))
        for start in range(0, len(rows), BATCH):
            own = slice(start, start + BATCH)
            values = risk1(planes[1, own] @ ring) - risk0(planes[0, own] @ ring)
            edge[own] = values[:, -EDGE:]
            values = np.concatenate([before[own], values], axis=1)
            values.sort()
            tails[own] = values[:, ends]
        limits[:, rows] = low, high = tails[:, rank], tails[:, rank + 1]
        further = ((edge <= low[:, None]) | (edge >= high[:, None])).any(axis=1)
        rows, planes, tails = rows[further], planes.compress(further, axis=1), tails[further]
    return limits
