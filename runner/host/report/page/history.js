// The History section: several runs side by side, oldest first.

import { combinations, data } from "./data.js";
import { el, section, table } from "./dom.js";
import { countBadges, counted, formatCount, STATUSES, signOf, timeText } from "./format.js";
import { idLink } from "./links.js";

function runMark(status, run) {
  const label = `${data.runs[run].folder}: ${status ?? "absent"}`;
  return el(
    `span.run-status.${status ?? "absent"}`,
    { title: label, role: "img", "aria-label": label },
    status ? signOf(status) : "·",
  );
}

const strip = (statuses) => el("span.strip", statuses.map(runMark));

export const historyStrip = (each) =>
  each.history && strip([...each.history].map((digit) => STATUSES[digit]));

function runCounts(run) {
  const total = (status) => Object.values(run.cases).reduce((sum, counts) => sum + (counts[status] ?? 0), 0);
  return STATUSES.map((status) => [status, total(status)]).filter(([, count]) => count > 0);
}

function worstStatus(run, name) {
  if (!Object.hasOwn(run.cases, name)) return undefined;
  const statuses = STATUSES.filter((status) => run.cases[name][status]);
  // A case counts as skipped only if all of its combinations were.
  return statuses.findLast((status) => status !== "skipped") ?? "skipped";
}

// Counts a combination's status changes, ignoring the runs that do not have it.
function statusChanges(each) {
  const digits = [...each.history.replaceAll("-", "")];
  return digits.filter((digit, run) => run > 0 && digit !== digits[run - 1]).length;
}

export function historySection() {
  if (data.runs.length < 2) return null;
  const names = [...new Set(data.runs.flatMap((run) => Object.keys(run.cases)))];
  const changed = combinations
    .map((each) => [each, statusChanges(each)])
    .filter(([, count]) => count > 0)
    .sort((a, b) => b[1] - a[1]);
  const runColumns = [
    ["run", (run) => el("span.name", run.folder)],
    ["ended", (run) => timeText(run.ended), "unbroken"],
    ["took", (run) => run.duration, "number"],
    ["results", (run) => [countBadges(runCounts(run)), run.stopped && el("div.quiet", run.stopped)]],
  ];
  const caseColumns = [
    ["case", (name) => name],
    ["worst status, oldest first", (name) => strip(data.runs.map((run) => worstStatus(run, name)))],
  ];
  const changedColumns = [
    ["combination", ([each]) => idLink(each.id)],
    ["status, oldest first", ([each]) => historyStrip(each)],
    ["changes", ([, count]) => formatCount(count), "number"],
  ];
  return section(
    "history",
    "History",
    table(runColumns, [...data.runs].reverse(), 7),
    data.runsLeftOut > 0 && el("p.quiet", `The page leaves out ${counted(data.runsLeftOut, "older run")}.`),
    el("h3", "By case"),
    table(caseColumns, names, 15),
    el("h3", "Combinations whose status changed"),
    changed.length > 0 ? table(changedColumns, changed, 10) : el("p.quiet", "None did."),
  );
}
