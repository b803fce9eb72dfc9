import numpy as np
import pandas as pd
import pytest
from notes import noted
from transport_data import trials_and_target

import trialbridge as tb
from trialbridge.core.notes import note
from trialbridge.report.develop.calculator import calculator


def fitted(trials, covariates=("age", "sex"), **keys):
    return tb.develop(trials, control="placebo", covariates=covariates, imputations=2, **keys)


def test_a_model_of_women_remembers_that(tmp_path):
    women = trials_and_target()[0].query("sex == 'F'").assign(pregnant=0)
    (tmp_path / "m.json").write_text(fitted(women, ["age", "sex", "pregnant"]).model.to_json())
    model = tb.load_model(tmp_path / "m.json")
    patients = pd.DataFrame({"age": 45, "pregnant": [0, 1, None]})
    assert model.predict(patients).extrapolated[::2].tolist() == [False, True, False]
    with pytest.raises(tb.InputError, match="'M'"):
        model.predict(patients.assign(sex="M"))
    assert "had sex = F" in calculator(model)


def test_a_covariate_that_one_arm_lacks_is_borrowed():
    trials = trials_and_target(k=2, n=600)[0]
    fit = fitted(trials.assign(age=trials.age.mask((trials.study == "A") & (trials.arm == "drug"))))
    slope = fit.model.coefficients.set_index(["treatment", "term"]).estimate["drug", "age"]
    assert slope == pytest.approx(0.1, abs=0.02)
    assert noted(fit, "one_sided_covariate", "A")


def test_a_missing_covariates_variance_is_the_total_over_its_values():
    model = fitted(trials_and_target(k=2, n=40)[0], ["age"]).model
    ages = model.centre[0] + np.array([-1, 1]) / np.sqrt(model.precision[0, 0])
    rows = model.predict(pd.DataFrame({"age": [*ages, None]})).query("treatment == 'drug'")
    variances = (((rows.effect_high - rows.effect) / model.critical_value) ** 2).to_numpy()
    assert variances[2] == pytest.approx(variances[:2].mean() + rows.effect[:2].var(ddof=0))


def test_an_empty_row_keeps_the_later_patients_numbers(tmp_path):
    (tmp_path / "p.csv").write_text("age,sex\n50,F\n\n,\n60,M\n")
    predictions = fitted(trials_and_target()[0]).model.predict(tmp_path / "p.csv")
    assert predictions.patient.unique().tolist() == [0, 2]
    assert predictions.attrs["notes"] == [str(note("empty_rows", rows=1))]


def test_stray_quotes_cannot_swallow_patients(tmp_path):
    (tmp_path / "p.csv").write_text('note,age,sex\n"a,50,F\nb,55,F\nc",60,M\nd,40,F\n')
    with pytest.raises(tb.InputError, match="stray quotes"):
        fitted(trials_and_target()[0]).model.predict(tmp_path / "p.csv")
