"""How often the checks of times stop honest studies, and how often they catch a slip.

Each draw has two to four synthetic trials of 60 to 1,000 patients. They share a Weibull shape, and
differ in risk, in length, in dropout and in how long they enrolled. One trial then gets the slip.
"""

import sys

import numpy as np

from trialbridge.data.check.times import Leavers, check_times
from trialbridge.data.description.follow_up import ArmFollowUp
from trialbridge.data.findings import Findings
from trialbridge.data.options import Options

SLIPS = {
    "none": (1, False),
    "days among months": (30.4375, False),
    "months among days": (1 / 30.4375, False),
    "months among years": (12, False),
    "years among months": (1 / 12, False),
    "weeks among months": (4.348, False),
    "status inverted": (1, True),
}


def trial(rng, shape, hazard, spread):
    """Times and statuses. Between trials, risk and length each vary up to `spread`-fold."""
    n = int(np.exp(rng.uniform(np.log(60), np.log(1000))))
    risk, length = np.exp(rng.uniform(-0.5, 0.5, 2) * np.log(spread))
    rate = hazard * risk * np.exp(rng.normal(0, 0.5, n) - 0.4 * (np.arange(n) % 2))
    event = (rng.exponential(size=n) / rate) ** (1 / shape)
    end = length * (1 - rng.choice([0, 0.3, 0.6, 0.9]) * rng.random(n))
    censoring = np.minimum(end, rng.exponential(size=n) / rng.choice([0.01, 0.1, 0.3, 0.6]))
    return np.minimum(event, censoring), 1.0 * (event <= censoring)


def stops(studies, horizon):
    """From rows, and across sites: where each checks its own, and then all are counted."""
    options = Options(control="a", covariates=["x"], time="time", event="1", horizon=horizon)
    outcome = options.outcome_type
    rows = [Leavers.of_rows(str(k), (), *study) for k, study in enumerate(studies)]
    counts = [
        Leavers.of_counts(
            str(k), (), ArmFollowUp.of(outcome.follow_up(s * (t <= horizon), t)), outcome.grid
        )
        for k, (t, s) in enumerate(studies)
    ]

    def refused(leavers):
        findings = Findings()
        check_times(leavers, options, findings)
        return bool(findings.problems)

    return refused(rows), refused(counts) or any(refused([one]) for one in rows)


def main(draws):
    print("spread  slip                  rows   sites")
    for spread in (3, 10):
        for name, (factor, inverted) in SLIPS.items():
            rng, stopped = np.random.default_rng(spread), []
            for _ in range(5 * draws if name == "none" else draws):
                shape, hazard = rng.uniform(0.6, 2), np.exp(rng.uniform(np.log(0.15), np.log(3)))
                studies = [trial(rng, shape, hazard, spread) for _ in range(rng.integers(2, 5))]
                horizon = rng.uniform(0.5, 0.95) * max(np.quantile(t, 0.95) for t, _ in studies)
                time, status = studies[0]
                studies[0] = time * factor, 1 - status if inverted else status
                stopped.append(stops(studies, horizon))
            rows, sites = np.mean(stopped, axis=0)
            print(f"{spread:<8}{name:<20}{rows:>6.2%} {sites:>7.2%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
