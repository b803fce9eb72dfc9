"""The target population: a sample, a survey, or a published baseline table."""

from collections.abc import Mapping, Sequence

import numpy as np

from trialbridge.core import Bools, Floats, InputError, Ints, count, exact, listing, note, suggest
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.keys import HarmonisedTable
from trialbridge.data.labels import fold
from trialbridge.data.read.columns import as_text
from trialbridge.data.sources import BaselineKeys, TargetKeys
from trialbridge.data.studies import (
    FIRST_STEP,
    BaselineTable,
    Covariate,
    Encoding,
    Population,
    Step,
    Study,
    SurveyDesign,
)

# Published shares are rounded, so they need not add up to exactly 1.
ROUNDING = 0.025


def population(part: HarmonisedTable, keys: TargetKeys, columns: Sequence[Floats]) -> Population:
    everyone = len(part.table.ids)
    inside = part.filters[-1].kept.copy() if part.filters else np.ones(everyone, bool)
    steps = [Step(step=FIRST_STEP, n=everyone)]
    steps += [Step(step=one.step, n=int(one.kept.sum())) for one in part.filters]
    x, notes = np.reshape(columns, (len(columns), len(part.ids))).T, []
    weights = np.ones(len(x)) if keys.weight is None else part.numbers(keys.weight)
    if keys.weight is not None and (bad := int(np.count_nonzero(~(weights >= 0)))):
        raise InputError(
            f"{part.subject(keys.weight)} is missing or negative in {count(bad, 'row')}. Correct "
            f"them, or leave them out with keep = {{ {keys.weight} = {{ min = 0 }} }}."
        )
    if not weights.all():
        inside[inside] = weights > 0
        x, weights = x[weights > 0], weights[weights > 0]
        steps.append(Step(step="Kept where the weight is above 0", n=len(x)))
        notes.append(note("zero_weights"))
    if len(x) < 2:
        raise InputError(f"{part.where} leaves {count(len(x), 'row')}; a target needs at least 2.")
    design = None
    if keys.weight or keys.strata or keys.cluster:
        design = _design(part, keys, inside)
        if lonely := int(np.count_nonzero(np.bincount(design.stratum) == 1)):
            notes.append(note("lone_clusters", strata=lonely))
    return Population(
        x, weights / weights.mean(), design, tuple(steps), tuple(part.changes), tuple(notes)
    )


def patients_of(study: Study, encoding: Encoding) -> Population:
    if lacking := np.compress(np.isnan(study.x).all(axis=0), encoding.names).tolist():
        raise InputError(
            f"Study '{study.name}' is the target, but lacks {listing(lacking)}. Supply them, or "
            "drop the covariate."
        )
    steps = tuple(Step(step=one.step, n=one.n) for one in study.steps)
    return Population(study.x, np.ones(len(study.x)), steps=steps, from_study=study.name)


