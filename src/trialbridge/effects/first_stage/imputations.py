"""What a trial's tasks hand in, combined over imputations by Rubin's rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trialbridge.core import Floats
from trialbridge.effects.first_stage.eligibility import unsupported
from trialbridge.effects.first_stage.fitting import ComparisonFits, TaskFits
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS
from trialbridge.effects.summary import (
    ComparisonSummary,
    JointArms,
    Line,
    MethodSummary,
    MissingOutcomes,
)
from trialbridge.pooling.estimates import ArmEstimates, Curve, between_imputations, by_rubins_rules


def joint_arms(done: list[TaskFits], comparisons: list[ComparisonSummary]) -> dict[str, JointArms]:
    joint = {}
    for name in METHODS:
        imputed: list[Any] = [arms[name] for one in done for arms in one.joint_arms if name in arms]
        treatments = [c.treatment for c in comparisons if name in c.methods]
        if treatments and all(imputed):
            joint[name] = joint_over_imputations(imputed, treatments)
    return joint


def merged(parts: list[ComparisonFits]) -> ComparisonFits:
    fits = ComparisonFits()
    for part in parts:
        for name, summaries in part.methods.items():
            fits.methods.setdefault(name, []).extend(summaries)
            fits.weights.setdefault(name, []).extend(part.weights[name])
        fits.failures = part.failures | fits.failures
        fits.overlap += part.overlap
        fits.moments += part.moments
        fits.lines += part.lines
    return fits


def over_imputations(
    comparison: ComparisonSummary, fits: ComparisonFits, target_imputed: bool
) -> ComparisonSummary:
    """A method that fails under any imputation fails: keeping the rest would select on the data."""
    failures = comparison.failures | fits.failures
    update: dict[str, object] = {"failures": failures}
    if fits.methods:
        update["methods"] = {
            name: _method_over_imputations(fits.methods[name], target_imputed)
            for name in METHODS
            if name in fits.methods and name not in failures
        }
    if fits.overlap:
        update["overlap"] = round(float(np.mean(fits.overlap)), 2)
    if fits.moments:
        update["means"] = np.mean([means for means, _ in fits.moments], axis=0)
    if fits.lines and BEFORE_TRANSPORT not in failures and not unsupported(comparison.thin):
        update["lines"] = [_line_over_imputations(arm) for arm in zip(*fits.lines, strict=True)]
    return comparison.model_copy(update=update)


def _line_over_imputations(lines: Sequence[Line]) -> Line:
    coefficients, covariance = _combined([(line.coefficients, line.covariance) for line in lines])
    return Line(coefficients=coefficients, covariance=covariance)


def _combined(imputed: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    """Estimates and their covariance, from those under each imputation."""
    estimates, covariances = map(np.array, zip(*imputed, strict=True))
    return estimates.mean(axis=0), covariances.mean(axis=0) + between_imputations(estimates)


def _method_over_imputations(parts: list[MethodSummary], target_imputed: bool) -> MethodSummary:
    def combined(estimates: Sequence[ArmEstimates]) -> ArmEstimates:
        by_part = {
            name: by_rubins_rules([getattr(e, name) for e in estimates], keep_each=target_imputed)
            for name in ("effect", "control", "treated")
        }
        return ArmEstimates(**by_part, outcome_sd=float(np.mean([e.outcome_sd for e in estimates])))

    learners = dict.fromkeys(name for part in parts for name in part.ensemble)
    chains = [part.chain for part in parts if part.chain]
    chain = None
    if chains:
        rhat, draws = np.median([[c.rhat, c.effective_draws] for c in chains], axis=0).tolist()
        chain = chains[0].model_copy(update={"rhat": rhat, "effective_draws": draws})

    def by_key(each: list[dict[str, ArmEstimates]]) -> dict[str, ArmEstimates]:
        kept = [key for key in each[0] if all(key in one for one in each)]
        return {key: combined([one[key] for one in each]) for key in kept}

    curves = zip(*(part.curves or () for part in parts), strict=True)
    return MethodSummary(
        **dict(combined(parts)),
        capped=by_key([part.capped for part in parts]),
        scales=by_key([part.scales or {} for part in parts]) or None,
        curves=[Curve.over_imputations(arm) for arm in curves] or None,
        missing=_missing_over_imputations([part.missing for part in parts if part.missing]),
        arm_ess=np.mean([part.arm_ess or [0, 0] for part in parts], axis=0).tolist(),
        weight_bins=parts[0].weight_bins,
        smd=np.mean([part.smd for part in parts], axis=0),
        ess=float(np.mean([part.ess for part in parts])),
        heaviest=round(float(np.mean([part.heaviest for part in parts])), 2),
        ensemble={n: float(np.mean([part.ensemble.get(n, 0) for part in parts])) for n in learners},
        failed_learners={n: why for part in parts for n, why in part.failed_learners.items()},
        chain=chain,
        means_only=any(part.means_only for part in parts) or None,
    )


def _missing_over_imputations(parts: list[MissingOutcomes]) -> MissingOutcomes | None:
    if not parts:
        return None
    names = MissingOutcomes.model_fields
    return MissingOutcomes(**{n: np.mean([getattr(one, n) for one in parts], 0) for n in names})


def joint_over_imputations(imputed: Sequence[JointArms], treatments: list[str]) -> JointArms:
    """For the `treatments` that the method could fit under every imputation."""
    parts = [one.of(treatments) for one in imputed]
    means, covariance = _combined([(part.means, part.covariance) for part in parts])
    return JointArms(treatments=treatments, means=means, covariance=covariance)
