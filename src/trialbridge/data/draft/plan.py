"""A first plan, drafted from the files. It shows ranges, so it stays with the data.

What the files leave in doubt becomes a question: a key with an empty value, which no plan accepts.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trialbridge.core import InputError, count, listing
from trialbridge.data.draft import outcome_kinds, times, variables
from trialbridge.data.draft.lines import comment, question, renamed, string
from trialbridge.data.draft.profiles import ROLE_NAMES, File, Profile, differences, profile_file
from trialbridge.data.draft.rows import filters, one_visit, visit_columns, visit_options
from trialbridge.data.findings import Findings
from trialbridge.data.labels import fold
from trialbridge.data.read.columns import as_text
from trialbridge.data.read.identifiers import usual_identifier

CONTROLS = ("placebo", "control", "pbo", "usual care", "standard care", "sham")
_WHICH_STUDY = 'Which column names the study? If the file is one study, write study = "its name".'
KEYS = """\
# Keys that harmonise a file, each written new = old:
#   rename = { age = "AGE_YRS" }
#   recode.arm = { active = ["25 mg", "50 mg"], placebo = ["PBO"] }
#   missing = { age = [999] }
#   multiply = { weight = 0.45359237 }
#   keep = { ITTFL = "Y", age = { min = 18 } }
#   join = { file = "adqs.xpt", on = "USUBJID", columns = { outcome = "CHG" }, keep.AVISITN = 6 }"""
# Patterns of folded names.
_STUDY = re.compile(r"study|trial|protocol|source|cohort|dataset")
_TARGET = re.compile(r"target|population")
_REGISTRY = re.compile(r"regist|cohort|observ|survey")
_STATISTIC = re.compile(r"(_(mean|sd|se|median|q1|q3|iqr|percent))+$|=.*", re.IGNORECASE)
_ADAM_BASELINE = re.compile(r"age|sex|race|ethnic|country|region\d*|base|.+bl")


def draft_plan(files: Sequence[str | os.PathLike[str]], relative_to: Path) -> str:
    """TOML with comments. A file with neither an arm nor an outcome is taken as the target."""
    findings, tables = Findings(), []
    for file in map(Path, files):
        with findings.gathering():
            tables.append(profile_file(file))
    findings.stop_if_any()
    if not tables:
        raise InputError("Name at least one file to draft a plan from.")
    published = [one for one in tables if one.is_published]
    tables = [one for one in tables if one not in published]
    curves = {one: rows for one in published if (rows := times.curves_of(one, tables))}
    tables = [one for one in tables if one not in curves.values()]
    joins = {one: long for one in tables if (long := _outcomes_of(one, tables))}
    tables = [one for one in tables if one not in joins.values()]
    bare = [one for one in tables if not one.role("arm") and not one.role("outcome")]
    target = bare[0] if len(bare) == 1 < len(tables) + len(published) else None
    studies = [one for one in tables if one is not target]
    with_outcomes = [*(joins.get(one, one) for one in studies), *curves.values()]
    timings = {one: times.timing(one) for one in with_outcomes}
    timed = [own for own in timings.values() if own]
    adam = all(own and own.is_adam for own in timings.values())
    shared = _shared(tables, published, [c for own in timed for c in own.columns])

    lines = [
        "# A draft: answer each QUESTION, and check each line against the study's protocol.",
        "format = 1",
        *_options(studies, published, shared),
        *(times.options(timed, adam) if timed else _event(with_outcomes)),
    ]
    if not timed:
        lines += outcome_kinds.hints(with_outcomes)
        lines += visit_options(list(joins.values()), bool(target))
    if pairs := [(one, joins.get(one, one)) for one in studies]:
        lines += variables.captions(shared, tables, pairs, adam)
        lines += [] if published else variables.knots(shared, pairs)  # Print has no splines.
    if unlike := differences(tables):
        lines += ["", "# Where the files disagree:", *(comment(f"  {line}") for line in unlike)]
    lines += ["", KEYS]
    for one in studies:
        lines += ["", "[[data]]", _file_line(one, relative_to), *_study(one, len(studies) == 1)]
        long, own = joins.get(one), timings[joins.get(one, one)]
        outcome = [] if long else times.roles(own, adam) if timed else _outcome(one, "rename")
        lines += [*_roles(one, outcome), *times.recode(own, adam), *filters(one, bool(target))]
        lines += _columns(one)
        if long:
            lines += ["", "[[data.join]]", _file_line(long, relative_to), 'on = "USUBJID"']
            lines += times.roles(own, adam, joined=True) if timed else _outcome(long, "columns")
            lines += [] if timed else visit_columns(long)
            lines += [*one_visit(long, joined=True), *_columns(long)]
    for one in published:
        lines += ["", "[[published]]", _file_line(one, relative_to), *_printed(one), *_columns(one)]
        if rows := curves.get(one):
            lines += ["", "[published.curves]", _file_line(rows, relative_to), *_printed(rows)]
            lines += [*times.roles(timings[rows], adam), *times.recode(timings[rows], adam)]
            lines += _columns(rows)
    if target:
        lines += ["", "[target]", _file_line(target, relative_to), *_design(target)]
        lines += _columns(target)
    return "\n".join([*lines, "", *_job(studies, target, bare, published)]) + "\n"


