// For the calculator: a mean, held within the outcome's declared range.

const clip = (value, low, high) => Math.min(Math.max(value, low), high);

const outcomeType = {
  mean(model, eta) {
    const { min, max } = declared(model, model.outcome);
    return clip(eta, min, max);
  },
  effectLimits(model, [m0, m1], [v0, v1], covariance) {
    const { min, max } = declared(model, model.outcome);
    const margin = model.critical_value * Math.sqrt(Math.max(v1 + v0 - 2 * covariance, 0));
    return [-margin, margin].map((side) => clip(m1 - m0 + side, min - max, max - min));
  },
  factor: 1,
  unit: "",
  lowest: (predictions) => Math.min(...predictions.map((p) => p.outcome_low)),
  places: (predictions, usual) => usual,
};
