"""The first screens, and the tables that guidance on adjustment asks for."""

import re
from functools import cache
from math import inf
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from report_pages import assert_shows, page_of

import trialbridge as tb
from trialbridge.core.first_screen import concerns
from trialbridge.core.notes import Names, note
from trialbridge.effects.answers import needed_to_treat
from trialbridge.outcomes.comparisons import Comparison, Risks, lines
from trialbridge.outcomes.plain import Plain
from trialbridge.pooling.scales import RATIO

EFFECT = ["estimate", "ci_low", "ci_high"]
WORDS = {
    "col_age": {"label": "Age", "unit": "years"},
    "col_sex": {"label": "Sex"},
    "col_pain": {"label": "Pain", "unit": "mm"},
    "col_stroke": {"label": "Stroke"},
    "col_attacks": {"label": "Attacks"},
    "col_grade": {"label": "Severity"},
    "col_time": {"label": "Follow-up", "unit": "months"},
}
OUTCOMES = {
    "pain": {},
    "stroke": {"event": 1},
    "attacks": {"outcome_type": "count", "exposure": "col_time"},
    "grade": {"outcome_levels": ["mild", "moderate", "severe"]},
    "survival": {"outcome": "col_stroke", "event": 1, "time": "col_time", "horizon": 12},
}


