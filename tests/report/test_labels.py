"""Long names wrap, and numbers follow one rule."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from transport_data import transport, trials_and_target

import trialbridge as tb
from trialbridge.api.save import report_of
from trialbridge.core import text
from trialbridge.report.figures.formats.editable import house_style, to_figure
from trialbridge.report.figures.labels import text_width, wrap

STUDY = "Étude européenne randomisée multicentrique {} sur la polyarthrite rhumatoïde sévère"
ARM = "Méthotrexate sous-cutané hebdomadaire {} avec acide folique et suivi rapproché"
COVARIATE = "Épaisseur_de_l’intima_média_carotidienne_{}_mesurée_à_l’inclusion_par_échographie"


def test_wrapping_keeps_every_character_within_the_room():
    rng = np.random.default_rng(0)
    for _ in range(300):
        label = "".join(rng.choice([*"aéW治_- ", "e\u0301"], rng.integers(1, 100)))
        room = rng.uniform(30, 200)
        lines = wrap(label, room)
        assert "".join(lines).replace(" ", "") == label.replace(" ", "")
        assert all(text_width(line) <= room + 0.02 for line in lines)
        assert not any(line.startswith("\u0301") for line in lines)
    one, other = (wrap("x" * 5000 + middle + "x" * 5000, 150) for middle in "ab")
    assert one != other and len(one) < 10


@pytest.mark.parametrize("job", ["transport", "develop"])
def test_names_that_differ_in_the_middle_are_whole_and_clear_of_each_other(job):
    trials, target = trials_and_target(k=2, n=180, target=100)
    trials["study"] = trials.study.map(STUDY.format)
    trials["arm"] = np.resize([ARM.format(dose) for dose in "XYZ"], len(trials))
    names = {name: COVARIATE.format(name) for name in ("age", "sex")}
    trials, target = trials.rename(columns=names), target.rename(columns=names)
    options = {"control": ARM.format("X"), "covariates": [*names.values()], "better": "lower"}
    if job == "develop":
        result = tb.develop(trials, approaches=["IIa"], jobs=1, **options)
    else:
        result = transport(trials, target, methods=["unweighted", "entropy"], **options)
    forms = [form.replace(" ", "").split("{}") for form in (STUDY, ARM, COVARIATE)]
    seen = set()
    for plot in report_of(result).plots:
        figure = to_figure(plot.draw(result))
        words = "".join(line.get_text() for line in figure.texts).replace(" ", "")
        for start, end in forms:
            whole = re.findall(f"{start}(\\w+?){end}", words)
            assert len(whole) == words.count(start[:9]), plot.caption
            seen |= {*whole}
        with house_style():
            renderer = FigureCanvasAgg(figure).get_renderer()
            boxes = {t: t.get_window_extent(renderer) for t in figure.texts}
        for line, box in boxes.items():
            assert all(figure.bbox.padded(2).contains(*c) for c in box.corners()), line
        for (one, box), (other, beside) in combinations(boxes.items(), 2):
            assert not box.padded(-1).overlaps(beside.padded(-1)), (plot.caption, one, other)
    assert seen == {*"ABXYZ", *names}


@pytest.mark.parametrize(
    ("value", "form", "written"),
    [
        (1826.2125, "g", "1826.2125"),
        (2_500_000.0, "g", "2500000"),
        (0.1 + 0.2, "g", "0.3"),
        (12345.6, ".3g", "12,346"),
        (0.25, ".3g", "0.25"),
        (0.45004, ".3g", "0.450"),
        (0.0000123, ".2g", "0.000012"),
        (-0.0001, ".2f", "0.00"),
        (0.003, ".0%", "<1%"),
        (0.9996, ".1%", ">99.9%"),
        (1 - 1e-16, ".0%", "100%"),
        (0, ".0%", "0%"),
    ],
)
def test_the_rule_for_numbers(value, form, written):
    assert text.formatted(value, form) == written


def test_nothing_else_formats_a_number_for_a_reader():
    source = Path(tb.__file__).parent
    # Beside the rule itself and axes' ticks, these make data, keys or models' names.
    allowed = ("core/", "simulation/", "data/read/", "report/figures/axes.py")
    allowed += ("data/check/agreement.py", "outcomes/continuous.py", "prediction/options.py")
    found = [
        f"{name}: {form}"
        for path in source.rglob("*.py")
        if not (name := path.relative_to(source).as_posix()).startswith(allowed)
        for form in re.findall(r"\{[^{}\n]+:,?(?:\.\d+)?[efg%]\}", path.read_text("utf-8"))
    ]
    assert not found, "Use exact, significant, percent or figure, of core/text.py."
