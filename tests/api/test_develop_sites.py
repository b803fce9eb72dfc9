"""`develop` through the command line, with each study in a folder and a process of its own."""

import subprocess
import sys

import pandas as pd
import pytest
from develop_data import SIZES, network
from plans import write_plan
from report_pages import Page

import trialbridge as tb
from trialbridge.cli import main
from trialbridge.simulation.arthritis import arthritis

SETTINGS = {
    "control": "DMARDs",
    "covariates": ["sex", "bmi", "haq", "das28_0"],
    "variables": {"sex": {"levels": ["F", "M"]}},
    "imputations": 3,
    "develop": {"registries": ["Registry A", "Registry B"], "registry_weights": [0.5]},
}


def test_two_trips_give_the_models_and_scores_of_a_single_run(tmp_path, capsys):
    studies = arthritis().query("study != 'Trial 2'")
    sites = [
        write_plan(tmp_path / s, rows, **SETTINGS).parent for s, rows in studies.groupby("study")
    ]
    centre, results = write_plan(tmp_path / "centre", **SETTINGS), tmp_path / "results"

    def trip(*arguments):
        for site in sites:
            command = [sys.executable, "-m", "trialbridge", *arguments, "-o", "out"]
            subprocess.run(command, cwd=site, check=True)
        return tb.pool(centre, [site / "out" for site in sites], results)

    assert trip("summarize", "plan.toml").performance.empty
    pooled = trip("validate", "plan.toml", results)
    single = tb.run(write_plan(tmp_path, studies, **SETTINGS))
    assert set(pooled.performance.validation) == {"internal", "external"}
    for name in single.tables.keys() - {"baseline", "missingness"}:
        table = single.tables[name]
        pd.testing.assert_frame_equal(pooled.tables[name], table, rtol=0, atol=1e-10, obj=name)
    # A site does not count an arm's few missing values.
    gaps = single.missingness
    few = gaps.eval("missing < 5 and variable != 'outcome'")
    assert pooled.missingness.missing.equals(gaps.missing.mask(few, 0))
    same = pooled.baseline.n == single.baseline.n
    pd.testing.assert_frame_equal(pooled.baseline[same], single.baseline[same], rtol=0, atol=1e-10)

    model, patients, output = results / "model.json", tmp_path / "trials.csv", tmp_path / "p.csv"
    assert main(["predict", str(model), str(patients), "-o", str(output)]) == 0
    expected = single.model.predict(patients)
    pd.testing.assert_frame_equal(pd.read_csv(output), expected, atol=1e-10, check_dtype=False)
    assert main(["predict", str(model), str(patients), "-o", str(patients)]) == 2
    assert "one of the inputs" in capsys.readouterr().err


@pytest.mark.parametrize("registries", [[], ["north", "south"]])
@pytest.mark.parametrize("with_the_others", [False, True])
def test_scores_from_a_site_that_only_validated_are_reported(registries, with_the_others, tmp_path):
    keys = {"control": "usual", "covariates": ["age"], "develop": {"registries": registries}}
    home = write_plan(tmp_path / "home", network(), **keys)
    abroad = write_plan(tmp_path / "abroad", network({"abroad": SIZES["north"]}, seed=9), **keys)
    out, results = tmp_path / "out", tmp_path / "results"
    tb.summarize(home, out)
    tb.pool(home, out, results)
    for site in [abroad, home] if with_the_others else [abroad]:
        tb.validate(site, results, out)
    fit = tb.pool(home, out, results)
    assert fit.performance.query("study == 'abroad' and metric == 'mse'").n.max() == 400
    page = Page((results / "report.html").read_text("utf-8"))
    assert "scored on 1 further study" in page.text
    assert ["abroad"] in page.table("Internal-external validation: mean squared error")
