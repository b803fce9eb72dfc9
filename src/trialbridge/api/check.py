"""`check`: the data's problems and overlap, blind to any treatment effect."""

from dataclasses import dataclass

import pandas as pd

from trialbridge.api.plan import PathLike, read_plan
from trialbridge.core import bullets, count, exact, figure, listing, percent, printable, series
from trialbridge.data.description.follow_up import ArmFollowUp, follow_up_frames

EXPORT = {
    "refuse": "Across sites only: what summarize would refuse",
    "change": "Across sites only: what summarize would merge or leave out",
}


@dataclass(frozen=True, repr=False, eq=False)
class Checked:
    tables: dict[str, pd.DataFrame]
    """`flow`, `harmonised`, `baseline`, `missingness`, `published`, `clusters` and `overlap`; and
    `follow_up`, `at_risk`, `event_rates` and `levels`, with each study's arms together.
    `export` has what `summarize` would `refuse` or `change`."""
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        missing = self.tables["missingness"]
        shown = {
            "People at each step": self.tables["flow"],
            "Harmonised": self.tables["harmonised"],
            "Published arms, as they were read": self.tables["published"],
            "Missing values": missing[missing.missing > 0],
            "Follow-up to the horizon, all arms together": self.tables["follow_up"],
            "Events and exposure, all arms together": self.tables["event_rates"],
            "Patients at each level, all arms together": self.tables["levels"],
            "Clusters": self.tables["clusters"],
            "Overlap": self.tables["overlap"],
        }
        parts = [f"The data can be analysed.\n{bullets(self._summary())}"]
        parts += [f"Notes\n{bullets(self.notes)}"] if self.notes else []
        export = self.tables["export"]
        parts += [
            f"{title}\n{bullets(lines)}"
            for action, title in EXPORT.items()
            if (lines := export.detail[export.action == action].tolist())
        ]
        parts += [
            f"{title}\n{printable(frame.to_string(index=False, na_rep='', float_format='%.2f'))}"
            for title, frame in shown.items()
            if len(frame)
        ]
        return "\n\n".join(parts)

    def _summary(self) -> list[str]:
        """A few lines, however many studies there are."""
        missing, flow = self.tables["missingness"], self.tables["flow"]
        arms = missing[missing.arm.notna()].drop_duplicates(["study", "arm"], keep="last")
        sizes = arms.groupby("study").n.sum()
        by_arm = arms.groupby("arm", sort=False).n.sum()
        spread = f", of {sizes.min():,} to {sizes.max():,} each" if sizes.nunique() > 1 else ""
        own = [
            f"{count(sizes.sum(), 'patient')} in {count(len(sizes), 'study', 'studies')}{spread}.",
            f"Arms: {series((f'{arm} ({n:,})' for arm, n in by_arm.items()), 6)}.",
        ]
        lines = own if len(sizes) else []
        if len(printed := self.tables["published"]):
            lines.append(
                f"In print: {count(printed.n.sum(), 'patient')} in "
                f"{count(printed.study.nunique(), 'study', 'studies')}, with the arms "
                f"{series(printed.arm.unique(), 6)}."
            )
        steps = flow[flow.arm.isna() & flow.study.isin(sizes.index)].groupby("study").n
        if lost := int((steps.first() - steps.last()).sum()):
            lines.append(f"Left out on the way: {count(lost, 'row')}.")
        if len(target := missing[missing.arm.isna()]):
            lines.append(f"The target has {count(target.n.iloc[0], 'person', 'people')}.")
        totals = missing[missing.arm.notna()].groupby("variable")[["missing", "n"]].sum()
        shares = (totals.missing / totals.n).sort_values(ascending=False, kind="stable")
        gaps = [f"{name} {percent(share)}" for name, share in shares.items() if share]
        if len(sizes):
            lines.append(f"Missing in the studies: {series(gaps, 4) or 'nothing'}.")
        lines += _events(self.tables["follow_up"], self.tables["at_risk"])
        lines += _worst_overlap(self.tables["overlap"])
        return [
            *lines,
            f"{count(len(self.notes), 'note')}, and the tables, follow."
            if self.notes
            else "No notes.",
        ]


def _events(studies: pd.DataFrame, at_risk: pd.DataFrame) -> list[str]:
    if studies.empty:
        return []
    horizon = at_risk.time.max()
    early = studies.study[studies.followed_to < horizon]
    line = (
        f"By the horizon, {exact(horizon)}: {count(studies.events.sum(), 'event')} in "
        f"{count(studies.patients.sum(), 'patient')}, with "
        f"{at_risk.at_risk[at_risk.time == horizon].sum():,} still at risk."
    )
    return [f"{line} Follow-up ends before it in {listing(early, 4)}." if len(early) else line]


def _over_arms(at_risk: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Events by arm would show the effect."""
    totals = at_risk.groupby(["study", "time"], sort=False)[["at_risk", "events"]].sum()
    studies = {
        str(study): {"": ArmFollowUp(at_risk=own.at_risk.tolist(), events=own.events.tolist()[1:])}
        for study, own in totals.groupby("study", sort=False)
    }
    frames = follow_up_frames(studies, at_risk.time.unique())
    return {name: frame.drop(columns="arm") for name, frame in frames.items()}


def _tallies_over_arms(rates: pd.DataFrame, levels: pd.DataFrame) -> dict[str, pd.DataFrame]:
    rates = rates.groupby("study", sort=False)[["patients", "events", "exposure"]].sum()
    levels = levels.groupby(["study", "level"], sort=False)[["patients"]].sum()
    everyone = levels.groupby("study").patients.transform("sum")
    return {
        "event_rates": rates.assign(rate=rates.events / rates.exposure).reset_index(),
        "levels": levels.assign(share=levels.patients / everyone).reset_index(),
    }


def _worst_overlap(overlap: pd.DataFrame) -> list[str]:
    if "ess" in overlap and overlap.ess.notna().any():
        row = overlap.loc[(overlap.ess / overlap.n).idxmin()]
        return [
            f"Least overlap with the target: '{row.study}', whose {row.n:,} patients count as "
            f"{figure(row.ess, 0)} once weighted."
        ]
    if "smd" in overlap and len(overlap):
        row = overlap.loc[overlap.smd.abs().idxmax()]
        return [
            f"Least like the others: '{row.study}', by {figure(abs(row.smd), 1)} SD in {row.term}."
        ]
    return []


def check(plan: PathLike) -> Checked:
    """Read and check a plan's data. An `InputError` has a line for every problem found."""
    read = read_plan(plan)
    tables, notes = read.job.check(read.data, read.target, read.options)
    tables |= _tallies_over_arms(tables["event_rates"], tables["levels"])
    return Checked(tables | _over_arms(tables["at_risk"]), tuple(map(str, notes)))
