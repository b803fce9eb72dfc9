"""Stacking (van der Laan, Polley and Hubbard, 2007), and users' scikit-learn-style learners."""

import copy
import inspect
from typing import Any

import numpy as np
import scipy

from trialbridge.core import FitError, Floats, Ints

FOLDS = 5


def stack(held_out: Floats, y: Floats, weights: Floats | float = 1.0) -> Floats:
    """The convex combination of the learners (columns) with the least held-out squared error.

    Non-negative least squares of (0, 1) on (residuals, 1) is proportional to that combination.
    """
    residuals = ((y - held_out.T) * np.sqrt(weights)).T
    residuals = residuals / max(np.linalg.norm(residuals, axis=0).min(), 1e-12)
    system = np.vstack([residuals, np.ones(held_out.shape[1])])
    shares = scipy.optimize.nnls(system, np.append(np.zeros(len(y)), 1.0), maxiter=1000)[0]
    return shares / shares.sum()


def stratified_folds(strata: Ints | Floats, rng: np.random.Generator) -> Ints:
    folds = np.empty(len(strata), dtype=int)
    folds[np.lexsort([rng.random(len(strata)), strata])] = np.arange(len(strata)) % FOLDS
    return folds


def cross_fit(
    learner: Any, x: Floats, y: Floats, weights: Floats, folds: Ints | None, new: Floats, seed: int
) -> tuple[Floats, Floats]:
    """A user's learner: its held-out predictions for `x` given folds, and its fit's for `new`."""

    def predictions(train: Any, rows: Floats) -> Floats:
        model = copy.deepcopy(learner)
        # Unseeded learners would make one seed give different numbers from run to run.
        for name, value in getattr(model, "get_params", dict)().items():
            if name.endswith("random_state") and value is None:
                model.set_params(**{name: seed})
        if np.ptp(weights) == 0:
            model.fit(x[train], y[train])
        elif "sample_weight" in inspect.signature(model.fit).parameters:
            model.fit(x[train], y[train], sample_weight=weights[train])
        else:
            raise FitError("it takes no sample_weight, which a survey target needs")
        if not hasattr(model, "predict_proba"):
            return np.ravel(model.predict(rows))
        if not np.isin(y, (0, 1)).all():
            raise FitError("a classifier cannot predict a continuous outcome")
        return np.asarray(model.predict_proba(rows))[:, 1]

    held_out = np.zeros(len(y))
    try:
        for fold in range(0 if folds is None else FOLDS):
            held_out[folds == fold] = predictions(folds != fold, x[folds == fold])
        fitted = predictions(slice(None), new).astype(float)
    except FitError:
        raise
    except Exception as error:  # Its message may quote patients' values, so it stays out of notes.
        raise FitError(f"it raised {type(error).__name__}") from error
    if not (np.isfinite(held_out).all() and np.isfinite(fitted).all()):
        raise FitError("it predicted values that are not finite")
    return held_out, fitted
