// Builds DOM elements. String children become text nodes and nothing here parses HTML, so a name or a
// traceback cannot inject markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

// Filters out the results of `condition && child`.
const isShown = (child) => child !== null && child !== undefined && child !== false && child !== "";

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(isShown));
  return parent;
}

function applyAttributes(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

// Usage: el("td.number", {title: "…"}, child, …). The attributes are optional.
function parse(make, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return applyAttributes(make(tag), { class: classes.join(" "), ...attributes }, rest);
}

export const el = (selector, ...rest) => parse((tag) => document.createElement(tag), selector, rest);
export const svg = (selector, ...rest) =>
  parse((tag) => document.createElementNS(SVG_NAMESPACE, tag), selector, rest);

export const button = (selector, label, onclick, attributes = {}) =>
  el(`button${selector}`, { type: "button", onclick, ...attributes }, label);

// Puts the first `size` items into `parent`, and returns a button that adds the next ones.
export function paged(parent, items, size, render, noun) {
  let shown = 0;
  const more = button(".more", "", () => {
    const first = addPage();
    // Move the focus, which would be lost when the button is hidden.
    if (more.hidden) first.querySelector("button, summary")?.focus();
  });
  function addPage() {
    const page = items.slice(shown, shown + size).map(render);
    parent.append(...page);
    shown += page.length;
    more.hidden = shown === items.length;
    more.textContent = `Show more ${noun} (${(items.length - shown).toLocaleString("en")} left)`;
    return page[0];
  }
  addPage();
  return more;
}

export function pagedList(selector, items, size, render) {
  const list = el(selector);
  return [list, paged(list, items, size, render, "entries")];
}

// A column is [title, function from an item to its cell, optional class].
export function table(columns, items, size = 30) {
  const kind = (column) => (column[2] ? `.${column[2]}` : "");
  const row = (item) =>
    el(
      "tr",
      columns.map((column) => el(`td${kind(column)}`, column[1](item))),
    );
  const titles = columns.map((column) => el(`th${kind(column)}`, { scope: "col" }, column[0]));
  const body = el("tbody");
  const more = paged(body, items, size, row, "rows");
  return [el("div.scroll", el("table.figures", el("thead", el("tr", titles)), body)), more];
}

// A <details> element whose contents are built when it is first opened.
export function foldable(title, contents, isOpen = false) {
  const details = el("details", { open: isOpen }, el("summary", title));
  const make = () => details.append(fill(el("div.folded"), contents()));
  if (isOpen) make();
  else details.addEventListener("toggle", make, { once: true });
  return details;
}

export const section = (id, title, ...children) => el("section", { id }, el("h2", title), children);

// A definition list of [term, value] pairs. Pairs without a value are skipped.
export const facts = (pairs) =>
  el(
    "dl.facts",
    pairs.filter(([, value]) => isShown(value)).map(([term, value]) => [el("dt", term), el("dd", value)]),
  );

export function command(text) {
  const code = el("code", text);
  const copy = button(".copy", "Copy", async () => {
    // A page served over plain HTTP has no clipboard access, so also select the text.
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected";
    }
  });
  return el("div.command", code, copy);
}
