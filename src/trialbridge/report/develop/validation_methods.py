"""The methods paragraph on how a model was validated."""

from collections.abc import Iterator

from trialbridge.core import count, series
from trialbridge.prediction.answers import studies_in_words
from trialbridge.prediction.fit import Fit
from trialbridge.report.develop.validation import discrimination
from trialbridge.report.prose import closing


def validation_methods(fit: Fit) -> Iterator[str]:
    options, scores = fit.options, fit.tables["performance"]
    by_study = scores[scores.study.notna()]
    if len(internal := by_study[by_study.validation == "internal"]):
        yield f"The models were scored on {studies_in_words(internal)} that they were fitted to."
    external = by_study[by_study.validation == "external"]
    held_out = external[external.design != "other"]
    parts = held_out[(held_out.design == "registry") & (options.split is not None)]
    left_out = [studies_in_words(held_out.drop(parts.index))]
    if len(parts):
        left_out.append(
            f"{count(parts.study.nunique(), 'part')} of the registry (by {options.split})"
        )
    if len(held_out):
        grouped = any(len(model.held_out) > 1 for model in fit.held_out_models.values())
        yield (
            f"For internal-external validation, we left out {series(filter(None, left_out))} in "
            f"turn{', in groups' if grouped else ''}."
        )
    if len(others := external.drop(held_out.index)):
        yield f"The final models were scored on {studies_in_words(others)}."
    if len(scores) and fit.model.timing:
        yield (
            "Risks were scored at the horizon or, where follow-up was too short, at the last "
            "twelfth of it that every arm reached. Patients whose status was then known were "
            "weighted by the inverse of their Kaplan-Meier probability of being uncensored, within "
            "their arm and up to five groups of like predicted risk. The C index was Harrell's."
        )
    if len(scores) and options.exposure:
        yield "Rates were scored with each patient weighted by their exposure within their arm."
    if len(scores) and fit.model.levels:
        yield "Scores were of the expected level, counting the lowest as 1."
    if len(scores) and options.conventions.within_arms:
        yield (
            f"{'It' if fit.model.timing else discrimination(fit)} was measured within arms, and "
            "the slope for benefit with an intercept for each arm."
        )
    if scores.ci_low.notna().any():
        yield (
            "Each measure's interval came from a robust variance, with the fitted models taken as "
            "given; totals also allow for studies that helped to fit each other's models."
        )
    if (fit.tables["pooled_performance"].studies > 1).any():
        yield (
            "Measures were pooled over held-out studies with random effects, by restricted maximum "
            "likelihood with Hartung and Knapp's interval."
        )
    if len(fit.tables["decision_curves"]):
        yield "Decision curves treated patients in groups of like predictions."
    if (scores.validation == "corrected").any():
        yield f"Optimism was estimated from {count(options.bootstrap, 'bootstrap sample')}."
    if len(scores) and not options.conventions.score_incomplete:
        yield "Only patients with complete covariates were scored."
    elif len(scores):
        yield "For scoring, any missing covariate was filled in from the others, never the outcome."
    yield closing(options)
