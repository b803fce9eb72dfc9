"""Checking that the studies belong together, and joining them into a network."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from trialbridge.core import FitError, InputError, exact, listing, suggest
from trialbridge.data.labels import fold, repeated, spellings
from trialbridge.data.studies import Encoding, PublishedStudy
from trialbridge.network.first_stage import FirstStage, FitKind
from trialbridge.network.studies import arms_by_study, connected
from trialbridge.prediction.options import DevelopNetwork, DevelopOptions
from trialbridge.prediction.size import check_size
from trialbridge.prediction.summary import StudySummary


def check_registries(studies: Sequence[str], options: DevelopOptions) -> None:
    for name in options.registries:
        if fold(name) not in map(fold, studies):
            raise InputError(
                f"registries names '{name}', which is not among the studies. "
                + suggest(name, studies)
            )
    if (target := options.target_registry) is not None and not any(map(options.is_target, studies)):
        raise InputError(
            f"target_registry '{target}' is not among the studies with rows, which alone show a "
            f"baseline. {suggest(target, studies)}"
        )


def check_connected(arms: Mapping[str, Sequence[str]], control: str) -> None:
    """`arms` holds each study's treatments."""
    treatments = sorted({name for own in arms.values() for name in own})
    if control not in treatments:
        hint = suggest(control, treatments)
        raise InputError(f"No study has outcomes on the control '{control}'. {hint}")
    if apart := sorted(set(treatments) - connected(arms.values(), control)):
        where = [name for name, own in arms.items() if own[0] in apart]
        raise InputError(
            f"No chain of comparisons within studies links {listing(apart)} (in {listing(where)}) "
            f"to the control '{control}'. Add a study that does, merge arms, or leave those "
            "studies out."
        )


def check_published(
    with_rows: Sequence[str], published: Sequence[PublishedStudy], options: DevelopOptions
) -> None:
    if published and not with_rows:
        raise InputError(
            "develop needs at least one study with rows, since published tables cannot show how "
            "outcomes differ between patients. To compare published trials alone, use transport."
        )
    if lone := [study.name for study in published if len(study.arms) < 2]:
        raise InputError(
            f"develop uses a published trial only to compare its arms, and {listing(lone)} has "
            "one. Add the other arms, or leave it out."
        )
    if named := [study.name for study in published if options.is_registry(study.name)]:
        raise InputError(
            f"registries names {listing(named)}, but a published study must be a randomised trial."
        )


def assemble(
    summaries: Sequence[StudySummary],
    options: DevelopOptions,
    published: Sequence[PublishedStudy] = (),
) -> DevelopNetwork:
    """`options.registries` and `classes` may name studies and arms that had to be left out."""
    check_published([summary.study for summary in summaries], published, options)
    if not summaries:
        raise InputError("There is no study to pool.")
    if twice := repeated([*(s.study for s in summaries), *(study.name for study in published)]):
        raise InputError(f"Study {listing(twice)} is given twice.")
    encoding = _shared_encoding(summaries, options)
    sizes, narrowed = Counter[str](), options.narrowed(bool(published))
    for summary in summaries:
        _check_fits(summary, narrowed)
        sizes.update({arm.treatment: arm.n for arm in summary.first_stage.arms})
    sizes.update({arm: 0 for study in published for arm in study.arms})
    spelt = spellings(sizes, [*options.classed, options.control])
    stages = {s.study: respelt(s.first_stage, spelt) for s in summaries}
    if narrowed is not options:
        stages = {name: _only(stage, narrowed.needed_fits()) for name, stage in stages.items()}
    published = [replace(s, arms=tuple(spelt[fold(arm)] for arm in s.arms)) for s in published]
    check_size(arms_by_study(stages, ()), [s.arms for s in published], encoding, options)
    check_connected(arms_by_study(stages, published), options.control)
    measured = {term for stage in stages.values() for term in stage.terms}
    if nowhere := [c.name for c in encoding.covariates if not measured & set(c.terms)]:
        which = " with rows" if published else ""
        raise InputError(
            f"No study{which} measured {listing(nowhere)}, or each left it out. Drop it "
            "from the covariates."
        )
    try:
        network = DevelopNetwork(stages, encoding, options, published)
    except FitError as error:
        raise InputError(f"There is nothing to predict between: {error}.") from None
    grid = options.outcome_type.grid
    if grid is not None and (reach := network.reach(network.stages).max()) < len(grid) - 1:
        way_out = (
            f"Give a horizon of at most {exact(grid[reach])}" if reach else "Give an earlier one"
        )
        raise InputError(
            f"No study with rows follows its patients to the horizon, {exact(grid[-1])}, so the "
            f"baseline hazard there is unknown. {way_out}."
        )
    return network


def _only(stage: FirstStage, kinds: Sequence[FitKind]) -> FirstStage:
    """Sites fit for every approach, as they need not know what the centre will add."""
    fits = {kind: fit for kind, fit in stage.fits.items() if kind in kinds}
    return stage.model_copy(update={"fits": fits, "convergence": {}})


def respelt(stage: FirstStage, spelt: Mapping[str, str]) -> FirstStage:
    """With treatments spelt as the network spells them; sites may differ in case or spacing."""
    if all(spelt[fold(name)] == name for name in stage.treatments):
        return stage
    fields = stage.model_dump()
    for named in [
        *fields["arms"],
        *(c for f in fields["fits"].values() for c in f["coefficients"]),
    ]:
        named["treatment"] = spelt[fold(named["treatment"])]
    return FirstStage.model_validate(fields)


def _shared_encoding(summaries: Sequence[StudySummary], options: DevelopOptions) -> Encoding:
    first = summaries[0]
    defined = {covariate.name: covariate for covariate in first.encoding.covariates}
    for summary in summaries:
        own = {covariate.name: covariate for covariate in summary.encoding.covariates}
        if differ := [name for name in defined | own if defined.get(name) != own.get(name)]:
            raise InputError(
                f"Studies '{first.study}' and '{summary.study}' do not define {listing(differ)} "
                "alike. Declare the same levels, bands and knots in every site's plan."
            )
    if other := [name for name in defined if name not in options.covariates]:
        raise InputError(f"The summaries have {listing(other)}, which the covariates do not list.")
    names = dict.fromkeys(options.covariates)
    return Encoding(covariates=[defined[name] for name in names if name in defined])


def _check_fits(summary: StudySummary, options: DevelopOptions) -> None:
    dispersions = options.outcome_type.family.dispersions
    for stage in [summary.first_stage, *(rest.first_stage for rest in summary.without)]:
        if absent := [kind for kind in options.needed_fits() if kind not in stage.fits]:
            raise InputError(
                f"The summary of study '{summary.study}' lacks the fits {listing(absent)} that "
                "these approaches need. Summarise it again with this plan."
            )
        if (stage.fits["plain"].residual_variance is not None) != dispersions or (
            stage.shape_terms != options.outcome_type.shape_terms
            or (stage.dispersion is not None) != options.outcome_type.per_exposure
        ):
            raise InputError(
                f"The summary of study '{summary.study}' is not of a "
                f"{options.outcome_type.name} outcome. Summarise it again with this plan."
            )
