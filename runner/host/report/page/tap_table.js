// The table of taps. Each row shows the tap's worst sample.

import { button, el, fill, table } from "./dom.js";
import { badge, figure, formatCount } from "./format.js";

const TAPS_AT_A_TIME = 150;
// How many taps stay in view before the first divergence.
const TAPS_BEFORE = 3;

function tapName(row) {
  return [
    el("span.name", row.tap),
    row.isFirst && el("strong.first-divergence", "◀ first divergence"),
    row.note && el("div.quiet", row.note),
  ];
}

const TAP_COLUMNS = [
  ["tap", tapName],
  ["state", (row) => badge(row.state)],
  ["noise ratio", (row) => figure(row.ratio), "number"],
  ["limit", (row) => figure(row.limit), "number"],
  ["sample", (row) => formatCount(row.sample), "number"],
  ["relative error", (row) => figure(row.relativeError), "number"],
  ["max diff", (row) => figure(row.maxDifference), "number"],
  ["mean diff", (row) => figure(row.meanDifference), "number"],
  ["mismatched", (row) => (row.elements > 0 ? `${row.mismatched}/${row.elements}` : "–"), "number"],
  ["mean abs, reference", (row) => figure(row.referenceSize), "number"],
  ["mean abs, variant", (row) => figure(row.variantSize), "number"],
  ["shape", (row) => row.shape, "unbroken"],
];

// An approximate patch is not judged by these.
const NOISE_COLUMNS = ["noise ratio", "limit", "mismatched"];

export function tapTable(rows, isLossy) {
  const columns = TAP_COLUMNS.filter(([title]) => !isLossy || !NOISE_COLUMNS.includes(title));
  const holder = el("div");
  const search = el("input", { type: "search", "aria-label": "Find a tap", placeholder: "find a tap" });
  const show = (start) => {
    const found = rows.slice(start).filter((row) => row.tap.includes(search.value));
    const earlier = button(".more", `Show the ${formatCount(start)} earlier taps`, () => {
      show(0);
      search.focus();
    });
    fill(holder, start > 0 && earlier, table(columns, found, TAPS_AT_A_TIME));
  };
  search.addEventListener("input", () => show(0));
  const start = rows.findIndex((row) => row.isFirst) - TAPS_BEFORE;
  show(start > TAPS_BEFORE && !isLossy ? start : 0);
  return el("div.taps", el("div.spread", el("h3", "Taps (worst sample of each)"), search), holder);
}
