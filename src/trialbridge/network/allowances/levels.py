"""Levels that a study does not use, which must not shift what the others show."""

from collections.abc import Mapping

import numpy as np

from trialbridge.core import Ints
from trialbridge.learners.by_arm.cumulative_logit import middle_cut
from trialbridge.network.first_stage import FirstStage
from trialbridge.network.options import NetworkOptions

# A level is unused if a study has nobody there, where the others would have this many.
EXPECTED = 10


def unused_levels(stages: Mapping[str, FirstStage], options: NetworkOptions) -> dict[str, Ints]:
    """Registries give the baseline, so only each other can show that one is out of line."""
    counts = {name: np.array(s.level_counts) for name, s in stages.items() if s.level_counts}
    of_all = sum(counts.values())
    of_registries = sum(own for name, own in counts.items() if options.is_registry(name))
    unused: dict[str, Ints] = {}
    for name, own in counts.items():
        others = (of_registries if options.is_registry(name) else of_all) - own
        absent = (own == 0) & (own.sum() * others >= EXPECTED * max(others.sum(), 1))
        absent &= not options.is_target(name)
        absent[stages[name].merged_levels] = True
        if absent.any():
            unused[name] = np.flatnonzero(absent)
    return unused


def widths_near(levels: Ints, stage: FirstStage) -> Ints:
    """The columns of their widths, and of their neighbours', where their patients were put."""
    near = np.concatenate([levels - 1, levels, levels + 1])
    widths = len(stage.terms) + near[(near > 0) & (near <= len(stage.shape_terms))]
    counted = stage.merges and stage.merges.levels
    if counted and counted[middle := middle_cut(len(counted))] == counted[middle + 1]:
        return np.append(widths, 0)  # Its intercept is then that of another cut.
    return widths
