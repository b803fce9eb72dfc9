"""Whether studies agree in their codes and units: from rows when loading, or from descriptions."""

from collections.abc import Mapping, Sequence
from itertools import combinations, permutations

import numpy as np

from trialbridge.core import InputError, Note, listing, note
from trialbridge.data.check.exposure import check_exposures
from trialbridge.data.check.horizon import check_counts
from trialbridge.data.description.follow_up import ByArm, printed_counts
from trialbridge.data.description.records import Description, Distribution
from trialbridge.data.findings import Findings
from trialbridge.data.labels import fold, label
from trialbridge.data.options import Options
from trialbridge.data.studies import Change, Covariate, Encoding, PublishedStudy

FEWEST_TO_COMPARE = 10


def check_coding(covariate: Covariate, codes: Mapping[str, set[str]]) -> None:
    """Stop at an undeclared covariate whose codes differ between studies, as M/F and 1/2 do."""
    if covariate.levels is None:
        clash = [
            next((who for who in codes if codes[who] == pair), "")
            for pair in ({"0", "1"}, {"1", "2"})
        ]
    else:
        widest = max(codes, key=lambda who: len(codes[who]), default="")
        linked = set(codes.get(widest, ()))
        while reached := [c for c in codes.values() if c & linked and c - linked]:
            linked.update(*reached)
        # A covariate with one value in each study, such as its country, is no clash.
        apart = [who for who in codes if not codes[who] & linked and len(linked) > 1]
        clash = [widest, apart[0] if apart else ""]
    if all(clash):
        one, other = (f"{listing(sorted(codes[who]), 6)} in {who}" for who in clash)
        raise InputError(
            f"'{covariate.name}' is coded {one}, but {other}. Recode one to match the other or, if "
            f"they are all different categories, declare variables.{covariate.name}.levels."
        )


def units_note(name: str, moments: Mapping[str, tuple[float, float]]) -> list[Note]:
    """Pounds among kilograms, from each source's mean and SD: far apart, and in proportion."""
    if len(moments) < 2:
        return []
    means, sds = np.abs(list(moments.values())).T
    typical = np.argsort(means, kind="stable")[(len(means) - 1) // 2]
    mean, sd = means[typical], sds[typical]
    far = np.abs(means - mean) > 1.5 * np.sqrt((sds**2 + sd**2) / 2)
    # Units scale the mean and the SD alike; another kind of patient seldom does.
    spread = np.log(sds / sd)
    shift = np.log(np.maximum(means, 1e-9 * sds) / max(mean, 1e-9 * sd))
    shifted = far & (np.abs(shift) > np.log(1.7)) & (np.abs(spread - shift) < np.log(1.7))
    scaled = (np.abs(spread) > np.log(4)) & (np.abs(spread - shift) < np.log(2))
    scaled |= np.abs(spread) > np.log(50)
    described = [[who, *pair] for who, pair in moments.items()]
    odd = [described[i] for i in np.flatnonzero(shifted | scaled)[:3]]
    return [note("other_units", column=name, odd=odd, typical=described[typical])] if odd else []


def compare_sites(
    descriptions: Sequence[Description],
    encoding: Encoding,
    options: Options,
    published: Sequence[PublishedStudy] = (),
) -> list[Note]:
    """The checks that no site could make alone. Stops as loading would, or returns the notes."""
    findings = Findings()
    sources = {f"study '{d.name}'" if d.arms else "the target": d for d in descriptions}
    for covariate in encoding.covariates:
        name = covariate.name
        seen = {
            who: own
            for who, source in sources.items()
            for own in source.covariates
            if own.name == name and own.mean is not None
        }
        if all(own.values for own in seen.values()):
            with findings.gathering():
                codes = {who: set(map(label, own.values or ())) for who, own in seen.items()}
                check_coding(covariate, codes)
        findings.notes += units_note(name, _moments(seen))
    outcomes = {who: source.outcome for who, source in sources.items() if source.outcome}
    if options.outcome_type.has_units:
        findings.notes += units_note(options.outcome, _moments(outcomes))
    check_exposures([d for d in descriptions if d.arms], published, options, findings)

    others = {
        fold(d.non_event): f"'{d.non_event}' in {w}" for w, d in sources.items() if d.non_event
    }
    if len(others) > 1:
        findings.problems.append(
            f"Beside the event, the outcome is {', but '.join(others.values())}, so the event may "
            "mean different things. Recode it into the same two values at every site."
        )
    prints = {d.name: _fingerprint(d) for d in descriptions if d.arms and d.n >= FEWEST_TO_COMPARE}
    findings.problems += [
        f"Studies '{one}' and '{other}' hold the same patients. List them once."
        for one, other in combinations(prints, 2)
        if prints[one] and prints[one] == prints[other]
    ]
    studies = [d for d in descriptions if d.name in prints]
    findings.problems += [
        f"Studies '{one.name}' and '{other.name}' hold nearly the same patients. List them once."
        for one, other in permutations(studies, 2)
        if one.n == other.n + 1 and _one_row_more(one, other)
    ]
    followed: dict[str, tuple[ByArm, Sequence[Change]]] = {
        d.name: (d.follow_up, d.changes) for d in descriptions if d.follow_up
    }
    followed |= {s.name: (arms, s.changes) for s in published if (arms := printed_counts(s))}
    check_counts(followed, options, findings)
    findings.stop_if_any()
    return findings.notes


def _one_row_more(larger: Description, smaller: Description) -> bool:
    """One more value v raises a sum of squares about the mean m by exactly (v - m)² n / (n + 1)."""
    theirs = {one.name: one for one in [*smaller.covariates, smaller.outcome] if one}
    ours = {one.name: one for one in [*larger.covariates, larger.outcome] if one}
    moments, their_moments = _moments(ours), _moments(theirs)
    agree = []
    for name in moments.keys() & their_moments.keys():
        (mean, sd), (their_mean, their_sd) = moments[name], their_moments[name]
        more, n = ours[name].observed, theirs[name].observed
        rise = (more - 1) * sd**2 - (n - 1) * their_sd**2
        expected = more * n * (mean - their_mean) ** 2
        agree.append(more - n in (0, 1) and abs(rise - expected) < 1e-6 * sd**2)
    return bool(agree) and all(agree)


def _moments(distributions: Mapping[str, Distribution]) -> dict[str, tuple[float, float]]:
    return {
        who: (one.mean, one.sd)
        for who, one in distributions.items()
        if one.mean is not None and one.sd and not one.values and one.observed >= FEWEST_TO_COMPARE
    }


def _fingerprint(study: Description) -> list[str]:
    """Empty without a continuous variable, since counts alone can agree by chance."""
    variables = {one.name: one for one in [*study.covariates, study.outcome] if one}
    return sorted(
        f"{name} {variables[name].observed} {mean:.10g} {sd:.10g}"
        for name, (mean, sd) in _moments(variables).items()
    )
