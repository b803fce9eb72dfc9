"""One model's measures over some studies, with their errors and intervals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import exp, inf, isnan, log, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation.moments import ArmMoments, Key, Moments
from trialbridge.prediction.validation.records import ArmScore, Error, ModelScore

LOSSES = {"mse": "mean squared error", "brier": "Brier score"}
SHARES = ("auc", "concordance", "c_for_benefit")
EXPLAINED = ("r2", "r2_within_arms")
NO_SKILL = {
    **dict.fromkeys(SHARES, 0.5),
    **dict.fromkeys([*EXPLAINED, "calibration_slope", "baseline_slope", "benefit_slope"], 0.0),
}

RowValues = dict[str | None, dict[str, float]]
"""The measures that need rows, by treatment (`None` for all arms) and metric."""


class Measure(NamedTuple):
    treatment: str | None
    metric: str
    value: float
    n: int
    se: float = nan
    df: float = nan

    def linked(self) -> tuple[float, float]:
        """The value and its standard error, on a scale without bounds (Snell et al., Stat Methods
        Med Res 2018;27:3505). At a bound there are none."""
        value, se = self.value, self.se
        if self.metric in SHARES:
            inside = 0 < value < 1
            return (log(value / (1 - value)), se / value / (1 - value)) if inside else (nan, nan)
        if self.metric in LOSSES:
            return (log(value), se / value) if value > 0 else (nan, nan)
        if self.metric in EXPLAINED:
            return (-log(1 - value), se / (1 - value)) if value < 1 else (nan, nan)
        return value, se

    def interval(self, level: float) -> tuple[float, float]:
        centre, se = self.linked()
        if not se > 0:
            return nan, nan
        half = se * float(stdtrit(self.df, (1 + level) / 2))
        return unlinked(self.metric, centre - half), unlinked(self.metric, centre + half)


def unlinked(metric: str, value: float) -> float:
    if metric in SHARES:
        return 1 / (1 + exp(min(-value, 200)))
    if metric in LOSSES:
        return exp(min(value, 0 if metric == "brier" else 200))
    return 1 - exp(min(-value, 200)) if metric in EXPLAINED else value


def measures(scores: Sequence[ModelScore], options: DevelopOptions) -> Iterator[Measure]:
    """Over all patients of these studies. Outcomes that are all alike tell nothing of an error."""
    moments, errors = Moments([study.arms for study in scores]), list(map(_errors, scores))
    found = list(moments.measures(options))
    spreads = [_se_and_df(errors[0].get(one[:2])) for one in found]
    if len(scores) > 1:
        starts = np.cumsum([0, *(len(study.arms) for study in scores[:-1])])
        by_arm = moments.normal_variances(np.array([one.form() for one in found]))
        # A study can add to a slope that it cannot estimate alone.
        spreads = [
            _scaled(normal, [own.get(one[:2]) or own.get((None, "bias")) for own in errors])
            for one, normal in zip(
                found, np.add.reduceat(by_arm, starts, axis=1).tolist(), strict=True
            )
        ]
    for one, spread in zip(found, spreads, strict=True):
        known = spread if moments.totals[one.treatment] else (nan, nan)
        yield Measure(one.treatment, one.metric, float(one.value), one.n, *known)
    by_key: dict[Key, list[Measure]] = defaultdict(list)
    for study, own in zip(scores, errors, strict=True):
        values: RowValues = {None: study.measures, **{a.treatment: a.measures for a in study.arms}}
        for measure in from_rows(study.arms, values, own, options):
            by_key[measure.treatment, measure.metric].append(measure)
    for parts in by_key.values():
        yield _mean(parts, [part.n for part in parts])


def _errors(study: ModelScore) -> dict[Key, Error]:
    owners = [(None, study.errors), *((arm.treatment, arm.errors) for arm in study.arms)]
    return {(treatment, metric): e for treatment, own in owners for metric, e in own.items()}


def _se_and_df(error: Error | None) -> tuple[float, float]:
    return (nan, nan) if error is None else (error.se, error.df)


def summed(parts: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """The standard error of a sum, and Satterthwaite's df, from independent (variance, df)."""
    parts = list(parts)
    if not (total := sum(variance for variance, _ in parts)):
        return 0.0, inf
    return sqrt(total), 1 / sum((variance / total) ** 2 / df for variance, df in parts)


def _scaled(plain: Sequence[float], errors: Sequence[Error | None]) -> tuple[float, float]:
    """Each study's part of a variance, times its design effect.

    Those without one take the others' mean, if the others hold most of the variance.
    """
    known = [
        (variance, error.design_effect, error.df)
        for variance, error in zip(plain, errors, strict=True)
        if error is not None and error.design_effect is not None
    ]
    if (covered := sum(variance for variance, _, _ in known)) <= sum(plain) / 2:
        return nan, nan
    return summed((v * effect * sum(plain) / covered, df) for v, effect, df in known)


def _mean(parts: Sequence[Measure], weights: Sequence[float]) -> Measure:
    """A part without an error takes the others' variance per patient, if they are most."""
    pairs = [(part, weight / sum(weights)) for part, weight in zip(parts, weights, strict=True)]
    mean = parts[0]._replace(
        value=sum(part.value * share for part, share in pairs), n=sum(part.n for part in parts)
    )
    known = [(part, share) for part, share in pairs if not isnan(part.se)]
    if (covered := sum(share for _, share in known)) <= 0.5:
        return mean._replace(se=nan, df=nan)
    se, df = summed(((share * part.se) ** 2 / covered, part.df) for part, share in known)
    return mean._replace(se=se, df=df)


def from_rows(
    arms: Sequence[ArmScore | ArmMoments],
    values: RowValues,
    errors: dict[Key, Error],
    options: DevelopOptions,
) -> Iterator[Measure]:
    """The measures that the site worked out. An AUC or concordance of all arms compares patients
    only within an arm, and each arm counts by events × non-events / patients."""
    name, n = options.outcome_type.discrimination[1], sum(arm.n for arm in arms)
    sizes: dict[str | None, int] = {None: n, **{arm.treatment: arm.n for arm in arms}}
    found = {
        (t, metric): Measure(t, metric, value, sizes[t], *_se_and_df(errors.get((t, metric))))
        for t, own in values.items()
        for metric, value in own.items()
    }
    if options.conventions.within_arms or name not in values[None]:
        found.pop((None, name), None)
        if arms := [arm for arm in arms if name in values[arm.treatment]]:
            # The first entry is the outcome's variance, which is the same for every model.
            weights = [arm.n * arm.covariance.item(0) + 1e-300 for arm in arms]
            parts = [found[arm.treatment, name] for arm in arms]
            yield _mean(parts, weights)._replace(treatment=None, n=n)
    yield from found.values()


def shared_variance(total: Measure, terms: int, studies: int) -> float:
    """What a total's variance gains, as a share of itself, when each study helped to fit the
    models that score the others.

    Every pair of studies' noise then counts twice. With p terms, the total's z against no skill
    is about (x − p)/√x, where x is the χ² of those terms in all studies together, and the second
    count adds p/x. So a model of noise doubles its variance, and a strong one gains nothing. Fully
    correlated studies set the bound.
    """
    if total.metric not in NO_SKILL or not total.se > 0 or not terms:
        return 0.0
    z = (total.value - NO_SKILL[total.metric]) / total.se
    return min(4 * terms / max(z + sqrt(z**2 + 4 * terms), 1e-9) ** 2, studies - 1)
