"""The methods paragraph for comparisons with a published target study."""

from collections.abc import Iterator

from trialbridge.core import series
from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.pooling.scales import SCALES
from trialbridge.report.prose import Citations, labelled
from trialbridge.report.transport.comparisons import with_published
from trialbridge.report.transport.figures import by_trial


def matches_published(result: TransportResult) -> bool:
    matched = any(METHODS[name].comparison for name in by_trial(result.pooled).method)
    return matched and result.target_kind == "baseline table" and bool(result.target_study)


def indirect_methods(result: TransportResult, cite: Citations) -> Iterator[str]:
    options, study = result.options, result.target_study
    if matches_published(result):
        whose = (
            "every covariate" if options.modifiers is None else labelled(options.modifiers, options)
        )
        yield (
            f"The entropy weights matched {study} on {whose or 'no covariate'}: means and shares "
            "and, where weights could reach them, standard deviations and published medians "
            f"{cite('maic')}."
        )
    if len(anchored := with_published(result, anchored=True)):
        names = [
            f"{METHODS[m].comparison.lower()} ({METHODS[m].label})"
            for m in anchored.method.unique()
        ]
        pooled = result.pooled.merge(anchored[["treatment", "method"]])
        varies = options.pooling != "common" and pooled.trials.max() > 1
        yield (
            f"The {series(names)} comparisons with {study} were Bucher's contrasts "
            f"{cite('bucher')} through {options.control}, on the scale of the "
            f"{options.outcome_type.pooling_scale(SCALES[options.scale])}."
        )
        if varies:
            yield "Where trials were pooled, their τ² was added to the published effect's variance."
    if len(with_published(result, anchored=False)):
        yield (
            f"For the unanchored comparisons, an arm's patients with an outcome were weighted to "
            f"each arm of {study} on every covariate {cite('maic')}. The matching-adjusted "
            "estimate is their weighted mean, and the simulated one the weighted mean of "
            f"predictions from a {options.outcome_type.words.regression} regression. Each had a "
            "sandwich variance, and was compared with the published arm as an independent sample."
        )
