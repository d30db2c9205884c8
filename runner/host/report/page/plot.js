// Plots each tap's noise ratio on a log scale, in execution order.

import { el, svg } from "./dom.js";
import { figure } from "./format.js";

export const PLOT = { width: 680, height: 220, left: 46, right: 618, top: 22, bottom: 192 };

export function logScale(values) {
  const logs = values.filter((value) => value > 0 && Number.isFinite(value)).map(Math.log10);
  const low = logs.length > 0 ? Math.floor(logs.reduce((a, b) => Math.min(a, b))) : -1;
  const high = Math.floor(logs.reduce((a, b) => Math.max(a, b), low) + 0.05) + 1;
  // Zero maps to the bottom, and infinity to the top.
  const share = (value) => Math.min(1, Math.max(0, (Math.log10(value) - low) / (high - low)));
  const y = (value) => PLOT.bottom - share(value) * (PLOT.bottom - PLOT.top);
  const step = Math.ceil((high - low) / 5);
  const ticks = Array.from({ length: Math.floor((high - low) / step) + 1 }, (_, i) => 10 ** (low + i * step));
  return { y, ticks };
}

export const yAxis = ({ y, ticks }) =>
  ticks.map((tick) => [
    svg("path.rule", { d: `M${PLOT.left} ${y(tick)}H${PLOT.right}` }),
    svg("text", { x: PLOT.left - 6, y: y(tick) + 4, "text-anchor": "end" }, figure(tick)),
  ]);

// A tick at the start of each block or step, unless its label would overlap.
function blockTicks(rows, x) {
  const ticks = [];
  let free = 0;
  let last = "";
  rows.forEach((row, index) => {
    const { block } = row;
    if (!block || block === last) return;
    last = block;
    const label = block.slice(-28);
    const end = x(index) + label.length * 6.3;
    if (x(index) < free || end > PLOT.width) return;
    free = end + 12;
    ticks.push(
      svg("path.rule", { d: `M${x(index)} ${PLOT.top}V${PLOT.bottom + 18}` }),
      svg("text", { x: x(index) + 4, y: PLOT.bottom + 17 }, label),
    );
  });
  return ticks;
}

// Shades every other phase of a training step, and names each.
function phaseBands(rows, x) {
  const starts = rows.flatMap((row, index) => (row.phase === rows[index - 1]?.phase ? [] : [index]));
  if (starts.length < 2) return null;
  return starts.map((start, place) => {
    const [left, right] = [x(start - 0.5), x((starts[place + 1] ?? rows.length) - 0.5)];
    return [
      place % 2 === 1 &&
        svg("rect.phase", { x: left, y: PLOT.top, width: right - left, height: PLOT.bottom - PLOT.top }),
      svg("text.label", { x: left + 4, y: PLOT.top + 12 }, rows[start].phase),
    ];
  });
}

function limitLine(rows, x, y) {
  const limits = rows.flatMap((row, index) => (Number.isNaN(row.limit) ? [] : [[index, row.limit]]));
  if (limits.length === 0) return null;
  const d = limits.map(
    ([index, limit], i) => `${i ? "L" : "M"}${x(index - 0.5)} ${y(limit)}H${x(index + 0.5)}`,
  );
  const least = limits.reduce((smallest, [, limit]) => Math.min(smallest, limit), Infinity);
  return [
    svg("path.limit", { d: d.join("") }),
    svg("text.label", { x: PLOT.right + 5, y: y(least) + 4 }, `limit ${figure(least)}`),
  ];
}

function firstMark(rows, x) {
  const index = rows.findIndex((row) => row.isFirst);
  if (index < 0) return null;
  const label = `first divergence: ${rows[index].label}`;
  const start = Math.max(2, Math.min(x(index) - 4, PLOT.width - label.length * 6.8));
  return [
    svg("path.first", { d: `M${x(index)} ${PLOT.top - 5}V${PLOT.bottom}` }),
    svg("text.label.alarm", { x: start, y: PLOT.top - 9 }, label),
  ];
}

