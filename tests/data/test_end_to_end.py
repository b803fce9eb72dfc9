"""The how-to page, and changes to the input that must not change an answer."""

import re
from pathlib import Path

import numpy as np
import pytest
from transport_data import COVARIATES, QUICK, transport, trials_and_target

import trialbridge as tb
from trialbridge.data.draft.plan import draft_plan

PAGE = (Path(__file__).parents[2] / "docs" / "harmonise.md").read_text(encoding="utf-8")


def test_the_how_to_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL)
    names = {}
    for language, code in blocks:
        if language == "toml":
            Path("plan.toml").write_text(code)
        elif language == "python":
            exec(code, names)

    pooled = names["result"].pooled.set_index("method")
    assert pooled.estimate["tmle"] == pytest.approx(-5, abs=0.6)
    assert pooled.estimate["unweighted"] < pooled.estimate["tmle"] - 0.7
    assert names["with_visits"].pooled.estimate[0] == pytest.approx(-5, abs=1.5)
    tables = names["checked"].tables
    flow = tables["flow"][tables["flow"].arm.isna()].groupby("study").n.last()
    assert flow[["Alpha", "Beta", "Gamma"]].tolist() == [240, 180, 236]
    assert tables["missingness"].query("variable == 'outcome'").missing.sum() == 20
    assert tables["baseline"].query("covariate == 'weight'")["mean"].between(75, 81).all()
    draft = draft_plan(["alpha.csv", "beta.csv", "adsl.xpt", "clinic.csv"], Path())
    assert "'1' and '2' in beta.csv" in draft

    first = next(code for language, code in blocks if language == "toml")
    Path("plan.toml").write_text(re.sub("recode.sex.*", "", first))
    with pytest.raises(tb.InputError) as caught:
        tb.check("plan.toml")
    assert dict(blocks)["text"].strip() in str(caught.value)


def answer(trials, target, **options):
    pooled = transport(trials, target, **options).pooled.set_index("method")
    return pooled.loc[QUICK, ["estimate", "se", "ci_low", "ci_high"]].to_numpy()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("change", ["rows", "columns", "labels", "units"])
def test_an_answer_does_not_depend_on(change, seed):
    binary = seed % 2 == 1
    trials, target = trials_and_target(seed, k=3, n=120, target=200, binary=binary)
    options = {"event": "yes"} if binary else {}
    expected = answer(trials, target, **options)
    rng, factor = np.random.default_rng(seed), 1.0
    if change == "rows":
        trials, target = (frame.sample(frac=1, random_state=seed) for frame in (trials, target))
    elif change == "columns":
        trials, target = (frame[rng.permutation(frame.columns)] for frame in (trials, target))
        options["covariates"] = COVARIATES[::-1]
    elif change == "labels":
        labels = {"F": "woman", "M": "man", "east": "z", "A": "Z", "placebo": "x", "drug": "y"}
        trials, target = (
            f.replace(labels).rename(columns={"age": "years"}) for f in (trials, target)
        )
        options |= {"control": "x", "covariates": ["years", "sex", "region"]}
    else:
        unit = 10 ** rng.uniform(-3, 3)
        trials, target = (f.assign(age=(f.age + 273) * unit) for f in (trials, target))
        if not binary:
            factor = 10 ** rng.uniform(-3, 3)
            trials["outcome"] = (trials.outcome + 40) * factor
    np.testing.assert_allclose(answer(trials, target, **options) / factor, expected, rtol=1e-6)
