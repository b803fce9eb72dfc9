"""The options that reach the regression across studies."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from trialbridge.core import Record
from trialbridge.data.labels import Label, Number, as_list, fold
from trialbridge.data.options import Options
from trialbridge.network.first_stage import FitKind

_Scale = Annotated[Number, Field(ge=1e-4, le=100)]


class Priors(Record):
    """Scales of the half-normal priors on standard deviations, in SDs of the outcome."""

    intercept: _Scale = 0.35
    """Of the studies' intercepts."""
    slopes: _Scale = 0.07
    """Of the studies' slopes, per SD of the covariate."""
    effects: _Scale = 0.15
    """Of the studies' treatment effects: the τ of a meta-analysis."""
    offsets: _Scale = 0.5
    """Of the confounding in a registry's arms."""
    interactions: _Scale = 0.15
    """Of the pooled effect modifiers around zero, per SD of the covariate."""
    shapes: _Scale = 0.25
    """Of the shapes of the studies' baseline hazards, or the log widths of their levels."""
    changes: _Scale = 0.2
    """Likewise, of the treatments' changes in those, around proportional hazards or odds."""


class NetworkOptions(Options):
    registries: Annotated[Sequence[Label], BeforeValidator(as_list)] = []
    priors: Priors = Priors()
    risk_modifier: bool | None = None
    treatment_weights: bool = False

    @property
    def may_modify_by_risk(self) -> bool:
        """Every covariate is part of the risk, so a list of `modifiers` leaves it out."""
        if self.risk_modifier is not None:
            return self.risk_modifier
        return self.conventions.risk_modifier and not self.limits_modifiers

    @property
    def limits_modifiers(self) -> bool:
        return self.modifiers is not None and set(self.modifiers) != set(self.covariates)

    @property
    def one_stage(self) -> bool:
        """Whether the studies' likelihoods are taken again at the pooled fit."""
        return self.conventions.one_stage and not self.outcome_type.exact_quadratic

    def is_registry(self, study: str) -> bool:
        return fold(study) in map(fold, self.registries)

    def is_target(self, study: str) -> bool:
        """Whether the model is for this study's patients."""
        return False

    def needed_fits(self, *, brief: bool = False) -> list[FitKind]:
        """What each study must give. `brief` leaves out any that only a report uses."""
        return ["plain"]
