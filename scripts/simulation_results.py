"""Refresh `docs/results` from all the replicates in FOLDER/paper, /stress and /prediction.

python scripts/simulation_results.py FOLDER
"""

import sys
from pathlib import Path

import trialbridge as tb
from trialbridge.simulation.outcomes.stress import DESIGNS, SURVIVAL

RESULTS = Path(__file__).parents[1] / "docs" / "results"
FIGURES = {"paper": ["bias_published", "coverage_default"], "stress": [], "prediction": []}

if __name__ == "__main__":
    for study, figures in FIGURES.items():
        folder = Path(sys.argv[1], study)
        summary = tb.simulate(study, folder, replicates=1)
        if study == "stress":
            summary = summary.drop(columns=["balance", "balance_mcse"])
        errors = [name for name in summary if name.endswith("_mcse")]
        summary[errors] = summary[errors].map(lambda value: float(f"{value:.2g}"))
        tables = {study: summary}
        if study == "stress":
            develop = summary.scenario.str.startswith("develop: ")
            own = summary[develop].dropna(axis=1, how="all")
            other = summary.scenario.str.startswith(tuple(s.name for s in [*SURVIVAL, *DESIGNS]))
            tables = {study: summary[~develop & ~other], "stress_develop": own}
            tables["stress_outcomes"] = summary[other]
        for name, table in tables.items():
            table.to_csv(RESULTS / f"{name}.csv", index=False, float_format="%.4g")
        for name in figures:
            drawing = (folder / "figures" / f"{name}.svg").read_bytes()
            (RESULTS / f"{study}_{name}.svg").write_bytes(drawing)
