"""Which of a trial's patients, arms and methods are eligible, judged before any model is fitted."""

from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import Bools, Floats, Ints, listing, note, percent, two_valued
from trialbridge.data.canonical import in_content_order
from trialbridge.data.labels import label
from trialbridge.data.studies import Covariate, Encoding, Population, Study
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import ComparisonSummary
from trialbridge.effects.target import PreparedTarget, TargetSummary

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
    categories = []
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
        categories.append(candidate)
    return categories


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
    excluded = note(
        "outside_target",
        [study.name],
        excluded=int((~kept).sum()),
        patients=len(kept),
        categories=lacking,
    )
    return replace(study.after(SUPPORT_STEP, kept), notes=(*study.notes, excluded))


def thin_categories(arms: list[Floats], categories: list[Categories]) -> dict[str, float]:
    """The target's share in each category of which an arm has under `FEWEST_IN_CATEGORY`."""
    thin = {}
    for one in categories:
        fewest = np.min([one.members(x).sum(axis=0) for x in arms], axis=0)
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


_NOBODY = "none of its patients is in the target's categories"


@dataclass(frozen=True)
class EligibleTrial:
    """A study, once the rules of support have been applied."""

    whole: Study
    """The network's: its model can learn from patients whom the target lacks."""
    included: Study
    """What its summary describes."""
    analysed: Study
    """Its arms that have outcomes, in content order. Excluded patients stay until it is imputed:
    without them, every missing category would be filled as one of the target's."""
    categories: list[Categories]
    comparisons: list[ComparisonSummary]
    """So far, only what is known without a model."""


def apply_eligibility(
    study: Study, encoding: Encoding, target: PreparedTarget, options: TransportOptions
) -> EligibleTrial:
    methods = options.methods_for(target_rows=target.has_rows)
    categories = categories_of(study, encoding, target.summary)
    included = within_target(study, categories)
    observed, before = included.with_outcome, study.with_outcome
    usable = observed >= max(METHODS[BEFORE_TRANSPORT].least_per_arm, options.min_cell)

    comparisons = []
    for arm in range(1, len(study.arms)) if study.arms[0] == options.control else ():
        rows = rows_of(included, study.arms[arm])
        completers = rows[~np.isnan(included.y[rows])]
        x, treated = included.x[completers], included.arm[completers] > 0
        thin = thin_categories([x[~treated], x[treated]], categories)
        failures = {}
        for name in (BEFORE_TRANSPORT, *methods):
            least = max(METHODS[name].least_per_arm, options.min_cell)
            if observed[[0, arm]].min() < least:
                excluded = before[[0, arm]].min() >= least
                whom = "in the target's categories" if excluded else "with an outcome"
                failures[name] = f"an arm has fewer than {least} patients {whom}"
        if BEFORE_TRANSPORT in failures:
            failures = dict.fromkeys(failures, failures[BEFORE_TRANSPORT])
        elif reason := unsupported(thin):
            failures |= {name: reason for name in methods if METHODS[name].transports}
        if unknown := np.compress(np.isnan(included.x[rows]).all(axis=0), encoding.names).tolist():
            reason = f"none of its patients in the target's categories has {listing(unknown)}"
            failures = dict.fromkeys((BEFORE_TRANSPORT, *methods), reason if len(rows) else _NOBODY)
        beyond = target.observed and beyond_range(
            [x[treated], x[~treated]], target.observed, encoding, categories
        )
        outcome, events = options.outcome_type, None
        if (outcome.has_risks or outcome.per_exposure) and BEFORE_TRANSPORT not in failures:
            events = np.bincount(treated, included.y[completers], 2).astype(int).tolist()
        comparisons.append(
            ComparisonSummary(
                treatment=study.arms[arm],
                n=len(rows),
                failures=failures,
                thin=thin,
                events=events,
                beyond={} if BEFORE_TRANSPORT in failures else beyond or {},
            )
        )
    analysed = study.take(usable[study.arm])
    arms = tuple(arm for arm, kept in zip(study.arms, usable, strict=True) if kept)
    analysed = replace(analysed, arms=arms, arm=(np.cumsum(usable) - 1)[analysed.arm])
    return EligibleTrial(
        study, included, in_content_order(analysed, encoding), categories, comparisons
    )


def unsupported(thin: dict[str, float]) -> str:
    common = [
        f"'{name}' ({percent(share)} of the target)"
        for name, share in thin.items()
        if share > COMMON_SHARE
    ]
    fewest = FEWEST_IN_CATEGORY
    return f"an arm has under {fewest} patients with {' or '.join(common)}" if common else ""


def rows_of(study: Study, treatment: str) -> Ints:
    return np.flatnonzero((study.arm == 0) | (study.arm == study.arms.index(treatment)))
