"""The compiled loops of chained equations with predictive mean matching.

They work in room that `chain` provides, and on counts instead of slices, which compile slowly.
"""

import math

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.core.jit import helper, inlined, jit, summing

DONORS = 5
# Before the last round, a very large study offers only a sample of its rows as donors.
AMPLE_DONORS = 5000
ROW_BITS = 2**30 - 1


def chain(
    z: Floats,
    owner: Ints,
    source: Ints,
    interacts: Bools,
    missing: Bools,
    category: Ints,
    response: Ints,
    penalty: Floats,
    rounds: int,
    rng: np.random.Generator,
) -> tuple[Ints, Floats]:
    """For each incomplete variable and row, the row whose value it takes. `z` is overwritten.

    Second comes how far each taker of the last number lies from its donor, in fitted means.
    Column c of `z` belongs to variable `owner[c]`. If `source[c]` is another column, c is that
    column on the rows that `interacts` marks, and 0 elsewhere. A number j is column `response[j]`.
    Categories have `response[j]` = -1 and their levels in `category[j]`, commonest first.
    """
    n, width = z.shape
    donor, size = np.tile(np.arange(n), (len(missing), 1)), max(n + 1, width, 257)
    room = np.zeros((4, width + 1, width)), np.empty((5, size)), np.empty((8, size), np.int64)
    _chain(
        z, owner, source, interacts, missing, category, response, penalty, rounds, rng, donor, *room
    )
    return donor, room[1][0, : missing[-1].sum()]


@jit()
def _chain(
    z: Floats,
    owner: Ints,
    source: Ints,
    interacts: Bools,
    missing: Bools,
    category: Ints,
    response: Ints,
    penalty: Floats,
    rounds: int,
    rng: np.random.Generator,
    donor: Ints,
    squares: Floats,
    reals: Floats,
    integers: Ints,
) -> None:
    """A category is matched on "this level or a later one?", level by level, so that no order is
    assumed. Before the first round, every taker has a donor at random."""
    n, width = z.shape
    gram, rest, own, factor = squares[0], squares[1], squares[2], squares[3]
    givers, takers, used, rows = integers[0], integers[1], integers[2], integers[3]
    columns = integers[7]
    for turn in range(rounds + 1):
        if turn == 1:
            for i in range(n):
                _add_row(gram, z, i, 1.0)
        for j in range(len(missing)):
            giving = taking = terms = level = 0
            for i in range(n):
                givers[giving] = takers[taking] = i
                giving, taking = giving + 1 - missing[j, i], taking + missing[j, i]
            absent = taking
            for t in range(absent):
                rows[t] = takers[t]
                if turn:
                    _add_row(gram, z, rows[t], -1.0)
                else:
                    donor[j, rows[t]] = givers[math.floor(rng.random() * giving)]
            for a in range(width):
                used[terms] = columns[a - terms] = a
                terms += owner[a] != j
                for b in range(width):
                    rest[a, b] = gram[a, b]

            while turn > 0 and taking > 0:
                zy, c = gram, response[j]
                if c < 0:
                    # Column 0 is the intercept, so own[0] is Zᵀy for the level's indicator.
                    zy, c, later = own, 0, giving
                    for a in range(width):
                        for b in range(width):
                            own[a, b] = 0.0
                    for g in range(giving):
                        if category[j, givers[g]] == level:
                            _add_row(own, z, givers[g], 1.0)
                            later -= 1
                    if later == 0:
                        break  # Whoever is left already has a donor of the last level.
                _regress(rest, zy[c], zy[c, c], used, terms, penalty[j], giving, factor, reals, rng)
                ample = taking if taking > AMPLE_DONORS else AMPLE_DONORS
                stride = giving // ample if turn < rounds and giving > ample else 1
                _match(z, giving, stride, taking, donor[j], reals, integers, rng)
                if response[j] >= 0:
                    break
                later = waiting = 0
                for g in range(giving):
                    givers[later], later = givers[g], later + (category[j, givers[g]] != level)
                for t in range(taking):
                    takers[waiting] = takers[t]
                    waiting += category[j, donor[j, takers[t]]] != level
                for a in range(width):
                    for b in range(width):
                        rest[a, b] -= own[a, b]
                giving, taking, level = later, waiting, level + 1

            for t in range(absent):
                i = rows[t]
                for a in range(width - terms):
                    c = columns[a]
                    copied = (source[c] == c) | interacts[i]
                    z[i, c] = z[donor[j, i], source[c]] if copied else 0.0
                if turn:
                    _add_row(gram, z, i, 1.0)


