// A grid for each case, with a column for each layout. Only a few hundred cells are rendered at a time.

import { combinations, detailsByIndex } from "./data.js";
import { el, fill, foldable, paged, section } from "./dom.js";
import { filterForm } from "./filters.js";
import {
  countBadges,
  counted,
  figure,
  formatCount,
  groupBy,
  needsAttention,
  sign,
  statusCounts,
} from "./format.js";
import { newMark, openAttributes } from "./links.js";

const ROW_AXES = ["preset", "patch", "dtype", "batch", "padding", "seed"];
const DEFAULT_VALUES = { preset: "default", patch: "none", padding: "keep" };
const CELLS_AT_A_TIME = 300;
// Cases start open until this many cells are on the page.
const OPEN_CELLS = 600;
const CASES_AT_A_TIME = 40;

function matrixCell(each) {
  if (!each) return el("td.absent", el("span", { "aria-label": "no such combination" }, "·"));
  const size = each.shortLoss || (each.ratio && figure(Number(each.ratio), 2));
  const label = (each.status === "pass" && size) || each.status;
  const name = `${each.isNew ? "newly " : ""}${each.status}: ${each.id}`;
  const attributes = { ...openAttributes(each), tabindex: "-1", "aria-label": name, title: name };
  return el("td", el(`button.cell.${each.status}`, attributes, sign(each.status), label, newMark(each)));
}

// Sorts rows by the first appearance of each axis's values. An axis with a single value gets no column.
function matrixShape(cells) {
  const axes = ROW_AXES.map((name) => {
    const values = [...new Set(cells.map((each) => each[name]))];
    return { name, values, places: new Map(values.map((value, place) => [value, place])) };
  });
  const keyOf = (each) =>
    axes.map(({ name, places }) => String(places.get(each[name])).padStart(7, "0")).join();
  return {
    varying: axes.filter(({ values }) => values.length > 1).map(({ name }) => name),
    constants: axes
      .filter(({ name, values }) => values.length === 1 && values[0] !== DEFAULT_VALUES[name])
      .map(({ name, values }) => `${name} ${values[0]}`),
    layouts: [...new Set(cells.map((each) => each.layout))],
    rows: [...groupBy(cells, keyOf)].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, row]) => row),
  };
}

const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

// Returns the next cell in the key's direction, skipping empty ones.
function neighbour(cell, key) {
  const row = cell.closest("tr");
  if (key === "Home" || key === "End") return [...row.querySelectorAll("button")].at(key === "Home" ? 0 : -1);
  if (!(key in ARROWS)) return null;
  const [down, right] = ARROWS[key];
  for (let step = 1; ; step++) {
    const next = row.parentNode.rows[row.sectionRowIndex + step * down];
    const place = next?.cells[cell.parentNode.cellIndex + step * right];
    if (!place) return cell;
    if (place.querySelector("button")) return place.querySelector("button");
  }
}

// A grid is a single tab stop, and the arrow keys move within it.
function addKeyNavigation(body) {
  let current = body.querySelector("button");
  current.tabIndex = 0;
  body.addEventListener("focusin", (event) => {
    current.tabIndex = -1;
    current = event.target;
    current.tabIndex = 0;
  });
  body.addEventListener("keydown", (event) => {
    const next = event.altKey || event.metaKey ? null : neighbour(event.target, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
}

function matrixGrid(name, cells) {
  const { varying, constants, layouts, rows } = matrixShape(cells);
  let above = {};
  const makeRow = (row) => {
    const byLayout = new Map(row.map((each) => [each.layout, each]));
    const changed = varying.findIndex((axis) => row[0][axis] !== above[axis]);
    above = row[0];
    const heads = varying.map((axis, place) =>
      el(place < changed ? "th.repeated" : "th", { scope: "row" }, row[0][axis]),
    );
    return el(
      changed === 0 && varying.length > 1 ? "tr.group" : "tr",
      heads,
      layouts.map((layout) => matrixCell(byLayout.get(layout))),
    );
  };
  const body = el("tbody");
  const more = paged(body, rows, Math.ceil(CELLS_AT_A_TIME / layouts.length), makeRow, "rows");
  addKeyNavigation(body);
  const titles = [
    varying.map((axis) => el("th", { scope: "col" }, axis)),
    layouts.map((layout) => el("th.layout", { scope: "col" }, layout.replaceAll(",", ", "))),
  ];
  const grid = el("table.matrix", { role: "grid", "aria-label": name }, el("thead", el("tr", titles)), body);
  return [constants.length > 0 && el("p.quiet", constants.join(" · ")), el("div.scroll", grid), more];
}

function caseList(shown) {
  const hasProblems = ([, cells]) => Number(cells.some((each) => needsAttention(each.status)));
  const cases = [...groupBy(shown, (each) => each.case)].sort((a, b) => hasProblems(b) - hasProblems(a));
  let room = OPEN_CELLS;
  const makeCase = ([name, cells]) => {
    const isOpen = room > 0;
    room -= Math.min(cells.length, CELLS_AT_A_TIME);
    const title = [el("h3", name), countBadges(statusCounts(cells))];
    return el(
      "div.case",
      foldable(title, () => matrixGrid(name, cells), isOpen),
    );
  };
  const list = el("div");
  return [list, paged(list, cases, CASES_AT_A_TIME, makeCase, "cases")];
}

function leftOutNote() {
  const lacksTaps = (each) => each.compared && !detailsByIndex.get(each.index)?.traces;
  const count = combinations.filter(lacksTaps).length;
  const note = `To keep this page small, it leaves out the taps of ${counted(count, "combination")}. Open such a cell for the commands that show them.`;
  return count > 0 && el("p.quiet", { id: "left-out" }, note);
}

export function matrixSection() {
  if (combinations.length === 0) return null;
  const tally = el("p.quiet", { id: "tally", role: "status" });
  const cases = el("div");
  const loss = combinations.some((each) => each.loss) ? ", or the error of an approximate patch" : "";
  const show = (shown) => {
    const all = counted(combinations.length, "combination");
    const count = shown.length === combinations.length ? all : `${formatCount(shown.length)} of ${all}`;
    tally.textContent = `${count}. A number in a cell is a pass's largest noise ratio${loss}.`;
    fill(cases, shown.length > 0 ? caseList(shown) : el("p", "Nothing matches these filters."));
  };
  show(combinations);
  return section("matrix", "Matrix", filterForm(show), tally, cases, leftOutNote());
}
