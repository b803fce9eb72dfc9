"""The compiled loops of chained equations with predictive mean matching."""

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.core.jit import jit

DONORS = 5
# Before the last round, a very large study offers only a sample of its rows as donors.
AMPLE_DONORS = 5000


@jit()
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
    variables, n = missing.shape
    donor = np.empty((variables, n), np.int32)
    gaps = np.zeros(0)
    absent = [np.flatnonzero(missing[j]) for j in range(variables)]
    present = [np.flatnonzero(~missing[j]) for j in range(variables)]
    for j in range(variables):
        for i in range(n):
            donor[j, i] = present[j][int(rng.random() * len(present[j]))] if missing[j, i] else i
        _copy(z, absent[j], donor[j], np.flatnonzero(owner == j), source, interacts)
    gram = np.zeros((z.shape[1], z.shape[1]))
    _add_rows(gram, z, np.arange(n), 1.0)
    for left in range(rounds - 1, -1, -1):
        for j in range(variables):
            _add_rows(gram, z, absent[j], -1.0)
            used = np.flatnonzero(owner != j)
            if response[j] >= 0:
                c = response[j]
                fits = _regress(gram, gram[c], gram[c, c], used, penalty[j], len(present[j]), rng)
                gaps = _match(z, fits, present[j], absent[j], donor[j], left == 0, rng)
            else:
                _by_level(
                    z, gram.copy(), used, penalty[j], category[j],
                    present[j], absent[j], donor[j], left == 0, rng,
                )  # fmt: skip
            _copy(z, absent[j], donor[j], np.flatnonzero(owner == j), source, interacts)
            _add_rows(gram, z, absent[j], 1.0)
    return donor, gaps


@jit()
def _by_level(
    z: Floats,
    gram: Floats,
    used: Ints,
    penalty: Floats,
    level: Ints,
    givers: Ints,
    takers: Ints,
    donor: Ints,
    last: bool,
    rng: np.random.Generator,
) -> None:
    """Match on "this level or a later one?", level by level, so that no order is assumed."""
    current = 0
    while len(takers):
        rows, later = _split(givers, level, current)
        if len(later) == 0:
            break  # Whoever is left already has a donor of the last level.
        own = np.zeros_like(gram)
        _add_rows(own, z, rows, 1.0)
        # Column 0 is the intercept, so own[0] is Zᵀy for the level's indicator.
        fits = _regress(gram, own[0], own[0, 0], used, penalty, len(givers), rng)
        _match(z, fits, givers, takers, donor, last, rng)
        waiting = np.empty_like(takers)
        count = 0
        for i in takers:
            waiting[count] = i
            count += level[donor[i]] != current
        for a in range(len(gram)):
            for b in range(len(gram)):
                gram[a, b] -= own[a, b]
        givers, takers, current = later, waiting[:count], current + 1


@jit()
def _split(rows: Ints, level: Ints, current: int) -> tuple[Ints, Ints]:
    these, others = np.empty_like(rows), np.empty_like(rows)
    a = b = 0
    for i in rows:
        these[a] = others[b] = i
        a += level[i] == current
        b += level[i] != current
    return these[:a], others[:b]


@jit()
def _regress(
    gram: Floats,
    zy: Floats,
    yy: float,
    used: Ints,
    penalty: Floats,
    n: int,
    rng: np.random.Generator,
) -> Floats:
    """Two rows of coefficients: the ridge estimate, and a draw from its posterior."""
    p = len(used)
    factor = np.zeros((p + 1, p))  # Cholesky's L, then L⁻¹Zᵀy as a last row.
    fitted = 0.0
    for b in range(p):
        for a in range(b, p + 1):
            value = gram[used[a], used[b]] if a < p else zy[used[b]]
            for k in range(b):
                value -= factor[a, k] * factor[b, k]
            if a == b:
                value = max(value, 0.0)
                factor[b, b] = np.sqrt(value + penalty[used[b]])
                fitted += value / (value + penalty[used[b]])
            else:
                factor[a, b] = value / factor[b, b]
        yy -= factor[p, b] ** 2
    sigma = np.sqrt(max(yy, 0.0) / (2 * rng.standard_gamma(max(n - fitted, 1.0) / 2)))
    fits = np.zeros((2, len(gram)))
    for row in range(2):
        for b in range(p - 1, -1, -1):
            value = factor[p, b] + (sigma * rng.standard_normal() if row else 0.0)
            for a in range(b + 1, p):
                value -= factor[a, b] * fits[row, used[a]]
            fits[row, used[b]] = value / factor[b, b]
    return fits