def _outcomes_of(one: File, tables: list[File]) -> File | None:
    """The long table that holds the outcomes of an ADaM table of subjects."""
    if not one.is_adam or one.is_long or one.role("outcome") or not one.role("arm"):
        return None
    subjects = as_text(one.columns["usubjid"].column).counts.keys()
    longs = (other for other in tables if other.is_long and other.role("outcome"))
    return next((t for t in longs if subjects & as_text(t.columns["usubjid"].column).counts), None)


def _shared(tables: list[File], published: list[File], outcomes: list[Profile]) -> list[str]:
    """The columns that may be covariates."""
    shared = [
        column.name
        for first in tables[:1]
        for key, column in first.columns.items()
        if all(key in one.columns and _may_be_covariate(key, one) for one in tables)
        and column not in [*outcomes, *outcome_kinds.exposures(first)]
        and not _has_one_arm_each(first, column)
    ]
    if not tables:
        stems = (_STATISTIC.sub("", c.name) for c in published[0].columns.values())
        shared = [
            name for name in dict.fromkeys(stems) if fold(name) not in {*ROLE_NAMES, "exposure"}
        ]
    return [name for name in shared if all(one.reports(name) for one in published)]


def _options(studies: list[File], published: list[File], shared: list[str]) -> list[str]:
    arms = [
        arm
        for one in [*studies, *published]
        if (column := one.role("arm"))
        for arm in column.levels
    ]
    control = next((arm for name in CONTROLS for arm in arms if fold(arm) == name), None)
    about = f"The arms are {listing(dict.fromkeys(arms))}." if arms else ""
    if control is None:
        lines = [question('control = ""', f"Which arm is the control? {about}")]
    else:
        lines = [f"control = {string(control)}  {comment(about)}"]
    # Other outcomes may be among these columns, and adjusting for one would bias the result.
    lines += [
        question("covariates = []", "Which were measured before treatment? Every file has these:"),
        comment(f"covariates = [{', '.join(map(string, shared))}]"),
    ]
    if studies and all(one.role("id") for one in studies):
        lines.append('id = "id"')
    return lines


def _event(files: list[File]) -> list[str]:
    outcomes = (one.role("outcome") for one in files)
    if two := next((one.levels for one in outcomes if one and len(one.levels) == 2), None):
        return [question('event = ""', f"Which of {listing(two)} counts as the event?")]
    return []


def _may_be_covariate(key: str, one: File) -> bool:
    if one.is_adam:  # Most of ADaM's columns are dates, flags and what happened later.
        return bool(_ADAM_BASELINE.fullmatch(key)) and one.columns[key].kind != "empty"
    if key in ROLE_NAMES or key.startswith(("outcome", "arm_", "study", "design")) or key == "time":
        return False
    column = one.columns[key]
    return usual_identifier([key]) is None and bool(column.kind == "numbers" or column.levels)


def _file_line(one: File, relative_to: Path) -> str:
    try:
        path = Path(os.path.relpath(one.path, relative_to))
    except ValueError:  # On Windows, another drive has no relative path.
        path = one.path.resolve()
    return f"file = {string(path.as_posix())}  # {count(one.rows, 'row')}"


def _study(one: File, alone: bool) -> list[str]:
    """If trials were merged, arms of different trials would be compared as if randomised."""
    if column := one.role("study"):
        return renamed("study", column)
    own_name = f"study = {string(one.path.stem)}"
    others = [c for c in one.columns.values() if c not in (one.role("arm"), one.role("outcome"))]
    groups = [c for c in others if 1 < c.distinct <= one.rows / 4]
    likely = [c.name for c in groups if _STUDY.search(fold(c.name)) or _has_own_arms(one, c)]
    if not likely and not (alone and groups):
        return [own_name]
    perhaps = f" Perhaps {listing(likely, 3)}." if likely else ""
    return [
        question('rename.study = ""', f"Which column names the study?{perhaps}"),
        comment(f"If the file is one study, write this instead: {own_name}"),
    ]


def _printed(one: File) -> list[str]:
    study, arm = one.role("study"), one.role("arm")
    lines = renamed("study", study) if study else [question('rename.study = ""', _WHICH_STUDY)]
    return lines + (renamed("arm", arm) if arm else [])


