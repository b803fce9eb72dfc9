// As in prediction/equation/best.py, whose constants come in `model.ranking`.

const density = (z) => Math.exp((-z * z) / 2) / Math.sqrt(2 * Math.PI);

// By its Taylor series, which is exact to rounding as far out as `certain`.
function normal(z) {
  let [sum, term] = [0, z];
  for (let k = 3; sum + term !== sum; k += 2) [sum, term] = [sum + term, (term * z * z) / k];
  return 0.5 + sum * density(z);
}

function allPositive({ certain, nodes, weights }, leads, correlation) {
  const within = (value, most) => Math.min(Math.max(value, -most), most);
  if (leads.length === 1) return normal(within(leads[0], certain));
  const order = [...leads.keys()].sort((i, j) => leads[i] - leads[j]);
  let [means, covariance, chance] = [order.map((i) => leads[i]), order.map((i) => order.map((j) => correlation[i][j])), 1];
  const sd = (i) => Math.sqrt(Math.max(covariance[i][i], 1e-12));
  while (means.length > 2) {
    const [z, slopes] = [within(means[0] / sd(0), certain), covariance[0].slice(1).map((value) => value / sd(0))];
    const shift = density(z) / normal(z);
    chance *= normal(z);
    means = slopes.map((slope, i) => means[i + 1] + slope * shift);
    covariance = slopes.map((one, i) => slopes.map((other, j) => covariance[i + 1][j + 1] - one * other * shift * (shift + z)));
  }
  const [h, k] = means.map((mean, i) => within(mean / sd(i), certain));
  const widest = Math.asin(within(covariance[0][1] / sd(0) / sd(1), 1));
  const sines = nodes.map((node) => Math.sin(((node + 1) / 2) * widest));
  const heights = sines.map((sine) => Math.exp((h * k * sine - (h * h + k * k) / 2) / (1 - sine * sine)));
  return chance * Math.max(normal(h) * normal(k) + (widest * dot(weights, heights)) / (4 * Math.PI), 0);
}

function chancesOfHighest({ ranking }, means, covariance) {
  const chances = means.map((mean, t) => {
    const rest = [...means.keys()].filter((s) => s !== t);
    const ofLeads = (r, s) => covariance[r][s] + covariance[t][t] - covariance[t][r] - covariance[t][s];
    const sd = (s) => Math.sqrt(Math.max(ofLeads(s, s), 1e-300));
    const leads = rest.map((s) => (mean - means[s]) / sd(s));
    if (!(Math.min(...leads) > -(means.length > 3 ? ranking.hopeless : ranking.certain))) return 0;
    return allPositive(ranking, leads, rest.map((r) => rest.map((s) => ofLeads(r, s) / sd(r) / sd(s))));
  });
  const all = chances.reduce((sum, chance) => sum + chance);
  return chances.map((chance) => chance / all);
}
