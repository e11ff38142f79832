// The controls, the answer and the curves. A user's text is only ever set as textContent.
const DAY = 864e5, SLIDER_STEPS = 200, MAX_DOTS = 12, CURVE_POINTS = 280;
const PLOT = { left: 46, right: 272, top: 8, bottom: 128 };
const COLOURS = ["#1f6fb2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#b8a800", "#222"];
const inputs = model.inputs, panels = [...document.querySelectorAll(".input")];
const results = [...document.querySelectorAll(".result")], target = document.getElementById("target");
let x = [], frame = 0, axis = null;

const digits = (size) => Math.min(1 - Math.floor(Math.log10(size)), 20);
function number(value, places) {
  const unit = 10 ** Math.max(-places, 0), shown = Math.max(places, 0);
  const style = { minimumFractionDigits: shown, maximumFractionDigits: shown, signDisplay: "negative" };
  return (unit > 1 ? Math.round(value / unit) * unit : value).toLocaleString("en-US", style);
}
const percent = (p) => (p < 0.01 ? "under 1%" : p > 0.99 ? "over 99%" : `${Math.round(100 * p)}%`);
const short = (value) => String(Number(value.toPrecision(4)));
const tick = (value) =>
  Math.abs(value) >= 1e4 ? value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 4 }) : short(value);

function text(input, value, format = (own) => String(Number(own.toPrecision(12)))) {
  if (input.levels) return input.levels[value];
  if (!input.isDate) return format(value);
  return new Date(Math.round(value * DAY)).toISOString().slice(0, input.isWhole ? 10 : 16);
}

function rounded(input, value) {
  if (input.isWhole) return Math.round(value);
  if (input.isDate) return value;
  return Number(input.isLog ? value.toPrecision(3) : value.toFixed(Math.max(digits((input.high - input.low) / 100 || 1), 0)));
}

// These map an input's range to the unit interval, and back.
function place({ low, high, isLog }, value) {
  return isLog ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low || 1);
}

function valueAt({ low, high, isLog }, share) {
  return isLog ? low * (high / low) ** share : low + share * (high - low);
}

// Returns the row with one input changed. The other parts of a mixture make way in proportion.
function moved(row, j, value) {
  const next = row.map((own, k) => (k === j ? value : own));
  const [parts, total] = model.mixture ?? [[], 0], others = parts.filter((k) => k !== j);
  if (!parts.includes(j) || !(value <= total)) return next;
  const rest = others.reduce((sum, k) => sum + row[k], 0);
  const shares = others.map((k) => (rest > 0 ? row[k] / rest : 1 / others.length));
  others.forEach((k, i) => (next[k] = shares[i] * (total - value)));
  return next;
}

const isUsable = (input, value) => value >= input.least && value <= input.most;
const isInside = (input, value) => value >= input.low && value <= input.high;

function showInput(j, typing) {
  const input = inputs[j], panel = panels[j], value = x[j];
  const field = panel.querySelector(".field"), slider = panel.querySelector(".slider");
  if (input.levels) return void (field.selectedIndex = value);
  if (!Number.isNaN(value)) {
    if (field !== typing) field.value = text(input, value, model.mixture?.[0].includes(j) ? short : undefined);
    if (slider !== typing) slider.value = slider.max * place(input, clip(value, input.low, input.high));
    slider.setAttribute("aria-valuetext", text(input, value));
  }
  const range = (low, high) => `${text(input, low, short)} to ${text(input, high, short)}`;
  const data = `the data, which run from ${range(input.low, input.high)}`;
  const note = isUsable(input, value) ? `Outside ${data}.` : `Give a value from ${range(input.least, input.most)}.`;
  panel.querySelector(".note").textContent = isInside(input, value) ? "" : note;
  panel.classList.toggle("outside", !isInside(input, value));
  field.setAttribute("aria-invalid", !isUsable(input, value));
}

function showAnswer(y) {
  results.forEach((result, k) => {
    const value = result.querySelector(".value"), interval = result.querySelector("b");
    if (model.classes) {
      value.textContent = y ? percent(y[k]) : "\u2013";
      result.classList.toggle("likeliest", Boolean(y) && y[k] === Math.max(...y));
      return void result.style.setProperty("--series", COLOURS[k % COLOURS.length]);
    }
    const [mean, std, lower, upper] = y ? y.slice(4 * k) : [], places = digits(std / 3 || 1);
    const end = (own) => number(own, model.link.is_whole[4 * k + 2] ? Math.min(places, 0) : places);
    value.textContent = y ? number(mean, places) : "\u2013";
    interval.textContent = y ? `${end(lower)} to ${end(upper)}` : "";
  });
  const names = (test) => inputs.filter((input, j) => !test(input, x[j])).map((input) => input.name).join(", ");
  const notice = document.getElementById("notice");
  notice.hidden = !names(isInside);
  notice.textContent = y ? `Outside the data: ${names(isInside)}. Trust this less.` : `No prediction. Check ${names(isUsable)}.`;
}

function shape(parent, tag, attributes, content = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = content;
  parent.append(element);
}

function sweep(j, predict) {
  const input = inputs[j];
  let values;
  if (input.levels) {
    values = [...input.levels.keys()].slice(0, MAX_DOTS);
    if (!values.includes(x[j])) values[MAX_DOTS - 1] = x[j];
  } else {
    const count = clip(Math.round(CURVE_POINTS / inputs.length), 17, 121);
    const span = { ...input, low: Math.min(input.low, x[j]), high: Math.max(input.high, x[j]) };
    values = Array.from({ length: count }, (_, k) => valueAt(span, k / (count - 1)));
    values = [...new Set([x[j], ...(input.isWhole ? values.map(Math.round) : values)])].sort((a, b) => a - b);
  }
  // Each point has the lower end, the mean and the upper end, or each class's probability.
  const first = 4 * (target?.selectedIndex ?? 0);
  const shown = (y) => (model.classes ? y : [y[first + 2], y[first], y[first + 3]]);
  return { values, points: values.map((value) => shown(predict(moved(x, j, value)))) };
}

