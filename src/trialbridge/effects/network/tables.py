"""The network's frames: effects against the control, every contrast, ranks and inconsistency."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from trialbridge.core import stream
from trialbridge.data.labels import fold
from trialbridge.effects.network.heterogeneity import ArmEffects
from trialbridge.effects.network.model import NetworkModel
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage.tables import arm_scales
from trialbridge.learners.matrices import matrix_power
from trialbridge.network.studies import connected
from trialbridge.pooling.posterior import Posterior

DRAWS = 20_000
MOST_LEFT_OUT = 50
Row = dict[str, Any]
FRAMES = {
    "network": "study design treatment n",
    "contrasts": "treatment comparator method scale estimate se ci_low ci_high "
    "direct_trials anchored",
    "ranks": "treatment mean_rank p_best",
    "inconsistency": "treatment comparator direct direct_low direct_high indirect indirect_low "
    "indirect_high p_value",
}


def network_rows(model: NetworkModel, name: str, *, heads: bool) -> dict[str, list[Row]]:
    """By frame. Only a network that `heads` the report has its sensitivity analyses."""
    treatments, options = model.data.treatments, model.options
    control = treatments.index(options.control)
    rows: dict[str, list[Row]] = defaultdict(list)
    on_scales = {scale: model.on_scale(scale) for scale in model.outcome.scales}
    of_arms = {frame: model.on_scale(scale) for frame, scale in arm_scales(model.outcome).items()}
    for t, treatment in enumerate(treatments):
        if t == control:
            continue
        names = {"treatment": treatment, "method": name}
        counted = names | {"trials": len(model.data.studies)}
        effect, common = model.contrast(t, control), model.contrast(t, control, model.common)
        for scale, other in on_scales.items():
            if other.has(t) and other.has(control):
                own = effect if scale is model.scale else other.contrast(t, control)
                shown = other.options.tested(own) | _spread(own, other.options)
                rows["scales"].append(counted | {"scale": scale.name} | shown)
        rows["common_effect"].append(counted | options.tested(common))
        low, high = effect.interval(options.level)
        if heads:
            shifts = {"shift": max(low, -high, 0.0), "shift_to_null": abs(effect.estimate)}
            rows["tipping_point"].append(names | shifts)
        for frame, other in of_arms.items():
            if model.arms.has_level.any() and other.has(t) and other.has(control):
                rows[frame] += [names | _arm(other, k) for k in (control, t)]
    rows["pooled"] = [row for row in rows["scales"] if row["scale"] == options.scale]
    rows["heterogeneity"] = rows["pooled"]
    rows["leave_one_out"] = _leave_one_out(model, name, control) if heads else []
    rows["contrasts"] = list(_contrasts(model, name))
    rows["ranks"] = _ranks(model)
    designs = ["rows"] * len(model.data.summaries) + ["published"] * len(model.data.published)
    rows["network"] = [
        {
            "study": model.data.studies[j],
            "design": designs[j],
            "treatment": treatments[t],
            "n": int(n),
        }
        for j, t, n in zip(model.arms.study, model.arms.treatment, model.likelihoods.n, strict=True)
    ]
    return rows


def _spread(effect: Posterior, options: TransportOptions) -> Row:
    """τ² is the posterior's, on the scale of this contrast."""
    if not effect.prior_scale:
        return {}
    tail = (1 - options.level) / 2
    taus = [effect.tau_quantile(share) ** 2 for share in (0.5, tail, 1 - tail)]
    limits = options.possible(effect.prediction_interval(options.level))
    return dict(
        zip(["tau2", "tau2_low", "tau2_high", "pi_low", "pi_high"], [*taus, *limits], strict=True)
    )


def _arm(model: NetworkModel, t: int) -> Row:
    """Its prediction interval is for a new setting, or for a new trial in the target's study."""
    mixed, means, own = model.grid.mixed, model.means, model.values_of(t)
    linked, level = mixed.mean[own], model.options.level
    estimate, gradient = model.arm(linked)
    shares = gradient / gradient.sum() if gradient.sum() else np.full(len(linked), 1 / len(linked))
    variance = max(shares @ (mixed.covariance + means.shared)[own, own] @ shares, 0)
    by_level = shares @ means.by_level[own]
    in_new_trial = variance + by_level**2 * (model.grid.probabilities @ model.grid.tau**2) / 2
    half = float(ndtri((1 + level) / 2) * np.sqrt(in_new_trial))
    if (settings := means.settings) is not None:
        zeros = np.zeros(len(settings.tau))
        tau = settings.tau * by_level
        about_zero = replace(
            settings, estimate=0.0, offsets=zeros, within=zeros + in_new_trial, tau=tau
        )
        half = about_zero.prediction_interval(level)[1]
    limits = sorted(model.arm(linked + step)[0] for step in (-half, half))
    values = np.clip([estimate, *limits], *model.outcome.of_arms(model.scale).limits)
    se = abs(gradient.sum()) * np.sqrt(variance)
    named = dict(zip(["estimate", "pi_low", "pi_high"], values.tolist(), strict=True))
    return named | {"arm": model.data.treatments[t], "se": float(se)}


