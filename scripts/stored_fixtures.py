"""Write this release's stored files, from synthetic data, for every later release to open.

python scripts/stored_fixtures.py
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import trialbridge as tb

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "benchmarks"))

from cases import Case, prepared, write_plan  # noqa: E402

FEATURES = {
    "continuous": {"covariates": 4, "missing": 0.1, "dropout": 0.2, "published": 1},
    "binary": {"outcome": "binary", "clusters": 12},
    "time": {"outcome": "time"},
    "count": {"outcome": "count"},
    "ordinal": {"outcome": "ordinal"},
}
SIZES = {"trials": 2, "patients": 240, "others": 300, "covariates": 2}


def store(case: Case, site: Path, folder: Path) -> None:
    given = prepared(case)
    given.options.update(better="lower", imputations=3)
    if case.job == "develop":
        given.options["approaches"] = ["hierarchical"]
    elif case.covariates > 3:
        given.options["subgroups"] = ["x1"]
    write_plan(site, case, given)
    plan, exports = site / "plan.toml", site / "exports"
    tb.summarize(plan, exports)
    result = tb.pool(plan, exports, site / "results")
    if case.job == "develop":
        tb.validate(plan, site / "results", exports)
        result = tb.pool(plan, exports)
    folder.mkdir(parents=True)
    for path in [plan, *site.glob("published.csv"), *exports.glob("*.json")]:
        shutil.copy(path, folder)
    if case.job == "transport":
        result.scales.to_csv(folder / "scales.csv", index=False)
        return
    result.performance.to_csv(folder / "performance.csv", index=False)

    models = folder / "models"
    models.mkdir()
    result.model.save(models / "developed.json")
    clinic = given.studies[given.studies.study == "registry"].assign(study="clinic")
    clinic.to_csv(site / "clinic.csv", index=False)
    new_site = site / "clinic.toml"
    new_site.write_text('registries = ["clinic"]\ndata = [{file = "clinic.csv"}]\n')
    (model,) = tb.recalibrate(new_site, models / "developed.json", site / "updated").files
    shutil.copy(model, models / "recalibrated.json")
    (scores,) = tb.validate(new_site, models / "developed.json", site / "scored").files
    shutil.copy(scores, models / "scores.json")
    patients = clinic[given.options["covariates"]].head(6)
    patients.to_csv(models / "patients.csv", index=False)
    for name in ("developed", "recalibrated"):
        predicted = tb.load_model(models / f"{name}.json").predict(models / "patients.csv")
        predicted.to_csv(models / f"{name}.csv", index=False)


if __name__ == "__main__":
    release = ROOT / "tests" / "fixtures" / tb.__version__
    release.mkdir()  # A release's files are never written again.
    (release / "README.md").write_text(
        f"Files of release {tb.__version__}, from synthetic data, and the numbers that they gave. "
        "Every later release must open them, so never write them again.\n"
    )
    for job in ("transport", "develop"):
        for name, features in FEATURES.items():
            with TemporaryDirectory() as site:
                store(Case(name, job, **SIZES | features), Path(site), release / f"{job}-{name}")
