import numpy as np
import pytest
from data_cases import least

from trialbridge import InputError
from trialbridge.data.description.records import describe, describe_target
from trialbridge.data.disclosure import dominated, review, small_two_way_counts
from trialbridge.data.dominance import dominant, stands_apart
from trialbridge.data.studies import Covariate, Encoding, Population, Study

ENCODING = Encoding(covariates=[Covariate(name="age"), Covariate(name="dose")])
ARM = np.repeat([0, 1], 60)


def noise(seed, n=120):
    return np.random.default_rng(seed).normal(size=n)


def study(age=None, dose=None, y=None):
    age, dose, y = (noise(i) if v is None else v for i, v in enumerate((age, dose, y)))
    return Study("A", ("control", "drug"), ARM, np.column_stack([age, dose]), y, np.arange(120))


def planted(values, *far, at=60):
    values = np.array(values, float)
    values[at : at + len(far)] = far
    return values


def refusal(rows, encoding=ENCODING, min_cell=5):
    with pytest.raises(InputError) as refused:
        review([(rows, 6)], encoding, least(min_cell))
    return str(refused.value)


@pytest.mark.parametrize(
    ("values", "few"),
    [
        (planted(np.zeros(120), 48213.77), 1),
        (planted(np.zeros(120), 48213.77, 40000.5, 39000.1, 31000.9), 4),
        (planted(np.zeros(120), 48213.77, 40000.5, 39000.1, 31000.9, 30000.2), 0),
        (planted(37 + noise(0) / 100, 41.3), 1),
        (planted(37 + noise(0) / 100, 41.3, 33.1), 2),
        (planted(np.full(120, np.nan), 0, 0, 0, 0, 7.5), 1),
        (planted(np.full(120, 0.3), 0.1 + 0.2), 0),
        (np.full(5, np.nan), 0),
    ],
)
@pytest.mark.parametrize(("shift", "factor"), [(0, 1), (1000, -1), (0, 1e-170), (0, 1e170)])
def test_dominance_does_not_depend_on_the_units(values, few, shift, factor):
    assert dominant(shift + factor * values, 5) == few
    assert dominant(shift + factor * values, 1) == 0


@pytest.mark.parametrize(
    ("draw", "most"),
    [
        (lambda rng: rng.normal(size=5), 0),
        (lambda rng: rng.exponential(size=30), 0),
        (lambda rng: rng.lognormal(size=30), 0.005),
        (lambda rng: rng.exponential(size=100) * (rng.random(100) < 0.2), 0.005),
    ],
)
def test_honest_skew_passes(draw, most):
    rng = np.random.default_rng(0)
    assert np.mean([dominant(draw(rng), 5) > 0 for _ in range(1000)]) <= most


@pytest.mark.parametrize(
    ("role", "name"), [("y", "the outcome"), ("age", "'age'"), ("dose", "'dose'")]
)
def test_any_variable_that_is_dominated_in_an_arm_stops_the_export(role, name):
    rows = study(**{role: planted(noise(5) * 5000 * (ARM == 0), 48213.77, 31000.9)})
    message = refusal(rows)
    assert f"arm 'drug': nearly all the variation in {name} comes from 2 patients" in message
    assert "min_cell" in message
    review([(rows, 6)], ENCODING, least(1))


def test_a_study_can_be_dominated_though_neither_arm_is():
    y = np.r_[np.zeros(60), 0, 0, 5100.5, 7300.2, 6200.9, np.full(55, np.nan)]
    assert "Study 'A': nearly all the variation in the outcome" in refusal(study(y=y))


def test_a_spline_term_is_a_variable_too():
    knots = Encoding(covariates=[Covariate(name="age", knots=[4, 9, 12]), Covariate(name="dose")])
    rows = study(age=planted(noise(0), 4.1, 4.2, 4.1, 4.3, 8.2))
    assert "the spline of 'age'" in refusal(rows, knots)


def test_a_target_is_dominated_by_a_value_or_by_a_weight():
    x = np.column_stack([noise(0), planted(np.zeros(120), 81.5, 60.2)])
    assert "The target: nearly all the variation in 'dose'" in refusal(Population(x, np.ones(120)))
    survey = Population(study().x, planted(np.ones(120), 700, 600))
    assert "the weight is that of 2 people" in refusal(survey)
    assert describe_target(survey, ENCODING).covariates[0].mean is None


def test_one_patient_in_whom_two_variables_differ_stops_the_export():
    for rows in (study(dose=planted(noise(0), 1.5)), study(y=planted(2 * noise(0), 1.5))):
        assert "arm 'drug': some variables repeat each other" in refusal(rows)
    assert not stands_apart(np.column_stack([noise(0), 2 * noise(0), noise(1)]))


def test_no_refusal_advises_removing_patients():
    few = np.arange(120) % 60 < 3
    knots = Encoding(covariates=[Covariate(name="age", knots=[2, 9, 12]), Covariate(name="dose")])
    messages = [
        refusal(study(dose=1.0 * few)),
        refusal(study(dose=np.where(few, noise(1), np.nan))),
        refusal(study(y=np.where(few, noise(1), np.nan))),
        refusal(study(y=few * noise(1))),
        refusal(study().take(few)),
        refusal(study(), knots),
    ]
    for words in ("filter", "drop", "leave", "remove", "exclude"):
        assert not any(words in message.lower() for message in messages)


def test_a_category_with_few_costs_is_listed_for_approval():
    y = planted(np.zeros(120), *(1000 + 100 * noise(0, 12)))
    lines = small_two_way_counts(study(dose=1.0 * (np.arange(120) > 70), y=y), ENCODING, least())
    assert "1 patient with dose=1 and other than the usual value of the outcome" in lines[0]


def test_results_on_one_machine_may_show_a_scale_but_not_an_amount():
    relapses, costs = planted(np.zeros(120), 1, 2), planted(np.zeros(120), 48213.77, 31000.9)
    assert dominated(study(dose=relapses, y=relapses), ENCODING, least()) == []
    assert len(dominated(study(dose=costs, y=costs), ENCODING, least())) == 2
    assert describe(study(dose=relapses), ENCODING).covariates[1].mean == 3 / 120
    for rows in (study(dose=costs), study().take(np.arange(4))):
        withheld = describe(rows, ENCODING).covariates[1]
        assert withheld.model_dump(exclude_none=True).keys() == {"name", "observed", "missing"}
        assert describe(rows, ENCODING, 1).covariates[1].mean is not None
