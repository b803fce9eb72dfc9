"""`develop`: its stages in one run, and one by one for studies that cannot leave their sites."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from trialbridge.api.jobs import Job
from trialbridge.core import InputError, Note, Stored, listing, note
from trialbridge.core.parallel import on_one_thread
from trialbridge.data.canonical import in_content_order
from trialbridge.data.check.agreement import compare_sites
from trialbridge.data.check.encoded import check_arms
from trialbridge.data.check.overlap import overlap
from trialbridge.data.description.records import describe
from trialbridge.data.description.tables import frames
from trialbridge.data.harmonise.covariates import declared
from trialbridge.data.labels import fold, repeated
from trialbridge.data.load import Loaded, load
from trialbridge.data.merging import changes, preview
from trialbridge.data.options import PUBLISHED, Variable
from trialbridge.data.published.studies import as_read
from trialbridge.data.studies import Encoding, Study
from trialbridge.network.first_stage import Coefficient
from trialbridge.network.imputed import impute_studies
from trialbridge.network.one_stage import NewtonStep, advance, pooled_at, quadratic, settle
from trialbridge.prediction.assemble import (
    assemble,
    check_connected,
    check_published,
    check_registries,
)
from trialbridge.prediction.development import Development, default_model, develop_models, digest
from trialbridge.prediction.disclosure import (
    check_scores,
    check_studies,
    exported_rows,
    for_export,
    protect,
    revealing,
)
from trialbridge.prediction.external import ExternalCoefficients, as_summary
from trialbridge.prediction.fit import Fit, build_fit
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import DevelopNetwork, DevelopOptions
from trialbridge.prediction.size import check_rows, check_size
from trialbridge.prediction.summary import StudySummary, parts_of, summarise
from trialbridge.prediction.validation.bootstrap import optimism
from trialbridge.prediction.validation.records import Quadratic, StudyScores
from trialbridge.prediction.validation.scores import (
    score_study,
    validation_sets,
    without_small_arms,
)


def develop(studies: Any, *, control: Any, covariates: Sequence[str], **options: Any) -> Fit:
    """Fit and validate models of the outcome under each treatment, from trials and registries.

    `studies` is a table with a row for each patient, or a list of them, which may hold
    `Published` trials too. `control` is the arm that effects are measured against, and
    `covariates` names the baseline columns. The options:

    - `study`, `arm`, `outcome`, `id`: names of columns.
    - `event`: the outcome's value that counts as the event, which makes it binary.
    - `time`, `horizon`: the column of follow-up times, and the last time of interest. `outcome` is
      then the status, and `censored` may list the values that are not the event. The model
      gives the risk by any time up to `horizon`, as `model.predict(patients, horizon=12)`.
    - `outcome_type="count"`, `exposure`: a count, and optionally its column of time at risk. The
      model gives rates per unit of that.
    - `outcome_levels`: an ordinal outcome's levels, lowest first. The model gives the mean level,
      and each level's probability.
    - `auxiliary`: columns, such as earlier visits, that only help to fill missing values.
    - `better`: `"lower"` or `"higher"`, for the wording of reports and for `p_best`.
    - `variables`: levels, bands or knots, by covariate; `min`, `max`, `label` and `unit`, for the
      outcome too.
    - `modifiers`: the covariates that may modify effects; by default all.
    - `classes`: treatments that share their modifiers, as `{"IL-17": ["IXE", "SEC"]}`.
    - `registries`: the studies that are not randomised.
    - `target_registry`: the study, a registry or a trial, whose patients the model is for; by
      default a new setting.
    - `approaches`: any of `I`, `IIa`, `IIb`, `IIc`, `IIIa`, `IIIb`, `IV` (Seo et al.) and
      `hierarchical`; by default all that the data allow.
    - `registry_weights`: for approach III, 0.25 and 0.5. An entry may be a dict by registry.
    - `treatment_weights`: weight a registry's patients by the inverse chance of their treatment.
    - `risk_modifier`: whether the baseline risk may modify effects; yes, unless `modifiers` is set.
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
    return run_develop(studies, None, DevelopOptions.parse(given, "develop"))


def run_develop(studies: Any, _: None, options: DevelopOptions) -> Fit:
    """The stages that separate sites would run, with no files between them."""
    return on_one_thread(partial(_all_stages, options), load_studies(studies, options))


def check_develop(
    studies: Any, _: None, options: DevelopOptions
) -> tuple[dict[str, Any], list[Note]]:
    """Every check short of fitting; then tables of the studies, and notes. No effect is shown."""
    loaded = load_studies(studies, options)
    kind = options.outcome_type
    described = [describe(s, loaded.encoding, options.min_cell, kind) for s in loaded.studies]
    tables = frames(described, loaded.encoding, kind, loaded.published)
    tables["overlap"], far = overlap(loaded.studies, loaded.encoding)
    tables["published"] = as_read(loaded.published, loaded.encoding)
    ready, merges = _for_export(loaded, options)
    exported = exported_rows(ready.studies, loaded.encoding, options)
    tables["export"] = preview(exported, merges, loaded.encoding, options)
    own = [*(s.notes for s in loaded.studies), *(s.notes for s in loaded.published)]
    return tables, [*loaded.notes, *chain(*own), *far]