def _contrasts(model: NetworkModel, name: str) -> Iterator[Row]:
    treatments, options, rows = model.data.treatments, model.options, {}
    for t, s in combinations(range(len(treatments)), 2):
        direct = sum({treatments[t], treatments[s]} <= set(own) for own in model.data.arms)
        both = options.both_ways(model.contrast(t, s))
        rows[t, s], rows[s, t] = (shown | {"direct_trials": direct} for shown in both)
    same = {"method": name, "scale": options.scale, "anchored": True}
    for (t, s), row in sorted(rows.items()):
        yield {"treatment": treatments[t], "comparator": treatments[s]} | same | row


def _ranks(model: NetworkModel) -> list[Row]:
    """From draws of the posterior. Rank 1 is the best, so it takes the option `better`."""
    if model.options.better is None:
        return []
    grid, rng = model.grid, stream(model.options.seed, "ranks")
    roots = matrix_power(grid.covariances + model.means.shared, 0.5)
    counts = np.diff(np.round(np.cumsum([0, *grid.probabilities]) * DRAWS)).astype(int)
    draws = np.vstack(
        [
            mean + rng.standard_normal((n, len(mean))) @ root
            for mean, root, n in zip(grid.means, roots, counts, strict=True)
        ]
    )
    draws = model.ranked(draws)
    ranks = np.argsort(np.argsort(draws if model.options.better == "lower" else -draws), axis=1)
    rows = [
        {"treatment": name, "mean_rank": 1 + float(own.mean()), "p_best": float(np.mean(own == 0))}
        for name, own in zip(model.data.treatments, ranks.T, strict=True)
    ]
    return sorted(rows, key=lambda row: row["mean_rank"])


def inconsistency(model: NetworkModel) -> Iterator[Row]:
    """For each pair that trials compare, and that the other trials also link."""
    treatments, arms, options = model.data.treatments, model.arms, model.options
    pairs, shifts = [], []
    for s, t in combinations(range(len(treatments)), 2):
        both = np.array([{treatments[s], treatments[t]} <= set(own) for own in model.data.arms])
        others = [own for own, direct in zip(model.data.arms, both, strict=True) if not direct]
        direct = both[arms.study] & np.isin(arms.treatment, [s, t])
        # The direct estimate must not be that of a few patients.
        sizes = np.bincount(arms.treatment, model.likelihoods.n * direct)[[s, t]]
        if sizes.min() >= options.min_cell and treatments[t] in connected(others, treatments[s]):
            pair = (s, t) if treatments[t] == options.control else (t, s)
            pairs.append(pair)
            shifts.append(direct * np.where(arms.treatment == pair[0], 0.5, -0.5))
    if not pairs:
        return
    contrasts = [model.gradient(*pair, model.grid) for pair in pairs]
    functions = np.array([gradient @ model.means.gradients for _, gradient in contrasts])
    fit, z = model.means.fit, ndtri((1 + options.level) / 2)
    effects = ArmEffects(fit, functions)
    splits = [effects.split(k, shift) for k, shift in enumerate(shifts)]
    for (t, s), (estimate, gradient), function, split in zip(
        pairs, contrasts, functions, splits, strict=True
    ):
        per_effect = model.per_effect(t, gradient)
        sides = split.mapped(np.array([[1, per_effect], [1, 0]]))
        row: Row = {"treatment": treatments[t], "comparator": treatments[s]}
        for side, mean, variance in zip(
            ["direct", "indirect"], sides.mean, np.diag(sides.covariance), strict=True
        ):
            values = (
                estimate + mean - function @ fit.mean + np.array([0, -z, z]) * np.sqrt(variance)
            )
            row |= dict(
                zip([side, f"{side}_low", f"{side}_high"], options.possible(values), strict=True)
            )
        yield row | {
            "p_value": float(2 * ndtr(-abs(split.mean[1]) / np.sqrt(split.covariance[1, 1])))
        }


def _leave_one_out(model: NetworkModel, name: str, control: int) -> list[Row]:
    """With the learnt variances as they were. The control keeps its mean from the whole fit."""
    data, rows = model.data, []
    for j, study in enumerate(data.studies if 1 < len(data.studies) <= MOST_LEFT_OUT else ()):
        if model.likelihoods.n[model.arms.of[j]].min() < model.options.min_cell:
            continue
        linked = connected([*data.arms[:j], *data.arms[j + 1 :]], data.treatments[control])
        grid = model.means.over_tau(without=j, holding=model.values_of(control))
        for t, treatment in enumerate(data.treatments):
            if t != control and treatment in linked:
                names = {"treatment": treatment, "method": name, "left_out": study}
                rows.append(names | model.options.shown(model.contrast(t, control, grid)))
    return sorted(rows, key=lambda row: fold(row["treatment"]))
