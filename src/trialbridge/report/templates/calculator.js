// Reads the form and shows the predictions. Labels reach the page as text only.

const model = JSON.parse(document.getElementById("model").textContent);
const patient = document.getElementById("patient");
const results = document.getElementById("results");
const message = document.getElementById("message");
const [against, direction] = ["reference", "direction"].map((id) => document.getElementById(id));
const { covariates } = model.encoding;

// A comma may be the decimal mark, except in 1,234, which could be either.
function parse(text) {
  const plain = text.normalize("NFKC").trim().replace("−", "-");
  if (!plain) return { value: NaN };
  if (/^[+-]?[1-9]\d{0,2},\d{3}$/.test(plain)) {
    return { error: `Write ${plain.replace(",", "")} or ${plain.replace(",", ".")}.` };
  }
  const value = Number(plain.replace(",", "."));
  const wellFormed = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(plain);
  return wellFormed && Math.abs(value) < 1e30 ? { value } : { error: "Enter a number, or leave it blank." };
}

function possible(entry, name) {
  const { min, max } = declared(model, name);
  if (entry.value < min) return { error: `It cannot be under ${min}.` };
  if (entry.value > max) return { error: `It cannot be over ${max}.` };
  return { ...entry, number: entry.value };
}

function read({ name, levels, bands }, j) {
  const field = document.getElementById(`x${j}`);
  if (levels && !bands) return { value: field.value === "" ? NaN : Number(field.value) };
  const entry = possible(parse(field.value), name);
  const banded = bands && Number.isFinite(entry.value);
  if (banded) entry.value = bands.filter((edge) => entry.value >= edge - Math.abs(edge) * 1e-12).length;
  return { ...entry, band: banded ? levels[entry.value] : undefined };
}

// Under each field: what is wrong with it, or else what the studies had.
function mark({ error, band }, j, unstudied) {
  const [field, hint] = [`x${j}`, `hint${j}`].map((id) => document.getElementById(id));
  const remarks = [unstudied && "Beyond those studied on some treatment", band && `Band: ${band}`, hint.dataset.hint];
  hint.textContent = error ?? remarks.filter(Boolean).join(". ");
  field.setAttribute("aria-invalid", String(Boolean(error)));
  field.classList.toggle("unstudied", unstudied);
}

const chanceOf = (p) => (p < 0.01 ? "<1%" : p > 0.99 ? ">99%" : `${Math.round(100 * p)}%`);

// The best has the best prediction. Another may be likelier to be best, only for being less known.
function nameBest(predictions, better) {
  document.getElementById("best").hidden = !better;
  const [first, second] = [...predictions.keys()].sort((t, s) => predictions[s].merit - predictions[t].merit);
  results.querySelectorAll(".treatment").forEach((card, t) => card.classList.toggle("ahead", Boolean(better) && t === first));
  if (!better) return;
  const [name, next, p] = [model.treatments[first], model.treatments[second], predictions[first].p_best];
  const verdict = p >= 0.95 ? `${name} is very likely best` : p >= 0.75 ? `${name} is probably best` : `${name} is ahead, but no treatment is clearly best`;
  let sureness = `The chance that it is best on this outcome is ${chanceOf(p)}.`;
  if (predictions.length > 2) sureness += ` Next is ${next}, with ${chanceOf(predictions[second].p_best)}.`;
  if (predictions.some(({ beyond, late }) => beyond.length || late)) sureness += " This goes beyond what was studied, so it is less sure than that.";
  document.getElementById("verdict").textContent = `For this patient, ${verdict}`;
  document.getElementById("sureness").textContent = sureness;
}

function written(value, name, places) {
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places };
  const size = Math.abs(outcomeType.factor * value).toLocaleString("en", digits);
  const isEffect = name.startsWith("effect");
  const sign = !/[1-9]/.test(size) ? "" : value < 0 ? "−" : isEffect ? "+" : "";
  return sign + size + (isEffect ? "" : outcomeType.unit);
}

function show(predictions, reference) {
  const low = outcomeType.lowest(predictions);
  const high = Math.max(...predictions.map((p) => p.outcome_high));
  const places = outcomeType.places(predictions, Number(results.dataset.places));
  const along = (value) => `${(100 * (value - low)) / (high - low || 1)}%`;
  results.querySelectorAll(".treatment").forEach((card, t) => {
    const predicted = predictions[t];
    for (const slot of card.querySelectorAll("data:not(.chance)")) {
      const { name } = slot.dataset;
      slot.value = predicted[name];
      slot.textContent = name === "p_best" ? chanceOf(predicted[name]) : written(predicted[name], name, places);
    }
    card.querySelector(".compared").hidden = t === reference;
    card.querySelector(".reference").textContent = model.treatments[reference];
    card.querySelector(".ranked").hidden = predicted.p_best === undefined;
    card.querySelectorAll(".chance").forEach((slot, k) => {
      const percent = 100 * predicted.chances[k];
      slot.value = predicted.chances[k];
      slot.textContent = percent < 0.05 ? "<0.1%" : percent >= 99.95 ? ">99.9%" : `${percent.toFixed(1)}%`;
      slot.closest("tr").style.setProperty("--chance", `${percent}%`);
    });
    card.style.setProperty("--low", along(predicted.outcome_low));
    card.style.setProperty("--high", along(predicted.outcome_high));
    card.style.setProperty("--at", along(predicted.outcome));
    const warning = card.querySelector(".warning");
    warning.hidden = !predicted.beyond.length;
    warning.querySelector("span").textContent = predicted.beyond.map((j) => model.labels[j]).join(", ");
    card.querySelector(".late")?.toggleAttribute("hidden", !predicted.late);
  });
}

function update() {
  const entries = covariates.map(read);
  const names = (test) => model.labels.filter((_, j) => test(entries[j]));
  const [wrong, blank] = [names((e) => e.error), names((e) => Number.isNaN(e.value))];
  const time = model.timing && readTime();
  if (time?.error) wrong.push("the time");
  results.hidden = wrong.length > 0;
  message.classList.toggle("refused", results.hidden);
  if (wrong.length) {
    entries.forEach((entry, j) => mark(entry, j, false));
    message.textContent = `No prediction until you correct: ${wrong.join(", ")}.`;
    return;
  }
  const given = [model, entries.map(({ value }) => value), entries.map(({ number }) => number)];
  const [reference, better] = [Number(against.value), model.better ?? (direction.value || undefined)];
  const predictions = predict(...given, time?.intervals, reference, better);
  entries.forEach((entry, j) => mark(entry, j, predictions.some(({ beyond }) => beyond.includes(j))));
  show(predictions, reference);
  nameBest(predictions, better);
  if (time) drawCurves((intervals) => predict(...given, intervals), time.intervals);
  let text = "Every value is entered.";
  if (blank.length === covariates.length) text = "Nothing is entered yet, so this is for a patient with the mean of every characteristic.";
  else if (blank.length) text = `Left blank, and estimated from the rest: ${blank.join(", ")}. The intervals allow for that.`;
  if (predictions.some((predicted) => predicted.beyond.length)) text += " Some values are beyond those studied.";
  if (message.textContent !== text) message.textContent = text;
}

document.addEventListener("input", update);
patient.addEventListener("reset", () => setTimeout(update));
patient.addEventListener("submit", (event) => {
  event.preventDefault();
  update();
  (patient.querySelector('[aria-invalid="true"]') ?? document.getElementById("prediction")).focus();
});
// Going back to the page can restore the form's values without an input event.
window.addEventListener("pageshow", update);
update();
