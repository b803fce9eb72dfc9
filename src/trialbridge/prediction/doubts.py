"""What a reader should know before trusting the models of `develop`."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd

from trialbridge.core import Note, note
from trialbridge.core.notes import merge_studies
from trialbridge.learners.convergence import FEWEST_DRAWS, HIGH_RHAT
from trialbridge.network.allowances.spread import printed_dispersion
from trialbridge.network.studies import arms_by_study
from trialbridge.prediction.development import Development, default_model
from trialbridge.prediction.options import HIERARCHICAL
from trialbridge.prediction.validation.doubts import poor_predictions

MISSED_RISK = 0.05
# Of a treatment's patients.
SERIOUS_DROPOUT = 0.1
_doubt = partial(note, doubt=True)


def doubts(
    development: Development, tables: Mapping[str, pd.DataFrame], left_out: int
) -> Iterator[Note]:
    """`left_out` counts the patients of the studies and arms that could not be used."""
    network = development.network
    yield from _unsettled(development)
    name = default_model(development.models).name
    yield from poor_predictions(tables["performance"], name, network.options)
    yield from _lost_patients(tables, left_out, bool(network.options.auxiliary))
    yield from _disagreements(development, tables["effects"])
    yield from _thin_evidence(development)
    yield from _about_time(development, tables)
    yield from _about_levels(development, tables)
    for name, stage in network.stages.items():
        if lacks := [c.name for c in network.encoding.covariates if c.terms[0] not in stage.terms]:
            yield _doubt("borrowed_covariates", [name], columns=lacks)
    yield from _from_print(development)
    if silent := [name for name, s in development.fitted.stages.items() if s.unidentified]:
        yield _doubt("unidentified", models=silent)
    chains = tables["convergence"]
    poor = (chains["rhat"] > HIGH_RHAT) | (chains["effective_draws"] < FEWEST_DRAWS)
    if poor.any():
        yield _doubt("poor_mixing", chains["study"][poor].unique())
    if len(moved := tables["hyperprior"]["model"][tables["hyperprior"]["shift"].abs() > 1]):
        yield _doubt("hyperprior_matters", models=list(moved.unique()))
    if network.registries and len(development.models) > 1 and len(tables["performance"]):
        yield note("scores_reward_confounding", trials=bool(network.trials))
    if not network.registries:
        yield note("no_registry")
    if development.target is None and len(network.registries or network.trials) == 1:
        yield _doubt("one_baseline", registry=bool(network.registries))


def _from_print(development: Development) -> Iterator[Note]:
    network = development.network
    for treatment in np.compress(network.assumed, network.treatments).tolist():
        yield _doubt("assumed_modifiers", arm=treatment)
    if counted := [study.name for study in network.published if study.exposure is not None]:
        k = printed_dispersion(list(network.dispersions.values()))
        yield note("printed_counts", counted, k=k)
    yield from merge_studies(
        _doubt("unreported_covariates", [study.name], columns=columns)
        for study in network.published
        if (columns := study.unreported(network.encoding))
    )


def _about_time(development: Development, tables: Mapping[str, pd.DataFrame]) -> Iterator[Note]:
    network, model = development.network, default_model(development.models)
    if model.timing is None:
        return
    drawn = network.with_rows.union(*(study.arms for study in network.published if study.curves))
    if undrawn := [treatment for treatment in model.treatments if treatment not in drawn]:
        yield _doubt("only_hazard_ratios", arms=undrawn)
    step = model.timing.horizon / len(model.timing.basis)
    ends = np.multiply(model.timing.reach, step)
    randomised = network.reach(network.trials, published=True) * step
    by_design = zip(model.treatments[1:], randomised[1:].tolist(), ends[1:], strict=True)
    if early := {treatment: last for treatment, last, end in by_design if 0 < last < end}:
        yield _doubt("late_only_in_registries", ends=early)
    by_treatment = zip(model.treatments, ends.tolist(), model.timing.beyond(None), strict=True)
    if short := {treatment: end for treatment, end, beyond in by_treatment if beyond}:
        yield _doubt("beyond_follow_up", ends=short)
    own = tables["performance"].query("validation == 'internal' and metric == 'bias'")
    own = own[(own["model"] == HIERARCHICAL) & own["treatment"].isna() & own["study"].notna()]
    # The second is three standard errors of a risk of a half.
    missed = own["value"].abs() > np.maximum(MISSED_RISK, 1.5 / np.sqrt(own["n"].astype(float)))
    if missed.any():
        yield _doubt("baseline_misses", own["study"][missed], by=MISSED_RISK)
    for row in tables["proportionality"].query("ci_low > 0 or ci_high < 0").itertuples():
        early, late = np.exp([row.early, row.late]).tolist()
        yield _doubt("effect_changes", arm=row.treatment, split=row.split, early=early, late=late)


def _about_levels(development: Development, tables: Mapping[str, pd.DataFrame]) -> Iterator[Note]:
    if "odds_ratios" not in tables:
        return
    uneven = tables["odds_ratios"].query("p_proportional < 0.05")
    for treatment, cuts in uneven.groupby("treatment", sort=False):
        ends = cuts.sort_values("estimate").iloc[[0, -1]]
        ratios = dict(zip(ends["at_least"], np.exp(ends["estimate"]).tolist(), strict=True))
        yield _doubt("odds_not_proportional", arm=treatment, ratios=ratios)
    levels, stages = development.network.options.outcome_type.levels, development.network.stages
    yield from merge_studies(
        _doubt("level_not_used", [name], levels=[levels[k] for k in own])
        for name, unused in development.network.unused_levels.items()
        if (own := [k for k in unused if k not in stages[name].merged_levels])
    )
    counted = [(s.merges and s.merges.levels) or range(len(levels)) for s in stages.values()]
    if joined := np.compress((np.diff(counted) == 0).all(axis=0), levels[:-1]).tolist():
        yield _doubt("levels_never_apart", levels=joined)


def _unsettled(development: Development) -> Iterator[Note]:
    step = development.step
    if step is None or step.settled:
        return
    if step.moved is not None:
        yield _doubt("unsettled", moved=step.moved)
    elif any(stage.arm_support or stage.support for stage in step.network.stages.values()):
        # External coefficients, which have no ranges, have no rows to go back to.
        yield _doubt(
            "own_fits_pooled", regression=step.network.options.outcome_type.words.regression
        )


def _lost_patients(
    tables: Mapping[str, pd.DataFrame], left_out: int, auxiliary: bool
) -> Iterator[Note]:
    gaps = tables["missingness"].query("variable == 'outcome' and n > 0")
    by_arm = gaps.groupby("arm", sort=False)[["missing", "n"]].sum()
    shares = by_arm["missing"] / by_arm["n"]
    if (shares > SERIOUS_DROPOUT).any():
        yield _doubt("much_dropout", shares=shares.to_dict(), auxiliary=auxiliary)
    analysed = int(tables["network"].query("design != 'published'")["n"].sum())
    lost = left_out + int(gaps["missing"].sum())
    if lost > analysed:
        yield _doubt("most_patients_lost", analysed=analysed, eligible=analysed + lost)


def _thin_evidence(development: Development) -> Iterator[Note]:
    network = development.network
    stages = {name: network.stages[name] for name in network.trials}
    compared = arms_by_study(stages, network.published).values()
    trials = {
        t: sum(t in arms and len(arms) > 1 for arms in compared) for t in network.treatments[1:]
    }
    if untried := [treatment for treatment, n in trials.items() if not n]:
        yield _doubt("only_in_registries", arms=untried)
    once = [treatment for treatment, n in trials.items() if n == 1]
    if once and HIERARCHICAL in development.models:
        yield _doubt("in_one_trial", arms=once)


def _disagreements(development: Development, effects: pd.DataFrame) -> Iterator[Note]:
    outcome = development.network.options.outcome_type
    for treatment, group in effects.groupby("treatment", sort=False):
        rows = group.set_index("source")
        if {"trials", "registries"} <= set(rows.index):
            pair = rows.loc[["trials", "registries"]]
            if np.ptp(pair["estimate"]) > 1.96 * np.hypot(*pair["se"]):
                shown = pair["estimate"].map(outcome.model_scale.shown).to_dict()
                effect = outcome.scales[outcome.model_scale]
                yield _doubt("designs_disagree", arm=treatment, effect=effect, **shown)
        if HIERARCHICAL in development.models:
            low, high = rows.loc[HIERARCHICAL, ["ci_low", "ci_high"]]
            outside = [k for k in development.models if not low <= rows.loc[k, "estimate"] <= high]
            if outside:
                yield _doubt("approaches_disagree", arm=treatment, models=outside)
