"""Writing plans and their files into a test's folder."""

import json

import pandas as pd

import trialbridge as tb


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


def write_plan(folder, trials=None, target=None, **keys):
    """A frame becomes a CSV file beside the plan; a dict is the `[target]` table itself."""
    folder.mkdir(parents=True, exist_ok=True)
    if trials is not None:
        trials.to_csv(folder / "trials.csv", index=False)
        keys["data"] = [{"file": "trials.csv"}]
    if hasattr(target, "to_csv"):
        target.to_csv(folder / "target.csv", index=False)
        target = {"file": "target.csv"}
    keys = {"format": 1, **keys, **({"target": target} if target else {})}
    path = folder / "plan.toml"
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in keys.items()))
    return path


def assert_sites_equal_one_run(root, trials, target, keys):
    """Each trial and the target are summarised apart, and then pooled."""
    plans = [write_plan(root / "target", None, target, **keys)]
    plans += [
        write_plan(root / name, rows, {"file": "../target/target.csv"}, **keys)
        for name, rows in trials.groupby("study")
    ]
    for plan in plans:
        tb.summarize(plan, plan.parent / "out")
    pooled = tb.pool(write_plan(root / "centre", **keys), [plan.parent / "out" for plan in plans])
    for name, table in tb.run(write_plan(root / "one", trials, target, **keys)).tables.items():
        pd.testing.assert_frame_equal(pooled.tables[name], table, rtol=1e-7, atol=1e-9, obj=name)
