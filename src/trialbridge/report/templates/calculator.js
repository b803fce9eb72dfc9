// Reads the form and shows the predictions. Labels reach the page as text only.

const model = JSON.parse(document.getElementById("model").textContent);
const patient = document.getElementById("patient");
const results = document.getElementById("results");
const message = document.getElementById("message");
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
  const hint = document.getElementById(`hint${j}`);
  const entry = possible(parse(field.value), name);
  const banded = bands && Number.isFinite(entry.value);
  if (banded) entry.value = bands.filter((edge) => entry.value >= edge - Math.abs(edge) * 1e-12).length;
  hint.textContent = entry.error ?? (banded ? `Band: ${levels[entry.value]}` : hint.dataset.hint);
  field.setAttribute("aria-invalid", String(Boolean(entry.error)));
  return entry;
}

function written(value, name, places) {
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places };
  const size = Math.abs(outcomeType.factor * value).toLocaleString("en", digits);
  const isEffect = name.startsWith("effect");
  const sign = !/[1-9]/.test(size) ? "" : value < 0 ? "−" : isEffect ? "+" : "";
  return sign + size + (isEffect ? "" : outcomeType.unit);
}

function show(predictions) {
  const low = outcomeType.lowest(predictions);
  const high = Math.max(...predictions.map((p) => p.outcome_high));
  const places = outcomeType.places(predictions, Number(results.dataset.places));
  const along = (value) => `${(100 * (value - low)) / (high - low || 1)}%`;
  results.querySelectorAll(".treatment").forEach((card, t) => {
    const predicted = predictions[t];
    for (const slot of card.querySelectorAll("data:not(.chance)")) {
      slot.value = predicted[slot.dataset.name];
      slot.textContent = written(predicted[slot.dataset.name], slot.dataset.name, places);
    }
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
    warning.querySelector("span").textContent = predicted.beyond.join(", ");
    card.querySelector(".late")?.toggleAttribute("hidden", !predicted.late);
  });
}

function update() {
  const entries = covariates.map(read);
  const names = (test) => covariates.filter((_, j) => test(entries[j])).map(({ name }) => name);
  const [wrong, blank] = [names((e) => e.error), names((e) => Number.isNaN(e.value))];
  const time = model.timing && readTime();
  if (time?.error) wrong.push("the time");
  results.hidden = wrong.length > 0;
  if (wrong.length) {
    message.textContent = `No prediction until you correct: ${wrong.join(", ")}.`;
    return;
  }
  const by = (intervals) => predict(model, entries.map(({ value }) => value), entries.map(({ number }) => number), intervals);
  const predictions = by(time?.intervals);
  show(predictions);
  if (time) drawCurves(by, time.intervals);
  let text = "Every value is entered.";
  if (blank.length === covariates.length) text = "Nothing is entered yet, so this is for an average patient.";
  else if (blank.length) text = `Left blank, and estimated from the rest: ${blank.join(", ")}. The intervals allow for that.`;
  if (predictions.some((predicted) => predicted.beyond.length)) text += " Some values are beyond those studied.";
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
