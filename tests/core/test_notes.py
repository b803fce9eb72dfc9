"""Every note has a wording, and every wording a note."""

import ast
import json
import re
import tomllib
from pathlib import Path

import pytest
from jinja2 import Environment, nodes

import trialbridge as tb
from trialbridge.core.first_screen import TRUST, FirstScreen, catalogue, concerns
from trialbridge.core.notes import Names, from_sentences, merge_studies, note
from trialbridge.effects.methods import METHODS

SOURCE = Path(tb.__file__).parent
WORDING = tomllib.loads((SOURCE / "core/notes.toml").read_text("utf-8"))


def calls_in(path):
    return [
        call
        for call in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("note", "_doubt")
        if isinstance(call.args[0], ast.Constant)
    ]


def variables(wording):
    names = list(Environment().parse(wording).find_all(nodes.Name))
    own = {name.name for name in names if name.ctx == "store"} | {"studies"}
    return {name.name for name in names if name.name.islower()} - own


CALLS = {path: calls_in(path) for path in SOURCE.rglob("*.py")}
EVERY_CALL = [call for calls in CALLS.values() for call in calls]


def test_the_codes_in_use_are_those_that_are_worded():
    text = "".join(path.read_text("utf-8") for path in SOURCE.rglob("*.py"))
    assert {call.args[0].value for call in EVERY_CALL} <= set(WORDING)
    assert [code for code in WORDING if f'"{code}"' not in text] == []


def test_each_note_is_given_the_values_that_its_wording_names():
    for call in EVERY_CALL:
        code, given = call.args[0].value, {keyword.arg for keyword in call.keywords}
        assert None in given or variables(WORDING[code]) == given - {"doubt"}, code


def test_a_users_text_is_not_a_template():
    name = "{{ 7 * 7 }} {0}"
    sentence = str(note("missing_covariates", [name], shares={name: 0.5}, imputations=2))
    assert f"'{name}' (50.0%)" in sentence


def test_what_studies_say_alike_is_said_once():
    said = [
        note("covariates_imputed", [name], imputations=n)
        for name, n in zip("ABC", [2, 3, 2], strict=True)
    ]
    assert [one.studies for one in merge_studies(said)] == [["A", "C"], ["B"]]


def test_stored_sentences_keep_their_words_and_still_merge():
    old = [
        {"study": name, "notes": [f"Study '{name}': it is so.", f"{name} is odd."]} for name in "AB"
    ]
    notes = merge_studies(one for fields in old for one in from_sentences(fields)["notes"])
    assert list(map(str, notes)) == ["Studies 'A' and 'B': it is so.", "A is odd.", "B is odd."]


@pytest.mark.parametrize("damaged", [{"code": "unheard_of"}, {"code": "empty_rows"}])
def test_a_stored_note_that_cannot_be_worded_is_refused(damaged, tmp_path):
    fields = json.loads((Path(__file__).parents[1] / "fixtures/transport/target.json").read_bytes())
    (tmp_path / "target.json").write_text(json.dumps(fields | {"format": 2, "notes": [damaged]}))
    with pytest.raises(tb.InputError, match="one of its notes cannot be read"):
        tb.transport([], tmp_path / "target.json", control="placebo", covariates=["age"])


def can_be_doubts():
    codes = {method.caveat for method in METHODS.values() if method.caveat}
    for call in EVERY_CALL:
        if call.func.id == "_doubt" or "doubt" in {keyword.arg for keyword in call.keywords}:
            codes.add(call.args[0].value)
    return codes


def test_every_doubt_has_a_gravity_a_meaning_and_an_action():
    assert can_be_doubts() <= set(catalogue()) <= set(WORDING)
    gravities = [list(TRUST).index(entry["gravity"]) for entry in catalogue().values()]
    assert gravities == sorted(gravities)
    for code, entry in catalogue().items():
        assert set(entry) == {"gravity", "topic", "finding", "meaning", "action"}, code
        words = f"{entry['finding']} {entry['meaning']} {entry['action']}"
        assert variables(words) <= variables(WORDING[code]) | {"studies"}, code
        assert not re.search(
            r"[A-Z]{2}|[τ²_]|'\w+'", re.sub(r"{[{%].*?[%}]}", "", words, flags=re.S)
        )


def test_the_first_screen_has_the_gravest_doubt_of_each_of_three_topics():
    said = [
        note("one_trial", doubt=True),
        note("baseline_table", doubt=True),
        note("imbalance", doubt=True),
        note("unanchored"),
        *(note("beyond_range", doubt=True, covariate=name) for name in ("age", "bmi")),
        note("heterogeneity", doubt=True).model_copy(update={"treatment": "A"}),
    ]
    names = Names(lambda term: {"age": "Age"}.get(term, term))
    screen = FirstScreen([], [], concerns(said, names, treatments=2))
    (_, beyond), (disagree, _), (alone, _) = screen.doubts
    assert "Age and 'bmi'" in beyond
    assert (disagree, alone) == ("The trials disagree (for A)", "Only one trial gives the answer")
    assert screen.unshown == "1 more doubt"
    assert screen.trust.startswith(TRUST["serious"])


def test_a_verdict_that_no_doubt_explains_points_to_the_answer():
    alone = concerns([note("one_trial", doubt=True)], Names(str))
    assert FirstScreen([], [], alone, warned=["serious"]).trust.endswith("above says why.")
    assert FirstScreen([], [], alone, warned=["mild"]).trust == f"{TRUST['mild']}."
