"""The sections that compare treatments across trials."""

from collections.abc import Iterator

from trialbridge.core import capital, count, level_label, series
from trialbridge.effects.estimand import with_an_outcome
from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.report.figures.graph import network
from trialbridge.report.page import Block, Heading, Plot, Table
from trialbridge.report.prose import in_unit
from trialbridge.report.studies import crossed
from trialbridge.report.transport import comparisons
from trialbridge.report.transport.comparisons import cells_of, with_published
from trialbridge.report.transport.figures import effect_unit, of_network


def network_label(result: TransportResult) -> str:
    """Empty if no network was fitted."""
    return next((result.label(name) for name in of_network(result.pooled).method), "")


def home_study(result: TransportResult) -> str | None:
    """The target's study, if the network takes its baseline: contrasts alone give none."""
    study, printed = result.target_study, result.tables.get("published")
    if printed is not None and printed.scale[printed.study == study].notna().any():
        return None
    return study if study in set(result.network.study) else None


def against_control(result: TransportResult) -> Plot:
    return Plot(
        comparisons.treatments,
        f"Every treatment against {result.options.control} ({network_label(result)})",
        "Each estimate draws on every trial in the network. Direct trials are those that have "
        "both arms; with none, the estimate comes only through other treatments.",
    )


def network_section(result: TransportResult) -> Iterator[Block]:
    """Two treatments whose trials all have rows make no network worth drawing."""
    arms, label = result.network, network_label(result)
    several = arms.treatment.nunique() > 2
    if not several and set(arms.design) <= {"rows"}:
        return
    yield f"All of this section comes from {label}. {network_size(result)}"
    yield Plot(
        network,
        "The network of comparisons",
        "A line joins treatments that were randomised against each other, and its number counts "
        "those trials. A circle grows with its patients.",
    )
    if not several:
        return
    if not METHODS[result.primary].across_studies:
        yield against_control(result)
    yield _league(result)
    if len(result.ranks):
        yield Plot(
            comparisons.ranks,
            f"Ranks, where a {result.better} {result.measure} is better",
            "Ranks ignore how large the differences are, and a little-studied treatment can have "
            "a high chance of being best through uncertainty alone.",
        )
    else:
        yield "Treatments are not ranked, since the analysis was not told which way is better."
    yield Heading("Do direct and indirect evidence agree?")
    if len(result.inconsistency):
        yield Plot(
            comparisons.inconsistency,
            "Each comparison from the trials that have both arms, and from the rest of the network",
            "A small p means that the two disagree, though among many comparisons one may do so by "
            "chance. The test has little power, so a large p does not show that they agree.",
        )
    else:
        yield "This cannot be checked: no comparison has direct and independent indirect evidence."


def network_size(result: TransportResult) -> str:
    arms = result.network
    trials = arms.groupby("design").study.nunique()
    kinds = {"rows": "with individual participant data", "published": "with only published results"}
    parts = [
        f"{count(int(trials[d]), 'trial')} {words}" for d, words in kinds.items() if d in trials
    ]
    known = with_an_outcome(result)
    return (
        f"The network joins {count(arms.treatment.nunique(), 'treatment')} and "
        f"{count(int(arms.n.sum()), 'patient')}{known}, in {series(parts)}."
    )


def _league(result: TransportResult) -> Table:
    options, frame = result.options, of_network(result.contrasts)
    names = sorted(set(frame.treatment), key=lambda name: (name != options.control, name))
    cells = {((row,), column): "" for row in names[1:] for column in names[:-1]}
    frame = frame[frame.treatment.map(names.index) > frame.comparator.map(names.index)]
    for row, cell in zip(frame.itertuples(), cells_of(result, frame), strict=True):
        cells[(row.treatment,), row.comparator] = cell if row.direct_trials else f"{cell}†"
    caption = (
        "League table: each row's treatment against each column's. "
        f"{capital(result.effect_label)}{in_unit(effect_unit(result))} "
        f"({level_label(options.level)} CI)"
    )
    note = "" if frame.direct_trials.all() else "† No trial compares these two directly."
    if options.outcome_type.levels:
        note += " Each cell compares its own two distributions, so cells need not chain exactly."
    return crossed(caption, ["Treatment"], cells, note.strip())


def anchored_section(result: TransportResult) -> Iterator[Block]:
    frame = with_published(result, anchored=True)
    if frame.empty:
        return
    control, study = result.options.control, result.target_study
    yield (
        f"These comparisons are in the patients of {study}, and are anchored on {control}. Each "
        f"takes the effect against {control} from the trials with rows, carried to those patients, "
        f"and sets it against the effect that {study} itself reported."
    )
    named = [f"{METHODS[m].comparison}: by {METHODS[m].label}." for m in frame.method.unique()]
    if label := network_label(result):
        named.append(f"{label} also uses every other trial, head-to-head ones too.")
    yield Plot(
        comparisons.indirect,
        f"Treatments with rows against those of {study}",
        " ".join(named),
    )


def unanchored_section(result: TransportResult) -> Iterator[Block]:
    if with_published(result, anchored=False).empty:
        return
    study = result.target_study
    yield (
        f"No chain of randomised comparisons links these arms to {study}. Each was matched to the "
        f"baseline table of an arm of {study}, and their outcomes were compared directly. This is "
        "observational evidence: any unmeasured difference in prognosis, care or measurement "
        "between the studies passes for an effect of treatment."
    )
    yield Plot(
        comparisons.unanchored,
        f"Unanchored comparisons with the arms of {study}",
        "The intervals hold only sampling error, and not that bias.",
    )
