"""The studies' first stages, written in the coefficients of one network.

θ has a block (intercept, terms) for the control's outcome, and one for each other treatment's
difference from it. Terms and the outcome are standardised over the studies at hand. For a time to
an event or ordered levels, each block ends with shape terms: the baseline's, then a change in them.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from trialbridge.core import Bools, FitError, Floats, Ints
from trialbridge.data.studies import Encoding, PublishedStudy
from trialbridge.learners.glm import with_intercept
from trialbridge.learners.likelihood import Normal, mixture
from trialbridge.learners.matrices import solve
from trialbridge.learners.survival.follow_up import INTERVALS
from trialbridge.learners.survival.smooth_hazards import vouched_for
from trialbridge.network.allowances.levels import unused_levels, widths_near
from trialbridge.network.allowances.merges import unmerged
from trialbridge.network.borrowing import (
    Measured,
    complete,
    joint_moments,
    over_arms,
    people_of_table,
)
from trialbridge.network.first_stage import FirstStage, FitKind, StudyFit, full_gram, with_shapes
from trialbridge.network.options import NetworkOptions
from trialbridge.network.printed import printed_trials
from trialbridge.pooling.estimates import StudyEstimate

# Prior SDs of a slope and of an interaction, in the directions of which the studies say nothing.
SILENT_SLOPE, SILENT_INTERACTION = 0.5, 0.15
# Prior SDs of a baseline's shape terms and of an effect's, where no τ is learnt for them. Late
# intervals may have almost nobody at risk.
SHAPE_SD, CHANGE_SD = 1.5, 0.3
# Of what a study is left to fit by itself, in outcome SDs. It keeps one without events finite.
FREE_SD = 3.0


def connected(studies: Collection[Sequence[str]], control: str) -> set[str]:
    """The treatments that comparisons within studies link to the control, and the control."""
    reached = {control}
    while more := {t for arms in studies if reached & set(arms) for t in arms} - reached:
        reached |= more
    return reached


def arms_by_study(
    stages: Mapping[str, FirstStage], published: Sequence[PublishedStudy]
) -> dict[str, Sequence[str]]:
    with_rows: dict[str, Sequence[str]] = {name: s.treatments for name, s in stages.items()}
    return with_rows | {study.name: study.arms for study in published}


class Network:
    """Studies that are not connected to the control are left out.

    `stages`, `trials`, `registries` and all moments are of the studies with rows alone.
    """

    def __init__(
        self,
        stages: Mapping[str, FirstStage],
        encoding: Encoding,
        options: NetworkOptions,
        published: Sequence[PublishedStudy] = (),
    ) -> None:
        reached = connected(list(arms_by_study(stages, published).values()), options.control)
        if len(reached) < 2:
            raise FitError(f"no study compares another treatment with '{options.control}'")
        self.stages = {k: stages[k] for k in sorted(stages) if stages[k].treatments[0] in reached}
        if not self.stages:
            raise FitError(f"no study with rows is linked to '{options.control}'")
        self.published = [study for study in published if study.arms[0] in reached]
        self.encoding, self.options = encoding, options
        self.treatments = sorted(reached, key=lambda name: (name != options.control, name))
        self.registries = [name for name in self.stages if options.is_registry(name)]
        self.trials = [name for name in self.stages if name not in self.registries]
        self.shape_terms = len(options.outcome_type.shape_terms)
        self.width = 1 + len(encoding.terms) + self.shape_terms
        self.size = len(self.treatments) * self.width
        block, column = np.divmod(np.arange(self.size), self.width)
        shape = column > len(encoding.terms)
        sloped = (column > 0) & ~shape
        self.slopes, self.interactions = sloped & (block == 0), sloped & (block > 0)
        self.shapes, self.changes = shape & (block == 0), shape & (block > 0)
        self.shape_prior = self.shapes / SHAPE_SD**2 + self.changes / CHANGE_SD**2
        self.fallback = self.slopes / SILENT_SLOPE**2 + self.interactions / SILENT_INTERACTION**2
        self.fallback += self.shape_prior

        position = {term: k for k, term in enumerate(encoding.terms)}
        self._terms = {
            name: np.array([position[term] for term in stage.terms], dtype=int)
            for name, stage in self.stages.items()
        }
        self._unmerged = unmerged(self.stages, encoding)
        self._standardise()
        measured = {name: self._measured(name) for name in self.stages}
        joint = joint_moments(list(measured.values()), len(encoding.terms))
        self._completed = {name: complete(study, joint) for name, study in measured.items()}
        self._fitted = self._fitted_somewhere()
        self._mappings: dict[tuple[str, bytes], Floats] = {}
        self._estimates: dict[tuple[str, FitKind], StudyEstimate] = {}
        self.with_rows = {t for stage in self.stages.values() for t in stage.treatments}
        self.dispersions = {k: s.dispersion for k, s in self.stages.items() if s.dispersion}
        self.unused_levels = unused_levels(self.stages, options)
        people = [self._people(study, joint) for study in self.published]
        self.printed = list(printed_trials(self.published, people, self.stages, options))

    @cached_property
    def classes(self) -> Ints:
        """Each treatment's, numbered from the control's. One that is in none has its own."""
        return np.array(self.options.class_numbers(self.treatments))

    @cached_property
    def modifying(self) -> Bools:
        """Which of a block's columns may differ between classes; never the intercept."""
        allowed = np.array(self.options.may_modify(self.encoding.names))
        return np.pad(allowed[self.encoding.owner], (1, self.shape_terms))

    @property
    def by_risk(self) -> bool:
        """Whether the baseline risk is a modifier. With one term, it would only repeat that."""
        return self.options.may_modify_by_risk and len(self.centre) > int(self.modifying.any())

    @property
    def has_modifiers(self) -> bool:
        return self.by_risk or bool(self.modifying.any())

    @property
    def assumed(self) -> Bools:
        """The treatments with modifiers of their own that no study with rows can estimate."""
        classes = self.classes
        seen = classes[[name in self.with_rows for name in self.treatments]]
        return ~np.isin(classes, seen) & self.has_modifiers

    def free_variances(self, name: str, kind: FitKind) -> Floats:
        """By coefficient: what is the study's own affair, as it does not use some level."""
        stage = self.stages[name]
        widths = widths_near(self.unused_levels.get(name, np.empty(0, int)), stage)
        return np.where(np.isin(stage.columns(self.fit(name, kind)), widths), FREE_SD**2, 0.0)

    def _people(self, study: PublishedStudy, joint: Normal) -> Floats:
        return np.array(
            [
                with_intercept(people_of_table(*arm, joint, self.centre, self.scale, self.encoding))
                for arm in zip(over_arms(study.means), over_arms(study.sds), strict=True)
            ]
        )

    def by_arm(self, treatments: Sequence[str]) -> Floats:
        """From θ's blocks to those of the outcome under each of these treatments."""
        arms = np.eye(len(self.treatments))[[self.treatments.index(t) for t in treatments]]
        arms[:, 0] = 1
        return arms

    def _standardise(self) -> None:
        sizes, means, variances = np.zeros((3, len(self.stages), len(self.encoding.terms)))
        for j, (name, stage) in enumerate(self.stages.items()):
            shift, covariance = self._moments(name, np.ones(len(stage.terms)))
            have = self._terms[name]
            sizes[j, have], means[j, have] = stage.n, stage.centre + shift
            variances[j, have] = np.diag(covariance)
        shares = sizes / np.maximum(sizes.sum(axis=0), 1)
        self.centre = (shares * means).sum(axis=0)
        variance = (shares * (variances + (means - self.centre) ** 2)).sum(axis=0)
        self.scale = np.sqrt(np.where(variance > (1e-12 * self.centre) ** 2, variance, 1))

        outcomes = [(s.outcome_mean, s.outcome_variance) for s in self.stages.values()]
        mean, within = self.shares(self.stages) @ np.array(outcomes)
        self.outcome_centre = self.options.outcome_type.regression_units(mean, np.sqrt(within))[0]
        self.outcome_scale = self.options.outcome_type.link_sd(np.sqrt(within))

    def _moments(self, name: str, scale: Floats) -> tuple[Floats, Floats]:
        own = self._unmerged.get(name)
        return (own.stage if own else self.stages[name]).moments(scale)

    def _measured(self, name: str) -> Measured:
        stage, have = self.stages[name], self._terms[name]
        shift, covariance = self._moments(name, self.scale[have])
        mean = shift + (stage.centre - self.centre[have]) / self.scale[have]
        return Measured(stage.n, have, Normal(mean, covariance))

    def design(self, study: str) -> str:
        """`other` is a study that took no part in the development."""
        return (
            "registry" if study in self.registries else "trial" if study in self.trials else "other"
        )

    def shares(self, names: Collection[str]) -> Floats:
        sizes = np.array([self.stages[name].n for name in names])
        return sizes / sizes.sum()

    def population(self, names: Sequence[str]) -> Normal:
        """The moments of the standardised terms over these studies' patients."""
        return mixture([self._completed[name][0] for name in names], self.shares(names))

    def filling_covariance(self, names: Sequence[str]) -> Floats:
        """`population`'s, less what ties a few patients' category to their other covariates."""
        owner, terms, parts = self.encoding.owner.tolist(), self.encoding.terms, []
        for name in names:
            moments = self._completed[name][0]
            withheld = {
                j for j, t in zip(owner, terms, strict=True) if t in self.stages[name].withheld
            }
            group = np.array([j if j in withheld else -1 for j in owner], int)
            parts.append(Normal(moments.mean, moments.covariance * (group[:, None] == group)))
        return mixture(parts, self.shares(names)).covariance

    def enrolled_mean(self, names: Sequence[str]) -> Floats:
        """The standardised terms' mean over these studies' patients, with those who dropped out."""
        shifts = np.zeros((len(names), len(self.centre)))
        for shift, name in zip(shifts, names, strict=True):
            if (own := self.stages[name].dropout_shift) is not None:
                shift[:] = self._completed[name][1] @ (own / self.scale[self._terms[name]])
        return self.population(names).mean + self.shares(names) @ shifts

    def average_patient(self) -> Floats:
        """The standardised terms at which effects are reported: the trials' mean, if there are any.

        An adjusted odds ratio weights patients by their information p(1 − p), and so does this.
        With a rare event, the plain mean would be of lower risk than the patients whom it rests on.
        A hazard ratio weights by expected events, and so has an average of the time terms too.
        """
        names = self.trials or self.registries
        if not self.options.one_stage and not self.shape_terms:
            return self.enrolled_mean(names)
        studies = (self.estimate(name, "plain") for name in names)
        sums = sum(s.mapping.T @ solve(s.covariance, s.mapping[:, 0]) for s in studies)
        return np.asarray(sums)[1 : self.width] / np.asarray(sums)[0]

    def reach(self, names: Collection[str], *, published: bool = False) -> Ints:
        """By treatment: the most intervals for which one of these studies followed it.

        For a treatment without rows, a `published` hazard ratio is taken to hold to the horizon.
        """
        reach = np.zeros(len(self.treatments), int)
        for stage in (self.stages[name] for name in names):
            for treatment, arm in zip(stage.treatments, stage.followed or (), strict=True):
                t = self.treatments.index(treatment)
                reach[t] = max(reach[t], arm.reach)
        for study in self.published if published else ():
            own = list(map(vouched_for, study.curves)) if study.curves else INTERVALS
            arms = [self.treatments.index(t) for t in study.arms]
            unknown = [study.curves is not None or t not in self.with_rows for t in study.arms]
            reach[arms] = np.maximum(reach[arms], np.multiply(own, unknown))
        return reach

    def with_pooled_fits(self, fits: Mapping[str, Mapping[FitKind, StudyFit]]) -> Self:
        """The same network, in which these stand for some studies' own fits."""
        network = copy(self)
        network._estimates = {}
        network.stages = self.stages | {
            name: self.stages[name].model_copy(update={"pooled_fits": own})
            for name, own in fits.items()
        }
        return network

    def fit(self, name: str, kind: FitKind) -> StudyFit:
        stage = self.stages[name]
        return stage.pooled_fits.get(kind) or stage.fits[kind]

    def estimate(self, name: str, kind: FitKind) -> StudyEstimate:
        """A study's θ̂ and its covariance S, and the M for which θ̂ estimates Mθ."""
        if (name, kind) not in self._estimates:
            own = self.estimate_from(name, self.fit(name, kind))
            if name in self.unused_levels:
                free = np.diag(self.free_variances(name, kind))
                own = replace(own, covariance=own.covariance + free)
            self._estimates[name, kind] = own
        return self._estimates[name, kind]

    def estimate_from(self, name: str, fit: StudyFit) -> StudyEstimate:
        kept = self.stages[name].columns(fit)
        factor = self._factors(name)[kept % len(self.stages[name].block)]
        if (key := (name, kept.tobytes())) not in self._mappings:
            self._mappings[key] = self._mapping(name, kept) * self._fitted
        return StudyEstimate(
            (fit.estimates - self.outcome_centre * (kept == 0)) * factor,
            fit.covariance * (factor[:, None] * factor),
            self._mappings[key],
        )

    def _mapping(self, name: str, kept: Ints) -> Floats:
        """The kept columns Zₖ take up the others as (ZₖᵀZₖ)⁻¹ZₖᵀZ."""
        stage, own = self.stages[name], self._own_coefficients(name)
        if len(kept) == len(own):
            return own[kept]
        squares = [arm.squares(stage.centre, self.scale[self._terms[name]]) for arm in stage.arms]
        gram = full_gram(squares, stage.followed, self.shape_terms)[kept]
        return solve(gram[:, kept], gram) @ own

    def factors(self, name: str, fit: StudyFit) -> Floats:
        """From a study's own units to the network's."""
        return self._factors(name)[self.stages[name].columns(fit) % len(self.stages[name].block)]

    def _factors(self, name: str) -> Floats:
        scale = np.concatenate([[1], self.scale[self._terms[name]], np.ones(self.shape_terms)])
        return scale / self.outcome_scale

    def _fitted_somewhere(self) -> Bools:
        """False for what every study withheld: its slight trace must not pass for data."""
        withheld = {term for stage in self.stages.values() for term in stage.withheld}
        withheld = withheld.union(*(own.terms for own in self._unmerged.values()))
        fitted = np.ones((len(self.treatments), self.width), dtype=bool)
        for k, term in enumerate(self.encoding.terms, 1):
            if term in withheld:
                compares = {
                    c.treatment != stage.treatments[0]
                    for stage in self.stages.values()
                    for c in stage.fits["plain"].coefficients
                    if c.term == term
                }
                fitted[0, k], fitted[1:, k] = False in compares, True in compares
        return fitted.ravel()

    def _own_coefficients(self, name: str) -> Floats:
        """From θ to the coefficients of the study's full design, with its own arms and terms."""
        stage, have = self.stages[name], self._terms[name]
        moments, slopes = self._completed[name]
        own_centre = (stage.centre - self.centre[have]) / self.scale[have]
        terms = np.zeros((len(have) + 1, len(self.centre) + 1))
        terms[0, 0], terms[0, 1:] = 1, moments.mean + slopes @ (own_centre - moments.mean[have])
        terms[1:, 1:] = slopes.T
        by_arm = [terms] * len(stage.arms)
        if name in self._unmerged:
            by_arm = [one.T @ terms for one in self._unmerged[name].standardised(self.scale[have])]
        blocks = np.array([with_shapes(own, self.shape_terms) for own in by_arm])
        rows = self.by_arm(stage.treatments)[:, None, :, None] * blocks[:, :, None, :]
        rows[1:] -= rows[0]
        return rows.reshape(-1, self.size)

    def comparisons(self, name: str, kind: FitKind) -> Bools:
        """Which of a study's coefficients are differences between its arms."""
        stage = self.stages[name]
        return stage.columns(self.fit(name, kind)) >= len(stage.block)

    def in_units(self, at: Floats) -> tuple[Floats, Floats]:
        """A and b for which Aθ + b is in natural units, with intercepts at standardised `at`."""
        block = np.diag(np.r_[1, 1 / self.scale, np.ones(self.shape_terms)])
        block[0, 1 : 1 + len(at)] = at
        matrix = self.outcome_scale * np.kron(np.eye(len(self.treatments)), block)
        return matrix, self.outcome_centre * (np.arange(self.size) == 0)
