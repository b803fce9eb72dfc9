"""The studies' log-likelihoods near any coefficients, from their moments or their tables."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from trialbridge.core import FitError, Floats, Ints
from trialbridge.data.studies import PublishedStudy
from trialbridge.effects.network.moments import expected_quadratic
from trialbridge.effects.network.populations import Populations
from trialbridge.effects.summary import ArmMoments, StudyMoments
from trialbridge.network.multilevel import NetworkArms
from trialbridge.network.published import PublishedArms
from trialbridge.outcomes.base import OutcomeType

# An arm's residual variance is drawn towards its treatment's, and that towards everyone's, by these
# degrees of freedom. With a skewed outcome, a small arm's own would move with its errors.
TREATMENT_DF, OVERALL_DF = 100, 6


class Likelihoods:
    """The arms with rows come first. Outcomes are standardised by `centre` and `unit`."""

    def __init__(
        self,
        moments: Sequence[StudyMoments],
        published: Sequence[PublishedStudy],
        people: Populations,
        arms: NetworkArms,
        outcome: OutcomeType,
        lines: Sequence[Ints],
    ) -> None:
        rows = [arm for study in moments for arm in study.arms]
        self.arms, self.outcome, self.family = arms, outcome, outcome.family
        self.rows, self.lifts = rows, people.lifts
        self.n = np.concatenate([[arm.n for arm in rows], *(study.n for study in published)])
        self.mean, self.sd = _overall(rows, published)
        if not outcome.can_pool(self.sd):
            raise FitError("the outcome does not vary within its arms")
        self.centre, self.unit = outcome.units(self.mean, self.sd)
        self.size = np.array([arm.effective_size for arm in rows])
        self.exposure = self.n.astype(float)
        if outcome.per_exposure:
            self.size *= self.unit
            printed = (s.n if s.exposure is None else self.unit * s.exposure for s in published)
            self.exposure = np.concatenate([self.size, *printed])
        # Each treatment gains half an event and half a non-event over all its patients, as in
        # `one_stage`, so that its maximum is finite.
        self.added = (1 / np.bincount(arms.treatment, self.exposure))[arms.treatment]
        self.added *= not outcome.exact_quadratic

        width, count = len(people.scale), len(rows)
        self.y = (np.array([arm.means[-1] for arm in rows]) - self.centre) / self.unit
        self.y_variance = np.array([arm.covariance[-1, -1] for arm in rows]) / self.unit**2
        self.means, self.with_y, self.correction = np.zeros((3, count, width))
        self.covariances = np.zeros((count, width, width))
        self.imputed = {}
        for a, arm in enumerate(rows):
            lift = people.lifts[arms.study[a]]
            self.means[a] = lift @ np.r_[1, arm.means[:-1]]
            self.covariances[a] = lift[:, 1:] @ arm.covariance[:-1, :-1] @ lift[:, 1:].T
            self.with_y[a] = lift[:, 1:] @ arm.covariance[:-1, -1] / self.unit
            if arm.correction is not None:
                self.correction[a] = lift @ arm.correction / self.unit
            if arm.imputation_variances is not None:
                own = np.r_[0, lines[arms.study[a]] + 1]
                root = np.eye(width)[:, own]
                root[0, 1:] = -self.means[a, own[1:]]
                sds = np.sqrt(np.abs(arm.imputation_variances))
                on_link = self.unit if outcome.exact_quadratic else 1
                self.imputed[a] = root * people.scale[own] * sds / on_link
        self.df = np.array([study.df or np.inf for study in moments] + [np.inf] * len(published))
        self.of_rows = arms.of[: len(moments)]
        self.published = list(
            zip(published, people.published, arms.of[len(moments) :], strict=True)
        )

    @property
    def times(self) -> int:
        """How many columns of time follow the others."""
        return 0

    @cached_property
    def cluster_df(self) -> Floats:
        """By treatment: Satterthwaite's, over its studies."""
        treatment, sizes = self.arms.treatment, np.r_[self.size, self.exposure[len(self.size) :]]
        errors = np.bincount(treatment, sizes**2 / self.df[self.arms.study])
        return np.where(errors > 0, np.bincount(treatment, sizes) ** 2, np.inf) / np.maximum(
            errors, 1e-300
        )

    @cached_property
    def tables(self) -> list[tuple[Ints, PublishedArms]]:
        return [(own, self._in_units(study, points, own)) for study, points, own in self.published]

    def _in_units(self, study: PublishedStudy, points: Floats, arms: Ints) -> PublishedArms:
        unit = 1 if study.scale and study.scale.is_ratio else self.unit
        outcomes, n, added = study.outcomes / unit, self.exposure[arms], self.added[arms]
        if study.scale is None:
            outcomes, n = (outcomes - self.centre / unit + added / 2) / (1 + added), n * (1 + added)
        return PublishedArms(points, n, outcomes, study.ses / unit, study.scale, self.family)

    def start(self) -> Floats:
        """No slopes, and each arm at its own mean, drawn a little towards everyone's."""
        overall = (self.mean - self.centre) / self.unit
        own = [self.y, *(np.where(t.scale is None, t.outcomes, overall) for _, t in self.tables)]
        start = np.zeros((len(self.n), self.means.shape[1]))
        means = (self.exposure * np.concatenate(own) + overall) / (self.exposure + 1)
        start[:, 0] = self.family.link(self.family.inside(means))
        return start

    def quadratics(self, coefficients: Floats, spent: float) -> list[tuple[Floats, Floats]]:
        count = len(self.y)
        own, added = coefficients[:count], self.added[:count, None]
        expected, h = expected_quadratic(self.family, self.means, self.covariances, own)
        observed = self.with_y + (self.y[:, None] + added / 2) * self.means
        weights = (self.size / self._dispersions(own, spent))[:, None]
        h *= (weights * (1 + added))[..., None]
        g = weights * (observed - (1 + added) * (expected + self.correction))
        g += (h @ own[..., None])[..., 0]
        tables = [table.quadratic(coefficients[arms]) for arms, table in self.tables]
        return self._by_study(h, g) + tables

    def _by_study(self, h: Floats, g: Floats) -> list[tuple[Floats, Floats]]:
        """From those of each arm with rows."""
        width, studies = g.shape[1], []
        for a, noise in self.imputed.items():
            root = np.pad(noise, [(0, width - len(noise)), (0, 0)])
            # As if the arm's coefficients had further noise, with the covariance root·rootᵀ.
            across = h[a] @ root
            gain = across @ np.linalg.inv(np.eye(root.shape[1]) + root.T @ across)
            h[a], g[a] = h[a] - gain @ across.T, g[a] - gain @ (root.T @ g[a])
        for arms in self.of_rows:
            blocks = np.zeros((len(arms), width, len(arms), width))
            blocks[np.arange(len(arms)), :, np.arange(len(arms))] = h[arms]
            studies.append((blocks.reshape(len(arms) * width, -1), g[arms].ravel()))
        return studies

    def residual_share(self, spent: float) -> float:
        """Of the patients with rows: the share of their degrees of freedom that the fit leaves."""
        return float(max(1 - spent * len(self.y) / len(self.n) / max(self.size.sum(), 1), 0.1))

    def _dispersions(self, coefficients: Floats, spent: float) -> Floats:
        if not (self.family.dispersions and len(self.y)):
            return np.ones(len(self.y))
        explained = np.einsum("ai,aij,aj->a", coefficients, self.covariances, coefficients)
        level = self.y - np.sum(self.means * coefficients, axis=1)
        residual = self.y_variance - 2 * np.sum(self.with_y * coefficients, axis=1) + explained
        squares = self.size * np.maximum(residual + level**2, 1e-8) / self.residual_share(spent)
        treatment = self.arms.treatment[: len(self.y)]
        overall = OVERALL_DF * squares.sum() / self.size.sum()
        typical = (np.bincount(treatment, squares) + overall) / (
            np.bincount(treatment, self.size) + OVERALL_DF
        )
        return (squares + TREATMENT_DF * typical[treatment]) / (self.size + TREATMENT_DF)


def _overall(
    rows: Sequence[ArmMoments], published: Sequence[PublishedStudy]
) -> tuple[float, float]:
    """The outcome's mean, and its SD within arms; 0.5 and 1 where nothing tells them."""
    means = [(arm.means[-1], arm.n) for arm in rows]
    variances = [(max(arm.covariance[-1, -1], 0), arm.n) for arm in rows]
    for study in published:
        sizes = 1 / study.n
        if study.scale is None:
            means += zip(study.outcomes, study.n, strict=True)
        else:
            sizes = sizes + sizes[np.isnan(study.outcomes)]
        printed = ~np.isnan(study.ses)
        variances += zip((study.ses**2 / sizes)[printed], study.n[printed], strict=True)
    mean, variance = (
        np.average([value for value, _ in pairs], weights=[n for _, n in pairs]) if pairs else usual
        for pairs, usual in ((means, 0.5), (variances, 1.0))
    )
    return float(mean), float(np.sqrt(variance))
