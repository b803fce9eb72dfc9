"""Checks on encoded studies: what they lack, where they disagree, and what is there twice."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from trialbridge.core import Floats, InputError, Note, listing, note, suggest, two_valued
from trialbridge.data import limits
from trialbridge.data.check.agreement import FEWEST_TO_COMPARE, check_coding, units_note
from trialbridge.data.check.plausibility import TIMES_AS_FAR, check_absurd, code_note
from trialbridge.data.check.repeats import repeated_studies
from trialbridge.data.findings import Findings
from trialbridge.data.harmonise.keys import HarmonisedTable
from trialbridge.data.labels import fold, label, repeated
from trialbridge.data.options import Options
from trialbridge.data.read.columns import Text
from trialbridge.data.studies import (
    Covariate,
    Encoding,
    Population,
    PublishedStudy,
    Study,
    pooled_moments,
)

_ACCENTED = re.compile(r"[^\x00-\x7f]+")


def check_studies(
    studies: Sequence[Study], published: Sequence[str], options: Options, findings: Findings
) -> None:
    names = [*(study.name for study in studies), *published]
    if twice := repeated(names):
        findings.problems.append(
            f"More than one table holds study {listing(dict.fromkeys(twice))}. List each study "
            "once, or give each its own name with the key study."
        )
    if options.outcome not in findings.unusable:
        for study in studies:
            with findings.gathering():
                _check_outcomes(study, options.outcome)
        # Without some covariates, different patients would look alike.
        if not findings.unusable and not twice:
            findings.problems += repeated_studies(studies)
    with findings.gathering():
        limits.check_limit(len(names), limits.STUDIES, "There are", "studies", "Use fewer.")


def garbled_labels(parts: Sequence[HarmonisedTable], names: Sequence[str]) -> list[str]:
    """Labels that differ from another table's only in accents, if an encoding was assumed."""
    problems = []
    for name in names if any(part.table.reading for part in parts) else ():
        texts = [(p, c.counts) for p in parts if isinstance(c := p.columns.get(name), Text)]
        for (part, ours), (other, theirs) in permutations(texts, 2):
            if part.table.reading:
                plain = {_ACCENTED.sub("?", v): v for v in theirs if v not in ours}
                problems += [
                    f"{part.subject(name)} has '{value}' where {other.where} has '{meant}'. Give "
                    "its character set with the key encoding."
                    for value in ours
                    if value not in theirs
                    and (meant := plain.get(_ACCENTED.sub("?", value)))
                    and fold(meant) != fold(value)
                ]
    return problems[:6]


def check_arms(arms: Collection[str], options: Options, partial: bool) -> None:
    control = options.control
    way_out = "Check that the right column is named."
    limits.check_limit(len(arms), limits.ARMS, "There are", "arms", way_out)
    if arms and not partial:
        if fold(control) not in map(fold, arms):
            raise InputError(f"No arm is the control '{control}'. {suggest(control, arms)}")
        if len(arms) == 1:
            raise InputError(f"Every patient is in the arm '{control}', so none can be compared.")
        if unknown := [name for name in options.classed if fold(name) not in map(fold, arms)]:
            raise InputError(
                f"classes names {listing(unknown)}, which no study has. {suggest(unknown[0], arms)}"
            )


def _check_outcomes(study: Study, column: str) -> None:
    if empty := np.compress(study.with_outcome == 0, study.arms).tolist():
        raise InputError(
            f"Study '{study.name}' has no '{column}' at all in arm {listing(empty)}. Check that "
            "column, and the arms' names."
        )


def check_covariates(
    studies: Sequence[Study],
    target: Population | None,
    encoding: Encoding,
    options: Options,
    findings: Findings,
    *,
    may_lack: bool,
    all_may_lack: bool,
    published: Sequence[PublishedStudy] = (),
) -> list[Study]:
    """Returns the studies, each with a note of the covariates that it lacks."""
    studies = [_without_one_sided(study, encoding, findings, may_lack) for study in studies]
    blocks = {f"study '{study.name}'": study.x for study in studies}
    everyone = blocks | ({} if target is None else {"the target": target.x})
    lacked: dict[str, list[str]] = {who: [] for who in blocks}
    for j, covariate in enumerate(encoding.covariates):
        name = covariate.name
        if name in findings.unusable:
            continue
        observed = _observed({who: x[:, j] for who, x in everyone.items()})
        without = [who for who in everyone if who not in observed]
        tolerated = may_lack and "the target" not in without and (all_may_lack or bool(observed))
        if without and not tolerated:
            findings.problems.append(_lacking(name, without, observed, findings))
        elif not may_lack:
            findings.problems += findings.absences.get(name, [])
        for who in set(without).intersection(lacked):
            lacked[who].append(name)
        if options.variable(name).levels is None and covariate.bands is None:
            with findings.gathering():
                check_coding(covariate, _codes(covariate, observed))
        findings.notes += _scale_note(covariate, observed)
        if covariate.levels is None:
            printed = published_moments(published, encoding.terms.index(name))
            _check_number(name, observed, printed, options, findings)
    if options.outcome_type.is_number:
        observed = _observed({who: study.y for who, study in zip(blocks, studies, strict=False)})
        if options.outcome_type.has_units:
            _check_number(
                options.outcome, observed, published_moments(published), options, findings
            )
        else:
            with findings.gathering():
                check_absurd(observed, options.outcome, options.variable(options.outcome))
    if options.exposure:
        _check_long_exposures(studies, options.exposure, options, findings)
    return [
        replace(study, notes=(*study.notes, note("lacks_covariates", [study.name], columns=names)))
        if (names := lacked[f"study '{study.name}'"])
        else study
        for study in studies
    ]


