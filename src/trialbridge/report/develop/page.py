"""What a develop report says, and in which order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd

from trialbridge.core import decimals, level_label, listing
from trialbridge.learners.convergence import FEWEST_DRAWS, HIGH_RHAT
from trialbridge.prediction.fit import Fit
from trialbridge.prediction.options import FIRST_STAGES
from trialbridge.report import studies
from trialbridge.report.develop import figures
from trialbridge.report.develop.calculator import calculator
from trialbridge.report.develop.figures import named
from trialbridge.report.develop.methods import methods
from trialbridge.report.develop.over_time import over_time
from trialbridge.report.develop.validation import validation
from trialbridge.report.figures.distributions import covariates_plot
from trialbridge.report.figures.graph import network
from trialbridge.report.numbers import interval, number, significant, with_spread
from trialbridge.report.page import (
    ALL_DOUBTS,
    Block,
    Items,
    Plot,
    Report,
    Table,
    other_notes,
    sections,
)
from trialbridge.report.prose import in_unit_of
from trialbridge.report.studies import crossed

COMPONENTS = {
    "intercept": "Studies' intercepts",
    "slopes": "Studies' slopes",
    "effects": "Studies' treatment effects (τ)",
    "offsets": "Confounding in registries' arms",
    "interactions": "Interactions, around zero",
    "shapes": "Shapes of studies' baseline hazards",
    "changes": "Changes of effects with time",
    "interaction slopes": "Studies' interactions",
}

TIME_TERMS = (
    "Hazards are per twelfth of the horizon. The time terms are a spline in log time that averages "
    "zero over the horizon: the baseline's shape in the first column, and an effect's change in "
    "the others. "
)
LEVEL_COMPONENTS = {
    "shapes": "Studies' log widths of levels",
    "changes": "Changes of those widths with treatment",
}
LEVEL_TERMS = (
    "They are the log odds of lying above '{}'. A level's width is the gap in log odds between the "
    "cut points on either side of it, and is given as its logarithm. "
)


def develop_report(fit: Fit) -> Report:
    parts: dict[str, Iterable[Block]] = {
        "Treatment effects": _effects(fit),
        "Over time": over_time(fit, _average_patient(fit)),
        "Level by level": _by_level(fit),
        "The studies": _studies(fit),
        "The model": _model(fit),
        "Performance": validation(fit),
        "Each study's own fit": _first_stages(fit),
        ALL_DOUBTS: [Items(fit.doubts)] if fit.doubts else [],
        "Other notes": other_notes(fit.notes, fit.doubts),
        "Methods": methods(fit),
    }
    title = "Predicted outcomes under each treatment"
    page = {
        "calculator.html": calculator(
            fit.model, fit.options.title, fit.options.about, fit.coded_notes
        )
    }
    return Report(title, fit.options, fit.first_screen, sections(parts), page)


def _average_patient(fit: Fit) -> str:
    designs = set(fit.tables["network"].design)
    if {"trial", "published"} <= designs:
        return "the average patient of the trials with rows"
    return f"the {'trials' if 'trial' in designs else 'registries'}' average patient"


def _effects(fit: Fit) -> Iterator[Block]:
    grey = (
        "In grey, the trials and the registries are pooled apart. A gap between them suggests "
        "confounding in the registries. "
    )
    apart = {"trials", "registries"} <= set(fit.tables["effects"].source)
    yield Plot(
        figures.effects,
        f"Each treatment's effect for {_average_patient(fit)}",
        f"{grey if apart else ''}The methods describe each model.",
    )
    if fit.model.levels:
        yield fit.options.outcome_type.reading(fit.options.outcome_type.model_scale)
    if (fit.tables["benefit"].model == fit.model.name).any():
        yield Plot(
            figures.benefit,
            f"The spread of predicted effects over patients, by {named(fit)}",
            "The 5th to 95th percentiles (line), the quartiles (box), the median (bar) and the "
            "mean (circle). This is how predictions differ between patients, not their "
            "uncertainty. Below zero: the share whose prediction is lower than with the control.",
        )


def _by_level(fit: Fit) -> Iterator[Block]:
    if "odds_ratios" not in fit.tables:
        return
    frame = fit.tables["odds_ratios"]
    cells = {
        ((row.at_least,), row.treatment): interval(
            math.exp(row.estimate), math.exp(row.ci_low), math.exp(row.ci_high), 2
        )
        for row in frame.itertuples()
    }
    yield crossed(
        f"Odds ratios against {fit.model.treatments[0]} for reaching at least each level "
        f"({level_label(fit.model.level)} interval)",
        ["Level"],
        cells,
        f"By {named(fit)}, for {_average_patient(fit)}. They are equal under proportional odds. "
        "The model shrinks them towards that, so with few patients a real difference may not show.",
    )


def _studies(fit: Fit) -> Iterator[Block]:
    yield Plot(
        network,
        "The network of comparisons",
        "Each number counts the studies that have both treatments.",
    )
    arms = fit.tables["network"]
    yield studies.arm_sizes(arms)
    if "published" in fit.tables:
        yield studies.published(fit)
        yield "The rest of this section describes the studies with rows."
    with_rows = arms.study[arms.design != "published"]
    if silent := sorted(set(with_rows) - set(fit.tables["baseline"].study)):
        yield f"What follows leaves out {listing(silent)}, which sent only coefficients."
    yield from studies.people(fit)
    yield from studies.follow_up(fit)
    if len(fit.tables["baseline"]):
        yield from (
            studies.baseline(fit, "Among the patients with an outcome."),
            covariates_plot(target=False),
            studies.missingness(fit),
        )


def _labelled(fit: Fit, table: str) -> pd.DataFrame:
    """With its terms in a reader's words."""
    frame, options = fit.tables[table], fit.options
    words = {t: options.term_label(t) + in_unit_of(t, options) for t in set(frame.term)}
    return frame.assign(term=frame.term.map(words))


