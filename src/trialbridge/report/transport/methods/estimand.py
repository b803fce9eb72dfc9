"""The methods sentences on what was estimated, from which trials and for whom."""

from collections.abc import Iterator

from trialbridge.core import count, series
from trialbridge.data.description.records import TARGET
from trialbridge.effects.estimand import target_size
from trialbridge.effects.first_stage.eligibility import (
    COMMON_SHARE,
    FEWEST_IN_CATEGORY,
    SUPPORT_STEP,
)
from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.pooling.scales import SCALES
from trialbridge.report.numbers import percent
from trialbridge.report.prose import Citations, covariate_list
from trialbridge.report.transport.figures import any_transported, effect_name
from trialbridge.report.transport.methods.curves import definition
from trialbridge.report.transport.network import network_size

TARGETS = {
    "rows": "a sample of {}",
    "survey": "a survey of {}, whose weights entered every selection model and target average",
    "baseline table": "a table of baseline characteristics of {}",
}
DATA = {"rows": "individual participant data", "published": "published results"}


def estimand_methods(result: TransportResult, cite: Citations) -> Iterator[str]:
    options, answers = result.options, result.pooled[result.pooled.method == result.primary]
    naming = options.outcome_type.naming
    place = "a target population" if result.transported else "the trials' own patients"
    design = "a two-stage meta-analysis" if answers.trials.max() > 1 else "an analysis"
    used = set(result.per_trial.study[result.per_trial.method == result.primary])
    if across := METHODS[result.primary].across_studies:
        used, kinds = set(result.network.study), set(result.network.design)
        data = series(words for kind, words in DATA.items() if kind in kinds)
        design = f"a {result.label(result.primary).lower()} of {data}"
    else:
        design += f" of {DATA['rows']} {cite('hong') if len(answers) else ''}"
    if len(answers):
        yield (
            f"We estimated the {effect_name(result)} for {series(answers.treatment)} "
            f"against {options.control} in {place}, by {design}."
        )
        yield from patients_used(result)
        everyone = set(result.flow.study) - {TARGET} if across else set(result.left_out.study)
        if others := everyone - used:
            which = " with individual data" if across else ""
            yield f"Another {count(len(others), 'trial')}{which} could not be used for it."
    else:
        yield f"We estimated the {effect_name(result)} by unanchored comparison."
    if result.has_curves:
        yield definition(result)
    elif options.event:
        yield f"The event was {naming.recorded_event(options.outcome, options.event)}."
    elif unit := options.outcome_type.unit_on(SCALES[options.scale]):
        yield f"The outcome was measured in {unit}."
    if result.reading:
        yield result.reading
    if options.covariates and (any_transported(result) or answers.empty):
        steps = result.flow[result.flow.study == TARGET]
        source = TARGETS[result.target_kind].format(target_size(result))
        who = f" the patients of {result.target_study}," if result.target_study else ""
        yield f"The target population was{who} described by {source}."
        if len(steps) > 1:
            rules = "; ".join(step[:1].lower() + step[1:] for step in steps.step[1:])
            yield f"They were chosen from {int(steps.n.iloc[0]):,} by these steps: {rules}."
        yield f"The covariates were {covariate_list(result.baseline.covariate.unique(), options)}."
    if any_transported(result, result.per_trial):
        yield (
            f"A trial was not transported on its own if an arm had under {FEWEST_IN_CATEGORY} "
            f"patients in a category that holds over {percent(COMMON_SHARE)} of the target."
        )
    if SUPPORT_STEP in set(result.flow.step):
        yield "Trial patients in a category that the target lacks were excluded."


def patients_used(result: TransportResult) -> Iterator[str]:
    if METHODS[result.primary].across_studies:
        yield network_size(result)
    used = result.per_trial[result.per_trial.method == result.primary]
    for treatment, rows in used.groupby("treatment", sort=False):
        yield (
            f"The primary estimate for {treatment} rests on {count(int(rows.n.sum()), 'patient')} "
            f"in {count(len(rows), 'trial')}."
        )
