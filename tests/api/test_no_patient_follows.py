"""Plants a patient, then tries to work out that patient's values from the files that are saved.

Each case is first run with the protection lifted, to show that its arithmetic works.
"""

import json
import re

import numpy as np
import pandas as pd
import pytest
from plans import write_plan

import trialbridge as tb

COST, OTHER_COST, AGE = 48213.77, 31000.91, 71.382
N = 60
"""In each arm. The planted patient is the last row, in the arm `drug` of study A."""
JOBS = {"transport": {"methods": ["unweighted"]}, "develop": {"approaches": ["IIa"]}}


def people(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"age": rng.normal(60, 8, n), "dose": rng.gamma(4, 900, n)})


def trial(study="A", seed=0, **planted):
    """A keyword gives a column's usual value in the arm `drug`, then its last patients' values."""
    rows = people(2 * N, seed).assign(study=study, arm=np.repeat(["placebo", "drug"], N))
    rows["outcome"] = np.random.default_rng(seed + 50).exponential(3000, 2 * N)
    rows.loc[2 * N - 1, "age"] = AGE if study == "A" else 60.0
    for column, (usual, *few) in planted.items():
        rows.loc[N:, column] = np.r_[np.resize(usual, N - len(few)), few]
    return rows


def with_doses(rows, *few):
    return rows.assign(dose=np.r_[np.zeros(len(rows) - len(few)), few])


def saved(folder, job, rows, target, command, **keys):
    """Run a command, and give the folder of its output."""
    target = (people(200, 9) if target is None else target) if job == "transport" else None
    keys = {"control": "placebo", "covariates": ["age", "dose"], job: JOBS[job], "jobs": 1} | keys
    # Declared limits say that a far value is real, so that only the disclosure rules can object.
    limits = {"min": 0, "max": 1e6}
    keys["variables"] = dict.fromkeys(["dose"] if "event" in keys else ["dose", "outcome"], limits)
    if isinstance(target, pd.DataFrame) and "weight" in target:
        folder.mkdir(exist_ok=True)
        target.to_csv(folder / "survey.csv", index=False)
        target = {"file": "survey.csv", "weight": "weight"}
    plan = write_plan(folder, rows, target, **keys)
    if command == "validate":
        elsewhere = saved(folder / "centre", job, trial("B", 1), None, "run")
        tb.validate(plan, elsewhere / "model.json", folder / "out")
    else:
        getattr(tb, command)(plan, folder / "out")
    return folder / "out"


def stored(out, name):
    return json.loads((out / f"{name}.json").read_bytes())


def table(out, name, query=None):
    rows = pd.read_csv(out / f"tables/{name}.csv")
    return rows.query(query) if query else rows


def larger_of_two(n, mean, sd):
    """Among zeros, a + b = n·mean and a² + b² = (n - 1)·sd² + n·mean²."""
    total, squares = n * mean, (n - 1) * sd**2 + n * mean**2
    return (total + np.sqrt(2 * squares - total**2)) / 2


def arm_mean_in_summary(out):
    method = stored(out, "summary-A")["comparisons"][0]["methods"]["unweighted"]
    return method["treated"]["estimate"]


def total_in_summary(out):
    return N * arm_mean_in_summary(out)


def excess_in_summary(out):
    return 100 + N * (arm_mean_in_summary(out) - 100)


def mean_and_sd_in(name):
    def larger(out):
        dose = stored(out, name)["description"]["covariates"][1]
        return larger_of_two(dose["observed"], dose.get("mean", 0), dose.get("sd", 0))

    return larger


def mean_age_of_target(out):
    return stored(out, "target")["means"][0][0]


def age_by_cross_products(out):
    """ZᵀZ·β = Zᵀy, which among zeros is the patient's cost times (1, covariates)."""
    stage = stored(out, "summary-A")["first_stage"]
    by_term = pd.DataFrame(stage["fits"]["plain"]["coefficients"]).groupby("term").estimate.sum()
    intercept, *slopes = by_term[["intercept", *stage["terms"]]]
    arm = stage["arms"][1]
    total = N * (intercept + np.subtract(arm["means"], stage["centre"]) @ slopes)
    return (arm["means"] + (N - 1) * np.array(arm["covariance"]) @ slopes / total)[0]


def age_by_twin_covariates(out):
    arm = stored(out, "summary-A")["first_stage"]["arms"][1]
    if len(arm["means"]) < 2:
        return arm["means"][0]  # With one of the twins left out, there is no better guess.
    gap = N * (arm["means"][1] - arm["means"][0])
    return arm["means"][0] + (N - 1) * (arm["covariance"][0][1] - arm["covariance"][0][0]) / gap


