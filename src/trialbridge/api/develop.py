"""Predicting each patient's outcome under every treatment."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from trialbridge.core.errors import InputError
from trialbridge.core.parallel import on_one_thread
from trialbridge.core.stored import read_stored
from trialbridge.data.canonical import in_content_order
from trialbridge.data.load import Loaded, load
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import DevelopOptions

# The fitting code is imported on use, so that predicting does not wait for the compiler.
if TYPE_CHECKING:
    from trialbridge.prediction.fit import Fit


def develop(studies: Any, *, control: Any, covariates: Sequence[str], **options: Any) -> "Fit":
    """Fit and validate models of the outcome under each treatment, from trials and registries.

    `studies` is a table with a row for each patient, or a list of them. `control` is the arm that
    effects are measured against, and `covariates` names the baseline columns. The options:

    - `study`, `arm`, `outcome`, `id`: names of columns.
    - `event`: the outcome's value that counts as the event, which makes it binary.
    - `better`: `"lower"` or `"higher"`, for the wording of reports.
    - `variables`: levels, bands or knots, by covariate; `min` and `max`, for the outcome too.
    - `registries`: the studies that are not randomised.
    - `target_registry`: the one whose patients the model is for; by default a new setting.
    - `approaches`: any of `I`, `IIa`, `IIb`, `IIc`, `IIIa`, `IIIb`, `IV` (Seo et al.) and
      `hierarchical`; by default all that the data allow.
    - `registry_weights`: for approach III, 0.25 and 0.5. An entry may be a dict by registry.
    - `heterogeneity`: for approaches II to IV, `"common"`, `"treatment"` or `"full"`.
    - `priors`: scales of the half-normal priors in outcome SDs, such as `{"effects": 0.3}` for τ.
    - `split`: a column, such as the clinic, that divides a lone registry for external validation.
    - `bootstrap`: the number of samples for the optimism correction; none by default.
    - `as_published`: the paper's two stages and measures, on complete cases, with no allowance
      for dropout.
    - `min_cell`: no result tells the outcomes of fewer patients than this (5).
    - `imputations` (20), `seed` (0), `level` (0.95), `jobs` (all cores), `scheduler`.

    The result's `model` is the hierarchical one, and `model.predict(patients)` gives predictions.
    """
    given = {"control": control, "covariates": covariates, **options}
    return run_develop(studies, DevelopOptions.parse(given, "develop"))


def run_develop(studies: Any, options: DevelopOptions) -> "Fit":
    """The stages that separate sites would run, with no files between them."""
    return on_one_thread(partial(_all_stages, options), load_studies(studies, options))


def check_develop(studies: Any, options: DevelopOptions) -> tuple[dict[str, Any], list[str]]:
    """Every check short of fitting; then tables of the studies, and notes. No effect is shown."""
    from trialbridge.data.describe import describe, frames
    from trialbridge.prediction.overlap import overlap

    loaded = load_studies(studies, options)
    described = [describe(study, loaded.encoding, options.min_cell) for study in loaded.studies]
    tables = frames(described, loaded.encoding)
    tables["overlap"], far = overlap(loaded.studies, loaded.encoding)
    return tables, [*loaded.notes, *(note for s in loaded.studies for note in s.notes), *far]


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model that `save` wrote."""
    return read_stored(path, Model)


def load_studies(studies: Any, options: DevelopOptions, *, partial: bool = False) -> Loaded:
    """Checked, and in content order. `partial` means that other studies are elsewhere."""
    from trialbridge.prediction.assemble import check_connected, check_registries, check_size
    from trialbridge.prediction.summary import parts_of

    extra = [] if options.split is None else [options.split]
    loaded = load(studies, options, extra=extra, lacking="allow", partial=partial)
    check_size(len({arm for study in loaded.studies for arm in study.arms}), loaded.encoding)
    if not partial:
        check_registries([study.name for study in loaded.studies], options)
        check_connected({study.name: study.arms for study in loaded.studies}, options.control)
    for study in loaded.studies:
        parts_of(study, options)
    ordered = tuple(in_content_order(study, loaded.encoding) for study in loaded.studies)
    return replace(loaded, studies=ordered)


def _all_stages(options: DevelopOptions, loaded: Loaded) -> "Fit":
    from trialbridge.network.one_stage import settle
    from trialbridge.prediction.assemble import assemble
    from trialbridge.prediction.development import develop_models
    from trialbridge.prediction.disclosure import revealing
    from trialbridge.prediction.fit import build_fit
    from trialbridge.prediction.small_cells import protect
    from trialbridge.prediction.summary import summarise
    from trialbridge.prediction.validation.bootstrap import optimism
    from trialbridge.prediction.validation.evaluate import (
        score_studies,
        validation_sets,
        without_small_arms,
    )

    protected = protect(loaded.studies, options)
    summarised = summarise(protected.studies, loaded.encoding, options, protected.concealed)
    said = [*protected.notes, *summarised.notes]
    try:
        network = assemble(summarised.summaries, options)
        step = None
        if options.one_stage:
            # No site is waiting for the studies' likelihoods, so they stay out of the models.
            step = replace(settle(network, summarised.imputed), expansions={})
        development = develop_models(summarised.summaries, network, step, protected.concealed)
    except InputError as error:  # A study that was left out may be the cause.
        raise InputError("\n".join([*said, str(error)])) from None
    models = list(development.validation_models.values())
    sets = (validation_sets(study, loaded.encoding, models, options) for study in protected.studies)
    scores = score_studies(
        [without_small_arms(own, options.min_cell) for own in sets], options, options.min_cell
    )
    shown = [study for study in protected.studies if study.name not in protected.concealed]
    excess, remarks = optimism(shown, development.network)
    fit = build_fit(
        summarised.summaries,
        development,
        scores,
        optimism=excess,
        notes=[*loaded.notes, *said, *remarks],
        inputs=loaded.inputs,
        given=loaded.studies,
    )
    shared = {"constants": list(loaded.constants)}
    return replace(
        fit,
        revealing=revealing(protected.studies, loaded.encoding, options),
        models={k: model.model_copy(update=shared) for k, model in fit.models.items()},
    )
