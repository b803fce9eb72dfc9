"""Events per parameter (Peduzzi et al., J Clin Epidemiol 1996;49:1373)."""

from collections.abc import Collection, Sequence
from math import isfinite, nan

import pandas as pd

from trialbridge.data.description.records import Description
from trialbridge.prediction.options import DevelopNetwork

COLUMNS = ["model", "study", "patients", "events", "parameters", "per_parameter"]


def events_per_parameter(
    network: DevelopNetwork, descriptions: Sequence[Description], concealed: Collection[str] = ()
) -> pd.DataFrame:
    """For each study's own regression, and for each model over all the studies with rows.

    An outcome without events counts patients. Parameters are counted as if nothing were shrunk.
    """
    described = {one.name: one for one in descriptions}
    sizes = {k: (s.n, _events(network, k, described.get(k))) for k, s in network.stages.items()}
    rows: list[tuple[str | None, str | None, float, float, int]] = []
    for variant in network.variants():
        used = list(sizes)
        if variant.approach.pooling == "registry":
            used = [
                k for k in network.registries if network.options.is_target(k)
            ] or network.registries
        count = len(network.treatments) + network.width - 1
        if variant.approach.first_stage != "main":
            count += len(set(network.classes) - {0}) * int(network.modifying.sum())
            count += (len(network.treatments) - 1) * network.shape_terms
        patients, events = (sum(sizes[name][k] for name in used) for k in range(2))
        rows.append((variant.name, None, patients, events, count))
    rows += [
        (None, name, *sizes[name], len(stage.fits["plain"].coefficients))
        for name, stage in network.stages.items()
        if name not in concealed
    ]
    frame = pd.DataFrame(rows, columns=COLUMNS[:-1])
    counted = frame.events if frame.events.notna().any() else frame.patients
    return frame.assign(per_parameter=counted / frame.parameters)


def _events(network: DevelopNetwork, study: str, description: Description | None) -> float:
    """Of a binary outcome, the rarer of its two values."""
    outcome, stage = network.options.outcome_type, network.stages[study]
    if stage.followed is not None:
        arms = (description.follow_up if description else None) or {}
        return sum(sum(arm.events) for arm in arms.values()) if arms else nan
    events = outcome.fewer_events(stage.n, stage.outcome_mean)
    return round(events) if isfinite(events) else nan
