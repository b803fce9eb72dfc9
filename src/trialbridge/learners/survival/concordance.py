"""Counting the pairs for Harrell's C index."""

import numpy as np

from trialbridge.core import Floats, Ints
from trialbridge.core.jit import jit


@jit()
def concordant(codes: Ints, starts: Ints, status: Floats, size: int) -> Floats:
    """Each patient's agreeing pairs, and all their pairs, counted by code in a Fenwick tree.

    One pass sets each event against those who left later, and one each patient against the events
    before them.
    """
    counts, groups = np.zeros((2, len(codes))), len(starts) - 1
    for back in range(2):
        tree, tied, seen = np.zeros(size + 1), np.zeros(size), 0
        for step in range(groups):
            group = groups - 1 - step if back else step
            start, end = starts[group], starts[group + 1]
            for i in range(start, end if back or status[start] else start):
                node = codes[i]
                below = tied[node] / 2
                while node > 0:
                    below += tree[node]
                    node -= node & -node
                counts[0, i] += seen - below if back else below
                counts[1, i] += seen
            for i in range(start, end if not back or status[start] else start):
                tied[codes[i]] += 1
                seen += 1
                node = codes[i] + 1
                while node <= size:
                    tree[node] += 1
                    node += node & -node
    return counts
