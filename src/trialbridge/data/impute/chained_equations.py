"""Multiple imputation by chained equations, with predictive mean matching.

Each incomplete variable is regressed on all the others, within its study and arm. A row that lacks
it copies the value of one of the five rows whose fitted means are nearest to its own, which is
computed from coefficients drawn from their posterior. Rows must come in content order.
"""

from dataclasses import dataclass, replace

import numpy as np

from trialbridge.core import Bools, Floats, Ints, stream, two_valued
from trialbridge.core.arrays import fillable
from trialbridge.data.canonical import standardised
from trialbridge.data.studies import Covariate, Encoding, Population, Study
from trialbridge.outcomes.base import OutcomeType

ROUNDS = 10
# A N(0, σ²) prior on each slope weighs as one patient. It settles collinear and sparse terms.
RIDGE = 1.0
FLAT = 1e-3
BLOCK_ROWS, BLOCK_OBSERVED = 25_000, 5_000
_UNNAMED = Covariate(name="")


def impute_study(
    study: Study,
    encoding: Encoding,
    seed: int,
    imputation: int,
    *,
    outcomes: bool,
    kind: OutcomeType | None = None,
    rounds: int = ROUNDS,
) -> Study:
    """One completed copy. The outcome always informs; it is filled only if `outcomes`.

    Otherwise having no outcome informs too, since dropout may depend on the missing covariate.
    An outcome with an exposure is never filled, as it would have none. A time to an event informs
    through its status and its arm's cumulative hazard (White and Royston, Stat Med 2009;28:1982).
    `adjust`, `auxiliary` and the others in a patient's cluster inform, and come back as they were.
    A count or an ordinal outcome needs its `kind`.
    """
    outcomes = outcomes and study.exposure is None
    if not fillable(study.x).any() and not (outcomes and fillable(study.y).any()):
        return study
    x, y = study.x.copy(), study.y.copy()
    variables = _covariates(x, encoding)
    variables += [_variable(one, _UNNAMED) for one in _informants(study, encoding, outcomes)]
    if fillable(y).any() and not outcomes:
        absent = np.isnan(y)
        variables.append(_variable(absent.astype(float), _UNNAMED))
        y[absent] = np.nanmean(y)
    if not np.isnan(y).all():
        outcome = _variable(y, _UNNAMED, is_outcome=True)
        variables.append(replace(outcome, shifts=not (kind and kind.levels)))
        if kind and kind.per_exposure:
            variables += [_variable(one, _UNNAMED) for one in _rates(study)]
        elif study.exposure is not None:
            variables.append(_variable(cumulative_hazards(study), _UNNAMED))
    terms = 1 + sum(variable.terms.shape[1] for variable in variables)
    rng = stream(seed, study.name, imputation, "impute")
    # Arms go by their first row, so that their labels cannot change a draw.
    arms = [study.arm == arm for arm in range(len(study.arms))]
    arms = sorted((inside for inside in arms if inside.any()), key=lambda rows: int(rows.argmax()))
    for inside in arms:
        size = int(inside.sum())
        fewest = size - max(int((v.missing & inside).sum()) for v in variables)
        if fewest == size:
            continue
        if fewest >= terms + max(terms, 10) or len(arms) == 1:
            _fill_in_blocks(variables, np.flatnonzero(inside), rng, rounds)
        else:
            _fill(variables, np.arange(len(y)), rng, rounds, inside, arms)
    return replace(study, x=x, y=y if outcomes else study.y)


def _informants(study: Study, encoding: Encoding, outcomes: bool) -> list[Floats]:
    """Copies, whose own gaps the chain fills as it goes."""
    columns = [column.copy() for column in study.ancillary]
    if study.cluster is not None:
        terms = encoding.design(study.x).T[np.argsort(encoding.terms)]
        incomplete = [v for v in (*terms, *([study.y] if outcomes else [])) if fillable(v).any()]
        columns += [_neighbours(values, study.cluster) for values in incomplete]
    return [column for column in columns if np.fmax.reduce(column) > np.fmin.reduce(column)]


