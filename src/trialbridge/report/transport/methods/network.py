"""The methods paragraph for the network."""

from collections.abc import Iterator

from trialbridge.core import series
from trialbridge.effects.result import TransportResult
from trialbridge.pooling.posterior import PRIOR_DF
from trialbridge.report.prose import Citations, labelled
from trialbridge.report.transport.figures import of_network
from trialbridge.report.transport.methods.curves import network_over_time


def network_methods(result: TransportResult, cite: Citations) -> Iterator[str]:
    options, arms = result.options, result.network
    if arms.empty:
        return
    outcome, published = options.outcome_type, "published" in set(arms.design)
    yield (
        "In the network, each trial had its own intercept, so that treatments were compared "
        "within trials. The model was fitted by Laplace's approximation."
    )
    if result.has_curves:
        yield from network_over_time(result)
    yield from _designs(result)
    if options.pooling == "common" or arms.study.nunique() == 1:
        yield "Each treatment's effect was taken to be common to the trials."
    else:
        yield (
            "Effects varied between trials, with one standard deviation τ for all comparisons. It "
            f"was integrated out under a half-t prior {cite('rover')} with {PRIOR_DF} degrees of "
            f"freedom and a scale of {outcome.prior_methods(options.prior, outcome.model_scale)}."
        )
    if options.covariates:
        yield from _adjustment(result, cite, published=published)
    gaps = result.missingness[result.missingness.missing > 0]
    if (gaps.study.isin(arms.study) & (gaps.variable == "outcome")).any():
        given = "the arm and the covariates" if options.covariates else "the arm"
        if options.ancillary and not result.has_curves:
            given += f", together with {labelled(options.ancillary_columns, options)}"
        yield f"The network took missing outcomes to be missing at random, given {given}."
        if result.has_curves:
            yield "It used only the patients who had one."
        elif options.covariates or options.ancillary:
            yield "It predicted them by a spline regression, with weights for dropout."
    if len(result.ranks) > 2:
        yield "Ranks came from draws of the posterior."
    if len(result.inconsistency):
        yield f"Direct and indirect evidence were compared by side-splitting {cite('splitting')}."


def _designs(result: TransportResult) -> Iterator[str]:
    options, outcome, arms = result.options, result.options.outcome_type, result.network
    has_rows = "rows" in set(arms.design)
    if len(of_network(result.distribution)):
        yield "The effect was computed from the distributions over the levels that it predicted."
    if outcome.per_exposure and has_rows:
        yield "Each trial with individual data was weighted down by its own overdispersion."
    if options.adjust and has_rows and not result.has_curves:
        columns = labelled(options.adjust, options)
        yield f"Outcomes were first adjusted for {columns}, within each trial."
    if result.clusters.study.isin(arms.study).any():
        yield "A cluster-randomised trial's size was divided by its design effect."


def _adjustment(result: TransportResult, cite: Citations, *, published: bool) -> Iterator[str]:
    options = result.options
    yield "Each trial's slopes varied around common ones."
    if options.modifiers is not None:
        named = (
            f"Only {labelled(options.modifiers, options)}" if options.modifiers else "No covariate"
        )
        yield f"{named} could modify effects."
    for name, members in options.classes.items():
        yield f"{series(members)} shared their modifiers, as the class {name}."
    has_rows = "rows" in set(result.network.design)
    if has_rows and options.modifiers != []:
        yield (
            "Modification was shrunk, except in the direction in which the target differs from the "
            "trials with individual data."
        )
    if published:
        yield (
            "A published arm's likelihood was the model averaged over integration points with that "
            f"arm's means, standard deviations and shares {cite('multilevel')}"
            + (", and the individual data's correlations and skewness." if has_rows else ".")
        )
    if published and has_rows and options.modifiers != []:
        yield (
            "The modifiers of a treatment with no individual data, itself or in its class, varied "
            "around the other treatments'."
        )
    yield "Contrasts are marginal, and their intervals include the target's sampling error."
