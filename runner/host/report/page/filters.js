// The controls above the matrices.

import { combinations } from "./data.js";
import { button, el } from "./dom.js";
import { badge, formatCount, statusCounts } from "./format.js";

const FILTER_AXES = ["case", "preset", "patch", "dtype", "batch", "padding", "seed", "layout"];
// An axis with more values gets no menu. The search still covers it.
const MAX_MENU_LENGTH = 200;

function axisMenu(axis) {
  const values = [...new Set(combinations.map((each) => each[axis]))];
  if (values.length < 2 || values.length > MAX_MENU_LENGTH) return null;
  const options = values.map((value) => new Option(value, value));
  return el("label", axis, el("select", { name: axis }, new Option("all", ""), options));
}

const checkbox = (name, value, label) =>
  el("label.choice", el("input", { type: "checkbox", name, value }), label);

function matcher(form) {
  const chosen = new FormData(form);
  const statuses = chosen.getAll("status");
  const axes = FILTER_AXES.map((axis) => [axis, chosen.get(axis)]).filter(([, value]) => value);
  const words = chosen.get("search").toLowerCase().split(/\s+/).filter(Boolean);
  const onlyNew = chosen.has("new");
  return (each) =>
    (statuses.length === 0 || statuses.includes(each.status)) &&
    (!onlyNew || each.isNew) &&
    axes.every(([axis, value]) => each[axis] === value) &&
    words.every((word) =>
      `${each.id} ${each.tap} ${each.weights} ${each.reason}`.toLowerCase().includes(word),
    );
}

// Calls `show` with the matching combinations whenever a filter changes.
export function filterForm(show) {
  const update = () => show(combinations.filter(matcher(form)));
  const clear = () => {
    form.reset();
    update();
  };
  const statuses = statusCounts(combinations).map(([status, count]) =>
    checkbox("status", status, badge(status, `${formatCount(count)} ${status}`)),
  );
  const search = { type: "search", name: "search", id: "search", placeholder: "id, tap or reason" };
  const form = el(
    "form.filters",
    { oninput: update, onsubmit: (event) => event.preventDefault(), autocomplete: "off" },
    el(
      "div",
      { role: "group", "aria-label": "Status" },
      statuses,
      combinations.some((each) => each.isNew) && checkbox("new", "yes", "newly failing"),
    ),
    el(
      "div",
      el("label", "search", el("input", search)),
      FILTER_AXES.map(axisMenu),
      button("", "Clear", clear),
    ),
  );
  return form;
}
