"""Keeping the outcomes of fewer than `min_cell` patients out of the results.

Hiding a row of a table is not enough: the models with and without a study differ by that study's
own regression. So whatever that regression could tell of a few patients is kept out of it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core.arrays import Bools, Floats, Ints
from trialbridge.core.errors import count, listing
from trialbridge.data.encoding import Encoding
from trialbridge.data.studies import Study
from trialbridge.learners.likelihood import FEWEST_DF
from trialbridge.prediction.options import DevelopOptions


@dataclass(frozen=True)
class Protected:
    studies: list[Study]
    concealed: list[str]
    """Trials that are pooled, but never shown, scored or held out by themselves."""
    left_out: list[str]
    notes: list[str]


def is_small(counts: Ints, min_cell: int) -> Bools:
    return (counts > 0) & (counts < min_cell)


def arm_sizes(study: Study) -> Ints:
    """The patients with an outcome."""
    return np.bincount(study.arm[~np.isnan(study.y)], minlength=len(study.arms))


def protect(studies: Sequence[Study], options: DevelopOptions) -> Protected:
    """Many trials with a small arm hide each other. Otherwise the small arms are left out."""
    least = options.min_cell
    small = {s.name: is_small(arm_sizes(s), least) for s in studies}
    crowd = [s for s in studies if small[s.name].any() and not options.is_registry(s.name)]
    if options.outcome_type.has_dispersion:  # Those that cannot be fitted hide nobody.
        crowd = [s for s in crowd if arm_sizes(s).sum() - len(s.arms) >= FEWEST_DF]
    while crowd:
        sharing = Counter(arm for study in crowd for arm in study.arms)
        hidden = [study for study in crowd if min(sharing[arm] for arm in study.arms) >= least]
        if len(hidden) == len(crowd):
            break
        crowd = hidden
    found = Protected([], [study.name for study in crowd], [], [])
    way_out = "If only those who may see the rows will see the results, set min_cell = 1."
    if crowd:
        found.notes.append(
            f"{count(len(crowd), 'trial')} ({listing(found.concealed, 5)}) have an arm with fewer "
            f"than {least} outcomes. They are pooled, but not shown or validated one by one."
        )
    for study in studies:
        few = small[study.name]
        if study.name in found.concealed or not few.any():
            found.studies.append(study)
        elif few.all():
            found.left_out.append(study.name)
        else:
            kept = study.after(f"In arms with at least {least} outcomes", ~few[study.arm])
            note = (
                f"Study '{study.name}': {listing(np.array(study.arms)[few])} had fewer than "
                f"{least} outcomes, which the results would give away, and was left out. {way_out}"
            )
            found.studies.append(replace(kept, notes=(*study.notes, note)))
    found.notes.extend(
        f"Study '{name}' was left out: it has too few patients, with under {least} outcomes in "
        f"each arm, which the results would give away. {way_out}"
        for name in found.left_out
    )
    return found


def withheld_columns(study: Study, encoding: Encoding, min_cell: int) -> Bools:
    """Two rows by terms: the slopes, and the interactions, that would fit a few patients exactly.

    `study` holds the patients with an outcome.
    """
    withheld = np.zeros((2, len(encoding.terms)), dtype=bool)
    for j, covariate in enumerate(encoding.covariates):
        seen = ~np.isnan(study.x[:, j])
        values, arm = study.x[seen, j], study.arm[seen]
        terms = np.flatnonzero(encoding.owner == j)
        if covariate.levels is not None:
            factors = [(terms, values.astype(int))]
        else:
            factors = [
                (terms[[k]], unusual.astype(int))
                for k, column in enumerate(covariate.columns(values).T)
                if (unusual := _unusual(column)) is not None
            ]
        for own, codes in factors:
            counts = np.zeros((len(study.arms), len(own) + 1), dtype=int)
            np.add.at(counts, (arm, codes), 1)
            withheld[0, own] = _merged(counts.sum(axis=0, keepdims=True), min_cell)
            withheld[1, own] = withheld[0, own] | _merged(counts, min_cell)
    return withheld


def _unusual(values: Floats) -> Bools | None:
    """If half the patients or more share one value, the others are in effect a category."""
    middles = np.sort(values)[[(len(values) - 1) // 2, len(values) // 2]] if len(values) else ()
    return next((values != m for m in middles if 2 * np.sum(values == m) >= len(values)), None)


def _merged(counts: Ints, min_cell: int) -> Bools:
    """Which levels must join the first for no cell of `counts` (groups by levels) to be small."""
    joins = np.count_nonzero(is_small(counts, min_cell), axis=0) > 0
    joins[0] = True
    for level in np.argsort(counts.sum(axis=0), kind="stable"):
        if counts[:, level].any() and is_small(counts[:, joins].sum(axis=1), min_cell).any():
            joins[level] = True
    return joins[1:]