def total_in_scores(out):
    arm = stored(out, "scores-A")["validations"][0]["models"][0]["arms"][1]
    return arm["n"] * arm["means"][0]


def total_in_arms(out):
    return N * table(out, "arms", "arm == 'drug'").estimate.item()


def mean_and_sd_in_baseline(study):
    def larger(out):
        row = table(out, "baseline", f"study == '{study}' and covariate == 'dose'").iloc[0]
        return larger_of_two(row.n, row["mean"], row.sd)

    return larger


def compared_mean(out, covariate):
    """A standardised difference, and the target's mean and SD, give the trial's mean."""
    target = table(out, "baseline", f"study == 'Target' and covariate == '{covariate}'").iloc[0]
    smd = table(out, "balance", f"study == 'A' and term == '{covariate}'").smd.iloc[0]
    return target["mean"] + smd * target.sd


def total_in_balance(out):
    return 2 * N * compared_mean(out, "dose")


def total_in_model(out):
    return 2 * N * stored(out, "model")["centre"][1]


def total_in_coefficients(out):
    """The study's plain line for the arm, at the arm's means, which are here the study's."""
    rows = table(out, "study_coefficients", "fit == 'plain' and term == 'intercept'")
    return N * rows.estimate.sum()


def age_by_precision(out):
    """The covariance of age with a lone category is that patient's distance from the mean, / n."""
    model = stored(out, "model")
    return model["centre"][0] + 2 * N * np.linalg.inv(model["precision"])[0, 2]


def age_by_held_out_model(out):
    """The model without study B has the moments of study A."""
    models = [json.loads(path.read_bytes()) for path in out.glob("held_out/*.json")]
    model = next(model for model in models if model["held_out"] == ["B"])
    return model["centre"][0] + 2 * N * np.linalg.inv(model["precision"])[0, 2]


def age_by_difference(out):
    """The baseline table less the patients who were compared leaves those who were not."""
    row = table(out, "baseline", "study == 'A' and covariate == 'age'").iloc[0]
    return row.n * row["mean"] - 2 * N * compared_mean(out, "age")


def age_in_baseline(out):
    """In a study of three, two patients who know their own ages know the third's."""
    row = table(out, "baseline", "study == 'tiny' and covariate == 'age'").iloc[0]
    return row.n * row["mean"] - 60 - 55


ONE_COST, TWO_DOSES = trial(outcome=[0, COST]), with_doses(trial(), OTHER_COST, COST)
NEARLY_CONSTANT = trial(outcome=[[99.9, 100.1], 100.0, COST])
SAME_PEOPLE = ONE_COST.assign(**{c: np.tile(ONE_COST[c][N:], 2) for c in ("age", "dose")})
TWINS = trial(dose=[trial().age[N:-1], 90.0])
FEW_IN_TARGET = with_doses(people(200, 9), OTHER_COST, COST)
HEAVY = people(200, 9).assign(weight=[1] * 199 + [1e7], age=lambda d: [*d.age[:-1], AGE])
ONE_AMONG_MANY = with_doses(trial(), COST)
SOME_DOSES = people(200, 9).assign(dose=lambda d: d.dose * (d.index % 2))
LONE_CATEGORY = trial().assign(sex=["F"] * (2 * N - 1) + ["M"])
LONE_IN_ONE_STUDY = pd.concat([LONE_CATEGORY, trial("B", 1).assign(sex=["F", "M"] * N)])
SEX = {"covariates": ["age", "dose", "sex"]}
LONE = pd.DataFrame({"age": [AGE, 60, 55], "dose": 3000.0, "outcome": [4100.5, 950.2, 2200.7]})
LONE_ARM = pd.concat([trial("B", 1).assign(study="A"), LONE[:1].assign(study="A", arm="other")])
LONE_STUDY = pd.concat([trial("B", 1), LONE.assign(study="tiny", arm=["drug", "drug", "placebo"])])

