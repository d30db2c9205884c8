// Links that open a combination in the panel. main.js handles their clicks.

import { combinationsById } from "./data.js";
import { el } from "./dom.js";

export const openAttributes = (each) => ({ type: "button", "data-index": String(each.index) });

// An id has no spaces, so allow line breaks after commas and slashes.
export const breakable = (id) => id.split(/(?<=[,/])/).flatMap((part) => [part, el("wbr")]);

// Gives plain text for an id that the latest run does not have.
export function idLink(id) {
  const each = combinationsById.get(id);
  const parts = breakable(id);
  return each ? el("button.link.name", openAttributes(each), parts) : el("span.name", parts);
}

export const newMark = (each) => each.isNew && el("span.new", "new");
