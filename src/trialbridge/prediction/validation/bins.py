"""Patients in groups of like predictions, so that nobody shows: bins of one arm, groups of two."""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.prediction.validation.records import Bin, Group, Grouping

BINS, FEWEST_IN_BIN, FEWEST_IN_QUARTER = 10, 20, 5
TWELFTHS, QUARTILES = 12, (6, 3, 9)
COMMON_OUTCOMES = 12
HEAD = 2**4096 - 1


@dataclass(frozen=True)
class ArmRows:
    rows: Ints
    y: Floats
    weights: Floats
    """With mean 1, and 0 where censoring hides the outcome."""
    cluster: Ints | None
    """Numbered within the arm."""

    @classmethod
    def of(cls, rows: Ints, y: Floats, weights: Floats, cluster: Ints | None) -> Self:
        own = None if cluster is None else np.unique(cluster[rows], return_inverse=True)[1]
        return cls(rows, y[rows], weights[rows], own)


def _bits(members: Bools) -> int:
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")


@dataclass
class Cutter:
    """Divides one arm, and remembers how. A set of patients is an integer with a bit for each.

    Two cuts that differ by a few patients would give those patients' outcomes as a difference, so
    the later one is moved onto the earlier.
    """

    min_cell: int
    used: dict[int, list[int]] = field(default_factory=dict)
    """Each side of every cut, by its size."""
    size: int = 0
    known: int = 0
    common: list[int] = field(default_factory=list)
    """Those who have each of the commonest outcomes."""

    def meet(self, arm: ArmRows) -> None:
        self.size, self.known = len(arm.y), _bits(arm.weights > 0)
        values, counts = np.unique(arm.y, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:COMMON_OUTCOMES]
        self.common = [_bits(arm.y == values[k]) for k in commonest if counts[k] > 1]

    def below(self, key: Floats, edge: float) -> int:
        cut = _bits(key <= edge) & self.known
        size = cut.bit_count()
        sizes = sorted(range(size - self.min_cell + 1, size + self.min_cell), key=size.__ne__)
        for other in (other for near in sizes for other in self.used.get(near, ())):
            # The first few thousand patients tell most cuts apart.
            head = (cut & HEAD) ^ (other & HEAD)
            if head.bit_count() < self.min_cell and (cut ^ other).bit_count() < self.min_cell:
                return other & self.known
        return cut

    def hides(self, lower: int, upper: int, fewest: int) -> bool:
        """Whether those between two cuts are enough, and enough differ from their usual outcome."""
        between = upper & ~lower
        size = between.bit_count()
        if lower & ~upper or size < max(fewest, self.min_cell):
            return False
        alike = max(((between & same).bit_count() for same in self.common), default=0)
        return self.min_cell == 1 or alike < 2 or size - alike >= self.min_cell

    def labels(self, cuts: Sequence[int]) -> Ints:
        """Each patient's group, from nested cuts, which are now used."""
        labels = np.full(self.size, len(cuts), dtype=np.uint8)
        for cut in cuts:
            for side in (cut, self.known ^ cut):
                if side not in (alike := self.used.setdefault(side.bit_count(), [])):
                    alike.append(side)
            packed = np.frombuffer(cut.to_bytes(self.size // 8 + 1, "little"), np.uint8)
            labels -= np.unpackbits(packed, count=self.size, bitorder="little")
        return labels.astype(int)


def _edges(key: Floats, groups: int) -> dict[int, float]:
    """Above each of the quantiles, by enough to keep ties together."""
    rising = np.sort(key)
    tolerance = 1e-9 * (rising[-1] - rising[0]) + 1e-12 * max(-rising[0], rising[-1])
    return {k: rising[max(k * len(key) // groups - 1, 0)] + tolerance for k in range(1, groups)}


def _divide(
    arms: Sequence[tuple[Cutter, Floats]], edges: Mapping[int, float], fewest: Mapping[int, int]
) -> tuple[list[int], list[Ints]]:
    """The edges that every arm can bear, tried in the order of `fewest`; and each arm's labels."""
    places: list[int] = []
    cuts = [[0, cutter.known] for cutter, _ in arms]
    for place, least in fewest.items():
        at, new = bisect(places, place), [cutter.below(key, edges[place]) for cutter, key in arms]
        if all(
            cutter.hides(own[at], cut, least) and cutter.hides(cut, own[at + 1], least)
            for (cutter, _), own, cut in zip(arms, cuts, new, strict=True)
        ):
            places.insert(at, place)
            for own, cut in zip(cuts, new, strict=True):
                own.insert(at + 1, cut)
    return places, [cutter.labels(own[1:-1]) for (cutter, _), own in zip(arms, cuts, strict=True)]


class _Cells(NamedTuple):
    n: Ints
    weight: Floats
    observed: Floats
    covariance: Floats
    df: Floats


def _cells(arm: ArmRows, labels: Ints) -> _Cells:
    n, weight = np.bincount(labels, arm.weights > 0), np.bincount(labels, arm.weights).astype(float)
    observed = np.bincount(labels, arm.weights * arm.y) / weight
    errors = arm.weights * (arm.y - observed[labels])
    variances = np.bincount(labels, errors**2) * n / np.maximum(n - 1, 1) / weight**2
    if arm.cluster is None:
        return _Cells(n.astype(int), weight, observed, np.diag(variances), np.maximum(n - 1, 1))
    cell, size = arm.cluster * len(n) + labels, (arm.cluster.max() + 1) * len(n)
    totals, shares = (
        np.bincount(cell, own, size).reshape(-1, len(n)) / weight for own in (errors, arm.weights)
    )
    totals /= np.sqrt(np.maximum(1 - shares, 1e-9))
    covariance = totals.T @ totals
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), variances))
    df = np.maximum(1 / np.sum(shares**2, axis=0) - 1, 1)
    return _Cells(n.astype(int), weight, observed, covariance, df)


def _rows(**columns: Any) -> Iterator[dict[str, Any]]:
    for row in zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True):
        yield dict(zip(columns, row, strict=True))


def binned(arm: ArmRows, cutter: Cutter, predicted: Floats) -> tuple[list[Bin], float]:
    """Up to `BINS` groups by prediction, and their errors' correlation. Ties stay together."""
    known = predicted[arm.weights > 0]
    if not (groups := min(BINS, len(known) // max(FEWEST_IN_BIN, cutter.min_cell))):
        return [], 0.0
    edges = _edges(known, groups)
    _, (labels,) = _divide([(cutter, predicted)], edges, dict.fromkeys(edges, FEWEST_IN_BIN))
    cells = _cells(arm, labels)
    rows = _rows(
        n=cells.n,
        predicted=np.bincount(labels, arm.weights * predicted) / cells.weight,
        observed=cells.observed,
        se=np.sqrt(cells.covariance.diagonal()),
        share=cells.weight / cells.weight.sum(),
    )
    return [Bin(**row) for row in rows], _correlation(cells.covariance)


def groupings(arms: Sequence[tuple[ArmRows, Cutter, Floats]]) -> Iterator[list[Grouping]]:
    """For each arm after the first. Each comes with everyone's predictions under its treatment."""
    risk = arms[0][2]
    quarters = dict.fromkeys(QUARTILES, FEWEST_IN_QUARTER)
    finer = quarters | {k: FEWEST_IN_BIN for k in range(1, TWELFTHS) if k not in quarters}
    for arm in arms[1:]:
        pair, effect = (arms[0], arm), arm[2] - risk
        if not all(cutter.known for _, cutter, _ in pair):
            yield []
            continue
        # An effect that varies only by rounding orders nobody.
        benefit = effect * (np.ptp(effect) > 1e-9 * np.abs(risk).max())
        own = []
        for by, key, fewest in (
            ("risk", risk, quarters),
            ("benefit", benefit, quarters),
            ("decision", benefit, finer),
        ):
            keyed = [(cutter, key[people.rows]) for people, cutter, _ in pair]
            places, labels = _divide(keyed, _edges(key, TWELFTHS), fewest)
            own.append(_compared(by, places, [one[0] for one in pair], labels, risk, effect))
        yield own


def _compared(
    by: Any,
    places: list[int],
    pair: Sequence[ArmRows],
    labels: Sequence[Ints],
    risk: Floats,
    effect: Floats,
) -> Grouping:
    control, treated = map(_cells, pair, labels)
    weight, covariance = control.weight + treated.weight, control.covariance + treated.covariance

    def mean(values: Floats) -> Floats:
        both = zip(pair, labels, strict=True)
        return sum(np.bincount(own, arm.weights * values[arm.rows]) for arm, own in both) / weight

    se = np.sqrt(covariance.diagonal())
    welch = sum(
        (one.covariance.diagonal() / (se**2 + 1e-300)) ** 2 / one.df for one in (control, treated)
    )
    rows = _rows(
        start=[0, *places],
        end=[*places, TWELFTHS],
        n=control.n + treated.n,
        share=weight / weight.sum(),
        risk=mean(risk),
        predicted=mean(effect),
        observed=treated.observed - control.observed,
        se=se,
        df=np.clip(np.round(1 / (welch + 1e-300)), 1, control.df + treated.df).astype(int),
    )
    return Grouping(
        by=by, groups=[Group(**row) for row in rows], correlation=_correlation(covariance)
    )


def _correlation(covariance: Floats) -> float:
    """The common one that gives the groups' sum its variance."""
    se = np.sqrt(covariance.diagonal())
    shared, most = np.triu(covariance, 1).sum(), np.triu(np.outer(se, se), 1).sum()
    return float(np.clip(shared / most, 0, 1)) if most else 0.0
