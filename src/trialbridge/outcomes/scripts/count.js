{% include "risk.js" %}

// A rate, per unit of exposure.
const rate = (eta) => Math.exp(Math.min(eta, 100));
const outcomeType = {
  ...riskType(rate, rate),
  factor: 1,
  unit: "",
  places: (predictions) => Math.min(Math.max(1 - Math.floor(Math.log10(Math.min(...predictions.map((p) => p.outcome)) / 5)), 0), 20),
};