// All curves share one axis. It changes only when they leave it, or fill little of it.
function fitAxis(curves) {
  if (model.classes) return { low: 0, high: 1, step: 0.25 };
  const all = curves.flatMap(({ points }) => points.flat());
  const low = Math.min(...all), high = Math.max(...all);
  if (axis && low >= axis.low && high <= axis.high && high - low > 0.4 * (axis.high - axis.low)) return axis;
  const rough = (high - low || 1) / 5, unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  return { low: step * Math.floor(low / step), high: step * Math.floor(high / step + 1), step };
}

function drawCurve(j, { values, points }) {
  const input = inputs[j], svg = panels[j].querySelector("svg"), { left, right, top, bottom } = PLOT;
  const span = { ...input, low: values[0], high: values.at(-1) }, slot = (right - left) / values.length;
  const across = (k) => (input.levels ? left + slot * (k + 0.5) : left + (right - left) * place(span, values[k]));
  const up = (y) => bottom - ((bottom - top) * (y - axis.low)) / (axis.high - axis.low);
  const line = (series) => points.map((point, k) => `${across(k).toFixed(1)},${up(point[series]).toFixed(1)}`);
  const now = values.indexOf(x[j]), series = model.classes ? [...model.classes.keys()] : [1];
  const colour = (k) => COLOURS[model.classes ? k % COLOURS.length : 0];
  svg.replaceChildren();
  for (let k = 0; k <= Math.round((axis.high - axis.low) / axis.step); k++) {
    const y = (Math.round(axis.low / axis.step) + k) * axis.step;
    shape(svg, "line", { class: "grid", x1: left, x2: right, y1: up(y), y2: up(y) });
    shape(svg, "text", { x: left - 5, y: up(y) + 3, "text-anchor": "end" }, model.classes ? `${100 * y}%` : tick(y));
  }
  shape(svg, "line", { class: "now", x1: across(now), x2: across(now), y1: top, y2: bottom });
  if (input.levels) {
    const letters = Math.max(Math.floor(slot / 6), 2);
    points.forEach((point, k) => {
      if (!model.classes) shape(svg, "line", { class: "bar", x1: across(k), x2: across(k), y1: up(point[0]), y2: up(point[2]) });
      for (const s of series) shape(svg, "circle", { cx: across(k), cy: up(point[s]), r: 3, fill: colour(s) });
      const name = [...input.levels[values[k]]];
      const label = name.length > letters ? `${name.slice(0, letters - 1).join("")}\u2026` : name.join("");
      shape(svg, "text", { x: across(k), y: bottom + 15, "text-anchor": "middle" }, label);
    });
  } else {
    if (!model.classes) shape(svg, "polygon", { class: "band", points: [...line(0), ...line(2).reverse()].join(" ") });
    for (const s of series) shape(svg, "polyline", { points: line(s).join(" "), stroke: colour(s) });
    shape(svg, "text", { x: left, y: bottom + 15 }, text(input, span.low, tick));
    shape(svg, "text", { x: right, y: bottom + 15, "text-anchor": "end" }, text(input, span.high, tick));
    if (input.isLog) shape(svg, "text", { x: (left + right) / 2, y: bottom + 15, "text-anchor": "middle" }, "log scale");
  }
  for (const s of series) shape(svg, "circle", { class: "mark", cx: across(now), cy: up(points[now][s]), r: 4.5, fill: colour(s) });
}

function drawCurves(predict) {
  const curves = inputs.map((_, j) => sweep(j, predict));
  axis = fitAxis(curves);
  curves.forEach((curve, j) => drawCurve(j, curve));
}

// The answer is shown at once, and the curves with the next frame.
function update(typing) {
  inputs.forEach((_, j) => showInput(j, typing));
  const predict = inputs.every((input, j) => isUsable(input, x[j])) ? predictorNear(x) : null;
  showAnswer(predict && predict(x));
  document.body.classList.toggle("stale", !predict);
  cancelAnimationFrame(frame);
  if (predict) frame = requestAnimationFrame(() => drawCurves(predict));
}

function set(j, value, typing) {
  x = moved(x, j, value);
  update(typing);
}

function reset() {
  x = inputs.map((input) => clip(rounded(input, input.start), input.low, input.high));
  if (model.mixture) x = moved(x, model.mixture[0][0], x[model.mixture[0][0]]);
  update();
}

inputs.forEach((input, j) => {
  const field = panels[j].querySelector(".field"), slider = panels[j].querySelector(".slider");
  const typed = () => (input.levels ? field.selectedIndex : field.valueAsNumber / (input.isDate ? DAY : 1));
  field.addEventListener("input", () => set(j, typed(), field));
  if (!slider) return;
  slider.max = input.isWhole && !input.isLog ? clip(input.high - input.low, 1, SLIDER_STEPS) : SLIDER_STEPS;
  const slid = () => clip(rounded(input, valueAt(input, slider.value / slider.max)), input.low, input.high);
  slider.addEventListener("input", () => set(j, slid(), slider));
});
target?.addEventListener("input", () => {
  axis = null;
  update();
});
document.getElementById("reset").addEventListener("click", reset);
reset();
