"""A develop report's methods: how its models were built, true to the options and the data."""

import math
from collections.abc import Iterator

from trialbridge.core import count, series, significant
from trialbridge.learners.survival.fitted_times import FEWEST_TIED
from trialbridge.network.studies import CHANGE_SD
from trialbridge.prediction.answers import NOUNS, studies_in_words
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.options import FIRST_STAGES, HIERARCHICAL, Approach
from trialbridge.report.develop.figures import named, predicted
from trialbridge.report.develop.validation_methods import validation_methods
from trialbridge.report.numbers import exact
from trialbridge.report.page import Block, Table
from trialbridge.report.prose import Citations, covariate_list

HETEROGENEITY = {
    "common": "took all coefficients as common to the studies",
    "treatment": "gave the treatment effects a random effect",
    "full": "gave every coefficient a random effect",
}


def methods(fit: Fit) -> Iterator[Block]:
    cite = Citations()
    yield " ".join(_first_stage(fit, cite))
    yield " ".join(_second_stage(fit, cite))
    if added := " ".join([*_published(fit, cite), *_modifiers(fit)]):
        yield added
    yield " ".join(validation_methods(fit))
    rows = [
        [name, FIRST_STAGES[approach.first_stage], approach.description]
        for name, approach in _approaches(fit).items()
    ]
    notes = []
    if any(approach.pooling == "weighted" for approach in _approaches(fit).values()):
        notes.append("After III, the number is the registries' weight.")
    if fit.model.target is None and any(a.needs_registry for a in _approaches(fit).values()):
        notes.append("With no target registry, the registries pooled stand in for it.")
    yield Table(
        "The models", ["Model", "First stage", "What it is"], rows, " ".join(notes), words=2
    )
    yield from cite.blocks()


def _approaches(fit: Fit) -> dict[str, Approach]:
    return {v.name: v.approach for v in fit.options.variants() if v.name in fit.models}


def _first_stage(fit: Fit, cite: Citations) -> Iterator[str]:
    options, model = fit.options, fit.model
    words = options.outcome_type.words
    quantity = predicted(fit)
    arms, conduct = fit.tables["network"], fit.conduct
    several = arms.study.nunique() > 1
    printed = "published" in fit.tables
    data = "individual participant and published data" if printed else "individual participant data"
    how = f"by a meta-analysis of {data} {cite('seo')} " if several else ""
    each = "In each study with patient-level data, a" if printed else "In each study, a"
    yield (
        f"We modelled {quantity} under {series(model.treatments)} {how}from "
        f"{studies_in_words(arms)}, in which {count(arms.n.sum(), 'patient')} had an outcome."
    )
    if len(fit.models) > 1:
        others = count(len(fit.models) - 1, "other")
        yield f"The primary model was {named(fit)}; we fitted {others} for comparison."
    else:
        yield f"The primary and only model was {named(fit)}."
    if options.outcome_type.name_in_text == "the event":
        event = options.outcome_type.naming.recorded_event(options.outcome, model.event)
        yield f"The event was {event}."
    if conduct.left_out:
        yield f"We could not use {count(len(conduct.left_out), *NOUNS['other'])}."
    yield f"The covariates were {covariate_list(model.encoding.names, options)}."
    yield (
        f"{each if several else 'A'} Bayesian "
        f"{'hazard' if model.timing else words.regression} regression on the covariates, the "
        "treatments and their interactions was fitted, as far as the study could estimate them."
    )
    yield from options.outcome_type.regression_methods()
    if options.treatment_weights:
        yield (
            "Within each registry that gave rows, patients were weighted by the inverse "
            "probability of their treatment, from a penalised logistic regression with curves in "
            "the covariates, and the variance allowed for the weights' spread."
        )
    if conduct.clustered:
        yield (
            f"In {count(len(conduct.clustered), 'study', 'studies')}, clusters were randomised. "
            "Each patient still counted alike, but the covariance was a sandwich with a variance "
            "between clusters, estimated by moments, and was enlarged as Student's t would be."
        )
    gaps = fit.tables["missingness"].query("variable == 'outcome' and missing > 0")
    if model.timing:
        yield from _hazards(fit)
    elif conduct.for_dropout:
        yield (
            f"In {count(len(conduct.for_dropout), 'study', 'studies')}, missing outcomes were "
            "predicted from a penalised regression with curves and products of the covariates, "
            "weighted by the inverse probability of being observed in that arm, and the variance "
            "allowed for that step."
        )
        if options.auxiliary:
            yield (
                f"Where they were recorded, {series(map(options.label_of, options.auxiliary))} "
                "informed both of those models, visit by visit, but were no part of the model "
                "that predicts."
            )
    if omitted := len(set(gaps.study) - set(conduct.for_dropout)):
        yield f"In {count(omitted, 'study', 'studies')}, patients without an outcome were omitted."
    if shrunk := [name for name, one in _approaches(fit).items() if one.first_stage == "lasso"]:
        yield (
            f"For {series(shrunk)}, a Bayesian LASSO {cite('lasso')} shrank the "
            "interactions, and was refitted under a second hyperprior."
        )
    baseline = fit.tables["baseline"]
    observed, fitted = baseline.n, baseline.study.map(arms.groupby("study").n.sum()).astype(float)
    if ((observed > 0) & (observed < fitted)).any():
        yield (
            f"Missing covariates were imputed {options.imputations} times within each study, by "
            f"chained equations with predictive mean matching {cite('mice')}, and the posteriors "
            "were mixed."
        )
    if (observed == 0).any():
        yield (
            "Where a study never measured a covariate, the other studies supplied its regression "
            "on the rest."
        )


