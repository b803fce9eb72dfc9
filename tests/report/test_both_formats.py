"""Every number of a report, in HTML and in Word, is held to the result."""

import io
import re
from functools import cache

import docx
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from report_pages import Page, word_text
from time_cases import followed

import trialbridge as tb
from trialbridge.api.save import report_of
from trialbridge.report.figures.formats.pictures import Picture
from trialbridge.report.page import Table
from trialbridge.report.templating import Drawing, to_html
from trialbridge.report.word import to_word

NUMBER = re.compile(r"(?<![\w.])[<>]?-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?%?")
STUDIES = "ABC"
OUTCOMES = {
    "continuous": {"outcome": "score"},
    "binary": {"outcome": "cured", "event": "yes"},
    "time_to_event": {"time": "time", "event": 1, "horizon": 24},
    "count": {"outcome": "attacks", "outcome_type": "count", "exposure": "years"},
    "ordinal": {"outcome": "grade", "outcome_levels": ["low", "mid", "high"]},
}


@cache
def patients():
    rows = pd.concat([followed(study, 160) for study in STUDIES], ignore_index=True)
    rng, n = np.random.default_rng(0), len(rows)
    latent = 0.04 * (rows.age - 60) - 0.6 * (rows.arm == "active")
    years, score = rng.uniform(0.5, 2, n), latent + rng.logistic(size=n)
    return rows.assign(
        score=score,
        cured=np.where(score > 0, "yes", "no"),
        grade=np.array(["low", "mid", "high"])[np.digitize(score, [-1, 0.6])],
        years=years,
        attacks=rng.poisson(years * np.exp(latent)),
    )


def analyse(job, kind):
    options = {"control": "placebo", "covariates": ["age", "sex"], "jobs": 1} | OUTCOMES[kind]
    if job == "develop":
        return tb.develop(patients(), approaches=["IIa", "hierarchical"], **options)
    target = followed("target", 200)[["age", "sex"]].eval("age = age + 2")
    return tb.transport(patients(), target, methods=["unweighted", "entropy"], **options)


def both(report):
    """Without the figures, which are slow to draw and are the same drawing in both."""
    png = io.BytesIO()
    Image.new("1", (1, 1)).save(png, "png")
    names = [plot.draw.__name__ for plot in report.plots]
    word = to_word(report, dict.fromkeys(names, (Picture(png.getvalue(), 1),)))
    html = to_html(report, dict.fromkeys(names, Drawing("<svg/>")))
    html = re.sub(r"<(head|nav|details)\b.*?</\1>", "", html, flags=re.DOTALL)
    return Page(re.sub(r"(</t[dh]>)", r"\1 ", html)), docx.Document(io.BytesIO(word))


def numbers(text):
    return NUMBER.findall(text.replace("−", "-"))


def known_rows(result):
    """The numbers in each row of each frame, and its study. Pages show a log ratio as a ratio."""
    tables = dict(result.tables)
    if len(at_risk := result.tables.get("at_risk", ())):  # Pages add up its events.
        so_far = at_risk.groupby(["study", "arm"]).events.cumsum()
        tables["at_risk"] = at_risk.assign(so_far=so_far)
    frames = [frame.select_dtypes("number").to_numpy(float) for frame in tables.values()]
    settings = numbers(result.options.model_dump_json(exclude={"scheduler"}).replace(",", " "))
    frames.append(np.array(settings, float)[:, None])
    width = max(frame.shape[1] for frame in frames)
    rows = np.vstack(
        [np.pad(f, [(0, 0), (0, width - f.shape[1])], constant_values=np.nan) for f in frames]
    )
    named = (frame.get("study", [""] * len(frame)) for frame in tables.values())
    studies = [str(study) for own in named for study in own] + [""] * len(settings)
    return np.hstack([rows, abs(rows), np.exp(rows.clip(max=30))]), np.array(studies)


def rows_with(printed, rows):
    """Which rows hold a value that rounds to `printed`, as it is or as a percentage."""
    digits = printed.strip("<>%").replace(",", "")
    mantissa, _, power = digits.partition("e")
    value, step = float(digits), 10.0 ** (int(power or 0) - len(mantissa.partition(".")[2]))
    held = np.zeros(len(rows), bool)
    for values in [100 * rows] if "%" in printed else [rows, 100 * rows]:
        if printed[0] in "<>":
            values = np.where(
                values < value if printed[0] == "<" else values > value, value, np.nan
            )
        held |= (abs(values - value) <= 0.5001 * step).any(axis=1)
    return held


def claims(report):
    """Numbers that must come from one row, as a cell's or an interval's do, and its study."""
    found = set()
    for block in (block for box in report.opening if box.look == "answer" for block in box.blocks):
        intervals = re.findall(r"(\S+) \((?:\S+ \w+ )?(\S+) to (\S+)\)", str(block))
        for text in [*numbers(str(block)), *map(" ".join, intervals)]:
            found.add((tuple(numbers(text)), ""))
    for table in (block for block in report.blocks if isinstance(block, Table)):
        for row in table.rows:
            for j in range(table.stubs, len(row) - table.words):
                study = {*row[: table.stubs], table.header[j]} & {*STUDIES}
                # These join two frames, or give the horizon for a median that is not reached.
                mixed = "SMD" in table.caption or re.search(r"(over|by) 24", row[j])
                parts = row[j].split() if mixed else [row[j]]
                found |= {(tuple(numbers(part)), "".join(study)) for part in parts}
    return [(printed, study) for printed, study in found if printed]


def unfounded(report, rows, studies):
    def founded(printed, study):
        own = rows[np.isin(studies, [study, ""])] if study else rows
        return np.all([rows_with(one, own) for one in printed], axis=0).any()

    return [claim for claim in claims(report) if not founded(*claim)]


@pytest.mark.parametrize("kind", OUTCOMES)
@pytest.mark.parametrize("job", ["transport", "develop"])
def test_both_formats_show_the_results_numbers(job, kind):
    result = analyse(job, kind)
    report = report_of(result)
    page, document = both(report)
    assert numbers(word_text(document.element.body)) == numbers(page.text)

    tables = [block for block in report.blocks if isinstance(block, Table)]
    parts = [part for table in tables if not report.file_of(table) for part in table.parts]
    lines = [line for part in parts for line in (part.header, *part.lines)]
    written = [[line] if isinstance(line, str) else line for line in lines]
    rows = [row for table in document.tables for row in table._tbl.tr_lst]
    assert [[word_text(cell) for cell in row.tc_lst] for row in rows] == written

    known, studies = known_rows(result)
    assert unfounded(report, known, studies) == []
    assert len(unfounded(report, known * 1.05, studies)) > 15  # The check can fail.
