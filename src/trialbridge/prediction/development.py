"""The second stage in full: the final models, and those that exist only to be scored."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialbridge.core import FitError, Floats, InputError, Note, note, parallel_map
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, PublishedStudy
from trialbridge.network.first_stage import FirstStage
from trialbridge.network.hierarchical.model import hierarchical
from trialbridge.network.one_stage import NewtonStep, for_every_approach
from trialbridge.network.studies import arms_by_study, connected
from trialbridge.prediction.assemble import respelt
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import HIERARCHICAL, DevelopNetwork, DevelopOptions, Variant
from trialbridge.prediction.second_stage import Fitted, as_models, fit_models
from trialbridge.prediction.summary import StudySummary, folds


@dataclass(frozen=True)
class Development:
    network: DevelopNetwork
    target: str | None
    fitted: Fitted
    models: dict[str, Model]
    validation_models: dict[str, Model]
    notes: list[Note]
    step: NewtonStep[DevelopNetwork] | None
    """How far Newton's method has come, if the likelihood needs it."""
    concealed: Collection[str]

    @property
    def average_patient(self) -> Floats:
        """The one for whom effects are given, as the default model's (1, terms − centre)."""
        network = self.network
        terms = network.centre + network.scale * network.average_patient()[: len(network.centre)]
        return np.concatenate([[1], terms - default_model(self.models).centre])


def default_model(models: Mapping[str, Model]) -> Model:
    """`hierarchical` or, if that was not asked for, the first of the approaches."""
    return models.get(HIERARCHICAL) or next(iter(models.values()))


@dataclass(frozen=True)
class _Fold:
    stages: Mapping[str, FirstStage]
    held_out: list[str]
    parts: list[str]
    encoding: Encoding
    options: DevelopOptions
    evidence: str
    published: Sequence[PublishedStudy]
    variants: Sequence[Variant]


def develop_models(
    summaries: Sequence[StudySummary],
    network: DevelopNetwork,
    step: NewtonStep[DevelopNetwork] | None = None,
    concealed: Collection[str] = (),
) -> Development:
    """`network` is that of the summaries. No model is for, or without, a `concealed` study."""
    options, evidence = network.options, digest(network)
    if step is not None:
        network = for_every_approach(step.network)
    target = _target(network, concealed)
    scored = [name for name in network.registries or network.trials if name not in concealed]
    fitted = fit_models(network, list(dict.fromkeys([target, *scored])))
    failures = fitted[target].failures
    if failures and (options.approaches is not None or not fitted[target].stages):
        cannot = "".join(f"Approach {k} cannot be fitted: {why}.\n" for k, why in failures.items())
        way_out = "" if network.published else "Choose other approaches, or another target."
        raise InputError(f"{cannot}{way_out}".strip())
    notes = [note("approach_left_out", approach=k, reason=why) for k, why in failures.items()]
    if unable := options.beyond_the_paper(bool(network.published)):
        given = next(iter(unable.values()))
        notes.append(note("beyond_the_paper", approaches=list(unable), given=given))

    models = as_models(network, target, fitted[target], evidence=evidence)
    others: dict[str, Model] = {}
    for name in scored:
        own = fitted[name] if name == target else fitted.pop(name)  # Its memory is needed.
        others |= as_models(network, name, own, evidence=evidence, suffix=f" for {name}")
        notes += [note("not_validated_within", [name], **why) for why in _unscored(own, models)]
    plan, remarks = _folds(summaries, network, evidence, concealed)
    results = parallel_map(
        _fit_fold, plan, jobs=options.jobs, scheduler=options.scheduler, label="Holding out"
    )
    for one, (held_out, failed) in zip(plan, results, strict=True):
        others |= held_out
        notes += [
            note("not_validated_without", one.held_out, parts=one.parts, **why)
            for why in _unscored(failed, models)
        ]
    others = {name: model for name, model in others.items() if model.approach in models}
    if step is not None:
        others |= _with_expansions(network, step, others, evidence)
    notes += remarks
    return Development(network, target, fitted[target], models, others, notes, step, concealed)


def _with_expansions(
    network: DevelopNetwork,
    step: NewtonStep[DevelopNetwork],
    made: Mapping[str, Model],
    evidence: str,
) -> dict[str, Model]:
    """Each study's own hierarchical model takes its expansion to its site, scored there or not."""
    names = {f"hierarchical for {k}": k for k in step.expansions}
    models = {name: made[name] for name in names if name in made}
    if lacking := [study for name, study in names.items() if name not in made]:
        for study, stage in hierarchical(network, lacking).items():
            fitted = Fitted({HIERARCHICAL: stage}, {})
            models |= as_models(network, study, fitted, evidence=evidence, suffix=f" for {study}")
    return {
        name: model.model_copy(update={"expansion": step.expansions[names[name]]})
        for name, model in models.items()
    }


