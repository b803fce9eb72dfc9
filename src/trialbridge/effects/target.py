"""The target population: its imputations, and the summary that may leave its site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.linalg import block_diag

from trialbridge.core.arrays import Floats, Ints, effective_size, moments, two_valued
from trialbridge.core.notes import Note, from_sentences, note
from trialbridge.core.parallel import parallel_map
from trialbridge.core.seeds import stream
from trialbridge.core.stored import Array, Record, Stored
from trialbridge.data.canonical import content_order
from trialbridge.data.description.records import Description, describe_target
from trialbridge.data.impute.chained_equations import impute_target
from trialbridge.data.studies import BaselineTable, Covariate, Encoding, Population, PublishedStudy
from trialbridge.effects.comparison import Matching, TargetView
from trialbridge.effects.features import feature_names, feature_owners, features, from_terms
from trialbridge.effects.network.basis import LINES, MOST_IMPUTATIONS, basis_of, skewness
from trialbridge.effects.options import TransportOptions
from trialbridge.effects.second_stage.pool import TargetError
from trialbridge.effects.summary import check_array
from trialbridge.learners.matrices import pseudo_power
from trialbridge.network.points import correlation_of
from trialbridge.pooling.sandwich import sandwich

MOST_ROWS = 50_000


class PrintedArm(Record):
    """What a published arm's table gives, by feature."""

    n: int = Field(ge=1)
    means: dict[str, float]
    sds: dict[str, float]
    medians: dict[str, float]
    estimated: list[str] = []
    """Those whose mean and SD come from quartiles."""


class TargetSummary(Stored):
    KIND = "target-summary"
    FORMAT = 2
    MIGRATIONS = {1: from_sentences}

    settings: dict[str, Any]
    source: Literal["rows", "survey", "baseline table"]
    encoding: Encoding
    description: Description
    features: list[str]
    means: Array
    """A row for each imputation."""
    sds: Array
    covariance_of_means: Array | None = None
    """V. A published baseline table has none."""
    effective_size: float = Field(gt=0)
    df: int = Field(ge=1, le=10**12)
    """Of V: clusters less strata, or people less one."""
    categories: dict[str, Array]
    """For each covariate that has categories or two values: a row of values, and one of shares."""
    notes: list[Note] = []
    arms: dict[str, PrintedArm] | None = None
    """Those of the published study that is the target."""
    from_study: str | None = None
    """The study whose patients it describes."""
    columns: dict[str, float] | None = None
    """The means of the network's columns. With the next two, only where rows were at hand."""
    skewness: dict[str, float] | None = None
    correlations: dict[str, dict[str, float]] | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        p = len(self.features)
        if self.means.shape[1:] != (p,) or self.sds.shape != (p,) or (self.sds < 0).any():
            raise ValueError(f"means and sds need {p} values, one a feature, and no negative SD")
        if (self.covariance_of_means is None) != (self.source == "baseline table"):
            raise ValueError("covariance_of_means goes with every source but a baseline table")
        check_array(self.covariance_of_means, (p, p), "covariance_of_means")
        if sorted(self.features) != sorted(feature_names(self.encoding)):
            raise ValueError("the features are not those of the encoding")
        for covariate in self.encoding.covariates:
            if (rows := self.categories.get(covariate.name)) is None:
                continue
            if rows.ndim != 2 or len(rows) != 2:
                raise ValueError(f"'{covariate.name}' needs a row of values and one of shares")
            if covariate.levels and not set(rows[0]) <= set(range(len(covariate.levels))):
                raise ValueError(f"'{covariate.name}' has a category that is not among its levels")
        return self

    def in_order(self, names: list[str]) -> "TargetSummary":
        order = [self.features.index(name) for name in names]
        update = {"features": names, "means": self.means[:, order], "sds": self.sds[order]}
        if self.covariance_of_means is not None:
            update["covariance_of_means"] = self.covariance_of_means[np.ix_(order, order)]
        return self.model_copy(update=update)

    def confined_to(self, modifiers: Sequence[str] | None) -> list[str] | None:
        """The covariates that are matched, if not all are."""
        if not self.arms or modifiers is None or set(self.encoding.names) <= set(modifiers):
            return None
        return sorted(modifiers)

    def matching(self, modifiers: Sequence[str] | None) -> Matching | None:
        """For an anchored comparison. A median counts if every arm has one."""
        if not self.arms:
            return None
        names, arms = self.encoding.names, self.arms.values()
        owners = dict(zip(feature_names(self.encoding), feature_owners(self.encoding), strict=True))
        wanted = names if modifiers is None else modifiers
        columns = np.array([names[owners[name]] in wanted for name in self.features], bool)
        medians = [[arm.medians.get(name, np.nan) for name in self.features] for arm in arms]
        median = np.average(medians, 0, [arm.n for arm in arms])
        estimated = np.isin(self.features, [name for arm in arms for name in arm.estimated])
        return Matching(columns, median, estimated & np.isfinite(median))


