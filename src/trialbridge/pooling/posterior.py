"""Random-effects pooling that integrates over τ (Röver et al., Res Synth Methods 2021;12:448).

    θᵢ ~ N(μ, ṽᵢ + τ²),    μ flat,    τ ~ half-t on 3 df

Given τ, μ is a weighted mean, so its posterior is a mixture over a grid of τ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, stdtr, stdtrit

from trialbridge.core import Bools, Floats

SETTING_SD = 0.35
"""The scale of the prior on how far settings' own means differ, in outcome SDs."""
PRIOR_DF = 3
NODES = 32


@dataclass(frozen=True)
class Posterior:
    estimate: float
    weights: Floats
    """Each trial's share, averaged over τ."""
    variances: Floats
    """ṽ, from which the weights were derived."""
    prior_scale: float
    informative: int
    """How many trials entered τ's likelihood."""
    tau: Floats
    """The grid. The next four have an entry for each of its points."""
    probabilities: Floats
    offsets: Floats
    """The weighted mean at that τ, less `estimate`."""
    within: Floats
    """W = Σ a²(v + τ²), the variance that comes from the trials."""
    within_error: Floats
    """Σ (a²v)²/df, which gives Satterthwaite's degrees of freedom."""
    shared: float = 0.0
    """S, the variance that all trials share."""
    shared_df: float = np.inf

    @property
    def se(self) -> float:
        return float(np.sqrt(self.probabilities @ (self.within + self.offsets**2) + self.shared))

    @property
    def tau2(self) -> float:
        """The posterior mean."""
        return float(self.probabilities @ self.tau**2)

    @property
    def evident_tau2(self) -> float:
        """The same, but zero where one trial leaves τ to its prior."""
        return self.tau2 if self.informative > 1 else 0.0

    def tau_quantile(self, share: float) -> float:
        below = np.cumsum(self.probabilities) - self.probabilities / 2
        return float(np.interp(share, below, self.tau))

    def _components(self, extra: Floats | float) -> tuple[Floats, Floats]:
        """At each τ, the scale and degrees of freedom of Student's t."""
        variances = self.within + self.shared + extra
        error = (self.within_error + self.shared**2 / self.shared_df) / variances**2
        return np.sqrt(variances), 1 / np.maximum(error, 1e-7)

    @cached_property
    def _of_the_mean(self) -> tuple[Floats, Floats]:
        return self._components(0.0)

    def _limits(self, level: float, sds: Floats, df: Floats) -> tuple[float, float]:
        """Each tail's quantile, by Newton's method on the log of its probability."""
        tail, centres = (1 - level) / 2, np.array([self.offsets, -self.offsets])
        height = np.exp(gammaln((df + 1) / 2) - gammaln(df / 2)) / np.sqrt(np.pi * df) / sds
        typical = int(np.argmax(np.cumsum(self.probabilities) >= 0.5))
        x = centres[:, typical] + stdtrit(df[typical], tail) * sds[typical]
        low, high = np.full(2, -np.inf), np.full(2, np.inf)
        for _ in range(100):
            z = (x[:, None] - centres) / sds
            mass = stdtr(df, z) @ self.probabilities
            density = height * np.exp(-(df + 1) / 2 * np.log1p(z * z / df)) @ self.probabilities
            low, high = np.where(mass < tail, x, low), np.where(mass < tail, high, x)
            step = np.log(tail / mass) * mass / density
            x = x + step
            if np.abs(step).max() < 1e-6 * sds[typical]:
                break
            x = np.where((x < low) | (x > high), (low + high) / 2, x)
        return self.estimate + float(x[0]), self.estimate - float(x[1])

    def interval(self, level: float) -> tuple[float, float]:
        return self._limits(level, *self._of_the_mean)

    def p_value(self) -> float:
        """One minus the level at which the interval just reaches no effect."""
        sds, df = self._of_the_mean
        z = (self.estimate + self.offsets) / sds
        return min(2 * float(np.min(stdtr(df, [z, -z]) @ self.probabilities)), 1.0)

    def prediction_interval(self, level: float) -> tuple[float, float]:
        """Where the value in a new setting should lie. It holds the interval of the mean."""
        # Adding τ² also adds degrees of freedom, which alone could narrow it.
        both = self._limits(level, *self._components(self.tau**2)), self.interval(level)
        return min(low for low, _ in both), max(high for _, high in both)


def integrate_over_tau(
    theta: Floats, v: Floats, smoothed: Floats, df: Floats, prior_scale: float, informative: Bools
) -> Posterior:
    """Only the `informative` trials enter τ's likelihood. All enter the mean."""
    tau, probabilities = _tau_posterior(theta[informative], smoothed[informative], prior_scale)
    shares = 1 / (smoothed + tau[:, None] ** 2)
    shares /= shares.sum(axis=1, keepdims=True)
    weights, parts = probabilities @ shares, shares**2 * v
    estimate = float(weights @ theta)
    return Posterior(
        estimate=estimate,
        weights=weights,
        variances=smoothed,
        prior_scale=prior_scale,
        informative=int(informative.sum()),
        tau=tau,
        probabilities=probabilities,
        offsets=shares @ (theta - estimate),
        within=parts.sum(axis=1) + np.sum(shares**2, axis=1) * tau**2,
        within_error=parts**2 @ (1 / df),
    )


def restricted_log_likelihood(theta: Floats, v: Floats, tau2: Floats) -> Floats:
    """At each τ²: (Σ log w − log Σw − Σ w(θ − θ̄)²)/2, with w = 1/(v + τ²)."""
    w = 1 / (v + tau2[:, None])
    total = w.sum(axis=1)
    spread = np.sum(w * (theta - (w @ theta / total)[:, None]) ** 2, axis=1)
    return (np.log(w).sum(axis=1) - np.log(total) - spread) / 2


def _tau_posterior(theta: Floats, v: Floats, scale: float) -> tuple[Floats, Floats]:
    theta, knee = theta - theta.mean(), min(scale, float(np.sqrt(v.min())))
    spread = max(scale, np.ptp(theta))
    return tau_posterior(
        lambda tau: restricted_log_likelihood(theta, v, tau**2), scale, knee, spread
    )


def tau_posterior(
    log_likelihood: Callable[[Floats], Floats], scale: float, knee: float, spread: float
) -> tuple[Floats, Floats]:
    """Points and their probabilities, by the midpoint rule in s = asinh(τ/knee).

    The grid starts out to 1,000 times `spread`, and closes in on the posterior's mass.
    """
    low, high = 0.0, float(np.arcsinh(1000 * spread / knee))
    for _ in range(6):
        step = (high - low) / NODES
        s = low + (np.arange(NODES) + 0.5) * step
        tau = knee * np.sinh(s)
        prior = -(PRIOR_DF + 1) / 2 * np.log1p((tau / scale) ** 2 / PRIOR_DF)
        log_density = log_likelihood(tau) + prior + np.log(np.cosh(s))
        held = s[log_density > log_density.max() - 18]
        if len(held) > NODES / 2:
            break
        low, high = max(held[0] - 1.5 * step, 0.0), held[-1] + 1.5 * step
    density = np.exp(log_density - log_density.max())
    return tau, density / density.sum()