def load_studies(studies: Any, options: DevelopOptions, *, partial: bool = False) -> Loaded:
    """Checked, and in content order. `partial` means that other studies are elsewhere."""
    extra = [] if options.split is None else [options.split]
    loaded = load(studies, options, extra=extra, lacking="allow", partial=partial)
    arms = {study.name: study.arms for study in loaded.studies}
    check_size(arms, [study.arms for study in loaded.published], loaded.encoding, options)
    check_rows(loaded.studies, loaded.encoding, options)
    options.beyond_the_paper(bool(loaded.published))  # It refuses what cannot be honoured.
    if not partial:
        check_published([study.name for study in loaded.studies], loaded.published, options)
        check_registries([study.name for study in loaded.studies], options)
        check_connected(arms | {s.name: s.arms for s in loaded.published}, options.control)
    for study in loaded.studies:
        parts_of(study, options)
    ordered = tuple(in_content_order(study, loaded.encoding) for study in loaded.studies)
    return replace(loaded, studies=ordered)


def _all_stages(options: DevelopOptions, loaded: Loaded) -> Fit:
    options = options.worded(loaded.captions)
    protected = protect(loaded.studies, options)
    narrowed = options.narrowed(bool(loaded.published))
    summarised = summarise(protected.studies, loaded.encoding, narrowed, protected.concealed)
    said = [*protected.notes, *summarised.notes]
    try:
        network = assemble(summarised.summaries, options, loaded.published)
        step = None
        if options.one_stage:
            # No site is waiting for the studies' likelihoods, so they stay out of the models.
            step = replace(settle(network, summarised.imputed), expansions={})
        development = develop_models(summarised.summaries, network, step, protected.concealed)
    except InputError as error:  # A study that was left out may be the cause.
        raise InputError("\n".join(map(str, [*said, error]))) from None
    awaiting, scores = _by_study(development), []
    for study in protected.studies:
        models = awaiting.get(study.name, [])
        sets = validation_sets(study, loaded.encoding, models, options)
        if sets := without_small_arms(sets, options.min_cell):
            scores.append(score_study(study.name, models[0].evidence, sets, options))
    shown = [study for study in protected.studies if study.name not in protected.concealed]
    excess, remarks = optimism(shown, development.network, default_model(development.models))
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


def _by_study(development: Development) -> dict[str, list[Model]]:
    """The models that each study is to score."""
    models: dict[str, list[Model]] = {}
    for model in development.validation_models.values():
        for name in model.held_out or [model.target or ""]:
            models.setdefault(name, []).append(model)
    return models


def _for_export(loaded: Loaded, options: DevelopOptions) -> tuple[Loaded, list[str]]:
    """The rows that leave a site as summaries or scores, and what was done to them."""
    studies = tuple(for_export(study, loaded.encoding, options) for study in loaded.studies)
    return replace(loaded, studies=studies), changes(loaded.studies, studies)


def summarize_studies(
    studies: Any, _: None, options: DevelopOptions
) -> tuple[list[StudySummary], list[str]]:
    """A summary of each study, and remarks that are for the site's custodian alone."""
    loaded, merges = _for_export(load_studies(studies, options, partial=True), options)
    listed = check_studies(loaded.studies, loaded.encoding, options)
    done = on_one_thread(partial(summarise, loaded.studies, loaded.encoding), options)
    if done.notes:
        raise InputError(
            "\n".join([*map(str, done.notes), "Check its outcome, or use fewer terms."])
        )
    return done.summaries, [*map(str, loaded.notes), *merges, *listed]


def validate_models(
    studies: Any, models: Sequence[Model], options: DevelopOptions
) -> tuple[list[StudyScores], list[str]]:
    """Each study's scores of the models that are meant for it, and remarks for the custodian."""
    if len({model.evidence for model in models}) > 1:
        raise InputError("These models come from different runs of pool. Give those of one run.")
    loaded, merges = _for_export(load_studies(studies, options, partial=True), options)
    sets = {s.name: validation_sets(s, loaded.encoding, models, options) for s in loaded.studies}
    expansions = {fold(m.target or ""): m.expansion for m in models if m.expansion is not None}
    scored = [s for s in loaded.studies if sets[s.name] or fold(s.name) in expansions]
    if not scored:
        raise InputError(
            f"None of these models can be scored on {listing(sets)}. Give the whole folder that "
            "pool wrote; its notes say which studies cannot be held out."
        )
    listed = check_studies(scored, loaded.encoding, options)

    def scores_of(study: Study) -> StudyScores:
        own = score_study(study.name, models[0].evidence, sets[study.name], options)
        if (expansion := expansions.get(fold(study.name))) is None:
            return own
        (imputed,) = impute_studies([study], loaded.encoding, options)
        taken = Quadratic(fit=quadratic((imputed, expansion)), expansion=expansion)
        return own.model_copy(update={"quadratic": taken})

    scores = [on_one_thread(scores_of, study) for study in scored]
    for one, study in zip(scores, scored, strict=True):
        check_scores(one, study, options)
    idle = [note("no_model_scored", [name]) for name, own in sets.items() if not own]
    return scores, [*map(str, [*loaded.notes, *idle]), *merges, *listed]


