"""The methods paragraphs of a transport report, true to the options and the data."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from trialbridge import __version__
from trialbridge.core import count, level_label, series
from trialbridge.data.describe import TARGET
from trialbridge.data.options import PUBLISHED
from trialbridge.effects.first_stage.eligibility import (
    COMMON_SHARE,
    FEWEST_IN_CATEGORY,
    SUPPORT_STEP,
)
from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.pooling.effect import LIGHT_TOGETHER, LIGHT_WEIGHT
from trialbridge.pooling.posterior import PRIOR_DF
from trialbridge.pooling.scales import SCALES
from trialbridge.report.page import Block, Heading, Items
from trialbridge.report.prose import Citations, covariate_list
from trialbridge.report.transport.figures import effect_name

ASSUMPTIONS = (
    (
        "Positivity",
        "Every kind of person in the target, as far as effect modifiers go, could have been in "
        "the trial. The distributions, balance and effective sample sizes bear on this.",
    ),
    (
        "No unmeasured effect modifier",
        "Among people with the same covariates, the effect is the same in the trial as in the "
        "target. Data cannot confirm this; the sensitivity analyses show how much it matters.",
    ),
    (
        "Randomisation",
        "Chance alone decided each patient's arm, whatever brought them into the trial.",
    ),
    (
        "Consistency",
        "The outcome recorded for a patient is the one that their treatment would give them.",
    ),
    (
        "One version of each treatment",
        "A treatment, and the outcome that it leads to, would be the same for a patient "
        "whichever trial they had joined.",
    ),
    (
        "No interference",
        "Nobody's outcome depends on what anyone else was given, in their own trial or another.",
    ),
)
TARGETS = {
    "rows": "a sample of {}",
    "survey": "a survey of {}, whose weights entered every selection model and target average",
    "baseline table": "a table of baseline characteristics of {}",
}
# The frame that holds each analysis, and its description.
SENSITIVITY = {
    "leave_one_out": "left out each trial in turn",
    "capped_weights": "capped the weights at their {caps} percentiles",
    "tipping_point": "found the shift from an unmeasured effect modifier that would bring the "
    "interval to no effect",
    "transport_check": "predicted each trial's effect from linear regressions in the others",
}


def methods(result: TransportResult) -> Iterator[Block]:
    cite = Citations()
    yield " ".join([*_design(result, cite), *_missing_values(result, cite)])
    others = [name for name in result.pooled.method.unique() if name != result.primary]
    primary = _estimator(result.primary, result, cite)
    sentences = [f"The primary method was {METHODS[result.primary].label}: {primary}"]
    if others:
        sentences.append("The others were as follows.")
        sentences += [f"{METHODS[name].label}: {_estimator(name, result, cite)}" for name in others]
    yield " ".join(sentences)
    yield " ".join([*_variances(result, cite), *_pooling(result, cite), *_closing(result)])
    if any_transported(result):
        yield Heading("Assumptions")
        yield f"A transported estimate needs these six to hold for each trial {cite('hong')}."
        yield Items(ASSUMPTIONS, numbered=True)
    yield from cite.blocks()


def any_transported(result: TransportResult) -> bool:
    return any(METHODS[name].transports for name in result.pooled.method)


def _design(result: TransportResult, cite: Citations) -> Iterator[str]:
    options, answers = result.options, result.pooled[result.pooled.method == result.primary]
    event = f" (event: {options.event})" if options.event else ""
    place = "a target population" if result.transported else "the trials' own patients"
    design = "a two-stage meta-analysis" if answers.trials.max() > 1 else "an analysis"
    yield (
        f"We estimated the {effect_name(result)}{event} for {series(answers.treatment)} against "
        f"{options.control} in {place}, by {design} of individual participant data {cite('hong')}."
    )
    yield from patients_used(result)
    used = set(result.per_trial.study[result.per_trial.method == result.primary])
    if others := set(result.left_out.study) - used:
        yield f"Another {count(len(others), 'trial')} could not be used for it."
    if any_transported(result):
        size = int(result.baseline.n[result.baseline.study == TARGET].max())
        steps = result.flow[result.flow.study == TARGET]
        people = count(int(steps.n.iloc[-1]) if len(steps) else size, "person", "people")
        yield f"The target was described by {TARGETS[result.target_kind].format(people)}."
        if len(steps) > 1:
            rules = "; ".join(step[:1].lower() + step[1:] for step in steps.step[1:])
            yield f"They were chosen from {int(steps.n.iloc[0]):,} by these steps: {rules}."
        yield f"The covariates were {covariate_list(result.baseline.covariate.unique(), options)}."
        yield (
            f"A trial was not transported if an arm had under {FEWEST_IN_CATEGORY} patients in a "
            f"category that holds over {COMMON_SHARE:.0%} of the target."
        )
    if SUPPORT_STEP in set(result.flow.step):
        yield "Trial patients in a category that the target lacks were excluded."


def patients_used(result: TransportResult) -> Iterator[str]:
    used = result.per_trial[result.per_trial.method == result.primary]
    for treatment, rows in used.groupby("treatment", sort=False):
        yield (
            f"The primary estimate for {treatment} rests on {count(int(rows.n.sum()), 'patient')} "
            f"in {count(len(rows), 'trial')}."
        )


def _missing_values(result: TransportResult, cite: Citations) -> Iterator[str]:
    options, gaps = result.options, result.missingness[result.missingness.missing > 0]
    in_trials = gaps[gaps.arm.notna() & gaps.study.isin(result.per_trial.study)]
    outcomes = in_trials.variable == "outcome"
    modelled = outcomes & ~in_trials.study.isin(result.earlier_summaries)
    if not options.conventions.model_dropout:
        modelled[:] = False
    if modelled.any():
        yield (
            "Missing outcomes were taken to be missing at random. Models of the outcome were "
            "fitted to the patients who had one, and weights were divided by the probability of "
            "having one, from a penalised logistic regression in each arm. Arms' plain and "
            "weighted means were augmented by such a model, and so were doubly robust."
        )
    imputed = in_trials[~modelled]
    sources = []
    if len(imputed):
        sources.append(
            "in the trials, within each trial and allowing for arm, from the covariates and the "
            "outcome"
        )
    if any_transported(result) and (gaps.study == TARGET).any():
        sources.append("in the target from its own covariates")
    if sources:
        what = "values" if (imputed.variable == "outcome").any() else "covariates"
        yield (
            f"Missing {what} were imputed {options.imputations} times by chained equations with "
            f"predictive mean matching {cite('mice')}: {'; and '.join(sources)}. Rubin's rules "
            f"{cite('rubin')} were applied within each trial."
        )
    if result.earlier_summaries and options.conventions != PUBLISHED:
        yield (
            f"The first stage of {series(result.earlier_summaries)} was that of trialbridge 0.1.0, "
            "whose TMLE had logistic weights and no products of covariates as modifiers."
        )


def _blanks(result: TransportResult, cite: Citations) -> dict[str, Any]:
    """Those of the methods' descriptions."""
    outcome, conventions = result.options.outcome_type, result.options.conventions
    held_out = conventions.held_out_residuals
    return {
        "cite": cite,
        "regression": outcome.words.regression,
        "bart_link": "" if outcome.bart_link == "identity" else f"{outcome.bart_link} ",
        "leverage": ", corrected for leverage" if held_out else "",
        "residuals": "held-out residuals" if held_out else "the efficient influence curve",
        "targeting": "odds of belonging to the target as weights (from a logistic regression with "
        "penalised curves and products)"
        if conventions.weighted_targeting
        else "logistic odds of belonging to the target in a clever covariate",
    }


