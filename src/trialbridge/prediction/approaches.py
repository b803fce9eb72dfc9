"""What each approach is and what it needs. The checks, the fitting and the manual read this."""

from dataclasses import dataclass
from typing import Literal

ApproachPooling = Literal["registry", "naive", "weighted", "hierarchical"]


@dataclass(frozen=True)
class Approach:
    name: str
    first_stage: Literal["plain", "lasso", "main"]
    """Each study's fit: with interactions, with interactions shrunk, or without them."""
    pooling: ApproachPooling
    description: str
    registry_baseline: bool = False
    """Whether α and β are then replaced by those of approach I."""

    @property
    def needs_registry(self) -> bool:
        return self.registry_baseline or self.pooling in ("registry", "weighted")

    @property
    def takes_heterogeneity(self) -> bool:
        return self.pooling in ("naive", "weighted")


HIERARCHICAL = "hierarchical"
"""Ours, and the default."""
_ROWS = (
    Approach("I", "lasso", "registry", "The target registry alone"),
    Approach("IIa", "plain", "naive", "All studies pooled, whatever their design"),
    Approach("IIb", "lasso", "naive", "As IIa, with each study's interactions shrunk"),
    Approach("IIc", "lasso", "naive", "IIb's effects on the target registry's baseline", True),
    Approach(
        "IIIa",
        "lasso",
        "weighted",
        "The registries' baseline; effects from all studies, with registries weighted down",
    ),
    Approach("IIIb", "lasso", "weighted", "IIIa's effects on the target registry's baseline", True),
    Approach("IV", "main", "naive", "As IIa, without effect modification"),
    Approach(
        HIERARCHICAL,
        "plain",
        "hierarchical",
        "A baseline for each study, random effects, and offsets for confounding in registries",
    ),
)
APPROACHES = {approach.name: approach for approach in _ROWS}

FIRST_STAGES = {
    "plain": "no shrinkage",
    "lasso": "Bayesian LASSO",
    "main": "no interactions",
}
