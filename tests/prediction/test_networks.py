"""Networks and data that strain the statistics."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from develop_data import SIZES, coefficient, fitted, network, options
from notes import noted
from numpy.testing import assert_allclose

import trialbridge as tb
from trialbridge.api.develop import check_develop
from trialbridge.core.errors import InputError
from trialbridge.data import limits

TWO = ["IIa", "hierarchical"]


def exact(table, noise=1e-3):
    """An outcome that every study determines, so that any wrong mapping shows."""
    rng = np.random.default_rng(0)
    base = 2 + 0.1 * table.age + table.score + 3 * (table.sex == "M")
    new, newer = table.arm == "new", table.arm == "newer"
    base += new * (-1 + 0.5 * table.score + 2 * (table.sex == "M")) + newer * (4 - 0.05 * table.age)
    return table.assign(outcome=base + rng.normal(0, noise, len(table)))


TRUTH = [2, 0.1, 1, 3, -1, 0, 0.5, 2, 4, -0.05, 0, 0]


def test_odd_studies_give_what_they_can_estimate():
    sizes = SIZES | {
        "no control": {"new": 80, "newer": 80},
        "one arm": {"newer": 90},
        "men only": {"usual": 50, "new": 50},
        "no male controls": {"usual": 50, "new": 50},
        "one age": {"usual": 50, "newer": 50},
        "arm of two": {"usual": 50, "new": 2},
    }
    table = network(sizes)
    table.loc[table.study == "men only", "sex"] = "M"
    table.loc[(table.study == "no male controls") & (table.arm == "usual"), "sex"] = "F"
    table.loc[table.study == "one age", "age"] = 70.1
    fit = fitted(exact(table), approaches=["IIa", "IIb", "IIIa", "hierarchical"], min_cell=1)
    assert fit.tables["network"]["study"].nunique() == len(sizes)
    for model in fit.models.values():
        assert_allclose(model.coefficients["estimate"], TRUTH, atol=3e-3)


def test_a_lone_study_gives_its_least_squares_fit():
    table = network({"trial": {"usual": 60, "new": 180}})
    fit = fitted(table, registries=[], approaches=["IIa"])
    ols = smf.ols("outcome ~ I(arm == 'new') * (age + score + sex)", table).fit()
    assert_allclose(sorted(fit.model.coefficients["estimate"]), sorted(ols.params), atol=1e-7)
    widened = ols.bse * np.sqrt(ols.df_resid / (ols.df_resid - 3))
    assert_allclose(sorted(fit.model.coefficients["se"]), sorted(widened), rtol=1e-6)


def test_the_approaches_follow_the_designs_at_hand():
    table = network()
    trials = fitted(table[table.study.str.startswith("trial")], registries=[])
    assert list(trials.models) == ["IIa", "IIb", "IV", "hierarchical"]
    assert set(trials.performance.query("metric == 'mse'")["study"].dropna()) == {
        "trial 1",
        "trial 2",
    }
    registries = fitted(table[~table.study.str.startswith("trial")])
    assert len(registries.models) == 10
    assert noted(registries, "only_in_registries", arms=["new", "newer"])


def test_an_approach_that_the_registry_cannot_support_is_named():
    table = network(SIZES | {"north": {"usual": 300}, "south": {"new": 200}})
    fit = fitted(table, target_registry="north")
    assert "I" not in fit.models
    assert "IIc" in fit.models
    assert noted(fit, "approach_left_out", approach="I")
    with pytest.raises(InputError, match=r"IIc cannot be fitted.*no patients on the control"):
        fitted(table, target_registry="south", approaches=["IIc"])


@pytest.mark.parametrize("arms", [{"x": 50, "y": 50}, {"x": 50}])
def test_a_disconnected_treatment_stops(arms):
    table = network(SIZES | {"island": arms})
    for run in (lambda: fitted(table), lambda: check_develop(table, None, options())):
        with pytest.raises(InputError, match=r"links 'x'.*\(in 'island'\) to the control 'usual'"):
            run()


def test_small_studies_give_less_or_are_left_out():
    sizes = {
        "ten": {"usual": 5, "new": 5},
        "six": {"usual": 3, "new": 3},
        "two": {"usual": 1, "new": 1},
    }
    fit = fitted(network(SIZES | sizes), min_cell=1)
    own = fit.tables["study_coefficients"].query("fit == 'plain'").groupby("study").size()
    assert (own["ten"], own["six"]) == (5, 2)
    assert noted(fit, "reduced_fit", "ten", lacking="interactions")
    assert noted(fit, "study_not_fitted", "two")


def test_an_arm_without_outcomes_stops():
    table = network()
    table.loc[(table.study == "south") & (table.arm == "usual"), "outcome"] = np.nan
    with pytest.raises(InputError, match=r"'south'.*'usual'"):
        fitted(table)


def test_missing_values_are_counted_and_cost_no_interaction():
    table = network(missing=True, times=10)
    fit = fitted(table, approaches=["IIa"])
    found = coefficient(fit.model, "new", "score")
    assert abs(found["estimate"] + 0.5) < 3 * found["se"] < 0.12
    counted = fit.tables["missingness"].groupby("variable")["missing"].sum()
    for column in ("score", "sex", "outcome"):
        assert counted[column] == table[column].isna().sum()
    assert fit.tables["network"]["n"].sum() == table.outcome.notna().sum()


def test_a_covariate_that_studies_lack_is_borrowed():
    table = network(times=10)
    table.loc[table.study.isin(["north", "trial 1"]), "score"] = np.nan
    fit = fitted(table, approaches=TWO)
    assert noted(fit, "borrowed_covariates", "north", columns=["score"])
    alone = fitted(table[table.score.notna()], approaches=TWO, registries=["south"])
    # Taken at face value, the studies without `score` would put the slope of age at 0.066.
    for name in TWO:
        for treatment, term, truth in (
            ("usual", "age", 0.03),
            ("new", "age", 0),
            ("new", "score", -0.5),
        ):
            found = coefficient(fit.models[name], treatment, term)
            assert abs(found["estimate"] - truth) < 3 * found["se"]
        assert (
            coefficient(fit.models[name], "new", "age")["se"]
            < coefficient(alone.models[name], "new", "age")["se"]
        )


def test_a_level_that_no_patient_has_gets_wide_limits_and_a_flag():
    table = network()
    fit = fitted(table, variables={"sex": {"levels": ["F", "M", "X"]}}, approaches=TWO)
    assert noted(fit, "unidentified")
    patients = pd.DataFrame({"age": 55, "score": 0, "sex": ["F", "X"]})
    for model in fit.models.values():
        seen, unseen = (rows for _, rows in model.predict(patients).groupby("patient"))
        assert_allclose(unseen["outcome"], seen["outcome"], atol=1e-6)
        prior_sd = 0.5 * (table.outcome - table.groupby("study").outcome.transform("mean")).std()
        assert coefficient(model, "usual", "sex=X")["se"] == pytest.approx(prior_sd, rel=0.02)
        assert unseen["extrapolated"].all()
        assert not seen["extrapolated"].any()


def test_duplicated_and_constant_covariates_are_dropped():
    table = network().assign(years=lambda t: t.age, planet=3)
    fit = fitted(table, covariates=["age", "score", "sex", "years", "planet"], approaches=TWO)
    assert noted(fit, "repeated_covariate", column="years")
    assert noted(fit, "constant_covariate", column="planet")
    plain = fitted(table, approaches=TWO)
    pd.testing.assert_frame_equal(fit.model.coefficients, plain.model.coefficients)


def test_splines_and_bands_follow_a_curved_outcome():
    table = network(times=3)
    table["outcome"] += ((table.age - 55) / 10) ** 2
    patients = pd.DataFrame({"age": [40, 55, 70], "score": 0, "sex": "F"})
    for variable in ({"knots": [38, 50, 60, 72]}, {"bands": [45, 65]}):
        model = fitted(table, variables={"age": variable}, approaches=["hierarchical"]).model
        young, middle, old = model.predict(patients).query("treatment == 'usual'")["outcome"]
        # The nearest that these terms can come to the parabola.
        terms = model.encoding.covariates[0]
        ages = np.r_[40, 55, 70, table.age]
        z = sm.add_constant(terms.columns(np.digitize(ages, terms.bands) if terms.bands else ages))
        best = sm.OLS(((ages - 55) / 10) ** 2, z).fit().fittedvalues[:3] @ [0.5, -1, 0.5]
        assert best > 2
        assert (young + old) / 2 - middle == pytest.approx(best, abs=0.2)


def test_an_arm_with_no_events_gives_a_finite_result():
    table = network(binary=True)
    table.loc[table.arm == "newer", "outcome"] = "no"
    fit = fitted(table, event="yes")
    assert noted(fit, "uniform_arm", arm="newer", everybody=False)
    assert np.isfinite(fit.performance["value"]).all()
    for model in fit.models.values():
        assert model.predict(table).groupby("treatment")["outcome"].mean()["newer"] < 0.06


def test_a_binary_outcome_may_be_coded_in_any_way():
    table = network(binary=True)
    coded = table.assign(outcome=table.outcome.map({"no": 1, "yes": 2}))
    one, other = fitted(table, event="yes", approaches=TWO), fitted(coded, event=2, approaches=TWO)
    assert_allclose(one.model.estimates, other.model.estimates)
    with pytest.raises(InputError, match="event"):
        fitted(coded)


def test_labels_stay_text():
    names = {"age": "age (years)", "score": "1st [x] $"}
    table = network().rename(columns=names).replace({"new": "\x1b[31m<b>", "north": "007"})
    fit = fitted(
        table, covariates=[*names.values(), "sex"], registries=["007", "south"], approaches=TWO
    )
    assert "age (years)" in set(fit.model.coefficients["term"])
    assert "\x1b" not in repr(fit) + repr(fit.model)


def test_too_large_a_model_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(limits, "COEFFICIENTS", 11)
    with pytest.raises(InputError, match="12 coefficients, over the limit of 11"):
        fitted(network())


def wide(studies, terms, rows=12):
    rng, n = np.random.default_rng(0), studies * rows
    table = pd.DataFrame(rng.normal(size=(n, terms))).add_prefix("x")
    given = {"control": "a", "covariates": list(table)}
    design = {"study": np.arange(n) // rows, "arm": np.resize(["a", "b", "c"], n)}
    return pd.concat([table, pd.DataFrame(design | {"outcome": rng.normal(size=n)})], axis=1), given


def test_many_studies_with_many_terms_are_refused_before_any_fit():
    table, given = wide(30, 200)
    with pytest.raises(InputError, match="30 studies and 603 coefficients would take about"):
        tb.develop(table, **given)


def test_a_studys_values_and_an_outcomes_cuts_have_limits(monkeypatch):
    table, given = wide(2, 80, 150)
    table["outcome"] = np.r_[np.nan, np.arange(299) % 30]
    with pytest.raises(InputError, match="At 29 cuts with 80 terms"):
        tb.develop(table, **given, outcome_levels=list(range(30)))
    monkeypatch.setattr(limits, "STUDY_VALUES", 11_999)
    with pytest.raises(InputError, match="12,000 values, over the limit"):
        tb.develop(table, **given)


def test_check_shows_overlap_and_no_effect():
    table = network()
    table.loc[table.study == "trial 1", "age"] += 20
    tables, notes = check_develop(table, None, options())
    found = tables["overlap"].set_index(["study", "term"])["smd"]
    assert found["trial 1", "age"] == pytest.approx(2, abs=0.2)
    assert noted(notes, "far_from_others", "trial 1")
    shuffled = table.assign(outcome=table.outcome.to_numpy()[::-1])
    for name, frame in check_develop(shuffled, None, options())[0].items():
        pd.testing.assert_frame_equal(frame, tables[name])