def _estimator(name: str, result: TransportResult, cite: Citations) -> str:
    learners = ", ".join(result.ensembles.learner[result.ensembles.method == name].unique())
    return METHODS[name].description.format(learners=learners, **_blanks(result, cite))


def _variances(result: TransportResult, cite: Citations) -> Iterator[str]:
    sentences = dict.fromkeys(METHODS[name].variance for name in result.pooled.method)
    yield from (words.format(**_blanks(result, cite)) for words in sentences if words)
    if result.options.conventions.target_error and any_transported(result):
        source = {
            "survey": " (design-based)",
            "baseline table": " (with the trials' correlations between covariates)",
        }.get(result.target_kind, "")
        yield (
            f"Transported intervals also include the target's sampling error{source}, which all "
            "trials share."
        )


def _pooling(result: TransportResult, cite: Citations) -> Iterator[str]:
    options, most = result.options, result.heterogeneity.trials.max()
    scale, pool_arms = SCALES[options.scale], options.conventions.pool_arms
    pooled = partial(cite, "mantel") if most > 1 and pool_arms else None
    yield from options.outcome_type.contrast_methods(scale, pooled, per_trial=not pool_arms)
    if most == 1:
        yield "No comparison had more than one trial, so nothing was pooled."
        return
    yield _pooling_rule(result, cite)
    if pool_arms:
        yield (
            "So that a trial's weight would not follow its own error, its variance was "
            "smoothed to a common multiple of its arms' inverse effective sizes"
            + (", allowing for its overall risk." if scale.is_ratio else ".")
        )
        run = set(result.pooled.method)
        if far := [m.label for name, m in METHODS.items() if name in run and m.extrapolates]:
            yield (
                f"For {series(far)}, those sizes were at most n/(1 + D²), where D is the trial's "
                "Mahalanobis distance from the target's means."
            )
    estimator = "by restricted maximum likelihood, " if pool_arms else ""
    measures = [
        f"I² {cite('i2')}",
        f"τ² ({estimator}with its Q-profile interval {cite('profile')})",
    ]
    if result.heterogeneity.pi_low.notna().any():
        measures.append(f"a prediction interval {cite('prediction')}")
    yield f"Heterogeneity is described by {series(measures)}."


def _pooling_rule(result: TransportResult, cite: Citations) -> str:
    options = result.options
    if options.pooling == "common":
        return "The trials were pooled under a common effect."
    if not options.conventions.pool_arms:
        return (
            "The trials were pooled by DerSimonian and Laird's random-effects method "
            f"{cite('dersimonian')}, with normal intervals."
        )
    if options.pooling == "hartung_knapp":
        return (
            "The trials were pooled with random effects, by restricted maximum likelihood. Each "
            f"interval is the wider of the normal and the Hartung-Knapp one {cite('knapp')}."
        )
    scale = options.outcome_type.prior_methods(options.prior, SCALES[options.scale])
    return (
        "The trials were pooled with random effects, integrating over the between-trial standard "
        f"deviation τ under a half-t prior {cite('rover')} with {PRIOR_DF} degrees of freedom and "
        f"a scale of {scale}. Trials with under {LIGHT_WEIGHT:.0%} of the weight, up to "
        f"{LIGHT_TOGETHER:.0%} in all, did not inform τ. Common-effect and Hartung-Knapp "
        f"{cite('knapp')} results are given for comparison."
    )


def _closing(result: TransportResult) -> Iterator[str]:
    caps = series(f"{cap}th" for cap in result.capped_weights.percentile.unique())
    done = [
        words.format(caps=caps)
        for name, words in SENSITIVITY.items()
        if len(result.tables[name]) and (result.transported or name != "tipping_point")
    ]
    if done:
        yield f"Sensitivity analyses {series(done)}."
    yield (
        f"Intervals are at the {level_label(result.options.level)} level. The analysis used "
        f"trialbridge {__version__}."
    )
