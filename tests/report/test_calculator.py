import html
import json
import re
import subprocess
from functools import cache

import numpy as np
import pandas as pd
import pytest
from browsers import CHROMIUM, FLAGS
from report_pages import HOSTILE, SCRIPT, Page, assert_self_contained, assert_shows

import trialbridge as tb
from trialbridge.core.first_screen import catalogue
from trialbridge.core.notes import note
from trialbridge.report.develop.calculator import calculator

needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
ARMS = [HOSTILE[0], HOSTILE[1], SCRIPT]
SITE, TIME, AGAINST = "site <i>", "Risk by the time", "Compare against"
# Fills in the form by its labels, as a user would, and notes what the page then shows.
USER = """<script>
const seen = ENTRIES.map((pairs) => new Map(Object.entries(pairs))).map((entry) => {
  for (const label of document.querySelectorAll("label")) {
    const field = label.control, typed = entry.get(label.textContent) ?? "";
    const option = [...(field.options ?? [])].find((option) => option.text === typed);
    field.value = (option ?? field.options?.[0])?.value ?? typed;
    field.dispatchEvent(new Event("input", { bubbles: true }));
  }
  const cards = [...document.querySelectorAll(".treatment")].filter((card) => card.offsetParent);
  return {
    curves: [...document.querySelectorAll(".curve")].map((line) => line.points.length),
    message: document.getElementById("message").textContent,
    best: document.getElementById("best").offsetParent && document.getElementById("best").innerText,
    marked: [...document.querySelectorAll('[aria-invalid="true"], .unstudied')].map(
      (field) => field.labels[0].textContent,
    ),
    form: document.querySelector("form").innerText,
    cards: cards.map((card) => ({
      treatment: card.querySelector("h3").textContent,
      warning: card.innerText.split("Extrapolated.")[1] ?? "",
      numbers: [...card.querySelectorAll("data")].filter((slot) => slot.offsetParent).map(
        (slot) => [slot.dataset.name, +slot.value, slot.innerText],
      ),
    })),
  };
});
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
</script>"""


def people(rng, n):
    age = rng.normal(55, 10, n).round(1)
    return pd.DataFrame(
        {
            "age": age,
            "score": (0.1 * age + rng.normal(size=n) - 5).round(3),
            "weight": rng.normal(80, 15, n).round(),
            SITE: rng.choice(HOSTILE[2:], n),
            "constructor": rng.choice(["F", "M"], n),
        }
    )


@cache
def model_of(kind):
    rng = np.random.default_rng(0)
    rows = people(rng, 1200).assign(study=np.repeat(["A", "B", "C"], 400))
    arm = np.where(rows.study == "A", rng.integers(0, 3, 1200), rng.integers(0, 2, 1200))
    # The last treatment is never seen at one site, or in the old.
    rows.loc[rows.study == "A", SITE] = rng.choice(HOSTILE[2:4], 400)
    rows.loc[rows.study == "A", "age"] -= 8
    y = rows.score + np.sin(rows.age / 8) - arm * (0.5 + 0.3 * rows.score) + rng.normal(size=1200)
    outcomes = {
        "continuous": y,
        "bounded": (y + (arm == 1) * rng.normal(0, 2, 1200)).clip(-3, 3),
        "binary": 1 * (y > 0),
        "rare": 1 * (y > 2.8),
    }
    more = {}
    if kind == "count":
        rows["days"] = rng.uniform(50, 400, 1200)
        outcomes[kind] = rng.poisson(rows.days / 100 * np.exp(y / 2))
        more = {"outcome_type": "count", "exposure": "days"}
    if kind == "ordinal":
        more = {"outcome_levels": [*HOSTILE[:3], "4", "five"]}
        outcomes[kind] = np.take(more["outcome_levels"], np.digitize(y * (1 + arm), [-2, -1, 0, 2]))
    if kind == "timed":
        # The last treatment's study ends early, and the effects wane.
        event, end = (
            8 * (rng.exponential(size=1200) * np.exp(-y / 2)) ** (1 - arm / 5),
            np.where(rows.study == "A", 6, 20),
        )
        rows["days"], outcomes[kind] = np.minimum(event, end), 1 * (event < end)
        more = {"time": "days", "horizon": 12}
    rows = rows.assign(arm=np.array(ARMS)[arm], outcome=outcomes[kind])
    variables = {"age": {"knots": [40, 50, 60, 70]}, "weight": {"bands": [70, 90], "max": 400}}
    if kind == "bounded":
        variables["outcome"] = {"min": -3, "max": 3}
    return tb.develop(
        rows,
        control=ARMS[0],
        covariates=list(rows.columns[:5]),
        variables=variables,
        registries=["C"],
        approaches=["hierarchical"],
        event=1 if kind in ("binary", "rare", "timed") else None,
        better={"bounded": None, "count": "higher"}.get(kind, "lower"),
        jobs=1,
        **more,
    ).model


