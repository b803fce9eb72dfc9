"""The backfitting sampler of Chipman, George and McCulloch (2010), on the bit sets of `trees`.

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
from scipy.special import ndtr

from trialbridge.core import Floats
from trialbridge.core.jit import helper, inlined, jit
from trialbridge.learners.bart.trees import (
    DEPTH,
    NODES,
    WORD,
    Forest,
    Patients,
    Points,
    Singles,
    Words,
)

CONTROL, TREATED, BOTH = 0, 1, 2
DIGITS = 48
ONE = 1 << DIGITS
BITS = 1 << np.arange(32, dtype=np.uint32)

_depth = np.log2(np.arange(NODES // 2) + 1).astype(int)
_splits = np.append(0.95 / (1 + np.arange(DEPTH)) ** 2, 0)
SPLIT_ODDS = _splits[_depth] * (1 - _splits[_depth + 1]) ** 2 / (1 - _splits[_depth])
"""By node that may split, the prior odds of a twig against a leaf."""

PHI_STEPS, PHI_REACH = 256, 8.0
PHI = ndtr(np.arange(2 * PHI_REACH * PHI_STEPS + 2) / PHI_STEPS - PHI_REACH)
"""Φ on a grid from −8 to 8. Interpolation is within 5e-7, and far cheaper than erfc."""


class Prior(NamedTuple):
    probit: bool
    leaf_variance: float
    squares: float
    """νλ, the sum of squares that the prior adds to the residuals'."""


