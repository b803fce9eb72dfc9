"""The second stage's frames: pooled effects, each trial's part, arms, balance and diagnostics."""

from dataclasses import asdict, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from trialbridge.core import frame
from trialbridge.data.description.records import Description
from trialbridge.data.studies import PRIMARY_STEP, Step
from trialbridge.effects.methods import BEFORE_TRANSPORT
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.pool import Rule, pool_arm
from trialbridge.outcomes.base import OutcomeType
from trialbridge.pooling.effect import q_profile
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.scales import DIFFERENCE, Scale

EFFECT = "estimate se ci_low ci_high"
POOLED = f"treatment method scale {EFFECT} p_value pi_low pi_high tau2 tau2_low tau2_high i2 trials"
ARMS = "treatment method arm estimate se pi_low pi_high"
ONLY_A_SUMMARY = "its site had only the target's summary"


def extended(table: pd.DataFrame, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """With these rows too, each after the others of its treatment."""
    if not rows:
        return table
    own = table.to_dict("records") if len(table) else []
    return pd.DataFrame(sorted([*own, *rows], key=itemgetter("treatment")), columns=table.columns)


def pooled_rows(meta: MetaAnalysis) -> list[dict[str, Any]]:
    """For every method, and the unweighted one. τ² and I² are the data's own, without the prior."""
    options, rows = meta.options, []
    largest_tau2 = options.outcome_type.widest(meta.pooling.scale) ** 2
    for (treatment, method), effect in meta.effects.items():
        result, k = effect.pooled, len(effect.theta)
        row = {"treatment": treatment, "method": method, "scale": options.scale, "trials": k}
        row |= meta.options.tested(result)
        row["pi_low"], row["pi_high"] = meta.options.possible(
            result.prediction_interval(options.level)
        )
        if k > 1:
            tau2, row["i2"] = effect.heterogeneity
            limits = q_profile(effect.theta, result.variances, options.level)
            row["tau2"], row["tau2_low"], row["tau2_high"] = np.fmin([tau2, *limits], largest_tau2)
        rows.append(row)
    return rows


def scales(meta: MetaAnalysis, own: list[dict[str, Any]]) -> pd.DataFrame:
    """`own` has the plan's `pooled_rows`. As published, a mean's summary holds only the plan's."""
    outcome = meta.pooling.outcome
    every = meta.pooling.pool_arms or outcome.by_scale
    rows = [
        row
        for scale in (outcome.scales if every else [meta.pooling.scale])
        for row in (own if scale is meta.pooling.scale else pooled_rows(meta.on_scale(scale)))
    ]
    return frame((row for row in rows if row["method"] in meta.methods), POOLED)


def arm_scales(outcome: OutcomeType) -> dict[str, Scale]:
    """The frames of arms' outcomes that it has, each with the scale that contrasts them."""
    return dict(zip(["arms", "restricted_means"], [DIFFERENCE, *outcome.in_time], strict=False))


def by_rule(meta: MetaAnalysis, rule: Rule) -> pd.DataFrame:
    """Hartung and Knapp's has no rows where the trials' variances are the paper's."""
    rows, methods = [], meta.methods if meta.pooling.pool_arms or rule == "common" else []
    for treatment, method, trials in meta.each(methods):
        result = meta.pool(trials.values(), rule)
        names = {"treatment": treatment, "method": method, "trials": len(trials)}
        rows.append(names | meta.options.tested(result))
    return frame(rows, f"treatment method {EFFECT} p_value trials")


def before_transport(meta: MetaAnalysis) -> pd.DataFrame:
    """The unweighted estimate from just the trials that each method could use."""
    rows = []
    for treatment, method, trials in meta.each():
        own = meta.estimates(treatment, BEFORE_TRANSPORT)
        if not trials.keys() <= own.keys():
            continue
        result = meta.effects[treatment, BEFORE_TRANSPORT].pooled
        if len(trials) < len(own):
            result = meta.pool(own[study] for study in trials)
        excluded = sum(meta.excluded(treatment, study) for study in trials)
        names = {"treatment": treatment, "method": method, "trials": len(trials)}
        rows.append(names | meta.options.shown(result) | {"excluded": excluded})
    return frame(rows, f"treatment method {EFFECT} trials excluded")


def per_trial(meta: MetaAnalysis) -> pd.DataFrame:
    rows = []
    for treatment, method, trials in meta.each():
        for study, share in meta.shares(treatment, method).items():
            n = meta.comparisons[treatment][study].n
            rows.append(
                {"study": study, "treatment": treatment, "method": method}
                | meta.options.shown(meta.pool([trials[study]]))
                | {"n": n, "ess": trials[study].ess, "pooling_weight": share}
            )
    return frame(rows, f"study treatment method {EFFECT} n ess pooling_weight")


def arms(meta: MetaAnalysis) -> pd.DataFrame:
    """The two means differ by the pooled difference."""
    rows, outcome = [], meta.pooling.outcome.of_arms(meta.pooling.scale)
    pooling = replace(meta.pooling, outcome=outcome)
    for treatment, method, trials in meta.each():
        weights, estimates = meta.arm_weights(treatment, method), TrialArms.of(trials.values())
        for position, arm in enumerate((meta.options.control, treatment)):
            mean = asdict(pool_arm(estimates, position, weights, pooling))
            mean |= {
                k: np.clip(mean[k], *outcome.limits) for k in ("estimate", "pi_low", "pi_high")
            }
            rows.append({"treatment": treatment, "method": method, "arm": arm} | mean)
    return frame(rows, ARMS)


def balance(meta: MetaAnalysis) -> pd.DataFrame:
    rows = (
        {"study": study, "treatment": treatment, "method": method, "term": term, "smd": smd}
        for treatment, method, trials in meta.each([BEFORE_TRANSPORT, *meta.methods])
        for study, trial in trials.items()
        for term, smd in zip(meta.target.features, trial.smd.tolist(), strict=True)
    )
    return frame(rows, "study treatment method term smd")


def left_out(meta: MetaAnalysis) -> pd.DataFrame:
    """`treatment` is missing for a study that has only the control."""
    rows: list[tuple[str, str | None, str, str]] = [
        (study, treatment, method, c.failures.get(method, ONLY_A_SUMMARY))
        for treatment, trials in meta.comparisons.items()
        for study, c in trials.items()
        for method in meta.methods
        if method not in c.methods
    ]
    control = meta.options.control
    for study in meta.unused:
        treatments = [arm for arm in meta.descriptions[study].arms if arm != control]
        reason = f"it lacks the control, '{control}'" if treatments else "it has only the control"
        rows += [(study, t or None, m, reason) for t in treatments or [""] for m in meta.methods]
    return frame(rows, "study treatment method reason")


def with_last_step(meta: MetaAnalysis, description: Description) -> Description:
    """If the primary method could not use some of a study's arms, its flow ends by saying so."""
    used = {
        arm
        for treatment, _, trials in meta.each([meta.primary])
        if description.name in trials
        for arm in meta.arms(treatment, description.name)
    }
    by_arm = {arm: n if arm in used else 0 for arm, n in description.arms.items()}
    if by_arm == description.arms:
        return description
    step = Step(step=PRIMARY_STEP, n=sum(by_arm.values()), by_arm=by_arm)
    return description.model_copy(update={"steps": [*description.steps, step]})


def ensembles(meta: MetaAnalysis) -> pd.DataFrame:
    rows = (
        {"study": study, "treatment": treatment, "method": method, "learner": name, "weight": share}
        for treatment, method, trials in meta.each()
        for study, trial in trials.items()
        for name, share in trial.ensemble.items()
    )
    return frame(rows, "study treatment method learner weight")


def chains(meta: MetaAnalysis) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Convergence, and thinned traces of the difference between the arms and of σ."""
    convergence, traces = [], []
    for treatment, _, trials in meta.each():
        for study, trial in trials.items():
            if chain := trial.chain:
                names = {"study": study, "treatment": treatment}
                mixing = {"rhat": chain.rhat, "effective_draws": chain.effective_draws}
                convergence.append(names | mixing)
                sigmas = np.full(len(chain.effect), np.nan) if chain.sigma is None else chain.sigma
                for draw, (effect, sigma) in enumerate(zip(chain.effect, sigmas, strict=True), 1):
                    traces.append(names | {"draw": draw, "difference": effect, "sigma": sigma})
    return (
        frame(convergence, "study treatment rhat effective_draws"),
        frame(traces, "study treatment draw difference sigma"),
    )
