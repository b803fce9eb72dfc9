"""Settings in which a survival analysis could go wrong. All the data are synthetic."""

from functools import partial

import numpy as np

from trialbridge.simulation.outcomes.survival import Survival
from trialbridge.simulation.scenario import Scenario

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
