// Shows the results of `lockstep profile` (schemas/profile.schema.json).

import { el, foldable, table } from "./dom.js";
import { counted, figure, formatCount, scaled } from "./format.js";
import { deviceOf } from "./gates.js";

const inFlops = (value) => scaled(value, "FLOP");
const timeColumn = (title, key) => [title, (side) => figure(side.summary[key]), "number"];

const SIDE_COLUMNS = [
  ["patch", (side) => side.patch],
  timeColumn("total, ms", "total_ms"),
  timeColumn("matmul", "matmul_ms"),
  timeColumn("convolution", "convolution_ms"),
  timeColumn("attention", "attention_ms"),
  timeColumn("collectives", "collective_ms"),
  ["work", (side) => inFlops(side.summary.total_flops), "number"],
  ["throughput", (side) => scaled(side.summary.tflops * 1e12, "FLOP/s"), "number"],
  ["of peak", (side) => `${figure(side.summary.share_of_peak_percent)}%`, "number"],
  ["operators", (side) => formatCount(side.summary.operator_calls), "number"],
  ["launches", (side) => formatCount(side.summary.kernel_launches), "number"],
];

function shareBar(value, most) {
  return Number.isFinite(value) && most > 0 && el("span.bar", { style: `width: ${(value / most) * 6}rem` });
}

// The slowest first.
function operatorTable(side) {
  const operators = [...side.operators, ...side.other_operators, ...side.collectives].sort(
    (a, b) => b.ms - a.ms,
  );
  const shapes = (each) => (each.shapes ?? []).map((shape) => `[${shape.join(", ")}]`).join(" ");
  const columns = [
    ["operator", (each) => el("span.name", each.name)],
    ["shapes", shapes],
    ["calls", (each) => formatCount(each.calls), "number"],
    ["work", (each) => inFlops(each.flops), "number"],
    ["ms", (each) => figure(each.ms), "number"],
    ["", (each) => shareBar(each.ms, operators[0].ms)],
  ];
  return table(columns, operators, 12);
}

function moduleTable(side) {
  const columns = [
    ["module", ([name]) => el("span.name", name)],
    ["work", ([, flops]) => inFlops(flops), "number"],
    ["", ([, flops]) => shareBar(flops, side.summary.total_flops)],
  ];
  return table(columns, Object.entries(side.flops_by_module));
}

export function profileCard(profile) {
  const { summary } = profile.sides.at(-1);
  const peak = `peak ${scaled(summary.peak_tflops * 1e12, "FLOP/s")}, ${summary.peak_detail}`;
  return [
    el("h3", el("span.name", profile.id)),
    el("p.quiet", [counted(profile.ranks, "rank"), deviceOf(profile), peak].filter(Boolean).join(" · ")),
    table(SIDE_COLUMNS, profile.sides),
    profile.sides.map((side) => [
      foldable(
        `Operators with patch ${side.patch}`,
        () => operatorTable(side),
        side === profile.sides.at(-1),
      ),
      foldable(`Work by module with patch ${side.patch}`, () => moduleTable(side)),
    ]),
  ];
}
