"""`tb.plot`: every figure of the reports, as a function of the result that returns a Figure."""

from trialbridge.report.develop.calibration import calibration, calibration_by_model
from trialbridge.report.develop.decisions import (
    benefit_by_quarter,
    decision_curves,
    events_per_parameter,
)
from trialbridge.report.develop.figures import benefit, effects
from trialbridge.report.develop.held_out import held_out, held_out_benefit, held_out_bias
from trialbridge.report.develop.over_time import hazard_ratios, predicted_curves
from trialbridge.report.develop.validation import (
    differences,
    performance,
)
from trialbridge.report.figures.distributions import covariates
from trialbridge.report.figures.graph import network
from trialbridge.report.transport.comparisons import (
    inconsistency,
    indirect,
    ranks,
    treatments,
    unanchored,
)
from trialbridge.report.transport.curves import network_curves, survival_curves
from trialbridge.report.transport.diagnostics import (
    balance,
    effective_sizes,
    hidden_modifier,
    traces,
)
from trialbridge.report.transport.figures import forest, leave_one_out, methods, transport_check
from trialbridge.report.transport.levels import distribution
from trialbridge.report.transport.missing import missing_outcomes
from trialbridge.report.transport.modification import subgroups
from trialbridge.report.transport.weighting import weight_bins

__all__ = [
    "balance", "benefit", "benefit_by_quarter", "calibration", "calibration_by_model",
    "covariates", "decision_curves", "differences", "distribution", "effective_sizes", "effects",
    "events_per_parameter", "forest", "hazard_ratios", "held_out", "held_out_benefit",
    "held_out_bias", "hidden_modifier", "inconsistency", "indirect", "leave_one_out", "methods",
    "missing_outcomes", "network", "network_curves", "performance", "predicted_curves", "ranks",
    "subgroups", "survival_curves", "traces", "transport_check", "treatments", "unanchored",
    "weight_bins",
]  # fmt: skip