def pool_studies(files: Sequence[Any], _: None, options: DevelopOptions) -> Fit:
    """The models, with those for `validate_models`; and their performance, once it is scored."""
    summaries = [one for one in files if isinstance(one, StudySummary | ExternalCoefficients)]
    scores = [one for one in files if isinstance(one, StudyScores)]
    tables = [one for one in files if not isinstance(one, Stored)]
    printed = load(tables, options, lacking="allow", partial=True) if tables else None
    return on_one_thread(partial(_pool, summaries, scores, printed), options)


def _pool(
    given: Sequence[StudySummary | ExternalCoefficients],
    scores: Sequence[StudyScores],
    printed: Loaded | None,
    options: DevelopOptions,
) -> Fit:
    published, remarks = (printed.published, printed.notes) if printed else ((), ())
    check_published([one.study for one in given], published, options)
    encoding = _encoding(given, options)
    summaries = [
        as_summary(s, encoding, options) if isinstance(s, ExternalCoefficients) else s
        for s in given
    ]
    check_registries([summary.study for summary in summaries], options)
    described = sorted((s.description for s in summaries if s.description), key=lambda d: d.name)
    notes = [*remarks, *compare_sites(described, encoding, options, published)]
    network = assemble(summaries, options, published)
    check_arms(network.treatments, options, partial=False)
    if stale := [one.study for one in scores if one.evidence != digest(network)]:
        raise InputError(
            f"The scores of {listing(stale)} are of models from other summaries, published "
            "trials, modifiers or classes. Run validate again on the models that these give."
        )
    if twice := repeated(one.study for one in scores):
        raise InputError(f"The scores of {listing(twice)} are given twice.")
    step = _step(network, scores) if options.one_stage else None
    development = develop_models(summaries, network, step)
    notes += _limits_of_summaries(development, scores, options)
    return build_fit(summaries, development, scores, optimism={}, notes=notes, inputs={})


def _step(network: DevelopNetwork, scores: Sequence[StudyScores]) -> NewtonStep[DevelopNetwork]:
    """The fit that was scored, and then the one that the sites' new quadratics give."""
    spelt = {fold(name): name for name in network.stages}
    sent = {spelt.get(fold(s.study), s.study): s.quadratic for s in scores if s.quadratic}
    for name, one in sent.items():
        own = network.stages[name].fits["plain"].coefficients if name in network.stages else []
        fits = [one.fit, one.expansion.earlier or one.fit]
        lists = [one.expansion.coefficients, *(fit.coefficients for fit in fits)]
        if any(_names(theirs) != _names(own) for theirs in lists):
            raise InputError(f"The scores of '{name}' and its summary have other coefficients.")
    earlier = {name: one.expansion.earlier for name, one in sent.items() if one.expansion.earlier}
    scored = pooled_at(network, earlier, {})
    if not sent:
        return scored
    expansions = scored.expansions | {name: one.expansion for name, one in sent.items()}
    return advance(replace(scored, expansions=expansions), {k: one.fit for k, one in sent.items()})


def _names(coefficients: Sequence[Coefficient]) -> list[tuple[str, str]]:
    return [(c.treatment, c.term) for c in coefficients]


def _encoding(
    summaries: Sequence[StudySummary | ExternalCoefficients], options: DevelopOptions
) -> Encoding:
    for summary in summaries:
        if isinstance(summary, StudySummary):
            return summary.encoding
    names = dict.fromkeys(options.covariates)
    return Encoding(covariates=[declared(k, options.variables.get(k, Variable())) for k in names])


def _limits_of_summaries(
    development: Development, scores: Sequence[StudyScores], options: DevelopOptions
) -> Iterator[Note]:
    sent = {fold(one.study) for one in scores}
    if waiting := sorted(name for name in _by_study(development) if fold(name) not in sent):
        yield note("scores_awaited", waiting)
    if older := [one.study for one in scores if one.format_1 and options.conventions != PUBLISHED]:
        yield note("earlier_scores", older)
    if options.bootstrap:
        yield note("bootstrap_needs_rows")


JOB = Job(
    options=DevelopOptions,
    run=run_develop,
    check=check_develop,
    summarize=summarize_studies,
    pool=pool_studies,
    pooled_files=(StudySummary, ExternalCoefficients, StudyScores),
    report="trialbridge.report.develop.page:develop_report",
    validate=validate_models,
)
