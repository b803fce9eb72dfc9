"""The backfitting sampler of Chipman, George and McCulloch (2010), on bit sets.

A tree is a heap: node k has children 2k + 1 and 2k + 2. Its leaves, and its twigs (nodes whose
children are both leaves), are the set bits of one integer each. A node's rows are set bits too,
64 to a word. Covariates come as bins, one line a column with the arm last; a bin that is at most
a node's cut goes left.

A node at depth d splits with chance 0.95/(1 + d)², on a uniform column, at a uniform cut among
those that its ancestors leave. Trees with an empty leaf have no prior mass.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray
from scipy.special import ndtr

from trialbridge.core import Floats
from trialbridge.core.jit import jit

Bins = NDArray[np.uint8]
Words = NDArray[np.int64]
Singles = NDArray[np.float32]
Nodes = Any  # An array of NODE, whose fields numba reads as attributes.

WORD = 64
DEPTH = 5  # The deepest heap that fits a word. The prior goes deeper in one tree of 20,000.
NODES = 2 ** (DEPTH + 1) - 1
GROW = PRUNE = 0.3  # Equal, so that they cancel in the Metropolis-Hastings ratio.
CONTROL, TREATED, BOTH = 0, 1, 2

_depth = np.log2(np.arange(NODES) + 1).astype(int)
_splits = np.where(np.arange(DEPTH + 2) < DEPTH, 0.95 / (1 + np.arange(DEPTH + 2)) ** 2, 0)
SPLIT_ODDS = _splits[_depth] * (1 - _splits[_depth + 1]) ** 2 / (1 - _splits[_depth])
"""By node, the prior odds of a twig against a leaf."""

PHI_STEPS, PHI_REACH = 256, 8
PHI = ndtr(np.arange(2 * PHI_REACH * PHI_STEPS + 2) / PHI_STEPS - PHI_REACH)
"""Φ on a grid from −8 to 8. Interpolation is within 5e-7, and far cheaper than erfc."""

NODE = np.dtype(
    [
        ("column", "i4"),
        ("cut", "i4"),
        ("size", "f8"),  # The trial's rows in the node
        ("total", "f8"),  # Their sum of y less the other trees
        ("value", "f8"),
        ("control_share", "f8"),  # The target's weight in the node, were all of it in that arm
        ("treated_share", "f8"),
    ]
)


class Forest(NamedTuple):
    nodes: Nodes
    """By node and tree."""
    members: Words
    """The trial's rows, by node, tree and word."""
    leaves: Words
    twigs: Words


class Patients(NamedTuple):
    bins: Bins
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

    bins: Bins
    weights: Singles
    selected: Words
    """Room for the rows in one node."""
    fits: Singles
    """Room for sums of leaf values, by CONTROL, TREATED and BOTH."""


class Prior(NamedTuple):
    probit: bool
    leaf_variance: float
    squares: float
    """νλ, the sum of squares that the prior adds to the residuals'."""


# Operations on a word of rows. They are written as vectors because compilers do not turn bit sets
# into masks, and because a fixed order of additions gives the same draws on every processor.

_SINGLES = ir.VectorType(ir.FloatType(), WORD)
_MASK = ir.VectorType(ir.IntType(1), WORD)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, unit: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, unit.as_pointer()), [index])


def _lanes(builder: Any, vector: Any, lanes: Any) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, order)


def _repeated(builder: Any, value: Any) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, WORD), None)
    return _lanes(builder, builder.insert_element(blank, value, ir.IntType(32)(0)), [0] * WORD)


