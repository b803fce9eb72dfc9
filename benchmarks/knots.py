"""How often `init` proposes knots, in synthetic trials with a straight or a curved covariate."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/data"))

from test_knots import KINDS, knots, patients

RUNS = 100
with tempfile.TemporaryDirectory() as folder:
    for kind in KINDS:
        for n in (300, 1000):
            straight, bent = (
                [knots(patients(kind, bend, n, seed + n), Path(folder)) for seed in range(RUNS)]
                for bend in (0, 0.3)
            )
            wrong = sum(map(len, straight)) + sum("marker" in own for own in bent)
            right = sum("age" in own for own in bent)
            print(
                f"{kind}, {n}: {wrong} of {3 * RUNS} straight, {right} of {RUNS} curved", flush=True
            )
