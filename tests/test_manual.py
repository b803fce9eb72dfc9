"""The manual's examples run as written, and its tables agree with the code."""

import re
import shlex
from pathlib import Path

import pytest

import trialbridge as tb
from trialbridge.cli import main
from trialbridge.effects.methods import METHODS
from trialbridge.effects.options import TransportOptions
from trialbridge.prediction.options import DevelopOptions

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
RUNNABLE = [
    "choosing",
    "tutorial-transport",
    "tutorial-develop",
    "tutorial-dossier",
    "tutorial-survival",
    "sites",
    "plan",
    "report",
    "../README",
]


def text_of(page):
    return (ROOT / "docs" / f"{page}.md").read_text("utf-8")


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text_of(page), re.DOTALL):
        if language == "toml":
            Path("plan.toml").write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for line in code.splitlines():
                assert main(shlex.split(line)[1:]) == 0
    assert [*tmp_path.rglob("report.html"), *tmp_path.rglob("forest.pdf")]


def test_the_table_of_methods_is_the_codes():
    rows = [
        f"| `{name}` | {'yes' if method.needs_rows else 'no'} | {', '.join(method.outcomes)} "
        f"| `{method.weights}` | {method.least_per_arm} |"
        for name, method in METHODS.items()
        if not method.across_studies
    ]
    assert "\n".join(rows) in text_of("methods-transport")


def test_every_option_and_public_name_is_in_the_reference():
    for key, field in (TransportOptions.model_fields | DevelopOptions.model_fields).items():
        assert f"`{field.alias or key}`" in text_of("plan")
    for name in tb.__all__:
        assert getattr(tb, name)
        assert re.search(rf"`(tb\.)?{name}\b", text_of("api"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
