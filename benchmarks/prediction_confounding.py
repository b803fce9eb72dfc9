"""Where the error in a rare event's risk differences comes from, if registries are confounded.

python benchmarks/prediction_confounding.py [replicates]
"""

import sys
from unittest.mock import patch

import numpy as np
import pandas as pd

from trialbridge.core import Floats, stream
from trialbridge.data import options
from trialbridge.learners.glm import expit
from trialbridge.prediction.equation.predict import by_treatment, filled
from trialbridge.simulation import prediction as study

SETTING = study.SETTINGS["confounded, rare event"]
TREATED = np.mean([1 - n[0] / sum(n) for name, n in study.SIZES.items() if "registry" in name])


def differences(eta: Floats) -> Floats:
    return expit(eta[:, 1:]) - expit(eta[:, :1])


def replicate(number: int) -> list[dict[str, object]]:
    rng = stream(0, "prediction", SETTING.name, number)
    studies, seed = study.draw_studies(SETTING, rng), int(rng.integers(2**31))
    x = rng.standard_normal((1000, len(study.SLOPES)))
    truth = study._linear_predictors(SETTING, x)
    # If the shift is unmeasured prognosis, those who were treated have it on every treatment.
    frail = truth + rng.normal(*SETTING.confounding, (len(x), 1))
    controls = differences(truth)
    everyone = (1 - TREATED) * controls + TREATED * differences(frail)
    rows = []
    for shared in (False, True):
        with patch.object(options, "OURS", options.Conventions(shared_confounding=shared)):
            model = study.fit(studies, SETTING, seed, approaches=["hierarchical"])["hierarchical"]
        eta = filled(model, x) @ by_treatment(model).T
        baseline = (eta - truth)[:, :1]
        errors = {
            "baseline": baseline,
            "log odds ratio": (eta - truth - baseline)[:, 1:],
            "risk difference": differences(eta) - controls,
            "with the true baseline": differences(eta - baseline) - controls,
            "with the true odds ratios": differences(truth + baseline) - controls,
            "against all patients": differences(eta) - everyone,
        }
        rows += [
            {"error": name, "shared": shared, "bias": error.mean(), "mse": np.mean(error**2)}
            for name, error in errors.items()
        ]
    return rows


def main(replicates: int = 1000) -> None:
    rows = pd.DataFrame([row for number in range(replicates) for row in replicate(number)])
    for name, own in rows.groupby("error", sort=False):
        before, after = (own[own.shared == on].reset_index() for on in (False, True))
        ratio = after.mse.mean() / before.mse.mean()
        mcse = (after.mse - ratio * before.mse).sem() / before.mse.mean()
        print(
            f"{name}: bias {before.bias.mean():.4f} to {after.bias.mean():.4f},"
            f" MSE {before.mse.mean():.3g} to {after.mse.mean():.3g}, ×{ratio:.3f} ({mcse:.3f})"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
