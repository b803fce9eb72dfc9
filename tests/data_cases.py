"""A small synthetic trial, and short ways to load it."""

import numpy as np
import pandas as pd
import pytest

from trialbridge.core.errors import InputError
from trialbridge.data.load import load
from trialbridge.data.options import Options

COUNT = {"outcome_type": "count", "exposure": "years"}
LEVELS = ["None", "mild", "moderate", "severe"]
ORDINAL = {"outcome_levels": LEVELS}


def trials(n=60, seed=0, studies=("A", "B")):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "study": np.resize(np.repeat(studies, 2), n),
            "arm": np.resize(["placebo", "active"], n),
            "outcome": rng.normal(0, 9, n).round(2),
            "age": rng.normal(50, 10, n).round(1),
            "sex": rng.choice(["F", "M"], n),
        }
    )


def counts(n=400, seed=0, studies=("A", "B"), years=1):
    rng = np.random.default_rng(seed + 1)
    exposure = years * rng.uniform(0.5, 1.5, n).round(2)
    events = rng.poisson(exposure * rng.gamma(2, 0.75, n))
    return trials(n, seed, studies).assign(years=exposure, outcome=events)


def graded(n=400, seed=0):
    return trials(n, seed).assign(outcome=np.random.default_rng(seed + 1).choice(LEVELS, n))


def schools(clusters=12, size=10, seed=0):
    n = clusters * size
    school = np.arange(n) % clusters
    arm = np.where(school % 2, "active", "placebo")
    return trials(n, seed, ["A"]).assign(school=school, arm=arm)


def loaded(tables, target=None, *, extra=(), lacking="stop", partial=False, **options):
    options = Options.parse({"control": "placebo", "covariates": ["age", "sex"]} | options, "test")
    return load(tables, options, target, extra=extra, lacking=lacking, partial=partial)


def stops(*phrases, tables, **keys):
    """Check that loading stops with each phrase, and return the message."""
    with pytest.raises(InputError) as caught:
        loaded(tables, **keys)
    for words in phrases:
        assert words in str(caught.value)
    return str(caught.value)


def assert_same(found, expected):
    assert found.encoding == expected.encoding
    for one, other in zip(found.studies, expected.studies, strict=True):
        assert (one.name, one.arms) == (other.name, other.arms)
        for field in ("arm", "x", "y"):
            np.testing.assert_allclose(getattr(one, field), getattr(other, field), rtol=1e-13)


def with_cell(frame, column, value, row=3):
    frame = frame.astype({column: object})
    frame.loc[row, column] = value
    return frame


def least(min_cell=5, event=None):
    """The options that disclosure control reads."""
    return Options(control="placebo", covariates=["age"], min_cell=min_cell, event=event)
