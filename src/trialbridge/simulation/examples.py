"""The bundled examples: a plan each, with real data shipped or synthetic data drawn."""

import os
from pathlib import Path

from trialbridge.core import InputError, suggest
from trialbridge.core.folders import write_files

BUNDLED = Path(__file__).parent / "bundled"
EXAMPLES = ("periodontal", "schizophrenia", "arthritis", "dossier", "oncology")


def _drawn(name: str) -> dict[str, str]:
    frames = {}
    if name == "schizophrenia":
        from trialbridge.simulation.schizophrenia import schizophrenia

        frames = dict(zip(("trials", "target"), schizophrenia(), strict=True))
    elif name == "arthritis":
        from trialbridge.simulation.arthritis import arthritis

        frames = {"studies": arthritis()}
    elif name == "dossier":
        from trialbridge.simulation.dossier import dossier

        frames = dossier()
    elif name == "oncology":
        from trialbridge.simulation.oncology import oncology

        frames = oncology()
    return {
        f"synthetic_{table}.csv": frame.to_csv(index=False, lineterminator="\n")
        for table, frame in frames.items()
    }


def second_plans(name: str) -> list[str]:
    """The files that put an example's data to the other job."""
    return sorted({path.name for path in (BUNDLED / name).glob("*.toml")} - {"plan.toml"})


def example(name: str, folder: str | os.PathLike[str]) -> Path:
    """Write an example's plan and data into `folder`, and return the plan's path.

    `periodontal` is a real trial. `schizophrenia`, `arthritis`, `dossier` and `oncology`, which
    has a time to an event, are synthetic. `oncology` has a second plan, `develop.toml`.
    """
    if name not in EXAMPLES:
        raise InputError(f"'{name}' is not an example. {suggest(name, EXAMPLES)}")
    files = {path.name: path.read_text("utf-8") for path in (BUNDLED / name).iterdir()}
    write_files(folder, files | _drawn(name), owner=None)
    return Path(folder, "plan.toml")
