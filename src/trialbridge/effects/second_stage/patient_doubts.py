"""Notes on who is missing from an estimate: trials, patients, outcomes and covariates."""

from collections import defaultdict
from collections.abc import Iterator

from trialbridge.core.errors import count, listing, series
from trialbridge.data.describe import Description
from trialbridge.data.labels import fold
from trialbridge.effects.second_stage.doubts import SERIOUS_SHARE, Note, among, worst_first
from trialbridge.effects.second_stage.meta_analysis import MetaAnalysis
from trialbridge.effects.second_stage.tables import ONLY_A_SUMMARY

SERIOUS_LOSS = 1 / 3
SERIOUS_COVARIATE_SHARE = 0.2


def about_unused(meta: MetaAnalysis) -> Iterator[Note]:
    """It heads the report if they hold many of the patients, or all who had some treatment."""
    if not meta.unused:
        return
    studies, control = meta.descriptions, meta.options.control
    share = sum(studies[name].n for name in meta.unused) / sum(d.n for d in studies.values())
    known = {fold(arm) for arm in (control, *meta.comparisons)}
    arms = dict.fromkeys(arm for name in meta.unused for arm in studies[name].arms)
    lost = [arm for arm in arms if fold(arm) not in known]
    sentence = (
        f"{listing(meta.unused, 60)} had to be left out: without both '{control}' and a "
        "treatment there is nothing to compare."
    )
    if lost:
        sentence += f" So there is no estimate for {listing(lost)}."
    yield share > SERIOUS_SHARE or bool(lost), sentence


def about_left_out(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    """Trials that are left out head the report only if, together, they hold many patients."""
    trials, used = meta.comparisons[treatment], meta.estimates(treatment, meta.primary)
    sizes = {study: c.n + meta.excluded(treatment, study) for study, c in trials.items()}
    everyone = sum(sizes.values())
    in_other_trials = sum(n for study, n in sizes.items() if study not in used)
    excluded = sum(meta.excluded(treatment, study) for study in used)
    if used and excluded and in_other_trials + excluded > SERIOUS_LOSS * everyone:
        rest = f", and {in_other_trials:,} in trials that were left out" if in_other_trials else ""
        yield (
            True,
            f"The estimate rests on {everyone - in_other_trials - excluded:,} of "
            f"{count(everyone, 'patient')}: {excluded:,} were in categories that the target "
            f"lacks{rest}.",
        )

    reasons = defaultdict(list)
    for study, comparison in trials.items():
        by_reason = defaultdict(list)
        for method in meta.methods:
            if method not in comparison.methods:
                by_reason[comparison.failures.get(method, ONLY_A_SUMMARY)].append(method)
        for reason, methods in by_reason.items():
            reasons[reason, tuple(methods)].append(study)
    transported = {name for name in meta.methods if name != "unweighted"}
    for (reason, failed), studies in reasons.items():
        scope = listing(failed)
        if len(failed) > 1 and transported <= set(failed):
            scope = "every method" if "unweighted" in failed else "the transported estimates"
        verb = "is" if len(studies) == 1 else "are each"
        sentence = f"{listing(studies, 60)} {verb} left out of {scope}: {reason}."
        yield meta.primary in failed and in_other_trials > SERIOUS_SHARE * everyone, sentence


def about_missing_outcomes(meta: MetaAnalysis, treatment: str) -> Iterator[Note]:
    """By arm, in the trials of the primary estimate, which count by their weight in it."""
    weights, details = meta.shares(treatment, meta.primary), {}
    worst = {}
    for study in weights:
        counts = meta.descriptions[study]
        arms = meta.arms(treatment, study)[::-1]
        shares = {arm: counts.missing_outcomes.get(arm, 0) / counts.arms[arm] for arm in arms}
        worst[study] = max(shares.values())
        details[study] = ", ".join(f"{share:.1%} with {arm}" for arm, share in shares.items())
    if not any(worst.values()):
        return
    ranked = {s: details[s] for s in sorted(worst, key=lambda s: -worst[s]) if worst[s]}
    options = meta.options
    handling = "The analysis"
    if options.as_published:
        handling = f"They were imputed {count(options.imputations, 'time')}, which"
    yield (
        sum(weights[study] * share for study, share in worst.items()) > SERIOUS_SHARE,
        f"Outcomes are missing in {among(ranked)}. {handling} assumes that, given the arm and the "
        "covariates, they are missing at random.",
    )


def about_missing_covariates(meta: MetaAnalysis) -> Iterator[Note]:
    def least_complete(of: Description) -> float:
        return max(sum(c.missing.values()) for c in of.covariates) / max(of.n, 1)

    weights = [meta.shares(treatment, meta.primary) for treatment in meta.comparisons]
    target = meta.target.description
    shares = {s: least_complete(meta.descriptions[s]) for own in weights for s in own}
    typical = [sum(weight * shares[study] for study, weight in own.items()) for own in weights]
    if meta.methods != ["unweighted"]:
        shares[target.name] = least_complete(target)
        typical.append(shares[target.name])
    if gaps := {name: share for name, share in shares.items() if share}:
        yield (
            max(typical) > SERIOUS_COVARIATE_SHARE and meta.primary != "unweighted",
            f"The least complete covariate is missing in {worst_first(gaps, '.1%')}. Values were "
            f"imputed {count(meta.options.imputations, 'time')}, which assumes that they are "
            "missing at random.",
        )


def about_earlier_summaries(meta: MetaAnalysis) -> Iterator[Note]:
    studies = meta.earlier
    if not studies or meta.options.as_published:
        return
    flaws = ["let no product of covariates modify TMLE's effect"]
    if any(any(meta.descriptions[study].missing_outcomes.values()) for study in studies):
        flaws.append("imputed missing outcomes from a straight line")
    if meta.pooling.scale.is_ratio:
        flaws.append("added half an event to any trial with an arm that had none")
    yield (
        True,
        f"{listing(studies, 6)} came from release 0.1.0, which {series(flaws)}. That can bias "
        "the estimate, so summarize again at the sites.",
    )
