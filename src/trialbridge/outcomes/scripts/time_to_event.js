{% include "risk.js" %}

// Here eta is the log of the cumulative hazard by the time that was asked for.
const hazard = (eta) => Math.exp(Math.min(eta, 100));
const outcomeType = riskType((eta) => -Math.expm1(-hazard(eta)), (eta) => Math.exp(eta - hazard(eta)));
