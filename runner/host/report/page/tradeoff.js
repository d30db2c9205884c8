// Plots the error of a gate's settings against their speedup, with the budget.

import { el, svg } from "./dom.js";
import { figure, styleOf } from "./format.js";

const FRAME = { width: 680, height: 320, left: 64, right: 664, top: 24, bottom: 278 };
const LETTER_WIDTH = 6.2;

// `exact` is the value of a result without any error. The PSNR of such a result is infinite.
export const ERROR_METRICS = [
  { key: "relative_error", title: "relative error", exact: 0, digits: 3 },
  { key: "cosine", title: "cosine", exact: 1, digits: 6 },
  { key: "psnr", title: "PSNR, dB", exact: null, digits: 3 },
];

export const speedupInterval = (module) =>
  module.p50_improvement_interval_percent?.map((gain) => 100 / (100 - gain));

// Maps `values` into the range from `start` to `end`, with a margin and with ticks at round numbers.
function linearScale(values, start, end) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const margin = (most - least || Math.abs(most) || 1) * 0.08;
  const [low, high] = [least - margin, most + margin];
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => (high - low) / each <= 7);
  const first = Math.ceil(low / step);
  return {
    at: (value) => start + ((value - low) / (high - low)) * (end - start),
    ticks: Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step),
  };
}

function tradeoffPoints(gates, metric) {
  return gates.flatMap((gate) => {
    const module = gate.modules.find((each) => each.name === "output");
    const exact = module?.parity?.verdict === "pass" ? metric.exact : null;
    const error = gate.approximate ? gate.approximate[metric.key] : exact;
    if (!module?.speedup || error === null) return [];
    // One slow round can give an interval that would squeeze all points into a corner.
    const interval = speedupInterval(module)?.map((end) => Math.min(end, 2 * module.speedup));
    return { gate, error, speedup: module.speedup, interval: interval ?? [] };
  });
}

// Returns a function that puts a label at the first place around a point where it covers nothing.
function labelPlacer(taken) {
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return (text, x, y) => {
    const width = text.length * LETTER_WIDTH;
    const boxes = [-7, 16, -20, 29, -33, 42, -46].flatMap((dy) =>
      [x + 7, x - 7 - width].map((left) => ({
        left,
        right: left + width,
        top: y + dy - 10,
        bottom: y + dy + 2,
      })),
    );
    const inside = boxes.filter(
      (box) => box.left > FRAME.left && box.right < FRAME.width && box.top > 0 && box.bottom < FRAME.bottom,
    );
    const box = inside.find((each) => !taken.some((other) => overlap(each, other))) ?? inside[0] ?? boxes[0];
    taken.push(box);
    const isLeft = box.left < x;
    const place = { x: isLeft ? box.right : box.left, y: box.bottom - 2, "text-anchor": isLeft && "end" };
    return svg("text.label", place, text);
  };
}

// Each budget with the patches that have it.
function budgetsOf(gates, metric) {
  const budgets = new Map();
  for (const { approximate, patch } of gates) {
    const limit = approximate?.budget[metric.key];
    if (limit) budgets.set(limit, (budgets.get(limit) ?? new Set()).add(patch));
  }
  return budgets;
}

const POINT_SHAPES = {
  pass: "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
  fail: "m-4-4l8 8m0-8l-8 8",
  error: "m-4-4h8v8h-8z",
};

function tradeoffAxes(x, y, metric) {
  const { left, right, top, bottom } = FRAME;
  return [
    y.ticks.map((tick) => [
      svg("path.rule", { d: `M${left} ${y.at(tick)}H${right}` }),
      svg("text", { x: left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, figure(tick, 7)),
    ]),
    x.ticks.map((tick) => [
      svg("path.rule", { d: `M${x.at(tick)} ${bottom}v5` }),
      svg("text", { x: x.at(tick), y: bottom + 17, "text-anchor": "middle" }, `${figure(tick, 4)}×`),
    ]),
    svg("path.rule", { d: `M${left} ${top}V${bottom}H${right}` }),
    svg("path.baseline", { d: `M${x.at(1)} ${top}V${bottom}` }),
    svg("text.label", { x: 0, y: top - 12 }, metric.title),
    svg(
      "text.label",
      { x: (left + right) / 2, y: bottom + 36, "text-anchor": "middle" },
      "speedup over the baseline, with its 95% interval",
    ),
  ];
}

function tradeoffPlot(gates, metric) {
  const points = tradeoffPoints(gates, metric);
  const budgets = budgetsOf(gates, metric);
  if (points.length === 0 || budgets.size === 0) return null;
  const speedups = points.flatMap((point) => [point.speedup, ...point.interval]);
  const errors = [...points.map((point) => point.error), ...budgets.keys()];
  const x = linearScale([1, ...speedups], FRAME.left, FRAME.right);
  const y = linearScale([metric.exact ?? errors[0], ...errors], FRAME.bottom, FRAME.top);
  const span = (point) => [point.speedup, ...point.interval].map(x.at);
  const strip = (left, right, height, half) => ({ left, right, top: height - half, bottom: height + half });
  const label = labelPlacer([
    ...points.map((point) =>
      strip(Math.min(...span(point)) - 5, Math.max(...span(point)) + 5, y.at(point.error), 4),
    ),
    ...[...budgets.keys()].map((limit) => strip(FRAME.left, FRAME.right, y.at(limit), 1)),
  ]);
  const lines = [...budgets].map(([limit, patches]) => [
    svg("path.limit", { d: `M${FRAME.left} ${y.at(limit)}H${FRAME.right}` }),
    label(
      `budget ${limit}${gates.some((gate) => !patches.has(gate.patch)) ? ` of ${[...patches].join(", ")}` : ""}`,
      FRAME.left,
      y.at(limit),
    ),
  ]);
  // The patch's name is left out where all points share it.
  const isSweep = gates.length > 1 && gates.every((gate) => gate.patch === gates[0].patch);
  const marks = points.map(({ gate, speedup, interval, error }) => {
    const [across, up] = [x.at(speedup), y.at(error)];
    return svg(
      `g.point.${styleOf(gate.status)}`,
      svg("title", `${gate.setting}: ${figure(speedup)}×, ${metric.title} ${figure(error, metric.digits)}`),
      interval.length > 0 && svg("path.interval", { d: `M${x.at(interval[0])} ${up}H${x.at(interval[1])}` }),
      svg("path.mark", { d: `M${across} ${up}${POINT_SHAPES[gate.status]}` }),
      label((isSweep && gate.setting.slice(gate.patch.length + 1)) || gate.setting, across, up),
    );
  });
  const picture = {
    viewBox: `0 0 ${FRAME.width} ${FRAME.height}`,
    role: "img",
    "aria-label": `${metric.title} against speedup`,
  };
  return el(
    "figure.tradeoff",
    svg("svg", picture, tradeoffAxes(x, y, metric), lines, marks),
    el("p.readout", "● passed   ✕ failed   □ error   │ as fast as the baseline"),
  );
}

// One plot for each metric that a budget limits.
export const tradeoffPlots = (gates) => ERROR_METRICS.map((metric) => tradeoffPlot(gates, metric));
