"""The frames of an outcome with curves or levels, and whether hazards are proportional."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc

from trialbridge.core import Floats, Note, note
from trialbridge.data.description.follow_up import ArmFollowUp
from trialbridge.data.description.records import Description
from trialbridge.data.labels import fold
from trialbridge.effects.methods import BEFORE_TRANSPORT, NETWORK
from trialbridge.effects.network.model import NetworkModel
from trialbridge.effects.network.shapes.model import ShapedNetworkModel
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.learners.survival.measures import median
from trialbridge.learners.survival.product_limit import LARGEST_LOG_HAZARD_RATIO, log_hazard_ratio
from trialbridge.pooling.curves import PooledCurve, pool_curves
from trialbridge.pooling.estimates import TrialArms
from trialbridge.pooling.posterior import SETTING_SD
from trialbridge.pooling.scales import DIFFERENCE

Row = dict[str, Any]
CURVE_FRAMES = {
    "curves": "treatment method arm time survival ci_low ci_high",
    "medians": "treatment method arm estimate ci_low ci_high",
    "distribution": "treatment method arm level probability at_least ci_low ci_high",
    "proportional_hazards": "study treatment comparator split early late p_value",
}
ALL_TRIALS = "All trials"
FEWEST_EVENTS = 10


def curve_rows(names: Row, curve: PooledCurve, options: TransportOptions) -> dict[str, list[Row]]:
    """A median's limits are where the band crosses a half (Brookmeyer and Crowley, 1982)."""
    grid, lines = options.outcome_type.grid, {"survival": curve.survival}
    lines["ci_low"], lines["ci_high"] = curve.band(options.level)
    columns: dict[str, Any] = {name: np.r_[1, line].tolist() for name, line in lines.items()}
    if grid is None:
        at_least = columns.pop("survival")
        shares = np.abs(np.diff(at_least, append=0)).tolist()
        columns |= {
            "level": options.outcome_type.levels,
            "probability": shares,
            "at_least": at_least,
        }
    else:
        columns["time"] = grid.tolist()
    points = zip(*columns.values(), strict=False)
    rows = [names | dict(zip(columns, point, strict=True)) for point in points]
    if grid is None:
        return {"distribution": rows}
    medians = [median(line) * grid[1] for line in lines.values()]
    return {
        "curves": rows,
        "medians": [names | dict(zip(["estimate", "ci_low", "ci_high"], medians, strict=True))],
    }


def pooled_curves(meta: MetaAnalysis) -> Iterator[dict[str, list[Row]]]:
    """The control has a curve beside each treatment's, from that treatment's trials."""
    options, every, risks = meta.options, meta.with_every_trial, meta.on_scale(DIFFERENCE)
    setting_sd = SETTING_SD * options.outcome_type.link_sd(1.0)
    target_size = meta.pooling.target.effective_size
    for treatment, method, trials in every.each([BEFORE_TRANSPORT, *meta.methods]):
        sizes = TrialArms.of(trials.values()).inverse_sizes
        weights = 1 / sizes[:, 2]
        if risks.estimates(treatment, method).keys() == trials.keys():
            weights = risks.arm_weights(treatment, method)
        for position, arm in enumerate((options.control, treatment)):
            own = [trial.curves[position] for trial in trials.values() if trial.curves]
            curve = pool_curves(own, weights, sizes[:, position], setting_sd, target_size)
            yield curve_rows({"treatment": treatment, "method": method, "arm": arm}, curve, options)


def of_network(model: NetworkModel | None) -> Iterator[dict[str, list[Row]]]:
    """The control has one curve, whose `treatment` is itself."""
    if isinstance(model, ShapedNetworkModel) and model.arms.has_level.any():
        for t, arm in enumerate(model.data.treatments):
            names = {"treatment": arm, "method": NETWORK, "arm": arm}
            yield curve_rows(names, model.curve(t), model.options)


