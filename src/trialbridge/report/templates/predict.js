// The arithmetic of prediction/equation/predict.py, for one patient. A test holds the two together.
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

// The positions of the covariates whose values lie beyond what a treatment's patients vouch for.
function beyond(model, t, x, numbers) {
  const supports = new Map(Object.entries(model.support[t]));
  const outside = ({ name, levels }, j) => {
    const support = supports.get(name);
    if (!support || Number.isNaN(x[j])) return false;
    if (levels && support.levels && !support.levels.includes(levels[x[j]])) return true;
    return numbers[j] < (support.low ?? -Infinity) || numbers[j] > (support.high ?? Infinity);
  };
  return model.encoding.covariates.flatMap((covariate, j) => (outside(covariate, j) ? [j] : []));
}

const declared = (model, name) => ({ min: -Infinity, max: Infinity, ...new Map(Object.entries(model.ranges)).get(name) });

// As in timing.py: for each treatment, log Σ eₖ exp(bₖᵀκ) by `time` intervals, and its slopes in κ.
function accumulated({ timing, estimates }, t, time) {
  if (!timing) return { gain: 0, slopes: [] };
  const kappa = timing.basis[0].map((_, j, { length }) => estimates[0].at(j - length) + (t ? estimates[t].at(j - length) : 0));
  const hazards = timing.basis.map((row, k) => Math.min(Math.max(time - k, 0), 1) * Math.exp(dot(row, kappa)));
  const total = hazards.reduce((sum, value) => sum + value);
  return { gain: Math.log(total), slopes: kappa.map((_, j) => dot(hazards, timing.basis.map((row) => row[j])) / total) };
}

// `time` is in intervals, for a model that has them. Without a `reference`, nothing is compared.
function predict(model, x, numbers, time, reference, better) {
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
  const timed = arms.map((t) => accumulated(model, t, time));
  const etas = arms.map((t) => dot(z, model.estimates[0]) + (t ? dot(z, model.estimates[t]) : 0) + timed[t].gain);
  const shifts = arms.map((t) => outcomeType.shapeSlopes?.(model, etas[t], t) ?? timed[t].slopes);
  const withShape = (t, row) => [...row, ...shifts[t].map((slope) => slope * row[0])];
  const under = (t, row) => arms.flatMap((s) => withShape(t, row).map((value) => (s === 0 || s === t ? value : 0)));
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

  const mean = (t, shift = 0) => outcomeType.mean(model, etas[t] + shift, t);
  const halfWidth = (variance) => model.critical_value * Math.sqrt(Math.max(variance, 0));
  const own = arms.map((t) => covariance(t, t));
  const outcomes = arms.map((t) => {
    const residual = model.residual_variance * (model.residual_ratios?.[t] ?? 1);
    const reach = halfWidth(own[t] + form(model.setting_covariance, t, t) + residual);
    return {
      outcome: mean(t),
      outcome_low: mean(t, -reach),
      outcome_high: mean(t, reach),
      chances: outcomeType.chances?.(model, etas[t], t),
      beyond: beyond(model, t, x, numbers),
      late: time > model.timing?.reach[t] + 5e-10,
    };
  });
  if (reference === undefined) return outcomes;

  const limits = (t, between, [low, high]) => {
    if (t === reference) return [0, 0];
    const pair = [reference, t];
    const ends = outcomeType.effectLimits(model, pair.map((s) => etas[s]), pair.map((s) => between(s, s)), between(t, reference), pair);
    return [Math.min(ends[0], low), Math.max(ends[1], high)];
  };
  const elsewhere = (t, s) => covariance(t, s) + form(model.unconfounded_covariance, t, s);
  const ranked = arms.map((t) => outcomeType.ranked?.(model, etas[t], t) ?? [etas[t], 1]);
  const merits = ranked.map(([value]) => (better === "higher" ? value : -value));
  const best = better && chancesOfHighest(model, merits, arms.map((t) => arms.map((s) => covariance(t, s) * ranked[t][1] * ranked[s][1])));
  return outcomes.map((predicted, t) => {
    const effect = mean(t) - mean(reference);
    const [effect_low, effect_high] = limits(t, covariance, [effect, effect]);
    const [effect_pi_low, effect_pi_high] = model.unconfounded_covariance ? limits(t, elsewhere, [effect_low, effect_high]) : [];
    return { ...predicted, effect, effect_low, effect_high, effect_pi_low, effect_pi_high, merit: merits[t], p_best: best?.[t] };
  });
}
