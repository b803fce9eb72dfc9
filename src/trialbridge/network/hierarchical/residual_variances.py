"""The residual variances by which the hierarchical model weights a continuous outcome.

A study's own fit takes one variance for all its arms. With a skewed outcome, a small study's
variance moves with its errors and biases the weights. With unequal arms, one variance gives the
wrong standard error. So variances are drawn towards those of the other studies of that design, and
differ by treatment as far as all the studies together show.
"""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.likelihood import design_squares
from trialbridge.learners.matrices import inverse, solve
from trialbridge.network.first_stage import FirstStage
from trialbridge.network.studies import Network

# The variance of a study's design counts as this many degrees of freedom beside its own.
DESIGN_DF = 200
# Treatments share one variance until Bartlett's χ² is this many times its degrees of freedom.
EVIDENCE = 4
LEAST_RATIO = 0.01


@dataclass(frozen=True)
class Moderated:
    covariances: dict[str, Floats]
    """In place of those of the studies' plain fits."""
    by_treatment: Floats
    """Each treatment's residual variance, up to a factor."""


def moderate(network: Network) -> Moderated:
    known = all(stage.fits["plain"].residual_variance for stage in network.stages.values())
    if not (known and network.options.conventions.moderated_variances):
        return Moderated({}, np.ones(len(network.treatments)))
    ratios = _by_study(network, network.trials) | _by_study(network, network.registries)
    grams = {name: _Grams(stage) for name, stage in network.stages.items()}
    # An arm's degrees of freedom are its patients less their leverages.
    dfs = {
        name: np.maximum([arm.n for arm in stage.arms] - grams[name].leverages(), 0)
        for name, stage in network.stages.items()
    }
    places = {
        name: [network.treatments.index(t) for t in stage.treatments]
        for name, stage in network.stages.items()
    }
    squares, df = np.zeros((2, len(network.treatments)))
    for name, stage in network.stages.items():
        if stage.residual_shares is not None and len(stage.arms) > 1:
            squares[places[name]] += stage.residual_shares * (dfs[name].sum() - 3) / ratios[name]
            df[places[name]] += dfs[name]
    by_treatment, covariances = _shrunk(squares, df), {}
    for name, ratio in ratios.items():
        own = by_treatment[places[name]]
        own = ratio * own / np.average(own, weights=dfs[name])
        scaling = solve(grams[name].weighted(), grams[name].weighted(np.sqrt(own)))
        factors = network.factors(name, network.fit(name, "plain"))
        scaling = scaling * np.outer(factors, 1 / factors)
        covariances[name] = scaling @ network.estimate(name, "plain").covariance @ scaling.T
    return Moderated(covariances, by_treatment)


def _by_study(network: Network, names: list[str]) -> dict[str, float]:
    """Each study's moderated variance over its own."""
    if not names:
        return {}
    fits = [network.stages[name].fits["plain"] for name in names]
    own = np.array([fit.residual_variance for fit in fits], dtype=float)
    df = np.array([network.stages[k].n for k in names]) - [len(fit.coefficients) for fit in fits]
    # Under a flat prior the divisor is df - 3, and the studies share that loss.
    squares, divisors = own * (df - 3), df - 3 * df / df.sum()
    moderated = (squares + DESIGN_DF * squares.sum() / divisors.sum()) / (divisors + DESIGN_DF)
    return dict(zip(names, moderated / own, strict=True))


class _Grams:
    """Each arm's Σ zzᵀ, in the study's own units."""

    def __init__(self, stage: FirstStage) -> None:
        unit = np.ones(len(stage.terms))
        self.squares = np.array([arm.squares(stage.centre, unit) for arm in stage.arms])
        self.columns = stage.columns(stage.fits["plain"])

    def weighted(self, by_arm: Floats | float = 1.0) -> Floats:
        """ZᵀWZ."""
        return design_squares(list((self.squares.T * by_arm).T))[self.columns][:, self.columns]

    def leverages(self) -> Floats:
        """Their total in each arm: tr((ZᵀZ)⁻¹ZₐᵀZₐ)."""
        arms, width = self.squares.shape[:2]
        covariance = np.zeros((arms * width, arms * width))
        covariance[np.ix_(self.columns, self.columns)] = inverse(self.weighted())
        blocks = covariance.reshape(arms, width, arms, width)
        of_arms = [
            blocks[0, :, 0] + bool(a) * (2 * blocks[0, :, a] + blocks[a, :, a]) for a in range(arms)
        ]
        return np.asarray(np.sum(self.squares * of_arms, axis=(1, 2)))


def _shrunk(squares: Floats, df: Floats) -> Floats:
    """Variances over their pooled value, shrunk on the log scale unless they clearly differ."""
    ratios, seen = np.ones(len(df)), df >= 1
    if seen.sum() > 1:
        logs = np.log(np.maximum(squares[seen] / df[seen] * df.sum() / squares.sum(), LEAST_RATIO))
        bartlett = max(-float(df[seen] @ logs), 1e-9)
        trust = max(1 - (EVIDENCE * (seen.sum() - 1) / bartlett) ** 2, 0)
        # The last factor widens normal limits about as Student's t would, for a small arm.
        ratios[seen] = np.exp(trust * (logs + 3 / np.maximum(df[seen], 3)))
    return ratios
