"""Whether the studies' exposures share a unit: from rows, published arms or sites' totals.

Other units lengthen a study's exposure and lower its rate alike, whereas an honest study is longer
or milder, but seldom both by so much. Each study is compared with the largest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from trialbridge.core import note, significant
from trialbridge.data.check.times import CHANCE, FEWEST, vouched
from trialbridge.data.description.records import Description
from trialbridge.data.description.tallies import printed_tallies, tallied
from trialbridge.data.findings import Findings
from trialbridge.data.options import Options
from trialbridge.data.studies import Change, PublishedStudy, Study

LEAST_LENGTH, LEAST_RATE = 2.5, 3
"""The ratios that must each be passed."""
NOTED, REFUSED = 3.5, 5.5
"""Of the two ratios' geometric mean."""
RATES_APART = 6
"""Of the rates alone, which are noted: two months and two years are both an exposure of 2."""
ALWAYS_REFUSED = 100
"""Of the exposures alone, as with days beside years, where events are too few to tell."""


@dataclass(frozen=True)
class Totals:
    """Over all of a study's arms."""

    name: str
    changes: Sequence[Change]
    patients: float
    events: float
    exposure: float

    @property
    def length(self) -> float:
        return self.exposure / self.patients


def _totals(
    studies: Sequence[Study | Description], published: Sequence[PublishedStudy], options: Options
) -> Iterator[Totals]:
    every: list[Study | Description | PublishedStudy] = [*studies, *published]
    for study in every:
        if isinstance(study, Study):
            arms = tallied(study, options.outcome_type)
        else:
            arms = study.tallies if isinstance(study, Description) else printed_tallies(study)
        if arms:
            rows = [(arm.patients, arm.events or 0, arm.exposure or 0) for arm in arms.values()]
            yield Totals(study.name, study.changes, *np.sum(rows, axis=0))


def check_exposures(
    own: Sequence[Study | Description],
    published: Sequence[PublishedStudy],
    options: Options,
    findings: Findings,
) -> None:
    """A study is spared if its keys say that its exposures are right as they are."""
    if not options.exposure:
        return
    every = _totals(own, published, options)
    studies = [
        study
        for study in sorted(every, key=lambda study: (-study.patients, study.name))
        if study.patients >= FEWEST and not vouched(study.changes, "multiplied by 1", options)
    ]
    problems = []
    for study in studies[1:]:
        short, long = sorted([study, studies[0]], key=lambda one: one.length)
        factor = _unit_factor(short, long)
        if factor > REFUSED or long.length > ALWAYS_REFUSED * short.length:
            problems.append(
                f"'{options.exposure}' seems to be in other units in study '{short.name}' than in "
                f"'{long.name}': a patient has {significant(short.length)} against "
                f"{significant(long.length)}, and the rates are "
                f"{significant(short.events / short.exposure)} against "
                f"{significant(long.events / long.exposure)}. Convert one with the key multiply; "
                "a published arm's exposure is its total. If the units agree, give "
                f"'{study.name}' the key multiply.{options.exposure} = 1."
            )
        elif factor > NOTED:
            findings.notes.append(
                note("other_time_units", column=options.exposure, short=short.name, long=long.name)
            )
        elif _far_faster(short, long) or _far_faster(long, short):
            names = [study.name, studies[0].name]
            findings.notes.append(note("rates_far_apart", names, column=options.exposure))
    findings.problems += problems[:3]


def _unit_factor(short: Totals, long: Totals) -> float:
    """The geometric mean of the ratios of their lengths and rates; 1 unless both are large."""
    lengths = long.length / short.length
    rates = short.events / short.exposure / ((long.events + 0.5) / long.exposure)
    if lengths < LEAST_LENGTH or rates < LEAST_RATE or not _far_faster(short, long, 2):
        return 1.0
    return float(np.sqrt(lengths * rates))


def _far_faster(one: Totals, other: Totals, times: float = RATES_APART) -> bool:
    """Whether one's rate is over so many times the other's, beyond chance."""
    share = other.exposure / (other.exposure + times * one.exposure)
    return bool(bdtr(int(other.events), int(other.events + one.events), share) < CHANCE)
