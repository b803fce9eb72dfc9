"""The methods paragraphs of a transport report, true to the options and the data."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from trialbridge.core import series
from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.pooling.effect import LIGHT_TOGETHER, LIGHT_WEIGHT
from trialbridge.pooling.posterior import PRIOR_DF
from trialbridge.pooling.scales import SCALES
from trialbridge.report.numbers import percent
from trialbridge.report.page import Block, Heading, Items
from trialbridge.report.prose import Citations, closing
from trialbridge.report.transport.comparisons import with_published
from trialbridge.report.transport.figures import any_transported, by_trial, of_network
from trialbridge.report.transport.methods.curves import CENSORING, curve_methods
from trialbridge.report.transport.methods.designs import CLUSTERS, design_methods, missing_values
from trialbridge.report.transport.methods.estimand import estimand_methods
from trialbridge.report.transport.methods.further import further_methods
from trialbridge.report.transport.methods.indirect import indirect_methods
from trialbridge.report.transport.methods.network import network_methods
from trialbridge.report.transport.missing import moved_with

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
WHY_NETWORK = {
    "unused": "could not use every trial",
    "extrapolation": "had to extrapolate from each trial",
    "baseline_risk": "takes its risks from the trials, and not from the known baseline risk",
}
# The frame that holds each analysis, and its description.
SENSITIVITY = {
    "leave_one_out": "left out each trial in turn",
    "capped_weights": "capped the weights at their {caps} percentiles",
    "tipping_point": "found the shift from an unmeasured effect modifier that would bring the "
    "interval to no effect",
    "missing_outcomes": "varied the missing outcomes by pattern-mixture models {cite[white]}",
    "transport_check": "predicted each trial's effect from linear regressions{of_what} in the "
    "others",
}


def methods(result: TransportResult) -> Iterator[Block]:
    cite = Citations()
    network = "The network", network_methods(result, cite)
    by_trials = "Trial by trial", chain(_variances(result, cite), _pooling(result, cite))
    # Each is written in its turn, so that the references are numbered in order.
    parts = [
        ("Estimand and data", estimand_methods(result, cite)),
        ("", missing_values(result, cite)),
        ("Analyses", _primary(result, cite)),
        ("", _secondary(result, cite)),
        ("", curve_methods(result, cite)),
        *([network, by_trials] if METHODS[result.primary].across_studies else [by_trials, network]),
        ("Comparisons with the target study", indirect_methods(result, cite)),
        ("Further results", further_methods(result, cite)),
        ("", _closing(result, cite)),
    ]
    for title, sentences in parts:
        if paragraph := " ".join(sentences):
            yield from [Heading(title)] if title else []
            yield paragraph
    linked = result.network.treatment.nunique() > 2 or len(with_published(result, anchored=True))
    if any_transported(result) or linked or result.has_curves or len(result.clusters):
        yield Heading("Assumptions")
    if any_transported(result):
        yield f"The transported estimates rest on six assumptions, in each trial {cite('hong')}."
        yield Items(ASSUMPTIONS, numbered=True)
    if linked:
        given = ", among people with the same covariates" if result.options.covariates else ""
        yield (
            "A comparison through other treatments needs transitivity: each effect would be the "
            f"same in the trials that did not measure it as in those that did{given}."
        )
    if result.has_curves:
        yield CENSORING
    if len(result.clusters):
        yield CLUSTERS
    yield from cite.blocks()


def of_what(result: TransportResult) -> str:
    """What the check of transport regresses, if not the outcome."""
    options = result.options
    completed = options.ancillary and len(result.missing_outcomes)
    return " of pseudo-values" if options.outcome_type.by_scale or completed else ""


def _primary(result: TransportResult, cite: Citations) -> Iterator[str]:
    options, name = result.options, result.primary
    if name not in set(result.pooled.method):
        return
    how = _estimator(name, result, cite)
    yield f"The primary analysis used {result.in_text(name)}, in which {how}"
    if options.primary or list(options.methods or ()) == [name]:
        yield "The analysis plan specified it."
        return
    heads = next((one for one in result.coded_notes if one.code == "network_heads"), None)
    if heads:
        why = f"the network, because {result.in_text(str(result.pairwise))} "
        why += WHY_NETWORK[heads.values["reason"]]
    elif METHODS[name].across_studies:
        why = "the network where no trial-by-trial method gives an adjusted estimate"
    else:
        why = "the first, in a fixed order of preference, of the methods that could be used"
    yield (
        "The analysis plan named no primary method, so it was chosen by the software's rule, which "
        f"does not look at the estimated effects. That rule takes {why}."
    )


def _secondary(result: TransportResult, cite: Citations) -> Iterator[str]:
    others = [name for name in result.scales.method.unique() if name != result.primary]
    if others:
        yield f"Secondary analyses used {series(result.in_text(name) for name in others)}."
    for name in others:
        short = result.in_text(name).rpartition("(")[2].rstrip(")")
        yield f"With {short}, {_estimator(name, result, cite)}"


def _blanks(result: TransportResult, cite: Citations) -> dict[str, Any]:
    """Those of the methods' descriptions."""
    outcome, conventions = result.options.outcome_type, result.options.conventions
    held_out = conventions.held_out_residuals
    return {
        "cite": cite,
        "regression": outcome.words.trial_regression or outcome.words.regression,
        "network_regression": outcome.words.network_regression or outcome.words.regression,
        "hazard_terms": "shrunk curves, products and interactions"
        if conventions.flexible_models
        else "arm-by-covariate interactions",
        "bart_link": "" if outcome.bart_link == "identity" else f"{outcome.bart_link} ",
        "leverage": ", corrected for leverage" if held_out else "",
        "residuals": "held-out residuals" if held_out else "the efficient influence curve",
        "targeting": "odds of belonging to the target as weights (from a logistic regression with "
        "penalised curves and products)"
        if conventions.weighted_targeting
        else "logistic odds of belonging to the target in a clever covariate",
    }


