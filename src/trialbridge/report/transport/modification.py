"""The section on how the effect varies: by subgroup, and with each covariate."""

from collections.abc import Iterator

import numpy as np

from trialbridge.core import level_label, series
from trialbridge.effects.methods import BEFORE_TRANSPORT
from trialbridge.effects.result import TransportResult
from trialbridge.pooling.scales import SCALES
from trialbridge.report.figures.charts import Row, need
from trialbridge.report.figures.sheet import Sheet
from trialbridge.report.numbers import EFFECT, intervals, number, percent
from trialbridge.report.page import Block, Plot, Table
from trialbridge.report.studies import crossed
from trialbridge.report.transport.arms import place
from trialbridge.report.transport.figures import by_treatment, effect_chart, limits_of
from trialbridge.report.transport.layout import treatments_of


def modification_section(result: TransportResult) -> Iterator[Block]:
    if len(result.subgroups):
        methods = series(map(result.label, result.subgroups.method.unique()))
        yield Plot(
            subgroups,
            f"The effect in each subgroup of {place(result)} ({methods})",
            "The share is of the target. The intervals do not allow for the number of subgroups, "
            "and one that reaches no effect where another does not is no sign that they differ.",
        )
    if len(result.modifier_effects):
        yield _modifiers(result)


def subgroups(result: TransportResult) -> Sheet:
    """The effect in each level of the covariates that `subgroups` names, and in everyone."""
    frame = need(result.subgroups, "the option subgroups gave no estimate")
    pooled, rows = result.pooled[result.pooled.method == result.primary], []
    for heading, own in by_treatment(result, frame):
        rows += heading
        for row in own.itertuples():
            label = f"{result.options.label_of(row.covariate)}: {row.level}"
            rows.append(Row(label, limits_of(row), [percent(row.share), number(row.trials)]))
        for whole in pooled[pooled.treatment == own.treatment.iloc[0]].itertuples():
            cells = [percent(1), number(whole.trials)]
            rows.append(Row("Everyone", limits_of(whole), cells, kind="pooled", bold=True))
    return effect_chart(result, rows, ["Subgroup", "Share", "Trials"])


def _modifiers(result: TransportResult) -> Table:
    options, frame = result.options, result.modifier_effects.reset_index(drop=True)
    ratios = np.array([SCALES[name].is_ratio for name in frame.scale])
    frame.loc[ratios, list(EFFECT)] = np.exp(frame.loc[ratios, list(EFFECT)].clip(upper=700))
    several, cells = len(treatments_of(result)) > 1, {}
    for i, row in enumerate(frame.itertuples()):
        scale, numeric = SCALES[row.scale], row.term in options.covariates
        name = options.label_with_unit(row.term) if numeric else options.term_label(row.term)
        source = "Within trials" if row.method == BEFORE_TRANSPORT else result.label(row.method)
        verb = "multiplies" if scale.is_ratio else "adds to"
        column = f"{source}: {verb} the {options.outcome_type.scales[scale]}"
        (cells[(*[row.treatment] * several, name), column],) = intervals(frame[i : i + 1])
    note = (
        "For one unit more of a number, or for a category against the first, with the other "
        "covariates held fixed. They are not corrected for their number."
    )
    if (frame.method != BEFORE_TRANSPORT).any():
        note += " The network's are shrunk towards none, and given only for the plan's modifiers."
    caption = f"How each covariate modifies the effect ({level_label(options.level)} CI)"
    ordered = dict(sorted(cells.items(), key=lambda cell: cell[0][0][:-1]))
    return crossed(caption, ["Treatment"] * several + ["Covariate"], ordered, note, several)
