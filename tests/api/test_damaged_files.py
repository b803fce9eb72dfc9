"""Whatever is wrong inside a stored file, the result is an answer or an `InputError`."""

import json
import random
import shutil
from pathlib import Path

import pytest
from develop_data import COMMON, network
from plans import write_plan

import trialbridge as tb
from trialbridge.core.stored import read_stored
from trialbridge.effects.summary import TrialSummary

FIXTURES = Path(__file__).parents[1] / "fixtures"
NUMBERS = [0, -1, 1, 0.5, -0.5, 1e-300, 1e30, 1e308, -1e308, 10**30, 10**400, float("nan")]
OTHERS = [None, True, "", "other", "\0", "\ud800", [], {}, [[]], [0], 0]


def places(value, path=()):
    """Every part, but only the ends of a list, so that matrices do not crowd out the rest."""
    if path:
        yield path
    ends = {0, len(value) - 1} if isinstance(value, list) and value else ()
    for key in value if isinstance(value, dict) else sorted(ends):
        yield from places(value[key], (*path, key))


def damaged(text, rng):
    """One change to a file's text, and words for it."""
    fields = json.loads(text)
    *way, key = path = rng.choice(list(places(fields)))
    parent = fields
    for step in way:
        parent = parent[step]
    old, how = parent[key], rng.choice(["remove", "repeat", "other", *["alike"] * 4])
    if how == "remove":
        del parent[key]
    elif how == "repeat" and isinstance(parent, list):
        parent.append(old)
    elif how == "repeat":
        parent["other"] = parent.pop(key)
    else:
        alike = {list: [[], [old], old and old[:1] if isinstance(old, list) else []]}
        alike |= {int: NUMBERS, float: NUMBERS, str: ["", "other"], dict: [{}]}
        parent[key] = how = rng.choice(alike.get(type(old), OTHERS) if how == "alike" else OTHERS)
    return json.dumps(fields), f"{path}: {how!r:.40}"


def transport_files(folder):
    shutil.copytree(FIXTURES / "transport", folder)
    return lambda: tb.pool(folder / "plan.toml", folder)


def develop_files(folder, patterns=("summary-*.json", "scores-*.json")):
    keys = {key: value for key, value in COMMON.items() if key != "registries"}
    job = {"approaches": ["IIb", "hierarchical"], "registries": ["north"], "split": "clinic"}
    plan = write_plan(folder, **keys, develop=job)
    for pattern in patterns:
        for path in FIXTURES.glob(f"develop/{pattern}"):
            shutil.copy(path, folder)
    return lambda: tb.pool(plan, folder)


def handed_in_files(folder):
    return develop_files(folder, ["coefficients-north.json", "summary-trial.json"])


def model_files(folder):
    develop_files(folder, ["model.json"])
    patients = FIXTURES / "develop/patients.csv"
    return lambda: tb.load_model(folder / "model.json").predict(patients)


def models_to_validate(folder):
    develop_files(folder, ["model.json"])
    network({"abroad": {"usual": 80, "new": 80}}).to_csv(folder / "rows.csv", index=False)
    plan = folder / "plan.toml"
    plan.write_text(plan.read_text() + 'data = [{file = "rows.csv"}]\n')
    return lambda: tb.validate(plan, folder / "model.json", folder / "out")


def current_transport_files(folder):
    """The fixtures take the migration's way in; these take the direct one."""
    use = transport_files(folder)
    for path in folder.glob("summary-*.json"):
        path.write_text(read_stored(path, TrialSummary).to_json(), "utf-8")
    return use


def binary_files(folder):
    shutil.copytree(FIXTURES / "develop/format-2", folder, ignore=shutil.ignore_patterns("model*"))
    keys = {"control": "usual", "covariates": ["score"], "event": "yes", "imputations": 3}
    plan = write_plan(folder, **keys, develop={"approaches": ["hierarchical"]})
    return lambda: tb.pool(plan, folder)


KINDS = [
    binary_files,
    current_transport_files,
    transport_files,
    develop_files,
    handed_in_files,
    model_files,
    models_to_validate,
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # As for a user, an overflow is no error.
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_file_never_gives_a_traceback(kind, tmp_path):
    use, rng, refused = kind(tmp_path / "files"), random.Random(0), 0
    use()
    for _ in range(60):
        path = rng.choice(sorted(tmp_path.glob("files/*.json")))
        text = path.read_text("utf-8")
        changed, how = damaged(text, rng)
        path.write_text(changed, "utf-8")
        try:
            repr(use())
        except tb.InputError:
            refused += 1
        except Exception as error:
            error.add_note(f"{path.name}, at {how}")
            raise
        path.write_text(text, "utf-8")
    assert refused > 20


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_file_that_was_cut_short_is_named(tmp_path, kept):
    use, path = transport_files(tmp_path / "files"), tmp_path / "files/summary-B.json"
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(tb.InputError, match=r"summary-B\.json is not a JSON file"):
        use()
