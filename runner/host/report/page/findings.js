// The sections for failures, passes, remarks, and changes since the baseline.

import { combinations, data } from "./data.js";
import { el, foldable, pagedList, section } from "./dom.js";
import { badge, counted, formatCount } from "./format.js";
import { idLink } from "./links.js";

const FINDINGS_AT_A_TIME = 12;

function findingItem(members) {
  const [first, ...others] = members.map((index) => combinations[index]);
  const member = (each) => el("li", idLink(each.id), each.basis && [" ", el("span.quiet", each.basis)]);
  const list = () => pagedList("ul.plain", others, 50, member);
  // Such a reason lists the ranks, and its end matters as much as its start.
  const hasBroken = ["timeout", "crashed"].includes(first.status);
  return el(
    "li.finding",
    el("div", badge(first.status)),
    el(
      "div",
      el("div", idLink(first.id)),
      first.weights && el("p.reason", first.weights),
      first.tap && el("p", "First at ", el("strong.name", first.tap), `: ${first.errorSize}; ${first.kind}`),
      first.basis && el("p", first.basis),
      first.loss && el("p", first.loss),
      first.reason && el(hasBroken ? "p.reason.in-full" : "p.reason", first.reason),
      first.uncompared && el("p.quiet", `Not compared: ${first.uncompared}`),
      others.length > 0 && foldable(`${formatCount(others.length)} more like it`, list),
    ),
  );
}

const findingList = (findings) => pagedList("ul.findings", findings, FINDINGS_AT_A_TIME, findingItem);
const titled = (title, count) => [title, " ", el("span.count", formatCount(count))];
const statusOf = (members) => combinations[members[0]].status;

function findingSection(id, title, findings) {
  return findings.length > 0 && section(id, titled(title, findings.flat().length), findingList(findings));
}

export function failureSections() {
  const notRun = data.failing.filter((members) => statusOf(members) === "not_run");
  const failing = data.failing.filter((members) => statusOf(members) !== "not_run");
  return [
    findingSection("new", "Newly failing", data.newlyFailing),
    findingSection("failing", data.changes ? "Still failing" : "Failing", failing),
    findingSection("not-run", "Not run", notRun),
  ];
}

export const passesSection = () => findingSection("passes", "Passed", data.passes);

export function remarksSection() {
  const kinds = { xfail: "Known divergences", pass: "Passed, with a caveat", skipped: "Skipped" };
  const groups = Object.entries(kinds).map(([status, title]) => {
    const findings = data.remarks.filter((members) => statusOf(members) === status);
    return (
      findings.length > 0 && foldable(titled(title, findings.flat().length), () => findingList(findings))
    );
  });
  return groups.some(Boolean) && section("remarks", "Remarks", groups);
}

// [key, title, whether it starts open]
const CHANGE_KINDS = [
  ["worse", "Divergences that got far worse", true],
  ["other", "Other changes of status", true],
  ["drift", "References that drifted", true],
  ["creep", "Noise rising toward the limit", true],
  ["untested", "No longer tested", true],
  ["environment", "Changes in the environment", true],
  ["fixed", "Fixed", false],
  ["added", "New combinations", false],
  ["gone", "Gone", false],
  ["unchecked", "Not checked for drift", false],
];

function changeItem(entry) {
  const [name, remark] = entry.map((number) => data.texts[number]);
  return el("li", name && [idLink(name), " "], el("span.quiet", remark));
}

export function changesSection() {
  const changes = data.changes;
  if (!changes) return null;
  const groups = CHANGE_KINDS.filter(([key]) => changes[key].length > 0).map(([key, title, isOpen]) =>
    foldable(
      titled(title, changes[key].length),
      () => pagedList("ul.plain", changes[key], 10, changeItem),
      isOpen,
    ),
  );
  const checked = `${counted(changes.referencesChecked, "reference")} checked for drift`;
  return section(
    "changes",
    "Since the baseline",
    el("p.quiet", "Against ", el("span.name", changes.baseline), `; ${checked}.`),
    groups.length > 0
      ? groups
      : el("p", data.newlyFailing.length > 0 ? "Nothing else changed." : "Nothing changed."),
  );
}
