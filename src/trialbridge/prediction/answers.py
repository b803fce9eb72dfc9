"""What a developed model's first screen says."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from trialbridge.core import capital, count, level_label, series
from trialbridge.core.first_screen import TRUST, FirstScreen, Named, concerns, few
from trialbridge.core.result import Result
from trialbridge.core.text import percent, significant
from trialbridge.data.wording import portrait
from trialbridge.outcomes.comparisons import Comparison, Risks, lines, small_print
from trialbridge.pooling.scales import DIFFERENCE
from trialbridge.prediction.model import Model

NOUNS = {
    "trial": ("trial", "trials"),
    "published": ("published trial", "published trials"),
    "registry": ("registry", "registries"),
    "other": ("further study", "further studies"),
}
MOST_LINES = 6
_OFF_LEVEL = {"level_missed", "worse_than_mean"}


class _Finding(NamedTuple):
    gravity: str | None
    """As a doubt's, if it is bad."""
    name: str
    text: str


def first_screen(fit: Result, model: Model) -> FirstScreen:
    """How well it predicted comes before the effects if any of that is bad."""
    compared = _comparisons(fit, model)
    effects, (tested, warned) = _effects(fit, compared), _tested(fit, model)
    first, is_ratio = compared[0], compared[0].plain.scale.is_ratio
    earlier = [one.sentence(fit.names) for one in fit.coded_notes if one.code == "scored_earlier"]
    return FirstScreen(
        _question(fit, model),
        [*tested, *effects] if warned else [*effects, *tested],
        concerns(fit.coded_notes, fit.names),
        aside=" ".join(
            [
                f"Brackets hold the range that the data allow ({level_label(model.level)} "
                "interval).",
                *([f"{capital(first.measure)}: {first.plain.definition}."] if is_ratio else []),
                *small_print(compared[:MOST_LINES]),
                *earlier,
            ]
        ),
        warned=warned,
    )


def studies_in_words(arms: pd.DataFrame) -> str:
    """`3 trials and 2 registries`, from rows of a table with studies and their designs."""
    designs = arms.groupby("design").study.nunique()
    return series(count(designs[d], *NOUNS[d]) for d in NOUNS if d in designs)


def used_arms(fit: Result, model: Model) -> pd.DataFrame:
    """The rows of `network` that the model rests on: for approach I, not all."""
    arms = fit.tables["network"]
    (variant,) = (one for one in fit.options.variants() if one.name == model.approach)
    if variant.approach.pooling != "registry":
        return arms
    return arms[arms.study == model.target] if model.target else arms[arms.design == "registry"]


def _question(fit: Result, model: Model) -> list[Named]:
    options, arms = fit.options, used_arms(fit, model)
    outcome, baseline = options.outcome_type, fit.tables["baseline"]
    own = [model.target] if model.target else arms.study[arms.design != "published"]
    who = portrait(baseline[baseline.study.isin(own)], options)
    like = f"those of {model.target}" if model.target else "those studied"
    place = "" if model.target else ", in a new hospital or region"
    covariates = few([*map(options.label_of, model.encoding.names)], "characteristic")
    return [
        ("For whom", f"Patients like {like}{f' ({who})' if who else ''}{place}."),
        ("Outcome", f"{outcome.described} {outcome.which_is_better(options.better)}"),
        (
            "Model",
            f"It predicts this for one patient, from {covariates}, under each of "
            f"{few(model.treatments, 'treatment')}. It rests on the outcomes of "
            f"{count(arms.n.sum(), 'patient')} in {studies_in_words(arms)}.",
        ),
    ]


def _comparisons(fit: Result, model: Model) -> list[Comparison]:
    outcome = fit.options.outcome_type
    scale, risks = outcome.model_scale, {}
    for row in fit.tables.get("absolute_risks", pd.DataFrame()).itertuples():
        limits = row.ci_low, row.ci_high
        risks[row.treatment] = Risks(outcome.name_in_text, row.risk, row.control_risk, limits)
    return [
        Comparison(
            row.treatment,
            model.treatments[0],
            (scale.shown(row.estimate), scale.shown(row.ci_low), scale.shown(row.ci_high)),
            outcome.plainly(scale),
            outcome.scales[scale],
            model.better,
            risks.get(row.treatment),
        )
        for row in fit.effects[fit.effects.source == model.name].itertuples()
    ]


def _effects(fit: Result, compared: list[Comparison]) -> list[str | Named]:
    outcome, shown = fit.options.outcome_type, compared[:MOST_LINES]
    lead = f"The treatments' effects on {compared[0].plain.subject}, for an average patient:"
    if compared[0].risks:
        event = outcome.name_in_text + outcome.period(DIFFERENCE)
        lead = f"The treatments' effects on {event}, in 100 average patients:"
    said: list[str | Named] = [lead]
    names = (f"{one.treatment} against {one.comparator}" for one in shown)
    said += zip(names, lines(shown), strict=True)
    rest = len(compared) - len(shown)
    return [*said, f"The report's first figure gives {rest} more."] if rest else said


