"""From a study's likelihoods, one for each imputation, to its fits in natural units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from trialbridge.core import FitError, Floats, check_covariance, stream
from trialbridge.learners.convergence import effective_draws, split_rhat
from trialbridge.learners.likelihood import Likelihood, Nested, Normal, is_interaction, mixture
from trialbridge.learners.matrices import solve
from trialbridge.network.first_stage import INTERCEPT, Coefficient, Convergence, FitKind, StudyFit

LASSO_KINDS: tuple[FitKind, ...] = ("lasso", "lasso_second")
# The first imputation gets the chains that are diagnosed; the others need only add their moments.
CHAINS, DRAWS, FURTHER_DRAWS = 4, 1000, 250


@dataclass(frozen=True)
class Units:
    """How a study was standardised."""

    treatments: Sequence[str]
    terms: Sequence[str]
    centre: Floats
    scale: Floats
    outcome_centre: float
    outcome_scale: float
    shape_terms: Sequence[str] = ()

    @property
    def block(self) -> list[str]:
        """The names of each arm's columns."""
        return [INTERCEPT, *self.terms, *self.shape_terms]

    @property
    def block_scale(self) -> Floats:
        return np.r_[1, self.scale, np.ones(len(self.shape_terms))]


def study_fits(
    likelihoods: Sequence[Nested],
    units: Units,
    kinds: Sequence[FitKind],
    seed: tuple[int, str],
    *,
    brief: bool = False,
    length: int | None = None,
) -> tuple[dict[FitKind, StudyFit], dict[FitKind, Convergence]]:
    """Mix the imputations' posteriors. Each likelihood comes with and without interactions.

    `length` is that of the LASSO's chains in the first imputation.
    """
    full, main = (_on_shared_columns(group) for group in zip(*likelihoods, strict=True))
    free = int((~is_interaction(full[0].columns, len(units.block))).sum())
    fits, convergence = {}, {}
    for kind in kinds:
        group = main if kind == "main" else full
        if kind not in LASSO_KINDS or free == len(full[0].columns):
            posteriors = [likelihood.posterior() for likelihood in group]
        else:
            posteriors = []
            for imputation, likelihood in enumerate(group):
                chains = (
                    (1, FURTHER_DRAWS) if imputation else (1 if brief else CHAINS, length or DRAWS)
                )
                rng = stream(*seed, imputation, kind)
                theta, variance, draws = _shrunk(likelihood, free, kind, chains, rng)
                posteriors.append((theta, variance))
                if not imputation and not brief:
                    convergence[kind] = _diagnose(draws)
        fits[kind] = in_units(group[0], posteriors, units)
    return fits, convergence


def _on_shared_columns(group: Sequence[Likelihood]) -> list[Likelihood]:
    """A rare level may be imputed into an arm only sometimes; keep what all can estimate."""
    if len(group) == 1:
        return list(group)
    shared = reduce(np.intersect1d, (likelihood.columns for likelihood in group))
    return [likelihood.restricted(np.isin(likelihood.columns, shared)) for likelihood in group]


def _shrunk(
    likelihood: Likelihood,
    free: int,
    kind: FitKind,
    length: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[Normal, float, Floats]:
    """The LASSO on all but the first `free` coefficients, which are normal given the rest."""
    from trialbridge.learners.lasso import GAMMA, UNIFORM, bayesian_lasso  # Numba is slow to load.

    gram, estimate = likelihood.gram, likelihood.estimate
    inverse = solve(gram[:free, :free], np.eye(free))
    slope = inverse @ gram[:free, free:]
    gamma = bayesian_lasso(
        estimate[free:],
        gram[free:, free:] - gram[free:, :free] @ slope,
        likelihood.rss,
        likelihood.n - free,
        rng,
        prior=UNIFORM if kind == "lasso" else GAMMA,
        chains=length[0],
        draws=length[1],
    )
    lift = np.vstack([-slope, np.eye(len(gamma.mean))])
    covariance = lift @ gamma.covariance @ lift.T
    covariance[:free, :free] += gamma.residual_variance * inverse
    mean = estimate + lift @ (gamma.mean - estimate[free:])
    return Normal(mean, covariance), gamma.residual_variance, gamma.draws


def _diagnose(draws: Floats) -> Convergence:
    return Convergence(
        rhat=float(split_rhat(draws).max()),
        effective_draws=float(effective_draws(draws).min()),
        draws=draws.shape[0] * draws.shape[1],
        laplace_scale=float(np.exp(np.median(draws[..., -1]))),
    )


def in_units(
    likelihood: Likelihood, posteriors: Sequence[tuple[Normal, float]], units: Units
) -> StudyFit:
    theta = mixture([theta for theta, _ in posteriors])
    names = units.block
    arms, terms = np.divmod(likelihood.columns, len(names))
    factor = units.outcome_scale / units.block_scale[terms]
    estimates = theta.mean * factor + units.outcome_centre * (likelihood.columns == 0)
    variance = float(np.mean([variance for _, variance in posteriors])) * units.outcome_scale**2
    covariance = theta.covariance * np.outer(factor, factor)
    try:
        check_covariance(covariance, len(factor), "the coefficients", strict=True)
    except ValueError:
        raise FitError("its design matrix is singular") from None
    return StudyFit(
        coefficients=[
            Coefficient(treatment=units.treatments[a], term=names[k], estimate=estimate)
            for a, k, estimate in zip(arms, terms, estimates.tolist(), strict=True)
        ],
        covariance=covariance,
        residual_variance=None if likelihood.rss is None else variance,
    )