@cache
def trials():
    """The drug lowers every outcome."""
    rng, n = np.random.default_rng(3), 1200
    age, treated, time = rng.normal(55, 9, n), np.arange(n) % 2, rng.uniform(1, 20, n)
    latent = 0.02 * (age - 55) - 1.2 * treated
    grades = np.digitize(latent + rng.logistic(size=n), [-1, 0.5])
    return pd.DataFrame(
        {
            "study": np.repeat(["A", "B"], n // 2),
            "arm": np.where(treated, "drug", "placebo"),
            "col_age": age,
            "col_sex": rng.choice(["F", "M"], n),
            "col_time": time,
            "col_pain": np.where(rng.random(n) < 0.15, np.nan, 10 * rng.normal(latent)),
            "col_stroke": 1 * (latent + rng.logistic(size=n) > 0),
            "col_attacks": rng.poisson(0.1 * time * np.exp(latent)),
            "col_grade": np.array(["mild", "moderate", "severe"])[grades],
        }
    )


def analyse(outcome, rows=None, **options):
    options = {"outcome": f"col_{outcome}", "methods": ["entropy"]} | OUTCOMES[outcome] | options
    used = {"col_age", "col_sex", *(v for v in options.values() if isinstance(v, str))}
    return tb.transport(
        trials() if rows is None else rows,
        trials().assign(col_age=trials().col_age + 6)[["col_age", "col_sex"]],
        control="placebo",
        covariates=["col_age", "col_sex"],
        variables={name: WORDS[name] for name in WORDS if name in used},
        jobs=1,
        **options,
    )


@cache
def strokes():
    options = {"scale": "odds_ratio", "baseline_risk": 0.1, "subgroups": ["col_sex"]}
    return analyse("stroke", better="lower", **options)


def in_percent(value):
    return 100 * (1 - value)


@pytest.mark.parametrize(
    ("outcome", "scale", "words", "size"),
    [
        ("pain", "difference", "Pain is .* mm lower", abs),
        ("attacks", "difference", "the rate of Attacks is .* per month lower", abs),
        ("grade", "odds_ratio", "a higher level of Severity are .*% lower", in_percent),
        ("grade", "win_probability", "percentage points lower", lambda p: 100 * (1 - p - p)),
    ],
)
def test_the_words_say_what_the_numbers_do_and_name_no_column(outcome, scale, words, size):
    result = analyse(outcome, scale=scale, better="lower")
    (verdict, estimate), (_, ends), *_, (_, numbers) = result.first_screen.answers
    values = result.pooled[EFFECT].iloc[0]
    assert verdict == "Favours drug"
    assert re.search(words, estimate)
    assert_shows(estimate.split("estimated")[1], size(values.estimate))
    assert_shows(ends, *sorted(map(size, values[1:])))
    assert_shows(numbers, values.estimate, 95, *values[1:])
    assert not re.search(r"[A-Z]{2}|_", repr(result))
    assert "col_" not in page_of(result).text


@pytest.mark.parametrize(
    ("outcome", "scale", "event"),
    [
        ("stroke", "difference", "Stroke"),
        ("stroke", "odds_ratio", "Stroke"),
        ("survival", "hazard_ratio", "Stroke by 12 months"),
        ("survival", "rmst_difference", "Stroke by 12 months"),
    ],
)
def test_risks_lead_with_patients_in_100(outcome, scale, event):
    result = analyse(outcome, scale=scale, better="lower")
    (verdict, counted), (_, ends), _, (_, numbers) = result.first_screen.answers
    values, risks = result.pooled[EFFECT].iloc[0], 100 * result.absolute_risks.iloc[0, 2:]
    assert verdict == "Favours drug"
    found = re.search(f"{event} would occur in (.* with drug .* fewer)\\. ?(.*)", counted)
    assert_shows(found[1], risks.risk, risks.control_risk, -risks.difference)
    assert_shows(ends, -risks.ci_high, -risks.ci_low, 100)
    assert_shows(numbers, values.estimate, 95, *values[1:])
    if outcome == "survival":
        gain = result.scales.query("scale == 'rmst_difference'")[EFFECT].iloc[0]
        assert found[2].endswith("months longer).")
        assert_shows(found[2], 12, *gain)
    assert "col_" not in repr(result) + page_of(result).text


def ratio(*values):
    return Comparison("a", "b", values, Plain(RATIO, "the rate of x", ""), "rate ratio", "lower")


def test_a_verdict_points_one_way_if_nine_tenths_of_the_interval_do():
    verdicts = [ratio(*np.exp([top - 0.5, top - 1, top])).verdict for top in (-0.01, 0.09, 0.11)]
    assert verdicts == [
        "Favours a",
        "Points to a being better, but is not conclusive",
        "Too uncertain to say which is better",
    ]
    assert ratio(*np.exp([0.41, -0.09, 0.91])).verdict.startswith("Points to b")


def test_a_list_never_mixes_percentages_with_multiples():
    small, large = ratio(0.7, 0.6, 0.82), ratio(2.7, 1.58, 4.5)
    assert lines([small]) == ["Favours a. Rate 30% lower (from 18% to 40% lower)."]
    assert "%" not in "".join(lines([small, large]))


def test_rare_events_keep_their_digits():
    rare = Risks("Stroke", 0.004, 0.0065, (-0.006, 0.001))
    assert (rare.shown, rare.gap) == (["0.40", "0.65"], "0.25 fewer")
    assert rare.ends == "from 0.60 fewer to 0.10 more"


def test_the_target_is_described():
    age = trials().col_age.mean() + 6
    assert f"(Age {age:.0f} years on average; " in strokes().first_screen.estimand[0][1]


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_developed_model_opens_in_plain_words(outcome):
    options = {"outcome": f"col_{outcome}"} | OUTCOMES[outcome]
    used = {"col_age", *(v for v in options.values() if isinstance(v, str))}
    variables = {name: WORDS[name] for name in WORDS if name in used}
    keys = {"control": "placebo", "better": "lower", "approaches": "hierarchical", "jobs": 1}
    fit = tb.develop(trials(), covariates=["col_age"], variables=variables, **keys | options)
    said = dict(one for one in fit.first_screen.answers if not isinstance(one, str))
    # Age tells little, and that is said before the effect.
    names = list(said)
    assert names[0].startswith("It was not shown to") and names[-1] == "drug against placebo"
    slopes = fit.performance.query("metric == 'benefit_slope' and study.isna()")
    assert ("Who gains more" in names) == (slopes.ci_low.item() > 0)
    assert said[names[-1]].startswith("Favours drug.")
    assert "no problem" not in fit.first_screen.trust
    assert not re.search(r"[A-Z]{2}|_|nan", repr(fit))
    if "absolute_risks" in fit.tables:
        risks = 100 * fit.absolute_risks.iloc[0, 1:]
        ratios = np.exp(fit.effects[EFFECT].iloc[0])
        gaps = -risks[["difference", "ci_high", "ci_low"]]
        assert_shows(said[names[-1]], risks.risk, risks.control_risk, 100, *gaps, *ratios)
        ages = np.linspace(50, 60, 1001)
        own = fit.model.predict(pd.DataFrame({"col_age": ages}))
        at = np.abs(100 * own.outcome[::2].to_numpy() - risks.control_risk).argmin()
        treated = own.iloc[2 * at + 1][["outcome", "effect_low", "effect_high"]]
        assert list(100 * treated) == pytest.approx(
            list(risks[["risk", "ci_low", "ci_high"]]), abs=0.02
        )


def test_without_better_nothing_is_favoured_and_an_unclear_answer_names_both_ends():
    assert "avours" not in repr(analyse("pain"))
    shuffled = trials().assign(col_pain=np.random.default_rng(0).normal(size=1200))
    answer = analyse("pain", shuffled, better="higher").answers[0]
    assert answer.startswith("Too uncertain to say which is better.")
    assert re.search(r"lower \(better with placebo\) to .* higher \(better with drug\)", answer)


def test_risks_without_a_target_are_of_the_trials_own_patients():
    answer = analyse("stroke", methods=["unweighted"]).answers[0]
    assert "Of 100 of the trials' own patients, " in answer


def test_many_treatments_get_a_line_each_up_to_eight():
    rows = trials().assign(arm=[f"d{i // 2 % 10}" if i % 2 else "placebo" for i in range(1200)])
    result = analyse("pain", rows, methods=["unweighted"], better="lower")
    lead, *each, rest = result.first_screen.answers
    assert lead.startswith("In the trials' own patients")
    assert [name for name, _ in each] == [f"d{i} against placebo" for i in range(8)]
    assert rest.endswith("give 2 more.")
    assert len(result.answers) == 10


def test_a_line_gives_both_risks_and_their_difference_before_the_ratio():
    rows = trials().assign(arm=trials().arm.mask(np.arange(1200) % 4 == 1, "other"))
    result = analyse("stroke", rows, scale="odds_ratio", better="higher")
    _, (_, line), _ = result.first_screen.answers
    values, risks = result.pooled[EFFECT].iloc[0], 100 * result.absolute_risks.iloc[0, 2:]
    assert re.fullmatch(r"Favours placebo\. Stroke in .* of 100: .* fewer\)\. Odds ratio .*", line)
    gaps = -risks[["difference", "ci_high", "ci_low"]]
    assert_shows(line, risks.risk, risks.control_risk, 100, *gaps, *values)


def test_a_known_risk_is_in_the_answer():
    odds = strokes().pooled[EFFECT].iloc[0].to_numpy() / 9
    risks = odds / (1 + odds)
    (_, counted), _, (_, needed), _ = strokes().first_screen.answers
    assert "with placebo, as was given" in counted
    assert_shows(counted, 100, 100 * risks[0], 10, 10 - 100 * risks[0])
    assert_shows(needed, *1 / (0.1 - risks))
    assert page_of(strokes()).table("Risks in the target")[1][-1].startswith("To treat: one event")


def test_a_number_needed_to_treat_passes_through_no_effect():
    limits = {"difference": 0.1, "ci_low": -0.05, "ci_high": 0.25}
    risks = SimpleNamespace(**limits, nnt=10, nnt_low=4, nnt_high=inf)
    assert needed_to_treat(risks) == (
        "one event more for every 10 patients treated (from one more in 4.0, through no effect, "
        "to one fewer in 20)"
    )


def test_the_weights_and_the_modifiers_are_shown_as_in_their_frames():
    result, page = strokes(), page_of(strokes())
    sizes = result.effective_sizes.query("method == 'entropy'")[["n", "events", "ess"]]
    for cells, values in zip(page.table("Patients, events")[1:], sizes.to_numpy(), strict=True):
        assert_shows(" ".join(cells[2:]), *values)
    _, (age,), first, _, (sex,), shares, _ = page.table("Covariates' means")
    means = result.weighted_means.query("study == 'A'")[["before", "after", "target"]].to_numpy()
    assert (age, sex) == ("Age (years)", "Sex: M")
    assert_shows(" ".join(first[1:] + shares[1:]), *means[0], *100 * means[1])
    assert_shows(
        page.table("How each covariate")[2][1], *np.exp(result.modifier_effects[EFFECT].iloc[1])
    )
    bars = tb.plot.weight_bins(result).axes[0].patches
    areas = np.array([np.ptp(bar.get_xy(), axis=0).prod() for bar in bars]) / result.weight_bins.n
    assert all(np.allclose(own, own.iloc[0]) for _, own in areas.groupby(result.weight_bins.study))
    texts = [text.get_text() for text in tb.plot.subgroups(result).texts]
    assert {"Sex: F", "Sex: M", "Everyone"} <= {*texts}


def test_the_methods_say_who_chose_the_primary_analysis():
    assert "The analysis plan specified it." in page_of(strokes()).text
    text = page_of(analyse("pain", methods=["entropy", "regression"])).text
    assert "The primary analysis used weighted regression" in text
    assert "named no primary method" in text


def test_a_network_names_every_arm_with_gaps_and_says_how_it_was_moved():
    rows = trials().assign(arm=np.resize(["placebo", "drug", "other"], 1200))
    result = analyse("pain", rows, methods=["entropy", "network"], primary="network")
    (gaps,) = [text for text in result.doubts if text.startswith("Outcomes are missing")]
    assert all(gaps.count(f"with {arm}") == 2 for arm in ("placebo", "drug", "other"))
    assert "its estimate was moved as far as that of entropy balancing" in page_of(result).text


def test_the_terminal_keeps_the_notes_on_how_files_were_read():
    rows = trials().assign(col_sex=trials().col_sex.mask(trials().index < 5, "f"))
    assert "other spellings" in repr(analyse("pain", rows))


@pytest.mark.parametrize(
    ("code", "values", "words"),
    [
        ("poor_overlap", {"shares": {"A": 0.2, "B": 0.54}}, "54%"),
        ("missing_outcomes", {"shares": {"A": [0.1, "9", 0.36, "x"]}, "tipping": False}, "36%"),
        ("few_events_in_network", {"arms": ["a", "b"]}, "With a and b"),
        ("unreported_covariates", {"columns": ["bmi"]}, "'bmi' had"),
        ("arm_matched", {"ess": 12}, "as few as 12"),
    ],
)
def test_a_doubt_gives_its_own_figures(code, values, words):
    (concern,) = concerns([note(code, ["A"], doubt=True, **values)], Names())
    assert words in concern.meaning
