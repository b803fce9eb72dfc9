{% include "risk.js" %}

const outcomeType = riskType(expit, (eta) => expit(eta) * (1 - expit(eta)));
