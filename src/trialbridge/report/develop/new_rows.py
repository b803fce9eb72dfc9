"""The report of a finished model's validation on new rows."""

from collections.abc import Iterable, Iterator
from typing import cast

from trialbridge.core import level_label, listing
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.updating.result import ModelValidation
from trialbridge.report import studies
from trialbridge.report.develop.figures import METRICS
from trialbridge.report.develop.validation import validation
from trialbridge.report.numbers import intervals
from trialbridge.report.page import ALL_DOUBTS, Block, Items, Report, other_notes, sections


def validation_report(result: ModelValidation) -> Report:
    parts: dict[str, Iterable[Block]] = {
        "Performance": validation(cast(Fit, result), finished=True),
        "Every measure": _measures(result),
        "The patients": _patients(result),
        ALL_DOUBTS: [Items(result.doubts)] if result.doubts else [],
        "Other notes": other_notes(result.notes, result.doubts),
        "Methods": _methods(result),
    }
    title = "How well the model predicts these patients"
    return Report(title, result.options, result.first_screen, sections(parts))


def _measures(result: ModelValidation) -> Iterator[Block]:
    scores, outcome = result.tables["performance"], result.options.outcome_type
    order = {name: k for k, name in enumerate(METRICS)}
    scores = scores[scores.study.notna()].sort_values(
        "metric", key=lambda m: m.map(order), kind="stable"
    )
    cells = {}
    for study, own in scores.groupby("study"):
        alone = own.treatment.nunique() == 1
        for metric, rows in own.groupby("metric", sort=False):
            rows = rows[:1] if alone else rows
            shown = intervals(rows, columns=["value", "ci_low", "ci_high"])
            for arm, cell in zip(rows.treatment.fillna("All arms"), shown, strict=True):
                cells[(study, METRICS.get(metric, metric)), "All arms" if alone else arm] = cell
    line = "outcome" if outcome.calibration_line else "log odds"
    yield studies.crossed(
        f"Each study's measures ({level_label(result.options.level)} interval)",
        ["Study", "Measure"],
        cells,
        "Bias is predicted minus observed. Intercepts should be near 0 and slopes near 1. Outcome: "
        f"the observed outcome regressed on the predicted {line}. The control and benefit "
        "slopes come from one regression on the prediction under the control and the predicted "
        "effect.",
        grouped=True,
    )


def _patients(result: ModelValidation) -> Iterator[Block]:
    yield studies.arm_sizes(result.tables["network"])
    if not result.descriptions:
        yield "The sites sent only scores, so their patients are not described here."
        return
    yield from studies.people(result)
    yield from studies.follow_up(result)
    yield studies.baseline(result, "Among the patients with an outcome.")
    yield studies.missingness(result)


def _methods(result: ModelValidation) -> Iterator[Block]:
    model, options = result.model, result.options
    place = f"the patients of {model.target}" if model.target else "a new setting"
    yield (
        f"The model '{model.name}' was developed on {listing(model.studies)}, and predicts for "
        f"{place}. It was applied as it stood, with nothing fitted again: each patient's outcome "
        "was compared with the prediction under the treatment that they received."
    )
    if not result.descriptions or result.tables["missingness"].missing.any():
        yield (
            "Scoring leaves out patients without an outcome, and fills in a missing covariate from "
            "the others, as the model does when it predicts."
        )
    for one in model.recalibrations or ():
        yield one.sentence(options.outcome_type, model.level)
    if registries := options.registries:
        yield (
            f"Treatment was not randomised in {listing(registries)}, so differences between arms "
            "there may be confounded, and do not test the predicted effects."
        )
    if "clusters" in result.tables and len(result.tables["clusters"]):
        yield "Intervals allow for the clusters that were randomised."