def _hazards(fit: Fit) -> Iterator[str]:
    yield (
        "It was a Poisson regression on time at risk in twelve equal intervals up to the horizon. "
        "The log baseline hazard, and each treatment's log hazard ratio, followed a natural spline "
        "in log time with four terms, whose knots depended on the horizon alone; the covariates' "
        "hazard ratios were constant. Censoring was taken as independent of the event, given the "
        "arm and covariates."
    )
    yield (
        f"The fit takes a time that {max(fit.options.min_cell, FEWEST_TIED)} or more of a study's "
        "patients share, or each of several sharp peaks in its hazard, for a visit, and spreads "
        "its events back to the arm's previous visit or event."
    )
    if fit.options.min_cell > 1:
        yield (
            "To protect patients, those of an arm who left an interval with the same status were "
            f"given their mean time or, if fewer than {fit.options.min_cell}, its middle."
        )
    if weighted := len(fit.conduct.for_censoring):
        yield (
            f"In {count(weighted, 'study', 'studies')}, an arm's censoring clearly depended on the "
            "covariates, so its time at risk was weighted by the inverse probability of being "
            "uncensored, from a penalised hazard model, and counted by its effective events."
        )
    if weighted := len(fit.conduct.for_dropout):
        yield (
            f"In {count(weighted, 'study', 'studies')}, patients with a time and a status were "
            "weighted by the inverse probability of having them in that arm, and counted as their "
            "effective number."
        )


def _second_stage(fit: Fit, cite: Citations) -> Iterator[str]:
    options, approaches = fit.options, _approaches(fit)
    if HIERARCHICAL in approaches:
        yield from _hierarchical(fit)
    if refitted := len(fit.conduct.at_pooled_fit):
        ending = "until the estimates settled" if fit.conduct.settled else "but had not yet settled"
        half = options.outcome_type.words.added
        yield (
            f"The score and information of {count(refitted, 'study', 'studies')} were taken at the "
            "hierarchical model's fit and pooled again, which is Newton's method on the one-stage "
            f"likelihood, {ending}. {half} added to each treatment, over all its patients."
        )
    shaped = bool(options.outcome_type.shape_terms)
    if shaped or options.one_stage:
        yield f"Average effects weight {options.outcome_type.words.averaged}."
    if published := [name for name in approaches if name != HIERARCHICAL]:
        noun = "Model {} follows" if len(published) == 1 else "Models {} follow"
        yield f"{noun.format(series(published))} Seo et al. {cite('seo')}."
    if any(approach.takes_heterogeneity for approach in approaches.values()):
        yield f"Their pooling of all the studies {HETEROGENEITY[options.heterogeneity]}."
        if options.heterogeneity != "common":
            full = options.heterogeneity == "full"
            names = ["intercept", "slopes", "effects", *(["shapes"] if shaped else [])]
            yield _priors(fit, "Those", names if full else ["effects"])
    if shaped and published:
        over, term = ("time", "time term") if fit.model.timing else ("the cut point", "log width")
        yield (
            f"In those models, a change of effect with {over} counted as an interaction, and had a "
            f"normal prior with SD {significant(CHANGE_SD * options.outcome_type.link_sd(1), 2)} "
            f"for each {term}."
        )
    place = f"the patients of {fit.model.target}" if fit.model.target else "a new setting"
    yield f"Predictions are for {place}."


