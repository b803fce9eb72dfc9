"""The result of `transport`."""

from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd

from trialbridge.core.text import bullets, printable, wrapped
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.wording import answer, interval


@dataclass(frozen=True, repr=False, eq=False)
class TransportResult:
    """Every frame but `weights` is aggregate. An effect is treatment minus, or over, control."""

    pooled: pd.DataFrame
    per_trial: pd.DataFrame
    arms: pd.DataFrame
    balance: pd.DataFrame
    common_effect: pd.DataFrame
    hartung_knapp: pd.DataFrame
    before_transport: pd.DataFrame
    """The unweighted estimate from each method's trials, and how many patients it `excluded`."""
    heterogeneity: pd.DataFrame
    """Like `pooled`, and always with the unweighted estimate, to compare before and after."""
    left_out: pd.DataFrame
    ensembles: pd.DataFrame
    convergence: pd.DataFrame
    traces: pd.DataFrame
    leave_one_out: pd.DataFrame
    capped_weights: pd.DataFrame
    tipping_point: pd.DataFrame
    modifiers: pd.DataFrame
    transport_check: pd.DataFrame
    baseline: pd.DataFrame
    missingness: pd.DataFrame
    flow: pd.DataFrame
    harmonised: pd.DataFrame
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    """The notes that bear on the headline answer. They come first in `notes`."""
    primary: str
    options: TransportOptions
    target_kind: str
    """`rows`, `survey` or `baseline table`."""
    earlier_summaries: tuple[str, ...] = ()
    """The studies that release 0.1.0 summarised."""
    weights: pd.DataFrame | None = None
    """By patient, with mean 1 in each trial: in memory only. None if pooled from summaries."""
    inputs: dict[str, str] = field(default_factory=dict)
    """Each input file's SHA-256."""
    plan: dict[str, Any] | None = None
    revealing: tuple[str, ...] = ()
    """The variables that a few patients dominate, in words. `save` refuses if there are any."""

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The aggregate frames, by name."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "weights"}
        return {name: value for name, value in values.items() if isinstance(value, pd.DataFrame)}

    @property
    def transported(self) -> bool:
        """Whether the answer is about the target, and not the trials' own patients."""
        return self.primary != "unweighted"

    @property
    def answers(self) -> list[str]:
        """The primary method's result in words, for each treatment."""
        before = {(row.treatment, row.method): row for row in self.before_transport.itertuples()}
        return [
            answer(row, before.get((row.treatment, row.method)), self.options)
            for row in self.pooled.itertuples()
            if row.method == self.primary
        ]

    def __repr__(self) -> str:
        lines = [wrapped(text) for text in self.answers]
        for treatment, rows in self.pooled.groupby("treatment", sort=False):
            lines += ["", printable(f"{treatment} against {self.options.control}")]
            lines += [
                f"  {row.method:<13}{interval(row):<32} trials: {row.trials}"
                for row in rows.itertuples()
            ]
        lines += ["", "Notes", bullets(self.notes)] if self.notes else []
        return "\n".join(lines)
