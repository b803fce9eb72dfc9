"""What `develop` can be asked for: the table of approaches, and the options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from trialbridge.core import Floats, InputError, listing, series, suggest
from trialbridge.data.labels import Label, Name, Number, Whole, as_list, fold, repeated
from trialbridge.network.first_stage import FitKind, Support
from trialbridge.network.options import NetworkOptions
from trialbridge.network.studies import Network
from trialbridge.network.support import treatment_support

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

FIRST_STAGES = {"plain": "no shrinkage", "lasso": "Bayesian LASSO", "main": "no interactions"}


_LIST = BeforeValidator(as_list)


@dataclass(frozen=True)
class Variant:
    """One model to fit: an approach, with the registries' weights if it takes any."""

    name: str
    approach: Approach
    weights: Mapping[str, float]
    """By folded name."""


class DevelopOptions(NetworkOptions):
    target_registry: Label | None = None
    """Any study with rows, be it a registry or a trial."""
    approaches: Annotated[Sequence[str], _LIST] | None = None
    registry_weights: Annotated[Sequence[Number | dict[Label, Number]], _LIST] = [0.25, 0.5]
    heterogeneity: Literal["common", "treatment", "full"] = "common"
    split: Name | None = None
    bootstrap: Whole = Field(0, ge=0, le=10_000)

    @model_validator(mode="after")
    def _registries_agree(self) -> Self:
        if twice := repeated(self.registries):
            raise ValueError(f"registries repeats {listing(twice)}")
        if self.split is not None and len(self.registries) != 1:
            raise ValueError(
                "split divides a lone registry for validation, so it needs exactly one registry"
            )
        if self.treatment_weights and not self.registries:
            raise ValueError("treatment_weights is for registries; name one in registries")
        if "intercept" in self.covariates:
            raise ValueError("a covariate cannot be called 'intercept'; rename it")
        return self

    @model_validator(mode="after")
    def _approaches_are_possible(self) -> Self:
        if self.approaches is not None and not self.approaches:
            raise ValueError("approaches needs at least one name")
        for name in self.approaches or ():
            if name not in APPROACHES:
                raise ValueError(f"'{name}' is not an approach. {suggest(name, APPROACHES)}")
            if APPROACHES[name].needs_registry and not self.registries:
                raise ValueError(f"approach {name} needs a registry; name one in registries")
            if APPROACHES[name].needs_registry and self.for_a_trial:
                raise ValueError(
                    f"approach {name} takes its baseline from registries, and target_registry "
                    f"'{self.target_registry}' is not among them; ask for {HIERARCHICAL}"
                )
        if not self.registry_weights:
            raise ValueError("registry_weights needs at least one weight")
        for weight in self.registry_weights:
            named = weight if isinstance(weight, dict) else {}
            if named is weight and sorted(map(fold, named)) != sorted(map(fold, self.registries)):
                raise ValueError(
                    f"registry_weights names {listing(named)}, but needs one weight for each of "
                    + listing(self.registries)
                )
            if not all(0 <= w <= 1 for w in self._by_registry(weight).values()):
                raise ValueError("registry_weights must lie between 0 and 1")
        return self

    def beyond_the_paper(self, published: bool) -> dict[str, str]:
        """The approaches that cannot honour what was given, each with what it cannot take."""
        limited = self.limits_modifiers
        given = {"published trials": published, "modifiers": limited, "classes": self.classes}
        named = [name for name, is_given in given.items() if is_given]
        if named and self.as_published:
            raise InputError(
                f"as_published follows the paper, which has no {named[0]}. Leave one of them out."
            )
        unable = {
            approach.name: named[0]
            for approach in dict.fromkeys(variant.approach for variant in self.variants())
            # An approach without interactions keeps to any limit on them.
            if named and approach.name != HIERARCHICAL
            if published or approach.first_stage != "main"
        }
        if unable and self.approaches is not None:
            raise InputError(
                f"Approach {series(unable)} cannot take {named[0]}. Ask for {HIERARCHICAL}, or "
                f"leave the {named[0]} out."
            )
        return unable

    def narrowed(self, published: bool) -> Self:
        """With only the approaches that can be fitted. Files keep the settings as given."""
        if not (unable := self.beyond_the_paper(published)):
            return self
        able = [v.approach.name for v in self.variants() if v.approach.name not in unable]
        return self.model_copy(update={"approaches": able})

    @property
    def for_a_trial(self) -> bool:
        return self.target_registry is not None and not self.is_registry(self.target_registry)

    def is_target(self, study: str) -> bool:
        return fold(study) == fold(self.target_registry or "")

    def settings(self) -> dict[str, Any]:
        """The column that splits a registry may have any name at its site."""
        ours = {"registries": sorted(self.registries), "split": self.split is not None}
        settings: dict[str, Any] = super().settings() | ours
        settings.pop("risk_modifier", None)  # Only the centre uses it.
        if not self.treatment_weights:
            del settings["treatment_weights"]
        for name in () if self.outcome_type.shape_terms else ("shapes", "changes"):
            del settings["priors"][name]
        return settings

    def needed_fits(self, *, brief: bool = False) -> list[FitKind]:
        kinds: set[FitKind] = {"plain", *(v.approach.first_stage for v in self.variants())}
        return sorted(kinds | {"lasso_second"} if "lasso" in kinds and not brief else kinds)

    def _by_registry(self, weight: float | dict[str, float]) -> dict[str, float]:
        given = weight if isinstance(weight, dict) else dict.fromkeys(self.registries, weight)
        return dict(sorted((fold(name), value) for name, value in given.items()))

    def variants(self) -> list[Variant]:
        """The models that were asked for, or else all that the studies' designs allow."""
        variants: dict[str, Variant] = {}
        for name, approach in APPROACHES.items():
            if self.approaches is not None and name not in self.approaches:
                continue
            if approach.needs_registry and (self.for_a_trial or not self.registries):
                continue
            if approach.pooling != "weighted":
                variants[name] = Variant(name, approach, {})
                continue
            for weight in self.registry_weights:
                weights = self._by_registry(weight)
                shown = weights.values() if isinstance(weight, dict) else [weight]
                full_name = f"{name}-" + "_".join(f"{w:g}" for w in shown)
                variants[full_name] = Variant(full_name, approach, weights)
        return list(variants.values())


class DevelopNetwork(Network):
    """A network under these options."""

    options: DevelopOptions

    @cached_property
    def support(self) -> list[dict[str, Support]]:
        return treatment_support(
            self.stages.values(), self.encoding, self.treatments, self.published
        )

    @cached_property
    def overall_covariance(self) -> Floats:
        return self.filling_covariance(list(self.stages))

    def variants(self) -> list[Variant]:
        return self.options.narrowed(bool(self.published)).variants()