@jit()
def _match(
    z: Floats,
    fits: Floats,
    givers: Ints,
    takers: Ints,
    donor: Ints,
    last: bool,
    rng: np.random.Generator,
) -> Floats:
    """Give each taker one of the givers whose fitted means are nearest to its drawn mean.

    Returns the distances between those two means.
    """
    stride = 1 if last else max(len(givers) // max(len(takers), AMPLE_DONORS), 1)
    pool = givers[int(rng.random() * stride) :: stride].copy()
    means, pool = _sorted(_predict(z, pool, fits[0]), pool)
    wanted = _predict(z, takers, fits[1])
    n = len(pool)
    mass = np.zeros(0)
    for t in range(len(takers)):
        above = chosen = _count_below(means, wanted[t])
        below = above - 1
        for _ in range(1 + int(rng.random() * min(DONORS, n))):
            if above == n or (below >= 0 and wanted[t] - means[below] <= means[above] - wanted[t]):
                chosen, below = below, below - 1
            else:
                chosen, above = above, above + 1
        mean = means[chosen]
        if (chosen > 0 and means[chosen - 1] == mean) or (
            chosen + 1 < n and means[chosen + 1] == mean
        ):
            # Tied givers are equally near. Bayesian bootstrap weights keep the draw proper.
            if len(mass) == 0:
                mass = np.zeros(n + 1)
                for i in range(n):
                    mass[i + 1] = mass[i] - np.log(1 - rng.random())
            first, end = _count_below(means, mean), _count_below(means, np.nextafter(mean, np.inf))
            point = mass[first] + rng.random() * (mass[end] - mass[first])
            chosen = first + _count_below(mass[first + 1 : end], point)
        donor[takers[t]] = pool[chosen]
        wanted[t] -= mean
    return wanted


@jit()
def _count_below(rising: Floats, value: float) -> int:
    low, size = 0, len(rising)
    while size > 0:
        half = size // 2
        low += (size - half) * (rising[low + half] < value)
        size = half
    return low


@jit()
def _sorted(means: Floats, rows: Ints) -> tuple[Floats, Ints]:
    """A radix sort, in linear time. Means within 2⁻³² of their range of each other become ties."""
    n = len(means)
    low = high = means[0]
    for mean in means:
        low, high = min(low, mean), max(high, mean)
    unit = max(high - low, 1e-9) / (2**32 - 1)
    packed, spare = np.empty(n, np.int64), np.empty(n, np.int64)
    for i in range(n):
        packed[i] = int((means[i] - low) / unit + 0.5) << 30 | rows[i]
    for shift in range(30, 62, 8):
        start = np.zeros(257, np.int64)
        for item in packed:
            start[(item >> shift & 255) + 1] += 1
        for digit in range(256):
            start[digit + 1] += start[digit]
        for item in packed:
            spare[start[item >> shift & 255]] = item
            start[item >> shift & 255] += 1
        packed, spare = spare, packed
    for i in range(n):
        means[i] = low + (packed[i] >> 30) * unit
        packed[i] &= 2**30 - 1
    return means, packed


@jit(fastmath=True)
def _predict(z: Floats, rows: Ints, beta: Floats) -> Floats:
    means = np.empty(len(rows))
    for t in range(len(rows)):
        row, total = z[rows[t]], 0.0
        for c in range(len(beta)):
            total += row[c] * beta[c]
        means[t] = total
    return means


@jit()
def _add_rows(gram: Floats, z: Floats, rows: Ints, sign: float) -> None:
    for i in rows:
        for a in range(len(gram)):
            value = sign * z[i, a]
            for b in range(len(gram)):
                gram[a, b] += value * z[i, b]


@jit()
def _copy(
    z: Floats, rows: Ints, donor: Ints, columns: Ints, source: Ints, interacts: Bools
) -> None:
    for i in rows:
        for c in columns:
            z[i, c] = z[donor[i], source[c]] if source[c] == c or interacts[i] else 0.0
