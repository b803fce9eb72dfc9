"""A scenario's data sets, put through `transport` and scored against the truth."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from trialbridge.core import Floats, InputError, stream
from trialbridge.data.studies import BaselineTable, Population
from trialbridge.effects.analysis import first_stage
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS, NETWORK
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage.synthesis import Synthesis, assess, synthesise
from trialbridge.pooling.scales import SCALES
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
    return TransportOptions.parse(given | more, f"Scenario '{scenario.name}'")


def _synthesis(data: DataSet, options: TransportOptions) -> Synthesis | None:
    try:
        summaries, target = first_stage(data.encoding, data.studies, data.target, options)
        printed = data.target.from_study if isinstance(data.target, BaselineTable) else None
        return synthesise(summaries, [printed] if printed else [], target, data.encoding, options)
    except InputError:  # No trial gave an estimate.
        return None


def _scores(both: Synthesis | None, method: str, data: DataSet) -> list[float]:
    if both is None:
        return [*failure_scores(len(data.studies)), 1.0, 0.0]
    options, printed = both.meta.options, both.meta.target.from_study
    other = COMPARATOR if printed else ARMS[0]
    if both.network and METHODS[method].across_studies:
        pair = map(both.network.data.treatments.index, (ARMS[1], other))
        row = options.shown(both.network.contrast(next(pair), next(pair)))
        balance, used = np.nan, len(both.network.data.summaries)
    else:
        smds = [np.abs(trial.smd) for trial in both.meta.estimates(ARMS[1], method).values()]
        balance, used = float(np.mean(smds)), len(smds)
        rows = [row for row in both.indirect if row["comparator"] == other]
        row = rows[0] if printed else options.shown(both.meta.effects[ARMS[1], method].pooled)
    shown = np.array([row["estimate"], row["ci_low"], row["ci_high"]])
    estimate, low, high = np.log(shown) if SCALES[options.scale].is_ratio else shown
    lost = len(data.studies) - used
    # An unweighted headline always carries the doubt that it does not describe the target.
    warned = not METHODS[method].transports or any(one.severity == "doubt" for one in assess(both))
    silent_miss = not (warned or low <= data.truth <= high)
    scores = effect_scores(data.truth, estimate, low, high, row["se"], balance, lost)
    return [*scores, float(warned), float(silent_miss)]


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
    return {method: np.array([_scores(results[method], method, data)]) for method in methods}


def _fingerprint(data: DataSet) -> str:
    """Functions cannot be compared, but what they draw can."""
    target = data.target.x if isinstance(data.target, Population) else data.target.means
    arrays = [target, *(part for one in data.studies for part in (one.x, one.y))]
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
    settings = {k: v for k, v in scenario if k != "replicates" and not callable(v)}
    settings["the digest of its data"] = _fingerprint(draw(scenario, stream(0, "fingerprint")))
    return Experiment(
        name=scenario.name,
        cells=[{"scenario": scenario.name}],
        measures=MEASURES,
        score=partial(score, scenario),
        methods=methods + network,
        replicates=dict.fromkeys(usual + network, scenario.replicates),
        settings=settings,
    )
