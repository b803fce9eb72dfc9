"""Settings in which other outcomes and designs could go wrong. All the data are synthetic."""

from functools import partial

import numpy as np

from trialbridge.simulation.outcomes.designs import Clusters, Counts, Levels, Visits
from trialbridge.simulation.outcomes.survival import Survival
from trialbridge.simulation.scenario import Scenario, normal_and_binary

_survival = partial(
    Scenario,
    baseline=lambda x: 0.5 * x[:, 0] + 0.4 * x[:, 1] - 0.4,
    effect=lambda x: -0.5 + 0.2 * x[:, 0] + 0.2 * x[:, 1],
    comparator=lambda x: -0.2 + 0.2 * x[:, 0] + 0.2 * x[:, 1],
    survival=Survival(),
    trials=4,
    replicates=200,
)
_POOR_OVERLAP = {"selection": lambda x: 1.2 * (x[:, 0] + x[:, 1])}
_SICK_TREATED_LEAVE = Survival(dropout=lambda x, a: np.where(a, 0.5 * np.exp(1.5 * x[:, 0]), 0.1))
_CROSSING = Survival(timing=lambda t: np.where(t < 0.3, -1.2, 1.6))

SURVIVAL = [
    _survival("survival, mild selection"),
    _survival("survival, poor overlap", **_POOR_OVERLAP),
    _survival(
        "survival, delayed effect", survival=Survival(timing=lambda t: np.where(t < 0.3, 0.0, 2.0))
    ),
    _survival("survival, crossing curves", survival=_CROSSING),
    _survival(
        "survival, censoring by prognosis in one arm",
        baseline=lambda x: x[:, 0] + 0.4 * x[:, 1] - 0.4,
        survival=_SICK_TREATED_LEAVE,
    ),
    _survival("survival, unequal follow-up", survival=Survival(follow_up=(0.45, 0.8, 1.3, 1.6))),
    _survival("survival, ten trials of 60", trials=10, patients=60),
    _survival("survival, rare events", baseline=lambda x: 0.5 * x[:, 0] - 4),
    _survival("survival, heterogeneous trials", trials=5, heterogeneity=0.25),
    _survival("survival, crossing curves and poor overlap", survival=_CROSSING, **_POOR_OVERLAP),
    _survival(
        "survival, curved prognosis and censoring by it",
        baseline=lambda x: 0.4 * x[:, 0] ** 2 + 0.3 * x[:, 0] - 0.8,
        survival=Survival(dropout=lambda x, a: np.where(a, 0.25 * np.exp(0.6 * x[:, 0] ** 2), 0.1)),
    ),
    _survival(
        "survival, missing covariates and outcomes",
        missing_covariate=lambda x, a: 0.15 + 0.2 * x[:, 1],
        missing_outcome=lambda x, a: 0.2 * a * (x[:, 1] > 0),
        imputations=5,
    ),
    _survival("survival, baseline table", target="table"),
    _survival("survival, survey", target="survey"),
    _survival("survival, published comparator", target="published", trials=2, target_size=600),
]

_modest = partial(_survival, survival=None)
_count = partial(_modest, counts=Counts())
_SICK_TREATED_STOP = Counts(exposure=lambda x, a: np.exp(-0.5 * a * x[:, 0]))
_CURVED = {"baseline": lambda x: 0.25 * np.minimum(x[:, 0] ** 2, 6) + 0.3 * x[:, 0] - 0.5}
_DROPOUT = {"missing_outcome": lambda x, a: 0.1 + 0.4 * a * (x[:, 0] > 0.5)}
_ordinal = partial(_modest, levels=Levels(strength=(2.0, 1.2, 0.3, -0.6)))
_clustered = partial(_modest, cluster_trials=Clusters(), trials=1, patients=600)
_visits = partial(_modest, visits=Visits())
_baseline = partial(
    _modest,
    people=lambda rng, n: np.column_stack([normal_and_binary(rng, n), rng.normal(size=n)]),
    baseline=lambda x: 0.5 * x[:, 0] + 1.5 * x[:, 2],
    hidden=1,
)

DESIGNS = [
    _count("count, overdispersed"),
    _count("count, zero-inflated", counts=Counts(zeros=0.4, dispersion=0.5)),
    _count("count, one trial", counts=Counts(zeros=0.3), trials=1),
    _count("count, poor overlap", **_POOR_OVERLAP),
    _count("count, ten trials of 60", trials=10, patients=60),
    _count("count, rare events", baseline=lambda x: 0.5 * x[:, 0] - 4),
    _count("count, curved prognosis and exposure by it", counts=_SICK_TREATED_STOP, **_CURVED),
    _count("count, published comparator", target="published", trials=2, target_size=600),
    _ordinal("ordinal, odds not proportional"),
    _ordinal("ordinal, one trial", trials=1),
    _ordinal("ordinal, poor overlap", **_POOR_OVERLAP),
    _ordinal(
        "ordinal, rare levels, ten trials of 60",
        levels=Levels(cuts=(-4, 0, 0.1, 3)),
        trials=10,
        patients=60,
    ),
    _ordinal("ordinal, curved prognosis and dropout", **_CURVED, **_DROPOUT),
    _ordinal("ordinal, published comparator", target="published", trials=2, target_size=600),
    _clustered("clusters, 12"),
    _clustered("clusters, 40", cluster_trials=Clusters(count=40), patients=1200),
    _clustered("clusters, 12, binary", binary=True),
    _clustered(
        "clusters, 40, binary", cluster_trials=Clusters(count=40), patients=1200, binary=True
    ),
    _clustered("clusters, three trials of 12", trials=3),
    _clustered("clusters, 12, poor overlap and dropout", **_POOR_OVERLAP, **_DROPOUT),
    _clustered("clusters, 12, count", counts=Counts()),
    _clustered("clusters, 12, survival", survival=Survival()),
    _visits("earlier visits, ignored", visits=Visits(used=False)),
    _visits("earlier visits"),
    _visits("earlier visits, one trial", trials=1),
    _visits("earlier visits, binary", binary=True),
    _visits("earlier visits, curved prognosis and poor overlap", **_CURVED, **_POOR_OVERLAP),
    _baseline("outcome at baseline, ignored", trials=1),
    _baseline("outcome at baseline", trials=1, adjust=True),
    _baseline("outcome at baseline, binary", trials=1, adjust=True, binary=True),
    _baseline(
        "outcome at baseline, poor overlap and dropout", adjust=True, **_POOR_OVERLAP, **_DROPOUT
    ),
]