@intrinsic  # type: ignore[untyped-decorator]
def _count(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, kinds, args: builder.ctpop(*args)


@intrinsic  # type: ignore[untyped-decorator]
def _at_most(_: Any, bins: Any, word: Any, cut: Any) -> Any:
    """The rows of one word whose bin is at most `cut`."""

    def code(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
        unit = ir.VectorType(ir.IntType(8), WORD)
        loaded = builder.load(_pointer(context, builder, bins, args[0], unit, args[1]), align=1)
        mask = builder.icmp_unsigned("<=", loaded, _repeated(builder, args[2]))
        return builder.bitcast(mask, ir.IntType(WORD))

    return types.int64(bins, types.int64, types.uint8), code


@intrinsic  # type: ignore[untyped-decorator]
def _add(_: Any, values: Any, rows: Any, amount: Any) -> Any:
    """values[rows] += amount"""

    def code(context: Any, builder: Any, kinds: Any, args: Any) -> None:
        words = context.make_array(rows)(context, builder, args[1])
        with cgutils.for_range(builder, words.nitems) as loop:
            mask = builder.bitcast(builder.load(builder.gep(words.data, [loop.index])), _MASK)
            place = _pointer(context, builder, values, args[0], _SINGLES, loop.index)
            old = builder.load(place, align=4)
            new = builder.fadd(old, _repeated(builder, args[2]))
            builder.store(builder.select(mask, new, old), place, align=4)

    return types.void(values, rows, types.float32), code


@intrinsic  # type: ignore[untyped-decorator]
def _sum(_: Any, values: Any, rows: Any) -> Any:
    """values[rows].sum()"""

    def code(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
        words = context.make_array(rows)(context, builder, args[1])
        sums = cgutils.alloca_once_value(builder, _SINGLES(None))
        with cgutils.for_range(builder, words.nitems) as loop:
            mask = builder.bitcast(builder.load(builder.gep(words.data, [loop.index])), _MASK)
            place = _pointer(context, builder, values, args[0], _SINGLES, loop.index)
            old = builder.load(sums)
            new = builder.fadd(old, builder.load(place, align=4))
            builder.store(builder.select(mask, new, old), sums)
        total = builder.load(sums)
        for half in 32, 16, 8, 4, 2, 1:
            low, high = range(half), range(half, 2 * half)
            total = builder.fadd(_lanes(builder, total, low), _lanes(builder, total, high))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(values, rows), code


# Nothing below allocates, and counting references to the arrays would take half of the time.
# `_nrt` is numba's own, undocumented switch for that; without it the draws are the same.
_step = jit(_nrt=False, forceinline=True)


@_step
def _first(nodes: int) -> int:
    return _count((nodes - 1) & ~nodes)


@_step
def _any_of(nodes: int, rng: np.random.Generator) -> int:
    for _ in range(int(rng.random() * _count(nodes))):
        nodes &= nodes - 1
    return _first(nodes)


@_step
def _select(tree: Nodes, node: int, points: Points) -> int:
    """Put the points in a node into `points.selected`, and return the arm that leads there."""
    arm, selected = BOTH, points.selected
    for word in range(len(selected)):
        selected[word] = -1
    while node:
        right, node = 1 - node % 2, (node - 1) // 2
        rule = tree[node]
        if rule.column == len(points.bins):
            arm = right
        else:
            for word in range(len(selected)):
                selected[word] &= _at_most(points.bins[rule.column], word, rule.cut) ^ -right
    return arm


@_step
def _propose(
    tree: Nodes, node: int, rows: Words, trial: Patients, rng: np.random.Generator
) -> tuple[int, int, int]:
    """Draw a node's rule from the prior: its column, its cut and how many rows go left."""
    column = int(rng.random() * len(trial.bins))
    low, high = 0, trial.cuts
    while node:
        left, node = node % 2, (node - 1) // 2
        if tree[node].column == column:
            if left:
                high = min(high, tree[node].cut)
            else:
                low = max(low, tree[node].cut + 1)
    # With no cut left this is `high`, which sends every row left and so is refused.
    cut = low + int(rng.random() * (high - low))
    size = 0
    for word in range(len(rows)):
        trial.proposed[word] = rows[word] & _at_most(trial.bins[column], word, cut)
        size += _count(trial.proposed[word])
    return column, cut, size


@_step
def _evidence(node: Any, size: float, total: float, ridge: float) -> tuple[float, float]:
    """(a, b) such that a split multiplies the marginal likelihood by √a·exp(b / 2σ²).

    A leaf's own factor is √(k/(k + n))·exp(S²/(2σ²(k + n))), where the ridge k is σ²/τ².
    """
    whole, left, right = ridge + node.size, ridge + size, ridge + node.size - size
    fit = total**2 / left + (node.total - total) ** 2 / right - node.total**2 / whole
    return ridge * whole / (left * right), fit


@_step
def _move(
    forest: Forest,
    t: int,
    trial: Patients,
    target: Points,
    prior: Prior,
    variance: float,
    rng: np.random.Generator,
) -> None:
    """One Metropolis-Hastings step: grow a leaf, prune a twig, or change a twig's rule.

    New rules come from their prior, which therefore cancels.
    """
    tree, leaves, twigs = forest.nodes[:, t], forest.leaves[t], forest.twigs[t]
    kind = rng.random()
    grow, prune = kind < GROW, kind >= 1 - PRUNE
    if not (grow or twigs):
        return
    k = _any_of(leaves if grow else twigs, rng)
    if SPLIT_ODDS[k] == 0:
        return
    node, left, right = tree[k], tree[2 * k + 1], tree[2 * k + 2]
    # As bits; the root's parent and sibling are no bit at all.
    itself, children, parent = 1 << k, 6 << 2 * k, 1 << (k + 1) // 2 >> 1
    ridge = variance / prior.leaf_variance

    odds, a, b = 1.0, 1.0, 0.0
    if grow:
        twigs = twigs & ~parent | itself
        odds = SPLIT_ODDS[k] * _count(leaves) / _count(twigs)
        leaves ^= itself | children
    else:
        node.total = left.total + right.total
        a, b = _evidence(node, left.size, left.total, ridge)
        a, b = 1 / a, -b
    if prune:
        leaves ^= itself | children
        odds = _count(twigs) / (SPLIT_ODDS[k] * _count(leaves))
        sibling = 1 << ((k + 1) ^ 1) >> 1
        twigs = twigs & ~itself | (parent if leaves & sibling else 0)
    else:
        column, cut, size = _propose(tree, k, forest.members[k, t], trial, rng)
        if size == 0 or size == node.size:
            return
        if grow:
            fitted = size * node.value
        else:
            stay = 0
            for word in range(len(trial.proposed)):
                stay += _count(trial.proposed[word] & forest.members[2 * k + 1, t, word])
            fitted = stay * left.value + (size - stay) * right.value
        total = _sum(trial.residuals, trial.proposed) + fitted
        new_a, new_b = _evidence(node, size, total, ridge)
        a, b = a * new_a, b + new_b
    if rng.random() >= odds * math.sqrt(a) * math.exp(b / (2 * variance)):
        return

    forest.leaves[t], forest.twigs[t] = leaves, twigs
    if not grow:
        # Give the whole node one value, so that the residuals hold however it is divided next.
        _add(trial.residuals, forest.members[2 * k + 1, t], left.value - right.value)
        node.value = right.value
    if prune:
        return
    node.column, node.cut = column, cut
    left.size, right.size = size, node.size - size
    left.total, right.total = total, node.total - total
    left.value = right.value = node.value
    for word in range(len(trial.proposed)):
        forest.members[2 * k + 1, t, word] = trial.proposed[word]
        forest.members[2 * k + 2, t, word] = trial.proposed[word] ^ forest.members[k, t, word]
    if not prior.probit:
        arm = _select(tree, 2 * k + 1, target)
        share = _sum(target.weights, target.selected)
        left.control_share, left.treated_share = share * (arm != TREATED), share * (arm != CONTROL)
        right.control_share = node.control_share - left.control_share
        right.treated_share = node.treated_share - left.treated_share


@_step
def _sweep(
    forest: Forest,
    trial: Patients,
    target: Points,
    prior: Prior,
    variance: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Update each tree given the others. Returns the target's mean of f under each arm."""
    ridge = variance / prior.leaf_variance
    control = treated = 0.0
    for t in range(len(forest.leaves)):
        leaves = forest.leaves[t]
        while leaves:
            k, leaves = _first(leaves), leaves & (leaves - 1)
            leaf = forest.nodes[k, t]
            leaf.total = _sum(trial.residuals, forest.members[k, t]) + leaf.size * leaf.value
        _move(forest, t, trial, target, prior, variance, rng)
        leaves = forest.leaves[t]
        while leaves:
            k, leaves = _first(leaves), leaves & (leaves - 1)
            leaf = forest.nodes[k, t]
            shrink = 1 / (ridge + leaf.size)
            value = leaf.total * shrink + math.sqrt(variance * shrink) * rng.standard_normal()
            _add(trial.residuals, forest.members[k, t], leaf.value - value)
            leaf.value = value
            control += value * leaf.control_share
            treated += value * leaf.treated_share
    return control, treated


@_step
def _evaluate(forest: Forest, points: Points, probit: bool) -> None:
    """Put each point's expected outcome into `points.fits`, at CONTROL and TREATED."""
    fits = points.fits
    for arm in range(3):
        for i in range(fits.shape[1]):
            fits[arm, i] = 0
    for t in range(len(forest.leaves)):
        leaves = forest.leaves[t]
        while leaves:
            k, leaves = _first(leaves), leaves & (leaves - 1)
            arm = _select(forest.nodes[:, t], k, points)
            _add(fits[arm], points.selected, forest.nodes[k, t].value)
    for arm in range(2):
        for i in range(fits.shape[1]):
            f = fits[arm, i] + fits[BOTH, i]
            if probit:
                place = (min(max(f, -PHI_REACH), PHI_REACH) + PHI_REACH) * PHI_STEPS
                below = int(place)
                f = PHI[below] + (place - below) * (PHI[below + 1] - PHI[below])
            fits[arm, i] = f


@_step
def _normal_above(bound: float, rng: np.random.Generator) -> float:
    """A truncated standard normal; in the tail, by Robert's (1995) exponential proposal."""
    while bound < 0.3:
        z = rng.standard_normal()
        if z > bound:
            return z
    rate = (bound + math.sqrt(bound**2 + 4)) / 2
    while True:
        z = bound - math.log(1 - rng.random()) / rate
        if rng.random() < math.exp(-((z - rate) ** 2) / 2):
            return z


@jit(_nrt=False)
def reseat(forest: Forest, trial: Patients, target: Points) -> None:
    """Send new rows down trees that have only their rules and values, and a root of everyone.

    The residuals come in as the outcomes, and leave without the trees' fit.
    """
    for t in range(len(forest.leaves)):
        tree, members, waiting = forest.nodes[:, t], forest.members[:, t], 1
        while waiting:
            k, waiting = _first(waiting), waiting & (waiting - 1)
            node = tree[k]
            arm = _select(tree, k, target)
            share = _sum(target.weights, target.selected)
            node.control_share, node.treated_share = (
                share * (arm != TREATED),
                share * (arm != CONTROL),
            )
            node.size = 0
            for word in range(members.shape[1]):
                node.size += _count(members[k, word])
            if forest.leaves[t] >> k & 1:
                _add(trial.residuals, forest.members[k, t], -node.value)
                continue
            waiting |= 6 << 2 * k
            for word in range(members.shape[1]):
                left = members[k, word] & _at_most(trial.bins[node.column], word, node.cut)
                members[2 * k + 1, word], members[2 * k + 2, word] = left, left ^ members[k, word]


@jit()
def sample(*arguments: Any) -> None:
    """`_sample`, entered with reference counts: without them, numba never frees the generator."""
    _sample(*arguments)


@jit(_nrt=False)
def _sample(
    forest: Forest,
    trial: Patients,
    target: Points,
    rows: Points,
    prior: Prior,
    variance: float,
    chi_squares: Floats,
    burn_in: int,
    thinning: int,
    rng: np.random.Generator,
    trace: Floats,
    row_sums: Floats,
) -> None:
    """Run a sweep for each line of `trace`, which receives the two target means and σ.

    After `burn_in`, every `thinning`-th sweep adds the expected outcomes of `rows` to `row_sums`.
    """
    for sweep in range(len(trace)):
        if prior.probit:  # Albert and Chib (1993)
            for i in range(len(trial.y)):
                f, sign = trial.latent[i] - trial.residuals[i], 2 * trial.y[i] - 1
                trial.residuals[i] = sign * _normal_above(-sign * f, rng)
                trial.latent[i] = f + trial.residuals[i]
        trace[sweep, 0], trace[sweep, 1] = _sweep(forest, trial, target, prior, variance, rng)
        if not prior.probit:
            squares = prior.squares
            for i in range(len(trial.y)):
                squares += trial.residuals[i] ** 2
            variance = squares / chi_squares[sweep]
        trace[sweep, 2] = math.sqrt(variance)
        if sweep < burn_in:
            continue
        if prior.probit:  # A mean of risks is not a sum over leaves.
            _evaluate(forest, target, prior.probit)
            control = treated = 0.0
            for i in range(len(target.weights)):
                control += target.weights[i] * target.fits[CONTROL, i]
                treated += target.weights[i] * target.fits[TREATED, i]
            trace[sweep, 0], trace[sweep, 1] = control, treated
        if len(row_sums) and (sweep - burn_in) % thinning == 0:
            _evaluate(forest, rows, prior.probit)
            for i in range(len(row_sums)):
                row_sums[i, 0] += rows.fits[CONTROL, i]
                row_sums[i, 1] += rows.fits[TREATED, i]