// One SVG path for each kind of mark, which keeps the DOM small.
function tapMarks(rows, x, y, value) {
  const size = rows.length > 300 ? 1.5 : 3;
  const paths = { trend: "", measured: "", dots: "", crosses: "", squares: "" };
  rows.forEach((row, index) => {
    const isKnown = !Number.isNaN(value(row));
    const unknownAt = row.state === "diverged" ? PLOT.top : PLOT.bottom;
    const at = `${x(index).toFixed(1)} ${(isKnown ? y(value(row)) : unknownAt).toFixed(1)}`;
    const [s, d] = [size, 2 * size];
    if (isKnown) paths.trend += `${paths.trend ? "L" : "M"}${at}`;
    if (row.state === "pass") paths.dots += `M${at}h0`;
    else if (row.state === "measured") paths.measured += `M${at}h0`;
    else if (row.state === "diverged") paths.crosses += `M${at}m${-s} ${-s}l${d} ${d}m0 ${-d}l${-d} ${d}`;
    else paths.squares += `M${at}m${-s} ${-s}h${d}v${d}h${-d}z`;
  });
  return Object.entries(paths).map(([name, d]) =>
    svg(`path.${name}`, { d, "stroke-width": (name === "dots" || name === "measured") && size * 1.4 }),
  );
}

// Returns the pointer's position in the units of the picture's viewBox.
export function pointIn(picture, event) {
  return new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
}

// The pointer or the arrow keys select a row, and `readout` shows its value.
export function addCursor(picture, rows, x, readout, describe, start) {
  const cursor = picture.appendChild(svg("path.cursor"));
  let current = Math.max(0, start);
  const pick = (index) => {
    current = Math.min(rows.length - 1, Math.max(0, index));
    cursor.setAttribute("d", `M${x(current)} ${PLOT.top}V${PLOT.bottom}`);
    readout.textContent = describe(rows[current]);
  };
  picture.addEventListener("pointermove", (event) => {
    pick(Math.floor(((pointIn(picture, event).x - PLOT.left) / (PLOT.right - PLOT.left)) * rows.length));
  });
  picture.addEventListener("focus", () => pick(current));
  picture.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -rows.length, End: rows.length }[event.key];
    if (!step) return;
    event.preventDefault();
    pick(current + step);
  });
}

export function tapPlot(rows, isLossy) {
  // Only the calibrated rule has a noise ratio, and an approximate patch is not judged by it.
  const hasRatios = !isLossy && rows.some((row) => !Number.isNaN(row.ratio));
  const name = hasRatios ? "noise ratio" : "relative error";
  const value = (row) => (hasRatios ? row.ratio : row.relativeError);
  const { y, ticks } = logScale(rows.flatMap((row) => (hasRatios ? [row.ratio, row.limit] : [value(row)])));
  const x = (index) => PLOT.left + ((index + 0.5) / rows.length) * (PLOT.right - PLOT.left);
  const title = `${hasRatios ? "Noise ratio" : "Relative error"} of each tap, in execution order`;
  const picture = svg(
    "svg.plot",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", tabindex: "0", "aria-label": title },
    phaseBands(rows, x),
    yAxis({ y, ticks }),
    blockTicks(rows, x),
    tapMarks(rows, x, y, value),
    hasRatios && limitLine(rows, x, y),
    firstMark(rows, x),
  );
  const floor = rows.some((row) => value(row) === 0) && "   zero is drawn on the bottom line";
  const key = isLossy
    ? "● measured   ✕ over the budget   □ skipped or not measured"
    : "● passed   ✕ diverged   □ not judged";
  const readout = el("p.readout", { "aria-live": "polite" }, key, floor);
  const describe = (row) => `${row.tap}: ${name} ${figure(value(row))}, ${row.state}`;
  addCursor(
    picture,
    rows,
    x,
    readout,
    describe,
    rows.findIndex((row) => row.isFirst),
  );
  return el("figure", el("h3", title), picture, readout);
}
