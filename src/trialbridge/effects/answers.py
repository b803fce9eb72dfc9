"""A transport result's answers in plain words, and its first screen."""

from collections import defaultdict
from math import inf
from typing import Any

from trialbridge.core import capital, interval_decimals, level_label
from trialbridge.core.first_screen import FirstScreen, Named, concerns
from trialbridge.core.text import figure, interval, significant
from trialbridge.effects.estimand import estimand
from trialbridge.effects.estimates import Estimates
from trialbridge.effects.methods import METHODS
from trialbridge.outcomes.comparisons import Comparison, Risks, lines, small_print
from trialbridge.outcomes.plain import Plain
from trialbridge.pooling.scales import DIFFERENCE, SCALES

MOST_RIVALS = 4
"""Further comparisons with published treatments are left to the league table."""
MOST_LINES = 8
UNMEASURED = (
    "No check can rule out that the target population differs from the trials' patients in some "
    "unmeasured way that changes the effect."
)


def first_screen(result: Estimates) -> FirstScreen:
    rows = _rows(result)
    # An unanchored comparison is never hidden, since the title names it.
    shown = [row for i, row in enumerate(rows) if i < MOST_LINES or not row.anchored]
    said: list[str | Named] = (
        [*_in_full(result, rows[0])] if len(rows) == 1 else _listed(result, shown)
    )
    if rest := len(rows) - len(shown):
        said.append(f"The report's figures and tables give {rest} more.")
    aside = small_print([_compared(result, row) for row in shown])
    if len(rows) == 1:
        aside.append(_before(result, rows[0]))
    treatments = result.pooled.treatment[result.pooled.method == result.primary].nunique()
    return FirstScreen(
        estimand(result),
        said,
        concerns(result.coded_notes, result.names, treatments),
        UNMEASURED if result.transported and treatments else "",
        " ".join(aside).strip(),
    )


def answers(result: Estimates) -> list[str]:
    def in_one(row: Any) -> str:
        (verdict, estimate), *rest = _in_full(result, row)
        aside = [*small_print([_compared(result, row)]), _before(result, row)]
        return " ".join([f"{verdict}.", estimate, *(text for _, text in rest), *aside]).strip()

    return [in_one(row) for row in _rows(result)]


def _rows(result: Estimates) -> list[Any]:
    """Against the control, then against rivals known only from print, then unanchored."""
    control, primary = result.options.control, result.primary
    pooled = result.pooled[result.pooled.method == primary]
    with_rows = {*result.network.treatment[result.network.design == "rows"]}
    rivals = [
        row
        for row in result.contrasts.itertuples()
        if row.method == primary and row.anchored and METHODS[primary].across_studies
        if row.treatment in with_rows and row.comparator not in with_rows
        if control not in (row.treatment, row.comparator)
    ]
    return [
        *pooled.assign(comparator=control, anchored=True).itertuples(),
        *(rivals if len(rivals) <= MOST_RIVALS else []),
        *result.unanchored_rows,
    ]


def _plain(result: Estimates) -> Plain:
    return result.options.outcome_type.plainly(SCALES[result.options.scale])


def _compared(result: Estimates, row: Any) -> Comparison:
    return Comparison(
        row.treatment,
        row.comparator,
        (row.estimate, row.ci_low, row.ci_high),
        _plain(result),
        result.options.effect_label,
        result.better,
        _in_100(result, row),
        _in_time(result, row),
    )


def _where(result: Estimates, row: Any) -> str:
    aimed = result.transported or not row.anchored
    return "the target population" if aimed else "the trials' own patients"


def _in_full(result: Estimates, row: Any) -> list[Named]:
    options, one = result.options, _compared(result, row)
    plain, verdict, where = one.plain, one.verdict, _where(result, row)
    if not row.anchored:
        verdict = f"Unanchored comparison, which no randomised trial supports. {verdict}"
    numbers = one.numbers(f"{level_label(options.level)} confidence interval ")
    in_numbers = "In numbers", f"The {options.effect_label} is {numbers}."
    if one.risks and one.risks.limits:
        treated, control = one.risks.shown
        given = ", as was given" if options.baseline_risk else ""
        whom = f"patients in {where}" if result.transported else f"of {where}"
        counted = (
            f"Of 100 {whom}, {_event(result)} would occur in {treated} with "
            f"{row.treatment} and in {control} with {row.comparator}{given}: {one.risks.gap}."
        )
        absolute = [
            (verdict, f"{counted} {one.in_time}{'.' if one.in_time else ''}".strip()),
            ("Uncertainty", f"The data allow anything {one.risks.ends} in 100."),
            ("Number needed to treat", f"{capital(needed_to_treat(_risks(result, row)))}."),
        ]
        return [*absolute, in_numbers]
    ends = plain.ends(one.values[1:], one.places, one.is_large)
    change, low, high = (plain.change(value, one.places, one.is_large) for value in one.values)
    if result.better and not one.is_clear:
        ends = (
            f"from {low} (better with {one.favoured(-inf)}) to {high} "
            f"(better with {one.favoured(inf)})"
        )
    estimate = (
        f"In {where}, {plain.subject} {plain.verb} estimated to be {change} with "
        f"{row.treatment} {'as' if one.is_large else 'than'} with {row.comparator}."
    )
    return [(verdict, estimate), ("Uncertainty", f"The data allow anything {ends}."), in_numbers]


def _event(result: Estimates) -> str:
    outcome = result.options.outcome_type
    return outcome.name_in_text + outcome.period(DIFFERENCE)


