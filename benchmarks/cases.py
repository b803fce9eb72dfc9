"""Synthetic inputs for whole analyses, of any size and with any feature."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

OUTCOME_OPTIONS = {
    "continuous": {},
    "binary": {"event": 1},
    "time": {"event": 1, "time": "months", "horizon": 24},
    "count": {"outcome_type": "count", "exposure": "years"},
    "ordinal": {"outcome_levels": [0, 1, 2, 3, 4]},
}


@dataclass(frozen=True)
class Case:
    name: str
    job: str
    trials: int = 5
    patients: int = 300
    others: int = 1500
    """Rows of the target, or of the registry."""
    covariates: int = 8
    """One in four has three categories, and one in four has two values."""
    outcome: str = "continuous"
    missing: float = 0.0
    """The share that lacks each of two covariates."""
    dropout: float = 0.0
    clusters: int = 0
    """In each study."""
    treatments: int = 1
    """Beside the control. Each study has one of them."""
    published: int = 0
    """Further trials that are known only from print."""
    subgroups: bool = False


class Inputs(NamedTuple):
    studies: pd.DataFrame
    target: pd.DataFrame | None
    published: pd.DataFrame | None
    options: dict


def outcomes(rng: np.random.Generator, y: np.ndarray, kind: str) -> dict:
    if kind == "time":
        event, lost = rng.exponential(40 * np.exp(-0.4 * y)), rng.uniform(6, 48, len(y))
        return {"months": np.minimum(event, lost).round(2), "outcome": 1 * (event < lost)}
    if kind == "count":
        years = rng.uniform(0.5, 2, len(y)).round(2)
        return {"years": years, "outcome": rng.poisson(years * np.exp(0.3 * y))}
    if kind == "ordinal":
        return {"outcome": np.digitize(y, [-0.5, 0.5, 1, 2])}
    return {"outcome": 1 * (y > 1) if kind == "binary" else y.round(3)}


def people(rng: np.random.Generator, n: int, case: Case, shift: float, study: int) -> pd.DataFrame:
    x = rng.normal(size=(n, case.covariates)) + shift * (np.arange(case.covariates) < 3)
    treated, columns = rng.random(n) < 0.5, {}
    if case.clusters:
        clinics = case.clusters * max(n // case.patients, 1)
        columns["clinic"] = np.arange(n) % clinics
        treated = columns["clinic"] % 2 == 1
    y = 0.5 * x[:, :4].sum(axis=1) + treated * (0.5 + 0.3 * x[:, 0]) + rng.normal(size=n)
    drug = "drug" + "+" * (study % case.treatments)
    columns |= {"study": f"T{study}", "arm": np.where(treated, drug, "placebo")}
    columns |= outcomes(rng, y, case.outcome)
    if case.dropout:
        columns["visit"] = (y + rng.normal(size=n)).round(3)
        leaves = rng.random(n) < 2 * case.dropout * (columns["visit"] > 0.5)
        columns["outcome"] = pd.Series(columns["outcome"]).mask(leaves)
    for j, values in enumerate(x.T):
        forms = [values.round(3), (values > 0) * 1, np.exp(values / 2).round(2), None]
        column = (
            forms[j % 4] if j % 4 < 3 else np.array(list("abc"))[np.digitize(values, [-0.5, 0.5])]
        )
        columns[f"x{j}"] = pd.Series(column).mask(rng.random(n) < case.missing * (j in (0, 3)))
    return pd.DataFrame(columns)


def printed(rows: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A continuous outcome's results and baseline table, with a row for each arm."""
    arms = pd.get_dummies(rows, columns=names[3::4], prefix_sep="=").groupby(["study", "arm"])
    means, sds = arms.mean(), arms.std()
    table = means.drop(columns=["outcome", *names[::2]]).assign(n=arms.size())
    table = table.assign(mean=means.outcome, sd=sds.outcome)
    numbers = means[names[::2]].add_suffix("_mean"), sds[names[::2]].add_suffix("_sd")
    return pd.concat([table, *numbers], axis=1).round(3).reset_index()


def prepared(case: Case) -> Inputs:
    rng, names = np.random.default_rng(11), [f"x{j}" for j in range(case.covariates)]
    studies = [people(rng, case.patients, case, 0.3, i) for i in range(case.trials)]
    other = people(rng, case.others, case, 0, 0).assign(study="registry")
    whole = replace(case, missing=0, dropout=0)
    in_print = [
        people(rng, case.patients, whole, 0.1, case.trials + i) for i in range(case.published)
    ]
    published = printed(pd.concat(in_print), names) if in_print else None
    options = {"control": "placebo", "covariates": names, **OUTCOME_OPTIONS[case.outcome]}
    options |= {"auxiliary": ["visit"]} if case.dropout else {}
    options |= {"subgroups": ["x1", "x3"]} if case.subgroups else {}
    if case.job == "transport":
        return Inputs(pd.concat(studies, ignore_index=True), other[names], published, options)
    rows = pd.concat([*studies, other], ignore_index=True)
    return Inputs(rows, None, published, options | {"registries": ["registry"]})


def write_plan(folder: Path, case: Case, given: Inputs) -> None:
    cluster = ', cluster = "clinic"' if case.clusters else ""
    lines = [f'data = [{{file = "studies.csv"{cluster}}}]']
    given.studies.to_csv(folder / "studies.csv", index=False)
    if given.target is not None:
        given.target.to_csv(folder / "target.csv", index=False)
        lines += ['target.file = "target.csv"']
    if given.published is not None:
        given.published.to_csv(folder / "published.csv", index=False)
        lines += ['published = [{file = "published.csv"}]']
    categories = given.options["covariates"][3::4]
    lines += [f'variables.{name}.levels = ["a", "b", "c"]' for name in categories]
    lines += [f"[{case.job}]", *(f"{k} = {json.dumps(v)}" for k, v in given.options.items())]
    (folder / "plan.toml").write_text("\n".join(lines))
