// Shows the results of `lockstep gate` (schemas/gate.schema.json).

import { el, foldable, table } from "./dom.js";
import { badge, figure, formatCount, scaled } from "./format.js";
import { ERROR_METRICS, speedupInterval, tradeoffPlots } from "./tradeoff.js";

const percent = (value) => `${value > 0 ? "+" : ""}${value.toFixed(1)}%`;

function beforeAndAfter(module, key, format) {
  const values = [module.baseline?.[key], module.candidate?.[key]];
  return values.some(Number.isFinite) ? values.map((value) => format(value)).join(" → ") : "–";
}

function improvement(module) {
  if (module.p50_improvement_percent === null) return "–";
  const interval = module.p50_improvement_interval_percent;
  return [
    percent(module.p50_improvement_percent),
    interval && el("div.quiet", interval.map(percent).join(" to ")),
  ];
}

function parityText({ parity }) {
  if (!parity) return "not replayed";
  return badge(
    parity.verdict,
    parity.verdict === "pass" && parity.candidate_vs_baseline.equal ? "equal" : parity.verdict,
  );
}

const inBytes = (value) => scaled(value, "B");

const GATE_COLUMNS = [
  ["module", (module) => el("span.name", module.name)],
  ["status", (module) => badge(module.status)],
  ["parity", parityText],
  ["p50, ms", (module) => beforeAndAfter(module, "p50_ms", figure), "number"],
  ["improvement, 95% interval", improvement, "number"],
  ["speed", (module) => module.speed ?? "–"],
  ["peak memory", (module) => beforeAndAfter(module, "peak_allocated_bytes", inBytes), "number"],
  ["operators", (module) => beforeAndAfter(module, "operator_calls", formatCount), "number"],
  ["launches", (module) => beforeAndAfter(module, "kernel_launches", formatCount), "number"],
];

const SPREAD_COLUMNS = [
  GATE_COLUMNS[0],
  ["min, ms", (module) => beforeAndAfter(module, "min_ms", figure), "number"],
  ["p90, ms", (module) => beforeAndAfter(module, "p90_ms", figure), "number"],
  ["peak reserved", (module) => beforeAndAfter(module, "peak_reserved_bytes", inBytes), "number"],
];

const PARITY_COLUMNS = [
  ["module", (each) => el("span.name", each.name)],
  ["comparison", (each) => each.pair.replaceAll("_", " "), "unbroken"],
  ["verdict", (each) => [badge(each.verdict), each.detail && el("div.quiet", each.detail)]],
  ["differing", (each) => `${formatCount(each.differing_elements)}/${formatCount(each.elements)}`, "number"],
  ["max diff", (each) => figure(each.max_abs_difference), "number"],
  ["mean diff", (each) => figure(each.mean_abs_difference), "number"],
  ["noise ratio", (each) => figure(each.noise_ratio), "number"],
];

const comparisonsOf = ({ name, parity }) =>
  Object.entries(parity ?? {})
    .filter(([, value]) => value?.verdict)
    .map(([pair, value]) => ({ ...value, name, pair }));

export const deviceOf = ({ environment }) =>
  environment.gpu?.name ?? environment.gpu ?? environment.device ?? "";

function speedupCell({ module }) {
  if (module.speedup === null) return "–";
  const ends = speedupInterval(module)?.map((end) => end.toFixed(2));
  return [`${module.speedup.toFixed(2)}×`, ends && el("div.quiet", ends.join(" to "))];
}

const skippedShare = ({ gate: { approximate } }) =>
  approximate?.module_calls
    ? `${Math.round((100 * approximate.skipped_calls) / approximate.module_calls)}%`
    : "–";

const SETTING_COLUMNS = [
  [
    "setting",
    ({ gate, module }) => el("span.name", gate.setting, module.name !== "output" && ` in ${module.name}`),
  ],
  ["verdict", ({ gate, module }) => badge((gate.modules.length === 1 ? gate : module).status)],
  ["p50, ms", ({ module }) => beforeAndAfter(module, "p50_ms", figure), "number"],
  ["speedup, 95% interval", speedupCell, "number"],
];
const SETTING_COST_COLUMNS = [
  ["calls skipped", skippedShare, "number"],
  ["peak memory", ({ module }) => beforeAndAfter(module, "peak_allocated_bytes", inBytes), "number"],
];

// For several settings, or for one approximate patch.
function settingsCard(all, gates) {
  const errorColumns = ERROR_METRICS.map(({ key, title, digits }) => [
    title,
    ({ gate }) => figure(gate.approximate?.[key], digits),
    "number",
  ]);
  const rows = gates.flatMap((gate) => gate.modules.map((module) => ({ gate, module })));
  const notes = new Set(gates.flatMap((gate) => gate.notes.map((note) => `${gate.patch}: ${note}`)));
  const details = [`baseline ${all.baseline_patch}`, `${all.rounds} rounds`, deviceOf(all)];
  return [
    el("h3", badge(all.status), " ", el("span.name", all.id)),
    el("p.quiet", details.filter(Boolean).join(" · ")),
    all.reasons.map((reason) => el("p.reason", reason)),
    table([...SETTING_COLUMNS, ...errorColumns, ...SETTING_COST_COLUMNS], rows),
    [...notes].map((note) => el("p.quiet", note)),
    tradeoffPlots(gates),
  ];
}

export function gateCard(gate) {
  if (gate.settings || gate.approximate) return settingsCard(gate, gate.settings ?? [gate]);
  const setting = [
    `${gate.baseline_patch} → ${gate.patch}`,
    `rule ${gate.rule}`,
    `${gate.rounds} rounds`,
    deviceOf(gate),
  ];
  return [
    el("h3", badge(gate.status), " ", el("span.name", gate.id)),
    el("p.quiet", setting.filter(Boolean).join(" · ")),
    gate.reasons.map((reason) => el("p.reason", reason)),
    table(GATE_COLUMNS, gate.modules),
    gate.notes.map((note) => el("p.quiet", note)),
    foldable("Parity, three ways", () => table(PARITY_COLUMNS, gate.modules.flatMap(comparisonsOf))),
    foldable("Timing spread and reserved memory", () => table(SPREAD_COLUMNS, gate.modules)),
  ];
}