def use(model, entries, folder):
    page = folder / "calculator.html"
    user = USER.replace("ENTRIES", json.dumps(entries).replace("<", "\\u003c"))
    page.write_text(calculator(model).replace("</body>", user + "</body>"), encoding="utf-8")
    command = [
        CHROMIUM,
        *FLAGS,
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search(r"<output>(.*)</output>", dom, re.DOTALL)[1]))


@needs_browser
@pytest.mark.parametrize(
    "kind", ["continuous", "bounded", "binary", "rare", "timed", "count", "ordinal"]
)
def test_the_page_gives_the_numbers_of_predict(kind, tmp_path):
    model, rng = model_of(kind), np.random.default_rng(1)
    patients = people(rng, 40)
    patients.loc[:5, "weight"] = [69.9, 70, 89.99, 90, 20, 300]
    patients.loc[:5, "age"] = [5, 40, 70, 79, 110, 55]
    # Every pattern of missing covariates, after the edges above.
    patterns = (np.arange(32)[:, None] >> np.arange(5)) % 2 == 1
    patients = patients.mask(np.vstack([np.zeros((8, 5), dtype=bool), patterns]))
    entries = [{k: str(v) for k, v in row.dropna().items()} for _, row in patients.iterrows()]

    expected = model.predict(patients)
    if model.timing:
        earlier = [model.predict(patients[::8], horizon=time) for time in (0.3, 6)]
        expected = pd.concat([expected, *earlier])
        entries += [entry | {TIME: time} for time in ("0,3", "6") for entry in entries[::8]]

    entries += [entry | {AGAINST: ARMS[1]} for entry in entries[:40:5]]
    other = model.predict(patients[::5], reference=ARMS[1]).assign(reference=ARMS[1])
    expected = pd.concat([expected.assign(reference=ARMS[0]), other])

    cards = [card for seen in use(model, entries, tmp_path) for card in seen["cards"]]
    assert 0 < expected.extrapolated.mean() < 1
    for card, (_, row) in zip(cards, expected.iterrows(), strict=True):
        assert card["treatment"] == row.treatment
        assert bool(card["warning"]) == row.extrapolated
        shown = 3 + 5 * (row.treatment != row.reference) + bool(model.better)
        assert len(card["numbers"]) == shown + len(model.levels or ())
        for name, value, text in card["numbers"]:
            is_chance = name == "p_best" or "=" in name
            assert value == pytest.approx(row[name], rel=1e-8, abs=1e-8 if is_chance else 1e-10)
            if text[0] not in "<>":
                assert_shows(text, row[name] * (100 if model.event or is_chance else 1))