AnyTarget = Population | BaselineTable | TargetSummary


@dataclass(frozen=True)
class PreparedTarget:
    summary: TargetSummary
    observed: Population | None = None
    """In content order, and at most `MOST_ROWS`."""
    completed: Sequence[Floats] = ()
    """The features of `observed`, under each imputation."""

    @property
    def has_rows(self) -> bool:
        return self.observed is not None

    @property
    def imputed(self) -> bool:
        return len(self.summary.means) > 1

    def view(self, imputation: int, modifiers: Sequence[str] | None = None) -> TargetView:
        m = imputation if self.imputed else 0
        rows, weights = (
            (self.completed[m], self.observed.weights) if self.observed else (None, None)
        )
        matching = self.summary.matching(modifiers)
        return TargetView(self.summary.means[m], self.summary.sds, rows, weights, matching)


def prepare_target(
    target: AnyTarget, encoding: Encoding, options: TransportOptions
) -> PreparedTarget:
    if isinstance(target, TargetSummary):
        return PreparedTarget(target.in_order(feature_names(encoding)))
    summary = partial(
        TargetSummary,
        settings=options.settings(),
        encoding=encoding,
        description=describe_target(target, encoding, options.min_cell),
        features=feature_names(encoding),
    )
    if isinstance(target, BaselineTable):
        return PreparedTarget(summary(**_published(target, encoding)))

    categories = {
        covariate.name: shares
        for covariate, values in zip(encoding.covariates, target.x.T, strict=True)
        if (shares := _categories(covariate, values, target.weights)) is not None
    }
    sample = _sample(target, encoding, options.seed)
    imputations = range(options.imputations if np.isnan(sample.x).any() else 1)
    copies = list(
        parallel_map(
            partial(impute_target, sample, encoding, options.seed),
            imputations,
            jobs=options.jobs,
            label="Imputing the target",
        )
    )
    completed = [features(x, encoding) for x in copies]
    means, covariances = zip(*(moments(rows, sample.weights) for rows in completed), strict=True)
    variances = np.diag(np.mean(covariances, axis=0))
    v = np.mean([covariance_of_mean(rows, sample) for rows in completed], axis=0)
    kish = effective_size(sample.weights)
    varies = variances > 0
    design_effect = np.mean(kish * np.diag(v)[varies] / variances[varies]) if varies.any() else 1.0
    discrete = np.isin(encoding.names, list(categories))[feature_owners(encoding)]
    complete = summary(
        source="survey" if target.design or np.ptp(target.weights) else "rows",
        means=np.array(means),
        sds=np.sqrt(variances * np.where(discrete, 1, kish / max(kish - 1, 1))),
        covariance_of_means=v,
        effective_size=kish / max(float(design_effect), 1.0),
        df=_degrees_of_freedom(sample),
        categories=categories,
        notes=list(sample.notes),
        from_study=target.from_study,
    )
    if options.runs_network:
        complete = complete.model_copy(
            update=_for_the_network(complete, sample, copies[:MOST_IMPUTATIONS])
        )
    return PreparedTarget(complete, sample, completed)


def _for_the_network(
    summary: TargetSummary, sample: Population, copies: list[Floats]
) -> dict[str, Any]:
    encoding, names = summary.encoding, summary.encoding.names
    basis = basis_of(encoding, summary.means, summary.sds, summary.categories)
    means = np.mean([np.average(basis.columns(x), 0, sample.weights) for x in copies], axis=0)
    correlation = correlation_of(np.mean([moments(x, sample.weights)[1] for x in copies], axis=0))
    return {
        "columns": dict(zip(basis.names, (means * (basis.tier > LINES)).tolist(), strict=True)),
        "skewness": dict(zip(names, skewness(sample.x, sample.weights).tolist(), strict=True)),
        "correlations": {
            name: dict(zip(names, row.tolist(), strict=True))
            for name, row in zip(names, correlation, strict=True)
        },
    }


def _degrees_of_freedom(target: Population) -> int:
    """As `survey::degf`: only clusters that hold somebody count."""
    if target.design is None:
        return max(len(target.x) - 1, 1)
    strata = target.design.stratum[np.unique(target.design.cluster)]
    return max(len(strata) - len(np.unique(strata)), 1)


