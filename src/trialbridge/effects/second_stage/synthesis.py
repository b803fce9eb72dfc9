"""Both kinds of analysis, trial by trial and as a network, and which of them heads the report."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trialbridge.core import FitError, InputError, Note, listing, note
from trialbridge.data.labels import fold, spellings
from trialbridge.data.studies import Encoding, PublishedStudy
from trialbridge.effects.first_stage.eligibility import SUPPORT_STEP
from trialbridge.effects.methods import METHODS, NETWORK
from trialbridge.effects.network.data import NetworkData, linked_studies
from trialbridge.effects.network.doubts import about_network
from trialbridge.effects.network.model import NetworkModel
from trialbridge.effects.network.shapes.curve_model import CurveNetworkModel
from trialbridge.effects.network.shapes.level_model import LevelNetworkModel
from trialbridge.effects.network.tables import inconsistency
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage import doubts, indirect
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis, gather, nothing_left
from trialbridge.effects.second_stage.overdispersion import with_overdispersion
from trialbridge.effects.second_stage.sensitivity import TransportCheck, check_transport
from trialbridge.effects.summary import TrialSummary
from trialbridge.effects.target import TargetSummary


@dataclass(frozen=True)
class Synthesis:
    meta: MetaAnalysis
    network: NetworkModel | None
    primary: str
    indirect: list[dict[str, Any]]
    """The matching-adjusted and simulated comparisons, as rows of `contrasts`."""
    notes: list[Note]
    published: Sequence[PublishedStudy]
    unanchored: Collection[str]
    """The studies that nothing links, but that were compared all the same."""

    @property
    def network_heads(self) -> bool:
        return METHODS[self.primary].across_studies

    @cached_property
    def checks(self) -> list[TransportCheck]:
        return list(check_transport(self.meta)) if self.meta.methods else []

    @cached_property
    def inconsistency(self) -> list[dict[str, Any]]:
        return list(inconsistency(self.network)) if self.network else []


def synthesise(
    summaries: Sequence[TrialSummary],
    published: Sequence[PublishedStudy],
    target: TargetSummary,
    encoding: Encoding,
    options: TransportOptions,
) -> Synthesis:
    spelling = arm_spellings(summaries, published, options)
    meta = gather(summaries, target, encoding, options, spelling)
    published, assumed = with_overdispersion(published, meta)
    contrasts, notes, unanchored = _indirect(meta, summaries, published)
    notes += assumed
    network, failure = None, ""
    if options.runs_network:
        data = linked_studies(summaries, published, spelling, options)
        try:
            network = _network(data, summaries, target, encoding, options)
        except FitError as error:
            failure = str(error)
            notes.append(note("no_network", doubt=bool(data.published), reason=failure))
    in_network = network.data.studies if network else []
    used = {*in_network, *([target.from_study] if contrasts else [])}
    if unused := [study.name for study in published if study.name not in used]:
        notes.append(note("not_in_network", unused, doubt=True, fitted=network is not None))

    primary = options.primary or meta.primary
    if (
        network
        and not options.primary
        and (reason := _need_for_network(meta.with_every_trial, network))
    ):
        primary = NETWORK
        if meta.has_answer and METHODS[meta.primary].transports:
            notes.append(note("network_heads", method=METHODS[meta.primary].label, reason=reason))
    answered = network if METHODS[primary].across_studies else meta.has_answer
    if not answered:
        if not contrasts:
            raise InputError(nothing_left(meta, failure))
        primary = options.primary_among([row["method"] for row in contrasts])
    return Synthesis(meta, network, primary, contrasts, notes, published, unanchored)


def arm_spellings(
    summaries: Sequence[TrialSummary],
    published: Sequence[PublishedStudy],
    options: TransportOptions,
) -> dict[str, str]:
    sizes: Counter[str] = Counter()
    for summary in summaries:
        sizes.update(summary.description.arms)
    printed = {fold(arm): arm for study in published for arm in study.arms}
    return printed | spellings(sizes) | {fold(options.control): options.control}


def _network(
    data: NetworkData,
    summaries: Sequence[TrialSummary],
    target: TargetSummary,
    encoding: Encoding,
    options: TransportOptions,
) -> NetworkModel:
    if older := [summary.study for summary in summaries if summary.moments is None]:
        raise FitError(
            f"the summary of {listing(older)} was made without it, and must be made again"
        )
    if not data.studies:
        raise FitError(f"no study compares a treatment with '{options.control}'")
    model: type[NetworkModel] = LevelNetworkModel if options.outcome_type.levels else NetworkModel
    if options.outcome_type.grid is not None:
        model = CurveNetworkModel
    return model(data, target, encoding, options)


def _need_for_network(meta: MetaAnalysis, network: NetworkModel) -> str:
    """Why the best trial-by-trial method will not do; empty if it will."""
    if not (meta.has_answer and METHODS[meta.primary].transports):
        return "unused"
    for study, arms in zip(network.data.studies, network.data.arms, strict=True):
        for treatment in set(arms) - {meta.options.control}:
            if treatment not in meta.comparisons or study not in meta.estimates(
                treatment, meta.primary
            ):
                return "unused"
    if meta.options.baseline_risk and network.scale is not network.outcome.model_scale:
        return "baseline_risk"
    far = any(doubts.must_extrapolate(meta, treatment) for treatment in meta.comparisons)
    return "extrapolation" if far else ""


def _indirect(
    meta: MetaAnalysis, summaries: Sequence[TrialSummary], published: Sequence[PublishedStudy]
) -> tuple[list[dict[str, Any]], list[Note], list[str]]:
    """Where the target is a published study. Last come the studies that were unanchored."""
    study = next((one for one in published if one.name == meta.target.from_study), None)
    if study is None and meta.options.unanchored:
        raise InputError(
            "An unanchored comparison needs a published study as the target. Name it with "
            'Target.from_study, or with study = "NAME" under [target].'
        )
    if study is None or not summaries:
        return [], [], []
    arms: dict[str, Any] = {one.study: one.description.arms for one in summaries}
    names = indirect.unlinked(arms | {one.name: one.arms for one in published}, study.name)
    apart = [summary for summary in summaries if summary.study in names]
    rows, notes = indirect.indirect_contrasts(meta, study)
    if apart and meta.options.unanchored:
        more, said = indirect.unanchored_contrasts(meta, study, apart)
        return rows + more, notes + said, [summary.study for summary in apart]
    if len(apart) == len(summaries):
        raise InputError(
            f"No chain of shared treatments links {listing(one.study for one in apart)} to "
            f"'{study.name}', whose arms are {listing(study.arms)}. If an arm is the same under "
            "another name, rename it. An unanchored comparison, which needs far stronger "
            "assumptions, runs only with unanchored = true."
        )
    return rows, notes, []


def assess(both: Synthesis) -> list[Note]:
    """Only what bears on the headline is a doubt."""
    meta, network, said = both.meta, both.network, list(both.notes)
    if network is None or not both.network_heads:
        in_network = network.data.treatments if network else ()
        said += doubts.about_trials(meta, both.checks, in_network, both.unanchored)
    else:
        said += about_network(network, both.inconsistency, meta)
        said += [
            one if _beyond_all(one, network) else one.model_copy(update={"severity": "remark"})
            for one in doubts.about_trials(meta, both.checks)
            if one.code in doubts.ABOUT_ONE_METHOD
        ]
        if excluded := [
            s for s, d in meta.descriptions.items() if d.steps and d.steps[-1].step == SUPPORT_STEP
        ]:
            said.append(note("network_excludes_none", excluded))
        used = {*network.data.studies, *both.unanchored}
        if left := [name for name in meta.descriptions if name not in used]:
            serious = any(len(meta.descriptions[name].arms) > 1 for name in left)
            said.append(note("not_in_network", left, doubt=serious, fitted=True))
    return said + (list(_disagreements(meta, network)) if network else [])


def _beyond_all(said: Note, network: NetworkModel) -> bool:
    """Whether it shows that even all the trials together miss most of the target."""
    if said.code != "poor_overlap" or set(said.studies) != set(network.data.studies):
        return False
    return bool(sum(1 - share for share in said.values["shares"].values()) < 0.5)


def _disagreements(meta: MetaAnalysis, network: NetworkModel) -> Iterator[Note]:
    """It is real where each estimate lies outside the other's interval."""
    if meta.options.baseline_risk:  # Only the network's risks stand on it.
        scale = network.outcome.model_scale
        meta, network = meta.on_scale(scale), network.on_scale(scale)
    treatments, options = network.data.treatments, meta.options
    for treatment, method, _ in meta.each(
        [meta.primary] if METHODS[meta.primary].transports else []
    ):
        if treatment not in treatments:
            continue
        ours = network.contrast(treatments.index(treatment), treatments.index(options.control))
        theirs = meta.effects[treatment, method].pooled
        a, b = ([one.estimate, *one.interval(options.level)] for one in (ours, theirs))
        if not (a[1] <= b[0] <= a[2] or b[1] <= a[0] <= b[2]):
            values: dict[str, Any] = {"network": options.possible(a), "other": options.possible(b)}
            said = note("network_disagrees", doubt=True, method=METHODS[method].label, **values)
            yield from doubts.on_treatment(meta, treatment, [said])
