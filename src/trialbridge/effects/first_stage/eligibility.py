"""Which of a trial's patients, arms and methods go into the first stage."""

from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core.arrays import Ints
from trialbridge.core.errors import listing
from trialbridge.data.canonical import in_content_order
from trialbridge.data.encoding import Encoding
from trialbridge.data.studies import Study
from trialbridge.effects.first_stage import support
from trialbridge.effects.first_stage.task import rows_of
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import ComparisonSummary
from trialbridge.effects.target import PreparedTarget

_NOBODY = "none of its patients is in the target's categories"


@dataclass(frozen=True)
class EligibleTrial:
    """A study, once the rules of support have been applied."""

    included: Study
    """What its summary describes."""
    analysed: Study
    """Its arms that have outcomes, in content order. Excluded patients stay until it is imputed:
    without them, every missing category would be filled as one of the target's."""
    categories: list[support.Categories]
    comparisons: list[ComparisonSummary]
    """So far, only what is known without a model."""


def apply_eligibility(
    study: Study, encoding: Encoding, target: PreparedTarget, options: TransportOptions
) -> EligibleTrial:
    methods = options.methods_for(target_rows=target.has_rows)
    categories = support.categories_of(study, encoding, target.summary)
    included = support.within_target(study, categories)
    observed, before = _with_outcomes(included), _with_outcomes(study)
    usable = observed >= max(METHODS["unweighted"].least_per_arm, options.min_cell)

    comparisons = []
    for arm in range(1, len(study.arms)) if study.arms[0] == options.control else ():
        rows = rows_of(included, study.arms[arm])
        completers = rows[~np.isnan(included.y[rows])]
        x, treated = included.x[completers], included.arm[completers] > 0
        thin = support.thin_categories(x, treated, categories)
        failures = {}
        for name in ("unweighted", *methods):
            least = max(METHODS[name].least_per_arm, options.min_cell)
            if observed[[0, arm]].min() < least:
                excluded = before[[0, arm]].min() >= least
                whom = "in the target's categories" if excluded else "with an outcome"
                failures[name] = f"an arm has fewer than {least} patients {whom}"
        if "unweighted" in failures:
            failures = dict.fromkeys(failures, failures["unweighted"])
        elif reason := unsupported(thin):
            failures |= {name: reason for name in methods if name != "unweighted"}
        if unknown := np.compress(np.isnan(included.x[rows]).all(axis=0), encoding.names).tolist():
            reason = f"none of its patients in the target's categories has {listing(unknown)}"
            failures = dict.fromkeys(("unweighted", *methods), reason if len(rows) else _NOBODY)
        beyond = target.observed and support.beyond_range(
            [x[treated], x[~treated]], target.observed, encoding, categories
        )
        comparisons.append(
            ComparisonSummary(
                treatment=study.arms[arm],
                n=len(rows),
                failures=failures,
                thin=thin,
                beyond={} if "unweighted" in failures else beyond or {},
            )
        )
    analysed = study.take(usable[study.arm])
    arms = tuple(arm for arm, kept in zip(study.arms, usable, strict=True) if kept)
    analysed = replace(analysed, arms=arms, arm=(np.cumsum(usable) - 1)[analysed.arm])
    return EligibleTrial(included, in_content_order(analysed, encoding), categories, comparisons)


def _with_outcomes(study: Study) -> Ints:
    return np.bincount(study.arm[~np.isnan(study.y)], minlength=len(study.arms))


def unsupported(thin: dict[str, float]) -> str:
    common = [
        f"'{name}' ({share:.0%} of the target)"
        for name, share in thin.items()
        if share > support.COMMON_SHARE
    ]
    fewest = support.FEWEST_IN_CATEGORY
    return f"an arm has under {fewest} patients with {' or '.join(common)}" if common else ""