@needs_browser
def test_the_best_of_five_is_named_from_labelled_fields(tmp_path):
    rng = np.random.default_rng(2)
    rows = people(rng, 600).assign(study=np.repeat(["A", "B"], 300), arm=[*"abcde"] * 120)
    rows = rows.assign(smokes=rng.integers(0, 2, 600), dose=rng.choice([10, 20], 600))
    rows["outcome"] = rows.score * (rows.arm == "b") + rng.normal(size=600)
    variables = {"age": {"label": "Age", "unit": "years", "min": 18}}
    covariates = ["age", "score", "smokes", "dose"]
    model = tb.develop(
        rows, control="a", covariates=covariates, variables=variables, approaches=["hierarchical"]
    ).model
    assert model.two_values == {"smokes": [0, 1], "dose": [10, 20]}
    entry = {"Age (years)": "50", "smokes": "1", "dose": "20", "Which is better?": "higher"}
    changes = [{"score": "2"}, {"score": "0"}, {"Age (years)": "5"}, {"Age (years)": "140"}]
    clear, unclear, young, old, unranked = use(model, [*(entry | c for c in changes), {}], tmp_path)
    patients = pd.DataFrame({"age": 50, "score": [2, 0], "smokes": 1, "dose": 20})
    expected = model.model_copy(update={"better": "higher"}).predict(patients)
    found = [card["numbers"][-1][1] for seen in (clear, unclear) for card in seen["cards"]]
    assert found == pytest.approx(expected.p_best.tolist(), abs=1e-8)
    assert "b is very likely best" in clear["best"] and not clear["marked"]
    ahead = expected.loc[expected.outcome[5:].idxmax()]
    verdict = "is ahead, but" if ahead.p_best < 0.75 else "is probably best"
    assert f"{ahead.treatment} {verdict}" in unclear["best"]
    assert f"is {ahead.p_best:.0%}." in unclear["best"]
    assert young["marked"] == old["marked"] == ["Age (years)"]
    assert "correct: Age." in young["message"] and not young["best"] and not unranked["best"]
    assert "beyond what was studied" in old["best"]
    low, high = map(float, re.search(r"about (\d+) to (\d+)", clear["form"]).groups())
    assert 0.95 < rows.age.between(low, high).mean() < 1


@needs_browser
def test_what_is_typed_is_read_rightly_or_refused(tmp_path):
    typed = ["-1.5", " −1,5 ", "1,234", "1.5.2", "<5", "0x10", "Infinity", "40"]
    entries = [*({"score": text} for text in typed), {"weight": "90"}, {}]
    entries += [{"weight": "280"}, {"weight": "900"}]
    point, comma, *refused, extreme, banded, nothing, far, impossible = use(
        model_of("continuous"), entries, tmp_path
    )
    assert point["cards"] and comma["cards"] == point["cards"]
    assert "age, weight" in point["message"]
    assert all(not seen["cards"] and "correct: score" in seen["message"] for seen in refused)
    assert "Write 1234 or 1.234" in refused[0]["form"]
    assert all("score" in card["warning"] for card in extreme["cards"])
    assert "Band: >=90" in banded["form"]
    assert "the mean of every" in nothing["message"]
    assert all("weight" in card["warning"] for card in far["cards"])
    assert "cannot be over 400" in impossible["form"] and not impossible["cards"]


@needs_browser
def test_curves_are_dotted_beyond_follow_up_and_later_times_are_refused(tmp_path):
    entries = [{}, {TIME: "12.5"}, {TIME: "0"}, {TIME: "soon"}]
    drawn, *refused = use(model_of("timed"), entries, tmp_path)
    assert drawn["curves"] == [13, 1, 13, 1, 7, 7]
    assert "does not reach that time" in drawn["cards"][2]["warning"]
    assert all(not seen["cards"] and "correct: the time" in seen["message"] for seen in refused)
    assert "at most 12" in refused[0]["form"]


def test_the_page_stands_alone_and_labels_stay_text():
    doubts = [note("assumed_modifiers", doubt=True, arm=SCRIPT), note("lone_registry")]
    doubts += [note("baseline_table", doubt=True)]
    source = calculator(model_of("continuous"), title=SCRIPT, about="<i>about</i>", notes=doubts)
    assert_self_contained(source, scripts=2)
    page = Page(source)
    assert "i" not in page.tags
    assert all(label in page.text for label in [*ARMS, *HOSTILE, SITE])
    assert page.tags.count("label") == page.tags.count("input") + page.tags.count("select") == 6
    assert catalogue()["assumed_modifiers"]["finding"] in page.text
    assert page.tags.count("li") == 1  # Neither the remark nor the mild doubt.
