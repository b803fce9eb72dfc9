"""Newton's method on the likelihood of all the studies' rows at once, where that is no quadratic.

A quadratic taken at a small study's own fit has weights that move with its errors, so pooling
many is biased, by an amount that depends on the control. Instead each study gives its score U and
information I at θⱼ, its own coefficients under the hierarchical model:

    θ̂ⱼ = θⱼ + I⁻¹U,    Sⱼ = I⁻¹

These are pooled as before, until the estimates settle. Across sites, each step is one `validate`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from trialbridge.core import FitError, Floats, InputError, Ints, parallel_map
from trialbridge.data.labels import fold
from trialbridge.learners.likelihood import Blocks, Likelihood, Normal, design
from trialbridge.learners.matrices import solve
from trialbridge.network.allowances.design import for_design
from trialbridge.network.allowances.dropout import correction
from trialbridge.network.allowances.spread import moderated_dispersions
from trialbridge.network.first_stage import Expansion, FirstStage, StudyFit
from trialbridge.network.hierarchical.model import own_coefficients
from trialbridge.network.hierarchical.with_published import LONGEST_STEP, MOST_STEPS
from trialbridge.network.imputed import Imputed
from trialbridge.network.posteriors import Units, in_units, study_fits
from trialbridge.network.studies import Network
from trialbridge.outcomes.base import OutcomeType

# The estimates have settled when a step would move none by this many standard errors.
SETTLED = 0.05

N = TypeVar("N", bound=Network)


@dataclass(frozen=True)
class NewtonStep(Generic[N]):
    network: N
    theta: Normal
    expansions: dict[str, Expansion]
    """Where each study is to take its next quadratic."""
    moved: float | None = None
    """The largest move of the last step that was tried, in standard errors."""

    @property
    def settled(self) -> bool:
        return self.moved is not None and self.moved < SETTLED


def pooled_at(
    network: N, quadratics: Mapping[str, StudyFit], taken_at: Mapping[str, Expansion]
) -> NewtonStep[N]:
    """The hierarchical model, with these in place of the studies' own quadratics."""
    network = network.with_pooled_fits({name: {"plain": q} for name, q in quadratics.items()})
    try:
        theta, own = own_coefficients(network)
    except FitError as error:
        raise InputError(f"The studies cannot be pooled: {error}.") from None
    for name, expansion in taken_at.items():
        before = np.array([c.estimate for c in expansion.coefficients])
        factors = network.outcome_scale * network.factors(name, network.stages[name].fits["plain"])
        length = float(np.linalg.norm((own[name] - before) * factors))
        own[name] = before + (own[name] - before) * LONGEST_STEP / max(length, LONGEST_STEP)
    patients = dict.fromkeys(network.treatments, 0)
    for arm in (arm for stage in network.stages.values() for arm in stage.arms):
        patients[arm.treatment] += arm.n
    dispersions = moderated_dispersions(network.dispersions)
    expansions = {
        name: Expansion(
            centre=stage.centre,
            sizes={arm.treatment: arm.n for arm in stage.arms},
            in_network={name: patients[name] for name in stage.treatments},
            coefficients=[
                c.model_copy(update={"estimate": value})
                for c, value in zip(
                    stage.fits["plain"].coefficients, own[name].tolist(), strict=True
                )
            ],
            earlier=quadratics.get(name),
            dispersion=dispersions.get(name),
        )
        for name, stage in network.stages.items()
    }
    return NewtonStep(network, theta, expansions)


def advance(step: NewtonStep[N], quadratics: Mapping[str, StudyFit]) -> NewtonStep[N]:
    """A step that changes nothing is not taken, so that scores of the earlier models still hold."""
    following = pooled_at(step.network, quadratics, {k: step.expansions[k] for k in quadratics})
    moves = np.abs(following.theta.mean - step.theta.mean)
    variances = np.diag(following.theta.covariance)
    free = variances > 0  # `modifiers` and `classes` hold some at zero.
    moved = float(np.max(moves[free] / np.sqrt(variances[free])))
    return replace(step if moved < SETTLED else following, moved=moved)


def settle(network: N, studies: Sequence[Imputed]) -> NewtonStep[N]:
    """The steps that the sites would take, with no files between them."""
    step = pooled_at(network, {}, {})
    studies = [study for study in studies if study.rows.study.name in network.stages]
    names = [study.rows.study.name for study in studies]
    for _ in range(MOST_STEPS):
        tasks = [(study, step.expansions[name]) for study, name in zip(studies, names, strict=True)]
        quadratics = parallel_map(quadratic, tasks, jobs=1, label="Refitting studies")
        if (step := advance(step, dict(zip(names, quadratics, strict=True)))).settled:
            break
    return step


