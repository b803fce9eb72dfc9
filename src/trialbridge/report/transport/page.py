"""What a transport report says, and in which order."""

from collections.abc import Iterable, Iterator

import pandas as pd

from trialbridge.core import decimals, level_label, series
from trialbridge.effects.methods import METHODS
from trialbridge.effects.result import TransportResult
from trialbridge.effects.summary import ENDS_EARLY
from trialbridge.learners.convergence import HIGH_RHAT
from trialbridge.pooling.scales import SCALES
from trialbridge.report import studies
from trialbridge.report.figures.distributions import covariates_plot
from trialbridge.report.numbers import (
    ABSENT,
    interval,
    intervals,
    number,
    percent,
    significant,
    span,
)
from trialbridge.report.page import (
    ALL_DOUBTS,
    Block,
    Heading,
    Items,
    Plot,
    Report,
    other_notes,
    sections,
)
from trialbridge.report.transport import arms, diagnostics, figures, network
from trialbridge.report.transport.figures import any_transported
from trialbridge.report.transport.layout import listed, method_labels, spread
from trialbridge.report.transport.levels import over_levels
from trialbridge.report.transport.methods.estimand import patients_used
from trialbridge.report.transport.methods.paragraphs import methods, of_what
from trialbridge.report.transport.missing import missing_section
from trialbridge.report.transport.modification import modification_section
from trialbridge.report.transport.over_time import over_time
from trialbridge.report.transport.weighting import balance_section, design_effect

_MEASURED = (
    " The measured covariates are there for scale, and the largest shifts are named. Their "
    "strengths are estimates, from each trial's own rows."
)


def transport_report(result: TransportResult) -> Report:
    described = "Trials beside the target" if result.options.covariates else "Missing values"
    parts: dict[str, Iterable[Block]] = {
        "Effect in the target" if result.transported else "Effect in the trials": _effects(result),
        "Survival over time": over_time(result),
        "The outcome's levels": over_levels(result),
        "Subgroups and effect modifiers": modification_section(result),
        "The network": network.network_section(result),
        "Indirect comparisons": network.anchored_section(result),
        "Unanchored comparisons": network.unanchored_section(result),
        "Who was analysed": [
            *_analysed(result),
            *studies.people(result),
            *([studies.published(result)] if "published" in result.tables else []),
        ],
        described: _described(result),
        "Balance": balance_section(result),
        "Heterogeneity": _heterogeneity(result),
        "What could change the answer": _sensitivity(result),
        "Missing outcomes": missing_section(result),
        "Technical checks of the fitting": _learners(result),
        ALL_DOUBTS: [Items(result.doubts)] if result.doubts else [],
        "Other notes": other_notes(result.notes, result.doubts),
        "Methods": methods(result),
    }
    place = "a target population" if result.transported else "the trials' own patients"
    title = f"Treatment effects in {place}"
    if result.pooled.empty:
        title = "An unanchored comparison of treatments"
    elif not result.contrasts.anchored.all():
        title += ", with an unanchored comparison"
    return Report(title, result.options, result.first_screen, sections(parts))


def _effects(result: TransportResult) -> Iterator[Block]:
    options, pooled = result.options, result.pooled
    if pooled.empty:
        return
    effect = figures.effect_heading(result)
    if METHODS[result.primary].across_studies:
        yield network.against_control(result)
    if result.pairwise:
        pools = (pooled.trials[pooled.method == result.pairwise] > 1).any()
        also = ", and the pooled effect" if pools else ""
        yield Plot(
            figures.forest,
            f"Each trial's effect{also} ({result.label(result.pairwise)})",
            "The numbers are those of the blue marks. An arrow marks an interval that runs off the "
            f"axis. ESS: effective sample size.{design_effect(result)}{_fewer_trials(result)}",
        )
    if len(result.heterogeneity) > pooled.treatment.nunique():
        note = (
            "The unweighted estimate describes the trials' own patients. The others describe the "
            "target; the more they agree, the less the answer depends on a choice of model."
        )
        note = note if any_transported(result) else ""
        if label := network.network_label(result):
            note += f" {label} counts every trial in the network."
        which = "pooled effect" if (pooled.trials > 1).any() else "effect"
        yield Plot(figures.methods, f"The {which} by each method", note.strip())

    yield from arms.every_scale(result)
    yield from arms.absolute_risks(result)
    if not result.has_curves:
        yield from arms.arm_tables(result)

    places, several = figures.effect_decimals(result), pooled[pooled.trials > 1]
    rules = {"Reported": pooled}
    if options.pooling != "common":
        rules["Common effect"] = result.common_effect
    if options.pooling != "hartung_knapp" and len(result.hartung_knapp):
        rules["Hartung-Knapp"] = result.hartung_knapp
    if len(rules) > 1:
        keys = several[["treatment", "method"]]
        note = "A common effect's interval holds only if all the trials estimate the same effect."
        if len(result.hartung_knapp):
            note += (
                " Hartung and Knapp's needs no prior, and with two or three trials is often very "
                "wide."
            )
        columns = {
            name: intervals(keys.merge(frame, "left"), places) for name, frame in rules.items()
        }
        yield listed(result, f"Other ways to pool. {effect}", several, "method", columns, note)
    if (trials := result.per_trial).method.nunique() > 1:
        caption, cells = f"Each trial by each method. {effect}", intervals(trials, places)
        yield spread(result, caption, trials, "study", method_labels(result, trials.method), cells)


