"""A scenario's data sets, put through `transport` and scored against the truth."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from trialbridge.core import Floats, InputError, Record, stream
from trialbridge.data.studies import BaselineTable, Population
from trialbridge.effects.analysis import first_stage
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS, NETWORK
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage.indirect import indirect_contrasts
from trialbridge.effects.second_stage.synthesis import Synthesis, assess, synthesise
from trialbridge.pooling.scales import SCALES, Scale
from trialbridge.simulation.experiment import (
    EFFECT_MEASURES,
    Experiment,
    effect_scores,
    failure_scores,
)
from trialbridge.simulation.scenario import ARMS, COMPARATOR, DataSet, Scenario, draw

MEASURES = (*EFFECT_MEASURES, "warned", "missed_unwarned")
"""The last two: the report opened with a doubt; the interval missed, and it did not."""


def _options(scenario: Scenario, names: list[str], **more: object) -> TransportOptions:
    given = {
        "control": ARMS[0],
        "covariates": names,
        "event": "1" if scenario.binary else None,
        "jobs": 1,
        **scenario.model_dump(include={"scale", "imputations", "pooling", "as_published"}),
    }
    if scenario.survival:
        given |= {"event": "1", "time": "time", "horizon": scenario.survival.horizon}
    elif scenario.counts:
        given["outcome_type"] = "count"
    elif scenario.levels:
        given["outcome_levels"] = scenario.levels.outcome.levels
    if scenario.survival or scenario.counts or scenario.levels:
        del given["scale"]
    return TransportOptions.parse(given | more, f"Scenario '{scenario.name}'")


def _synthesis(data: DataSet, options: TransportOptions) -> Synthesis | None:
    try:
        summaries, target = first_stage(data.encoding, data.studies, data.target, options)
        printed = data.target.from_study if isinstance(data.target, BaselineTable) else None
        return synthesise(summaries, [printed] if printed else [], target, data.encoding, options)
    except InputError:  # No trial gave an estimate.
        return None


def _scores(both: Synthesis | None, method: str, data: DataSet) -> list[list[float]]:
    """A row for each scale."""
    failed = [*failure_scores(len(data.studies)), 1.0, 0.0]
    if both is None:
        return [failed] * len(data.truths)
    # An unweighted headline always carries the doubt that it does not describe the target.
    warned = not METHODS[method].transports or any(one.severity == "doubt" for one in assess(both))
    rows = []
    for name, truth in data.truths.items():
        row, balance, used = _estimate(both, method, SCALES[name])
        if not row:
            rows.append(failed)
            continue
        shown = np.array([row["estimate"], row["ci_low"], row["ci_high"]])
        estimate, low, high = (
            np.log(shown) if SCALES[name].is_ratio else shown - SCALES[name].origin
        )
        lost, silent_miss = len(data.studies) - used, not (warned or low <= truth <= high)
        scores = effect_scores(truth, estimate, low, high, row["se"], balance, lost)
        rows.append([*scores, float(warned), float(silent_miss)])
    return rows


def _estimate(both: Synthesis, method: str, scale: Scale) -> tuple[dict[str, Any], float, int]:
    """With the mean imbalance, and the number of trials that it used."""
    meta, printed = both.meta.on_scale(scale), both.meta.target.from_study
    if both.network and METHODS[method].across_studies:
        network = both.network.on_scale(scale)
        pair = [
            network.data.treatments.index(a) for a in (ARMS[1], COMPARATOR if printed else ARMS[0])
        ]
        row = meta.options.shown(network.contrast(pair[0], pair[1]))
        return row if all(map(network.has, pair)) else {}, np.nan, len(network.data.summaries)
    smds = [np.abs(trial.smd) for trial in meta.estimates(ARMS[1], method).values()]
    if not smds:
        return {}, np.nan, 0
    row = meta.options.shown(meta.effects[ARMS[1], method].pooled)
    if printed:
        rows = indirect_contrasts(meta, both.published[0])[0]
        row = next((one for one in rows if one["comparator"] == COMPARATOR), {})
    return row, float(np.mean(smds)), len(smds)


def score(
    scenario: Scenario, seed: int, replicate: int, methods: Sequence[str]
) -> dict[str, Floats]:
    """Each method heads an analysis of its own, so that the doubts counted are about it."""
    rng = stream(seed, "scenario", scenario.name, replicate)
    data = draw(scenario, rng)
    options = partial(_options, scenario, data.encoding.names, seed=int(rng.integers(2**31)))

    def headed_by(method: str) -> Synthesis | None:
        return _synthesis(data, options(methods=[method]))

    results = {method: headed_by(method) for method in methods if method != BEFORE_TRANSPORT}
    if BEFORE_TRANSPORT in methods:
        # Every analysis includes it.
        results[BEFORE_TRANSPORT] = next(
            (both for both in results.values() if both and both.meta.has_answer), None
        ) or headed_by(BEFORE_TRANSPORT)
    return {method: np.array(_scores(results[method], method, data)) for method in methods}


def _fingerprint(data: DataSet) -> str:
    """Functions cannot be compared, but what they draw can."""
    target = data.target.x if isinstance(data.target, Population) else data.target.means
    arrays = [target, *(part for one in data.studies for part in (one.x, one.y))]
    arrays += [a for one in data.studies for a in (one.exposure, one.auxiliary) if a is not None]
    values = np.nan_to_num(np.concatenate([*map(np.ravel, arrays), [data.truth]]), nan=0.5)
    return hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()[:12]


def experiment(scenario: Scenario) -> Experiment:
    """By default it runs `unweighted`, the best method that works trial by trial, and `network`."""
    options = _options(scenario, ["x"])
    methods = options.methods_for(target_rows=scenario.target in ("rows", "survey"))
    usual = [BEFORE_TRANSPORT, options.primary_among(methods)]
    if scenario.target == "published":
        usual = methods = [name for name in methods if METHODS[name].comparison]
    network = [NETWORK] if options.runs_network else []
    settings = {
        k: v
        for k, v in scenario
        if k != "replicates" and not (callable(v) or v is None or isinstance(v, Record))
    }
    data = draw(scenario, stream(0, "fingerprint"))
    settings["the digest of its data"] = _fingerprint(data)
    names = [f"{scenario.name}: {scale}" for scale in data.truths]
    return Experiment(
        name=scenario.name,
        cells=[{"scenario": name} for name in (names if len(names) > 1 else [scenario.name])],
        measures=MEASURES,
        score=partial(score, scenario),
        methods=methods + network,
        replicates=dict.fromkeys(usual + network, scenario.replicates),
        settings=settings,
    )
