"""What each method is and supports. This table drives the checks, the report and the docs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from trialbridge.core import Floats
from trialbridge.effects.comparison import Comparison, Setup
from trialbridge.effects.estimators.arm_means import OutcomeFit
from trialbridge.effects.estimators.augmented_curves import (
    bart_curves,
    regression_curves,
    tmle_curves,
)
from trialbridge.effects.estimators.bart import bart
from trialbridge.effects.estimators.hazard_model import CurveOutcomes
from trialbridge.effects.estimators.kaplan_meier import unweighted_curves, weighted_curves
from trialbridge.effects.estimators.means import unweighted, weighted
from trialbridge.effects.estimators.outcomes import Outcomes
from trialbridge.effects.estimators.regression import regression
from trialbridge.effects.estimators.single_arm import ArmMean, regressed_arm, weighted_arm
from trialbridge.effects.estimators.tmle import tmle
from trialbridge.effects.weights import selection
from trialbridge.effects.weights.matching import by_entropy
from trialbridge.effects.weights.superlearner import by_superlearner
from trialbridge.learners.glm import Family
from trialbridge.outcomes import OUTCOME_TYPES


@dataclass(frozen=True)
class Method:
    label: str
    weights: str
    """The method whose weights give this one its balance and effective size."""
    fit: Callable[[Outcomes, Floats, Setup], OutcomeFit] | None
    """Of one trial. Its second argument is those weights."""
    description: str
    """For the report's methods, which fill the blanks."""
    variance: str = ""
    """Likewise."""
    in_text: str = ""
    """Its name within a sentence, if that is not its label in lower case."""
    transports: bool = True
    needs_rows: bool = True
    """Of the target."""
    uses_weights: bool = True
    weighted_mean: bool = False
    """Whether one heavy weight would make its estimate that patient's outcome."""
    extrapolates: bool = False
    """Whether its outcome model reaches past its weights, at a cost in variance."""
    sampler: bool = False
    """Whether its means are posterior draws, which no convention changes."""
    compiled: bool = False
    """Whether numba does its work, which is then most of an analysis' time."""
    least_per_arm: int = 5
    outcomes: Collection[str] = field(default_factory=OUTCOME_TYPES.keys)
    ensemble: str = ""
    """What its Super Learner is of."""
    caveat: str | None = None
    """The code of a note that goes wherever it does."""
    comparison: str = ""
    """Its name as an indirect comparison, if it gives one when the target is a published study."""
    single_arm: Callable[[Floats, Floats, Floats, Family], ArmMean] | None = None
    """Its estimate for an unanchored one, from an arm's covariates, outcomes and weights."""
    fit_curves: Callable[[CurveOutcomes, Floats, Setup], OutcomeFit] | None = None
    """In place of `fit`, for an outcome with curves."""
    curve_description: str = ""
    curve_variance: str = ""
    """For such an outcome, where `description` and `variance` do not hold."""

    @property
    def across_studies(self) -> bool:
        """Whether it fits all the studies at once, and so has no weights or estimates by trial."""
        return self.fit is None


_ODDS = "patients were weighted by their odds of belonging to the target, from "
_weighting = partial(
    Method,
    fit=weighted,
    fit_curves=weighted_curves,
    weighted_mean=True,
    variance="Weighted means had sandwich variances{leverage}.",
    curve_variance="Weighted curves, and their hazard ratios by Cox's model with Efron's ties "
    "{cite[cox]}, had robust variances{leverage}.",
)
_AUGMENTED = "Augmented curves' variances came from their influence functions{leverage}."
BEFORE_TRANSPORT = "unweighted"
"""It always runs: heterogeneity, balance and the check of transport are measured against it."""
NETWORK = "network"

