"""`tb.plot`: every figure of the reports, as a function of the result that returns a Figure."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import ParamSpec

from matplotlib.figure import Figure

from trialbridge.core import InputError
from trialbridge.core.result import Result
from trialbridge.report.develop import calibration as calibrating
from trialbridge.report.develop import decisions, over_time, validation
from trialbridge.report.develop import figures as of_develop
from trialbridge.report.develop import held_out as holding_out
from trialbridge.report.figures import distributions, graph
from trialbridge.report.figures.formats.editable import to_figure
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.transport import (
    comparisons,
    curves,
    diagnostics,
    levels,
    missing,
    modification,
    weighting,
)
from trialbridge.report.transport import figures as of_transport

P = ParamSpec("P")

__all__ = [
    "balance", "benefit", "benefit_by_quarter", "calibration", "calibration_by_model",
    "covariates", "decision_curves", "differences", "distribution", "effective_sizes", "effects",
    "events_per_parameter", "forest", "hazard_ratios", "held_out", "held_out_benefit",
    "held_out_bias", "hidden_modifier", "inconsistency", "indirect", "leave_one_out", "methods",
    "missing_outcomes", "network", "network_curves", "performance", "predicted_curves", "ranks",
    "subgroups", "survival_curves", "traces", "transport_check", "treatments", "unanchored",
    "weight_bins",
]  # fmt: skip


def _public(draw: Callable[P, Sheet]) -> Callable[P, Figure]:
    """Draws with matplotlib, and only from the type of result that `draw` takes first."""
    first, wanted = next(iter(draw.__annotations__.items()))

    @wraps(draw)
    def figure(*args: P.args, **kwargs: P.kwargs) -> Figure:
        given = args[0] if args else kwargs.get(first)
        if not isinstance(given, wanted) and getattr(given, "drawn_as", None) is not wanted:
            other = f", but this is a result of {given.job}" if isinstance(given, Result) else ""
            job = getattr(wanted, "job", "either job")
            raise InputError(f"The figure '{draw.__name__}' takes a result of {job}{other}.")
        return to_figure(draw(*args, **kwargs))

    figure.__module__ = __name__
    figure.__signature__ = signature(draw).replace(return_annotation=Figure)  # type: ignore[attr-defined]
    return figure


calibration = _public(calibrating.calibration)
calibration_by_model = _public(calibrating.calibration_by_model)
benefit_by_quarter = _public(decisions.benefit_by_quarter)
decision_curves = _public(decisions.decision_curves)
events_per_parameter = _public(decisions.events_per_parameter)
benefit = _public(of_develop.benefit)
effects = _public(of_develop.effects)
held_out = _public(holding_out.held_out)
held_out_benefit = _public(holding_out.held_out_benefit)
held_out_bias = _public(holding_out.held_out_bias)
hazard_ratios = _public(over_time.hazard_ratios)
predicted_curves = _public(over_time.predicted_curves)
differences = _public(validation.differences)
performance = _public(validation.performance)
covariates = _public(distributions.covariates)
network = _public(graph.network)
inconsistency = _public(comparisons.inconsistency)
indirect = _public(comparisons.indirect)
ranks = _public(comparisons.ranks)
treatments = _public(comparisons.treatments)
unanchored = _public(comparisons.unanchored)
network_curves = _public(curves.network_curves)
survival_curves = _public(curves.survival_curves)
balance = _public(diagnostics.balance)
effective_sizes = _public(diagnostics.effective_sizes)
hidden_modifier = _public(diagnostics.hidden_modifier)
traces = _public(diagnostics.traces)
forest = _public(of_transport.forest)
leave_one_out = _public(of_transport.leave_one_out)
methods = _public(of_transport.methods)
transport_check = _public(of_transport.transport_check)
distribution = _public(levels.distribution)
missing_outcomes = _public(missing.missing_outcomes)
subgroups = _public(modification.subgroups)
weight_bins = _public(weighting.weight_bins)
