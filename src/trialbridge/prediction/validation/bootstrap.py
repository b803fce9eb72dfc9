"""Steyerberg's correction for optimism. It needs a study's rows and the pooling in one place."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import FitError, Ints, Note, note, parallel_map, stream
from trialbridge.data.studies import Encoding, PublishedStudy, Study
from trialbridge.network.first_stage import FirstStage
from trialbridge.network.fit_studies import fit_briefly
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import DevelopNetwork, DevelopOptions
from trialbridge.prediction.second_stage import fit_models, with_estimates
from trialbridge.prediction.validation.measures import measures
from trialbridge.prediction.validation.performance import Optimism
from trialbridge.prediction.validation.scores import ValidationSet, scorable, score

_Key = tuple[str, str, str | None, str]


@dataclass(frozen=True)
class _Sample:
    study: Study
    number: int
    stages: Mapping[str, FirstStage]
    encoding: Encoding
    options: DevelopOptions
    published: Sequence[PublishedStudy]
    model: Model


def optimism(
    studies: Sequence[Study], network: DevelopNetwork, model: Model
) -> tuple[Optimism, list[Note]]:
    """The mean of (performance on a resample - performance on the original), and notes.

    `model` is any of the final ones.
    """
    options = network.options
    samples = [
        _Sample(study, number, network.stages, network.encoding, options, network.published, model)
        for study in studies
        if study.name in (network.registries or network.trials)
        for number in range(options.bootstrap)
    ]
    excesses: dict[_Key, list[float]] = defaultdict(list)
    failed: dict[str, int] = defaultdict(int)
    results = parallel_map(
        _excess, samples, jobs=options.jobs, scheduler=options.scheduler, label="Bootstrap"
    )
    for sample, result in zip(samples, results, strict=True):
        failed[sample.study.name] += not result
        for key, value in result.items():
            excesses[key].append(value)
    notes = [
        note("bootstrap_failures", [name], failed=lost, samples=options.bootstrap)
        for name, lost in failed.items()
        if lost
    ]
    return {key: float(np.mean(values)) for key, values in excesses.items()}, notes


def resampled(study: Study, rng: np.random.Generator) -> Study:
    """Within arms, and those with an outcome apart, so that every sample has the same network.

    Clusters are drawn whole, and one that is drawn twice counts as two.
    """

    def drawn(strata: Ints) -> Ints:
        members = (np.flatnonzero(strata == stratum) for stratum in np.unique(strata))
        return np.sort(np.concatenate([rng.choice(m, len(m)) for m in members]))

    if study.cluster is None:
        return study.take(drawn(2 * study.arm + np.isnan(study.y)))
    _, first, cluster = np.unique(study.cluster, return_index=True, return_inverse=True)
    rows = np.split(np.argsort(cluster, kind="stable"), np.cumsum(np.bincount(cluster))[:-1])
    chosen = [
        rows[c]
        for c in drawn(2 * study.arm[first] + (np.bincount(cluster, ~np.isnan(study.y)) == 0))
    ]
    labels = np.repeat(range(len(chosen)), list(map(len, chosen)))
    return replace(study.take(np.concatenate(chosen)), cluster=labels)


def _excess(sample: _Sample) -> dict[_Key, float]:
    study, encoding = sample.study, sample.encoding
    rng = stream(sample.options.seed, study.name, sample.number, "bootstrap")
    resample = resampled(study, rng)
    options = sample.options.model_copy(update={"seed": int(rng.integers(2**62))})
    narrowed = options.narrowed(bool(sample.published))
    try:
        refitted = {study.name: fit_briefly(resample, encoding, narrowed)}
    except FitError:
        return {}
    network = DevelopNetwork({**sample.stages, **refitted}, encoding, options, sample.published)
    fitted = fit_models(network, [study.name], brief=True)[study.name]
    models = with_estimates(sample.model, network, study.name, fitted)
    if not models:
        return {}
    sets = [
        ValidationSet("internal", scorable(rows, encoding, models[0], options), models)
        for rows in (resample, study)
    ]
    if not all(len(one.study.y) for one in sets):
        return {}
    # The resample's few last patients may end sooner; both must be scored at one time.
    times = [time for one in sets if (time := one.time(options)) is not None]
    if 0 in times:
        return {}

    def performance(patients: ValidationSet) -> dict[_Key, float]:
        scored = score(patients, options, time=min(times, default=None))
        return {
            (study.name, one.model, measure.treatment, measure.metric): measure.value
            for one in (scored.models if scored else ())
            for measure in measures([one], options)
        }

    apparent, tested = map(performance, sets)
    return {key: value - tested[key] for key, value in apparent.items() if key in tested}
