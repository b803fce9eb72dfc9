"""A model's baseline and calibration slope, fitted to new rows with its effects held fixed.

With η the model's linear predictor under the treatment received, and r its prognostic index,

    η' = η + a + (b − 1)(r − r̄),        κ' = κ + Δκ

(Steyerberg et al., Stat Med 2004;23:2567). r has the treatments' slopes averaged over these
patients, so the choice of control changes nothing. b comes from a fit in which each arm of each
study has its own a, so no difference between arms reaches it, confounded or not. One a for all
patients follows, at that b.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trialbridge.core import FitError, Floats, Ints
from trialbridge.learners.likelihood import Block
from trialbridge.learners.matrices import inverse, solve
from trialbridge.network.allowances import spread
from trialbridge.network.studies import FREE_SD
from trialbridge.outcomes.base import OutcomeType

# The prior SD of each Δκ. It decides only what the rows cannot: an unused level, or late hazards.
SHAPE_SD = 1.0
MOST_STEPS, LONGEST_STEP = 200, 1.0
# The columns of an arm's `z`, which the model's own terms may follow.
LEVEL, INDEX, OFFSET = range(3)


@dataclass(frozen=True)
class Arm:
    """One arm of one study."""

    study: int
    treatment: int
    block: Block
    """Its `z` is (1, r − r̄, η)."""
    terms: Floats
    """The model's, less their centre."""
    shapes: Floats
    """κ."""


@dataclass(frozen=True)
class Update:
    estimate: Floats
    """φ = (a, b − 1, Δκ)."""
    covariance: Floats
    absorbed: Floats
    """−dφ/dθ, by treatment and then term: how much of an error in the model φ takes up."""
    between_studies: float
    """The variance of the studies' own a."""
    squares: Floats
    """Each arm's squared residuals about its own level, scaled for what was fitted."""


