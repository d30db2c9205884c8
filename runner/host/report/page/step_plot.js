// Plots a loop's error by step, and lists the figures of an approximate patch.

import { el, facts, svg, table } from "./dom.js";
import { badge, counted, figure, formatCount } from "./format.js";
import { addCursor, logScale, PLOT, yAxis } from "./plot.js";

// [class, the step's field, name]
const STEP_SERIES = [
  ["noise", "noise", "the reference's own noise"],
  ["inputs", "inputError", "inputs"],
  ["result", "resultError", "result"],
];

// A step without a value breaks the line. The dots keep a lone value visible.
function stepSeries([name, field], steps, x, y) {
  let [line, dots] = ["", ""];
  const isKnown = (index) => index in steps && !Number.isNaN(steps[index][field]);
  steps.forEach((step, index) => {
    if (!isKnown(index)) return;
    const at = `${x(index).toFixed(1)} ${y(step[field]).toFixed(1)}`;
    line += `${isKnown(index - 1) ? "L" : "M"}${at}`;
    if (steps.length <= 60 || !(isKnown(index - 1) || isKnown(index + 1))) dots += `M${at}h0`;
  });
  return svg(`g.series.${name}`, svg("path.line", { d: line }), svg("path.points", { d: dots }));
}

function stepMarks(steps, x) {
  const path = (isMarked, shape) => steps.map((step, index) => (isMarked(step) ? shape(index) : "")).join("");
  const band = (index) =>
    `M${x(index - 0.5)} ${PLOT.top}H${x(index + 0.5)}V${PLOT.bottom}H${x(index - 0.5)}z`;
  const cross = (index) => `M${x(index)} ${PLOT.top - 9}m-3 -3l6 6m0 -6l-6 6`;
  return [
    svg("path.skips", { d: path((step) => step.missingTaps > 0, band) }),
    svg("path.crosses", { d: path((step) => step.diverged, cross) }),
  ];
}

function stepTicks(count, x) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(count / 12)));
  const gap = [1, 2, 5, 10].map((each) => each * power).find((each) => count / each <= 12);
  return [
    Array.from({ length: Math.ceil(count / gap) }, (_, i) =>
      svg("text", { x: x(i * gap), y: PLOT.bottom + 17, "text-anchor": "middle" }, String(i * gap)),
    ),
    svg("text", { x: PLOT.right + 14, y: PLOT.bottom + 17 }, "step"),
  ];
}

function stepText(step) {
  const parts = [
    `result ${figure(step.resultError)}`,
    `inputs ${figure(step.inputError)}`,
    `noise ${figure(step.noise)}`,
    !Number.isNaN(step.ratio) && `noise ratio up to ${figure(step.ratio)}`,
    step.missingTaps > 0 && `${counted(step.missingTaps, "tap")} skipped`,
    step.diverged && "diverged",
  ];
  return `step ${step.step}: ${parts.filter(Boolean).join(", ")}`;
}

export function stepPlot(steps) {
  const valuesOf = ([, field]) => steps.map((step) => step[field]);
  const series = STEP_SERIES.filter((each) => !valuesOf(each).every(Number.isNaN));
  const scale = logScale(series.flatMap(valuesOf));
  const x = (index) => PLOT.left + ((index + 0.5) / steps.length) * (PLOT.right - PLOT.left);
  const title = "Relative error by step";
  const picture = svg(
    "svg.step-plot",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", tabindex: "0", "aria-label": title },
    stepMarks(steps, x),
    yAxis(scale),
    stepTicks(steps.length, x),
    series.map((each) => stepSeries(each, steps, x, scale.y)),
  );
  const swatch = (name) =>
    svg(`svg.series.${name}`, { viewBox: "0 0 24 8" }, svg("path.line", { d: "M0 4H24" }));
  const key = el(
    "p.key",
    [...series].reverse().map(([name, , label]) => el("span", swatch(name), label)),
    steps.some((step) => step.missingTaps > 0) && el("span", el("span.skips"), "modules skipped"),
    steps.some((step) => step.diverged) && el("span", el("span.cross", "✕"), "diverged"),
  );
  const floor = series.flatMap(valuesOf).includes(0) && "Zero is drawn on the bottom line.";
  const readout = el("p.readout", { "aria-live": "polite" }, floor);
  const start = steps.findIndex((step) => step.diverged);
  addCursor(picture, steps, x, readout, stepText, start);
  return el("figure.steps", el("h3", title), picture, key, readout);
}

// [field, name, digits, unit, whether the budget is a minimum]
const BUDGET_FIGURES = [
  ["relative_error", "relative error", 3, "", false],
  ["cosine", "cosine", 6, "", true],
  ["psnr", "PSNR", 3, " dB", true],
];

function budgetFact(found, [field, name, digits, unit, isMinimum]) {
  const [value, limit] = [found[field], found.budget[field]];
  const text = value === null ? "not finite" : figure(value, digits) + unit;
  if (limit === null) return [name, text];
  const isWithin = isMinimum ? value >= limit : value <= limit;
  const budget = `budget: at ${isMinimum ? "least" : "most"} ${limit}${unit}`;
  return [name, [text, " ", value === null ? budget : badge(isWithin ? "pass" : "diverged", budget)]];
}

export function approximationPart(found) {
  const [skipped, calls] = [found.skipped_calls, found.module_calls];
  const columns = [
    ["modules with the most error of their own", (each) => el("span.name", each.module)],
    ["relative error, on the reference's inputs", (each) => figure(each.relative_error), "number"],
  ];
  const share = `${formatCount(skipped)} of ${formatCount(calls)} (${Math.round((100 * skipped) / calls)}%)`;
  return el(
    "div.approximation",
    el("h3", "The result against its budget"),
    facts([...BUDGET_FIGURES.map((each) => budgetFact(found, each)), ["calls skipped", calls > 0 && share]]),
    found.modules.length > 0 && table(columns, found.modules),
  );
}
