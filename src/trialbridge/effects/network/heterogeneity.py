"""The fitted network at each value of τ, which is then integrated over its half-t prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trialbridge.core import Floats
from trialbridge.learners.likelihood import Normal, mixed
from trialbridge.network.multilevel import MultilevelFit, information, posterior
from trialbridge.pooling.posterior import Posterior, tau_posterior


@dataclass(frozen=True)
class OverTau:
    """Some linear functions of the unknowns, at each point of a grid of τ."""

    tau: Floats
    probabilities: Floats
    means: Floats
    covariances: Floats

    @cached_property
    def mixed(self) -> Normal:
        within = np.tensordot(self.probabilities, self.covariances, 1)
        return mixed(self.means, within, self.probabilities)


class ArmEffects:
    """The arms' random effects u, with all else integrated out; perhaps `without` a study.

    u then has the information VΛVᵀ and the score r. So Vᵀu has independent entries, with variances
    w = 1/(Λ + 2/τ²) and means wVᵀr. `functions` are linear in the unknowns.
    """

    def __init__(self, fit: MultilevelFit, functions: Floats, without: int | None = None) -> None:
        studies = {j: one for j, one in enumerate(fit.studies) if j != without}
        h, g = information(fit.prior, studies)
        rest, self.scale = len(g) - len(fit.prior.arms.study), fit.prior.tau
        mean, covariance = posterior(h[:rest, :rest], g[:rest], fit.prior.variances[:rest])
        gain = covariance @ h[:rest, rest:]
        precisions, self.rotation = np.linalg.eigh(h[rest:, rest:] - h[rest:, :rest] @ gain)
        self.precisions = np.maximum(precisions, 0)
        self.score = (g[rest:] - h[rest:, :rest] @ mean) @ self.rotation
        self.loadings = (functions[:, rest:] - functions[:, :rest] @ gain) @ self.rotation
        self.means = functions[:, :rest] @ mean
        self.covariance = functions[:, :rest] @ covariance @ functions[:, :rest].T

    def _variances(self, tau: Floats) -> Floats:
        return tau[:, None] ** 2 / (2 + self.precisions * tau[:, None] ** 2)

    def _log_likelihood(self, tau: Floats) -> Floats:
        penalty = np.log1p(self.precisions * tau[:, None] ** 2 / 2).sum(axis=1)
        return (self._variances(tau) @ self.score**2 - penalty) / 2

    def _grid(self, log_likelihood: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        if not self.scale:
            return np.zeros(1), np.ones(1)
        finest = min(self.scale, float(self.precisions.max() + 1e-12) ** -0.5)
        return tau_posterior(log_likelihood, self.scale, finest, 20 * self.scale)

    def over_tau(self) -> OverTau:
        tau, probabilities = self._grid(self._log_likelihood)
        w, loadings = self._variances(tau), self.loadings
        means = self.means + (w * self.score) @ loadings.T
        return OverTau(
            tau, probabilities, means, self.covariance + (loadings * w[:, None]) @ loadings.T
        )

    def split(self, function: int, shift: Floats) -> Normal:
        """That function, and ω, in a model that adds ω × `shift` to the arms, with a flat prior.

        This is side-splitting (White, Stata J 2015;15:951).
        """
        shift, loadings = shift @ self.rotation, self.loadings[function]

        def fitted(tau: Floats) -> tuple[Floats, Floats, Floats]:
            """ω, its precision, and the part of the shift that u does not take up."""
            left = shift * (1 - self.precisions * self._variances(tau))
            precision = left @ (self.precisions * shift)
            return left @ self.score / precision, precision, left

        def log_likelihood(tau: Floats) -> Floats:
            omega, precision, _ = fitted(tau)
            return self._log_likelihood(tau) + (omega**2 * precision - np.log(precision)) / 2

        tau, probabilities = self._grid(log_likelihood)
        (omega, precision, left), w = fitted(tau), self._variances(tau)
        moves = np.column_stack([left @ loadings, np.ones(len(tau))])
        means = moves * omega[:, None]
        means[:, 0] += self.means[function] + (w * self.score) @ loadings
        within = (moves.T * probabilities / precision) @ moves
        within[0, 0] += self.covariance[function, function] + probabilities @ w @ loadings**2
        return mixed(means, within, probabilities)


@dataclass(frozen=True)
class TargetMeans:
    """Each treatment's mean outcome in the target, on the link's scale and standardised.

    For an outcome with curves, each has a run of values: its log hazard in each interval.
    """

    fit: MultilevelFit
    values: Floats
    gradients: Floats
    """In the unknowns."""
    by_baseline: Floats
    """In the target's intercept, and then in the shape of its baseline."""
    of_baseline: Floats
    """The covariance from what the unknowns leave open of the target's baseline."""
    settings: Posterior | None
    """Of the studies' intercepts; None if the target is one of the studies."""
    shared: Floats
    """The covariance that the target's sampling gives."""

    @property
    def by_level(self) -> Floats:
        return self.by_baseline[:, 0]

    def over_tau(self, without: int | None = None, holding: slice | None = None) -> OverTau:
        """`holding` is a treatment's run of values, which a move of the baseline keeps as it is."""
        gradients = self.gradients
        if holding is not None:
            moves = np.linalg.solve(self.by_baseline[holding], gradients[holding])
            gradients = gradients - self.by_baseline @ moves
        grid = ArmEffects(self.fit, gradients, without).over_tau()
        means = grid.means + self.values - gradients @ self.fit.mean
        return replace(grid, means=means, covariances=grid.covariances + self.of_baseline)