def _estimator(name: str, result: TransportResult, cite: Citations) -> str:
    method, blanks = METHODS[name], _blanks(result, cite)
    if method.across_studies and not result.options.covariates:
        regression = blanks["network_regression"]
        return f"one hierarchical {regression} regression was fitted to every arm of every trial."
    learners = ", ".join(result.ensembles.learner[result.ensembles.method == name].unique())
    words = method.curve_description if result.has_curves else ""
    return (words or method.description).format(learners=learners, **blanks)


def _variances(result: TransportResult, cite: Citations) -> Iterator[str]:
    own = by_trial(result.scales)
    yield from design_methods(result, cite)
    run = (METHODS[name] for name in own.method)
    sentences = dict.fromkeys(m.curve_variance if result.has_curves else m.variance for m in run)
    yield from (words.format(**_blanks(result, cite)) for words in sentences if words)
    if result.options.conventions.target_error and any_transported(result, own):
        source = {
            "survey": " (design-based)",
            "baseline table": " (with the trials' correlations between covariates)",
        }.get(result.target_kind, "")
        yield (
            f"Transported intervals also include the target's sampling error{source}, which all "
            "trials share."
        )


def _pooling(result: TransportResult, cite: Citations) -> Iterator[str]:
    options, own = result.options, by_trial(pd.concat([result.heterogeneity, result.scales]))
    if own.empty:
        return
    most = own.trials.max()
    scale, pool_arms = SCALES[options.scale], options.conventions.pool_arms
    pooled = partial(cite, "mantel") if most > 1 and pool_arms else None
    yield from options.outcome_type.contrast_methods(scale, pooled, per_trial=not pool_arms)
    if most == 1:
        yield "No comparison had more than one trial, so nothing was pooled."
        return
    yield _pooling_rule(result, cite)
    measure = options.outcome_type.words.measure
    if pool_arms:
        yield (
            "So that a trial's weight would not follow its own error, its variance was "
            "smoothed to a common multiple of its arms' inverse effective sizes"
            + (f", allowing for its overall {measure}." if scale.is_ratio else ".")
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
    if own.pi_low.notna().any():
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
        f"a scale of {scale}. Trials with under {percent(LIGHT_WEIGHT)} of the weight, up to "
        f"{percent(LIGHT_TOGETHER)} in all, did not inform τ. Common-effect and Hartung-Knapp "
        f"{cite('knapp')} results are given for comparison."
    )


def _closing(result: TransportResult, cite: Citations) -> Iterator[str]:
    caps = series(f"{cap}th" for cap in result.capped_weights.percentile.unique())
    done = [
        words.format(caps=caps, cite=cite, of_what=of_what(result))
        for name, words in SENSITIVITY.items()
        if len(result.tables[name]) and (result.transported or name != "tipping_point")
        if result.options.covariates or name != "transport_check"
    ]
    if done:
        yield f"In sensitivity analyses, we {series(done)}."
    if len(of_network(result.missing_outcomes)):
        yield moved_with(result)
    yield closing(result.options)
