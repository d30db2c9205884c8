// What opens a combination. The panel listens for these, so no part of the page needs to know it.

import { combinationsById } from "./data.js";
import { el } from "./dom.js";

export const opens = (each) => ({ type: "button", "data-index": String(each.index) });

// An id has no spaces, so it is given places to break.
export const breakable = (id) => id.split(/(?<=[,/])/).flatMap((part) => [part, el("wbr")]);

// Plain text for an id that tonight's run does not have.
export function idLink(id) {
  const each = combinationsById.get(id);
  const parts = breakable(id);
  return each ? el("button.link.name", opens(each), parts) : el("span.name", parts);
}

export const newMark = (each) => each.isNew && el("span.new", "new");
