"""Trials' summaries of format 1, which held each effect on the plan's scale."""

from typing import Any

import numpy as np

from trialbridge.pooling.scales import SCALES, Scale

Fields = dict[str, Any]


def from_format_1(fields: Fields) -> Fields:
    settings = fields["settings"]
    scale = SCALES[settings["scale"]]
    for comparison in fields["comparisons"]:
        comparison.pop("uniform_arm", None)
        methods, line = comparison.get("methods", {}), comparison.pop("line", None)
        if not methods:
            continue
        own = methods["unweighted"]
        sd = float(np.sqrt(own["effect"]["variance"] / own["effect"]["inverse_size"]))
        if line:
            comparison["lines"] = _lines(line, own, scale)
        for method in methods.values():
            method["outcome_sd"] = sd
            capped = method.get("capped", {})
            capped |= {cap: _with_arms(effect, method, scale) for cap, effect in capped.items()}
            if scale.is_ratio and not settings["as_published"]:
                for estimate in (method, *capped.values()):
                    estimate["effect"] = _difference(estimate, scale)
    return fields | {"release": "0.1.0"}


def _slopes(estimate: Fields, scale: Scale) -> list[float]:
    risks = np.array([estimate[arm]["estimate"] for arm in ("control", "treated")])
    return scale.slope(risks).tolist()


def _difference(estimate: Fields, scale: Scale) -> Fields:
    """The delta method, undone: the log ratio's variance gives the arms' covariance."""
    effect, control, treated = (estimate[part] for part in ("effect", "control", "treated"))
    g0, g1 = _slopes(estimate, scale)
    difference = dict(effect)
    for key in ("variance", "unexplained"):
        v0, v1 = control[key], treated[key]
        covariance = (g0**2 * v0 + g1**2 * v1 - effect[key]) / (2 * g0 * g1)
        most = np.sqrt(v0 * v1)
        difference[key] = abs(float(v0 + v1 - 2 * np.clip(covariance, -most, most)))
    for key in effect.keys() & {"estimate", "slopes", "by_imputation"}:
        difference[key] = np.subtract(treated[key], control[key]).tolist()
    return difference


def _with_arms(effect: Fields, method: Fields, scale: Scale) -> Fields:
    """Under capped weights only the effect was stored, so the control's mean stands as it was."""
    change = effect["variance"] / method["effect"]["variance"]
    control, treated = (
        method[arm] | {"variance": method[arm]["variance"] * change}
        for arm in ("control", "treated")
    )
    moved = scale.g(np.array(control["estimate"])) + effect["estimate"]
    treated["estimate"] = float(scale.inverse(moved))
    if "slopes" in effect:
        g0, g1 = _slopes({"control": control, "treated": treated}, scale)
        treated["slopes"] = ((effect["slopes"] + g0 * np.array(control["slopes"])) / g1).tolist()
    sd = method["outcome_sd"]
    return {"effect": effect, "control": control, "treated": treated, "outcome_sd": sd}


def _lines(line: Fields, own: Fields, scale: Scale) -> list[Fields]:
    """The effect's line becomes the treated arm's, beside a level line for the control."""
    slope = _slopes(own, scale)[1]
    treated, covariance = np.array(line["coefficients"]) / slope, np.array(line["covariance"])
    treated[0] += own["treated"]["estimate"] - own["effect"]["estimate"] / slope
    control = np.pad([own["control"]["estimate"]], (0, len(treated) - 1))
    return [
        {"coefficients": control, "covariance": np.zeros_like(covariance)},
        {"coefficients": treated, "covariance": covariance / slope**2},
    ]
