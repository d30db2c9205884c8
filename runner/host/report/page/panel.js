// The panel that shows one combination.

import { combinations, combinationsById, data, detailsByIndex, stepRows, tapRows } from "./data.js";
import { button, command, el, facts, fill } from "./dom.js";
import { badge, counted, figure } from "./format.js";
import { heatMap } from "./heat_map.js";
import { historyStrip } from "./history.js";
import { breakable, newMark } from "./links.js";
import { picturePart } from "./pictures.js";
import { tapPlot } from "./plot.js";
import { approximationPart, stepPlot } from "./step_plot.js";
import { tapTable } from "./tap_table.js";

const commandFor = (name, each, flag = "") => command(`${data.commands[name]} ${flag}${each.quotedId}`);

function verdictFacts(each) {
  return facts([
    ["weights", each.weights],
    ["first divergence", each.place && el("span.name", each.place)],
    ["off by", each.errorSize],
    ["kind", each.kind],
    ["changed state", each.changedState && el("span.name", each.changedState)],
    [each.status === "xfail" ? "known" : "why", each.reason && el("div.whole-reason", each.reason)],
    [
      "compared",
      each.compared && [
        counted(Number(each.compared), "tap"),
        each.ratio && `, noise ratio up to ${figure(Number(each.ratio))}`,
      ],
    ],
    ["result", !detailsByIndex.get(each.index)?.approximation && each.loss],
    ["rests on", each.basis],
    ["not compared", each.uncompared],
    ["took", each.seconds],
    ["history", historyStrip(each)],
  ]);
}

function leftOutNotice(each, subject, pronoun) {
  const note = `${subject} left out, to keep this page small and quick to write. This command rewrites the page in the run folder with ${pronoun}:`;
  return el("div.notice", el("p", note), commandFor("report", each, "--detail "));
}

function picturesOrNotice(each, pictures) {
  if (pictures.absent === "budget") return leftOutNotice(each, "The pictures were", "them");
  if (!pictures.absent) return picturePart(pictures);
  return el(
    "p.notice",
    "There are no pictures: the run did not keep the output. See the case's store and --max-bytes.",
  );
}

// What there is to say about the result as a whole, before its taps.
const resultParts = (each, detail) => [
  detail?.errors?.map((error) => el("p.problem", error)),
  detail?.approximation && approximationPart(detail.approximation),
  detail?.steps && stepPlot(stepRows(detail.steps)),
  detail?.pictures && picturesOrNotice(each, detail.pictures),
];

function mapPart(each, detail) {
  if (detail.map) return heatMap(detail.map);
  if (detail.mapIsPicture) return null;
  if (detail.mapLeftOut) return leftOutNotice(each, "The heat map was", "it");
  const why = "There is no heat map: the run folder lacks the tensors of this tap, or their shapes differ.";
  return detail.errors.length === 0 && el("p.notice", why);
}

function explanationPart(each, detail) {
  if (detail?.explanation)
    return [el("h3", "Explanation"), el("pre.explanation", { tabindex: "0" }, detail.explanation)];
  const note = "There is none yet. This command looks for the cause, and lockstep report then shows it here:";
  return each.tap && [el("h3", "Explanation"), el("p.quiet", note), commandFor("explain", each)];
}

const nextSteps = (each, detail) => [
  el("h3", "Run it alone"),
  command(each.rerun),
  explanationPart(each, detail),
];

// A divergence that the float32 twin found has two traces to choose from.
function traceParts(traces) {
  const [plot, taps] = [el("div"), el("div")];
  const show = (trace) => {
    const rows = tapRows(trace);
    fill(plot, tapPlot(rows, trace.isLossy));
    fill(taps, tapTable(rows, trace.isLossy));
  };
  const choice = (trace, place) =>
    el(
      "label.choice",
      el("input", { type: "radio", name: "trace", checked: place === 0, onchange: () => show(trace) }),
      trace.twin ? "float32 twin" : trace.dtype,
    );
  if (traces.length > 0) show(traces[0]);
  const choices = traces.some((trace) => trace.twin) && el("div.choices", "Figures of", traces.map(choice));
  return [[choices, plot], taps];
}

function detailParts(each) {
  const detail = detailsByIndex.get(each.index);
  if (!each.compared)
    return [
      el("p.notice", "There are no figures, because this combination did not finish."),
      nextSteps(each, detail),
    ];
  if (!detail?.traces) {
    return [
      el(
        "div.notice",
        el("p", "Its taps were left out, to keep this page small. This command prints them:"),
        commandFor("trace", each),
        el("p", "This command rewrites the page in the run folder with the taps and the plots:"),
        commandFor("report", each, "--detail "),
      ),
      nextSteps(each, detail),
    ];
  }
  const [plot, taps] = traceParts(detail.traces);
  return [plot, mapPart(each, detail), nextSteps(each, detail), taps];
}

export class Panel {
  element = el("aside", {
    id: "panel",
    hidden: true,
    tabindex: "-1",
    role: "dialog",
    "aria-labelledby": "panel-title",
  });
  #shown = null;
  #opener = null;
  #failures = [...data.newlyFailing, ...data.failing].flat();

  open(each, opener = this.#opener) {
    [this.#shown, this.#opener] = [each, opener];
    const step = (label, by, key) =>
      this.#failures.length > 1 && button("", label, () => this.step(by), { "aria-keyshortcuts": key });
    fill(
      this.element,
      el(
        "div.spread",
        el("div", badge(each.status), newMark(each)),
        el(
          "div.choices",
          step("Previous failure", -1, "k"),
          step("Next failure", 1, "j"),
          button("", "Close", () => this.close(), { "aria-keyshortcuts": "Escape" }),
        ),
      ),
      el("h2.name", { id: "panel-title" }, breakable(each.id)),
      verdictFacts(each),
      resultParts(each, detailsByIndex.get(each.index)),
      detailParts(each),
    );
    this.#syncSelection();
    this.element.scrollTop = 0;
    this.element.focus();
  }

  close() {
    if (!this.#shown) return;
    this.#shown = null;
    fill(this.element);
    this.#syncSelection();
    this.#opener?.focus();
  }

  // Opens the next or previous failure, in the order of the lists at the top.
  step(by) {
    if (this.#failures.length === 0) return;
    const place = this.#failures.indexOf(this.#shown?.index);
    const next = place < 0 ? Math.min(0, by) : (place + by) % this.#failures.length;
    this.open(combinations[this.#failures.at(next)]);
  }

  openFromUrl() {
    const each = combinationsById.get(new URLSearchParams(location.hash.slice(1)).get("id"));
    if (each) this.open(each);
  }

  #syncSelection() {
    const each = this.#shown;
    this.element.hidden = !each;
    for (const marked of document.querySelectorAll("[aria-current]")) marked.removeAttribute("aria-current");
    for (const cell of document.querySelectorAll(`[data-index="${each?.index}"]`))
      cell.setAttribute("aria-current", "true");
    // Keep the id in the URL, so that the link can be shared.
    history.replaceState(
      null,
      "",
      each ? `#${new URLSearchParams({ id: each.id })}` : location.href.split("#")[0],
    );
  }
}