def _hierarchical(fit: Fit) -> Iterator[str]:
    arms, conventions = fit.tables["network"], fit.options.conventions
    designs, names = set(arms.design), ["intercept", "slopes", "effects", "interactions"]
    parts = ["a random intercept and random slopes for each study", "random treatment effects"]
    if {"trial", "registry"} <= designs:
        parts.append("a fixed offset between trials and registries")
    if "registry" in designs:
        shared = " (partly shared by all registries)" if conventions.shared_confounding else ""
        parts.append(f"a random offset for confounding in each arm of a registry{shared}")
        names.insert(3, "offsets")
    if "interactions" in set(fit.heterogeneity.component):
        parts.append("one shrinkage prior on the interactions")
    else:
        names.remove("interactions")
    if fit.options.outcome_type.shape_terms:
        shape, what = ("baseline hazard", "hazards") if fit.model.timing else ("levels", "odds")
        parts.insert(1, f"a random shape for each study's {shape}")
        parts.append(f"a prior that shrank the effects towards proportional {what}")
        names += ["shapes", "changes"]
    if arms.study.nunique() > 1:
        yield f"The hierarchical model pooled the unshrunk coefficients, with {series(parts)}."
    else:
        yield (
            f"The hierarchical model had {series(parts)}. With one study, the spread between "
            "settings came from the priors alone."
        )
    yield _priors(fit, "Its", names)
    outcome = fit.options.outcome_type
    sd = outcome.category_sd
    if conventions.category_prior and math.isfinite(sd):
        effect = outcome.pooling_scale(outcome.model_scale)
        yield f"The {effect} of any 0/1 term had a normal prior with SD {exact(sd)}."
    if fit.models[HIERARCHICAL].residual_ratios is not None:
        yield "The residual variance differed by treatment."


def _published(fit: Fit, cite: Citations) -> Iterator[str]:
    if "published" not in fit.tables:
        return
    yield (
        "Each published trial entered the hierarchical model with an intercept of its own, by "
        f"multilevel network meta-regression {cite('multilevel')}: the model was averaged over "
        "points with each arm's reported means, SDs and shares, and the correlations of the "
        "studies with patient-level data. Numbers other than 0/1 were taken as normal. These "
        "trials informed effects; the baseline came from the others."
    )
    if fit.model.timing and fit.published.scale.isna().any():
        yield (
            "Reconstructed curves gave each interval's events and time at risk, and had a baseline "
            "hazard of their own."
        )
    if not fit.options.outcome_type.exact_quadratic:
        yield "Their likelihoods were linearised at the fit, until it no longer moved."
    if contrasts := fit.published.study[fit.published.scale.notna()].nunique():
        yield (
            f"For {count(contrasts, 'trial')}, we had only contrasts between arms, and took them "
            "as marginal."
        )
    if any(note.code == "unreported_covariates" for note in fit.coded_notes):
        yield "A covariate that a table did not report was predicted from those that it did."
    yield "Published trials were part of every held-out model, and were not scored."


def _modifiers(fit: Fit) -> Iterator[str]:
    options = fit.options
    if HIERARCHICAL not in fit.models:
        return
    if options.modifiers is not None:
        used = [options.label_of(name) for name in fit.encoding.names if name in options.modifiers]
        which = f"only {series(used)}" if used else "no covariate"
        yield f"In the hierarchical model, {which} could modify effects."
    if fit.conduct.by_risk:
        yield (
            "The baseline prognosis, predicted from all the covariates without regard to "
            "treatment, was a candidate modifier in its own right."
        )
    for name, members in options.classes.items():
        if len(members) > 1:
            yield f"{series(members)} shared their modifiers, as the class {name}."
    if assumed := fit.model.assumed_modifiers:
        floor = options.outcome_type.link_sd(1) * options.priors.interactions
        yield (
            f"No study with patient-level data had {series(assumed)}, whose modifiers were assumed "
            "to vary around the mean of the other treatments'. Beside the shrinkage prior, each "
            "had a normal part whose SD was that modifier's SD over the treatments with such data, "
            f"and at least {significant(floor)} per SD of the covariate, "
            f"{options.outcome_type.words.prior_unit}."
        )


def _priors(fit: Fit, whose: str, names: list[str]) -> str:
    unit, factor = fit.options.outcome_type.words.prior_unit, fit.options.outcome_type.link_sd(1)
    scales = (
        f"{significant(factor * getattr(fit.options.priors, name))} ({name})" for name in names
    )
    return (
        f"{whose} standard deviations had half-normal priors, whose scales were, {unit}, "
        f"{series(scales)}."
    )
