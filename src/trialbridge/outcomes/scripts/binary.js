{% include "risk.js" %}

const expit = (eta) => 1 / (1 + Math.exp(-Math.max(eta, -700)));
const outcomeType = riskType(expit, (eta) => expit(eta) * (1 - expit(eta)));
