"""The built-in studies, and the experiments that a request asks for."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from trialbridge.core import InputError, listing, suggest
from trialbridge.data.labels import as_list, repeated
from trialbridge.simulation import paper, prediction, prediction_designs, prediction_stress, stress
from trialbridge.simulation import transport as scoring
from trialbridge.simulation.experiment import Experiment
from trialbridge.simulation.outcomes import prediction_survival
from trialbridge.simulation.outcomes.stress import DESIGNS, SURVIVAL
from trialbridge.simulation.scenario import Scenario

STUDIES: dict[str, Callable[[], list[Experiment]]] = {
    "paper": paper.experiments,
    "stress": lambda: (
        [scoring.experiment(scenario) for scenario in [*stress.SCENARIOS, *SURVIVAL, *DESIGNS]]
        + prediction_stress.experiments()
        + prediction_survival.experiments()
        + prediction_designs.experiments()
    ),
    "prediction": prediction.experiments,
}
OWN = "scenarios"
"""The name of a study that is made of the user's scenarios."""


def experiments_of(study: str | Scenario | Sequence[Scenario]) -> tuple[str, list[Experiment]]:
    if isinstance(study, str):
        if study not in STUDIES:
            raise InputError(f"'{study}' is not a simulation study. {suggest(study, STUDIES)}")
        return study, STUDIES[study]()
    scenarios: list[Scenario] = as_list(study)
    if not scenarios or not all(isinstance(one, Scenario) for one in scenarios):
        raise InputError(f"simulate takes {listing(STUDIES)}, a Scenario, or a list of Scenarios.")
    if twice := repeated([one.name for one in scenarios]):
        raise InputError(f"Each scenario needs its own name, but {listing(twice)} is repeated.")
    return OWN, [scoring.experiment(one) for one in scenarios]


def requested(
    experiments: Sequence[Experiment], methods: Sequence[str] | None, replicates: int | None
) -> list[Experiment]:
    """A method runs wherever it can, by default as often as the least run of the usual ones."""
    known = dict.fromkeys(name for one in experiments for name in one.methods)
    for name in methods or ():
        if name not in known:
            raise InputError(f"'{name}' is not a method of this study. {suggest(name, known)}")

    def counts(one: Experiment) -> dict[str, int]:
        return {
            name: replicates or one.replicates.get(name, min(one.replicates.values()))
            for name in methods or one.replicates
            if name in one.methods
        }

    return [replace(one, replicates=counts(one)) for one in experiments]
