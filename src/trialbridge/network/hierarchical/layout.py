"""The coefficients that the hierarchical model pools, and how they give θ."""

from dataclasses import dataclass

import numpy as np

from trialbridge.core import Bools, Floats
from trialbridge.network import random_effects as random
from trialbridge.network.studies import Network

# The SD of modification by the baseline risk, over that by any one term.
RISK_FACTOR = 3.0


@dataclass(frozen=True)
class Layout:
    """What is pooled: α, β and δ; the classes' γ; those that are assumed; the trials' offset; λ;
    and the registries' shared offsets."""

    to_theta: Floats
    in_trial: Floats
    """The same, with the offset added to the intercept."""
    main: Bools
    """The coefficients of θ that come first."""
    shrunk: dict[str, Bools]
    """By the name of their τ."""
    assumed: Bools
    changes: Bools
    """The coefficients of θ that λ gives."""
    shared: Floats
    """Picks the shared offsets."""

    def padded(self, values: Floats) -> Floats:
        """Rows of θ that are zero for every γ and λ, as rows of what is pooled."""
        rest = np.zeros((len(self.assumed) - self.main.sum(), *values.shape[1:]))
        return np.concatenate([values[self.main], rest])

    def loadings(self, of_theta: Floats) -> Floats:
        """Likewise for a random effect, which may move λ."""
        if not of_theta[self.changes].any():
            return self.padded(of_theta)
        own = self.shrunk["changes"]
        moves = np.linalg.solve(self.to_theta[np.ix_(self.changes, own)], of_theta[self.changes])
        pooled = self.padded(of_theta - self.to_theta[:, own] @ moves)
        pooled[own] = moves
        return pooled


def layout_of(network: Network, offsets: Floats | None) -> Layout:
    unit, main = np.eye(network.size), ~network.interactions & ~network.changes
    conventions = network.options.conventions
    if conventions.symmetric_priors:
        interactions = random.interactions(network, centred=True)
        changes = random.changes(network, centred=True)
    else:
        interactions, changes = unit[:, network.interactions], unit[:, network.changes]
    if network.by_risk:
        interactions = np.hstack([interactions, RISK_FACTOR * random.by_risk(network)])
    # Trials have an offset if there are registries to differ from.
    offset = np.zeros((network.size, int(bool(network.trials and network.registries))))
    shared = 0 * offsets if offsets is not None and conventions.shared_confounding else unit[:, :0]
    assumed = random.assumed_interactions(network)
    blocks = [unit[:, main], interactions, assumed, offset, changes, shared]
    kind = np.repeat(range(6), [block.shape[1] for block in blocks])
    to_theta = np.hstack(blocks)
    in_trial = to_theta + random.intercept(network) * (kind == 3)
    shrunk = {"offsets": kind == 5} if shared.size else {}
    shrunk |= {"interactions": kind == 1} | ({"changes": kind == 4} if network.shape_terms else {})
    picks = np.eye(len(kind))[kind == 5]
    return Layout(to_theta, in_trial, main, shrunk, kind == 2, network.changes, picks)