def _target(network: DevelopNetwork, concealed: Collection[str]) -> str | None:
    wanted = network.options.target_registry
    if wanted is None:
        return None
    name = next(filter(network.options.is_target, network.stages), None)
    if name is None:
        raise InputError(f"The target '{wanted}' could not be fitted, so no model is for it.")
    if name in concealed:
        raise InputError(
            f"The target '{name}' has an arm with under {network.options.min_cell} outcomes, which "
            "a model for it would give away. Choose another study, or a new setting."
        )
    return name


def digest(network: DevelopNetwork) -> str:
    """Of the summaries, and of what the centre adds to them."""
    hashed = hashlib.sha256()
    for name, stage in network.stages.items():
        hashed.update(name.encode() + stage.fits["plain"].estimates.astype("<f8").tobytes())
    for study in network.published:
        hashed.update(repr((study.name, study.arms, study.scale and study.scale.name)).encode())
        curves = [v for curve in study.curves or () for v in (curve.events, curve.time_at_risk)]
        curves += [v for v in (study.exposure, study.level_counts) if v is not None]
        for values in (study.n, study.outcomes, study.ses, study.means, study.sds, *curves):
            hashed.update(np.nan_to_num(values).astype("<f8").tobytes())
    if network.options.classes or network.options.modifiers is not None:
        hashed.update(repr((network.classes.tolist(), network.modifying.tolist())).encode())
    if network.options.risk_modifier is not None:
        hashed.update(repr(network.by_risk).encode())
    return hashed.hexdigest()[:16]


def _unscored(fitted: Fitted, models: Mapping[str, Model]) -> list[dict[str, Any]]:
    """The values of a note for each reason why some of the final `models` were not fitted."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in fitted.failures.items():
        if name in models:
            by_reason.setdefault(reason, []).append(name)
    return [{"models": names, "reason": reason} for reason, names in by_reason.items()]


def _folds(
    summaries: Sequence[StudySummary],
    network: DevelopNetwork,
    evidence: str,
    concealed: Collection[str],
) -> tuple[list[_Fold], list[Note]]:
    """Each registry, or each part of a lone one, and then each trial, left out in turn."""
    options, stages, notes = network.options, network.stages, []
    spelt = {fold(name): name for name in network.treatments}
    plan = [
        ({**stages, s.study: respelt(rest.first_stage, spelt)}, [s.study], rest.parts)
        for s in summaries
        for rest in s.without
    ]
    if len(network.registries) == 1 and not plan:
        notes.append(note("lone_registry"))
    groups = folds(network.registries) if len(network.registries) > 1 else []
    for group in groups + folds([name for name in network.trials if name not in concealed]):
        plan.append(({k: stage for k, stage in stages.items() if k not in group}, group, []))
    if any(len(parts) > 1 for _, _, parts in plan):
        notes.append(note("parts_grouped"))
    if any(len(group) > 1 for _, group, _ in plan):
        notes.append(note("studies_grouped"))

    kept = []
    for rest, group, parts in plan:
        reached = connected(arms_by_study(rest, network.published).values(), options.control)
        lost = sorted({t for name in group for t in stages[name].treatments} - reached)
        if lost:
            notes.append(note("unlinked_when_held_out", group, parts=parts, arms=lost))
        # A trial is held out to score its comparisons, if registries can score the outcomes.
        needed = 2 if group[0] in network.trials and network.registries else 1
        shared = max(len(reached & set(stages[name].treatments)) for name in group)
        if len(reached) > 1 and shared >= needed:
            alike = network.encoding, options, evidence, network.published, network.variants()
            kept.append(_Fold(rest, group, parts, *alike))
    return kept, notes


def _fit_fold(one: _Fold) -> tuple[dict[str, Model], Fitted]:
    try:
        network = DevelopNetwork(one.stages, one.encoding, one.options, one.published)
    except FitError as error:
        return {}, Fitted({}, {variant.name: str(error) for variant in one.variants})
    fitted = fit_models(network, [None], one.variants)[None]
    first, *more = one.parts or one.held_out
    where = f"{one.held_out[0]}: {first}" if one.parts else first
    models = as_models(
        network,
        None,
        fitted,
        evidence=one.evidence,
        suffix=f" without {where}" + (f" and {len(more)} more" if more else ""),
        held_out=one.held_out,
        held_out_parts=one.parts,
    )
    return models, Fitted({}, fitted.failures)
