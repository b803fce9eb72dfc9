"""One treatment against another, as both jobs' first screens word it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trialbridge.core.text import capital, decimals, figure, interval, interval_decimals
from trialbridge.outcomes.plain import Plain

LEANING = 0.9
"""The share of an interval, on the scale of pooling, that lies on the side which it points to."""
LEANING_RULE = "“Points to” means that the range only just includes no effect."


class Risks(NamedTuple):
    event: str
    treated: float
    comparator: float
    limits: tuple[float, float] | None = None
    """Of their difference."""

    @property
    def shown(self) -> list[str]:
        """In 100 patients."""
        return [
            figure(100 * risk, self._places, [0, 100]) for risk in (self.treated, self.comparator)
        ]

    @property
    def gap(self) -> str:
        """`12 fewer`."""
        return " ".join(self._gap(self.treated - self.comparator))

    @property
    def ends(self) -> str:
        """`from 1 to 23 fewer`, or `from 23 fewer to 6 more`."""
        assert self.limits
        (low, first), (high, second) = map(self._gap, self.limits)
        if first != second:
            return f"from {low} {first} to {high} {second}"
        low, high = (high, low) if second == "fewer" else (low, high)
        return f"from {low} to {high} {second}"

    @property
    def is_clear(self) -> bool:
        return bool(self.limits and self.limits[0] * self.limits[1] > 0)

    @property
    def adds_up(self) -> bool:
        """Whether the gap shown is that between the two numbers shown."""
        exact = self.treated, self.comparator, self.treated - self.comparator
        first, second, gap = (round(value * 10 ** (2 + self._places)) for value in exact)
        return first - second == gap

    def _gap(self, value: float) -> tuple[str, str]:
        return figure(100 * abs(value), self._places, [0]), "more" if value > 0 else "fewer"

    @property
    def _places(self) -> int:
        places = decimals([100 * max(self.treated, self.comparator)])
        return max(places, decimals([50 * np.ptp(self.limits)], 1)) if self.limits else places


@dataclass(frozen=True)
class Comparison:
    treatment: str
    comparator: str
    values: tuple[float, float, float]
    """The estimate and its limits, with a ratio as itself."""
    plain: Plain
    measure: str
    """The name of its scale."""
    better: str | None
    """Which way its values are good."""
    risks: Risks | None = None
    in_time: str = ""
    """A sentence on medians, or on the time gained."""

    @property
    def is_clear(self) -> bool:
        return not self.values[1] <= self.plain.scale.shown(0) <= self.values[2]

    @property
    def leans(self) -> bool:
        """Whether the interval holds no effect, but only near one end."""
        ends = np.array(self.values[1:])
        if self.plain.scale.is_ratio:
            ends = np.log(ends.clip(1e-300, 1e300))
        else:
            ends = ends - self.plain.scale.shown(0)
        own = ends[int(self._is_higher(self.values[0]))]
        return not self.is_clear and bool(abs(own) >= LEANING * np.ptp(ends) > 0)

    @property
    def verdict(self) -> str:
        estimate = self.values[0]
        if not (self.is_clear or self.leans):
            return f"Too uncertain to say which is {'better' if self.better else 'higher'}"
        if self.better:
            found = f"Favours {self.favoured(estimate)}"
            hinted = f"{self.favoured(estimate)} being better"
        else:
            way = f"{self.plain.ways[self._is_higher(estimate)]} with {self.treatment}"
            found, hinted = f"Clearly {way}", f"its being {way}"
        return found if self.is_clear else f"Points to {hinted}, but is not conclusive"

    def favoured(self, value: float) -> str:
        """The arm that such an effect is better for, given `better`."""
        helps = self._is_higher(value) == (self.better == "higher")
        return self.treatment if helps else self.comparator

    def _is_higher(self, value: float) -> bool:
        return bool(value > self.plain.scale.shown(0))

    @property
    def places(self) -> int:
        """A ratio under 2 has enough for its percentages to match."""
        places = interval_decimals([self.values])
        return max(places, 2) if self.plain.scale.is_ratio and not self.is_large else places

    @property
    def is_large(self) -> bool:
        """Whether it is a ratio that reads better as a multiple than as a percentage."""
        return self.plain.scale.is_ratio and self.values[2] >= 2

    def numbers(self, label: str = "") -> str:
        return interval(*self.values, self.places, label)

    def line(self, multiples: bool) -> str:
        """For a list, in which ratios are all `multiples` or all percentages."""
        plain, parts = self.plain, [self.verdict]
        if risks := self.risks:
            gap = f": {risks.gap} ({risks.ends})" if risks.limits else ""
            counts = " against ".join(risks.shown)
            parts += [f"{capital(risks.event)} in {counts} of 100{gap}", self.in_time]
        if plain.scale.is_ratio and (multiples or plain.of_events):
            parts.append(f"{capital(self.measure)} {self.numbers()}")
        elif not (risks and risks.limits):
            places = 2 if plain.scale.is_ratio else self.places  # Whole percentages.
            change, ends = plain.change(self.values[0], places), plain.ends(self.values[1:], places)
            parts.append(capital(f"{plain.noun} {change} ({ends})".strip()))
        return " ".join(f"{part}." for part in parts if part)


def lines(comparisons: Sequence[Comparison]) -> list[str]:
    multiples = any(one.is_large for one in comparisons)
    return [one.line(multiples) for one in comparisons]


def small_print(comparisons: Sequence[Comparison]) -> list[str]:
    said = [LEANING_RULE] if any(one.leans for one in comparisons) else []
    counted = [(one, one.risks) for one in comparisons if one.risks and one.risks.limits]
    if any(one.is_clear != risks.is_clear for one, risks in counted):
        said.append(
            f"Verdicts follow the {comparisons[0].measure}. Its range and that of the numbers in "
            "100 are worked out separately, so near a tie they can disagree, as here."
        )
    if not all(risks.adds_up for _, risks in counted):
        said.append("Each number is rounded on its own.")
    return said
