"""Whether a trial has patients like the target's, judged on observed values before any model."""

from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core.arrays import Bools, Floats
from trialbridge.core.errors import count, listing
from trialbridge.data.describe import two_valued
from trialbridge.data.encoding import Covariate, Encoding
from trialbridge.data.labels import label
from trialbridge.data.studies import Population, Study
from trialbridge.effects.target import TargetSummary

FEWEST_IN_CATEGORY = 3
COMMON_SHARE = 0.1
SUPPORT_STEP = "In the target's categories"


@dataclass(frozen=True)
class Categories:
    """A covariate with levels, or with two values at most over the trial and the target."""

    covariate: Covariate
    column: int
    values: Floats
    """The target's."""
    shares: Floats
    step: float

    def members(self, x: Floats) -> Bools:
        """Rows by the target's values. A unit factor may have moved the last digit."""
        return np.isclose(x[:, [self.column]], self.values, rtol=1e-12, atol=0)

    def outside(self, x: Floats) -> Bools:
        """The rows known to have a value that the target lacks."""
        return ~self.members(x).any(axis=1) & ~np.isnan(x[:, self.column])

    def name(self, value: float) -> str:
        levels = self.covariate.levels
        return f"{self.covariate.name}={levels[int(value)] if levels else label(value)}"


def categories_of(study: Study, encoding: Encoding, target: TargetSummary) -> list[Categories]:
    found = []
    for column, covariate in enumerate(encoding.covariates):
        if covariate.name not in target.categories:
            continue
        values, shares = target.categories[covariate.name]
        candidate = Categories(covariate, column, values, shares, step=1.0)
        if covariate.levels is None:
            both = np.append(values, study.x[candidate.outside(study.x), column])
            if not two_valued(both):
                continue
            candidate = replace(candidate, step=float(np.ptp(both)))
        found.append(candidate)
    return found


def inside(x: Floats, categories: list[Categories]) -> Bools:
    return ~np.any([np.zeros(len(x), bool), *(one.outside(x) for one in categories)], axis=0)


def within_target(study: Study, categories: list[Categories]) -> Study:
    """Exclude and count the patients seen to be in categories that the target lacks."""
    kept = inside(study.x, categories)
    if kept.all():
        return study
    lacking = [
        one.name(value)
        for one in categories
        for value in np.unique(study.x[one.outside(study.x), one.column])
    ]
    note = (
        f"In '{study.name}', {count(int((~kept).sum()), 'patient')} of {len(kept):,} had to be "
        f"excluded, because the target has nobody with {listing(lacking)}."
    )
    return replace(study.after(SUPPORT_STEP, kept), notes=(*study.notes, note))


def thin_categories(x: Floats, treated: Bools, categories: list[Categories]) -> dict[str, float]:
    """The target's share in each category of which an arm has under `FEWEST_IN_CATEGORY`."""
    thin = {}
    for one in categories:
        members = one.members(x)
        fewest = np.minimum(members[treated].sum(axis=0), members[~treated].sum(axis=0))
        for value, share, n in zip(one.values, one.shares, fewest, strict=True):
            if n < FEWEST_IN_CATEGORY:
                thin[one.name(value)] = float(share)
    return thin


def beyond_range(
    arms: list[Floats], target: Population, encoding: Encoding, categories: list[Categories]
) -> dict[str, float]:
    """The target's share beyond the range of either arm, too coarse to reveal that range."""
    discrete = {one.column for one in categories}
    shares = {}
    for j, name in enumerate(encoding.names):
        seen, known = [x[~np.isnan(x[:, j]), j] for x in arms], ~np.isnan(target.x[:, j])
        if j not in discrete and all(map(len, seen)) and known.any():
            low, high = max(map(np.min, seen)), min(map(np.max, seen))
            values, slack = target.x[known, j], 1e-9 * max(map(np.ptp, seen))
            outside = (values < low - slack) | (values > high + slack)
            shares[name] = round(float(np.average(outside, weights=target.weights[known])), 2)
    return {name: share for name, share in shares.items() if share}
