"""Labels and units: in the plan, and from the files."""

import pytest

import trialbridge as tb
from trialbridge.data.options import Options


def options(covariates=("age", "sex"), **keys):
    return Options.parse({"control": "A", "covariates": list(covariates), **keys}, "plan")


WORDS = {"age": {"label": "Age", "unit": "years"}, "sex": {"label": " Sex\nat birth"}}


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("age", "Age"),
        ("sex=M", "Sex at birth: M"),
        ("age''", "Age, spline 2"),
        ("age, spline 1", "Age, spline 1"),
        ("age²", "Age²"),
        ("age × sex=M", "Age × Sex at birth: M"),
        ("sex=M × age", "Sex at birth: M × Age"),
        ("age group=2 × 2", "age group: 2 × 2"),
        ("age=old", "age=old"),
        ("ageing", "ageing"),
        ("(intercept)", "(intercept)"),
    ],
)
def test_terms_are_worded(term, words):
    worded = options(["age", "sex", "age group", "age=old"], variables=WORDS)
    assert worded.term_label(term) == words


def test_no_two_columns_read_alike():
    worded = options(variables=WORDS | {"outcome": {"label": "age"}})
    assert worded.label_with_unit("age") == "Age [age] (years)"
    assert worded.label_of("outcome") == "age [outcome]"
    assert worded.unit_of("sex") is None


def test_sites_need_not_agree_on_wording():
    worded = options(variables=WORDS | {"outcome": {"label": "Death"}}, event=1)
    assert worded.settings() == options(event=1, variables={"age": {}}).settings()


@pytest.mark.parametrize("given", [{"label": "x" * 121}, {"unit": "x" * 31}, {"label": "\x1b[2J"}])
def test_wording_is_a_short_line_of_text(given):
    with pytest.raises(tb.InputError, match=r"variables\.age\.(label|unit)"):
        options(variables={"age": given})
