"""Covariates that are constant, or that repeat another under a new name."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from trialbridge.core import Floats, Note, note, two_valued
from trialbridge.data import limits
from trialbridge.data.studies import BaselineTable, Constant, Encoding, Population, PublishedStudy


def redundant(
    encoding: Encoding,
    studies: Sequence[Floats],
    target: Population | BaselineTable | None,
    published: Sequence[PublishedStudy] = (),
) -> dict[int, Note]:
    """By position, the covariates that are constant or repeat an earlier one, with a note each."""
    names = encoding.names
    blocks = [*studies, *([target.x] if isinstance(target, Population) else [])]
    dropped = {}
    # A few rows rule out nearly every candidate, so the full columns are seldom needed.
    sample = np.vstack([block[:: max(len(block) * len(blocks) // 200, 1)] for block in blocks])

    def whole(j: int) -> Floats:
        return np.concatenate([block[:, j] for block in blocks])

    def so_in_print(j: int, *others: int) -> bool:
        """Whether published arms' means of j follow from the others', as patients' values do."""
        for study in published:
            ours, theirs = (
                np.column_stack([np.ones(len(parts[0])), *parts])
                for parts in (
                    [encoding.covariates[k].columns(whole(k)[:10_000]) for k in (*others, j)],
                    [study.means[:, encoding.owner == k] for k in (*others, j)],
                )
            )
            ours, width = ours[~np.isnan(ours).any(axis=1)], len(encoding.covariates[j].terms)
            relation = np.linalg.lstsq(ours[:, :-width], ours[:, -width:], rcond=None)[0]
            printed = theirs[:, -width:]
            follows = np.isclose(theirs[:, :-width] @ relation, printed, rtol=0.01, atol=1e-6)
            if not (follows | np.isnan(printed)).all():
                return False
        return True

    for j, name in enumerate(names):
        if _constant(sample[:, j]) and _constant(whole(j)) and so_in_print(j):
            if isinstance(target, BaselineTable):
                value = encoding.covariates[j].columns(np.fmax.reduce(whole(j), keepdims=True))
                if not np.allclose(value[0], target.means[encoding.owner == j]):
                    continue
            dropped[j] = note("constant_covariate", column=name)
    for i, j in combinations(range(len(names)), 2):
        pair = encoding.covariates[i], encoding.covariates[j]
        if i in dropped or j in dropped or pair[0].knots != pair[1].knots:
            continue
        categories = [covariate.levels is not None for covariate in pair]
        alike = _same(sample[:, i], sample[:, j], categories)
        if alike and _same(whole(i), whole(j), categories) and so_in_print(j, i):
            dropped[j] = note("repeated_covariate", column=names[j], first=names[i])
    return dropped


def constants(
    encoding: Encoding, studies: Sequence[Floats], among: Iterable[int]
) -> list[Constant]:
    columns = {j: np.concatenate([x[:, j] for x in studies]) for j in among}
    return [
        Constant(covariate=encoding.covariates[j], value=float(np.nanmax(values)))
        for j, values in columns.items()
        if _constant(values)
    ]


def _constant(values: Floats) -> bool:
    return not np.fmax.reduce(values) > np.fmin.reduce(values)


def _same(a: Floats, b: Floats, categories: list[bool]) -> bool:
    """Whether b is a in other units or under other labels."""
    seen = ~np.isnan(a)
    if (seen == np.isnan(b)).any():
        return False
    a, b = a[seen], b[seen]
    if not len(a) or _constant(a) or _constant(b):
        return not len(a) or _constant(a) == _constant(b)
    if all(categories):
        return len(np.unique(a * limits.LEVELS * 2 + b)) == len(np.unique(a)) == len(np.unique(b))
    if any(categories) and not two_valued(a):
        return False
    a, b = a - a.mean(), b - b.mean()
    return bool(abs(a @ b) > (1 - 1e-12) * np.linalg.norm(a) * np.linalg.norm(b))