def _fewer_trials(result: TransportResult) -> str:
    if set(result.network.study) <= set(result.per_trial.study):
        return ""
    whole = ", and that reach the horizon" if ENDS_EARLY in set(result.left_out.reason) else ""
    arms, control = result.network, result.options.control
    usable = arms.study[(arms.design == "rows") & (arms.treatment == control)]
    if set(usable) == set(arms.study) and not whole:
        return " “Who was analysed” says which trials were left out, and why."
    return f" This method can use only the trials that have rows and {control}{whole}."


def _analysed(result: TransportResult) -> Iterator[Block]:
    yield from patients_used(result)
    if result.left_out.empty:
        return
    keys = ["treatment", "study", "reason"]
    out = result.left_out.fillna({"treatment": result.options.control})
    out = out.groupby(keys, sort=False).method.agg(list).reset_index()
    columns = {
        "Left out of": [series(method_labels(result, names)) for names in out.method],
        "Because": list(out.reason),
    }
    used = [study for study in out.study.unique() if study in set(result.network.study)]
    note = f"The network does use {series(used)}." if used else ""
    if not result.contrasts.anchored.all():
        note = f"{note} This table is not about the unanchored comparisons.".strip()
    yield listed(result, "Trials that were left out", out, "study", columns, note, words=2)


def _described(result: TransportResult) -> Iterator[Block]:
    if len(result.baseline):
        survey = "The target's means and shares are survey-weighted; its counts are not."
        yield studies.baseline(result, survey if result.target_kind == "survey" else "")
        yield covariates_plot(target=True)
    if len(result.missingness):
        yield studies.missingness(result)


def _heterogeneity(result: TransportResult) -> Iterator[Block]:
    frame = result.heterogeneity[result.heterogeneity.trials > 1]
    frame = frame[frame.tau2.notna()]
    level, rows = level_label(result.options.level), list(frame.itertuples())
    tau = decimals(frame.tau2 if frame.tau2.any() else frame.tau2_high)
    places = figures.effect_decimals(result)
    columns = {
        "Trials": [number(row.trials) for row in rows],
        f"τ² ({level} CI)": [interval(r.tau2, r.tau2_low, r.tau2_high, tau) for r in rows],
        "I²": [percent(row.i2) for row in rows],
        f"{level} prediction interval": [span(r.pi_low, r.pi_high, places) for r in rows],
    }
    logs = " (of the log ratio)" if SCALES[result.options.scale].is_ratio else ""
    note = f"τ² is the variance of the true effects{logs} between trials. "
    caption, own = "Heterogeneity between trials", figures.by_trial(frame)
    if any_transported(result, own):
        caption = "Heterogeneity before transport (unweighted) and after"
        note += (
            "Transport removes the part that the measured case mix explains. I² also falls when "
            "weighting merely makes estimates less precise. "
        )
    if len(own):
        note += "Trial by trial, τ² and I² come from the data alone, with no prior. "
    if len(own) < len(frame):
        note += (
            "The network has no I². Its τ² is the posterior median of one variance for all "
            "comparisons, converted to the scale of each. "
        )
    note += "The prediction interval is for a new trial's effect."
    yield listed(result, caption, frame, "method", columns, note)


