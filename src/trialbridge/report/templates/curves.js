// For a time to an event: the time that is asked for, and the patient's curves.

function readTime() {
  const { horizon, basis } = model.timing;
  const [field, hint] = [document.getElementById("time"), document.getElementById("time-hint")];
  let { value, error } = parse(field.value);
  if (Number.isNaN(value)) value = horizon;
  const intervals = (value / horizon) * basis.length;
  if (intervals <= 0 || intervals > basis.length + 5e-10) error = `It must be above 0, and at most ${plainTime(horizon)}.`;
  hint.textContent = error ?? hint.dataset.hint;
  field.setAttribute("aria-invalid", String(Boolean(error)));
  document.getElementById("by").textContent = plainTime(error ? horizon : value);
  return { intervals, error };
}

const plainTime = (value) => String(Number(value.toPrecision(10)));

// A round step that cuts `span` into at most `most` parts.
function roundStep(span, most) {
  const power = 10 ** Math.floor(Math.log10(span / most));
  return power * [1, 2, 5, 10].find((multiple) => span / (power * multiple) <= most + 1e-9);
}

// `by` gives the predictions by a number of intervals; `marked` is the one that the cards show.
function drawCurves(by, marked) {
  const { horizon, basis, reach } = model.timing;
  const svg = document.getElementById("curves");
  const [left, right, top, bottom] = [44, 348, 8, 188];
  const add = (tag, attributes, text = "") => {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
  };
  const times = basis.map((_, k) => k + 1);
  const predictions = times.map((time) => by(time));
  const highest = Math.max(...predictions.flat().map((p) => p.outcome_high), 1e-4);
  const riskStep = roundStep(highest, 5);
  const span = Math.min(Math.ceil(highest / riskStep) * riskStep, 1);
  const x = (intervals) => left + ((right - left) * intervals) / basis.length;
  const y = (risk) => top + ((bottom - top) * risk) / span;

  svg.replaceChildren();
  for (let risk = 0; risk < span + riskStep / 2; risk += riskStep) {
    add("path", { class: "rule", d: `M${left} ${y(risk)}H${right}` });
    add("text", { x: left - 5, y: y(risk) + 4, "text-anchor": "end" }, `${plainTime(100 - 100 * risk)}%`);
  }
  for (let k = 0, step = roundStep(horizon, 6); k * step <= horizon * (1 + 1e-9); k++) {
    add("text", { x: x((k * step * basis.length) / horizon), y: bottom + 16, "text-anchor": "middle" }, plainTime(k * step));
  }
  add("path", { class: "marked", d: `M${x(marked)} ${top}V${bottom}` });
  const points = (t, name) => [[x(0), y(0)], ...times.map((time, k) => [x(time), y(predictions[k][t][name])])];
  for (const t of model.treatments.keys()) {
    const band = [...points(t, "outcome_low"), ...points(t, "outcome_high").reverse()];
    add("polygon", { class: `band series${t % 7}`, points: band.join(" ") });
  }
  for (const t of model.treatments.keys()) {
    const curve = points(t, "outcome");
    add("polyline", { class: `curve series${t % 7}`, points: curve.slice(0, reach[t] + 1).join(" ") });
    add("polyline", { class: `curve unfollowed series${t % 7}`, points: curve.slice(reach[t]).join(" ") });
  }
}
