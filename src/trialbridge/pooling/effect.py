"""Pooling one effect over trials.

Each trial has an estimate θ, its variance v on `df` degrees of freedom, and c, the sum of its arms'
inverse effective sample sizes. τ² is the variance of the true effects between trials.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy
from scipy.special import chdtri, ndtr, ndtri, stdtrit

from trialbridge.core import Bools, Floats
from trialbridge.pooling.estimates import welch_df
from trialbridge.pooling.posterior import Posterior, integrate_over_tau, restricted_log_likelihood

_GRID = np.append(0, np.geomspace(1e-7, 1, 48))


def cochran_q(theta: Floats, v: Floats) -> float:
    w = 1 / v
    return float(w @ (theta - w @ theta / w.sum()) ** 2)


def dersimonian_laird(theta: Floats, v: Floats) -> float:
    """max(0, (Q − (k − 1)) / (Σw − Σw²/Σw)), from Cochran's Q over k trials and w = 1/v."""
    return max(0.0, (cochran_q(theta, v) / (len(theta) - 1) - 1) * typical_variance(v))


def reml(theta: Floats, v: Floats) -> float:
    """Restricted maximum likelihood (Viechtbauer, J Educ Behav Stat 2005;30:261).

    There can be two maxima, so a grid finds the higher before its slope's root is refined.
    """
    grid = _GRID * 4 * (theta.max() - theta.min()) ** 2
    best = int(np.argmax(restricted_log_likelihood(theta, v, grid)))

    def slope(tau2: Floats) -> Floats:
        w = 1 / (v[:, None] + tau2)
        total = w.sum(axis=0)
        scaled = w * (theta[:, None] - theta @ w / total)
        return total - (w**2).sum(axis=0) / total - (scaled**2).sum(axis=0)

    ends = grid[[max(best - 1, 0), min(best + 1, len(grid) - 1)]]
    slopes = slope(ends)
    if slopes[0] >= 0 or slopes[1] <= 0:
        return float(grid[best])
    for _ in range(4):  # Then the ends are so close that the slope is straight between them.
        finer = np.linspace(ends[0], ends[1], 33)
        slopes = slope(finer)
        past = max(int(np.argmax(slopes >= 0)), 1)
        ends, slopes = finer[past - 1 : past + 1], slopes[past - 1 : past + 1]
    return float(np.interp(0, slopes, ends))


def typical_variance(v: Floats) -> float:
    """Higgins and Thompson's (2002) variance within trials, for I² = τ² / (τ² + this)."""
    w = 1 / v
    # (Σw)² − Σw², summed as pairs, which one huge weight cannot cancel to zero.
    return float((len(v) - 1) * w.sum() / (2 * w[1:] @ np.cumsum(w[:-1])))


def q_profile(theta: Floats, v: Floats, level: float) -> tuple[float, float]:
    """The values of τ² at which Q(τ²) meets χ²'s two quantiles (Viechtbauer, 2007)."""

    def limit(upper_tail: float) -> float:
        quantile = chdtri(len(theta) - 1, upper_tail)
        if cochran_q(theta, v) <= quantile:
            return 0.0
        most = 2 * np.sum((theta - theta.mean()) ** 2) / quantile
        return scipy.optimize.brentq(
            lambda t: cochran_q(theta, v + t) - quantile, 0, most, xtol=most * 1e-15
        )

    return limit((1 - level) / 2), limit((1 + level) / 2)


LIGHT_WEIGHT, LIGHT_TOGETHER = 0.01, 0.1
MOST_SMOOTHING = 4
FURTHEST = 5.0
"""A difference's p-value is not followed below that of this z, 6e-7."""


@dataclass(frozen=True)
class Pooled:
    estimate: float
    weights: Floats
    """Each trial's share."""
    variances: Floats
    """The variances from which τ² and the weights were derived."""
    tau2: float
    within: float
    """W, the variance that comes from the trials."""
    hartung_knapp: float = 0.0
    """Hartung and Knapp's estimate of W, which goes with Student's t on `df` degrees of freedom."""
    df: float = np.inf
    shared: float = 0.0
    """S, the variance that all trials share."""
    shared_df: float = np.inf
    common: bool = False
    """Whether τ was taken to be zero."""

    @property
    def se(self) -> float:
        return float(np.sqrt(self.within + self.shared))

    def _half_width(self, z: float) -> float:
        """√(h² + t²S), where h is the wider of z√W and Hartung and Knapp's half-width."""
        t, t_shared = stdtrit([self.df, self.shared_df], ndtr(-z))
        h = max(z * np.sqrt(self.within), -t * np.sqrt(self.hartung_knapp))
        return float(np.hypot(h, t_shared * np.sqrt(self.shared)))

    def interval(self, level: float) -> tuple[float, float]:
        half = self._half_width(ndtri((1 + level) / 2))
        return self.estimate - half, self.estimate + half

    def p_value(self) -> float:
        """One minus the level at which the interval just reaches no effect."""
        distance = abs(self.estimate)
        # Past 25 the quantiles overflow, and p is below 1e-137.
        z = min(distance / self.se, 25.0)
        if self._half_width(z) > distance * (1 + 1e-12):
            z = scipy.optimize.brentq(
                lambda z: np.log1p(self._half_width(z) / distance) - np.log(2), 0, z
            )
        return float(2 * ndtr(-z))

    def prediction_interval(self, level: float) -> tuple[float, float]:
        """Where a new trial's effect should lie: t(k − 2)·√(τ² + se²), from three trials up.

        It is never narrower than the interval of the mean.
        """
        k = len(self.weights)
        if k < 3 or self.common:
            return np.nan, np.nan
        half = stdtrit(k - 2, (1 + level) / 2) * np.sqrt(self.tau2 + self.se**2)
        half = max(half, self._half_width(ndtri((1 + level) / 2)))
        return self.estimate - half, self.estimate + half


