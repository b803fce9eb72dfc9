"""What a reader should know before trusting the models."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd

from trialbridge.core.notes import Note, note
from trialbridge.learners.convergence import FEWEST_DRAWS, HIGH_RHAT
from trialbridge.prediction.approaches import HIERARCHICAL
from trialbridge.prediction.development import Development, default_model

# Of a treatment's patients.
SERIOUS_DROPOUT = 0.1
_doubt = partial(note, doubt=True)


def doubts(
    development: Development, tables: Mapping[str, pd.DataFrame], left_out: int
) -> Iterator[Note]:
    """`left_out` counts the patients of the studies and arms that could not be used."""
    network = development.network
    yield from _unsettled(development)
    yield from _lost_patients(tables, left_out)
    yield from _disagreements(development, tables["effects"])
    yield from _thin_evidence(development)
    yield from _poor_predictions(development, tables["performance"])
    for name, stage in network.stages.items():
        if lacks := [c.name for c in network.encoding.covariates if c.terms[0] not in stage.terms]:
            yield _doubt("borrowed_covariates", [name], columns=lacks)
    if silent := [name for name, s in development.fitted.stages.items() if s.unidentified]:
        yield _doubt("unidentified", models=silent)
    chains = tables["convergence"]
    poor = (chains["rhat"] > HIGH_RHAT) | (chains["effective_draws"] < FEWEST_DRAWS)
    if poor.any():
        yield _doubt("poor_mixing", chains["study"][poor].unique())
    if len(moved := tables["hyperprior"]["model"][tables["hyperprior"]["shift"].abs() > 1]):
        yield _doubt("hyperprior_matters", models=list(moved.unique()))
    if network.registries and len(development.models) > 1 and len(tables["performance"]):
        yield _doubt("scores_reward_confounding", trials=bool(network.trials))
    if not network.registries:
        yield _doubt("no_registry")
    if development.target is None and len(network.registries or network.trials) == 1:
        yield _doubt("one_baseline", registry=bool(network.registries))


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


def _lost_patients(tables: Mapping[str, pd.DataFrame], left_out: int) -> Iterator[Note]:
    gaps = tables["missingness"].query("variable == 'outcome' and n > 0")
    by_arm = gaps.groupby("arm", sort=False)[["missing", "n"]].sum()
    shares = by_arm["missing"] / by_arm["n"]
    if (shares > SERIOUS_DROPOUT).any():
        yield _doubt("much_dropout", shares=shares.to_dict())
    analysed, lost = int(tables["network"]["n"].sum()), left_out + int(gaps["missing"].sum())
    if lost > analysed:
        yield _doubt("most_patients_lost", analysed=analysed, eligible=analysed + lost)


def _thin_evidence(development: Development) -> Iterator[Note]:
    network = development.network
    compared = [network.stages[name].treatments for name in network.trials]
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


def _poor_predictions(development: Development, performance: pd.DataFrame) -> Iterator[Note]:
    name = default_model(development.models).name
    rows = performance[(performance["model"] == name) & (performance["metric"] == "r2")]
    rows = rows[(rows["validation"] == "external") & rows["treatment"].isna()]
    if len(worse := rows["study"][rows["study"].notna() & (rows["value"] < 0)]):
        yield _doubt("worse_than_mean", worse, model=name)
