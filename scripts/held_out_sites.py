"""Hold out each site in turn, carry the others' effect to it, and set that beside its own.

    python scripts/held_out_sites.py FOLDER > docs/results/held_out_sites.csv

FOLDER holds `opt/` (R package medicaldata) and `manylabs/` (sdamr). The sites of each are in
`trials.csv` and `target_truth.csv`. The transport never sees a held-out site's outcomes.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from scipy.special import ndtr

import trialbridge as tb

OPT = "pocket_depth0 bleeding0 plaque0 age bmi black public_assistance tobacco"
AGES = {"variables": {"age": {"min": 10, "max": 100}}}
ANALYSES = {
    "opt": {"control": "control", "covariates": OPT.split(), "imputations": 5},
    "manylabs": {"control": "low_anchor", "covariates": ["age", "male"], "imputations": 2} | AGES,
}
COLUMNS = ["method", "estimate", "se", "ci_low", "ci_high", "pi_low", "pi_high", "trials"]


def compared(folder: Path, options: dict) -> Iterator[pd.DataFrame]:
    rows = pd.concat([pd.read_csv(folder / name) for name in ("trials.csv", "target_truth.csv")])
    for name, site in rows.groupby("study"):
        target = site[options["covariates"]]
        try:
            own = tb.transport(site, target, methods=["unweighted"], **options).pooled
            result = tb.transport(rows[rows.study != name], target, **options)
        except tb.InputError as error:
            print(f"{folder.name}, {name}: {error}", file=sys.stderr)
            continue
        others = result.pooled[COLUMNS]
        gap = (others.estimate - own.estimate[0]) / (others.se**2 + own.se[0] ** 2) ** 0.5
        others = others.assign(p_gap=2 * ndtr(-gap.abs()), heads=others.method == result.primary)
        both = pd.concat([own[COLUMNS].assign(method="the site's own"), others])
        yield both.assign(data=folder.name, site=name).set_index(["data", "site"])


if __name__ == "__main__":
    found = [
        table
        for name, options in ANALYSES.items()
        for table in compared(Path(sys.argv[1], name), options)
    ]
    pd.concat(found).to_csv(sys.stdout, float_format="%.5g")
