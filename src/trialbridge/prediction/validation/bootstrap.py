"""Steyerberg's correction for optimism. It needs a study's rows and the pooling in one place.

One study is resampled at a time. Resampling all together would be quicker, but their added noise
would pass for heterogeneity, so that the hierarchical model would shrink less and seem to overfit.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import FitError, Floats, Ints, Note, note, parallel_map, stream
from trialbridge.data.studies import Encoding, PublishedStudy, Study
from trialbridge.network.first_stage import FirstStage
from trialbridge.network.fit_studies import fit_resample
from trialbridge.network.imputed import impute_resample, with_protected_times
from trialbridge.prediction.model import Model
from trialbridge.prediction.options import DevelopNetwork, DevelopOptions
from trialbridge.prediction.second_stage import fit_models, with_estimates
from trialbridge.prediction.validation.performance import Optimism
from trialbridge.prediction.validation.scores import ValidationSet, scorable, values_alone

_Key = tuple[str, str, str | None, str]


@dataclass(frozen=True)
class _Sample:
    study: Study
    times: Floats | None
    """Those to which the study was fitted. It is scored on its own."""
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
    if not options.bootstrap:
        return {}, []
    narrowed = options.narrowed(bool(network.published))
    alike = network.stages, network.encoding, narrowed, network.published, model
    scored = [
        (study, with_protected_times(study, options).exposure)
        for study in studies
        if study.name in (network.registries or network.trials)
    ]
    samples = [
        _Sample(study, times, number, *alike)
        for study, times in scored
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


def resampled(study: Study, rng: np.random.Generator) -> tuple[Study, Ints]:
    """A resample, and the rows that it took.

    They are drawn within arms, and those with an outcome apart, so that the network stays the same.
    Clusters are drawn whole, and one that is drawn twice counts as two.
    """

    def drawn(strata: Ints) -> Ints:
        members = (np.flatnonzero(strata == stratum) for stratum in np.unique(strata))
        return np.sort(np.concatenate([rng.choice(m, len(m)) for m in members]))

    if study.cluster is None:
        taken = drawn(2 * study.arm + np.isnan(study.y))
        return study.take(taken), taken
    _, first, cluster = np.unique(study.cluster, return_index=True, return_inverse=True)
    rows = np.split(np.argsort(cluster, kind="stable"), np.cumsum(np.bincount(cluster))[:-1])
    chosen = [
        rows[c]
        for c in drawn(2 * study.arm[first] + (np.bincount(cluster, ~np.isnan(study.y)) == 0))
    ]
    labels = np.repeat(range(len(chosen)), list(map(len, chosen)))
    taken = np.concatenate(chosen)
    return replace(study.take(taken), cluster=labels), taken


def _excess(sample: _Sample) -> dict[_Key, float]:
    study, encoding = sample.study, sample.encoding
    rng = stream(sample.options.seed, study.name, sample.number, "bootstrap")
    resample, taken = resampled(study, rng)
    options = sample.options.model_copy(update={"seed": int(rng.integers(2**62))})
    fitted_times = None if sample.times is None else sample.times[taken]
    imputed = impute_resample(resample, fitted_times, encoding, options)
    try:
        refitted = {study.name: fit_resample(imputed)}
    except FitError:
        return {}
    network = DevelopNetwork({**sample.stages, **refitted}, encoding, options, sample.published)
    fitted = fit_models(network, [study.name], options.variants(), brief=True)[study.name]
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
        values = values_alone(patients, options, min(times, default=None))
        return {(study.name, model, *key): value for model, key, value in values}

    apparent, tested = map(performance, sets)
    return {key: value - tested[key] for key, value in apparent.items() if key in tested}
