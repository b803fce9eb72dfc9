"""The network's columns. They follow from the target's summary, which every site has."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from trialbridge.core import Bools, Floats, Ints
from trialbridge.data.studies import Encoding
from trialbridge.effects.features import feature_names, feature_owners, features
from trialbridge.learners.splines import natural_spline
from trialbridge.network.points import Shape, integration_points

LINES, SQUARES, PRODUCTS, SPLINES = range(4)
"""The tiers of columns, in the order in which a study takes as many as it has room for."""
MOST_PRODUCTS, MOST_CURVES = 45, 20
MOST_IMPUTATIONS = 5
KNOTS = np.array([-1.5, -0.5, 0.5, 1.5])
_GRID = np.linspace(-4, 4, 81)


def _spline_rotation() -> Floats:
    """Makes a natural spline's two curves orthonormal to 1, u and u², over a standard normal u."""
    root = np.exp(-(_GRID**2) / 4)[:, None] / np.sqrt(np.exp(-(_GRID**2) / 2).sum())
    return np.linalg.inv(np.linalg.qr(root * _with_spline(_GRID), mode="r"))[:, 3:]


def _with_spline(u: Floats) -> Floats:
    return np.column_stack([np.ones(len(u)), u * u, natural_spline(u, KNOTS)])


_ROTATION = _spline_rotation()


@dataclass(frozen=True)
class Basis:
    encoding: Encoding
    centre: Floats
    sds: Floats
    """The target's, by feature."""
    discrete: Bools

    @cached_property
    def scale(self) -> Floats:
        return np.where(self.discrete | (self.sds == 0), 1, self.sds)

    @cached_property
    def _owner(self) -> Ints:
        return feature_owners(self.encoding)

    @cached_property
    def _curved(self) -> Ints:
        """The continuous features to which the plan gave no spline."""
        alone = np.bincount(self._owner, minlength=1)[self._owner] == 1
        curved = np.flatnonzero(alone & ~self.discrete & (self.sds > 0))
        return curved if len(curved) <= MOST_CURVES else curved[:0]

    @cached_property
    def pairs(self) -> Ints:
        names = feature_names(self.encoding)
        plain = sorted(
            (k for k, name in enumerate(names) if name[-1] != "'"), key=names.__getitem__
        )
        pairs = [pair for pair in combinations(plain, 2) if len({*self._owner[[*pair]]}) == 2]
        return np.array(pairs if len(pairs) <= MOST_PRODUCTS else [], int).reshape(-1, 2)

    @cached_property
    def names(self) -> list[str]:
        names = feature_names(self.encoding)
        return [
            *names,
            *(f"{names[k]}²" for k in self._curved),
            *(f"{names[i]} × {names[j]}" for i, j in self.pairs),
            *(f"{names[k]}, spline {order}" for k in self._curved for order in (1, 2)),
        ]

    @cached_property
    def tier(self) -> Ints:
        curved = len(self._curved)
        return np.repeat(np.arange(4), [len(self.centre), curved, len(self.pairs), 2 * curved])

    @cached_property
    def covariates(self) -> Ints:
        """Columns by two: those of which each is made."""
        single = [np.arange(len(self.centre)), self._curved, np.repeat(self._curved, 2)]
        lines, squares, splines = (np.column_stack([k, k]) for k in single)
        return self._owner[np.vstack([lines, squares, self.pairs, splines])]

    @cached_property
    def group(self) -> Ints:
        """0 for the lines, then one for each square, product and spline."""
        shrunk = self.tier > LINES
        return np.cumsum(shrunk & ~np.char.endswith(np.array(self.names, str), ", spline 2"))

    def columns(self, x: Floats) -> Floats:
        """From rows of covariates. Whatever is made of a missing one is missing."""
        u = (features(x, self.encoding) - self.centre) / self.scale
        curved = u[:, self._curved]
        splines = _with_spline(curved.ravel()) @ _ROTATION
        products = u[:, self.pairs[:, 0]] * u[:, self.pairs[:, 1]]
        return np.hstack([u, curved**2 - 1, products, splines.reshape(len(u), 2 * curved.shape[1])])

    def people(self, means: Floats, sds: Floats, shape: Shape) -> Floats:
        """The columns of integration points, from the features' means and SDs."""
        terms = np.isin(feature_names(self.encoding), self.encoding.terms)
        columns = self.columns(integration_points(means[terms], sds[terms], self.encoding, shape))
        lines = columns[:, : len(means)]
        lines += (means - self.centre) / self.scale - lines.mean(axis=0)
        return columns


def basis_of(encoding: Encoding, means: Floats, sds: Floats, categories: Collection[str]) -> Basis:
    """From the fields of a target's summary."""
    discrete = np.isin(encoding.names, list(categories))[feature_owners(encoding)]
    return Basis(encoding, means.mean(axis=0), sds, discrete)


def skewness(x: Floats, weights: Floats | None = None) -> Floats:
    """Of each column's observed values, coarsely rounded so that it describes nobody."""
    shares = ~np.isnan(x) * (1.0 if weights is None else weights[:, None])
    shares = shares / np.maximum(shares.sum(axis=0), 1e-300)
    centred = np.nan_to_num(x - np.nansum(shares * x, axis=0))
    variances = np.sum(shares * centred**2, axis=0)
    third = np.sum(shares * centred**3, axis=0)
    return np.round(4 * third / np.where(variances > 0, variances**1.5, np.inf)).clip(-16, 16) / 4
