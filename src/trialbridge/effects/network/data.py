"""The studies that enter the network."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from trialbridge.data.labels import fold
from trialbridge.data.studies import PublishedStudy
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.summary import StudyMoments, TrialSummary
from trialbridge.network.studies import connected


@dataclass(frozen=True)
class NetworkData:
    """The studies that comparisons link to the control: first those with rows."""

    summaries: list[TrialSummary]
    moments: list[StudyMoments]
    published: list[PublishedStudy]
    arms: list[list[str]]
    """Each study's treatments, as the whole network spells them."""

    @cached_property
    def studies(self) -> list[str]:
        return [*(one.study for one in self.summaries), *(one.name for one in self.published)]

    @cached_property
    def treatments(self) -> list[str]:
        """By name, so that the choice of control cannot change a sum."""
        return sorted({name for own in self.arms for name in own}, key=fold)


def linked_studies(
    summaries: Sequence[TrialSummary],
    published: Sequence[PublishedStudy],
    spelling: Mapping[str, str],
    options: TransportOptions,
) -> NetworkData:
    """A treatment of under `min_cell` patients is left out: its effect would be their outcomes."""

    def spelt(name: str) -> str:
        return spelling.get(fold(name), name)

    with_rows = [(summary, summary.moments) for summary in summaries if summary.moments]
    sizes: Counter[str] = Counter()
    for arm in (arm for _, own in with_rows if len(own.arms) > 1 for arm in own.arms):
        sizes[spelt(arm.treatment)] += arm.n
    shown = {name for name, n in sizes.items() if n >= options.min_cell}
    tables = [[spelt(arm) for arm in study.arms] for study in published]
    shown |= {name for own in tables for name in own}
    rows = [[spelt(arm.treatment) for arm in own.arms] for _, own in with_rows]
    rows = [[name for name in own if name in shown] for own in rows]
    linked = connected([*rows, *tables], options.control)

    data = NetworkData([], [], [], [])
    for (summary, own), names in zip(with_rows, rows, strict=True):
        if len(names) > 1 and names[0] in linked:
            arms = [arm for arm in own.arms if spelt(arm.treatment) in names]
            data.summaries.append(summary)
            data.moments.append(own.model_copy(update={"arms": arms}))
            data.arms.append(names)
    for study, names in zip(published, tables, strict=True):
        if len(names) > 1 and names[0] in linked:
            data.published.append(study)
            data.arms.append(names)
    return data
