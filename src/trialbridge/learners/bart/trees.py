"""Trees and rows as bit sets, which the sampler works on.

A tree is a heap: node k has children 2k + 1 and 2k + 2. Its leaves, and its twigs (nodes whose
children are both leaves), are the set bits of one integer each. A node's rows are set bits too,
64 to a word. Covariates come as bins, one line a column with the arm last; a bin that is at most
a node's cut goes left.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from trialbridge.core import Bools, Floats

Bins = NDArray[np.uint8]
Words = NDArray[np.int64]
Singles = NDArray[np.float32]

WORD = 64
DEPTH = 5  # The deepest heap that fits a word. The prior goes deeper in one tree of 20,000.
NODES = 2 ** (DEPTH + 1) - 1
CUTS = 100

NODE = np.dtype(
    [
        ("column", "i8"),
        ("cut", "i8"),
        ("size", "f8"),  # The trial's rows in the node
        ("total", "f8"),  # Their sum of y less the other trees
        ("value", "f8"),
        ("control_share", "f8"),  # The target's weight in the node, were all of it in that arm
        ("treated_share", "f8"),
    ],
    align=True,
)


class Forest(NamedTuple):
    nodes: Any
    """NODE by node and tree, whose fields numba reads as attributes."""
    members: Words
    """The trial's rows, by node, tree and word."""
    leaves: Words
    twigs: Words


class Patients(NamedTuple):
    sets: Words
    """See `bin_sets`."""
    cuts: int
    """A column's bins run from 0 to this."""
    y: Floats
    latent: Singles
    """The normal variable behind a probit model's outcome; otherwise unused."""
    residuals: Singles
    proposed: Words
    """Room for the rows that a proposed rule sends left."""


class Points(NamedTuple):
    """Rows at which the forest is evaluated under both arms."""

    sets: Words
    weights: Singles
    selected: Words
    """Room for the rows in one node."""
    fits: Singles
    """Room for sums of leaf values: under control, under treatment and under both."""
    sums: Floats
    """By row and arm, the expected outcomes of all evaluations."""


def stumps(bins: Bins, y: Floats, trees: int, cuts: int = CUTS) -> tuple[Forest, Patients]:
    """The sampler's start: every tree is one leaf, of value zero."""
    everyone = _packed(_padded(np.ones(len(y)), bool))
    nodes = np.zeros((NODES, trees), NODE)
    nodes["size"][0] = len(y)
    nodes["control_share"][0] = nodes["treated_share"][0] = 1
    members = np.zeros((NODES, trees, len(everyone)), np.int64)
    members[0] = everyone
    leaves, twigs = np.ones(trees, np.int64), np.zeros(trees, np.int64)
    forest = Forest(nodes, members, leaves, twigs)
    latent, residuals = y.astype(np.float32), _padded(y, np.float32)
    return forest, Patients(bin_sets(bins), cuts, y.astype(float), latent, residuals, everyone)


def points(bins: Bins, weights: Floats) -> Points:
    sets, fits = bin_sets(bins), _padded(np.zeros((3, len(weights))), np.float32)
    selected, sums = np.zeros(sets.shape[2], np.int64), np.zeros((len(weights), 2))
    return Points(sets, _padded(weights, np.float32), selected, fits, sums)


def bin_sets(bins: Bins) -> Words:
    """For each column: 8 sets of rows whose bin's last octal digit is at most 0, 1, …, and then
    those whose bin is under 0, 8, 16, …. Three of them give the rows left of any cut."""
    bins, steps = _padded(bins, np.uint8)[:, None], np.arange(CUTS + 9, dtype=np.uint8)[:, None]
    return np.hstack([_packed(bins & 7 <= steps[:8]), _packed(bins < steps[::8])])


def _packed(rows: Bools) -> Words:
    return np.packbits(rows, axis=-1, bitorder="little").view("<i8")


def _padded(values: NDArray[Any], kind: DTypeLike) -> NDArray[Any]:
    """A copy whose lines are whole words, starting on a cache line so that no vector spans two."""
    *lines, length = values.shape
    shape = (*lines, -(-length // WORD) * WORD)
    size = math.prod(shape) * np.dtype(kind).itemsize
    memory = np.zeros(size + 64, np.uint8)
    padded = memory[-memory.ctypes.data % 64 :][:size].view(kind).reshape(shape)
    padded[..., :length] = values
    return padded