def _sample(target: Population, encoding: Encoding, seed: int) -> Population:
    """Rows in content order, thinned if very many. V then counts the thinning's error itself."""
    rows, notes = content_order(target.x, encoding, target.weights), target.notes
    if len(rows) > MOST_ROWS:
        start = stream(seed, "the target", "sample").random()
        notes += (note("thinned_target", sample=MOST_ROWS, rows=len(rows)),)
        rows = rows[((start + np.arange(MOST_ROWS)) * len(rows) / MOST_ROWS).astype(int)]
    design = target.design and replace(target.design, cluster=target.design.cluster[rows])
    weights = target.weights[rows] / target.weights[rows].mean()
    return Population(target.x[rows], weights, design, notes=notes)


def _categories(covariate: Covariate, values: Floats, weights: Floats) -> Floats | None:
    seen = ~np.isnan(values)
    if covariate.levels is None and (covariate.knots or not two_valued(values[seen])):
        return None
    distinct, codes = np.unique(values[seen], return_inverse=True)
    return np.array([distinct, np.bincount(codes, weights[seen]) / weights[seen].sum()])


def _published(table: BaselineTable, encoding: Encoding) -> dict[str, Any]:
    means = from_terms(table.means[None], encoding)[0]
    sds = np.sqrt(np.maximum(means * (1 - means), 0))
    categories = {}
    for j, covariate in enumerate(encoding.covariates):
        own, mine = encoding.owner == j, feature_owners(encoding) == j
        shares = np.append(1 - table.means[own].sum(), table.means[own])
        # A number with the mean and SD of an indicator, to a table's precision, may be one.
        alike = np.allclose(table.sds[own][0], sds[mine][0], rtol=0.05, atol=0)
        if covariate.levels is not None or (alike and 0 <= shares[1] <= 1):
            present = shares > 1e-12
            categories[covariate.name] = np.array([np.flatnonzero(present), shares[present]])
        if covariate.levels is None:
            sds[mine] = table.sds[own]
    return {
        "source": "baseline table",
        "means": means[None],
        "sds": sds,
        "effective_size": float(table.n),
        "df": table.n - 1,
        "categories": categories,
        "notes": list(table.notes),
        "from_study": table.from_study and table.from_study.name,
        "arms": table.from_study and _printed_arms(table.from_study, encoding),
    }


def _printed_arms(study: PublishedStudy, encoding: Encoding) -> dict[str, PrintedArm]:
    def known(names: list[str], values: Floats) -> dict[str, float]:
        return {k: v for k, v in zip(names, values.tolist(), strict=True) if np.isfinite(v)}

    means = from_terms(study.means, encoding)
    return {
        arm: PrintedArm(
            n=int(study.n[a]),
            means=known(feature_names(encoding), means[a]),
            sds=known(encoding.terms, study.sds[a]),
            medians=known(encoding.terms, study.medians[a]),
            estimated=[name for name in study.from_quartiles if name in encoding.names],
        )
        for a, arm in enumerate(study.arms)
    }


def sampling_error(target: TargetSummary, in_trials: Floats, encoding: Encoding) -> TargetError:
    """A baseline table gives no correlations, so V borrows the covariance within the trials."""
    if target.covariance_of_means is not None:
        return TargetError(target.covariance_of_means, target.effective_size, target.df)
    if not target.features:
        return TargetError(np.empty((0, 0)), np.inf)
    owner: Ints = feature_owners(encoding)
    own, maps = [], []
    for j, covariate in enumerate(encoding.covariates):
        mine = owner == j
        means, block = target.means[0, mine], np.diag(target.sds[mine] ** 2)
        if covariate.levels is not None:
            block = np.diag(means) - np.outer(means, means)
        own.append(block)
        whitening = pseudo_power(in_trials[np.ix_(mine, mine)], -0.5, rtol=1e-10)
        maps.append(pseudo_power(block, 0.5, rtol=1e-10) @ whitening)
    borrowed = block_diag(*maps) @ in_trials @ block_diag(*maps).T
    covariance = np.where(owner[:, None] == owner, block_diag(*own), borrowed)
    return TargetError(covariance / target.effective_size, target.effective_size, target.df)


def covariance_of_mean(values: Floats, population: Population) -> Floats:
    """Of the columns' weighted means, in which a person's influence is w(x − x̄)/Σw."""
    shares = population.weights / population.weights.sum()
    influence = values - shares @ values
    influence *= shares[:, None]
    if (design := population.design) is None:
        return sandwich(influence) * (len(shares) / max(len(shares) - 1, 1))
    return sandwich(influence, design.cluster, design.stratum)