def _has_own_arms(one: File, column: Profile) -> bool:
    """Whether some value of the column never meets an arm that it often would by chance."""
    cells = one.by_arm(column)
    expected = np.outer(cells.sum(axis=1), cells.sum(axis=0)) / max(cells.sum(), 1)
    return bool((expected[cells == 0] >= 8).any())


def _has_one_arm_each(one: File, column: Profile) -> bool:
    """As the schools or wards of a cluster-randomised trial have."""
    if one.is_adam or column in (one.role("id"), one.role("study")):
        return False
    cells = one.by_arm(column)
    many = cells.shape[1] > 1 and len(cells) >= max(3 * cells.shape[1], 8)
    return many and bool((np.count_nonzero(cells, axis=1) == 1).all())


def _roles(one: File, outcome: list[str]) -> list[str]:
    if not (arm := one.role("arm")):
        lines = [question('rename.arm = ""', "Which column is the arm?")]
    else:
        lines = renamed("arm", arm)
    if clusters := [c.name for c in one.columns.values() if _has_one_arm_each(one, c)]:
        words = (
            f"Each value of {listing(clusters, 3)} has one arm. If they were randomised as "
            "clusters, name their column. If patients were randomised, delete this line."
        )
        lines.append(question('cluster = ""', words))
    return lines + outcome + (renamed("id", column) if (column := one.role("id")) else [])


def _outcome(one: File, key: str) -> list[str]:
    line = _outcome_line(one, key)
    return [] if line == 'rename.outcome = "outcome"' else [line]


def _outcome_line(one: File, key: str) -> str:
    """The line that names the outcome's column, or asks for it."""
    blank, outcome = f'{key}.outcome = ""', one.role("outcome")
    if not outcome:
        return question(blank, "Which column is the outcome?")
    name = string(outcome.name)
    if at_risk := [column.name for column in outcome_kinds.exposures(one)]:
        return question(
            blank,
            f"Is {listing(at_risk, 3)} the time at risk of a count? Then uncomment its options "
            f"above. Either way, write {name}.",
        )
    # A status beside a time, or a time beside a status.
    partner = times.TIME if 0 < len(outcome.levels) <= 3 else times.STATUS
    signs = [
        c.name
        for folded, c in one.columns.items()
        if c is not outcome and partner.search(folded) and (partner is times.TIME) != bool(c.levels)
    ]
    if signs:
        return question(
            blank,
            f"Does {listing(signs, 3)} mean that follow-up was censored? Then name the status "
            f"here, and add time, event and horizon above. If it was not, write {name}.",
        )
    if len(outcome.levels) > 2 and not one.is_long:
        return question(blank, outcome_kinds.about_levels(outcome))
    return f"{key}.outcome = {name}"


def _design(target: File) -> list[str]:
    """Without its weights, a survey describes another population."""
    lines = one_visit(target, joined=True) if target.is_long else []
    if not (sign := target.first(["psu", "sdmvpsu", "sdmvstra", "stratum", "strata"])):
        return lines
    words = f"'{sign.name}' suggests a survey. Which column is its {{}}? If none, delete this line."
    return lines + [
        question(f'{key} = ""', words.format(key)) for key in ("weight", "strata", "cluster")
    ]


def _job(
    studies: list[File], target: File | None, bare: list[File], published: list[File]
) -> list[str]:
    if published and not target and not bare:
        return [
            "# With covariates, name a target: a file, or one study's patients.",
            "# [target]",
            '# study = ""',
            "",
            "# The job: [transport] or [develop].",
            "[transport]",
        ]
    if target:
        return ["# The job: [transport], which needs a [target], or [develop].", "[transport]"]
    if doubtful := bare or [one for one in studies if _TARGET.search(fold(one.path.stem))]:
        return [
            comment(
                f"QUESTION: Which job? {listing(f.path.name for f in doubtful)} may be a target."
            ),
            "# For effects in a target, turn its [[data]] into [target] and uncomment [transport].",
            "# For a prediction model, uncomment [develop].",
            "# [transport]",
            "# [develop]",
        ]
    lines = ["# The job: [develop] or, if you add a [target], [transport].", "[develop]"]
    if any(map(_may_hold_a_registry, studies)):
        words = "Which studies were not randomised? If all were, write []."
        return [*lines, question('registries = [""]', words)]
    return [*lines, "# registries = []  # name any study that was not randomised"]


def _may_hold_a_registry(one: File) -> bool:
    study = one.role("study")
    names = as_text(study.column).counts if study else [one.path.stem]
    if one.first(["design"]) or any(_REGISTRY.search(fold(name)) for name in names):
        return True
    if study:
        return bool((np.count_nonzero(one.by_arm(study), axis=1) == 1).any())
    return (arm := one.role("arm")) is not None and arm.distinct == 1


def _columns(one: File) -> list[str]:
    lines = [comment(f"  {column.name}: {column.words}") for column in one.columns.values()]
    return [comment(str(one.reading)), *lines] if one.reading else lines
