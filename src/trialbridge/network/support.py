"""The values of each covariate that the patients on a treatment vouch for."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from trialbridge.core import Floats, two_valued
from trialbridge.data.canonical import standardised
from trialbridge.data.studies import Covariate, Encoding, PublishedStudy, Study
from trialbridge.network.borrowing import zero_or_one
from trialbridge.network.first_stage import Arm, FirstStage, Support

# A range ends at this patient from the extreme, rounded outwards to this many SDs from the mean.
RANGE_DEPTH, RANGE_STEP = 5, 0.25
# A uniform distribution ends this many SDs from its mean.
UNIFORM_SDS = 3**0.5
# Where an arm is known only by its moments.
SUPPORT_SDS = 3


def study_support(
    study: Study, encoding: Encoding, min_cell: int
) -> tuple[dict[str, Support], list[dict[str, Support]]]:
    """Over all of these patients, and over those of each arm that has any."""
    arms = [study.arm == arm for arm in np.unique(study.arm)]
    supports: list[dict[str, Support]] = [{} for _ in range(1 + len(arms))]
    for covariate, values in zip(encoding.covariates, study.x.T, strict=True):
        numbers = study.behind_bands.get(covariate.name) if covariate.levels else values
        for support, rows in zip(supports, [~np.isnan(study.y), *arms], strict=True):
            if not len(seen := values[rows & ~np.isnan(values)]):
                continue
            low = high = levels = None
            if covariate.levels is not None:
                levels = [covariate.levels[int(level)] for level in np.unique(seen)]
            if numbers is not None:
                known = ~np.isnan(numbers)
                if np.count_nonzero(rows & known) >= min_cell:
                    low, high = _range(numbers[known], numbers[rows & known])
            support[covariate.name] = Support(low=low, high=high, levels=levels)
    return supports[0], supports[1:]


def _range(everyone: Floats, group: Floats) -> tuple[float, float]:
    """A group's range, on its study's grid and within its study's range.

    A small arm's fifth patient from the end is near its middle, so its spread counts too.
    """
    if not np.ptp(everyone):
        return float(everyone[0]), float(everyone[0])
    # A covariate with two values is in effect a category, and its rarer value is no extreme.
    is_category = two_valued(everyone)
    depth = 1 if is_category else RANGE_DEPTH
    low, high = _ends(group, depth)
    if not is_category:
        reach = UNIFORM_SDS * group.std()
        low, high = min(low, group.mean() - reach), max(high, group.mean() + reach)
    mean, step = everyone.mean(), RANGE_STEP * everyone.std(ddof=1)
    outer = _ends(everyone, depth)
    ends = np.clip([low, high], *outer)
    by_chance = np.abs(ends - outer) < 2 * step
    low, high = standardised(np.where(by_chance, outer, ends), mean, step)
    return float(mean + step * (np.ceil(low) - 1)), float(mean + step * (np.floor(high) + 1))


def _ends(values: Floats, depth: int) -> Floats:
    inner = min(depth - 1, (len(values) - 1) // 2)
    return np.partition(values, [inner, len(values) - 1 - inner])[[inner, -1 - inner]]


def treatment_support(
    stages: Iterable[FirstStage],
    encoding: Encoding,
    treatments: Iterable[str],
    published: Iterable[PublishedStudy] = (),
) -> list[dict[str, Support]]:
    """Over each treatment's arms with rows; failing those, its published arms, or all with rows."""
    arms = [pair for stage in stages for pair in _by_arm(stage, encoding)]
    printed = [pair for study in published for pair in _from_table(study, encoding)]
    supports = []
    for treatment in treatments:
        joined = {}
        for covariate in encoding.covariates:
            measured = [(t, own[covariate.name]) for t, own in arms if covariate.name in own]
            parts = (
                [s for t, s in measured if t == treatment]
                or [s[covariate.name] for t, s in printed if t == treatment and covariate.name in s]
                or [s for _, s in measured]
            )
            seen = {level for part in parts for level in part.levels or ()}
            ends = [end for part in parts for end in (part.low, part.high) if end is not None]
            joined[covariate.name] = Support(
                low=min(ends, default=None),
                high=max(ends, default=None),
                levels=covariate.levels and [k for k in covariate.levels if k in seen],
            )
        supports.append(joined)
    return supports


def two_values(
    encoding: Encoding, means: Floats, sds: Floats, supports: Sequence[dict[str, Support]]
) -> dict[str, list[float]]:
    """The covariates that took only two whole numbers, from the terms' moments.

    Values from a to b with mean m have the variance (m − a)(b − m) only if all lie at the ends.
    """
    found = {}
    for name in (c.name for c in encoding.covariates if c.levels is None):
        mean, sd = (values[encoding.terms.index(name)] for values in (means, sds))
        ends = [
            end for one in supports for end in (one[name].low, one[name].high) if end is not None
        ]
        if zero_or_one(mean, sd):
            found[name] = [0.0, 1.0]
        elif ends and np.ptp(ends) < 1e4:
            margin = RANGE_STEP * np.ptp(ends) / 2
            a = np.arange(np.ceil(min(ends)), min(min(ends) + margin, mean))
            b = mean + sd**2 / (mean - a)
            if (fits := (np.abs(b - b.round()) < 1e-8) & (np.abs(b - max(ends)) < margin)).any():
                found[name] = [float(a[fits][0]), float(b[fits][0].round())]
    return found


def _by_arm(stage: FirstStage, encoding: Encoding) -> Iterator[tuple[str, dict[str, Support]]]:
    if stage.arm_support:
        yield from zip(stage.treatments, stage.arm_support, strict=True)
        return
    measured = [c for c in encoding.covariates if c.terms[0] in stage.terms]
    for arm in stage.arms:
        yield arm.treatment, {c.name: _from_moments(c, arm, stage) for c in measured}


def _from_moments(covariate: Covariate, arm: Arm, stage: FirstStage) -> Support:
    """For coefficients that were handed in, and summaries of format 1."""
    places = [stage.terms.index(term) for term in covariate.terms]
    sd = np.sqrt(abs(arm.covariance[places[0], places[0]]))
    return _around(covariate, arm.means[places], sd, stage.support.get(covariate.name))


def _from_table(
    study: PublishedStudy, encoding: Encoding
) -> Iterator[tuple[str, dict[str, Support]]]:
    for treatment, means, sds in zip(study.arms, study.means, study.sds, strict=True):
        supports = {}
        for j, covariate in enumerate(encoding.covariates):
            own, sd = means[encoding.owner == j], sds[encoding.owner == j][0]
            if np.isnan(own if covariate.levels else [own[0], sd]).any():
                continue
            if covariate.levels is None and zero_or_one(own[0], sd):
                supports[covariate.name] = Support(low=np.floor(own[0]), high=np.ceil(own[0]))
            else:
                supports[covariate.name] = _around(covariate, own, sd, None)
        yield treatment, supports


def _around(covariate: Covariate, means: Floats, sd: float, within: Support | None) -> Support:
    if covariate.levels is not None:
        shares = zip(covariate.levels, [1 - means.sum(), *means], strict=True)
        return Support(levels=[level for level, share in shares if share > 1e-9])
    # The margin keeps a constant inside its own range, whatever its mean's rounding.
    reach = SUPPORT_SDS * sd + 1e-9 * abs(means[0])
    ends = means[0] + np.array([-reach, reach])
    if within is not None:
        ends = np.clip(ends, within.low, within.high)
    return Support(low=float(ends[0]), high=float(ends[1]))
