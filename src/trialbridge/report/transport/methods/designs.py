"""The methods sentences on missing values, levels, exposures, clusters and further columns."""

from collections.abc import Iterator

from trialbridge.core import series
from trialbridge.data.description.records import TARGET
from trialbridge.data.options import PUBLISHED
from trialbridge.effects.network.basis import MOST_IMPUTATIONS
from trialbridge.effects.result import TransportResult
from trialbridge.report.prose import Citations, labelled
from trialbridge.report.transport.figures import any_transported

CLUSTERS = (
    "Where clusters were randomised, patients may affect one another within a cluster, but not "
    "between clusters; and knowing a cluster's arm must not have changed who was enrolled in it."
)


def design_methods(result: TransportResult, cite: Citations) -> Iterator[str]:
    """For the methods that work trial by trial."""
    options, outcome = result.options, result.options.outcome_type
    if result.per_trial.empty:
        return
    if outcome.levels:
        yield (
            "Each method was fitted once for each threshold, to whether a patient was above it. "
            "The shares were then made to fall from each threshold to the next, by isotonic "
            "regression."
        )
    if outcome.per_exposure:
        yield "Models of the rate were quasi-Poisson, and no variance assumed Poisson counts."
    if options.exposure:
        yield "Weights also allowed for exposure that depends on the covariates, in each arm."
    if clustered := list(result.clusters.study[result.clusters.study.isin(result.per_trial.study)]):
        yield (
            f"In {series(dict.fromkeys(clustered))}, clusters were randomised. Patients' influence "
            f"was summed within clusters {cite('liang')}, which were held out whole. Such a "
            "trial's interval used t with Satterthwaite's degrees of freedom, and its effective "
            "sizes counted the design effect."
        )
    if options.adjust:
        but = " but BART" if "bart" in set(result.per_trial.method) else ""
        yield (
            f"In each trial that had them, the effects of every method{but}, the unweighted one "
            "too, were adjusted for chance imbalance between the arms in "
            f"{labelled(options.adjust, options)}, by an augmentation that rests only on "
            f"randomisation {cite('tsiatis')}."
        )
        if outcome.by_scale:
            yield f"The arms' {'curves' if result.has_curves else 'distributions'} were not."


def _modelled(result: TransportResult, cite: Citations) -> Iterator[str]:
    options = result.options
    if result.has_curves or not options.ancillary:
        yield (
            "Missing outcomes were taken to be missing at random. Models of the outcome were "
            "fitted to the patients who had one, and weights were divided by the probability of "
            "having one, from a penalised logistic regression in each arm."
        )
        if not result.has_curves:
            yield (
                "Arms' plain and weighted means were augmented by such a model, and so were doubly "
                "robust."
            )
        return
    yield (
        "Missing outcomes were taken to be missing at random, given the arm"
        + (", the covariates" if options.covariates else "")
        + f" and, where a trial had them, {labelled(options.ancillary_columns, options)}. They "
        "were completed from a spline regression of the outcome and a penalised logistic "
        "regression of dropout"
        + (", taking the auxiliary columns in turn as visits" if options.auxiliary else "")
        + f", which is doubly robust {cite('bang')}."
    )
    if "bart" in set(result.per_trial.method):
        yield "BART used only the covariates, and the patients who had an outcome."


def missing_values(result: TransportResult, cite: Citations) -> Iterator[str]:
    options, gaps = result.options, result.missingness[result.missingness.missing > 0]
    in_trials = gaps[gaps.arm.notna() & gaps.study.isin(result.per_trial.study)]
    elsewhere = gaps[gaps.arm.notna() & (gaps.variable != "outcome")]
    outcomes = in_trials.variable == "outcome"
    modelled = outcomes & ~in_trials.study.isin(result.earlier_summaries)
    if options.imputes_outcomes:
        modelled[:] = False
    if modelled.any():
        yield from _modelled(result, cite)
    imputed = in_trials[~modelled]
    sources = []
    if len(imputed):
        sources.append(
            "in the trials, within each trial and allowing for arm, from the covariates and the "
            "outcome"
            + (" (as its status and cumulative hazard)" if result.has_curves else "")
            + (
                f", with {labelled(options.ancillary_columns, options)}"
                if options.ancillary
                else ""
            )
            + (", allowing for clusters" if len(result.clusters) else "")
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
    if elsewhere.study.isin(result.network.study).any():
        yield (
            "For the network, each trial's moments were averaged over "
            f"{min(options.imputations, MOST_IMPUTATIONS)} imputations of its missing covariates, "
            "and a covariate that a trial lacks was filled in from the others."
        )
    if result.earlier_summaries and options.conventions != PUBLISHED:
        yield (
            f"The first stage of {series(result.earlier_summaries)} was that of trialbridge 0.1.0, "
            "whose TMLE had logistic weights and no products of covariates as modifiers."
        )