@dataclass(frozen=True)
class Baseline:
    """Its coefficients are each arm's a, and then b − 1 and Δκ."""

    arms: Sequence[Arm]
    outcome: OutcomeType
    treatments: int

    @cached_property
    def size(self) -> int:
        return len(self.arms) + 1 + len(self.arms[0].shapes)

    def update(self, with_slope: bool) -> Update:
        """It raises `FitError` if these rows cannot give one."""
        k, unit = len(self.arms), np.eye(self.size)
        common = np.column_stack([unit[:, :k].sum(axis=1), unit[:, k + 1 :]])
        prior = np.r_[np.zeros(k + 1), np.full(self.size - k - 1, SHAPE_SD**-2)]
        # An arm without events has no finite level of its own.
        free = prior + (np.arange(self.size) < k) * (not self.outcome.exact_quadratic) / FREE_SD**2
        own = unit if with_slope else np.delete(unit, k, axis=1)
        start = self._fitted(common, np.zeros(self.size), prior)
        by_arm = self._fitted(own, start, free, centre=start * (np.arange(self.size) < k))
        at = self._fitted(common, start + by_arm * unit[k], prior) if with_slope else start

        information = self._derivatives(at)[1]
        # The error of φ is this matrix times the score.
        on_slope = inverse(information + np.diag(free))[k] if with_slope else np.zeros(self.size)
        information += np.diag(prior)
        others = common.T - np.outer(common.T @ information[:, k], on_slope)
        influence = np.insert(solve(common.T @ information @ common, others), 1, on_slope, axis=0)

        left = [self.outcome.residuals(*self._own(g, by_arm))[0] for g in range(k)]
        n = sum(map(len, left))
        squares = np.array([u @ u for u in left]) * n / max(n - own.shape[1], 1)
        variance = squares.sum() / n if self.outcome.exact_quadratic else 1.0
        excess = own @ self._excess(by_arm, own, free) @ own.T
        return Update(
            estimate=np.r_[at[0], at[k:]],
            covariance=influence @ (variance * information + excess) @ influence.T,
            absorbed=np.tensordot(influence, self._with_model(at), 1),
            between_studies=self._between_studies(at, variance),
            squares=squares,
        )

    def _own(self, g: int, at: Floats) -> tuple[Block, Floats]:
        arm, k = self.arms[g], len(self.arms)
        return arm.block, np.r_[at[g], at[k], 1, arm.shapes + at[k + 1 :]]

    def _places(self, g: int) -> Ints:
        return np.r_[g, len(self.arms) : self.size]

    def _by_arm(self, at: Floats) -> Iterator[tuple[Ints, Floats, Floats]]:
        for g in range(len(self.arms)):
            score, information = self.outcome.derivatives(*self._own(g, at), 0)
            kept = np.delete(np.arange(len(score)), OFFSET)
            yield self._places(g), score[kept], information[np.ix_(kept, kept)]

    def _derivatives(self, at: Floats) -> tuple[Floats, Floats]:
        score, information = np.zeros(self.size), np.zeros((self.size, self.size))
        for places, own_score, own_information in self._by_arm(at):
            score[places] += own_score
            information[np.ix_(places, places)] += own_information
        return score, information

    def _fitted(
        self, moves: Floats, at: Floats, prior: Floats, centre: Floats | float = 0
    ) -> Floats:
        """Fisher scoring along the columns of `moves`. A step that turns back is halved."""
        last, share = np.zeros(self.size), 1.0
        for _ in range(MOST_STEPS):
            score, information = self._derivatives(at)
            score, information = score - prior * (at - centre), information + np.diag(prior)
            step = moves @ solve(moves.T @ information @ moves, moves.T @ score)
            if self.outcome.exact_quadratic or step @ score < 1e-10:
                return np.asarray(at + step)
            share = share / 2 if last @ score < 0 else min(1.5 * share, 1)
            last = step * share * LONGEST_STEP / max(np.abs(step).max(), LONGEST_STEP)
            at = at + last
        raise FitError("the fit does not converge")

    def _excess(self, at: Floats, moves: Floats, prior: Floats) -> Floats:
        """What overdispersion and clusters add to the variance of the score along `moves`."""
        clustered = any(arm.block.cluster is not None for arm in self.arms)
        excess = np.zeros((moves.shape[1],) * 2)
        if not (clustered or self.outcome.per_exposure):
            return excess
        parts = []
        for g, (places, _, own) in enumerate(self._by_arm(at)):
            z = self.arms[g].block.z
            shapes = np.tile(own[LEVEL, OFFSET:] / own[LEVEL, LEVEL], (len(z), 1))
            rows = np.hstack([z[:, :OFFSET], shapes]) @ moves[places]
            parts.append((rows, *self.outcome.residuals(*self._own(g, at)), np.full(len(z), g)))
        information = moves.T @ (self._derivatives(at)[1] + np.diag(prior)) @ moves
        stacked = map(np.concatenate, zip(*parts, strict=True))
        fit = spread.Linearised(np.zeros(len(information)), information[None], *stacked)
        if self.outcome.per_exposure:
            k = spread.own_dispersion(fit).k
            excess += spread.between_patients(replace(fit, arm=0 * fit.arm), k, np.ones(1))
        if clustered:
            excess += spread.between_clusters(fit, self._clusters())
        return excess

    def _clusters(self) -> Ints:
        """A patient who was randomised alone is a cluster."""
        labels, used = [], 0
        for _, y, _, _, cluster in (arm.block for arm in self.arms):
            labels.append(used + (np.arange(len(y)) if cluster is None else cluster))
            used = labels[-1].max() + 1
        return np.concatenate(labels)

    def _with_model(self, at: Floats) -> Floats:
        """The information between these coefficients and each treatment's θₜ."""
        terms = self.arms[0].terms.shape[1]
        cross = np.zeros((self.size, self.treatments, 1 + terms + len(self.arms[0].shapes)))
        for g, arm in enumerate(self.arms):
            block, own = self._own(g, at)
            wide = block._replace(z=np.hstack([block.z, arm.terms]))
            padded = np.insert(own, OFFSET + 1, np.zeros(terms))
            information = self.outcome.derivatives(wide, padded, 0)[1]
            rows = np.delete(information, np.s_[OFFSET : OFFSET + 1 + terms], axis=0)
            cross[self._places(g), arm.treatment] += np.delete(rows, [INDEX, OFFSET], axis=1)
        return cross

    def _between_studies(self, at: Floats, variance: float) -> float:
        """By moments, over the patients."""
        score, information = self._derivatives(at)
        study, k = [arm.study for arm in self.arms], len(self.arms)
        u, w = (np.bincount(study, part[:k]) for part in (score, np.diag(information)))
        return max(float(np.sum(u**2 / w) - variance * (len(w) - 1)) / w.sum(), 0) * (len(w) > 1)
