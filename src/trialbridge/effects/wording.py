"""TrialArms in words."""

from typing import Any

from trialbridge.core.errors import count
from trialbridge.core.text import decimals, interval_figures
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.pooling.scales import SCALES


def interval(row: Any, level: float | None = None) -> str:
    """`-0.35 (-0.52 to -0.18)`, with `95% CI` inside if `level` is given."""
    digits = decimals([min(row.estimate - row.ci_low, row.ci_high - row.estimate)])
    estimate, low, high = interval_figures(row.estimate, row.ci_low, row.ci_high, digits)
    return f"{estimate} ({f'{100 * level:g}% CI ' if level else ''}{low} to {high})"


def answer(row: Any, before: Any | None, options: TransportOptions) -> str:
    """One treatment's pooled result, from its rows of `pooled` and `before_transport`."""
    null = 1.0 if SCALES[options.scale].is_ratio else 0.0
    whose = "trial's" if row.trials == 1 else "trials'"
    patients = f"{whose} own patients"
    if before is not None and before.excluded:
        patients += f", less the {before.excluded:,} in categories that the target lacks"
    place = f"the {patients}" if row.method == "unweighted" else "the target population"
    sentences = [
        f"In {place}, the {options.effect_label} for {row.treatment} against {options.control} is "
        f"{interval(row, options.level)}, by {METHODS[row.method].label} from "
        f"{count(int(row.trials), 'trial')}."
    ]
    direction = "higher" if row.estimate > null else "lower"
    if row.ci_low <= null <= row.ci_high:
        sentences.append("The data are compatible with no effect.")
    elif options.better:
        favoured = row.treatment if direction == options.better else options.control
        sentences.append(f"This favours {favoured}.")
    else:
        measure = "mean outcome" if options.outcome_type.has_dispersion else "risk"
        sentences.append(f"The {measure} is {direction} with {row.treatment}.")
    if before is not None and row.method != "unweighted":
        sentences.append(f"In the same {patients}, it is {interval(before)}.")
    return " ".join(sentences)
