// Builds the page, with the most urgent sections first.

import { combinations, data, latestRun } from "./data.js";
import { el, facts, foldable, pagedList, section } from "./dom.js";
import { changesSection, failureSections, passesSection, remarksSection } from "./findings.js";
import { counted, sign, timeText } from "./format.js";
import { gateCard } from "./gates.js";
import { historySection } from "./history.js";
import { matrixSection } from "./matrix.js";
import { Panel } from "./panel.js";
import { profileCard } from "./profiles.js";

function pageHeader(sections) {
  const status = { 0: "pass", 1: "diverged" }[data.exitCode] ?? "error";
  const { ranks, torch } = data.environment;
  const setting = latestRun && [
    latestRun.folder,
    timeText(latestRun.ended),
    latestRun.duration,
    ranks && counted(ranks, "rank"),
    torch && `torch ${torch}`,
  ];
  const link = (each) => el("a", { href: `#${each.id}` }, each.querySelector("h2").textContent);
  return el(
    "header",
    el(
      "p.quiet",
      el("strong", "lockstep"),
      setting?.filter(Boolean).map((text) => ` · ${text}`),
    ),
    el("h1", el(`span.verdict.${status}`, sign(status)), data.headline),
    data.problems.map((problem) => el("p.problem", problem)),
    el("nav", { "aria-label": "Sections" }, sections.map(link)),
  );
}

// Gate and profile files may have been edited, and an invalid one must not break the whole page.
function measurementSection(id, title, measurements, card) {
  const item = (each) => {
    try {
      return el("li.card", card(each));
    } catch {
      return el("li.problem", `The ${each.kind} of ${each.id} can't be shown: its file is incomplete.`);
    }
  };
  return measurements.length > 0 && section(id, title, pagedList("ul.cards", measurements, 10, item));
}

function environmentSection() {
  const text = (value) =>
    typeof value === "string" ? value : JSON.stringify(value, null, 1).replace(/\s+/g, " ");
  const pairs = Object.entries(data.environment).map(([name, value]) => [name, text(value)]);
  const list = foldable("Versions, hosts, devices and tolerances", () => facts(pairs));
  return pairs.length > 0 && section("environment", "Environment", list);
}

function pageSections() {
  const ofKind = (kind) => data.measurements.filter((each) => each.kind === kind);
  const [passed, failed] = [true, false].map((wanted) =>
    ofKind("gate").filter((each) => (each.status === "pass") === wanted),
  );
  return [
    ...failureSections(),
    measurementSection("failing-gates", "Failing gates", failed, gateCard),
    changesSection(),
    matrixSection(),
    historySection(),
    measurementSection("gates", "Gates", passed, gateCard),
    measurementSection("profiles", "Profiles", ofKind("profile"), profileCard),
    passesSection(),
    remarksSection(),
    environmentSection(),
  ].filter(Boolean);
}

function keyHelp() {
  const keys = [
    ["j k", "next and previous failure"],
    ["/", "search"],
    ["← ↑ ↓ →", "move in a matrix or a plot"],
    ["Enter", "open"],
    ["Esc", "close"],
  ];
  return el(
    "footer.quiet",
    combinations.length > 0 && keys.map(([key, what]) => el("span", el("kbd", key), ` ${what}`)),
  );
}

function listen(panel) {
  document.addEventListener("click", (event) => {
    const opener = event.target.closest("[data-index]");
    if (opener) panel.open(combinations[opener.dataset.index], opener);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") panel.close();
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, [type=search]"))
      return;
    const action = {
      j: () => panel.step(1),
      k: () => panel.step(-1),
      "/": () => document.getElementById("search")?.focus(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
  addEventListener("hashchange", () => panel.openFromUrl());
}

function start() {
  const sections = pageSections();
  const panel = new Panel();
  document
    .getElementById("without-scripts")
    .replaceWith(el("main", pageHeader(sections), sections, keyHelp()), panel.element);
  listen(panel);
  panel.openFromUrl();
}

start();