def _check_long_exposures(
    studies: Sequence[Study], name: str, options: Options, findings: Findings
) -> None:
    """One row in days among years would halve an arm's rate. Those who left early are honest."""
    variable = options.variable(name).model_copy(update={"min": 0})
    given = {f"study '{s.name}'": s.exposure for s in studies if s.exposure is not None}
    for who, values in _observed(given).items():
        if values.max() > TIMES_AS_FAR * np.median(values):
            with findings.gathering():
                check_absurd({who: values}, name, variable)


def _without_one_sided(
    study: Study, encoding: Encoding, findings: Findings, may_lack: bool
) -> Study:
    """If an arm all but lacks a covariate, imputing would copy its role from the other arms."""
    for j, name in enumerate(encoding.names):
        if not (arms := arms_without(study, study.x[:, j])):
            continue
        if may_lack:
            x = np.where(np.arange(study.x.shape[1]) == j, np.nan, study.x)
            dropped = note("one_sided_covariate", [study.name], column=name, arms=arms)
            study = replace(study, x=x, notes=(*study.notes, dropped))
        else:
            findings.problems.append(
                f"Study '{study.name}' has '{name}' for hardly anyone in arm {listing(arms)}. "
                "Supply it, or drop the covariate or the study."
            )
    return study


def arms_without(study: Study, values: Floats) -> list[str]:
    """The arms that all but lack a column which the study has."""
    seen = ~np.isnan(values)
    if seen.all() or not seen.any():
        return []
    sizes = np.bincount(study.arm)
    known = sizes - np.bincount(study.arm[~seen], minlength=len(sizes))
    blind = (sizes >= FEWEST_TO_COMPARE) & (known < np.minimum(sizes / 10, 5))
    return [arm for arm, lacks in zip(study.arms, blind, strict=True) if lacks]


def _observed(columns: Mapping[str, Floats]) -> dict[str, Floats]:
    seen = {who: v[~gaps] if (gaps := np.isnan(v)).any() else v for who, v in columns.items()}
    return {who: values for who, values in seen.items() if len(values)}


def _lacking(name: str, without: list[str], having: Collection[str], findings: Findings) -> str:
    absent = " ".join(findings.absences.get(name, [])[:3])
    if absent and not having:
        return absent
    places = ", ".join(without[:6]) + (f" and {len(without) - 6} more" if without[6:] else "")
    study = " or the study" if having and "the target" not in without else ""
    way_out = f"Supply them, or drop the covariate{study}."
    return f"'{name}' has no values in {places}. {way_out} {absent}".strip()


def _codes(covariate: Covariate, observed: Mapping[str, Floats]) -> dict[str, set[str]]:
    """The categories in each source; none for a number that has more than two values anywhere."""
    if (levels := covariate.levels) is not None:
        return {
            who: {levels[i] for i in np.flatnonzero(np.bincount(values.astype(int)))}
            for who, values in observed.items()
        }
    if not all(map(two_valued, observed.values())):
        return {}
    return {who: {label(v.min()), label(v.max())} for who, v in observed.items()}


def moments_of(observed: Mapping[str, Floats]) -> dict[str, tuple[float, float]]:
    """The mean and SD, where they could show other units."""
    return {
        who: _mean_and_sd(v)
        for who, v in observed.items()
        if len(v) >= FEWEST_TO_COMPARE and not two_valued(v)
    }


def published_moments(
    published: Sequence[PublishedStudy], term: int | None = None
) -> dict[str, tuple[float, float]]:
    """Likewise for published studies: of one term, or else of the outcome."""
    moments = {}
    for study in (study for study in published if study.n.sum() >= FEWEST_TO_COMPARE):
        if term is not None:
            mean, sd = pooled_moments(study.n, study.means[:, term], study.sds[:, term])
        else:
            mean, sd = pooled_moments(study.n, study.outcomes, study.ses * np.sqrt(study.n))
        if sd > 0 and (term is None or not study.are_shares[term]):
            moments[f"study '{study.name}'"] = float(mean), float(sd)
    return moments


def _mean_and_sd(values: Floats) -> tuple[float, float]:
    deviations = values - (mean := float(values.sum()) / len(values))
    return mean, float(np.einsum("i,i", deviations, deviations) / (len(values) - 1)) ** 0.5


def _check_number(
    name: str,
    observed: Mapping[str, Floats],
    printed: Mapping[str, tuple[float, float]],
    options: Options,
    findings: Findings,
) -> None:
    findings.notes += units_note(name, {**moments_of(observed), **printed})
    with findings.gathering():
        check_absurd(observed, name, options.variable(name))
    findings.notes += code_note(observed, name, options.variable(name))


def _scale_note(covariate: Covariate, observed: Mapping[str, Floats]) -> list[Note]:
    """Bands and knots hide other units or codes: the values just fall beyond them all."""
    if covariate.bands:
        low, high, key = 0.5, len(covariate.bands) - 0.5, "bands' edges"
    elif covariate.knots:
        low, high, key = covariate.knots[0], covariate.knots[-1], "knots"
    else:
        return []
    beyond = [who for who, values in observed.items() if values.max() < low or values.min() > high]
    if not beyond:
        return []
    return [note("beyond_cut_points", sources=beyond, column=covariate.name, cut_points=key)]
