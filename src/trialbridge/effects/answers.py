"""A transport result's answers in plain words, and its first screen."""

from math import inf
from typing import Any

from trialbridge.core import capital, interval_decimals, level_label
from trialbridge.core.first_screen import FirstScreen, Named, concerns
from trialbridge.core.text import exact, figure, interval, percent
from trialbridge.effects.estimand import estimand
from trialbridge.effects.estimates import Estimates
from trialbridge.effects.methods import METHODS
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
    said: list[str | Named] = (
        [*_in_full(result, rows[0])] if len(rows) == 1 else _listed(result, rows)
    )
    treatments = result.pooled.treatment[result.pooled.method == result.primary].nunique()
    return FirstScreen(
        estimand(result),
        said,
        concerns(result.coded_notes, result.names, treatments),
        UNMEASURED if result.transported and treatments else "",
        _before(result, rows[0]) if len(rows) == 1 else "",
    )


def answers(result: Estimates) -> list[str]:
    def in_one(row: Any) -> str:
        (verdict, estimate), *rest = _in_full(result, row)
        sentences = [f"{verdict}.", estimate, *(text for _, text in rest), _before(result, row)]
        return " ".join(sentences).strip()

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


def _places(row: Any) -> int:
    return interval_decimals([(row.estimate, row.ci_low, row.ci_high)])


def _interval(row: Any, label: str = "") -> str:
    return interval(row.estimate, row.ci_low, row.ci_high, label=label)


def _is_clear(result: Estimates, row: Any) -> bool:
    return not row.ci_low <= SCALES[result.options.scale].shown(0) <= row.ci_high


def _favoured(result: Estimates, row: Any, value: float) -> str:
    """The arm that such an effect is better for, given that the plan says which way is good."""
    higher = value > SCALES[result.options.scale].shown(0)
    return str(row.treatment if higher == (result.better == "higher") else row.comparator)


def _verdict(result: Estimates, row: Any) -> str:
    """Empty if the interval holds no effect."""
    if not _is_clear(result, row):
        return ""
    if result.better:
        return f"favours {_favoured(result, row, row.estimate)}"
    plain = _plain(result)
    return f"clearly {plain.ways[int(row.estimate > plain.scale.shown(0))]}"


def _where(result: Estimates, row: Any) -> str:
    aimed = result.transported or not row.anchored
    return "the target population" if aimed else "the trials' own patients"


def _in_full(result: Estimates, row: Any) -> list[Named]:
    options, plain, places = result.options, _plain(result), _places(row)
    clear, limits = _is_clear(result, row), (row.ci_low, row.ci_high)
    verdict = f"This {_verdict(result, row)}" if result.better else "The data show a difference"
    verdict = verdict if clear else "A difference is neither shown nor ruled out"
    if not row.anchored:
        verdict = f"Unanchored comparison, which no randomised trial supports. {verdict}"
    ends = plain.ends(limits, places)
    if result.better and not clear:
        ends = "from {} (better with {}) to {} (better with {})".format(
            *(plain.change(row.ci_low, places), _favoured(result, row, -inf)),
            *(plain.change(row.ci_high, places), _favoured(result, row, inf)),
        )
    change = plain.change(row.estimate, places)
    estimate = (
        f"In {_where(result, row)}, {plain.subject} {plain.verb} estimated to be {change} with "
        f"{row.treatment} {'as' if change.endswith('as high') else 'than'} with {row.comparator}."
    )
    numbers = _interval(row, f"{level_label(options.level)} confidence interval ")
    lines = [
        (verdict, estimate),
        ("Uncertainty", f"The data are compatible with anything {ends}."),
        ("In numbers", f"The {options.effect_label} is {numbers}."),
    ]
    if risks := _risks(result, row):
        lines.insert(2, ("In absolute terms", _absolute(result, row, risks)))
    return lines


def _listed(result: Estimates, rows: list[Any]) -> list[str | Named]:
    options, plain = result.options, _plain(result)
    # An unanchored comparison is never hidden, since the title names it.
    shown = [row for i, row in enumerate(rows) if i < MOST_LINES or not row.anchored]
    risks = [_risks(result, row) for row in shown]
    lead = (
        f"In {_where(result, rows[0])}, each line compares {plain.subject} with the first "
        f"treatment and with the second. It gives the {options.effect_label} "
        f"({level_label(options.level)} confidence interval), and what the interval's ends mean."
    )
    if any(risks) and (period := options.outcome_type.period(DIFFERENCE)):
        lead += f" Events are counted{period}."
    if any(risks) and options.baseline_risk:
        lead += f" The chance of the event with {options.control} was given."
    lines: list[str | Named] = [lead]
    for row, own in zip(shown, risks, strict=True):
        unclear = "could favour either" if result.better else "could go either way"
        verdict = capital(_verdict(result, row) or unclear)
        ends = plain.ends((row.ci_low, row.ci_high), _places(row))
        text = f"{verdict}: {_interval(row)}, or {ends}."
        if plain.scale.is_ratio:
            # A large ratio's limits would only be said twice.
            large = f"{plain.noun} {_interval(row)} times as high"
            text = large if row.ci_low >= 2 else f"{_interval(row)}, or {plain.noun} {ends}"
            text = f"{verdict}: {text}."
        if own:
            text += f" Event in {percent(own.risk, 1)} against {percent(own.control_risk, 1)}"
            text += f", or {needed_to_treat(own)}." if options.baseline_risk else "."
        lines.append((f"{row.treatment} against {row.comparator}{_how(result, row)}", text))
    if rest := len(rows) - len(shown):
        lines.append(f"The report's figures and tables give {rest} more.")
    return lines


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
    return f"Before adjustment, in {who}, the {result.options.effect_label} is {_interval(before)}."


def _risks(result: Estimates, row: Any) -> Any:
    """Its row of `absolute_risks`, unless that scale, pooled on its own, points the other way."""
    frame = result.absolute_risks
    frame = frame[(frame.treatment == row.treatment) & (frame.method == row.method)].dropna()
    if frame.empty or not row.anchored or row.comparator != result.options.control:
        return None
    risks = next(frame.itertuples())
    plain = _plain(result)
    higher = (row.estimate > plain.scale.shown(0)) != (
        plain.scale in result.options.outcome_type.in_time
    )
    return risks if (risks.difference > 0) == higher or result.options.baseline_risk else None


def _absolute(result: Estimates, row: Any, risks: Any) -> str:
    options, control, treated = result.options, risks.control_risk, percent(risks.risk, 1)
    having = f"have the event{options.outcome_type.period(DIFFERENCE)} with {options.control},"
    opening = f"About {percent(control, 1)} would {having} and"
    if options.baseline_risk:
        opening = f"Given that {exact(100 * control)}% {having}"
    shares = f"{opening} {treated} would with {risks.treatment}"
    # Near no effect, the risk difference's own interval can seem to contradict the answer's.
    agrees = _is_clear(result, row) == (risks.ci_low * risks.ci_high > 0)
    return (
        f"{shares}: {needed_to_treat(risks)}." if agrees or options.baseline_risk else f"{shares}."
    )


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
