"""The pages in Chromium and Firefox: on a phone, on a desk and on paper."""

import html
import json
import re
from dataclasses import replace
from functools import cache

import browsers
import pytest
from report_pages import assert_shows
from transport_data import transport, trials_and_target

import trialbridge as tb
from trialbridge.api.save import report_of
from trialbridge.report import files
from trialbridge.report.develop.calculator import calculator
from trialbridge.report.page import Plot, Table
from trialbridge.report.transport.figures import forest

STUDY = "Étude européenne randomisée de {} sur la polyarthrite rhumatoïde sévère"
# The report allows no script, so a page around it measures it, at each width.
AROUND = """<!DOCTYPE html><meta charset="utf-8"><body>{frames}<script>
onload = () => {{
  const seen = [...document.querySelectorAll("iframe")].map(({{ contentDocument: page }}) => {{
    const shown = (selector) => [...page.querySelectorAll(selector)].filter(
      (element) => element.getClientRects().length,
    );
    const words = shown("#forest span, #forest text").map((word) => word.getBoundingClientRect());
    const closed = shown(".folded table").length;
    page.querySelector("summary")?.click();
    return {{
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      left: Math.min(...words.map((box) => box.left)),
      right: Math.max(...words.map((box) => box.right)),
      smallest: Math.min(...words.filter((box) => box.width).map((box) => box.height)),
      rows: shown(".stacked > div").map((row) => row.innerText),
      tables: [closed, shown(".folded table").length],
      treatments: shown(".treatment h3").map((heading) => heading.textContent),
    }};
  }});
  document.body.innerHTML = "<output></output>";
  document.querySelector("output").textContent = JSON.stringify(seen);
}};
</script>"""


@cache
def pages():
    trials, target = trials_and_target(k=3, n=120, target=150)
    trials["study"] = trials.study.map(STUDY.format)
    result = transport(trials, target, methods=["unweighted", "entropy"], better="higher")
    folded = Table("Folded", ["Name", "Value"], [["Quokka", "4,711"]], folded=True)
    blocks = {"Effect": [Plot(forest, "Forest"), folded]}
    report = files.render(result, replace(report_of(result), sections=blocks), word=False)
    options = {"control": "placebo", "covariates": ["age"], "approaches": ["IIa"], "jobs": 1}
    return result, report["report.html"], calculator(tb.develop(trials, **options).model)


@pytest.fixture(params=["chromium", "firefox"])
def seen(request, tmp_path_factory):
    """The report at 360 and 900 pixels, the calculator at 360, and the report's text in print."""
    if not getattr(browsers, request.param.upper()):
        pytest.skip(f"{request.param} is not on PATH")
    folder, (_, report, form) = tmp_path_factory.mktemp(request.param), pages()
    frames = "".join(
        f'<iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>'
        for width, page in ((360, report), (900, report), (360, form))
    )
    (folder / "around.html").write_text(AROUND.format(frames=frames), "utf-8")
    (folder / "report.html").write_text(report, "utf-8")
    with getattr(browsers, request.param)(folder) as visit:
        dom, printed = visit(folder / "around.html")[0], visit(folder / "report.html")[1]
    return *json.loads(html.unescape(re.search(r"<output>(\[.*)</output>", dom)[1])), printed


def test_the_pages_fit_a_phone_and_folded_tables_print(seen):
    phone, desk, form, printed = seen
    assert phone["overflow"] == desk["overflow"] == form["overflow"] == 0
    assert 0 <= phone["left"] < phone["right"] <= 360
    assert phone["smallest"] >= 12 and desk["smallest"] >= 12
    trials = pages()[0].per_trial.query("method == 'entropy'")
    for text, row in zip(phone["rows"][:3], trials.itertuples(), strict=True):
        assert row.study in text
        limits = row.estimate, row.ci_low, row.ci_high
        assert_shows(text, *limits, 100 * row.pooling_weight, row.n, row.ess)
    assert desk["rows"] == []
    assert form["treatments"] == ["placebo", "drug"]

    assert desk["tables"] == [0, 1]
    assert "Quokka" in printed and "4,711" in printed
    assert "Show the table" not in printed
