"""The stages of `develop`, one by one, for studies that cannot leave their sites."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from trialbridge.api.develop import load_studies
from trialbridge.core.errors import InputError, listing
from trialbridge.core.parallel import on_one_thread
from trialbridge.data.check.agreement import compare_sites
from trialbridge.data.encoding import Encoding
from trialbridge.data.harmonise.covariates import declared
from trialbridge.data.labels import fold, repeated
from trialbridge.data.options import Variable
from trialbridge.data.studies import Study
from trialbridge.network.first_stage import Coefficient
from trialbridge.network.imputed import impute_studies
from trialbridge.network.one_stage import NewtonStep, advance, pooled_at, quadratic
from trialbridge.network.studies import Network
from trialbridge.prediction.assemble import assemble, check_registries
from trialbridge.prediction.development import Development, develop_models, digest
from trialbridge.prediction.disclosure import check_scores, check_studies
from trialbridge.prediction.external import ExternalCoefficients, as_summary
from trialbridge.prediction.fit import Fit, build_fit
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.summary import StudySummary, summarise
from trialbridge.prediction.validation.evaluate import score, validation_sets
from trialbridge.prediction.validation.scores import Quadratic, StudyScores

SUMMARIES = (StudySummary, ExternalCoefficients)
SCORES = StudyScores


def summarize_studies(
    studies: Any, options: DevelopOptions, min_cell: int
) -> tuple[list[StudySummary], list[str]]:
    """A summary of each study, and remarks that are for the site's custodian alone."""
    loaded = load_studies(studies, options, partial=True)
    listed = check_studies(loaded.studies, loaded.encoding, options, min_cell)
    done = on_one_thread(partial(summarise, loaded.studies, loaded.encoding), options)
    if done.notes:
        raise InputError("\n".join([*done.notes, "Take it out of the plan, or use fewer terms."]))
    return done.summaries, [*loaded.notes, *listed]


def validate_models(
    studies: Any, models: Sequence[Model], options: DevelopOptions, min_cell: int
) -> tuple[list[StudyScores], list[str]]:
    """Each study's scores of the models that are meant for it, and remarks for the custodian."""
    if len({model.evidence for model in models}) > 1:
        raise InputError("These models come from different runs of pool. Give those of one run.")
    loaded = load_studies(studies, options, partial=True)
    sets = {s.name: validation_sets(s, loaded.encoding, models, options) for s in loaded.studies}
    expansions = {fold(m.target or ""): m.expansion for m in models if m.expansion is not None}
    scored = [s for s in loaded.studies if sets[s.name] or fold(s.name) in expansions]
    if not scored:
        raise InputError(
            f"None of these models can be scored on {listing(sets)}. Give the whole folder that "
            "pool wrote; its notes say which studies cannot be held out."
        )
    listed = check_studies(scored, loaded.encoding, options, min_cell)
    evidence = models[0].evidence

    def scores_of(study: Study) -> StudyScores:
        own = None
        if (expansion := expansions.get(fold(study.name))) is not None:
            (imputed,) = impute_studies([study], loaded.encoding, options)
            own = Quadratic(fit=quadratic((imputed, expansion)), expansion=expansion)
        return StudyScores(
            study=study.name,
            settings=options.settings(),
            evidence=evidence,
            validations=[score(one, options, min_cell) for one in sets[study.name]],
            quadratic=own,
        )

    scores = [on_one_thread(scores_of, study) for study in scored]
    for one, study in zip(scores, scored, strict=True):
        listed += check_scores(one, study, options, min_cell)
    idle = [f"No model is scored on study '{name}'." for name, found in sets.items() if not found]
    return scores, [*loaded.notes, *idle, *listed]


def pool_studies(
    summaries: Sequence[StudySummary | ExternalCoefficients],
    scores: Sequence[StudyScores],
    options: DevelopOptions,
) -> Fit:
    """The models, with those for `validate_models`; and their performance, once it is scored."""
    return on_one_thread(partial(_pool, summaries, scores), options)


def _pool(
    given: Sequence[StudySummary | ExternalCoefficients],
    scores: Sequence[StudyScores],
    options: DevelopOptions,
) -> Fit:
    encoding = _encoding(given, options)
    summaries = [
        as_summary(s, encoding, options) if isinstance(s, ExternalCoefficients) else s
        for s in given
    ]
    check_registries([summary.study for summary in summaries], options)
    described = sorted((s.description for s in summaries if s.description), key=lambda d: d.name)
    notes = compare_sites(described, encoding, options)
    network = assemble(summaries, options)
    if stale := [one.study for one in scores if one.evidence != digest(network)]:
        raise InputError(
            f"The scores of {listing(stale)} are of models from other summaries. Run validate "
            "again on the models that these summaries give."
        )
    if twice := repeated(one.study for one in scores):
        raise InputError(f"The scores of {listing(twice)} are given twice.")
    step = _step(network, scores) if options.one_stage else None
    development = develop_models(summaries, network, step)
    notes += _limits_of_summaries(development, scores, options)
    return build_fit(summaries, development, scores, optimism={}, notes=notes, inputs={})


def _step(network: Network, scores: Sequence[StudyScores]) -> NewtonStep:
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
) -> list[str]:
    notes = []
    models = development.validation_models.values()
    awaited = {name for model in models for name in model.held_out or [model.target or ""]}
    if waiting := sorted(
        name for name in awaited if fold(name) not in {fold(s.study) for s in scores}
    ):
        notes.append(
            f"Summaries cannot show how well a model predicts, and {listing(waiting)} sent no "
            "scores. Run validate at their sites on these models, then pool again with the scores."
        )
    if older := [one.study for one in scores if one.format_1 and not options.as_published]:
        notes.append(
            f"The scores of {listing(older)} are from an earlier release, whose hierarchical model "
            "differed a little. Run validate again to score these models."
        )
    if options.bootstrap:
        notes.append(
            "The bootstrap needs a registry's rows and the pooling in one place, so performance "
            "from summaries is not corrected for optimism."
        )
    return notes