def _sensitivity(result: TransportResult) -> Iterator[Block]:
    options = result.options
    primary = result.label(result.primary)
    if result.primary in set(result.leave_one_out.method):
        yield Heading("Does one trial decide it?")
        yield Plot(figures.leave_one_out, f"The estimate by {primary}, without each trial in turn")
    if len(capped := result.capped_weights):
        yield Heading("Do a few heavy weights decide it?")
        plain = result.pooled.merge(capped[["treatment", "method"]].drop_duplicates())
        columns = ["Not capped"] * len(plain) + [f"At percentile {p}" for p in capped.percentile]
        both = pd.concat([plain, capped])
        caption = f"The {options.effect_label} with weights capped within each trial"
        note = "Capping costs balance. A large move means that the estimate leans on a few people."
        cells = intervals(both, figures.effect_decimals(result))
        yield spread(result, caption, both, "method", columns, cells, note)
    if result.transported and result.primary in set(result.tipping_point.method):
        yield Heading("Could an unmeasured effect modifier undo it?")
        yield from _tipping_points(result)
        yield Plot(
            diagnostics.hidden_modifier,
            f"What an unmeasured effect modifier would need to be ({primary})",
            "A modifier shifts the effect by its strength times its imbalance. Both are shown "
            "without their signs, as if it acted towards no effect."
            + (_MEASURED if len(result.modifiers) else ""),
        )
    if len(result.transport_check) and options.covariates:
        yield Heading("Does transport work between the trials?")
        yield Plot(
            figures.transport_check,
            "Each trial's effect, beside the other trials' prediction for patients like its own",
            f"Predictions pool a linear regression{of_what(result)} in each arm of each other "
            "trial with rows. A small p means that the covariates do not account for how this "
            "trial differs from the rest.",
        )


def _tipping_points(result: TransportResult) -> Iterator[str]:
    scale = figures.pooling_scale(result)
    tips = result.tipping_point
    for tip in tips[tips.method == result.primary].itertuples():
        whole = significant(tip.shift_to_null, 2)
        if tip.shift > 0:
            text = (
                f"For {tip.treatment}, a shift of {significant(tip.shift, 2)} in the {scale} would "
                f"bring the interval to no effect. One of {whole} would bring the estimate there."
            )
        else:
            text = (
                f"For {tip.treatment}, the interval already reaches no effect. A shift of {whole} "
                f"in the {scale} would bring the estimate there."
            )
        measured = result.modifiers[result.modifiers.treatment == tip.treatment]
        if len(measured):
            largest = measured.loc[measured["shift"].abs().idxmax()]
            size = significant(abs(largest["shift"]), 2)
            term = result.options.term_label(largest.term)
            text += (
                f" The largest shift from a measured covariate is {size}, from {term}."
                if measured.imbalance.abs().max() > 1e-6
                else " The measured covariates do not differ, and so shift nothing."
            )
        yield text


def _learners(result: TransportResult) -> Iterator[Block]:
    for method, rows in result.ensembles.groupby("method", sort=False):
        caption = f"Each learner's share of {METHODS[method].ensemble}"
        complete = rows.groupby("learner").size().min() == len(rows.groupby(["study", "treatment"]))
        note = "" if complete else f"{ABSENT} marks a learner that could not be fitted."
        if result.options.outcome_type.levels and METHODS[method].extrapolates:
            note = f"Means over the thresholds. {note}".strip()
        shares = [percent(share) for share in rows.weight]
        yield spread(result, caption, rows, "study", rows.learner, shares, note)
    if len(chains := result.convergence):
        gaps = result.missingness[result.missingness.missing > 0]
        if not result.options.imputes_outcomes:
            gaps = gaps[gaps.variable != "outcome"]
        note = "A settled chain looks like a level band."
        if len(chains) > diagnostics.MOST_TRACES:
            note += f" These are the {diagnostics.MOST_TRACES} with the highest R-hat."
        which = ", in the first imputation" if len(gaps) else ""
        yield Plot(diagnostics.traces, f"BART's traces{which}", note)
        columns = {
            "Split R-hat": [number(value, 3) for value in chains.rhat],
            "Effective draws": [number(value) for value in chains.effective_draws],
        }
        note = f"For the {'traced difference' if result.has_curves else 'effect'}"
        if len(gaps) and (gaps.variable == "outcome").all():
            which = ", as medians over imputations"
        note += f"{which}. R-hat should be under {HIGH_RHAT}."
        yield listed(result, "BART's convergence", chains, "study", columns, note)
