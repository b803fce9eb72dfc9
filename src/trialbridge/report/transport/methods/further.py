"""The methods sentences on the weights' summaries, modifiers, subgroups and absolute risks."""

from collections.abc import Iterator

from trialbridge.core.text import exact
from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.report.prose import Citations, labelled
from trialbridge.report.transport.figures import by_trial, of_network


def further_methods(result: TransportResult, cite: Citations) -> Iterator[str]:
    options = result.options
    if len(result.weighted_means):
        yield (
            "Weighting was assessed by standardised mean differences from the target, the "
            "covariates' means before and after it, the distribution of the weights and each arm's "
            f"effective sample size {cite('kish')}."
        )
    if len(by_trial(result.modifier_effects)):
        yield (
            "Effect modification was described by each trial's least-squares interactions between "
            "the treatment and the covariates, pooled by the trials' sizes."
        )
    if len(of_network(result.modifier_effects)):
        yield "The network's interactions are given at the target's means."
    if len(result.subgroups):
        yield (
            "The effect was estimated again in each subgroup of the target by "
            f"{labelled(result.subgroups.covariate.unique(), options)}, with no correction for "
            "multiplicity."
        )
    if result.primary not in set(result.absolute_risks.method):
        return
    if options.baseline_risk:
        outcome = options.outcome_type
        how = f"the {outcome.scales[outcome.model_scale]} was applied to that"
        if METHODS[result.primary].across_studies:
            how = "the network's baseline was moved to match it"
        yield (
            f"For absolute risks, the risk with {options.control} was taken to be "
            f"{exact(100 * options.baseline_risk)}%, without error, and {how}."
        )
    yield (
        "The number needed to treat or harm, and its limits, are the reciprocals of the risk "
        f"difference and its limits {cite('altman')}."
    )