@intrinsic  # type: ignore[untyped-decorator]
def _sum(_: Any, values: Any, rows: Any) -> Any:
    """values[rows].sum(), a word at a time. A plain loop is slower, and its order of additions
    would differ between processors, as the draws then would."""

    def code(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
        data = context.make_array(values)(context, builder, args[0]).data
        words = context.make_array(rows)(context, builder, args[1])
        singles, index = ir.VectorType(ir.FloatType(), WORD), ir.IntType(32)
        sums = cgutils.alloca_once_value(builder, singles(None))
        # A step of 1 that LLVM cannot foresee keeps it from unrolling, which slows a short loop.
        step = builder.lshr(words.itemsize, words.itemsize.type(3))
        with cgutils.for_range_slice(builder, step.type(0), words.nitems, step) as (at, _):
            word = builder.load(builder.gep(words.data, [at]))
            mask = builder.bitcast(word, ir.VectorType(ir.IntType(1), WORD))
            place = builder.gep(builder.bitcast(data, singles.as_pointer()), [at])
            old = builder.load(sums)
            new = builder.fadd(old, builder.load(place, align=4))
            builder.store(builder.select(mask, new, old), sums)
        total = builder.load(sums)
        for half in 32, 16, 8, 4, 2, 1:
            lanes = (ir.VectorType(index, half)(list(range(k, k + half))) for k in (0, half))
            total = builder.fadd(*(builder.shuffle_vector(total, total, part) for part in lanes))
        return builder.extract_element(total, index(0))

    return types.float32(values, rows), code


@helper
def _add(values: Singles, rows: Words, amount: float) -> None:
    """values[rows] += amount, by half words, so that a mask's lanes are as wide as the values."""
    for half in range(2 * len(rows)):
        bits = np.uint32(rows[half >> 1] >> 32 * (half & 1))
        for i in range(32):
            chosen = np.uint32(bits & BITS[i])
            values[np.uint64(32 * half + i)] += np.float32(amount) if chosen else np.float32(0)


@helper
def _count(word: int) -> int:
    """The set bits. LLVM knows this loop, and puts the processor's own instruction in its place."""
    count = 0
    while word:
        word, count = word & (word - 1), count + 1
    return count


@helper
def _first(nodes: int) -> int:
    return _count((nodes - 1) & ~nodes)


@helper
def _pick(uniform: int, choices: int) -> tuple[int, int]:
    """One of `choices`, from a uniform number under ONE; and another from its unused digits."""
    return uniform * choices >> DIGITS, uniform * choices & (ONE - 1)


@helper
def _at_most(sets: Words, column: int, word: int, cut: int) -> int:
    """The rows of one word whose bin is at most `cut`, from `trees.bin_sets`."""
    eights = 8 + (cut >> 3 & 15)
    return sets[column, eights, word] | sets[column, eights + 1, word] & sets[column, cut & 7, word]


@helper
def _select(nodes: Any, k: int, t: int, sets: Words, selected: Words) -> int:
    """Put the points of node k in tree t into `selected`, and return the arm that leads there."""
    arm = BOTH
    for word in range(len(selected)):
        selected[word] = -1
    while k:
        right, k = ~k & 1, (k - 1) >> 1
        column, cut = nodes[k, t].column, nodes[k, t].cut
        if column == len(sets):
            arm = right
        else:
            for word in range(len(selected)):
                selected[word] &= _at_most(sets, column, word, cut) ^ -right
    return arm


@helper
def _share(node: Any, left: Any, right: Any, arm: int, share: float) -> None:
    """Divide the target's weight in a node, of which `share` goes left under `arm`."""
    left.control_share = share if arm != TREATED else 0.0
    left.treated_share = share if arm != CONTROL else 0.0
    right.control_share = node.control_share - left.control_share
    right.treated_share = node.treated_share - left.treated_share


@helper
def _evidence(node: Any, size: float, total: float, ridge: float) -> tuple[float, float]:
    """(a, b) such that a split's marginal likelihood goes as exp(b / 2σ²)/√a.

    A leaf's own factor is √(k/(k + n))·exp(S²/(2σ²(k + n))), where the ridge k is σ²/τ². That is 1
    for an empty leaf, so sending nothing left is the same as not splitting.
    """
    left, right, others = ridge + size, ridge + node.size - size, node.total - total
    return left * right, (total * total * right + others * others * left) / (left * right)


@helper
def _log_under(x: float, bound: float) -> bool:
    """log x < bound. A float's bits give its logarithm to within 0.06, which mostly settles it."""
    gap = bound - int(np.float64(x).view(np.int64) - (1023 << 52)) * (math.log(2) / 2**52)
    return math.log(x) < bound if abs(gap - 0.03) < 0.03 else gap > 0


@helper
def _cuts_left(nodes: Any, k: int, t: int, column: int, high: int) -> tuple[int, int]:
    """The range of a column's cuts that the ancestors of node k leave."""
    low = 0
    while k:
        left, k = k & 1, (k - 1) >> 1
        rule = nodes[k, t]
        if rule.column == column and low <= rule.cut < high:
            low, high = (low, rule.cut) if left else (rule.cut + 1, high)
    return low, high


@helper
def _reshaped(leaves: int, twigs: int, k: int) -> tuple[int, int, float]:
    """The leaves and twigs once leaf k grows or twig k is pruned; and the ratio of the priors and
    of the two proposals' chances."""
    # As bits; the root's parent and sibling are no bit at all.
    itself, parent, sibling = 1 << k, 1 << ((k + 1) >> 1) >> 1, 1 << ((k + 1) ^ 1) >> 1
    after = leaves ^ (itself | 6 << 2 * k)
    new = twigs ^ (itself | (parent if leaves & sibling else 0))
    if leaves & itself:
        return after, new, SPLIT_ODDS[k] * _count(leaves) / _count(new)
    return after, new, _count(twigs) / (SPLIT_ODDS[k] * _count(after))


@inlined
def _sweep(
    forest: Forest,
    trial: Patients,
    target: Points,
    prior: Prior,
    variance: float,
    whole: float,
    rng: np.random.Generator,
) -> tuple[float, float, float]:
    """Move each tree and draw its leaves. Returns the target's two means, and an `offset`.

    A tree's first leaf needs no pass over the rows. Its total is what the others leave of `whole`,
    the residuals' sum, and its change goes into `offset`, which every residual is still owed.
    This is one function because numba would count references to each array passed to a second.
    """
    nodes, members, all_leaves, all_twigs = forest
    sets, cuts, _, _, residuals, proposed = trial
    target_sets, weights, selected, _, _ = target
    ridge = variance / prior.leaf_variance
    control = treated = offset = 0.0
    for t in range(len(all_leaves)):
        kind, uniform = _pick(math.floor(rng.random() * ONE), 10)
        leaves, twigs = all_leaves[t], all_twigs[t]
        rest = leaves & (leaves - 1)
        while rest:
            leaf = nodes[_first(rest), t]
            total = _sum(residuals, members[_first(rest), t]) + leaf.size * offset
            leaf.total, whole = total + leaf.size * leaf.value, whole - total
            rest &= rest - 1
        leaf = nodes[_first(leaves), t]
        leaf.total = whole + leaf.size * leaf.value

        # One Metropolis-Hastings step: grow a leaf, prune a twig, or change a twig's rule. The
        # first two are equally likely and new rules come from their prior, so those chances cancel.
        grow, prune = kind < 3, kind >= 7
        rest = leaves if grow else twigs
        place, uniform = _pick(uniform, _count(rest))
        while place:
            rest, place = rest & (rest - 1), place - 1
        k = _first(rest)
        if k < len(SPLIT_ODDS):
            node, left, right = nodes[k, t], nodes[2 * k + 1, t], nodes[2 * k + 2, t]
            odds, total, column, cut, size = 1.0, 0.0, 0, 0, 0
            if grow or prune:
                leaves, twigs, odds = _reshaped(leaves, twigs, k)
            if grow:
                left.size = left.total = 0.0
                left.value = right.value = node.value
            else:
                node.total = left.total + right.total
            if not prune:
                column, uniform = _pick(uniform, len(sets))
                low, high = _cuts_left(nodes, k, t, column, cuts)
                # With no cut left this is `high`, which sends every row left and so is refused.
                cut, uniform = _pick(uniform, high - low)
                cut, stay = low + cut, 0
                for word in range(len(proposed)):
                    rows = members[k, t, word] & _at_most(sets, column, word, cut)
                    proposed[word], size = rows, size + _count(rows)
                    stay += _count(rows & members[2 * k + 1, t, word])
                fitted = stay * left.value + (size - stay) * right.value
                total = _sum(residuals, proposed) + (fitted + size * offset)
            a, b = _evidence(node, left.size, left.total, ridge)
            new_a, new_b = _evidence(node, size * 1.0, total, ridge)
            bar = uniform / (ONE * odds)
            accept = _log_under(bar * bar / a * new_a, (new_b - b) * (1 / variance))
            if accept & (prune | (size > 0) & (size < node.size)):
                all_leaves[t], all_twigs[t] = leaves, twigs
                if not grow:  # With one value, the node's residuals hold however it is divided.
                    _add(residuals, members[2 * k + 1, t], left.value - right.value)
                    node.value = left.value = right.value
                if not prune:
                    node.column, node.cut = column, cut
                    left.size, right.size = size, node.size - size
                    left.total, right.total = total, node.total - total
                    for word in range(len(proposed)):
                        members[2 * k + 1, t, word] = proposed[word]
                        members[2 * k + 2, t, word] = proposed[word] ^ members[k, t, word]
                    if not prior.probit:
                        arm = _select(nodes, 2 * k + 1, t, target_sets, selected)
                        _share(node, left, right, arm, _sum(weights, selected))

        rest = leaves = all_leaves[t]
        whole = shift = 0.0
        while rest:
            leaf = nodes[_first(rest), t]
            shrink, sd = 1 / (ridge + leaf.size), math.sqrt(variance * (ridge + leaf.size))
            value = shrink * (leaf.total + sd * rng.standard_normal())
            if rest == leaves:
                shift = leaf.value - value
            else:
                _add(residuals, members[_first(rest), t], leaf.value - shift - value)
            leaf.value = value
            whole += leaf.total - leaf.size * value
            control += value * leaf.control_share
            treated += value * leaf.treated_share
            rest &= rest - 1
        offset += shift
    return control, treated, offset


@helper
def _evaluate(forest: Forest, points: Points, probit: bool) -> tuple[float, float]:
    """Add each point's expected outcomes to `points.sums`, and return their weighted means."""
    nodes, _, leaves, _ = forest
    sets, weights, selected, fits, sums = points
    offset = control = treated = 0.0
    for t in range(len(leaves)):
        first, rest = nodes[_first(leaves[t]), t].value, leaves[t] & (leaves[t] - 1)
        offset += first
        while rest:
            k, rest = _first(rest), rest & (rest - 1)
            arm = _select(nodes, k, t, sets, selected)
            _add(fits[arm], selected, nodes[k, t].value - first)
    for i in range(len(sums)):
        both = offset + fits[BOTH, i]
        f0, f1 = both + fits[CONTROL, i], both + fits[TREATED, i]
        if probit:
            f0, f1 = _phi(f0), _phi(f1)
        control, treated = control + weights[i] * f0, treated + weights[i] * f1
        fits[CONTROL, i] = fits[TREATED, i] = fits[BOTH, i] = 0
        sums[i, CONTROL] += f0
        sums[i, TREATED] += f1
    return control, treated


@helper
def _phi(f: float) -> float:
    f = -PHI_REACH if f < -PHI_REACH else f if f < PHI_REACH else PHI_REACH
    place = (f + PHI_REACH) * PHI_STEPS
    below = np.uintp(place)
    return PHI[below] + (place - below) * (PHI[below + np.uintp(1)] - PHI[below])


@inlined
def _normal_above(bound: float, rng: np.random.Generator) -> float:
    """A truncated standard normal; in the tail, by Robert's (1995) exponential proposal."""
    while bound < 0.3:
        z = rng.standard_normal()
        if z > bound:
            return z
    rate = (bound + math.sqrt(bound * bound + 4)) / 2
    while True:
        z = bound - math.log(1 - rng.random()) / rate
        if rng.random() < math.exp((rate - z) * (z - rate) / 2):
            return z


@jit()
def sample(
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
) -> None:
    """Run a sweep for each line of `trace`, which receives the two target means and σ.

    After `burn_in`, every `thinning`-th sweep evaluates `rows`.
    """
    _, _, y, latent, residuals, _ = trial
    for sweep in range(len(trace)):
        whole, squares = 0.0, prior.squares
        for i in range(len(y)):
            if prior.probit:  # Albert and Chib (1993)
                f, sign = latent[i] - residuals[i], 2 * y[i] - 1
                residuals[i] = sign * _normal_above(-sign * f, rng)
                latent[i] = f + residuals[i]
            whole += residuals[i]
        control, treated, offset = _sweep(forest, trial, target, prior, variance, whole, rng)
        for i in range(len(y)):
            residuals[i] += offset
            squares += residuals[i] * residuals[i]
        if not prior.probit:
            variance = squares / chi_squares[sweep]
        if sweep >= burn_in:
            if len(rows.sums) > 0 and (sweep - burn_in) % thinning == 0:
                _evaluate(forest, rows, prior.probit)
            if prior.probit:  # A mean of risks is not a sum over leaves.
                control, treated = _evaluate(forest, target, prior.probit)
        trace[sweep, 0], trace[sweep, 1], trace[sweep, 2] = control, treated, math.sqrt(variance)


@jit()
def reseat(forest: Forest, trial: Patients, target: Points) -> None:
    """Send new rows down trees that have only their rules and values, and a root of everyone.

    The residuals come in as the outcomes, and leave without the trees' fit.
    """
    nodes, members, leaves, _ = forest
    for t in range(len(leaves)):
        waiting, nodes[0, t].size = 1, len(trial.y)
        while waiting:
            k, waiting = _first(waiting), waiting & (waiting - 1)
            node = nodes[k, t]
            if leaves[t] >> k & 1:
                _add(trial.residuals, members[k, t], -node.value)
                continue
            left, right = nodes[2 * k + 1, t], nodes[2 * k + 2, t]
            waiting, left.size = waiting | 6 << 2 * k, 0.0
            for word in range(members.shape[2]):
                rows = members[k, t, word] & _at_most(trial.sets, node.column, word, node.cut)
                members[2 * k + 1, t, word] = rows
                members[2 * k + 2, t, word] = rows ^ members[k, t, word]
                left.size += _count(rows)
            right.size = node.size - left.size
            arm = _select(nodes, 2 * k + 1, t, target.sets, target.selected)
            _share(node, left, right, arm, _sum(target.weights, target.selected))
