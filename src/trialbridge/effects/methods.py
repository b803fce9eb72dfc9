"""What each method is and supports. This table drives the checks, the report and the docs."""

from collections.abc import Callable
from dataclasses import dataclass

from trialbridge.core.arrays import Floats
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_means import OutcomeFit
from trialbridge.effects.estimators.bart import bart
from trialbridge.effects.estimators.means import unweighted, weighted
from trialbridge.effects.estimators.regression import regression
from trialbridge.effects.estimators.tmle import tmle
from trialbridge.effects.weights import selection as weights


@dataclass(frozen=True)
class Method:
    label: str
    weights: str
    """The method whose weights give this one its balance and effective size."""
    fit: Callable[[Comparison, Floats, Setup], OutcomeFit]
    needs_rows: bool = True
    """Of the target."""
    uses_weights: bool = True
    extrapolates: bool = False
    """Whether its outcome model reaches past its weights, at a cost in variance."""
    compiled: bool = False
    """Whether numba does its work, which is then most of an analysis' time."""
    least_per_arm: int = 5
    outcomes: tuple[str, ...] = ("continuous", "binary")


METHODS = {
    "unweighted": Method(
        "Unweighted",
        "unweighted",
        unweighted,
        needs_rows=False,
        uses_weights=False,
        least_per_arm=2,
    ),
    "logistic": Method("Logistic weights", "logistic", weighted),
    "gbm": Method("Boosted weights", "gbm", weighted, compiled=True, least_per_arm=10),
    "superlearner": Method("Super Learner weights", "superlearner", weighted, least_per_arm=10),
    "bart": Method("BART", "logistic", bart, uses_weights=False, compiled=True, least_per_arm=10),
    "tmle": Method("TMLE", "tmle", tmle, extrapolates=True),
    "entropy": Method("Entropy balancing", "entropy", weighted, needs_rows=False),
    "regression": Method("Weighted regression", "entropy", regression, needs_rows=False),
}
WEIGHTS: dict[str, Callable[[Comparison, Setup], weights.Weights]] = {
    "unweighted": weights.uniform,
    "logistic": weights.by_logistic,
    "gbm": weights.by_boosting,
    "superlearner": weights.by_superlearner,
    "entropy": weights.by_entropy,
    "tmle": weights.by_penalised_logistic,
}
# The first of these that was run heads the report, unless `primary` names another.
PREFERENCE = (
    "tmle", "regression", "superlearner", "logistic", "entropy", "gbm", "bart", "unweighted",
)  # fmt: skip