def _listed(result: Estimates, rows: list[Any]) -> list[str | Named]:
    """Comparisons that have different figures to give are in different lists."""
    options, compared = result.options, [_compared(result, row) for row in rows]
    where, lists = _where(result, rows[0]), defaultdict(list)
    for row, one, text in zip(rows, compared, lines(compared), strict=True):
        if one.risks is None:
            lead = f"In {where}, each line compares {one.plain.subject}."
        elif one.risks.limits is None:
            lead = "The treatments against each other, counted likewise:"
        else:
            given = (
                f" The number with {options.control} was given." if options.baseline_risk else ""
            )
            lead = f"Each line counts {_event(result)}, in 100 of {where}.{given}"
        lists[lead].append((f"{row.treatment} against {row.comparator}{_how(result, row)}", text))
    said: list[str | Named] = []
    for lead, own in lists.items():
        said += [lead, *own]
    level = level_label(options.level)
    said[0] = (
        f"{said[0]} Brackets hold the range that the data allow ({level} confidence interval)."
    )
    return said


def _how(result: Estimates, row: Any) -> str:
    if not row.anchored:
        return " (unanchored)"
    arms = result.network
    together = {*arms.study[arms.treatment == row.treatment]} & {
        *arms.study[arms.treatment == row.comparator]
    }
    return " (no head-to-head trial)" if METHODS[row.method].across_studies and not together else ""


def _before(result: Estimates, row: Any) -> str:
    """The same trials without adjustment."""
    frame = result.before_transport
    frame = frame[(frame.treatment == row.treatment) & (frame.method == row.method)]
    if frame.empty or not row.anchored:
        return ""
    before = next(frame.itertuples())
    less = f"less the {before.excluded:,} in categories that the target lacks"
    if not result.transported:
        return f"These are the trials' patients, {less}." if before.excluded else ""
    who = "the same trials' own patients" + (f", {less}" if before.excluded else "")
    numbers = interval(before.estimate, before.ci_low, before.ci_high)
    return (
        f"The answer is adjusted because the target's patients may respond differently. "
        f"Unadjusted, in {who}, the {result.options.effect_label} is {numbers}."
    )


def _risks(result: Estimates, row: Any) -> Any:
    """Its row of `absolute_risks`, unless that scale, pooled on its own, points the other way."""
    frame = result.absolute_risks
    frame = frame[(frame.treatment == row.treatment) & (frame.method == row.method)].dropna()
    if frame.empty or not row.anchored or row.comparator != result.options.control:
        return None
    risks = next(frame.itertuples())
    agrees = (risks.difference > 0) == _raises_risk(result, row)
    return risks if agrees or result.options.baseline_risk else None


def _raises_risk(result: Estimates, row: Any) -> bool:
    scale = SCALES[result.options.scale]
    return bool(row.estimate > scale.shown(0)) != (scale in result.options.outcome_type.in_time)


def _in_100(result: Estimates, row: Any) -> Risks | None:
    event = result.options.outcome_type.name_in_text
    if own := _risks(result, row):
        return Risks(event, own.risk, own.control_risk, (own.ci_low, own.ci_high))
    # Only a network sets all treatments' risks in the same patients.
    frame = result.absolute_risks
    risks = frame[frame.method == row.method].set_index("treatment").risk.dropna()
    pair = [row.treatment, row.comparator]
    if row.anchored and METHODS[row.method].across_studies and {*pair} <= {*risks.index}:
        first, second = risks[pair]
        if (first > second) == _raises_risk(result, row):
            return Risks(event, first, second)
    return None


def _in_time(result: Estimates, row: Any) -> str:
    """Medians if both arms reach theirs, or else the time gained."""
    outcome, medians = result.options.outcome_type, result.medians
    in_time = SCALES[result.options.scale] in outcome.in_time
    if result.options.baseline_risk and not in_time:  # They may rest on another risk.
        return ""
    event = outcome.name_in_text
    own = medians[medians.method == row.method]
    if not METHODS[row.method].across_studies:
        own = own[own.treatment == row.treatment]
    times = own.set_index("arm").estimate.reindex([row.treatment, row.comparator])
    if times.notna().all() and not in_time:
        unit = outcome.naming.duration_unit
        both = " against ".join(significant(time, padded=True) for time in times)
        return f"Median time to {event} {both} {unit or ''}".strip()
    scales = result.scales[result.scales.scale.isin([scale.name for scale in outcome.in_time])]
    for gain in scales.itertuples():
        if (gain.treatment, result.options.control, gain.method) == (
            row.treatment,
            row.comparator,
            row.method,
        ):
            plain, limits = outcome.plainly(SCALES[gain.scale]), (gain.ci_low, gain.ci_high)
            places = interval_decimals([(gain.estimate, *limits)])
            change = f"{plain.change(gain.estimate, places)} ({plain.ends(limits, places)})"
            return capital(f"{plain.subject} {plain.verb} {change}")
    return ""


def needed_to_treat(risks: Any) -> str:
    """A row of `absolute_risks` in words. Its interval may pass through no effect."""
    if not risks.difference:
        return "no difference"
    way, other = ("more", "fewer") if risks.difference > 0 else ("fewer", "more")
    limits = f"{patients(risks.nnt_low)} to {patients(risks.nnt_high)}"
    if risks.ci_low * risks.ci_high <= 0:
        far = abs(risks.ci_low if risks.difference > 0 else risks.ci_high)
        limits = f"from one {way} in {patients(risks.nnt_low)}"
        limits += (
            f", through no effect, to one {other} in {patients(1 / far)}" if far else " to none"
        )
    return f"one event {way} for every {patients(risks.nnt)} patients treated ({limits})"


def patients(number: float) -> str:
    return figure(number, int(number < 10))