CASES = [
    # command, job, patients, target, keys, arithmetic, the value that it finds
    ("summarize", "transport", ONE_COST, None, {}, total_in_summary, COST),
    ("summarize", "transport", NEARLY_CONSTANT, None, {}, excess_in_summary, COST),
    ("summarize", "transport", TWO_DOSES, None, {}, mean_and_sd_in("summary-A"), COST),
    ("summarize", "transport", None, FEW_IN_TARGET, {}, mean_and_sd_in("target"), COST),
    ("summarize", "transport", None, HEAVY, {}, mean_age_of_target, AGE),
    ("summarize", "develop", ONE_COST, None, {}, age_by_cross_products, AGE),
    ("summarize", "develop", TWO_DOSES, None, {}, mean_and_sd_in("summary-A"), COST),
    ("summarize", "develop", TWINS, None, {}, age_by_twin_covariates, AGE),
    ("validate", "develop", ONE_COST, None, {}, total_in_scores, COST),
    ("run", "transport", ONE_COST, None, {}, total_in_arms, COST),
    ("run", "transport", TWO_DOSES, None, {}, mean_and_sd_in_baseline("A"), COST),
    ("run", "transport", trial(), FEW_IN_TARGET, {}, mean_and_sd_in_baseline("Target"), COST),
    ("run", "transport", ONE_AMONG_MANY, SOME_DOSES, {}, total_in_balance, COST),
    ("run", "transport", LONE_ARM, None, {}, age_by_difference, AGE),
    ("run", "transport", LONE_STUDY, None, {}, age_in_baseline, AGE),
    ("run", "develop", SAME_PEOPLE, None, {}, total_in_coefficients, COST),
    ("run", "develop", TWO_DOSES, None, {}, mean_and_sd_in_baseline("A"), COST),
    ("run", "develop", ONE_AMONG_MANY, None, {}, total_in_model, COST),
    ("run", "develop", LONE_CATEGORY, None, SEX, age_by_precision, AGE),
    ("run", "develop", LONE_IN_ONE_STUDY, None, SEX, age_by_held_out_model, AGE),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[1]}-{case[5].__name__}")
def test_arithmetic_finds_a_planted_value_only_if_the_protection_is_lifted(case, tmp_path):
    command, job, rows, target, keys, arithmetic, secret = case
    lifted = saved(tmp_path / "lifted", job, rows, target, command, min_cell=1, **keys)
    assert arithmetic(lifted) == pytest.approx(secret, rel=1e-4)
    try:
        out = saved(tmp_path / "default", job, rows, target, command, **keys)
    except tb.InputError as error:
        assert "would follow from" in str(error)
        assert not (tmp_path / "default/out").exists()
    else:
        assert arithmetic(out) != pytest.approx(secret, rel=0.01)


def numbers(out):
    texts = "\n".join(contents(out).values())
    return np.unique(np.array(re.findall(r"\d+\.\d{6,}", texts), dtype=float))


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("command", ["summarize", "run"])
def test_no_two_means_differ_by_the_one_patient_without_an_outcome(job, command, tmp_path):
    """n·a - (n - 1)·b, for any a and b that could be mean ages, over the arm or the study."""
    rows = trial()
    rows.loc[2 * N - 1, "outcome"] = np.nan

    def found(means):
        means = means[(means > 55) & (means < 65)]
        assert len(means)
        guesses = [n * means[:, None] - (n - 1) * means for n in (N, 2 * N)]
        return np.isclose(guesses, AGE, rtol=1e-7).any()

    assert found(np.array([rows.age.mean(), rows.age[:-1].mean()]))
    assert not found(numbers(saved(tmp_path, job, rows, None, command)))


@pytest.mark.parametrize(
    ("job", "command"), [*((job, "summarize") for job in JOBS), ("develop", "validate")]
)
def test_the_custodians_pages_depend_on_nobodys_values(job, command, tmp_path):
    pages = [
        {name: text for name, text in contents(out).items() if name.suffix == ".txt"}
        for out in (saved(tmp_path / str(k), job, trial(seed=k), None, command) for k in (0, 2))
    ]
    assert pages[0] and pages[0] == pages[1]


def contents(out):
    """Every saved file, less the checksums of the inputs, and the digest that follows them."""
    files = {path.relative_to(out): path for path in out.rglob("*") if path.is_file()}
    files = {name: path for name, path in files.items() if not path.name.startswith(".")}
    texts = {name: path.read_text("utf-8", "surrogateescape") for name, path in files.items()}
    return {name: re.sub("[0-9a-f]{64}", "", text) for name, text in texts.items()}


def lone(study, arms, outcomes, ages):
    others = pd.concat([trial("A"), trial("B", 1)]).assign(sex=["F", "M"] * 2 * N)
    rows = {"study": study, "arm": arms, "outcome": outcomes, "age": ages, "dose": 50.0 * ages}
    return pd.concat([others, pd.DataFrame(rows).assign(sex=np.where(ages > 60, "F", "M"))])


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("binary", [False, True], ids=["continuous", "binary"])
@pytest.mark.parametrize(
    ("study", "arms"),
    [("tiny", ["drug", "placebo"]), ("tiny", ["drug", "placebo"] * 2), ("A", ["other"])],
    ids=["study of two", "study of four", "arm of one"],
)
def test_no_saved_file_depends_on_the_values_of_lone_patients(job, binary, study, arms, tmp_path):
    """If two sets of values give the same bytes, no arithmetic can tell which it was."""
    found = []
    for k, (outcomes, ages) in enumerate([([900, 100], [55, 62]), ([5000, 7000], [64, 58])]):
        spread = np.arange(len(arms))
        values = (np.resize(v, len(arms)) + spread for v in (outcomes, ages))
        rows = lone(study, arms, *values)
        rows = rows.assign(outcome=1 * (rows.outcome > 2000)) if binary else rows
        keys = SEX | ({"event": 1} if binary else {})
        target = people(200, 9).assign(sex=["F", "M"] * 100)
        found.append(contents(saved(tmp_path / str(k), job, rows, target, "run", **keys)))
    assert len(found[0]) > 20
    assert [name for name in found[0] | found[1] if found[0].get(name) != found[1].get(name)] == []


