"""Synthetic counts, ordered levels, clusters and earlier visits, and their true effects."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import Field

from trialbridge.core import Bools, Floats, Ints, Record
from trialbridge.data.labels import Number, Whole
from trialbridge.learners.glm import expit
from trialbridge.outcomes.ordinal import Ordinal


class Counts(Record):
    """How a scenario's counts arise. Its `baseline` and `effect` are then log rates."""

    dispersion: Number = Field(default=1.0, ge=0)
    """The variance of each patient's gamma frailty, which makes the count negative binomial."""
    zeros: Number = Field(default=0.0, ge=0, lt=1)
    """The share who can have no event."""
    exposure: Callable[[Floats, Bools], Floats | float] = lambda x, treated: 1.0
    """Each patient's mean. The actual one is from 0.2 to 1.8 times that."""

    def draw(
        self, x: Floats, treated: Bools, eta: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        n, k = len(x), max(self.dispersion, 1e-9)
        exposure = self.exposure(x, treated) * rng.uniform(0.2, 1.8, n)
        frailty = rng.gamma(1 / k, k, n) * (rng.random(n) >= self.zeros) / (1 - self.zeros)
        return rng.poisson(exposure * frailty * np.exp(eta)).astype(float), exposure

    def effects(self, baseline: Floats, effects: Sequence[Floats]) -> dict[str, float]:
        control, treated = (np.exp(baseline + own).mean() for own in effects)
        return {"ratio": float(np.log(treated / control)), "difference": float(treated - control)}


class Levels(Record):
    """How a scenario's ordered levels arise. Its `baseline` and `effect` are then log odds."""

    cuts: Sequence[Number] = Field(default=(-1.5, -0.3, 0.8, 2.0), min_length=2)
    """Where `baseline` is 0: the log odds of being at or below each level but the last."""
    strength: Sequence[Number] = Field(default=(1.0,), min_length=1)
    """What multiplies `effect` at each cut, for odds that are not proportional. It repeats."""

    @property
    def outcome(self) -> Ordinal:
        return Ordinal(names=tuple(map(str, range(len(self.cuts) + 1))))

    def above(self, baseline: Floats, effect: Floats) -> Floats:
        eta = baseline[:, None] + np.outer(effect, np.resize(self.strength, len(self.cuts)))
        return np.minimum.accumulate(expit(eta - np.array(self.cuts)), axis=1)

    def draw(self, baseline: Floats, effect: Floats, rng: np.random.Generator) -> Floats:
        return np.sum(rng.random((len(baseline), 1)) < self.above(baseline, effect), 1, float)

    def effects(
        self, baseline: Floats, effects: Sequence[Floats], allocation: float
    ) -> dict[str, float]:
        above = np.array([self.above(baseline, own).mean(axis=0) for own in effects])
        measures = self.outcome.on_levels(above, np.array([1 - allocation, allocation]))
        return {s.name: float(s.g(measures[s].values) @ [-1, 1]) for s in self.outcome.scales}


class Clusters(Record):
    """Each trial randomises this many groups of its patients."""

    count: Whole = Field(default=12, ge=6)
    variation: Number = Field(default=0.7, ge=0)
    """The SD of the logarithm of their sizes."""
    sd: Number = Field(default=0.35, ge=0)
    """Of a shift in each one's `baseline`."""
    likeness: Number = Field(default=0.3, ge=0, le=1)
    """How much of the first covariate's variance lies between them."""

    def assign(
        self, x: Floats, allocation: float, rng: np.random.Generator
    ) -> tuple[Ints, Bools, Floats]:
        """Each patient's cluster, arm and shift."""
        n, first = len(x), (x[:, 0] - x[:, 0].mean()) / x[:, 0].std()
        shares = np.cumsum(rng.lognormal(0, self.variation, self.count))
        ends = np.round(shares / shares[-1] * (n - 2 * self.count)) + 2 * np.arange(
            1, self.count + 1
        )
        near = rng.normal(np.sqrt(self.likeness) * first, np.sqrt(1 - self.likeness))
        cluster = np.searchsorted(ends, np.argsort(np.argsort(near)), "right")
        treated = rng.permutation(self.count) < round(allocation * self.count)
        return cluster, treated[cluster], rng.normal(0, self.sd, self.count)[cluster]


class Visits(Record):
    """Earlier measurements of the outcome, after each of which some patients leave for good."""

    count: Whole = Field(default=2, ge=1)
    noise: Number = Field(default=0.7, gt=0)
    """The SD of each step back from the outcome to the visit before, in the outcome's SDs."""
    leaving: Callable[[Floats, Bools], Floats | float] = lambda visit, treated: expit(
        np.where(treated, visit - 1.5, -2.5)
    )
    """The chance, from the latest visit, standardised within the arm."""
    used: bool = True
    """Whether the analysis has them as `auxiliary`."""

    def draw(self, y: Floats, treated: Bools, rng: np.random.Generator) -> tuple[Floats, Bools]:
        """The visits as they were recorded, and who stayed to the end."""
        apart = y - np.where(treated, y[treated].mean(), y[~treated].mean())
        steps = rng.normal(0, self.noise, (len(y), self.count))
        visits = apart[:, None] / max(apart.std(), 1e-9) + np.cumsum(steps, axis=1)[:, ::-1]
        visits /= visits.std(axis=0)
        stays = np.ones(len(y), bool)
        for visit in visits.T:
            leaves = rng.random(len(y)) < self.leaving(visit, treated)
            visit[~stays] = np.nan
            stays &= ~leaves
        return visits, stays