def _rates(study: Study) -> list[Floats]:
    """A Poisson log likelihood is linear in the count and the exposure; an overdispersed one is
    nearer the log rate. Without an outcome, each is its mean."""
    assert study.exposure is not None
    columns = [np.log((study.y + 0.5) / study.exposure), study.exposure]
    varying = (column for column in columns if np.nanmax(column) > np.nanmin(column))
    return [np.where(np.isnan(column), np.nanmean(column), column) for column in varying]


def cumulative_hazards(study: Study) -> Floats:
    """Nelson and Aalen's estimate in each patient's arm, at their time; without one, the mean."""
    assert study.exposure is not None
    hazards, known = np.zeros(len(study.y)), ~np.isnan(study.y)
    for arm in range(len(study.arms)):
        rows = np.flatnonzero(known & (study.arm == arm))
        _, time, leavers = np.unique(study.exposure[rows], return_inverse=True, return_counts=True)
        at_risk = np.cumsum(leavers[::-1])[::-1]
        hazards[rows] = np.cumsum(np.bincount(time, study.y[rows]) / at_risk)[time]
    hazards[~known] = hazards[known].mean()
    return hazards


def impute_covariates(
    x: Floats, encoding: Encoding, seed: int, name: str, imputation: int
) -> Floats:
    """One completed copy of covariates that have no arm or outcome, such as a target's."""
    if not fillable(x).any():
        return x
    x = x.copy()
    rng = stream(seed, name, imputation, "impute x")
    _fill_in_blocks(_covariates(x, encoding), np.arange(len(x)), rng, ROUNDS)
    return x


def impute_target(target: Population, encoding: Encoding, seed: int, imputation: int) -> Floats:
    """A survey's design informs too, or gaps would be filled from the unweighted sample."""
    if not fillable(target.x).any():
        return target.x
    columns = {"weight": np.log(target.weights)}
    if design := target.design:
        shared = np.bincount(design.cluster).max() > 1
        group = design.cluster if shared else design.stratum[design.cluster]
        terms = zip(encoding.terms, encoding.design(target.x).T, strict=True)
        columns |= {f"near {t}": _neighbours(v, group) for t, v in terms if np.isnan(v).any()}
    # No covariate's name starts with a space.
    extra = {f" {name}": values for name, values in columns.items() if np.ptp(values) > 0}
    covariates = [*encoding.covariates, *(Covariate(name=name) for name in extra)]
    x = np.column_stack([target.x, *extra.values()])
    x = impute_covariates(x, Encoding(covariates=covariates), seed, "the target", imputation)
    return x[:, : len(encoding.covariates)]


def _neighbours(values: Floats, group: Ints) -> Floats:
    """The mean of the others in each row's group, with the overall mean as one more of them."""
    seen, centred = ~np.isnan(values), np.nan_to_num(values - np.nanmean(values))
    return (np.bincount(group, centred)[group] - centred) / (
        np.bincount(group, seen)[group] - seen + 1
    )


@dataclass(frozen=True)
class _Variable:
    values: Floats
    """A view of the column to fill."""
    missing: Bools
    terms: Floats
    """What it contributes as a predictor. For a number, the first is the number itself."""
    categories: bool
    is_outcome: bool
    shifts: bool = False
    """Whether a donor's value may be moved, and still be a possible one."""


def _covariates(x: Floats, encoding: Encoding) -> list[_Variable]:
    by_name = [j for j in np.argsort(encoding.names) if not np.isnan(x[:, j]).all()]
    return [_variable(x[:, j], encoding.covariates[j]) for j in by_name]


def _variable(values: Floats, covariate: Covariate, *, is_outcome: bool = False) -> _Variable:
    missing = np.isnan(values)
    seen = values[~missing]
    if covariate.levels is not None:
        # Only the levels that occur here count, so other studies' levels cannot change a draw.
        levels = _commonest_first(seen.astype(int))
        terms = (values[:, None] == levels[1:]).astype(float)
        return _Variable(values, missing, terms, True, is_outcome)
    terms = covariate.columns(values)
    high = seen.max()
    if two_valued(seen):
        terms = (values == high)[:, None] - np.mean(seen == high)
    else:
        observed = covariate.columns(seen)
        scale = observed.std(axis=0)
        terms = standardised(terms, observed.mean(axis=0), np.where(scale > 0, scale, 1))
    return _Variable(values, missing, terms, False, is_outcome)