def _tested(fit: Result, model: Model) -> tuple[list[str | Named], list[str]]:
    """What was found in held-out patients, the bad first; and the gravities of the bad."""
    scores, loss = fit.tables["performance"], fit.options.outcome_type.loss
    scores = scores[(scores.model == model.name) & (scores.validation == "external")]
    totals = scores[scores.study.isna()]
    designs = sorted(totals.design[totals.metric == loss], key="other".__eq__)
    if not designs:
        untested = "The model has not been tested on patients whom it had not seen."
        advice = "Do not use it for a patient until it has been."
        return [("Untested", f"{untested} {advice}")], ["serious"]
    whole = scores[(scores.design == designs[0]) & scores.treatment.isna()]
    by_metric = {row.metric: row for row in whole[whole.study.isna()].itertuples()}
    biases = whole.value[whole.study.notna() & (whole.metric == "bias")]
    found = [
        _level(fit, by_metric["bias"], biases),
        *_ranking(fit, by_metric),
        _benefit(model, totals[totals.design == "trial"]),
    ]
    found.sort(key=lambda one: list(TRUST).index(one.gravity))
    patients = count(by_metric[loss].n, "patient")
    lead = f"The model was tested on {patients}, each time rebuilt without their study or site."
    if designs[0] == "other":
        lead = f"The model was tested on {patients} whom it had not seen."
    warned = [one.gravity for one in found if one.gravity]
    return [lead, *((one.name, one.text) for one in found)], warned


def _amount(fit: Result, value: float) -> str:
    """Of a prediction: `0.38 points`, or `1.1 in 100`."""
    outcome = fit.options.outcome_type
    if outcome.has_risks:
        return f"{significant(100 * abs(value), 2)} in 100"
    unit = outcome.words.effect_unit or outcome.plainly(DIFFERENCE).unit
    return significant(abs(value), 2) + unit


def _level(fit: Result, bias: Any, by_study: pd.Series) -> _Finding:
    def off(value: float) -> str:
        return f"{_amount(fit, value)} too {'high' if value > 0 else 'low'}"

    text = f"Overall, predictions were {off(bias.value)}"
    if not (is_clear := bias.ci_low > 0 or bias.ci_high < 0):
        text += ", which could be chance"
    if len(by_study) > 1:
        text += f"; by study, from {off(by_study.min())} to {off(by_study.max())}"
    if any(one.code in _OFF_LEVEL for one in fit.coded_notes):
        return _Finding("serious", "It missed the average in some settings", f"{text}.")
    return _Finding(None, "Somewhat off on average" if is_clear else "On average", f"{text}.")


def _ranking(fit: Result, by_metric: dict[str, Any]) -> Iterator[_Finding]:
    outcome, within = fit.options.outcome_type, fit.options.conventions.within_arms
    metric = outcome.discrimination[int(within)]
    if (row := by_metric.get(metric)) is None or pd.isna(row.value):
        return
    alike, bounded = " on the same treatment" if within else "", pd.notna(row.ci_low)
    value, low, high = (percent(v) for v in (row.value, row.ci_low, row.ci_high))
    share, chance = f"{value} ({low} to {high})" if bounded else value, 0.0
    text = f"It accounted for {share} of the variation between patients{alike}, and no more."
    if outcome.has_risks:
        chance = 0.5
        text = (
            f"In {share} of pairs of patients{alike}, it gave the higher chance of "
            f"{outcome.name_in_text} to the right one; guessing gives 50%."
        )
    elif row.value <= 0:
        text = f"It did no better than giving one prediction to all patients{alike}."
    elif outcome.has_units:
        error = _amount(fit, by_metric[outcome.loss].value ** 0.5)
        text += f" For one patient, it was typically {error} out."
    is_bad = (row.ci_low if bounded else row.value) <= chance
    name = "It was not shown to tell patients apart" if is_bad else "Telling patients apart"
    yield _Finding("serious" if is_bad else None, name, text)


def _benefit(model: Model, trials: pd.DataFrame) -> _Finding:
    if not (trials.metric == "effect_bias").any():
        untested = "No held-out trial could test the effects that it predicts."
        return _Finding("mild", "Who gains more is untested", untested)
    slopes = trials[trials.metric == "benefit_slope"]
    shown = list(slopes.treatment[slopes.ci_low > 0])
    unproven = [name for name in model.treatments[1:] if name not in shown]
    proof = "In trials, those predicted to gain most from {} did gain more than other patients."
    said = [proof.format(few(shown, "treatment"))] if shown else []
    if not unproven:
        return _Finding(None, "Who gains more", said[0])
    name = f"It was not shown to tell who gains more from {few(unproven, 'treatment')}"
    return _Finding("mild", name, " ".join(["Go by the average effect.", *said]))
