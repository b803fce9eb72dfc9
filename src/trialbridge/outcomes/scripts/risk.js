// For the calculator: a risk, shown as a percentage, whatever its link.

const expit = (eta) => 1 / (1 + Math.exp(-Math.max(eta, -700)));

// As in risk_limits.py, whose constants come in `model.constants`.
function riskDifferenceLimits(risk, riskSlope, model, [m0, m1], variances, covariance) {
  const { steps, points, rank, outermost, ring, edge, most_bend, most_turn } = model.constants;
  const a = Math.sqrt(Math.max(variances[0], 1e-30));
  const b = covariance / a;
  const c = Math.sqrt(Math.max(variances[1] - b * b, 1e-30));
  const etas = (u, v) => [m0 + a * u, m1 + b * u + c * v];
  const difference = (u, v) => etas(u, v).map(risk).reduce((control, treated) => treated - control);
  const steepest = (u, v) => {
    const [control, treated] = etas(u, v).map(riskSlope);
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
  });
  for (let start = 0, end = outermost; ; [start, end] = [end, Math.min(end + ring, points)]) {
    const sorted = values.slice(0, end).sort();
    const [low, high] = [sorted[rank], sorted[end - 1 - rank]];
    const inner = values.slice(Math.max(start, end - edge), end);
    if (end === points || inner.every((value) => low < value && value < high)) return [low, high];
  }
}

const riskType = (risk, riskSlope) => ({
  mean: (model, eta) => risk(eta),
  effectLimits: (...given) => riskDifferenceLimits(risk, riskSlope, ...given),
  factor: 100,
  unit: "%",
  lowest: () => 0,
  // A rare event needs more places, or its limits would read as zero.
  places(predictions) {
    const least = Math.min(...predictions.map((p) => Math.min(p.outcome, 1 - p.outcome)));
    return least < 0.005 ? 3 : least < 0.05 ? 2 : 1;
  },
});
