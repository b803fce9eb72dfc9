// Reads the form and shows the predictions. Labels reach the page as text only.

const model = JSON.parse(document.getElementById("model").textContent);
const patient = document.getElementById("patient");
const results = document.getElementById("results");
const message = document.getElementById("message");
const { covariates } = model.encoding;
const isRisk = model.outcome_type === "binary";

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
  const { min = -Infinity, max = Infinity } = new Map(Object.entries(model.ranges)).get(name) ?? {};
  if (entry.value < min) return { error: `It cannot be under ${min}.` };
  if (entry.value > max) return { error: `It cannot be over ${max}.` };
  return { ...entry, number: entry.value };
}

function read({ name, levels, bands }, j) {
  const field = document.getElementById(`x${j}`);
  if (levels && !bands) return { value: field.value === "" ? NaN : Number(field.value) };
  const hint = document.getElementById(`hint${j}`);
  const entry = possible(parse(field.value), name);
  const banded = bands && Number.isFinite(entry.value);
  if (banded) entry.value = bands.filter((edge) => entry.value >= edge - Math.abs(edge) * 1e-12).length;
  hint.textContent = entry.error ?? (banded ? `Band: ${levels[entry.value]}` : hint.dataset.hint);
  field.setAttribute("aria-invalid", String(Boolean(entry.error)));
  return entry;
}

// A rare event needs more places, or its limits would read as zero.
function riskPlaces(predictions) {
  const least = Math.min(...predictions.map((p) => Math.min(p.outcome, 1 - p.outcome)));
  return least < 0.005 ? 3 : least < 0.05 ? 2 : 1;
}

function written(value, name, places) {
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places };
  const size = Math.abs(isRisk ? 100 * value : value).toLocaleString("en", digits);
  const isEffect = name.startsWith("effect");
  const sign = !/[1-9]/.test(size) ? "" : value < 0 ? "−" : isEffect ? "+" : "";
  return sign + size + (isRisk && !isEffect ? "%" : "");
}

function show(predictions) {
  const low = isRisk ? 0 : Math.min(...predictions.map((p) => p.outcome_low));
  const high = Math.max(...predictions.map((p) => p.outcome_high));
  const places = isRisk ? riskPlaces(predictions) : Number(results.dataset.places);
  const along = (value) => `${(100 * (value - low)) / (high - low || 1)}%`;
  results.querySelectorAll(".treatment").forEach((card, t) => {
    const found = predictions[t];
    for (const slot of card.querySelectorAll("data")) {
      slot.value = found[slot.dataset.name];
      slot.textContent = written(found[slot.dataset.name], slot.dataset.name, places);
    }
    card.style.setProperty("--low", along(found.outcome_low));
    card.style.setProperty("--high", along(found.outcome_high));
    card.style.setProperty("--at", along(found.outcome));
    const warning = card.querySelector(".warning");
    warning.hidden = !found.beyond.length;
    warning.querySelector("span").textContent = found.beyond.join(", ");
  });
}

function update() {
  const entries = covariates.map(read);
  const names = (test) => covariates.filter((_, j) => test(entries[j])).map(({ name }) => name);
  const [wrong, blank] = [names((e) => e.error), names((e) => Number.isNaN(e.value))];
  results.hidden = wrong.length > 0;
  if (wrong.length) {
    message.textContent = `No prediction until you correct: ${wrong.join(", ")}.`;
    return;
  }
  const predictions = predict(model, entries.map(({ value }) => value), entries.map(({ number }) => number));
  show(predictions);
  let text = "Every value is entered.";
  if (blank.length === covariates.length) text = "Nothing is entered yet, so this is for an average patient.";
  else if (blank.length) text = `Left blank, and estimated from the rest: ${blank.join(", ")}. The intervals allow for that.`;
  if (predictions.some((found) => found.beyond.length)) text += " Some values are beyond those studied.";
  if (message.textContent !== text) message.textContent = text;
}

patient.addEventListener("input", update);
patient.addEventListener("reset", () => setTimeout(update));
patient.addEventListener("submit", (event) => {
  event.preventDefault();
  update();
  document.getElementById("prediction").focus();
});
// Going back to the page can restore the form's values without an input event.
window.addEventListener("pageshow", update);
update();
