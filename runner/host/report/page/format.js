// Formats numbers and statuses.

import { el } from "./dom.js";

// In the order of the C++ Status enum. Each status has a symbol, so that colour is never the only cue.
const SIGNS = {
  pass: "✓",
  xfail: "≈",
  skipped: "–",
  diverged: "✕",
  xpass: "?",
  error: "!",
  crashed: "↯",
  timeout: "◷",
  not_run: "○",
};
export const STATUSES = Object.keys(SIGNS);

// Tap states and gate statuses use the style of the most similar status.
const SIMILAR_STATUS = {
  fail: "diverged",
  ignored: "skipped",
  measured: "skipped",
  unaligned: "not_run",
  missing: "not_run",
  inconclusive: "not_run",
};

export const styleOf = (status) => (STATUSES.includes(status) ? status : (SIMILAR_STATUS[status] ?? "error"));
export const signOf = (status) => SIGNS[styleOf(status)];
export const needsAttention = (status) => STATUSES.indexOf(status) >= STATUSES.indexOf("diverged");

export const sign = (status) => el("span.sign", { "aria-hidden": "true" }, signOf(status));
export const badge = (status, label = status) => el(`span.badge.${styleOf(status)}`, sign(status), label);

export const formatCount = (count) => (Number.isFinite(count) ? count.toLocaleString("en") : "–");
export const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export function figure(value, digits = 3) {
  if (typeof value !== "number" || Number.isNaN(value)) return "–";
  if (!Number.isFinite(value)) return "∞";
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 0.001 && Math.abs(rounded) < 100000);
  return isPlain ? String(rounded) : rounded.toExponential().replace("e+", "e");
}

// scaled(1.4e9, "B") is "1.4 GB".
export function scaled(value, unit) {
  if (!Number.isFinite(value)) return "–";
  const power = Math.min(5, Math.max(0, Math.floor(Math.log10(Math.abs(value) || 1) / 3)));
  return `${figure(value / 1000 ** power)} ${["", "k", "M", "G", "T", "P"][power]}${unit}`;
}

export const timeText = (ended) => ended.replace("T", " ").replace(/:\d\dZ$/, " UTC");

// Pairs of a status and its count, the mildest first.
export function statusCounts(items) {
  const counts = new Map(STATUSES.map((status) => [status, 0]));
  for (const { status } of items) counts.set(status, counts.get(status) + 1);
  return [...counts].filter(([, count]) => count > 0);
}

export const countBadges = (counts) =>
  counts.map(([status, count]) => badge(status, `${formatCount(count)} ${status}`));

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
