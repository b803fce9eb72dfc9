"""The methods sentences that only an outcome with curves needs."""

from collections.abc import Iterator

from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.report.prose import Citations
from trialbridge.report.transport.figures import by_trial, of_network
from trialbridge.report.transport.network import home_study

CENSORING = (
    "Every estimate assumes that censoring says nothing of a patient's risk, given the arm and any "
    "covariates by which the method allows for it; and that no other event prevents this one."
)


def definition(result: TransportResult) -> str:
    options, naming = result.options, result.options.outcome_type.naming
    time = f" ({naming.duration})" if naming.duration else ""
    return (
        f"The outcome was the time to an event{time}; the event was "
        f"{naming.recorded_event(options.outcome, options.event)}. Follow-up was censored at "
        f"{naming.time(options.horizon or 0)}, and survival curves were estimated at the ends of "
        "twelve equal intervals up to then."
    )


def curve_methods(result: TransportResult, cite: Citations) -> Iterator[str]:
    own = [METHODS[name] for name in by_trial(result.curves).method.unique()]
    weighting = any(method.weighted_mean for method in own)
    if weighting:
        yield f"The weighting methods gave weighted Kaplan-Meier curves {cite('kaplan')}."
        if result.options.conventions.model_dropout:
            yield (
                "In each interval, a weight was also divided by the patient's chance of being "
                f"still uncensored {cite('censoring')}."
            )
        else:
            yield "They made no allowance for censoring that depends on the covariates."
    augmented = any(method.transports and not method.weighted_mean for method in own)
    if augmented or (weighting and result.options.conventions.model_dropout):
        yield (
            "The chance of being uncensored came from a penalised proportional hazards regression "
            "on the covariates, in each arm."
        )
    if own:
        yield (
            "Where several trials gave an arm's curve, it was their weighted mean, and its "
            "variance included the spread between their settings. Once a trial had ended, the "
            "others carried the curve on. Such a trial informed the hazard ratio and the early "
            "curve, but not the risks or the restricted means."
        )
    if len(result.curves):
        yield (
            "Bands are pointwise, on the log cumulative hazard. A median's limits are where the "
            f"band crosses a half {cite('median')}."
        )
    if len(result.proportional_hazards):
        yield (
            "Proportional hazards were tested on each trial's counts in the intervals, without "
            f"weights {cite('proportional')}."
        )


def network_over_time(result: TransportResult) -> Iterator[str]:
    yield (
        "Hazards were constant within each interval. Each trial had its own smooth baseline "
        "hazard, and effects could change with time, shrunk towards proportional hazards."
    )
    printed = result.tables.get("published")
    if printed is not None:
        as_ratio = printed.scale.notna()[printed.study.isin(result.network.study)]
        if not as_ratio.all():
            yield "Published curves entered as their events and time at risk in each interval."
        if as_ratio.any():
            yield (
                "A published hazard ratio was taken to be marginal, over follow-up like the other "
                "trials'. The curve of a treatment known only so is carried to the horizon by the "
                "model."
            )
    if len(of_network(result.curves)):
        home = home_study(result)
        source = f"that of {home}" if home else "an average of the trials'"
        yield f"For the network's curves, the baseline hazard was {source}."
