"""Every note has a wording, and every wording a note."""

import ast
import json
import tomllib
from pathlib import Path

import pytest
from jinja2 import Environment, nodes

import trialbridge as tb
from trialbridge.core.notes import from_sentences, merge_studies, note

SOURCE = Path(tb.__file__).parent
WORDING = tomllib.loads((SOURCE / "core/notes.toml").read_text("utf-8"))
CALLS = [
    call
    for path in SOURCE.rglob("*.py")
    for call in ast.walk(ast.parse(path.read_text("utf-8")))
    if isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("note", "_doubt")
    if isinstance(call.args[0], ast.Constant)
]


def test_the_codes_in_use_are_those_that_are_worded():
    text = "".join(path.read_text("utf-8") for path in SOURCE.rglob("*.py"))
    assert {call.args[0].value for call in CALLS} <= set(WORDING)
    assert [code for code in WORDING if f'"{code}"' not in text] == []


def test_each_note_is_given_the_values_that_its_wording_names():
    for call in CALLS:
        code, given = call.args[0].value, {keyword.arg for keyword in call.keywords}
        names = list(Environment().parse(WORDING[code]).find_all(nodes.Name))
        own = {name.name for name in names if name.ctx == "store"} | {"studies"}
        needed = {name.name for name in names if name.name.islower()} - own
        assert None in given or needed == given - {"doubt"}, code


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
