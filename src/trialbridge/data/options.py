"""The options that both jobs share: a plan's top-level keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import pairwise
from math import inf
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from trialbridge import outcomes
from trialbridge.core import Record, listing, suggest
from trialbridge.data import limits
from trialbridge.data.labels import Label, Labels, Name, Number, Whole, as_list, fold, repeated
from trialbridge.data.wording import Worded, Wording
from trialbridge.outcomes.base import OutcomeType
from trialbridge.outcomes.plain import Naming


@dataclass(frozen=True)
class Conventions:
    """Each way in which the defaults depart from the two papers. `as_published` turns all off."""

    model_dropout: bool = True
    """Weight for missing outcomes. Otherwise `transport` imputes them and `develop` omits them."""

    # transport
    held_out_residuals: bool = True
    """In sandwich variances, which corrects them for leverage."""
    target_error: bool = True
    """Count the target's sampling error once, as all trials share it."""
    flexible_models: bool = True
    """Give TMLE's two models shrunk curves and products."""
    weighted_targeting: bool = True
    """TMLE's weights go in the loss, and not in a clever covariate."""
    pool_arms: bool = True
    """Pool arms' means under smoothed variances, and contrast them last. Otherwise each trial
    gives its own contrast, and DerSimonian and Laird's method pools those."""

    # develop
    one_stage: bool = True
    """Take a likelihood that is not quadratic again at the pooled fit."""
    symmetric_priors: bool = True
    """Random effects and interactions belong to every arm alike, the control included."""
    moderated_variances: bool = True
    category_prior: bool = True
    shared_confounding: bool = True
    risk_modifier: bool = True
    score_incomplete: bool = True
    """Score the patients who lack a covariate too."""
    within_arms: bool = True
    """Measure discrimination and benefit so that the average effect earns no credit."""


OURS = Conventions()
PUBLISHED = Conventions(**{choice.name: False for choice in fields(Conventions)})


MIN_CELL = 5
_LIST = BeforeValidator(as_list)