@inlined
def _regress(
    gram: Floats,
    zy: Floats,
    yy: float,
    used: Ints,
    p: int,
    penalty: Floats,
    n: int,
    factor: Floats,
    reals: Floats,
    rng: np.random.Generator,
) -> None:
    """Put the ridge estimate into `reals[3]`, and a draw from its posterior into `reals[4]`.

    `factor` takes Cholesky's L, then L⁻¹Zᵀy as row `p`.
    """
    fitted = 0.0
    for b in range(p):
        for a in range(b, p + 1):
            value = gram[used[a], used[b]] if a < p else zy[used[b]]
            for k in range(b):
                value -= factor[a, k] * factor[b, k]
            if a == b:
                value = max(value, 0.0)
                factor[b, b] = math.sqrt(value + penalty[used[b]])
                fitted += value / (value + penalty[used[b]])
            else:
                factor[a, b] = value / factor[b, b]
        yy -= factor[p, b] * factor[p, b]
    sigma = math.sqrt(max(yy, 0.0) / (2 * rng.standard_gamma(max(n - fitted, 1.0) / 2)))
    for row in range(3, 5):
        for c in range(len(zy)):
            reals[row, c] = 0.0
        for b in range(p - 1, -1, -1):
            value = factor[p, b] + (sigma * rng.standard_normal() if row == 4 else 0.0)
            for a in range(b + 1, p):
                value -= factor[a, b] * reals[row, used[a]]
            reals[row, used[b]] = value / factor[b, b]


@inlined
def _match(
    z: Floats,
    giving: int,
    stride: int,
    taking: int,
    donor: Ints,
    reals: Floats,
    integers: Ints,
    rng: np.random.Generator,
) -> None:
    """Give each taker one of the givers whose fitted means are nearest to its drawn mean.

    The distances between those two means go into `reals[0]`.
    """
    gaps, means, mass, estimate, drawn = reals[0], reals[1], reals[2], reals[3], reals[4]
    givers, takers, pool = integers[0], integers[1], integers[4]
    n, weighed = 0, False
    for g in range(math.floor(rng.random() * stride), giving, stride):
        pool[n], means[n] = givers[g], _predict(z, givers[g], estimate)
        n += 1
    _sort(means, n, pool, integers[5], integers[6])
    for t in range(taking):
        gaps[t] = _predict(z, takers[t], drawn)
    for t in range(taking):
        wanted = gaps[t]
        above = chosen = _count_below(means, 0, n, wanted)
        below = above - 1
        for _ in range(1 + math.floor(rng.random() * (DONORS if n > DONORS else n))):
            if above == n or (below >= 0 and wanted - means[below] <= means[above] - wanted):
                chosen, below = below, below - 1
            else:
                chosen, above = above, above + 1
        mean = means[chosen]
        if (chosen > 0 and means[chosen - 1] == mean) or (
            chosen + 1 < n and means[chosen + 1] == mean
        ):
            # Tied givers are equally near. Bayesian bootstrap weights keep the draw proper.
            if not weighed:
                mass[0], weighed = 0.0, True
                for i in range(n):
                    mass[i + 1] = mass[i] - math.log(1 - rng.random())
            first = _count_below(means, 0, n, mean)
            end = _count_below(means, first, n, np.nextafter(mean, np.inf))
            point = mass[first] + rng.random() * (mass[end] - mass[first])
            chosen = _count_below(mass, first + 1, end, point) - 1
        donor[takers[t]], gaps[t] = pool[chosen] & ROW_BITS, wanted - mean


@helper
def _count_below(rising: Floats, low: int, end: int, value: float) -> int:
    """The first place, from `low` to `end`, at which `value` is reached."""
    size = end - low
    while size > 0:
        half = size >> 1
        low += (size - half) * (rising[np.uint64(low + half)] < value)
        size = half
    return low


@inlined
def _sort(means: Floats, n: int, packed: Ints, spare: Ints, start: Ints) -> None:
    """A radix sort, in linear time. Means within 2⁻³² of their range of each other become ties.

    `packed` comes as their rows, and keeps those in its ROW_BITS.
    """
    low = high = means[0]
    for i in range(n):
        low, high = (means[i] if means[i] < low else low), max(high, means[i])
    unit = max(high - low, 1e-9) / (2**32 - 1)
    for i in range(n):
        packed[i] |= math.floor((means[i] - low) / unit + 0.5) << 30
    for shift in range(30, 62, 8):
        for digit in range(257):
            start[digit] = 0
        for i in range(n):
            start[(packed[i] >> shift & 255) + 1] += 1
        for digit in range(256):
            start[digit + 1] += start[digit]
        for i in range(n):
            digit = packed[i] >> shift & 255
            spare[start[digit]] = packed[i]
            start[digit] += 1
        packed, spare = spare, packed
    for i in range(n):
        means[i] = low + (packed[i] >> 30) * unit


@summing
def _predict(z: Floats, i: int, beta: Floats) -> float:
    total = 0.0
    for c in range(z.shape[1]):
        total += z[i, c] * beta[c]
    return total


@helper
def _add_row(gram: Floats, z: Floats, i: int, sign: float) -> None:
    for a in range(z.shape[1]):
        value = sign * z[i, a]
        for b in range(z.shape[1]):
            gram[a, b] += value * z[i, b]