METHODS = {
    BEFORE_TRANSPORT: Method(
        "Unweighted",
        BEFORE_TRANSPORT,
        unweighted,
        "each trial's arms were compared as randomised, without transport.",
        in_text="an unweighted comparison",
        transports=False,
        needs_rows=False,
        uses_weights=False,
        least_per_arm=2,
        fit_curves=unweighted_curves,
        curve_description="each trial's arms were compared as randomised, without transport, by "
        "Kaplan-Meier curves {cite[kaplan]} and Cox's model with Efron's ties and a robust "
        "variance {cite[cox]}.",
    ),
    "logistic": _weighting(
        "Logistic weights", "logistic", description=_ODDS + "a logistic regression on main terms."
    ),
    "gbm": _weighting(
        "Boosted weights",
        "gbm",
        description=_ODDS + "boosted trees, stopped at the best mean balance {cite[boosting]}.",
        compiled=True,
        least_per_arm=10,
    ),
    "superlearner": _weighting(
        "Super Learner weights",
        "superlearner",
        description=_ODDS + "a cross-validated ensemble {cite[superlearner]} ({learners}).",
        least_per_arm=10,
        in_text="Super Learner weights",
        ensemble="the Super Learner of selection",
    ),
    "bart": Method(
        "BART",
        "logistic",
        bart,
        "{bart_link}Bayesian additive regression trees {cite[bart]} were fitted to the outcome, "
        "and each posterior draw's predictions under both arms were averaged over the target.",
        in_text="BART",
        uses_weights=False,
        sampler=True,
        compiled=True,
        least_per_arm=10,
        outcomes=("continuous", "binary", "time_to_event"),
        caveat="shrunk_modification",
        fit_curves=bart_curves,
        curve_description="Bayesian additive regression trees {cite[bart]} were fitted to each "
        "patient's mean survival over the intervals, corrected for censoring, and their "
        "predictions under both arms were averaged over the target. Each arm's curve in the trial "
        "was then raised to the power that gave it that mean.",
    ),
    "tmle": Method(
        "TMLE",
        "tmle",
        tmle,
        "a Super Learner of the outcome {cite[superlearner]} ({learners}) was updated in each arm "
        "{cite[tmle]}, with the {targeting}, and averaged over the target.",
        in_text="targeted maximum likelihood estimation (TMLE)",
        variance="TMLE's variance came from {residuals}.",
        extrapolates=True,
        ensemble="TMLE's outcome model",
        fit_curves=tmle_curves,
        curve_description="a proportional hazards regression, with a baseline for each arm and "
        "{hazard_terms}, predicted curves that were averaged over the target. They were augmented "
        "by its residuals, weighted by the odds of belonging to the target and for censoring. For "
        "curves, this doubly robust step takes the place of the targeted update {cite[tmle]}.",
        curve_variance=_AUGMENTED,
    ),
    "entropy": _weighting(
        "Entropy balancing",
        "entropy",
        description="patients were given the weights nearest to uniform that match the target's "
        "means {cite[entropy]}.",
        needs_rows=False,
        comparison="Matching-adjusted",
        single_arm=weighted_arm,
    ),
    "regression": Method(
        "Weighted regression",
        "entropy",
        regression,
        "a {regression} regression with arm-by-covariate interactions was fitted under "
        "entropy-balancing weights {cite[entropy]}, and its predictions were averaged with those "
        "weights. It included the shrunk square of any covariate whose spread the weights left "
        "unlike the target's.",
        needs_rows=False,
        comparison="Simulated",
        single_arm=regressed_arm,
        fit_curves=regression_curves,
        curve_description="a proportional hazards regression with arm-by-covariate interactions "
        "predicted each patient's curves, which were averaged under entropy-balancing weights "
        "{cite[entropy]}. They were augmented by its residuals, under those weights and weights "
        "for censoring. It included the shrunk square of any covariate whose spread the weights "
        "left unlike the target's.",
        curve_variance=_AUGMENTED,
    ),
    NETWORK: Method(
        "Network meta-regression",
        NETWORK,
        None,
        "one hierarchical {network_regression} regression was fitted to every arm of every trial, "
        "with shrunk curves, products and treatment-by-covariate interactions, and its predictions "
        "were averaged over the target.",
        needs_rows=False,
        uses_weights=False,
    ),
}
WEIGHTS: dict[str, Callable[[Comparison, Setup], selection.Weights]] = {
    BEFORE_TRANSPORT: selection.uniform,
    "logistic": selection.by_logistic,
    "gbm": selection.by_boosting,
    "superlearner": by_superlearner,
    "entropy": by_entropy,
    "tmle": selection.by_penalised_logistic,
}
# The first of these that was run heads the report, unless `primary` names another or the network
# is needed.
PREFERENCE = (
    "tmle", "regression", "superlearner", "logistic", "entropy", "gbm", "bart", BEFORE_TRANSPORT,
)  # fmt: skip


def simplest_weights(*, target_rows: bool) -> str:
    return "logistic" if target_rows else "entropy"