class Variable(Wording):
    """How a covariate enters the models. Undeclared, numbers are linear and text is categories."""

    levels: Annotated[Sequence[Label], _LIST] | None = None
    bands: Annotated[Sequence[Number], _LIST] | None = None
    knots: Annotated[Sequence[Number], _LIST] | None = None
    min: Number | None = None
    max: Number | None = None
    """A number's possible range, ends included, in the units that are analysed."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.knots is not None and (self.levels is not None or self.bands is not None):
            raise ValueError("knots cannot go with levels or bands")
        for key, fewest in (("levels", 2), ("bands", 1), ("knots", 3)):
            values = getattr(self, key)
            if values is not None and not fewest <= len(values) <= limits.LEVELS:
                raise ValueError(f"{key} needs from {fewest} to {limits.LEVELS} values")
        if any(low >= high for low, high in pairwise(self.bands or self.knots or ())):
            raise ValueError(f"{'bands' if self.bands else 'knots'} must rise")
        if self.levels and not self.bands and self.has_range:
            raise ValueError("min and max are for numbers, and levels make categories")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("min must be below max")
        if twice := repeated(self.levels or ()):
            raise ValueError(f"levels repeats {listing(twice)}; case and spacing do not count")
        if self.levels and self.bands:
            if len(self.levels) != len(self.bands) + 1:
                raise ValueError(f"these bands need {len(self.bands) + 1} levels as their names")
            if any(fold(level).replace(".", "", 1).isdigit() for level in self.levels):
                raise ValueError("a band's name cannot be a number, which would read as a value")
        return self

    @property
    def has_range(self) -> bool:
        return (self.min, self.max) != (None, None)

    @property
    def limits(self) -> tuple[float, float]:
        """`min` and `max`; infinite where they are not declared."""
        return -inf if self.min is None else self.min, inf if self.max is None else self.max


@cache
def _undeclared() -> Variable:
    return Variable()


class Options(Record, Worded):
    fewest_covariates: ClassVar[int] = 1

    control: Label
    covariates: Annotated[Sequence[Name], _LIST]
    study: Name = "study"
    arm: Name = "arm"
    outcome: Name = "outcome"
    event: Label | None = None
    time: Name | None = None
    """The column of follow-up times. `outcome` is then the status."""
    horizon: Annotated[Number, Field(gt=0)] | None = None
    """The last time of interest."""
    censored: Labels | None = None
    """The statuses that count as censoring, if there are several."""
    kind: str | None = Field(None, alias="outcome_type")
    """Needed only for a count: the other types follow from their own options."""
    exposure: Name | None = None
    """A count's column of time at risk."""
    outcome_levels: Labels | None = None
    """An ordinal outcome's levels, lowest first."""
    auxiliary: Annotated[Sequence[Name], _LIST] | None = None
    """Columns, such as earlier visits, that only help to fill missing values."""
    better: Literal["lower", "higher"] | None = None
    id: Name | None = None
    variables: dict[str, Variable] = {}
    modifiers: Annotated[Sequence[Name], _LIST] | None = None
    """The covariates that may modify effects; by default all."""
    classes: dict[str, Labels] = {}
    """Treatments that share their modifiers, by the name of their class."""
    min_cell: Whole = Field(MIN_CELL, ge=1)
    """No saved file tells the outcomes of fewer patients than this."""
    imputations: Whole = Field(20, ge=2, le=1000)
    seed: Whole = 0
    level: Number = Field(0.95, ge=0.5, lt=1)
    as_published: bool = False
    jobs: Whole | None = Field(None, ge=1)
    scheduler: str | None = None
    title: str | None = None
    about: str | None = None
    """A paragraph under the report's title: say, where the data come from."""

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if not self.fewest_covariates <= len(self.covariates) <= limits.TERMS:
            raise ValueError(
                f"covariates needs from {self.fewest_covariates} to {limits.TERMS} names"
            )
        durations = [name for name in (self.time, self.exposure) if name]
        kind = self.outcome_type
        roles = [self.study, self.arm, self.outcome, *durations, *filter(None, [self.id])]
        roles += {fold(name): name for name in self.covariates}.values()
        if twice := repeated(roles):
            raise ValueError(
                f"{listing(twice)} can be only one of study, arm, outcome, time, exposure, id and "
                "a covariate"
            )
        for option, names in self.ancillary.items():
            limits.check_limit(len(names), limits.TERMS, f"{option} has", "names", "Use fewer.")
            if twice := repeated(roles := [*roles, *names]):
                raise ValueError(
                    f"{option} lists {listing(twice)} twice, or beside another role. A column has "
                    "one role: the covariates and adjust already help to fill missing values"
                )
        known = self.measured
        for name in self.variables:
            if name not in known:
                raise ValueError(
                    f"variables names '{name}', which is neither a covariate nor the outcome. "
                    + suggest(name, known)
                )
        for name in [self.outcome, *durations]:
            if (own := self.variable(name)).levels or own.bands or own.knots:
                hint = ". Give ordered levels as outcome_levels" if own.levels else ""
                raise ValueError(
                    f"variables.{name} is the outcome, so takes only min and max, a label and a "
                    f"unit{hint}"
                )
        if not kind.is_number and self.variable(self.outcome).has_range:
            raise ValueError(
                f"variables.{self.outcome}: an outcome with an event has no range, nor has one "
                "with levels"
            )
        return self

    @model_validator(mode="after")
    def _outcome_coherent(self) -> Self:
        if fold(self.event or "") in map(fold, self.censored or ()):
            raise ValueError(f"censored lists '{self.event}', which is the event")
        if twice := repeated(self.outcome_levels or ()):
            raise ValueError(
                f"outcome_levels repeats {listing(twice)}; case and spacing do not count"
            )
        if self.auxiliary and self.time:
            raise ValueError(
                "auxiliary cannot inform a time to an event, where dropout is censoring. Remove "
                "it, or make a column that was measured at baseline a covariate"
            )
        return self

    @model_validator(mode="after")
    def _known_modifiers(self) -> Self:
        for name in self.modifiers or ():
            if name not in self.covariates:
                raise ValueError(
                    f"modifiers names '{name}', which is not among the covariates. "
                    + suggest(name, self.covariates)
                )
        if twice := repeated(self.modifiers or ()):
            raise ValueError(f"modifiers lists {listing(twice)} twice")
        if twice := repeated(self.classed):
            raise ValueError(f"classes lists {listing(twice)} twice; a treatment has one class")
        return self

    @property
    def ancillary(self) -> dict[str, Sequence[str]]:
        """By option, the columns that the studies may have beyond the covariates."""
        given = {option: getattr(self, option, None) for option in ("adjust", "auxiliary")}
        return {option: names for option, names in given.items() if names}

    @property
    def ancillary_columns(self) -> list[str]:
        return [name for names in self.ancillary.values() for name in names]

    @property
    def measured(self) -> list[str]:
        """The columns that `variables` may name."""
        durations = filter(None, [self.time, self.exposure])
        return [*self.covariates, self.outcome, *durations, *self.ancillary_columns]

    @property
    def classed(self) -> list[str]:
        """The treatments that have a class."""
        return [treatment for members in self.classes.values() for treatment in members]

    def class_numbers(self, treatments: Sequence[str]) -> list[int]:
        """Each one's class, numbered from the first's. One that is in none has its own."""
        named = {fold(t): k for k, own in enumerate(self.classes.values()) for t in own}
        keys = [named.get(fold(name), name) for name in treatments]
        return [list(dict.fromkeys(keys)).index(key) for key in keys]

    def may_modify(self, covariates: Sequence[str]) -> list[bool]:
        return [self.modifiers is None or name in self.modifiers for name in covariates]

    def variable(self, name: str) -> Variable:
        """What is declared of a covariate or the outcome; perhaps nothing."""
        return self.variables.get(name) or _undeclared()

    def _wordings(self) -> Mapping[str, Wording]:
        return dict.fromkeys(self.measured, Wording()) | self.variables

    @property
    def wording(self) -> dict[str, Wording]:
        """Of the columns that have any."""
        return {
            name: Wording(label=one.label or None, unit=one.unit or None)
            for name, one in self.variables.items()
            if one.label or one.unit
        }

    def worded(self, captions: Mapping[str, Wording]) -> Self:
        """With the files' labels and units, where the plan gives none."""
        variables = dict(self.variables)
        for name, caption in captions.items():
            own = self.variable(name)
            found = {key: text for key, text in caption if text and getattr(own, key) is None}
            if (own.label or "").endswith(")"):  # It may hold its unit already.
                found.pop("unit", None)
            if found:
                variables[name] = own.model_copy(update=found)
        return self.model_copy(update={"variables": variables})

    def settings(self) -> dict[str, Any]:
        """What every site must share. Columns' names, wording and the machinery may differ."""
        local = {
            "study",
            "arm",
            "outcome",
            "time",
            "censored",
            "id",
            "jobs",
            "scheduler",
            "title",
            "about",
        }
        local |= {"min_cell", "better", "level", "modifiers", "classes"}
        local |= {"kind", "exposure", "adjust", "auxiliary"}
        shared = self.model_dump(mode="json", exclude=local, exclude_none=True)
        shared |= {option: sorted(names) for option, names in self.ancillary.items()}
        shared |= {"outcome_type": self.kind} if self.kind in outcomes.NAMED else {}
        shared |= {"exposure": True} if self.exposure else {}
        # A range only checks a site's values, and bounds the centre's limits.
        own = {"min", "max", "label", "unit"}
        forms = {
            name: form
            for name, variable in self.variables.items()
            if (form := variable.model_dump(mode="json", exclude=own, exclude_none=True))
        }
        return shared | {"covariates": sorted(self.covariates), "variables": forms}

    @property
    def conventions(self) -> Conventions:
        return PUBLISHED if self.as_published else OURS

    @property
    def outcome_type(self) -> OutcomeType:
        kind = outcomes.chosen(
            self.outcome,
            self.event,
            self.variable(self.outcome).limits,
            time=self.time,
            horizon=self.horizon,
            censored=self.censored or (),
            kind=self.kind,
            exposure=self.exposure,
            levels=self.outcome_levels or (),
        )
        own, duration = map(self.variables.get, (self.outcome, self.time or self.exposure or ""))
        if not (own or duration):
            return kind
        own, duration = own or _undeclared(), duration or _undeclared()
        return replace(kind, naming=Naming(own.label, own.unit, duration.label, duration.unit))