def _commonest_first(codes: Ints) -> Ints:
    counts = np.bincount(codes)
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]


def _fill_in_blocks(
    variables: list[_Variable], rows: Ints, rng: np.random.Generator, rounds: int
) -> None:
    """Very many rows run as separate chains, each of which fits the processor's cache.

    K independent draws of the coefficients, each from 1/K of the rows, vary on average as one
    draw from them all, so the imputation stays proper.
    """
    blocks = [rows]
    if (count := len(rows) // BLOCK_ROWS) > 1:
        observed = ~np.array([variable.missing[rows] for variable in variables])
        count = min(count, int(observed.sum(axis=1).min()) // BLOCK_OBSERVED)
        block = rng.integers(max(count, 1), size=len(rows), dtype=np.int16)
        blocks = np.split(
            rows[np.argsort(block, kind="stable")], np.cumsum(np.bincount(block))[:-1]
        )
    for inside in blocks:
        _fill(variables, inside, rng, rounds)


def _fill(
    variables: list[_Variable],
    rows: Ints,
    rng: np.random.Generator,
    rounds: int,
    small_arm: Bools | None = None,
    arms: list[Bools] | None = None,
) -> None:
    """Run one chain on `rows`.

    An arm too small to stand alone borrows from the whole study: the model has each arm's own
    intercept and the small arm's interactions with every covariate and the outcome.
    """
    from trialbridge.data.impute.matching import chain

    holes = [variable.missing[rows] for variable in variables]
    incomplete = [j for j, hole in enumerate(holes) if hole.any()]
    if not incomplete:
        return
    intercepts = [np.ones(len(rows)), *(arms or [])[1:]]
    widths = [len(intercepts), *(variable.terms.shape[1] for variable in variables)]
    starts = np.cumsum(widths)
    z = np.empty((len(rows), starts[-1]))
    z[:, : starts[0]] = np.transpose(intercepts)
    for variable, start, end in zip(variables, starts, starts[1:], strict=False):
        z[:, start:end] = variable.terms[rows]
    places = [incomplete.index(j) if j in incomplete else -1 for j in range(len(variables))]
    owner, source = np.repeat([-1, *places], widths), np.arange(starts[-1])
    interacts = np.zeros(len(rows), bool) if small_arm is None else small_arm
    if small_arm is not None:
        source = np.concatenate([source, source[starts[0] :]])
        owner = owner[source]
        z = np.hstack([z, np.where(small_arm[:, None], z[:, starts[0] :], 0)])

    category = np.zeros((len(incomplete), len(rows)), np.int8)
    response = starts[incomplete]
    penalty = np.full((len(incomplete), len(source)), RIDGE)
    for k, j in enumerate(incomplete):
        penalty[k, : len(intercepts) if variables[j].is_outcome else 1] = FLAT
        if variables[j].categories:
            codes = variables[j].values[rows[~holes[j]]].astype(int)
            rank = np.zeros(codes.max() + 1, int)
            levels = _commonest_first(codes)
            rank[levels] = np.arange(len(levels))
            category[k, ~holes[j]], response[k] = rank[codes], -1

    missing = np.array([holes[j] for j in incomplete])
    rounds = rounds if len(incomplete) > 1 else 1
    donors, gaps = chain(
        z, owner, source, interacts, missing, category, response, penalty, rounds, rng
    )
    for j, donor in zip(incomplete, donors, strict=True):
        filled = holes[j] if small_arm is None else holes[j] & small_arm
        variables[j].values[rows[filled]] = variables[j].values[rows[donor[filled]]]
    last = variables[incomplete[-1]]
    if small_arm is not None and last.shifts and not two_valued(last.values[~last.missing]):
        # A donor from another arm would pull the effect towards none, so only its residual is used.
        moved = gaps * last.values[~last.missing].std()
        last.values[last.missing & small_arm] += moved[small_arm[last.missing]]
