"""Whether predictions help to choose a treatment: benefit by quarter, and decision curves."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from trialbridge.core import Bools, Floats
from trialbridge.prediction.options import DevelopOptions
from trialbridge.prediction.validation.measures import summed
from trialbridge.prediction.validation.records import ArmScore, Group, Grouping, ModelScore

QUARTER_COLUMNS = [
    *("treatment", "versus", "by", "quarter", "last_quarter", "n", "risk"),
    *("predicted", "observed", "se", "ci_low", "ci_high"),
]
CURVE_COLUMNS = [
    *("treatment", "by", "better", "threshold", "treated", "net_benefit"),
    *("ci_low", "ci_high", "treat_all", "n"),
]
Row = tuple[Any, ...]


def _comparisons(scores: Sequence[ModelScore]) -> dict[tuple[str, str, str], list[Grouping]]:
    found: dict[tuple[str, str, str], list[Grouping]] = defaultdict(list)
    for study in scores:
        for arm in study.arms:
            for one in arm.groupings:
                found[arm.treatment, study.arms[0].treatment, one.by].append(one)
    return found


def quarters(scores: Sequence[ModelScore], options: DevelopOptions) -> Iterator[Row]:
    """One study's groups as they are. Over several, each quarter is a mean by patients, to which
    a merged group gives an equal part for each of its quarters."""
    for (treatment, versus, by), studies in _comparisons(scores).items():
        groups = [g for study in studies if len(study.groups) > 1 for g in study.groups]
        if by == "decision" or not groups:
            continue
        spans = [(g.start // 3 + 1, g.end // 3) for g in groups]
        cuts = sorted({last for _, last in spans})
        for first, last in zip([1, *(cut + 1 for cut in cuts)], cuts, strict=False):
            parts = [
                (group, group.n * (last - first + 1) / (end - start + 1))
                for group, (start, end) in zip(groups, spans, strict=True)
                if start <= first <= end
            ]
            if parts:
                yield treatment, versus, by, first, last, *_quarter(parts, options)


def _quarter(parts: Sequence[tuple[Group, float]], options: DevelopOptions) -> Row:
    n = sum(size for _, size in parts)
    risk, predicted, observed = (
        sum(getattr(group, name) * size for group, size in parts) / n
        for name in ("risk", "predicted", "observed")
    )
    se, df = summed(((group.se * size / n) ** 2, group.df) for group, size in parts)
    half = se * float(stdtrit(df, (1 + options.level) / 2)) if se else np.nan
    bound = np.ptp(options.outcome_type.limits)
    low, high = np.clip([observed - half, observed + half], -bound, bound).tolist()
    return round(n), risk, predicted, observed, se, low, high


def _thresholds(top: float) -> Floats:
    """From zero, in 10 to 25 round steps."""
    power = 10.0 ** np.floor(np.log10(top / 25))
    step = next(m * power for m in (1, 2, 5, 10) if top / (m * power) <= 25 + 1e-9)
    return np.arange(np.ceil(top / step - 1e-9) + 1) * step


def benefit_curves(scores: Sequence[ModelScore], options: DevelopOptions) -> Iterator[Row]:
    """Treating those whose predicted benefit passes a threshold (Vickers et al., Trials 2007;8:14).

    Against treating nobody, the net benefit is the share treated times their observed benefit
    less the threshold. Without `better`, both directions are given.
    """
    for (treatment, versus, by), studies in _comparisons(scores).items():
        if by != "decision" or versus != options.control:
            continue
        sizes = [sum(group.n for group in study.groups) for study in studies]
        share, predicted, observed, se, df, study = np.array(
            [
                (g.share * n / sum(sizes), g.predicted, g.observed, g.se, g.df, j)
                for j, (one, n) in enumerate(zip(studies, sizes, strict=True))
                for g in one.groups
            ]
        ).T
        if not (top := 1.2 * np.abs(predicted).max()):
            continue
        thresholds = _thresholds(top)[:, None]
        groups = _Groups(share, se, df, study, np.array([one.correlation for one in studies]))
        for better in [options.better] if options.better else ["lower", "higher"]:
            sign = 1 if better == "higher" else -1
            treated, gains = sign * predicted > thresholds, sign * observed - thresholds
            curve = groups.curve(thresholds, treated, gains, 1, options.level)
            yield from ((treatment, "benefit", better, *row, sum(sizes)) for row in curve)


def risk_curves(arms: Sequence[ArmScore], options: DevelopOptions) -> Iterator[Row]:
    """Acting on those whose risk with the control passes a threshold (Vickers and Elkin, Med Decis
    Making 2006;26:565): true positives less false ones times the threshold's odds, per patient."""
    arms = [a for a in arms if a.treatment == options.control and a.bins and a.bins[0].share]
    if not arms or options.outcome_type.loss != "brier":
        return
    n = sum(arm.n for arm in arms)
    share, predicted, observed, se, df, study = np.array(
        [
            ((b.share or 0) * arm.n / n, b.predicted, b.observed, b.se, _df(arm), j)
            for j, arm in enumerate(arms)
            for b in arm.bins
        ]
    ).T
    groups = _Groups(share, se, df, study, np.array([arm.bin_correlation for arm in arms]))
    p = _thresholds(min(1.2 * predicted.max() + 1e-9, 0.95))[:, None]
    curve = groups.curve(p, predicted > p, (observed - p) / (1 - p), 1 / (1 - p), options.level)
    yield from ((options.control, "risk", None, *row, n) for row in curve)


def _df(arm: ArmScore) -> int:
    return arm.errors["bias"].df if arm.errors else arm.n - 1


class _Groups(NamedTuple):
    """Those of all studies."""

    share: Floats
    se: Floats
    df: Floats
    study: Floats
    correlation: Floats
    """One for each study."""

    def curve(
        self, thresholds: Floats, treated: Bools, gains: Floats, slope: Floats | float, level: float
    ) -> list[list[float]]:
        """Rows are thresholds, and columns groups. A gain has `slope` in what was observed."""
        member, rho = self.study[:, None] == np.arange(len(self.correlation)), self.correlation
        errors = treated * self.share * self.se * slope
        parts = (1 - rho) * (errors**2 @ member) + rho * (errors @ member) ** 2
        variance, own_df = parts.sum(axis=1), np.where(member, self.df[:, None], np.inf).min(axis=0)
        df = 1 / ((parts / (variance[:, None] + 1e-300)) ** 2 @ (1 / own_df) + 1e-9)
        half = stdtrit(df, (1 + level) / 2) * np.sqrt(variance)
        net = (treated * gains) @ self.share
        columns = thresholds, treated @ self.share, net, net - half, net + half, gains @ self.share
        rows: list[list[float]] = np.column_stack(columns).tolist()
        return rows