def with_few(k, column, usual, rare, **others):
    """Two trials. The last `k` patients of A's arm `drug` have a `rare` value."""
    rows = pd.concat([trial("B", 1), trial()], ignore_index=True).assign(**others)
    rows.loc[3 * N :, column] = np.r_[np.resize(usual, N - k), np.resize(rare, k)]
    return rows


def only_in_a(k):
    rows = with_few(k, "dose", 0.0, [COST + k, OTHER_COST])
    return rows.assign(dose=rows.dose.mask(rows.eval("study == 'A' and arm == 'placebo'"), 0))


def known_for_few(k):
    """In arms too small for loading to have noticed."""
    rows = with_few(k, "dose", np.nan, [COST + k, OTHER_COST])
    return rows.drop(range(2 * N, 3 * N - 9)).drop(range(3 * N, 4 * N - 9))


SEXES, GRADES = np.resize(["F", "M"], 4 * N), np.resize(list("abcd"), 4 * N)
LEVELLED = SEX | {"variables": {"sex": {"levels": ["F", "M", "X"]}}}
SMALL_CELLS = {
    "category in an arm": (lambda k: with_few(k, "sex", "F", "M", sex=SEXES), LEVELLED),
    "first category": (lambda k: with_few(k, "sex", "M", "F", sex=SEXES), LEVELLED),
    "category in the study": (lambda k: with_few(k, "sex", "F", "X", sex=SEXES), LEVELLED),
    "code": (lambda k: with_few(k, "sex", 0, 1, sex=1 * (SEXES == "M")), SEX),
    "dominated in an arm": (lambda k: with_few(k, "dose", 0.0, [9000.0 + k, 8000.0]), {}),
    "dominated in the study": (only_in_a, {}),
    "known for a few": (known_for_few, {}),
    "over a knot": (
        lambda k: with_few(k, "age", np.r_[np.linspace(30, 49, N - 3), 50, 50, 50], 70.0 + k),
        {"variables": {"age": {"knots": [50, 60, 70]}}},
    ),
    "level": (
        lambda k: with_few(k, "outcome", [*"ab" * 20, *"c" * 20], "d", outcome=GRADES),
        {"outcome_levels": list("abcd")},
    ),
}


@pytest.mark.parametrize("case", SMALL_CELLS)
def test_no_exported_byte_tells_the_size_or_values_of_a_merged_cell(case, tmp_path):
    """With one such patient or three, the summaries and the scores are the same."""
    make, keys = SMALL_CELLS[case]
    keys = {"control": "placebo", "covariates": ["age", "dose"], "jobs": 1} | keys
    keys["variables"] = {"dose": {"min": 0, "max": 1e6}} | keys.get("variables", {})

    def exported(k, min_cell):
        folder = tmp_path / f"{k} {min_cell}"
        plan = write_plan(folder, make(k), develop=JOBS["develop"], **keys)
        tb.summarize(plan, folder / "out", min_cell=min_cell)
        if min_cell > 1:
            fit = tb.pool(plan, folder / "out")
            for number, model in enumerate(fit.held_out_models.values()):
                (folder / f"{number}.json").write_text(model.to_json())
            tb.validate(plan, folder, folder / "out")
        return contents(folder / "out")

    one = exported(1, 5)
    assert len(one) == 8 and one == exported(3, 5)
    if case != "known for a few":  # Nine patients an arm are then too few for both covariates.
        assert exported(1, 1) != exported(3, 1)


@pytest.mark.parametrize("command", ["validate", "recalibrate"])
def test_a_finished_model_does_not_undo_the_merges_of_its_own_study(command, tmp_path):
    make, keys = SMALL_CELLS["category in an arm"]
    fit = tb.develop(make(30), control="placebo", approaches=["IIa"], jobs=1, **keys)
    (model := tmp_path / "model.json").write_text(fit.model.to_json())

    def exported(k, min_cell):
        plan = write_plan(folder := tmp_path / f"{k} {min_cell}", make(k))
        getattr(tb, command)(plan, model, folder / "out", min_cell=min_cell)
        return contents(folder / "out")

    assert exported(1, 5) == exported(3, 5) and exported(1, 1) != exported(3, 1)
