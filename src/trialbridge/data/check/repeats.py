"""What is there more than once: a patient, or a study.

Patients may also be alike by chance, so each check of them weighs what it sees against that.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trialbridge.core import Floats, InputError, Ints, count
from trialbridge.data.check.agreement import FEWEST_TO_COMPARE
from trialbridge.data.studies import Study

Hashes = NDArray[np.uint64]
ENOUGH_ROWS = 250
"""Of a much larger study, about this many are compared."""


def check_unnamed_id(
    name: str, ids: Floats, x: Floats, who: str, way_out: str, arm: Ints | None = None
) -> None:
    """Stop if rows that share an identifier share covariates too.

    Where centres each number their patients from 1, they do not.
    """
    order = np.argsort(ids, kind="stable")
    pairs = np.flatnonzero(np.diff(ids[order]) == 0)
    # A yes or no that happens to be called `pid` or `patient` identifies nobody.
    if not len(pairs) or len(np.unique(ids[~np.isnan(ids)])) <= 2:
        return
    evidence = 0.0
    varied = [column for column in x.T if _chance_of_a_tie(column) < 0.75]
    for column in varied or ([] if arm is None else [arm.astype(float)]):
        first, second = column[order[pairs]], column[order[pairs + 1]]
        known = ~np.isnan(first + second)
        if known.any() and np.mean(first[known] == second[known]) >= 0.9:
            evidence -= known.sum() * math.log(_chance_of_a_tie(column))
    if evidence > math.log(20):
        patients = count(len(np.unique(ids[order[pairs]])), "patient")
        raise InputError(
            f"{who} has more than one row for {patients} in '{name}'. Keep one row each, such as "
            f"one visit. {way_out}"
        )


def check_repeated_rows(study: Study) -> None:
    """Without identifiers: stop if more rows share their arm and covariates than by chance."""
    if len(study.y) < 3 * FEWEST_TO_COMPARE or not study.x.size:
        return
    (rows,) = _alike_samples([study], 4 * ENOUGH_ROWS / len(study.y))
    x, arm = study.x[rows], study.arm[rows]
    hashes = _hashes(x)
    if np.count_nonzero(np.diff(np.sort(hashes)) == 0) < 15:
        return
    _, first, group, sizes = np.unique(hashes, True, True, True)
    tied = np.count_nonzero(sizes > 1)
    cells, by_arm = np.unique(group * len(study.arms) + arm, return_counts=True)
    levels = [len(np.unique(column)) for column in x[first].T]
    # A factorial design has groups of one size too, but it has every combination.
    regular = len(cells) < 0.8 * math.prod(levels) * len(study.arms) and _one_size_stands_out(
        by_arm
    )
    mixed = int(np.count_nonzero(np.bincount(cells // len(study.arms)) > 1))
    # Larger groups are schools or wards, rather than visits.
    unmixed = mixed <= tied / 8 and np.median(sizes[sizes > 1]) <= 12
    differ = _neighbours_differ(x[first], arm[first], levels) if unmixed else 0
    if regular or (differ >= 0.15 and tied * differ >= max(12, 8 * mixed)):
        raise InputError(
            f"In study '{study.name}', far more rows have the same arm and covariates than chance "
            "allows, so patients seem to have several rows. Keep one row each, such as one visit. "
            "If they are different patients, name their identifier with the option id."
        )


def _neighbours_differ(x: Floats, arm: Ints, levels: list[int]) -> float:
    """How often similar patients differ in their arms, as would those who are equal by chance.

    It is the least over several orders, since any one covariate may decide the arm.
    """
    order = np.lexsort(x.T[np.argsort(levels)[::-1]])
    orders = [order, *(order[np.argsort(column[order], kind="stable")] for column in x.T)]
    return min(float(np.mean(np.diff(arm[rows]) != 0)) for rows in orders)


def _one_size_stands_out(sizes: Ints) -> bool:
    """With Nₖ groups of k independent rows, k! Nₖ is log-convex. Three visits make a peak at 3."""
    roots = np.sqrt(np.bincount(sizes[sizes <= 51], minlength=53))
    low, high, k = np.maximum(roots - 2, 0), roots + 2, np.arange(2, 51)
    return bool((low[k] ** 2 > np.sqrt((k + 1) / k) * high[k - 1] * high[k + 1]).any())


def _chance_of_a_tie(values: Floats) -> float:
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return float(counts @ counts / counts.sum() ** 2) if len(counts) else 1


def repeated_studies(studies: Sequence[Study]) -> list[str]:
    """A sentence for each pair of studies that hold the same patients, or nearly so."""
    studies = [study for study in studies if len(study.y) >= FEWEST_TO_COMPARE]
    if len(studies) < 2:
        return []
    samples = _alike_samples(studies, ENOUGH_ROWS / min(len(study.y) for study in studies))
    tallies = [
        np.unique(
            _hashes(study.x[rows], *(part[rows] for part in _response(study))), return_counts=True
        )
        for study, rows in zip(studies, samples, strict=True)
    ]
    pairs = dict.fromkeys(_overlapping(tallies), "nearly the same")
    pairs |= dict.fromkeys(_identical(studies, tallies), "the same")
    return [
        f"Studies '{studies[i].name}' and '{studies[j].name}' hold {how} patients. List them once."
        for (i, j), how in pairs.items()
    ]


def _response(study: Study) -> list[Floats]:
    return [study.y] if study.exposure is None else [study.y, study.exposure]


def _identical(
    studies: Sequence[Study], tallies: Sequence[tuple[Hashes, Ints]]
) -> list[tuple[int, int]]:
    """Small studies with few kinds of patient can be identical by chance, and are let through."""
    sizes = Counter(len(study.y) for study in studies)
    first: dict[tuple[int, bytes, bytes], int] = {}
    twins = []
    for j, (study, (hashes, counts)) in enumerate(zip(studies, tallies, strict=True)):
        i = first.setdefault((len(study.y), hashes.tobytes(), counts.tobytes()), j)
        if i != j and _by_arm(studies[i]) == _by_arm(study):
            twins.append((i, j))
    if not twins:
        return []
    kinds, kind = np.unique(np.concatenate([hashes for hashes, _ in tallies]), return_inverse=True)
    totals = np.bincount(kind, np.concatenate([counts for _, counts in tallies]))

    def log_chance(j: int) -> float:
        """Of drawing this study's rows from all the studies', for any pair of its size."""
        hashes, counts = tallies[j]
        shares = totals[np.searchsorted(kinds, hashes)] / totals.sum()
        orders = math.lgamma(counts.sum() + 1) - sum(map(math.lgamma, counts + 1))
        return orders + counts @ np.log(shares) + math.log(math.comb(sizes[len(studies[j].y)], 2))

    return [(i, j) for i, j in twins if log_chance(j) < math.log(1e-3)]


def _by_arm(study: Study) -> bytes:
    """Equal for the same rows, with their arms, in any order."""
    return np.sort(_hashes(study.x, *_response(study), study.arm)).tobytes()


def _overlapping(tallies: Sequence[tuple[Hashes, Ints]]) -> list[tuple[int, int]]:
    """Pairs in which nearly every kind of row in one study is as frequent in the other."""
    kinds = [hashes + counts.astype(np.uint64) for hashes, counts in tallies]
    every = np.concatenate(kinds)
    order = np.argsort(every)
    owner = np.repeat(np.arange(len(kinds)), [len(own) for own in kinds])[order]
    tied = np.flatnonzero(np.diff(every[order]) == 0)
    meetings = Counter(map(tuple, np.sort([owner[tied], owner[tied + 1]], axis=0).T.tolist()))
    overlaps = []
    for pair, met in meetings.items():
        small, large = sorted(pair, key=lambda study: len(kinds[study]))
        n, counts = len(kinds[small]), tallies[large][1]
        if met < n / 10 or (shared := len(np.intersect1d(kinds[small], kinds[large]))) < 0.9 * n:
            continue
        # A new row equals an old one about as often as the old ones tie (Good and Turing), and a
        # Poisson count has any one value above 0 with a chance of at most 1/e.
        chance = min((counts[counts > 1].sum() + 3) / counts.sum(), 1 / math.e)
        log_chance = math.log(math.comb(n, shared)) + shared * math.log(chance)
        if log_chance < math.log(1e-6 / len(kinds)):
            overlaps.append(pair)
    return overlaps


def _alike_samples(studies: Sequence[Study], share: float) -> list[Ints | slice]:
    """About this share of each study: a band of one covariate, so that equal rows stay together."""
    whole: list[Ints | slice] = [slice(None)] * len(studies)
    if share > 1 / 3 or not studies[0].x.size:
        return whole
    sample = np.sort(studies[0].x[:: max(len(studies[0].y) // 1000, 1)], axis=0)
    j = int(np.argmax(np.count_nonzero(np.diff(sample, axis=0) > 0, axis=0)))
    seen = sample[~np.isnan(sample[:, j]), j]
    upper = seen[len(seen) // 2 :]
    if len(distinct := np.unique(upper)) < 10:
        return whole
    # Ten values or more, so that there are enough kinds of row to compare.
    low, high = upper[0], max(upper[int(share * len(seen))], distinct[9])
    inside = (np.flatnonzero((s.x[:, j] >= low) & (s.x[:, j] <= high)) for s in studies)
    return [rows if len(rows) > ENOUGH_ROWS / 10 else slice(None) for rows in inside]


def _hashes(x: Floats, *more: Floats | Ints) -> Hashes:
    """One for each row. Every NaN counts as one value, as do 0 and -0."""
    values: Floats = np.vstack([x.T, *more], dtype=float)
    np.copyto(values, np.inf, where=np.isnan(values))
    values += 0.0
    bits = values.view(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits *= np.arange(1, 2 * len(bits), 2, dtype=np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(29)
    return bits.sum(axis=0)
