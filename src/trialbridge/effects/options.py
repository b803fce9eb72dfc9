"""The options of `transport`: a plan's top-level keys and its `[transport]` table."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_serializer, field_validator, model_validator

from trialbridge.core import Floats, InputError, Record, listing, suggest
from trialbridge.data.labels import Name, Number, as_list
from trialbridge.data.options import Options
from trialbridge.effects.comparison import Setup
from trialbridge.effects.methods import BEFORE_TRANSPORT, METHODS, NETWORK, PREFERENCE
from trialbridge.effects.second_stage.pool import Pooling, Rule, TargetError
from trialbridge.pooling.effect import Pooled
from trialbridge.pooling.posterior import Posterior
from trialbridge.pooling.scales import SCALES


class PoolingPriors(Record):
    effects: Annotated[Number, Field(ge=1e-4, le=100)] | None = None
    """The scale of the half-t prior on τ, in SDs of the outcome."""


class TransportOptions(Options):
    fewest_covariates = 0

    methods: Annotated[Sequence[str], BeforeValidator(as_list)] | None = None
    primary: str | None = None
    scale: str = "difference"
    """By default, the first that the outcome has."""
    pooling: Rule = "random"
    priors: PoolingPriors = PoolingPriors()
    adjust: Annotated[Sequence[Name], BeforeValidator(as_list)] | None = None
    """Prognostic columns, measured before randomisation, that the target lacks."""
    subgroups: Annotated[Sequence[Name], BeforeValidator(as_list)] | None = None
    """Categorical covariates, in each of whose levels the effect is also estimated."""
    baseline_risk: Annotated[Number, Field(ge=1e-6, le=1 - 1e-6)] | None = None
    """The control's known risk in the target."""
    unanchored: bool = False
    """Allows a comparison that no chain of randomised ones supports."""
    learners: dict[str, Any] = {}
    """Scikit-learn-style classifiers, by name, for the Super Learner of selection."""
    outcome_learners: dict[str, Any] = {}
    """Likewise for TMLE's Super Learner of the outcome."""

    @field_validator("learners", "outcome_learners", mode="before")
    @classmethod
    def _named_learners(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            listed = given if isinstance(given, list | tuple) else [given]
            names = [type(learner).__name__ for learner in listed]
            if len(set(names)) < len(names):
                names = [f"{name} {i}" for i, name in enumerate(names, 1)]
            given = dict(zip(names, listed, strict=True))
        for name, learner in given.items():
            predicts = hasattr(learner, "predict") or hasattr(learner, "predict_proba")
            if isinstance(learner, type) or not (hasattr(learner, "fit") and predicts):
                raise ValueError(f"'{name}' must be a Python object with fit() and predict()")
        return dict(given)

    @model_validator(mode="after")
    def _first_scale(self) -> Self:
        if "scale" not in self.model_fields_set:
            # The record is frozen.
            vars(self)["scale"] = next(iter(self.outcome_type.scales)).name
        return self

    @field_serializer("learners", "outcome_learners")
    def _names_only(self, learners: dict[str, Any]) -> list[str]:
        return sorted(learners)

    @model_validator(mode="after")
    def _supported(self) -> Self:
        kind = self.outcome_type.name
        if self.methods is not None and not self.methods:
            raise ValueError("methods is empty; leave it out to run them all")
        for name in [*(self.methods or ()), *([] if self.primary is None else [self.primary])]:
            if name not in METHODS:
                raise ValueError(f"'{name}' is not a method. {suggest(name, METHODS)}")
            if kind not in METHODS[name].outcomes:
                raise ValueError(f"method '{name}' does not support a {kind} outcome")
        if self.methods and self.primary and self.primary not in self.methods:
            raise ValueError(f"primary is '{self.primary}', which is not among the methods")
        if self.scale not in SCALES:
            raise ValueError(f"'{self.scale}' is not a scale. {suggest(self.scale, SCALES)}")
        if SCALES[self.scale] not in self.outcome_type.scales:
            raise ValueError(
                f"scale '{self.scale}' does not suit a {kind} outcome. Use "
                f"{listing(scale.name for scale in self.outcome_type.scales)}, or name the `event` "
                "of a binary outcome"
            )
        plain = not (self.outcome_type.by_scale or self.outcome_type.per_exposure)
        if self.unanchored and not plain:
            raise ValueError(f"an unanchored comparison does not support a {kind} outcome")
        if self.outcome_learners and not plain:
            raise ValueError(f"outcome_learners cannot model a {kind} outcome. Remove them")
        if self.as_published and self.pooling == "hartung_knapp":
            raise ValueError("as_published pools as the paper does. Remove it, or pooling")
        for name in (name for name in METHODS if name in (*(self.methods or ()), self.primary)):
            if self.as_published and METHODS[name].across_studies:
                raise ValueError(f"'{name}' is not in the paper. Remove it, or as_published")
            if not (self.covariates or METHODS[name].across_studies or name == BEFORE_TRANSPORT):
                raise ValueError(f"method '{name}' needs covariates")
        if self.priors.effects and (self.as_published or self.pooling != "random"):
            raise ValueError("priors needs pooling='random', without as_published")
        return self

    @model_validator(mode="after")
    def _reportable(self) -> Self:
        allowed = self.covariates if self.modifiers is None else self.modifiers
        for name in self.subgroups or ():
            if name not in allowed:
                raise ValueError(
                    f"subgroups names '{name}', which is not among the "
                    f"{'covariates' if self.modifiers is None else 'modifiers'}. "
                    + suggest(name, allowed)
                )
        if self.baseline_risk and not self.outcome_type.has_risks:
            raise ValueError("baseline_risk needs a binary outcome, or a time to an event")
        return self

    def settings(self) -> dict[str, Any]:
        """The pooling is the centre's own choice."""
        shared = {
            k: v
            for k, v in super().settings().items()
            if k not in ("pooling", "priors", "unanchored", "baseline_risk")
        }
        return shared | ({"methods": sorted({*self.methods})} if self.methods else {})

    @property
    def prior(self) -> float:
        """The scale of the prior on τ, in SDs of the outcome."""
        return self.priors.effects or self.outcome_type.effect_prior

    def pooling_for(self, target: TargetError) -> Pooling:
        choices = SCALES[self.scale], self.pooling, self.conventions.pool_arms, self.level
        return Pooling(target, self.outcome_type, self.prior, *choices)

    @property
    def setup(self) -> Setup:
        learners = self.learners, self.outcome_learners
        return Setup(self.outcome_type, self.conventions, *learners, self.min_cell)

    @property
    def effect_label(self) -> str:
        return self.outcome_type.scales[SCALES[self.scale]]

    def possible(self, values: Sequence[float] | Floats) -> list[float]:
        """Effects as they are reported: a ratio as a ratio, a difference within its range."""
        scale = SCALES[self.scale]
        widest = self.outcome_type.widest(scale)
        return [scale.shown(value) for value in np.clip(values, -widest, widest)]

    def shown(self, pooled: Pooled | Posterior) -> dict[str, float]:
        """An effect's columns. A ratio's `se` is on the log scale."""
        estimate, low, high = self.possible([pooled.estimate, *pooled.interval(self.level)])
        return {"estimate": estimate, "se": pooled.se, "ci_low": low, "ci_high": high}

    def tested(self, pooled: Pooled | Posterior) -> dict[str, float]:
        return self.shown(pooled) | {"p_value": pooled.p_value()}

    def both_ways(self, pooled: Pooled | Posterior) -> list[dict[str, float]]:
        """As `shown`, and then for the same two arms the other way round."""
        values = np.array([pooled.estimate, *pooled.interval(self.level)])
        return [
            {"estimate": estimate, "se": pooled.se, "ci_low": low, "ci_high": high}
            for estimate, low, high in map(self.possible, (values, -values[[0, 2, 1]]))
        ]

    @property
    def imputes_outcomes(self) -> bool:
        """As the paper does. An outcome that needs a time at risk is modelled even then."""
        timed = self.outcome_type.per_exposure or self.outcome_type.grid is not None
        return not (self.conventions.model_dropout or timed)

    @property
    def runs_network(self) -> bool:
        return NETWORK in (self.methods or METHODS) and not self.as_published

    def methods_for(self, *, target_rows: bool) -> list[str]:
        """Those to run in each trial, in order. One that was named but cannot run stops."""
        allowed = [
            name
            for name, method in METHODS.items()
            if (target_rows or not method.needs_rows) and self.outcome_type.name in method.outcomes
            if self.covariates or method.across_studies or not method.transports
        ]
        named = [name for name in METHODS if name in (*(self.methods or ()), self.primary)]
        if refused := [name for name in named if name not in allowed]:
            raise InputError(
                f"{listing(refused)} cannot run without the target's rows, and this target is a "
                f"summary. Use {listing(allowed)}, or supply the rows."
            )
        return [m for m in (named if self.methods else allowed) if not METHODS[m].across_studies]

    def primary_among(self, methods: Sequence[str]) -> str:
        """The best of the methods that work trial by trial."""
        if self.primary and not METHODS[self.primary].across_studies:
            return self.primary
        return next((name for name in PREFERENCE if name in methods), BEFORE_TRANSPORT)
