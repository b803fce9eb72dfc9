"""What a reader should know before trusting the models."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from trialbridge.core.errors import listing, series
from trialbridge.core.text import decimals
from trialbridge.network.studies import Network
from trialbridge.prediction.development import Development, default_model

WORST_RHAT, FEWEST_DRAWS = 1.05, 100
# Of a treatment's patients.
SERIOUS_DROPOUT = 0.1


def doubts(
    development: Development, tables: Mapping[str, pd.DataFrame], left_out: int
) -> Iterator[str]:
    """`left_out` counts the patients of the studies and arms that could not be used."""
    network = development.network
    yield from _unsettled(development)
    yield from _lost_patients(tables, left_out)
    yield from _disagreements(development, tables["effects"])
    yield from _thin_evidence(development)
    yield from _poor_predictions(development, tables["performance"])
    yield from _borrowed(network)
    if silent := [name for name, s in development.fitted.stages.items() if s.unidentified]:
        yield (
            f"In {', '.join(silent)}, some slopes or interactions are not determined by the data, "
            "as when a category is absent from an arm. They are held near zero, with wide limits."
        )
    chains = tables["convergence"]
    poor = (chains["rhat"] > WORST_RHAT) | (chains["effective_draws"] < FEWEST_DRAWS)
    if poor.any():
        yield (
            f"The LASSO's chains mixed poorly in {listing(chains['study'][poor].unique())}; do "
            "not rely on the approaches that use it."
        )
    moved = tables["hyperprior"]["model"][tables["hyperprior"]["shift"].abs() > 1]
    if len(moved):
        yield (
            f"Under the second hyperprior, a coefficient of {', '.join(moved.unique())} moves by "
            "over a standard error."
        )
    if network.registries and len(development.models) > 1 and len(tables["performance"]):
        advice = " Compare the benefit in held-out trials." if network.trials else ""
        yield (
            "A model that copies a registry's confounding predicts that registry better, so "
            f"scores in registries cannot choose the model for treatment decisions.{advice}"
        )
    if not network.registries:
        yield "There is no registry, so the outcomes predicted are those of patients in trials."
    if development.target is None and len(network.registries or network.trials) == 1:
        advice = " To predict for that registry, name it in target_registry."
        yield (
            "One study gives the baseline, so how far a new setting may differ rests largely on "
            f"the prior.{advice if network.registries else ''}"
        )


def _unsettled(development: Development) -> Iterator[str]:
    step = development.step
    if step is None or step.settled:
        return
    if step.moved is not None:
        yield (
            f"The studies' likelihoods at the pooled fit moved the estimates by up to "
            f"{step.moved:.2f} standard errors, so they have not settled, and the scores are of "
            "the models before that move. Another trip is needed: run validate at every site on "
            "these models, then pool again with the new scores."
        )
    elif any(stage.arm_support or stage.support for stage in step.network.stages.values()):
        # Studies that were handed in, which have no ranges, have no rows to go back to.
        yield (
            "These estimates pool each study's own logistic fit, which is biased where studies "
            "have few events. Another trip is needed: run validate at every site on these models, "
            "then pool again with the scores."
        )


def _lost_patients(tables: Mapping[str, pd.DataFrame], left_out: int) -> Iterator[str]:
    gaps = tables["missingness"].query("variable == 'outcome' and n > 0")
    by_arm = gaps.groupby("arm", sort=False)[["missing", "n"]].sum()
    shares = by_arm["missing"] / by_arm["n"]
    if (shares > SERIOUS_DROPOUT).any():
        told = series(f"{share:.0%} on '{arm}'" for arm, share in shares.items())
        yield (
            f"Outcomes are missing for {told}. The results assume that they are missing at random, "
            "given the arm and covariates."
        )
    analysed, lost = tables["network"]["n"].sum(), left_out + gaps["missing"].sum()
    if lost > analysed:
        yield (
            f"Only {analysed:,} of {analysed + lost:,} eligible patients have an outcome in a "
            "study and arm that could be used."
        )


def _thin_evidence(development: Development) -> Iterator[str]:
    network = development.network
    compared = [network.stages[name].treatments for name in network.trials]
    trials = {
        t: sum(t in arms and len(arms) > 1 for arms in compared) for t in network.treatments[1:]
    }
    if untried := [treatment for treatment, found in trials.items() if not found]:
        yield (
            f"No trial has {listing(untried)} beside another arm, so the effect rests on "
            "registries and may be confounded."
        )
    once = [treatment for treatment, found in trials.items() if found == 1]
    if once and "hierarchical" in development.models:
        each = "each of " if len(once) > 1 else ""
        yield (
            f"Only one trial has {each}{listing(once)}, so the prior on τ "
            "sets much of the interval's width. The effects table also gives the result at τ = 0."
        )


def _disagreements(development: Development, effects: pd.DataFrame) -> Iterator[str]:
    for treatment, group in effects.groupby("treatment", sort=False):
        rows = group.set_index("source")
        if {"trials", "registries"} <= set(rows.index):
            pair = rows.loc[["trials", "registries"]]
            randomised, observed = pair["estimate"]
            if abs(randomised - observed) > 1.96 * np.hypot(*pair["se"]):
                name, shown = "mean difference", pair["estimate"]
                if development.network.options.event is not None:
                    name, shown = "odds ratio", np.exp(shown)
                first, second = (f"{value:,.{decimals([value], 3)}f}" for value in shown)
                yield (
                    f"Trials and registries disagree on '{treatment}' ({name} {first} against "
                    f"{second}). Confounding may be the cause, and approaches I to IV carry it "
                    "into their effects."
                )
        if "hierarchical" in development.models:
            low, high = rows.loc["hierarchical", ["ci_low", "ci_high"]]
            outside = [k for k in development.models if not low <= rows.loc[k, "estimate"] <= high]
            if outside:
                yield (
                    f"The effect of '{treatment}' in {', '.join(outside)} lies outside the "
                    "hierarchical model's limits. The published approaches let confounding, and "
                    "differences between studies' baselines, leak into effects."
                )


def _poor_predictions(development: Development, performance: pd.DataFrame) -> Iterator[str]:
    name = default_model(development.models).name
    rows = performance[(performance["model"] == name) & (performance["metric"] == "r2")]
    rows = rows[(rows["validation"] == "external") & rows["treatment"].isna()]
    worse = rows["study"][rows["study"].notna() & (rows["value"] < 0)]
    if len(worse):
        yield (
            f"When held out, {listing(worse, 5)} would have been predicted better by the mean "
            f"outcome there than by the {name} model (R² under 0), so outcomes predicted for a new "
            "setting may be far off."
        )


def _borrowed(network: Network) -> Iterator[str]:
    for name, stage in network.stages.items():
        lacks = [c.name for c in network.encoding.covariates if c.terms[0] not in stage.terms]
        if lacks:
            yield (
                f"Study '{name}' never measured {listing(lacks)}. Its relation to the other "
                "covariates was borrowed from the other studies, and is assumed to hold there."
            )
