"""Allowing for the rare categories that a site counted with another.

If a share q of those counted as M are really L, the arm's coefficient for M estimates
(1 − q)β_M + qβ_L, and it has none for L. The site tells only that they are under `min_cell`, so q
is what that and the category's share over all studies lead one to expect.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, softmax

from trialbridge.core import Floats
from trialbridge.data.labels import fold
from trialbridge.data.studies import Covariate, Encoding, MergedCategory
from trialbridge.network.first_stage import Arm, FirstStage

ROUNDS = 20


@dataclass(frozen=True)
class Unmerged:
    stage: FirstStage
    """With the moments that its arms would be expected to have without the merges."""
    expected: list[Floats]
    """For each arm: from a patient's (1, terms) as counted, to their expected true values."""
    terms: set[str]
    """Those of the categories that were merged."""

    def standardised(self, scale: Floats) -> list[Floats]:
        """`expected`, for terms less the study's centre and over `scale`."""
        units = np.diag(np.r_[1, scale])
        units[1:, 0] = self.stage.centre
        return [np.linalg.solve(units, one @ units) for one in self.expected]


def unmerged(stages: Mapping[str, FirstStage], encoding: Encoding) -> dict[str, Unmerged]:
    """For the studies that merged any."""
    covariates = dict(zip(encoding.names, encoding.covariates, strict=True))
    merges = {k: s.merges.categories for k, s in stages.items() if s.merges and s.merges.categories}
    kinds = {(one.covariate, one.rare): one for own in merges.values() for one in own}
    hidden = {kind: _hidden(stages, covariates[kind[0]], one) for kind, one in kinds.items()}
    done = {}
    for name, own in merges.items():
        stage, arms, expected, terms = stages[name], [], [], set[str]()
        for arm in stage.arms:
            moves = []
            for one in (one for one in own if fold(one.arm) == fold(arm.treatment)):
                covariate, n = covariates[one.covariate], hidden[one.covariate, one.rare]
                rare, into = (_terms_at(covariate, v, stage) for v in (one.rare, one.into))
                host = _indicator(covariate, one.into, one.rare, stage)
                moves.append((host, rare - into, n[name, fold(arm.treatment)]))
                terms.update(np.compress((rare != into)[1:], stage.terms).tolist())
            restored, matrix = _restored(arm, moves)
            arms.append(restored)
            expected.append(matrix)
        done[name] = Unmerged(stage.model_copy(update={"arms": arms}), expected, terms)
    return done


def _restored(arm: Arm, moves: list[tuple[Floats, Floats, float]]) -> tuple[Arm, Floats]:
    """Each move has the indicator of its host, the change in the terms, and its patients."""
    ones, counted = np.eye(len(arm.means) + 1), np.r_[1, arm.means]
    matrix, spread = ones.copy(), 0 * ones
    for host, change, n in moves:
        size = arm.n * host @ counted
        guests = [(d, m) for h, d, m in moves if (h == host).all()]
        # No guest was commoner than its host.
        room = min(1, size * len(guests) / (len(guests) + 1) / sum(m for _, m in guests))
        matrix += np.outer(change, host) * n * room / size
        spread += n * room * np.outer(change, change - sum(d * m for d, m in guests) * room / size)
    covariance = matrix[1:, 1:] @ arm.covariance @ matrix[1:, 1:].T
    covariance += spread[1:, 1:] / max(arm.n - 1, 1)
    return arm.model_copy(update={"means": matrix[1:] @ counted, "covariance": covariance}), matrix


def _terms_at(covariate: Covariate, value: str | float, stage: FirstStage) -> Floats:
    """In the places of the study's (1, terms), with zeros for the other covariates."""
    code = covariate.levels.index(str(value)) if covariate.levels else float(value)
    own = dict(zip(covariate.terms, covariate.columns(np.array([code]))[0], strict=True))
    return np.array([0, *(own.get(term, 0) for term in stage.terms)], dtype=float)


def _indicator(
    covariate: Covariate, value: str | float, other: str | float, stage: FirstStage
) -> Floats:
    """What multiplies (1, terms) to give 1 at `value`, and 0 at `other` and any further level."""
    at, first = _terms_at(covariate, value, stage), np.eye(len(stage.terms) + 1)[0]
    if covariate.levels is not None:
        return at if at.any() else first - np.isin(["", *stage.terms], covariate.terms)
    zero = _terms_at(covariate, other, stage)
    step = at - zero
    return np.asarray((step - first * (step @ zero)) / (step @ step))


def _hidden(
    stages: Mapping[str, FirstStage], covariate: Covariate, kind: MergedCategory
) -> dict[tuple[str, str], float]:
    """By study and arm: the mean of a Poisson count from 1 to `min_cell` − 1, at the EM share."""
    seen, everyone, arms = 0.0, 0, {}
    for name, stage in stages.items():
        if covariate.terms[0] not in stage.terms:
            continue
        indicator = _indicator(covariate, kind.rare, kind.into, stage)
        seen += sum(a.n * np.clip(indicator @ np.r_[1, a.means], 0, 1) for a in stage.arms)
        everyone += stage.n
        sizes = {fold(arm.treatment): arm.n for arm in stage.arms}
        for one in stage.merges.categories if stage.merges else ():
            if (one.covariate, one.rare) == (kind.covariate, kind.rare) and fold(one.arm) in sizes:
                assert stage.merges is not None
                n = sizes[fold(one.arm)]
                arms[name, fold(one.arm)] = n, np.arange(1, min(stage.merges.min_cell, n + 1))
    hidden = dict.fromkeys(arms, 1.0)
    for _ in range(ROUNDS):
        share = (seen + sum(hidden.values())) / everyone
        for key, (n, counts) in arms.items():
            hidden[key] = float(counts @ softmax(counts * np.log(n * share) - gammaln(counts + 1)))
    return hidden
