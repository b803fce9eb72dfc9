// The arithmetic of prediction/predict.py, for one patient. A test holds the two together.
// `x` has a number or a level's position for each covariate, and NaN where it is missing.
// `numbers` has the numbers as they were typed, before any was put in a band.

const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);

function termsOf({ levels, knots }, value) {
  if (levels) return levels.slice(1).map((_, k) => (Number.isNaN(value) ? NaN : +(value === k + 1)));
  if (!knots) return [value];
  const cube = (knot) => Math.max(value - knot, 0) ** 3;
  const [penultimate, last] = knots.slice(-2);
  const curves = knots.slice(0, -2).map((knot) => {
    const share = (last - knot) / (last - penultimate);
    return (cube(knot) - cube(penultimate) * share + cube(last) * (share - 1)) / (last - knots[0]) ** 2;
  });
  return [value, ...curves];
}

// For a positive definite matrix, which needs no pivoting.
function solve(matrix, right) {
  const rows = matrix.map((row, i) => [...row, right[i]]);
  rows.forEach((pivot, i) => {
    for (const row of rows) {
      if (row === pivot) continue;
      const factor = row[i] / pivot[i];
      for (let j = i; j < row.length; j++) row[j] -= factor * pivot[j];
    }
  });
  return rows.map((row, i) => row[rows.length] / row[i]);
}

// The covariates whose values lie beyond what a treatment's patients vouch for.
function beyond(model, t, x, numbers) {
  const supports = new Map(Object.entries(model.support[t]));
  const outside = ({ name, levels }, j) => {
    const support = supports.get(name);
    if (!support || Number.isNaN(x[j])) return false;
    if (levels && support.levels && !support.levels.includes(levels[x[j]])) return true;
    return numbers[j] < (support.low ?? -Infinity) || numbers[j] > (support.high ?? Infinity);
  };
  return model.encoding.covariates.filter(outside).map(({ name }) => name);
}

const expit = (eta) => 1 / (1 + Math.exp(-Math.max(eta, -700)));
const clip = (value, low, high) => Math.min(Math.max(value, low), high);

// As prediction/risk_difference.py, whose constants come in `model.quantiles`.
function riskDifferenceLimits(model, [m0, m1], variances, covariance) {
  const { steps, points, rank, most_bend, most_turn } = model.quantiles;
  const a = Math.sqrt(Math.max(variances[0], 1e-30));
  const b = covariance / a;
  const c = Math.sqrt(Math.max(variances[1] - b * b, 1e-30));
  const risks = (u, v) => [expit(m0 + a * u), expit(m1 + b * u + c * v)];
  const difference = (u, v) => risks(u, v).reduce((control, treated) => treated - control);
  const steepest = (u, v) => {
    const [control, treated] = risks(u, v).map((p) => p * (1 - p));
    const [along, across] = [b * treated - a * control, c * treated];
    const slope = Math.sqrt(along * along + across * across) + 1e-300;
    return [along / slope, across / slope, slope];
  };
  const limits = [-model.critical_value, model.critical_value].map((radius) => {
    let [u, v, slope] = steepest(0, 0);
    let turn = 0;
    for (let step = 0; step < steps; step++) {
      const next = steepest(radius * u, radius * v);
      turn += Math.hypot(next[0] - u, next[1] - v);
      [u, v, slope] = next;
    }
    const [left, right] = [-1, 1].map((s) => difference(radius * u - s * v, radius * v + s * u));
    const limit = (left + right) / 2;
    const bend = Math.abs(limit - difference(radius * u, radius * v));
    return bend < most_bend * slope && turn < most_turn ? limit : NaN;
  });
  if (!limits.some(Number.isNaN)) return limits;
  const values = Float64Array.from({ length: points }, (_, i) => {
    const [radius, angle] = [Math.sqrt(-2 * Math.log((i + 0.5) / points)), Math.PI * (3 - Math.sqrt(5)) * i];
    return difference(radius * Math.cos(angle), radius * Math.sin(angle));
  }).sort();
  return [values[rank], values[points - 1 - rank]];
}

function predict(model, x, numbers) {
  const terms = model.encoding.covariates.flatMap((covariate, j) => termsOf(covariate, x[j]));
  const missing = [...terms.keys()].filter((i) => Number.isNaN(terms[i]));
  const centred = terms.map((term, i) => (Number.isNaN(term) ? 0 : term - model.centre[i]));
  const block = missing.map((i) => missing.map((j) => model.precision[i][j]));
  solve(block, missing.map((i) => dot(model.precision[i], centred))).forEach((pull, k) => {
    centred[missing[k]] = -pull;
  });
  const z = [1, ...centred];

  // A treatment's coefficients are the control's row of estimates plus its own.
  const arms = [...model.treatments.keys()];
  const under = (t, row) => arms.flatMap((s) => row.map((value) => (s === 0 || s === t ? value : 0)));
  const design = arms.map((t) => under(t, z));
  const slopes = arms.map((t) =>
    missing.map((i) => model.estimates[0][i + 1] + (t ? model.estimates[t][i + 1] : 0)),
  );
  // E[zzᵀ] as pairs of vectors: z with itself, and each missing term with its row of Q⁻¹.
  const placed = (values) => z.map((_, i) => values[missing.indexOf(i - 1)] ?? 0);
  const units = missing.map((i) => missing.map((j) => +(i === j)));
  const pairs = [[z, z], ...units.map((unit) => [placed(unit), placed(solve(block, unit))])];
  const form = (matrix, t, s) =>
    pairs.reduce((sum, [left, right]) => {
      const column = under(s, right);
      return sum + dot(under(t, left), matrix.map((row) => dot(row, column)));
    }, 0);
  const covariance = (t, s) => form(model.covariance, t, s) + dot(slopes[t], solve(block, slopes[s]));

  const binary = model.outcome_type === "binary";
  const { min = -Infinity, max = Infinity } = new Map(Object.entries(model.ranges)).get(model.outcome) ?? {};
  const mean = (eta) => (binary ? expit(eta) : clip(eta, min, max));
  const halfWidth = (variance) => model.critical_value * Math.sqrt(Math.max(variance, 0));
  const etas = design.map((row) => dot(row, model.estimates.flat()));
  const own = arms.map((t) => covariance(t, t));
  const effectLimits = (t) => {
    if (binary) return riskDifferenceLimits(model, [etas[0], etas[t]], [own[0], own[t]], covariance(t, 0));
    const margin = halfWidth(own[t] + own[0] - 2 * covariance(t, 0));
    return [-margin, margin].map((side) => clip(etas[t] - etas[0] + side, min - max, max - min));
  };
  return arms.map((t) => {
    const residual = model.residual_variance * (model.residual_ratios?.[t] ?? 1);
    const reach = halfWidth(own[t] + form(model.setting_covariance, t, t) + residual);
    const effect = mean(etas[t]) - mean(etas[0]);
    const [low, high] = t ? effectLimits(t) : [0, 0];
    return {
      outcome: mean(etas[t]),
      outcome_low: mean(etas[t] - reach),
      outcome_high: mean(etas[t] + reach),
      effect,
      effect_low: Math.min(low, effect),
      effect_high: Math.max(high, effect),
      beyond: beyond(model, t, x, numbers),
    };
  });
}
