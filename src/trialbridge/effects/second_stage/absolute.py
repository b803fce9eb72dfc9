"""Risks in the target, and the number needed to treat."""

from math import inf

import numpy as np
import pandas as pd

from trialbridge.core import frame
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.pooling.scales import DIFFERENCE

COLUMNS = "treatment method control_risk risk difference ci_low ci_high nnt nnt_low nnt_high"


def absolute_risks(
    scales: pd.DataFrame, arms: pd.DataFrame, options: TransportOptions
) -> pd.DataFrame:
    """With `baseline_risk`, a method's odds or hazard ratio is applied to that.

    The network's differences already stand on it. The number needed to treat is one over the
    difference, and has no upper limit if the interval holds zero (Altman, BMJ 1998;317:1309).
    """
    outcome, known, rows = options.outcome_type, options.baseline_risk, []
    if not outcome.has_risks:
        return frame([], COLUMNS)
    limits = {
        (row.treatment, row.method, row.scale): np.array([row.estimate, row.ci_low, row.ci_high])
        for row in scales.itertuples()
    }
    controls = {
        (r.treatment, r.method): r.estimate for r in arms.itertuples() if r.arm == options.control
    }
    for pair in dict.fromkeys(key[:2] for key in limits):
        differences, ratios = (
            limits.get((*pair, s.name)) for s in (DIFFERENCE, outcome.model_scale)
        )
        if known and not (METHODS[pair[1]].across_studies and differences is not None):
            differences = None if ratios is None else outcome.risk_under(known, ratios) - known
        if differences is None:
            continue
        control, sizes = known or controls.get(pair, np.nan), np.abs(differences)
        nearest = sizes[1:].min() if differences[1] * differences[2] > 0 else 0
        furthest = sizes[2 if differences[0] > 0 else 1]
        needed = [1 / size if size else inf for size in (sizes[0], furthest, nearest)]
        values = [*pair, control, np.clip(control + differences[0], 0, 1), *differences, *needed]
        rows.append(dict(zip(COLUMNS.split(), values, strict=True)))
    return frame(rows, COLUMNS)
