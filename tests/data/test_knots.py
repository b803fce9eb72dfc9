"""`init` proposes knots for a clearly curved covariate, and writes the files' labels."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import trialbridge as tb
from trialbridge.data.draft.curvature import rounded_knots
from trialbridge.data.draft.plan import draft_plan

KINDS = ["continuous", "binary", "count", "ordinal", "time"]


def patients(kind, bend, n=1000, seed=0):
    """On the link's scale, `age` has the square term `bend`. `marker` is straight and skewed."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    age, arm = rng.normal(size=n), rng.integers(2, size=n)
    marker = np.exp(0.3 * age + rng.normal(0, 0.4, n))
    eta = 0.5 * age + bend * (age**2 - 1) + 0.6 * (marker - 1) - 0.4 * arm
    if kind == "continuous":
        response = {"outcome": eta + rng.normal(size=n) * np.sqrt(marker)}
    elif kind == "binary":
        response = {"outcome": np.where(eta + rng.logistic(size=n) > 0.7, "yes", "no")}
    elif kind == "count":
        at_risk = rng.uniform(0.5, 2, n)
        rate = at_risk * np.exp(eta) * rng.gamma(3, 1 / 3, n)
        response = {"outcome": rng.poisson(rate), "exposure": at_risk}
    elif kind == "ordinal":
        response = {"outcome": np.digitize(eta + rng.logistic(size=n), [-1, 0, 1, 2])}
    else:
        death, end = (rng.exponential(size=n) / np.exp(eta)) ** 0.7, rng.uniform(0.3, 2, n)
        response = {"time": np.minimum(death, end), "status": 1 * (death <= end)}
    frame = pd.DataFrame({"study": "S", "arm": np.where(arm, "drug", "placebo"), **response})
    return frame.assign(
        age=(60 + 9 * age).round(2), marker=pd.Series(marker).mask(rng.random(n) < 0.1)
    )


def proposed(*files):
    lines = re.findall(r"^# (variables\..*)$", draft_plan(files, Path()), re.MULTILINE)
    return tomllib.loads("\n".join(lines)).get("variables", {})


def knots(frame, folder):
    frame.to_csv(folder / "trial.csv", index=False)
    return proposed(folder / "trial.csv")


@pytest.mark.parametrize("kind", KINDS)
def test_only_what_is_curved_on_the_links_scale_gets_knots(kind, tmp_path):
    assert list(knots(patients(kind, 0.4), tmp_path)) == ["age"]
    assert knots(patients(kind, 0, n=5000), tmp_path) == {}


def test_a_missing_code_is_no_curve(tmp_path):
    frame = patients("continuous", 0)
    frame.loc[1, "marker"] = 999
    assert knots(frame, tmp_path) == {}


@pytest.mark.parametrize("scale", [1e-4, 0.3, 1, 7, 1e5])
def test_knots_are_round_and_near_their_quantiles(scale):
    values = scale * np.random.default_rng(1).lognormal(size=500)
    own, exact = rounded_knots(values), np.quantile(values, [0.05, 0.35, 0.65, 0.95])
    assert np.abs(own - exact).max() < np.diff(exact).min() / 2
    assert all(float(f"{knot:.2g}") == knot for knot in own)


def test_a_long_table_of_one_parameter_gives_its_last_visit(tmp_path):
    frame = patients("continuous", 0.4).rename_axis("USUBJID").reset_index()
    frame.drop(columns="outcome").to_csv(tmp_path / "adsl.csv", index=False)
    last = frame[["USUBJID"]].assign(PARAM="Pain (mm)", AVISITN=8, AVAL=frame["outcome"])
    pd.concat([last[::-1], last.assign(AVISITN=0, AVAL=1)]).to_csv(
        tmp_path / "adqs.csv", index=False
    )
    variables = proposed(tmp_path / "adsl.csv", tmp_path / "adqs.csv")
    assert list(variables["age"]) == ["knots"]
    assert variables["outcome"] == {"label": "Pain", "unit": "mm"}


def test_the_drafts_labels_and_knots_run_once_uncommented(tmp_path):
    words = 'Age "at\\ entry"'
    frame = patients("continuous", 0.4).rename(columns={"age": "âge"})
    labels = {"âge": f"{words} (years)", "outcome": "Analysis Value"}
    pyreadstat.write_sav(frame, str(tmp_path / "trial.sav"), column_labels=labels)
    assert proposed(tmp_path / "trial.sav") == {
        "âge": {"label": words, "unit": "years", "knots": [45, 55, 65, 75]}
    }
    text = draft_plan([tmp_path / "trial.sav"], tmp_path).replace("covariates = []", "")
    plan = tmp_path / "plan.toml"
    plan.write_text(re.sub(r"(?m)^# (variables\.|covariates =)", r"\1", text), "utf-8")
    assert "1,000" in str(tb.check(plan))