def _combine(theta: Floats, v: Floats, weighting: Floats, tau2: float) -> Pooled:
    weights = 1 / (weighting + tau2)
    weights /= weights.sum()
    return Pooled(float(weights @ theta), weights, weighting, tau2, float(weights**2 @ (v + tau2)))


def pool_dersimonian_laird(theta: Floats, v: Floats, *, common: bool = False) -> Pooled:
    """Weights 1/(v + τ²) and a normal interval (Control Clin Trials 1986;7:177)."""
    tau2 = 0.0 if common or len(theta) == 1 else dersimonian_laird(theta, v)
    return replace(_combine(theta, v, v, tau2), common=common)


def smoothed_variances(v: Floats, c: Floats, light: Bools | None = None) -> Floats:
    """ṽ = s²c, where c is a trial's inverse effective size and s² the mean of v/c, weighted by 1/c.

    A trial's v moves with its θ, which biases weights of 1/v; c does not involve outcomes. `light`
    trials have no say in s², and none of them passes for far more precise than it is.
    """
    light = np.zeros(len(v), bool) if light is None else light
    smoothed = c * np.sum((v / c**2)[~light]) / np.sum(1 / c[~light])
    return np.where(light, np.maximum(smoothed, v / MOST_SMOOTHING), smoothed)


def light_trials(weights: Floats) -> Bools:
    """The lightest trials, as long as each has under 1% of the weight and all under 10%."""
    rising = np.sort(weights)
    # Trials of equal weight are judged together, so that their order cannot matter.
    up_to = np.cumsum(rising)[np.searchsorted(rising, weights * (1 + 1e-9), side="right") - 1]
    return (weights < LIGHT_WEIGHT) & (up_to < LIGHT_TOGETHER)


def _common(theta: Floats, v: Floats, smoothed: Floats, df: Floats) -> Pooled:
    pooled = _combine(theta, v, smoothed, 0.0)
    total_df = welch_df(pooled.weights**2 * v, df)
    return replace(pooled, hartung_knapp=pooled.within, df=total_df, common=True)


def pool_common(theta: Floats, v: Floats, c: Floats, df: Floats) -> Pooled:
    """Weights 1/ṽ, and Student's t on Satterthwaite's blend of the trials' own `df`."""
    light = light_trials(1 / c / np.sum(1 / c))
    return _common(theta, v, smoothed_variances(v, c, light), df)


def pool_hartung_knapp(theta: Floats, v: Floats, c: Floats, df: Floats) -> Pooled:
    """τ² by REML on ṽ, and the wider of the normal and their interval (Stat Med 2003;22:2693)."""
    if len(theta) == 1:
        return _common(theta, v, v, df)
    smoothed = smoothed_variances(v, c)
    pooled = _combine(theta, v, smoothed, reml(theta, smoothed))
    variance = pooled.weights @ (theta - pooled.estimate) ** 2 / (len(theta) - 1)
    return replace(pooled, hartung_knapp=float(variance), df=len(theta) - 1)


def posterior(theta: Floats, v: Floats, c: Floats, df: Floats, scales: Floats) -> Posterior:
    """The prior's scale is the mean of the trials' `scales`. Light trials have no say in τ."""

    def given(light: Bools) -> Posterior:
        scale = float(np.average(scales[~light], weights=1 / c[~light]))
        return integrate_over_tau(theta, v, smoothed_variances(v, c, light), df, scale, ~light)

    everyone = given(np.zeros(len(theta), bool))
    light = light_trials(everyone.weights)
    return given(light) if light.any() else everyone


def pool_with_prior(
    theta: Floats, v: Floats, c: Floats, df: Floats, scales: Floats
) -> Pooled | Posterior:
    """One trial says nothing of τ, and light trials beside it do not change that."""
    if len(theta) == 1:
        return _common(theta, v, v, df)
    pooled = posterior(theta, v, c, df, scales)
    return pooled if pooled.informative > 1 else _common(theta, v, pooled.variances, df)


def p_of_difference(first: Pooled | Posterior, second: Pooled | Posterior, level: float) -> float:
    """It is under 1 − `level` just when the interval of their difference leaves out zero.

    That interval joins the two facing half-widths in quadrature (Zou and Donner, Stat Med
    2008;27:1693), so the p-value cannot contradict the two intervals.
    """
    lower, upper = sorted((first, second), key=lambda pooled: pooled.estimate)

    @cache
    def ratio(z: float) -> float:
        """The difference, over its half-width at the level that has the normal quantile z."""
        up = lower.interval(1 - 2 * ndtr(-z))[1] - lower.estimate
        down = upper.estimate - upper.interval(1 - 2 * ndtr(-z))[0]
        return (upper.estimate - lower.estimate) / float(np.hypot(up, down))

    z = float(ndtri((1 + level) / 2))
    if ratio(z) <= 1:
        z *= ratio(z)
    elif z < FURTHEST:  # Out in the tails, which are heavier than normal, the level is solved for.
        reached = ratio(FURTHEST) < 1
        z = (
            scipy.optimize.brentq(lambda z: np.log(ratio(z)), z, FURTHEST, xtol=1e-6)
            if reached
            else FURTHEST
        )
    return float(2 * ndtr(-z))
