"""What the baseline risk as a modifier, and treatment weights in registries, gain and cost.

python benchmarks/prediction_options.py [replicates]
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from trialbridge.simulation.prediction import SETTINGS, score

DIFFERING = SETTINGS["baselines differ"]
CHOSEN = replace(DIFFERING, selection=1.0)
COMPARED = {
    "risk_modifier": {
        "no modification": SETTINGS["identical studies"],
        "other modifiers": DIFFERING,
        "effects follow the risk": replace(DIFFERING, modification=0, risk=-0.4),
    },
    "treatment_weights": {
        "treatment at random": DIFFERING,
        "chosen by x1, linear prognosis": CHOSEN,
        "chosen by x1, curved prognosis": replace(CHOSEN, curvature=0.3),
    },
}


def main(replicates: int = 100) -> None:
    rows = [
        {"option": option, "setting": name, "on": on} | row
        for option, settings in COMPARED.items()
        for name, setting in settings.items()
        for on in (False, True)
        for k in range(replicates)
        for row in score(setting, 0, k, approaches=["hierarchical"], **{option: on})
    ]
    means = pd.DataFrame(rows).groupby(["option", "setting", "on"], sort=False).mean(True)
    print(means.assign(rmse=np.sqrt(means.effect_mse))[["rmse", "effect_coverage"]].round(3))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
