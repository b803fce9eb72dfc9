"""How often the intervals of `develop`'s measures cover, and how often its doubts fire.

Run `python benchmarks/prediction_measures.py coverage`, and likewise `doubts`. All is synthetic.
"""

import sys
from collections import defaultdict

import numpy as np
import pandas as pd

import trialbridge as tb
from trialbridge.api.develop import load_studies
from trialbridge.prediction.validation.decisions import quarters
from trialbridge.prediction.validation.measures import measures
from trialbridge.prediction.validation.pooled import pooled
from trialbridge.prediction.validation.scores import ValidationSet, score

COVARIATES = ["x1", "x2", "x3"]
KINDS = {
    "continuous": {},
    "binary": {"event": 1},
    "time to an event": {"event": 1, "time": "months", "horizon": 12},
    "count": {"outcome_type": "count", "exposure": "years"},
    "ordinal": {"outcome_levels": [0, 1, 2, 3]},
    "clusters": {},
    "binary clusters": {"event": 1},
}
CLUSTER, STUDIES = 20, 4
DOUBTS = ["miscalibrated", "level_missed", "worse_than_mean", "weak_benefit"]


def trials(kind, k, n, rng, prognosis=1.0, modification=1.0):
    rows = pd.DataFrame(rng.normal(size=(k * n, 3)), columns=COVARIATES)
    rows["study"], rows["site"] = np.arange(k * n) // n, np.arange(k * n) // CLUSTER
    rows["arm"] = treated = rows.site % 2
    eta = prognosis * (0.6 * rows.x1 + 0.3 * rows.x2) - treated * (
        0.5 + 0.4 * modification * rows.x3
    )
    if "clusters" in kind:  # They differ in their level and in a slope.
        level, slope = rng.normal(size=(2, k * n // CLUSTER))[:, rows.site]
        eta += 0.3 * level + 0.15 * slope * rows.x1
    if "binary" in kind:
        rows["outcome"] = 1 * (eta + rng.logistic(size=k * n) > 0.5)
    elif kind == "time to an event":
        event, lost = 20 * rng.exponential(size=k * n) / np.exp(eta), rng.uniform(0, 40, k * n)
        rows["outcome"], rows["months"] = 1 * (event < lost), np.minimum(event, lost)
    elif kind == "count":
        rows["years"] = rng.uniform(0.5, 1.5, k * n)
        rows["outcome"] = rng.poisson(rows.years * np.exp(0.5 + eta / 2) * rng.gamma(2, 0.5, k * n))
    elif kind == "ordinal":
        rows["outcome"] = np.digitize(eta + rng.logistic(size=k * n), [-1, 0, 1])
    else:
        rows["outcome"] = eta + rng.normal(size=k * n)
    return tb.Data(rows, cluster="site") if "clusters" in kind else rows


def develop(kind, rows):
    keys = {"approaches": ["hierarchical"], "jobs": 1, **KINDS[kind]}
    return tb.develop(rows, control=0, covariates=COVARIATES, **keys)


def coverage(replicates=2400, n=400):
    """One model, scored on trials drawn from a population in which its measures are known."""
    for kind in KINDS:
        rng = np.random.default_rng(1)
        fit = develop(kind, trials(kind, 3, 400, rng))
        options = fit.options
        (everyone,) = load_studies(trials(kind, 1, 400_000, rng), options, partial=True).studies

        def scored(study, model=fit.model, options=options):
            return score(ValidationSet("external", study, [model]), options).models[0]

        whole = scored(everyone)
        truth = {m[:2]: m.value for m in measures([whole], options)}
        by_quarter = {row[2:5]: row[8] for row in quarters([whole], options)}
        units = np.arange(len(everyone.y)) if everyone.cluster is None else everyone.cluster
        members = np.argsort(units, kind="stable").reshape(units.max() + 1, -1)
        arms = [members[everyone.arm[members[:, 0]] == arm] for arm in range(2)]
        hits, batch = defaultdict(lambda: defaultdict(list)), []

        def record(what, key, value, low, high, hits=hits):
            if np.isfinite(low):
                hits[what][key].append(low <= value <= high)

        for _ in range(replicates):
            drawn = [a[rng.choice(len(a), n // 2 // a.shape[1], replace=False)] for a in arms]
            one = scored(everyone.take(np.concatenate(drawn).ravel()))
            own = {m[:2]: m for m in measures([one], options)}
            for key, m in own.items():
                record("a study", key, truth[key], *m.interval(0.95))
            for row in quarters([one], options):
                if row[2:5] in by_quarter:
                    record("a quarter", row[2:5], by_quarter[row[2:5]], *row[-2:])
            batch.append((one, own))
            if len(batch) == STUDIES:
                for m in measures([one for one, _ in batch], options):
                    record("total", m[:2], truth[m[:2]], *m.interval(0.95))
                for key in truth:
                    if row := pooled([own[key] for _, own in batch if key in own], 0.95):
                        record("pooled", key, truth[key], *row[3:5])
                batch = []
        print(kind)
        for what, own in hits.items():
            shares = pd.Series({str(key): np.mean(values) for key, values in own.items()})
            print(
                f"  {what}: mean {shares.mean():.1%}, least {shares.min():.1%} {shares.idxmin()}",
                flush=True,
            )


def doubts(replicates=200):
    """Whole analyses: of covariates that are noise, and of a model that is right."""
    settings = [("continuous", 2), ("continuous", 10), ("binary", 4)]
    for signal in (0, 1):
        for kind, k in settings:
            rows = []
            for seed in range(replicates):
                fit = develop(
                    kind, trials(kind, k, 400, np.random.default_rng(seed), signal, signal)
                )
                row = {code: any(n.code == code for n in fit.coded_notes) for code in DOUBTS}
                row["any"] = any(row.values())
                scores = fit.performance.query("validation == 'external'")
                slopes = scores[scores.metric == "benefit_slope"]
                for name, own in (
                    ("a study", slopes[slopes.study.notna()]),
                    ("total", slopes[slopes.study.isna()]),
                    ("pooled", fit.pooled_performance.query("metric == 'benefit_slope'")),
                ):
                    row[f"0 in {name}"] = ((own.ci_low <= 0) & (own.ci_high >= 0)).mean()
                auc = scores.value[(scores.metric == "auc") & scores.study.isna()]
                rows.append(
                    row
                    | ({"auc": auc.iloc[0], "auc < 0.55": auc.iloc[0] < 0.55} if len(auc) else {})
                )
            means = pd.DataFrame(rows).astype(float).mean().round(3).to_dict()
            print("right" if signal else "noise", kind, k, means, flush=True)


if __name__ == "__main__":
    {"coverage": coverage, "doubts": doubts}[sys.argv[1]](*map(int, sys.argv[2:]))
