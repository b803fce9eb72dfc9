"""`simulate`: run, resume or extend a simulation study, and write its table and figures."""

import os
from collections.abc import Sequence
from typing import Annotated

import pandas as pd
from pydantic import BeforeValidator, Field

from trialbridge.core import Record, checked_path
from trialbridge.core.folders import write_files
from trialbridge.data.labels import Whole, as_list
from trialbridge.report.figures.simulations import render
from trialbridge.simulation.runner import open_store, run, summarise
from trialbridge.simulation.scenario import Scenario
from trialbridge.simulation.studies import experiments_of, requested


class _Request(Record):
    replicates: Whole | None = Field(ge=1)
    methods: Annotated[Sequence[str], BeforeValidator(as_list), Field(min_length=1)] | None
    seed: Whole
    jobs: Whole | None = Field(ge=1)
    scheduler: str | None


def simulate(
    study: str | Scenario | Sequence[Scenario],
    output: str | os.PathLike[str],
    *,
    replicates: int | None = None,
    methods: Sequence[str] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Run whichever replicates `output` lacks, and summarise all that it then holds.

    Args:
        study: `"paper"`, `"stress"`, `"prediction"`, or your own `Scenario` or list of them.
        output: The folder for `replicates.sqlite`, `tables/` and `figures/`.
        replicates: How many data sets to draw for each scenario. The default is the study's own.
        methods: The methods to run. The default is the study's own.
        seed: Where the random numbers start. A folder keeps the seed that it began with.
        jobs: How many cores to use. The default is all.
        scheduler: The address of a Dask scheduler, to use its workers instead.

    Returns:
        A row for each scenario and method, with each measure's Monte Carlo error as `NAME_mcse`.
    """
    given = {"replicates": replicates, "methods": methods, "seed": seed, "jobs": jobs}
    request = _Request.parse(given | {"scheduler": scheduler}, "simulate")
    name, experiments = experiments_of(study)
    wanted = requested(experiments, request.methods, request.replicates)
    with open_store(checked_path(output)) as store:
        store.claim(name, request.seed, experiments)
        run(store, wanted, request.seed, request.jobs, request.scheduler)
        summary = summarise(store, experiments)
    write_files(output, render(name, summary), owner="simulation")
    return summary