def _design(part: HarmonisedTable, keys: TargetKeys, inside: Bools) -> SurveyDesign:
    """From every row, since the clusters that a subgroup misses still count."""
    n = len(inside)
    stratum = np.zeros(n, int) if keys.strata is None else _groups(part, keys.strata, inside)
    cluster = np.arange(n) if keys.cluster is None else _groups(part, keys.cluster, inside)
    known = (stratum >= 0) & (cluster >= 0)
    # Clusters are nested in strata, so that surveys may number them 1 and 2 in each.
    width = cluster.max() + 1
    pairs, position = np.unique((stratum * width + cluster)[known], return_inverse=True)
    if len(pairs) < 2:
        raise InputError(f"{part.where} has one cluster, so its sampling error cannot be found.")
    return SurveyDesign(position[inside[known]], np.unique(pairs // width, return_inverse=True)[1])


def _groups(part: HarmonisedTable, name: str, inside: Bools) -> Ints:
    text = as_text(part.table.columns[name])
    codes = text.renamed(
        "" if value == "NA" and _coded(text.names) else fold(value) for value in text.names
    ).codes
    if blank := int(np.count_nonzero(codes[inside] < 0)):
        raise InputError(f"{part.subject(name)} is empty in {count(blank, 'row')}. Fill them in.")
    return codes.astype(int)


def _coded(names: Sequence[str]) -> bool:
    return all(name.isdigit() or name == "NA" for name in names)


def _published(keys: BaselineKeys, name: str) -> Mapping[str, float]:
    """What the table says of one covariate; empty if nothing."""
    return next((entry for key, entry in keys.summary.items() if fold(key) == fold(name)), {})


def baseline_table(
    keys: BaselineKeys, encoding: Encoding, indicators: Bools, findings: Findings
) -> BaselineTable:
    """`indicators` marks the numbers that may be 0 or 1 only, and so need no SD."""
    means, sds = np.full((2, len(encoding.terms)), np.nan)
    for j, covariate in enumerate(encoding.covariates):
        if covariate.name in findings.unusable:
            continue
        with findings.gathering():
            entry = _published(keys, covariate.name)
            if not entry:
                raise InputError(
                    f"The baseline table lacks '{covariate.name}'; it has {listing(keys.summary)}. "
                    "Add it, or drop the covariate."
                )
            terms = encoding.owner == j
            if covariate.levels is None:
                means[terms], sds[terms] = _number(covariate, entry, bool(indicators[j]))
            else:
                shares = _shares(covariate.name, covariate.levels, entry)[1:]
                means[terms], sds[terms] = shares, np.sqrt(shares * (1 - shares))
    return BaselineTable(keys.n, means, sds)


def _number(
    covariate: Covariate, entry: Mapping[str, float], indicator: bool
) -> tuple[float, float]:
    subject = f"In the baseline table, '{covariate.name}'"
    if covariate.knots is not None:
        raise InputError(f"{subject} cannot give the means of a spline's terms. Remove its knots.")
    given = {fold(key): value for key, value in entry.items()}
    if indicator and given.keys() <= {"0", "1"}:
        given = {"mean": float(_shares(covariate.name, ["0", "1"], entry)[1])}
    if indicator and not 0 <= given.get("mean", 0) <= 1 and "sd" not in given:
        raise InputError(f"{subject} needs a share from 0 to 1, or else a mean and an sd.")
    if indicator and given.keys() == {"mean"}:
        return given["mean"], float(np.sqrt(given["mean"] * (1 - given["mean"])))
    if given.keys() != {"mean", "sd"} or given["sd"] < 0:
        raise InputError(
            f"{subject} is a number, so it needs a mean and an sd that is not negative, but has "
            f"{listing(entry)}. To give shares, declare its levels or bands."
        )
    return given["mean"], given["sd"]


def _shares(name: str, levels: Sequence[str], entry: Mapping[str, float]) -> Floats:
    return level_shares(f"In the baseline table, '{name}'", name, levels, entry)


def level_shares(
    subject: str, name: str, levels: Sequence[str], entry: Mapping[str, float]
) -> Floats:
    """A share for every level. One may be left out, and is then the remainder."""
    known = {fold(level): i for i, level in enumerate(levels)}
    if known.keys() == {"0", "1"} and entry.keys() == {"mean"}:
        entry = {"1": entry["mean"]}
    shares = np.full(len(levels), np.nan)
    for level, share in entry.items():
        if fold(level) in known:
            shares[known[fold(level)]] = share
        elif share:
            raise InputError(
                f"{subject} needs each level's share, and '{level}' is not a level. "
                f"{suggest(level, levels)} If no trial has it, declare variables.{name}.levels."
            )
    total, unlisted = np.nansum(shares), np.isnan(shares)
    if unlisted.sum() == 1 and total < 1:
        shares[unlisted], total = 1 - total, 1
    if abs(total - 1) > ROUNDING or (shares < 0).any():
        raise InputError(
            f"{subject} has shares that add up to {exact(total)}. Give a share from 0 to 1, not a "
            f"count or a percentage, for each of {listing(levels)}."
        )
    return np.nan_to_num(shares) / total