def _estimates(frame: pd.DataFrame) -> list[str]:
    """Each estimate with its standard error, to the same places for each term."""
    places = {term: decimals(se) for term, se in frame.groupby("term").se}
    return [
        with_spread(row.estimate, row.se, places[row.term]) if row.se or row.estimate else "0"
        for row in frame.itertuples()
    ]


def _coefficients(
    caption: str, frame: pd.DataFrame, groups: Iterable[str], columns: Sequence[str], note: str
) -> Table:
    keys = zip(zip(groups, frame.term, strict=True), columns, strict=True)
    cells = dict(zip(keys, _estimates(frame), strict=True))
    first = {group: k for k, group in enumerate(dict.fromkeys(row[0] for row, _ in cells))}
    together = dict(sorted(cells.items(), key=lambda item: first[item[0][0][0]]))
    return crossed(caption, ["Treatment", "Term"], together, note, grouped=True)


def _block(treatment: str, versus: object) -> str:
    return f"Outcome with {treatment}" if pd.isna(versus) else f"{treatment} minus {versus}"


def _model(fit: Fit) -> Iterator[Block]:
    frame, control = _labelled(fit, "coefficients"), fit.model.treatments[0]
    blocks = pd.Series(
        [_block(name, None if name == control else control) for name in frame.treatment],
        frame.index,
    )
    scale = fit.options.outcome_type.words.linear_predictor
    own = frame[frame.model == fit.model.name]
    keys = (((term,), block) for term, block in zip(own.term, blocks[own.index], strict=True))
    levels = fit.model.levels
    components = COMPONENTS | (LEVEL_COMPONENTS if levels else {})
    splines = any(covariate.knots for covariate in fit.model.encoding.covariates)
    yield crossed(
        f"The coefficients of {named(fit)} (standard errors)",
        ["Term"],
        dict(zip(keys, _estimates(own), strict=True)),
        f"In the covariates' own units, so intercepts are at zero. The first column gives the "
        f"{scale} with the control; add another column for that treatment. "
        + (LEVEL_TERMS.format(levels[len(levels) // 2 - 1]) if levels else "")
        + ("A spline's terms are those of a restricted cubic spline. " if splines else "")
        + (TIME_TERMS if fit.model.timing else "")
        + "To predict, use calculator.html or model.json, which keep every digit.",
    )
    taus = fit.tables["heterogeneity"]
    cells = {
        ((row.model,), components.get(row.component, row.component)): interval(
            row.tau, row.tau_low, row.tau_high, decimals([row.tau])
        )
        for row in taus.itertuples()
    }
    if taus.model.nunique() == 1:
        cells = {((column,), row[0]): cell for (row, column), cell in cells.items()}
    yield crossed(
        f"SDs of the random parts: median ({level_label(fit.model.level)} interval)",
        [""],
        cells,
        f"In units of the {scale}; for slopes and interactions, per SD of the covariate.",
    )
    if len(fit.models) > 1:
        caption = "The coefficients of every model (standard errors)"
        yield replace(_coefficients(caption, frame, blocks, frame.model, ""), folded=True)


def _first_stages(fit: Fit) -> Iterator[Block]:
    fits = dict(iter(_labelled(fit, "study_coefficients").groupby("fit")))
    for kind in (kind for kind in FIRST_STAGES if kind in fits):
        rows = fits[kind]
        table = _coefficients(
            f"Each study's coefficients, with {FIRST_STAGES[kind]} (standard errors)",
            rows,
            map(_block, rows.treatment, rows.versus),
            rows.study,
            "Intercepts are at the study's own covariate means.",
        )
        yield replace(table, folded=kind != "plain")
    yield Table(
        "The LASSO's convergence",
        ["Study", "Hyperprior", "R-hat", "Effective draws", "Draws", "Laplace scale b"],
        [
            [
                *(row.study, row.hyperprior, number(row.rhat, 3), number(row.effective_draws)),
                *(number(row.draws), significant(row.laplace_scale, 2)),
            ]
            for row in fit.tables["convergence"].itertuples()
        ],
        "The worst over the interactions and b, the scale of their prior. R-hat should be under "
        f"{HIGH_RHAT}, with at least {FEWEST_DRAWS} effective draws.",
        stubs=2,
    )
    moves = _labelled(fit, "hyperprior").dropna(subset="shift")
    moves = moves.loc[moves["shift"].abs().groupby(moves.model, sort=False).idxmax()]
    yield Table(
        "The coefficient that the second hyperprior moves most, in each model",
        ["Model", "Coefficient", "First", "Second", "Move, in standard errors"],
        [
            [
                *(row.model, f"{row.treatment}: {row.term}"),
                *(number(b, decimals([row.se])) for b in (row.estimate, row.estimate_second)),
                number(row.shift, 2),
            ]
            for row in moves.itertuples()
        ],
        stubs=2,
    )