def proportional_hazards(
    studies: Sequence[Description], spelling: Mapping[str, str], options: TransportOptions
) -> list[Row]:
    """In each trial's own patients, against its first arm; then over all trials of that pair.

    The test is Grambsch and Therneau's (Biometrika 1994;81:515), on the grid's counts, for a trend
    along the Kaplan-Meier curve. `early` and `late` are the hazard ratios either side of `split`.
    """
    grid = options.outcome_type.grid
    pairs: dict[tuple[str, ...], dict[str, Floats]] = {}
    assert grid is not None
    for study in studies:
        if not study.follow_up:
            continue
        (first, control), *others = study.follow_up.items()
        for arm, treated in others:
            pair = tuple(spelling.get(fold(name), name) for name in (arm, first))
            if sum(control.events) + sum(treated.events) >= FEWEST_EVENTS:
                pairs.setdefault(pair, {})[study.name] = _counts(control, treated)
    rows = []
    for (treatment, comparator), trials in sorted(pairs.items()):
        groups = [(study, [counts]) for study, counts in trials.items()]
        if len(groups) > 1:
            groups.append((ALL_TRIALS, list(trials.values())))
        for name, counts in groups:
            events, at_risk = np.stack(counts, axis=2)
            total = np.cumsum(events.sum(axis=(0, 1)))
            cut = int(np.clip(np.argmin(np.abs(total - total[-1] / 2)) + 1, 1, len(total) - 1))
            early, late = (
                _log_ratio(events[..., part], at_risk[..., part])
                for part in (slice(cut), slice(cut, None))
            )
            score, variance = np.sum([_trend(*own) for own in counts], axis=0)
            rows.append(
                {"study": name, "treatment": treatment, "comparator": comparator}
                | {"split": grid[cut], "early": np.exp(early), "late": np.exp(late)}
                | {"p_value": chdtrc(1, score**2 / variance) if variance > 1e-9 else np.nan}
            )
    return rows


def _counts(*arms: ArmFollowUp) -> Floats:
    """(Events, the mean number at risk) by arms by intervals."""
    at_risk = np.array([arm.at_risk for arm in arms])
    return np.array([[arm.events for arm in arms], (at_risk[:, :-1] + at_risk[:, 1:]) / 2])


def _log_ratio(events: Floats, at_risk: Floats) -> float:
    """NaN where it is not finite."""
    both = (at_risk > 0).all(axis=0)
    events, at_risk = events[:, both], at_risk[:, both]
    log_ratio = log_hazard_ratio(events.sum(axis=0), events[1].sum(), *at_risk)
    return log_ratio if abs(log_ratio) < LARGEST_LOG_HAZARD_RATIO and events.any() else np.nan


def _trend(events: Floats, at_risk: Floats) -> tuple[float, float]:
    """The score for a trend in the log hazard ratio, and its variance."""
    if np.isnan(log_ratio := _log_ratio(events, at_risk)):
        return 0.0, 0.0
    total, hazard = events.sum(axis=0), at_risk * [[1], [np.exp(log_ratio)]]
    share = hazard[1] / np.maximum(hazard.sum(axis=0), 1e-300)
    information = total * share * (1 - share)
    rates = total / np.maximum(at_risk.sum(axis=0), 1e-300)
    time = 1 - np.exp(rates / 2 - np.cumsum(rates))
    time -= np.average(time, weights=information)
    return float(time @ (events[1] - total * share)), float(time**2 @ information)


def about_curves(meta: MetaAnalysis, tests: list[Row]) -> Iterator[Note]:
    on_hazards = meta.pooling.scale is meta.pooling.outcome.model_scale
    if short := {
        study: None
        for _, _, trials in meta.with_every_trial.each([BEFORE_TRANSPORT])
        for study, trial in trials.items()
        if len(trial.scales or ()) == 1
    }:
        yield note("ends_early", short)
    overall = {(row["treatment"], row["comparator"]): row for row in tests}
    for row in overall.values():
        if row["p_value"] < 0.05 / len(overall):
            values = {"arm": row["treatment"], "comparator": row["comparator"]}
            ratios = [None if np.isnan(row[key]) else float(row[key]) for key in ("early", "late")]
            yield note(
                "not_proportional",
                doubt=on_hazards,
                ratios=ratios,
                split=float(row["split"]),
                **values,
            )
