"""Each arm of a study, carried to each arm of the published target study, for want of a link."""

from collections.abc import Iterator

import numpy as np

from trialbridge.core import FitError, Floats, listing
from trialbridge.core.arrays import effective_size
from trialbridge.data.impute.chained_equations import impute_study
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, Study
from trialbridge.effects.comparison import Matching, TargetView, compare
from trialbridge.effects.features import feature_owners, features
from trialbridge.effects.first_stage.eligibility import (
    EligibleTrial,
    inside,
    thin_categories,
    unsupported,
)
from trialbridge.effects.first_stage.fitting import feature_steps
from trialbridge.effects.first_stage.method_summary import GIVES_AWAY
from trialbridge.effects.methods import METHODS, WEIGHTS, Method
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import SingleArm
from trialbridge.effects.target import PrintedArm, TargetSummary
from trialbridge.pooling.estimates import Estimate, by_rubins_rules


def single_arms(
    trial: EligibleTrial, encoding: Encoding, target: TargetSummary, options: TransportOptions
) -> list[SingleArm] | None:
    """Only on request. A site cannot see the other studies, so the centre judges what is linked."""
    shared = {fold(arm) for arm in trial.included.arms} & {fold(arm) for arm in target.arms or ()}
    if not options.unanchored or target.arms is None or shared:
        return None
    return list(_carried(trial, encoding, target, options))


def _carried(
    trial: EligibleTrial, encoding: Encoding, target: TargetSummary, options: TransportOptions
) -> Iterator[SingleArm]:
    study = trial.analysed
    if not study.arms:
        return
    copies = [
        impute_study(
            study, encoding, options.seed, imputation, outcomes=False, kind=options.outcome_type
        )
        for imputation in range(options.imputations if np.isnan(study.x).any() else 1)
    ]
    methods = [m for m in options.methods_for(target_rows=False) if METHODS[m].single_arm]
    for position, treatment in enumerate(study.arms):
        arms = [
            one.take((one.arm == position) & ~np.isnan(one.y) & inside(one.x, trial.categories))
            for one in copies
        ]
        for comparator, printed in (target.arms or {}).items():
            view = _view(printed, target)
            for name in methods:
                entry = SingleArm(
                    treatment=treatment, comparator=comparator, method=name, n=len(arms[0].y)
                )
                try:
                    fits = [_fit(METHODS[name], a, trial, encoding, view, options) for a in arms]
                except FitError as error:
                    yield entry.model_copy(update={"failure": str(error)})
                    continue
                mean = by_rubins_rules([mean for mean, _ in fits], keep_each=False)
                means_only = any(alone for _, alone in fits)
                yield entry.model_copy(update={"mean": mean, "means_only": means_only})


def _view(arm: PrintedArm, target: TargetSummary) -> TargetView:
    """Every covariate is matched: without a control, prognostic ones bias the answer too."""

    def by_feature(values: dict[str, float], otherwise: Floats) -> Floats:
        return np.array(
            [values.get(*pair) for pair in zip(target.features, otherwise, strict=True)]
        )

    every = np.ones(len(target.features), bool)
    medians = by_feature(arm.medians, np.full(len(every), np.nan))
    estimated = np.isin(target.features, arm.estimated) & np.isfinite(medians)
    means, sds = by_feature(arm.means, target.means[0]), by_feature(arm.sds, target.sds)
    return TargetView(means, sds, matching=Matching(every, medians, estimated))


def _fit(
    method: Method,
    arm: Study,
    trial: EligibleTrial,
    encoding: Encoding,
    view: TargetView,
    options: TransportOptions,
) -> tuple[Estimate, bool]:
    """The arm's mean under one imputation, and whether only means could be matched."""
    assert method.single_arm
    _check_support(arm, trial, encoding, max(method.least_per_arm, options.min_cell))
    outcome, y = options.outcome_type, arm.y
    if not outcome.can_pool(np.ptp(y)):
        raise FitError("the outcome does not vary within its arms")
    x, steps = features(arm.x, encoding), feature_steps(encoding, trial.categories)
    comparison = compare(x, np.ones(len(y), bool), view, feature_owners(encoding), steps, ())
    weights = WEIGHTS[method.weights](comparison, options.setup)
    shares = weights.values / weights.values.sum()
    if shares.max() >= GIVES_AWAY:
        raise FitError("one patient holds nearly all of an arm's weight")
    centre, unit = outcome.units(float(y.mean()), float(y.std()))
    mean, influence = method.single_arm(comparison.x, (y - centre) / unit, shares, outcome.family)
    estimate = Estimate(
        estimate=centre + unit * mean,
        variance=float(unit**2 * influence @ influence),
        df=effective_size(shares**2),
        inverse_size=1 / effective_size(shares),
    )
    return estimate, weights.means_only


def _check_support(arm: Study, trial: EligibleTrial, encoding: Encoding, least: int) -> None:
    if len(arm.y) < least:
        raise FitError(f"an arm has fewer than {least} patients with an outcome")
    if unknown := np.compress(np.isnan(arm.x).any(axis=0), encoding.names).tolist():
        raise FitError(f"none of its patients has {listing(unknown)}")
    if reason := unsupported(thin_categories([arm.x], trial.categories)):
        raise FitError(reason)
