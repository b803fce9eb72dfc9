"""Coefficients from a site that has only R or SAS, and the summary that follows from them."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import Field

from trialbridge.core import InputError, Note, Stored, listing, note, suggest
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding
from trialbridge.learners.likelihood import FEWEST_DF, Likelihood, design_squares, is_interaction
from trialbridge.learners.matrices import independent_columns, solve
from trialbridge.network import first_stage
from trialbridge.network.posteriors import Units, study_fits
from trialbridge.network.support import SUPPORT_SDS
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.summary import StudySummary

EVENTS_EACH = 10


class ExternalCoefficients(Stored):
    """One study's regression of the outcome on arm × terms, by least squares or logistic."""

    KIND = "develop-coefficients"

    study: str
    outcome_type: Literal["continuous", "binary"]
    terms: list[str] = Field(description="Those that the study measured: age, sex=M.")
    centre: first_stage.Vector | None = Field(
        None, description="What was subtracted from each term before fitting; zero by default."
    )
    arms: list[first_stage.Arm] = Field(
        min_length=1, description="The regression's reference arm first."
    )
    outcome_mean: float
    outcome_sd: float = Field(ge=0)
    residual_sd: float | None = Field(None, gt=0, description="For a continuous outcome.")
    coefficients: list[first_stage.Coefficient] = Field(
        description="Leave out any that were not estimable."
    )
    covariance: first_stage.Matrix = Field(description="Of the coefficients, in their order.")
    settings: dict[str, Any] | None = Field(None, description="Leave it out.")

    @classmethod
    def file_schema(cls) -> dict[str, Any]:
        """The JSON Schema of the whole file."""
        schema = cls.model_json_schema()
        head = {"kind": {"const": cls.KIND}, "format": {"const": cls.FORMAT}}
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            **schema,
            "title": "Coefficients handed in to trialbridge",
            "properties": head | schema["properties"],
            "required": [*head, *schema["required"]],
        }


def as_summary(
    given: ExternalCoefficients, encoding: Encoding, options: DevelopOptions
) -> StudySummary:
    """An estimate and its covariance are the likelihood, so every approach's fit follows."""
    where = f"Study '{given.study}'"
    outcome = options.outcome_type
    if outcome.per_exposure or outcome.levels:
        raise InputError(
            f"{where}: coefficients from other software cannot be used for {outcome.name} "
            "outcomes. Run summarize at its site, or give it as a published trial."
        )
    if given.outcome_type != outcome.name:
        raise InputError(f"{where} has a {given.outcome_type} outcome, but the plan's is not.")
    residual_sd = (given.residual_sd or 0.0) if outcome.family.dispersions else None
    spread = outcome.units(given.outcome_mean, given.outcome_sd)[1]
    if 0 in (residual_sd, spread):
        raise InputError(f"{where} needs residual_sd and outcome_sd for a {outcome.name} outcome.")
    _check_terms(given.terms, encoding, where)
    fit = {"coefficients": given.coefficients, "covariance": given.covariance}
    stage = first_stage.FirstStage.parse(
        {
            "terms": given.terms,
            "centre": np.zeros(len(given.terms)) if given.centre is None else given.centre,
            "arms": given.arms,
            "outcome_mean": given.outcome_mean,
            "outcome_variance": 0.0,
            "fits": {"plain": first_stage.StudyFit.parse(fit, where)},
            "support": {},
        },
        where,
    )
    if stage.n - len(given.coefficients) < FEWEST_DF:
        raise InputError(f"{where} has too few patients for its coefficients.")

    shift, covariance = stage.moments(np.ones(len(stage.terms)))
    sds = np.sqrt(np.maximum(np.diag(covariance), 0) * stage.n / (stage.n - 1))
    sds[sds <= 1e-7 * np.abs(shift)] = 0
    scale = np.where(sds > 0, sds, 1)
    units = Units(stage.treatments, stage.terms, stage.centre, scale, 0.0, spread)
    full = _likelihood(stage, units, residual_sd, where)
    nested, seed = full.nested(len(units.block)), (options.seed, given.study)
    fits, convergence = study_fits([nested], units, options.needed_fits(), seed)
    derived = {
        "outcome_variance": given.outcome_sd**2 * (stage.n - 1) / stage.n,
        "fits": fits,
        "convergence": convergence,
    }
    return StudySummary(
        study=given.study,
        settings=options.settings(),
        encoding=encoding,
        first_stage=stage.model_copy(update=derived),
        notes=list(_remarks(given, options)),
    )


def _remarks(given: ExternalCoefficients, options: DevelopOptions) -> Iterator[Note]:
    yield note("external_coefficients", [given.study], sds=SUPPORT_SDS)
    if options.split and options.is_registry(given.study):
        yield note("external_not_split", [given.study])
    events = options.outcome_type.fewer_events(sum(arm.n for arm in given.arms), given.outcome_mean)
    if events < EVENTS_EACH * len(given.coefficients):
        yield note("external_few_events", [given.study], fewest=EVENTS_EACH)


def _check_terms(terms: list[str], encoding: Encoding, where: str) -> None:
    for term in terms:
        if term not in encoding.terms:
            raise InputError(
                f"{where}: '{term}' is not a term of the model, whose categories are measured "
                f"against their first declared level. {suggest(term, encoding.terms)}"
            )
    for covariate in encoding.covariates:
        absent = [term for term in covariate.terms if term not in terms]
        if absent and absent != covariate.terms:
            raise InputError(
                f"{where} lacks {listing(absent)}. List every term of '{covariate.name}', with a "
                "mean of 0 for a level that nobody has."
            )


def _likelihood(
    stage: first_stage.FirstStage, units: Units, residual_sd: float | None, where: str
) -> Likelihood:
    fit, width = stage.fits["plain"], len(stage.terms) + 1
    columns = stage.columns(fit)
    # Unpenalised coefficients first; then by name, so that their order in the file changes nothing.
    names = [(c.term != first_stage.INTERCEPT, fold(c.treatment), c.term) for c in fit.coefficients]
    penalised = is_interaction(columns, width)
    order = np.array(sorted(range(len(columns)), key=lambda k: (penalised[k], names[k])))
    columns = columns[order]
    gram = design_squares([arm.squares(stage.centre, units.scale) for arm in stage.arms])
    if len(independent_columns(gram[np.ix_(columns, columns)], 1e-12)) < len(columns):
        raise InputError(
            f"{where} lists coefficients that its arms' moments cannot estimate. Give the moments "
            "of the patients who were fitted."
        )
    factor = np.r_[1, units.scale][columns % width] / units.outcome_scale
    covariance = fit.covariance[np.ix_(order, order)] * np.outer(factor, factor)
    information = solve(covariance, np.eye(len(columns)))
    variance = 1.0 if residual_sd is None else (residual_sd / units.outcome_scale) ** 2
    rss = None if residual_sd is None else variance * (stage.n - len(columns))
    return Likelihood(columns, fit.estimates[order] * factor, variance * information, rss, stage.n)
