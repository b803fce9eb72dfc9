{% include "risk.js" %}

// As in cumulative_logit.py and ordinal.py: the mean level, from 1, under treatment t.
const total = (values) => values.reduce((sum, value) => sum + value, 0);

// Cut points by the log widths of the levels: their slopes, which also add up to them.
function cutSlopes({ levels, estimates, constants }, t) {
  const kappa = levels.slice(2).map((_, j, { length }) => estimates[0].at(j - length) + (t ? estimates[t].at(j - length) : 0));
  const widths = kappa.map((value) => Math.exp(Math.min(Math.max(value, constants.narrowest), constants.widest)));
  return levels.slice(1).map((_, k) => widths.map((width, j) => ((j < widths.length >> 1) - (j < k)) * width));
}

const above = (slopes, eta) => slopes.map((row) => expit(eta + total(row)));
const densities = (slopes, eta) => above(slopes, eta).map((p) => p * (1 - p));

const outcomeType = {
  mean: (model, eta, t) => 1 + total(above(cutSlopes(model, t), eta)),
  effectLimits(model, etas, variances, covariance, pair) {
    const slopes = pair.map((t) => cutSlopes(model, t));
    const [mean, slope] = [above, densities].map((part) => (eta, arm) => total(part(slopes[arm], eta)));
    return riskDifferenceLimits(mean, slope, model, etas, variances, covariance);
  },
  shapeSlopes(model, eta, t) {
    const slopes = cutSlopes(model, t);
    const weights = densities(slopes, eta);
    return slopes[0].map((_, j) => total(slopes.map((row, k) => row[j] * weights[k])) / (total(weights) + 1e-300));
  },
  ranked(model, eta, t) {
    const slopes = cutSlopes(model, t);
    const [up, down] = [1, -1].map((side) => total(slopes.map((row) => expit(side * (eta + total(row))))) + 1e-300);
    return [Math.log(up) - Math.log(down), total(densities(slopes, eta)) * (1 / up + 1 / down)];
  },
  chances: (model, eta, t) => [...above(cutSlopes(model, t), eta), 0].map((p, k, all) => (all[k - 1] ?? 1) - p),
  factor: 1,
  unit: "",
  lowest: () => 1,
  places: () => 2,
};
