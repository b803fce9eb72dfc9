"""What a transport result compares, in whom and on what, in plain words."""

from trialbridge.core import capital, count
from trialbridge.core.first_screen import Named, few
from trialbridge.data.description.records import TARGET
from trialbridge.data.wording import portrait
from trialbridge.effects.estimates import Estimates
from trialbridge.effects.methods import METHODS
from trialbridge.pooling.scales import SCALES

TARGETS = {
    "rows": "a sample of {}",
    "survey": "a survey of {}",
    "baseline table": "a summary table of {}",
}


def estimand(result: Estimates) -> list[Named]:
    options, scale = result.options, SCALES[result.options.scale]
    outcome = options.outcome_type
    definition = outcome.plainly(scale).definition
    return [
        ("Population", _population(result)),
        ("Treatments", _treatments(result)),
        ("Outcome", f"{outcome.described} {outcome.which_is_better(options.better)}"),
        ("Measure", f"{capital(options.effect_label)}: {definition}."),
    ]


def target_size(result: Estimates) -> str:
    """`247 people`."""
    steps, baseline = result.flow[result.flow.study == TARGET], result.baseline
    size = steps.n.iloc[-1] if len(steps) else baseline.n[baseline.study == TARGET].max()
    return count(int(size), "person", "people")


def _population(result: Estimates) -> str:
    used = [*map(result.options.label_of, result.baseline.covariate.unique())]
    if not result.transported:
        return "The patients who were in the trials, with no adjustment to any other population."
    if result.target_study:
        who = f"The target population is the patients of the study {result.target_study}"
    else:
        source = TARGETS[result.target_kind].format(target_size(result))
        who = f"The target population is known from {source}"
    traits = portrait(result.baseline[result.baseline.study == TARGET], result.options)
    who += f" ({traits})." if traits else "."
    if not used:
        return f"{who} The other trials' results are not adjusted to this population."
    which = few(used, "characteristic")
    return f"{who} The trials' results are adjusted to this population for {which}."


def with_an_outcome(result: Estimates) -> str:
    """What follows the network's number of patients, which counts no others."""
    gaps = result.missingness[result.missingness.study.isin(result.network.study)]
    return " with an outcome" if gaps.missing[gaps.variable == "outcome"].any() else ""


def _treatments(result: Estimates) -> str:
    names = list(result.pooled.treatment[result.pooled.method == result.primary])
    if not names:
        pairs = [f"{r.treatment} against {r.comparator}" for r in result.unanchored_rows]
        return f"{few(pairs, 'comparison')}, from separate studies and not from one trial."
    known = ""
    if METHODS[result.primary].across_studies:
        arms, known = result.network, with_an_outcome(result)
        trials, patients = arms.study.nunique(), int(arms.n.sum())
        printed = arms.study[arms.design == "published"].nunique()
    else:
        used = result.per_trial[result.per_trial.method == result.primary]
        # Treatments of one trial share its control, whom a sum would count twice.
        patients = int(used.n.sum()) if used.study.is_unique else 0
        trials, printed = used.study.nunique(), 0
    source = count(trials, "trial") + (
        f" and {count(patients, 'patient')}{known}" if patients else ""
    )
    if printed:
        which = "all" if printed == trials else count(printed, "trial")
        source += f" (for {which}, only published totals and no patients' records)"
    each = ", each" if len(names) > 1 else ""
    return f"{few(names, 'treatment')}{each} against {result.options.control}, from {source}."
