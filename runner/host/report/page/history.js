// Several nights side by side, the oldest first.

import { combinations, data } from "./data.js";
import { el, section, table } from "./dom.js";
import { idLink } from "./links.js";
import { countBadges, counted, STATUSES, signOf, timeText, whole } from "./words.js";

function nightMark(status, night) {
  const label = `${data.nights[night].folder}: ${status ?? "absent"}`;
  return el(
    `span.night.${status ?? "absent"}`,
    { title: label, role: "img", "aria-label": label },
    status ? signOf(status) : "·",
  );
}

const strip = (statuses) => el("span.strip", statuses.map(nightMark));

export const historyStrip = (each) =>
  each.history && strip([...each.history].map((digit) => STATUSES[digit]));

function nightCounts(night) {
  const total = (status) =>
    Object.values(night.cases).reduce((sum, counts) => sum + (counts[status] ?? 0), 0);
  return STATUSES.map((status) => [status, total(status)]).filter(([, count]) => count > 0);
}

function gravest(night, name) {
  if (!Object.hasOwn(night.cases, name)) return undefined;
  const statuses = STATUSES.filter((status) => night.cases[name][status]);
  // A case that has a pass is not skipped.
  return statuses.findLast((status) => status !== "skipped") ?? "skipped";
}

// How often its status differed from that of the last night that had it.
function flips(each) {
  const digits = [...each.history.replaceAll("-", "")];
  return digits.filter((digit, night) => night > 0 && digit !== digits[night - 1]).length;
}

export function historySection() {
  if (data.nights.length < 2) return null;
  const names = [...new Set(data.nights.flatMap((night) => Object.keys(night.cases)))];
  const unsteady = combinations
    .map((each) => [each, flips(each)])
    .filter(([, count]) => count > 0)
    .sort((a, b) => b[1] - a[1]);
  const nightColumns = [
    ["run", (night) => el("span.name", night.folder)],
    ["ended", (night) => timeText(night.ended), "unbroken"],
    ["took", (night) => night.duration, "number"],
    [
      "results",
      (night) => [countBadges(nightCounts(night)), night.stopped && el("div.quiet", night.stopped)],
    ],
  ];
  const caseColumns = [
    ["case", (name) => name],
    ["gravest status, oldest first", (name) => strip(data.nights.map((night) => gravest(night, name)))],
  ];
  const unsteadyColumns = [
    ["combination", ([each]) => idLink(each.id)],
    ["status, oldest first", ([each]) => historyStrip(each)],
    ["changes", ([, count]) => whole(count), "number"],
  ];
  return section(
    "history",
    "History",
    table(nightColumns, [...data.nights].reverse(), 7),
    data.nightsLeftOut > 0 &&
      el("p.quiet", `The page leaves out ${counted(data.nightsLeftOut, "older run")}.`),
    el("h3", "By case"),
    table(caseColumns, names, 15),
    el("h3", "Combinations whose status changed"),
    unsteady.length > 0 ? table(unsteadyColumns, unsteady, 10) : el("p.quiet", "None did."),
  );
}