def quadratic(task: tuple[Imputed, Expansion]) -> StudyFit:
    """A study's quadratic at the pooled fit, over its imputations. It is worked out at its site."""
    imputed, expansion = task
    rows, units = imputed.rows, imputed.rows.units
    columns, at = _standardised(expansion, imputed)
    outcome = rows.options.outcome_type
    added = [1 / n for n in expansion.in_network.values()]
    likelihoods = [
        _newton_step(rows.blocks(rows.completed(fill)), columns, at, added, outcome)
        for fill in imputed.fills
    ]
    if allowance := for_design(imputed, likelihoods[0], at, expansion.dispersion)[0]:
        likelihoods = [allowance.applied(likelihood) for likelihood in likelihoods]
    if (dropout := imputed.dropout) is not None:
        point = dict(zip(columns, at, strict=True))
        by = correction(dropout, np.array([point.get(column, 0) for column in dropout.columns]))
        likelihoods = [by.applied(likelihood) for likelihood in likelihoods]
    named = replace(units, treatments=list(expansion.sizes))
    return in_units(likelihoods[0], [one.posterior() for one in likelihoods], named)


def _standardised(expansion: Expansion, imputed: Imputed) -> tuple[Ints, Floats]:
    study, units = imputed.rows.study, imputed.rows.units
    sizes = study.with_outcome
    terms = units.block
    if (
        list(map(fold, expansion.sizes)) != list(map(fold, units.treatments))
        or list(expansion.sizes.values()) != sizes[sizes > 0].tolist()
        or expansion.centre.shape != units.centre.shape
        or not np.allclose((expansion.centre - units.centre) / units.scale, 0)
    ):
        raise InputError(
            f"Study '{study.name}' has other patients than in the summary that these models were "
            "pooled from. Summarise it again, and pool again."
        )
    arms, named = list(expansion.sizes), expansion.coefficients
    columns = np.array([arms.index(c.treatment) * len(terms) + terms.index(c.term) for c in named])
    factors = units.block_scale[columns % len(terms)]
    return columns, np.array([c.estimate for c in named]) * factors


def _newton_step(
    blocks: Blocks, columns: Ints, at: Floats, added: Sequence[float], outcome: OutcomeType
) -> Likelihood:
    """Each treatment gains half an event and half a non-event, spread over all its patients.

    That is once in the network, not once a study. It keeps the maximum finite.
    """
    score, information = np.zeros(len(at)), np.zeros((len(at), len(at)))
    for a, (arm, extra) in enumerate(zip(blocks, added, strict=True)):
        picks = design(np.eye(arm.z.shape[1] + len(outcome.shape_terms)), a, columns)
        own_score, own_information = outcome.derivatives(arm, picks @ at, extra)
        score += picks.T @ own_score
        information += picks.T @ own_information @ picks
    patients = sum(len(arm.y) for arm in blocks)
    return Likelihood(columns, at + solve(information, score), information, None, patients)


def for_every_approach(network: N) -> N:
    """The fits without interactions, and under the LASSO, follow from the pooled quadratic."""
    fits = {}
    for name, stage in network.stages.items():
        kinds = [k for k in network.options.needed_fits() if k in stage.fits and k != "plain"]
        if kinds and "plain" in stage.pooled_fits:
            full, units = _as_likelihood(stage)
            seed = network.options.seed, name
            others, _ = study_fits([full.nested(len(stage.block))], units, kinds, seed, brief=True)
            fits[name] = stage.pooled_fits | others
    return network.with_pooled_fits(fits) if fits else network


def _as_likelihood(stage: FirstStage) -> tuple[Likelihood, Units]:
    fit = stage.pooled_fits["plain"]
    variances = np.diag(stage.moments(np.ones(len(stage.terms)))[1])
    scale = np.sqrt(np.where(variances > 0, variances * stage.n / (stage.n - 1), 1))
    columns = stage.columns(fit)
    units = Units(stage.treatments, stage.terms, stage.centre, scale, 0.0, 1.0, stage.shape_terms)
    factor = units.block_scale[columns % len(units.block)]
    information = solve(fit.covariance * np.outer(factor, factor), np.eye(len(columns)))
    return Likelihood(columns, fit.estimates * factor, information, None, stage.n), units
