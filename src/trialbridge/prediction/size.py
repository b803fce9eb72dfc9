"""Refusing, before any fit, an analysis that is too large to serve."""

from collections.abc import Mapping, Sequence

import numpy as np

from trialbridge.core import InputError, Ints
from trialbridge.data import limits
from trialbridge.data.labels import fold
from trialbridge.data.studies import Encoding, Study
from trialbridge.prediction.options import HIERARCHICAL, DevelopOptions
from trialbridge.prediction.summary import FOLDS

FEWER_TERMS = "Merge arms or categories, or drop covariates."


def check_size(
    with_rows: Mapping[str, Sequence[str]],
    published: Sequence[Sequence[str]],
    encoding: Encoding,
    options: DevelopOptions,
) -> None:
    """From each study's arms."""
    treatments = len({fold(arm) for arms in (*with_rows.values(), *published) for arm in arms})
    width = 1 + len(encoding.terms) + len(options.outcome_type.shape_terms)
    size = treatments * width
    subject = f"With {width} for each of {treatments} treatments, the model would have"
    limits.check_limit(size, limits.COEFFICIENTS, subject, "coefficients", FEWER_TERMS)

    options = options.narrowed(bool(published))
    registries = sum(map(options.is_registry, with_rows))
    arms = np.array([len(own) for own in (*with_rows.values(), *published)])
    of_models = _covariances(len(with_rows) - registries, registries, options) * size**2
    needed = 8 * (of_models + _of_studies(arms, treatments, width))
    if needed > limits.MATRIX_BYTES:
        fewer = len(options.variants()) > 1 and 8 * of_models > needed / 4
        raise InputError(
            f"{len(arms):,} studies and {size:,} coefficients would take about "
            f"{-(-needed // 10**8) / 10} GB of memory, over the limit of "
            f"{limits.MATRIX_BYTES // 10**9}. {FEWER_TERMS}"
            + (f' Fewer approaches take less, too: try ["{HIERARCHICAL}"].' if fewer else "")
        )


def _covariances(trials: int, registries: int, options: DevelopOptions) -> int:
    """How many matrices as large as a model's covariance are held at once.

    There are models for each study that is scored, and without each group that is held out.
    """
    parts = FOLDS if options.split else min(registries, FOLDS) * (registries > 1)
    scored, each = registries or trials, len(options.variants()) + 1 + bool(registries)
    return each * (1 + scored + parts + min(trials, FOLDS)) + 2 * scored + 40


def _of_studies(arms: Ints, treatments: int, width: int) -> int:
    """The numbers in their fits, their mappings from θ, and their random effects' loadings."""
    own, size, effects = arms * width, treatments * width, width + 2 * treatments
    return int(np.sum(10 * own**2 + (4 * own + 5 * effects + 40 * arms) * size + 3 * effects**2))


def check_rows(studies: Sequence[Study], encoding: Encoding, options: DevelopOptions) -> None:
    terms, cuts = len(encoding.terms), len(options.outcome_type.levels) - 1
    for study in studies:
        subject = f"With {len(study.y):,} rows and {terms} terms, study '{study.name}' has"
        way_out = "Merge categories, drop covariates, or divide it into several studies."
        limits.check_limit(len(study.y) * terms, limits.STUDY_VALUES, subject, "values", way_out)
        if np.isnan(study.y).any():
            subject = f"At {cuts} cuts with {terms} terms, missing outcomes in '{study.name}' need"
            way_out = "Merge the outcome's levels or a covariate's, or drop covariates."
            limits.check_limit(cuts * terms, limits.CUT_TERMS, subject, "slopes", way_out)
