"""From a trial's tasks, one for each imputation or method, to one summary of each comparison."""

from collections.abc import Sequence

import numpy as np

from trialbridge.effects.estimates import ArmEstimates, by_rubins_rules
from trialbridge.effects.first_stage.eligibility import unsupported
from trialbridge.effects.first_stage.task import ComparisonFits
from trialbridge.effects.methods import METHODS
from trialbridge.effects.summary import ComparisonSummary, Line, MethodSummary
from trialbridge.pooling.rubin import between_imputations


def merged(parts: list[ComparisonFits]) -> ComparisonFits:
    found = ComparisonFits()
    for part in parts:
        for name, summaries in part.methods.items():
            found.methods.setdefault(name, []).extend(summaries)
            found.weights.setdefault(name, []).extend(part.weights[name])
        found.failures = part.failures | found.failures
        found.overlap += part.overlap
        found.moments += part.moments
        found.lines += part.lines
    return found


def over_imputations(
    comparison: ComparisonSummary, found: ComparisonFits, target_imputed: bool
) -> ComparisonSummary:
    """A method that fails under any imputation fails: keeping the rest would select on the data."""
    failures = comparison.failures | found.failures
    update: dict[str, object] = {"failures": failures}
    if found.methods:
        update["methods"] = {
            name: _method_over_imputations(found.methods[name], target_imputed)
            for name in METHODS
            if name in found.methods and name not in failures
        }
    if found.overlap:
        update["overlap"] = round(float(np.mean(found.overlap)), 2)
    if found.moments:
        update["means"] = np.mean([means for means, _ in found.moments], axis=0)
    if found.lines and "unweighted" not in failures and not unsupported(comparison.thin):
        update["lines"] = [_line_over_imputations(arm) for arm in zip(*found.lines, strict=True)]
    return comparison.model_copy(update=update)


def _line_over_imputations(lines: Sequence[Line]) -> Line:
    coefficients = np.array([line.coefficients for line in lines])
    within = np.mean([line.covariance for line in lines], axis=0)
    covariance = within + between_imputations(coefficients)
    return Line(coefficients=coefficients.mean(axis=0), covariance=covariance)


def _method_over_imputations(parts: list[MethodSummary], target_imputed: bool) -> MethodSummary:
    def combined(estimates: Sequence[ArmEstimates]) -> ArmEstimates:
        quantities = {
            name: by_rubins_rules([getattr(e, name) for e in estimates], keep_each=target_imputed)
            for name in ("effect", "control", "treated")
        }
        return ArmEstimates(
            **quantities, outcome_sd=float(np.mean([e.outcome_sd for e in estimates]))
        )

    learners = dict.fromkeys(name for part in parts for name in part.ensemble)
    chains = [part.chain for part in parts if part.chain]
    chain = None
    if chains:
        rhat, draws = np.median([[c.rhat, c.effective_draws] for c in chains], axis=0).tolist()
        chain = chains[0].model_copy(update={"rhat": rhat, "effective_draws": draws})
    return MethodSummary(
        **dict(combined(parts)),
        capped={cap: combined([part.capped[cap] for part in parts]) for cap in parts[0].capped},
        smd=np.mean([part.smd for part in parts], axis=0),
        ess=float(np.mean([part.ess for part in parts])),
        heaviest=round(float(np.mean([part.heaviest for part in parts])), 2),
        ensemble={n: float(np.mean([part.ensemble.get(n, 0) for part in parts])) for n in learners},
        failed_learners={n: why for part in parts for n, why in part.failed_learners.items()},
        chain=chain,
    )
