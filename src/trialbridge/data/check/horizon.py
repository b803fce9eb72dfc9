"""Whether the studies' follow-up suits the horizon, and which horizon would suit it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from trialbridge.core import Floats, InputError, count, exact
from trialbridge.data.check.times import Leavers, check_times
from trialbridge.data.description.follow_up import ArmFollowUp, ByArm, counted
from trialbridge.data.findings import Findings
from trialbridge.data.options import Options
from trialbridge.data.studies import Change, PublishedStudy, Study

if TYPE_CHECKING:
    from trialbridge.data.published.curves import Curves


def check_rows(
    studies: Sequence[Study],
    published: Sequence[PublishedStudy],
    curves: "Sequence[Curves | None]",
    options: Options,
    elsewhere: bool,
    findings: Findings,
) -> None:
    """With studies `elsewhere`, those that are here may end early."""
    times: dict[str, list[Floats]] = {}
    leavers = []
    for study in studies:
        assert study.exposure is not None and study.status is not None
        known = ~np.isnan(study.y)
        times[study.name] = [
            study.exposure[known & (study.arm == a)] for a in range(len(study.arms))
        ]
        leavers.append(Leavers.of_rows(study.name, study.changes, study.exposure, study.status))
    for table in filter(None, curves):
        for name, arms in table.by_study.items():
            times[name] = [arm.time for arm in arms]
            rows = np.hstack([(arm.time, arm.status) for arm in arms])
            leavers.append(Leavers.of_rows(name, table.part.changes, rows[0], rows[1]))
    check_times(leavers, options, findings)
    findings.stop_if_any()  # Times in mixed units support no horizon.
    if options.horizon is None:
        cause = f"A time to an event needs horizon, the last '{options.time}' of interest."
    else:
        every: list[Study | PublishedStudy] = [*studies, *published]
        counts = [] if elsewhere else [counted(one, options.outcome_type) for one in every]
        cause = _unsuited([arms for arms in counts if arms], options.horizon)
    if cause:
        limits = {name: _supported(arms, options.min_cell) for name, arms in times.items()}
        raise InputError(f"{cause} {_advice(limits, options.min_cell)}")


def check_counts(
    studies: Mapping[str, tuple[ByArm, Sequence[Change]]], options: Options, findings: Findings
) -> None:
    """The same checks, as far as sites' counts allow."""
    if (grid := options.outcome_type.grid) is None:
        return
    before = len(findings.problems)
    leavers = [
        Leavers.of_counts(name, changes, ArmFollowUp.total(arms.values()), grid)
        for name, (arms, changes) in studies.items()
    ]
    check_times(leavers, options, findings)
    cause = _unsuited([arms for arms, _ in studies.values()], grid[-1])
    if cause and len(findings.problems) == before:
        enough = {
            name: np.min([arm.at_risk for arm in arms.values()], axis=0) >= options.min_cell
            for name, (arms, _) in studies.items()
        }
        limits = {
            name: _round_below(1.001 * grid[at].max(initial=0)) for name, at in enough.items()
        }
        # Counts end at the horizon, so they cannot say how much longer it could be.
        advice = (
            "" if any(at.all() for at in enough.values()) else _advice(limits, options.min_cell)
        )
        findings.problems.append(f"{cause} {advice}".strip() + " Every site must summarize again.")


def _unsuited(studies: Sequence[ByArm], horizon: float) -> str:
    """Why not; empty if it suits."""
    if studies and not any(map(_reaches, studies)):
        return (
            f"No study follows its arms to the horizon, {exact(horizon)}. Shorten it, or check "
            "its unit."
        )
    if studies and not any(any(arm.events) for arms in studies for arm in arms.values()):
        return (
            f"Nobody has the event by the horizon, {exact(horizon)}. Lengthen it, or check its "
            "unit."
        )
    return ""


def _reaches(arms: ByArm) -> bool:
    """Whether two arms' curves are known at the horizon. One that has fallen to zero is."""

    def known(arm: ArmFollowUp) -> bool:
        last = arm.followed_to
        return last == len(arm.events) or arm.events[last] >= arm.at_risk[last]

    # Otherwise the first few intervals would hold everything.
    spread = any(3 * arm.followed_to >= len(arm.events) for arm in arms.values())
    return spread and sum(map(known, arms.values())) >= min(2, len(arms))


def _supported(arms: Sequence[Floats], fewest: int) -> float:
    """A round time at which each arm that has `fewest` patients still has them at risk."""
    ends = [np.partition(times, -fewest)[-fewest] for times in arms if len(times) >= fewest]
    return _round_below(min(ends, default=0))


def _round_below(time: float) -> float:
    """To two digits, and below it, as it may be one patient's."""
    if not time > 0:
        return 0.0
    step = 10.0 ** (np.ceil(np.log10(time) - 1e-9) - 2)
    return float((np.ceil(time / step - 1e-6) - 1) * step)


def _advice(limits: Mapping[str, float], fewest: int) -> str:
    if not (limits := {name: time for name, time in limits.items() if time}):
        return "Give it in the units of the times."
    longest, shortest = max(limits.values()), min(limits.values())
    advice = (
        f"The longest that the studies support, with {count(fewest, 'patient')} at risk in each "
        f"arm, is horizon = {exact(longest)}"
    )
    if shortest == longest:
        return f"{advice}."
    best = max(limits, key=limits.__getitem__)
    return f"{advice}, in '{best}'; all of them reach {exact(shortest)}."
