// Draws one tap's error on two of its axes. report/heat_map.h describes the data.

import { el, foldable, pagedList, svg } from "./dom.js";
import { figure } from "./format.js";
import { pointIn } from "./plot.js";

const HEAT = { width: 680, left: 64, right: 590, top: 8 };

function heatFrame({ down, across }) {
  const height = Math.min(220, Math.max(72, down.size * 11));
  const share = (position, side) => Math.min(position, side.size) / side.size;
  return {
    height,
    bottom: HEAT.top + height,
    x: (position) => HEAT.left + share(position, across) * (HEAT.right - HEAT.left),
    y: (position) => HEAT.top + share(position, down) * height,
  };
}

const boxPath = (left, top, right, bottom) => `M${left} ${top}H${right}V${bottom}H${left}z`;
// A single colour with varying opacity works in greyscale, in both themes and for colour-blind readers.
const opacityOf = (share) => 0.04 + 0.96 * share ** 2;

function cellPath({ down, across }, { x, y }, row, column) {
  const [left, top] = [column * across.perCell, row * down.perCell];
  return boxPath(x(left), y(top), x(left + across.perCell), y(top + down.perCell));
}

// One SVG path for each level, which keeps the DOM small.
function heatCells(map, frame) {
  const paths = new Map();
  [...map.cells].forEach((letter, index) => {
    const box = cellPath(map, frame, Math.floor(index / map.across.cells), index % map.across.cells);
    paths.set(letter, (paths.get(letter) ?? "") + box);
  });
  paths.delete("=");
  return [...paths].map(([letter, d]) => {
    if (letter === "_") return svg("path.hatched", { d });
    if (letter === "!") return svg("path.not-finite", { d });
    return svg("path.heat", {
      d,
      "fill-opacity": opacityOf(map.levels.indexOf(letter) / (map.levels.length - 1)),
    });
  });
}

// Returns both ends, and the `inner` ticks whose labels do not overlap.
function spacedTicks(inner, end, place, room) {
  const ticks = [0];
  for (const tick of [...inner].sort((a, b) => a - b)) {
    if (place(tick) - place(ticks.at(-1)) >= room && place(end) - place(tick) >= room) ticks.push(tick);
  }
  return [...ticks, end];
}

function heatOverlay({ down, across }, { x, y, bottom }) {
  const edges = [
    ...down.edges.map((at) => `M${HEAT.left - 4} ${y(at)}H${HEAT.right + 4}`),
    ...across.edges.map((at) => `M${x(at)} ${HEAT.top - 4}V${bottom + 4}`),
  ].join("");
  const padding = [
    ...down.padding.map(([from, to]) => boxPath(HEAT.left, y(from), HEAT.right, y(to))),
    ...across.padding.map(([from, to]) => boxPath(x(from), HEAT.top, x(to), bottom)),
  ].join("");
  const ticks = (side, place, room) =>
    side.label ? spacedTicks([...side.edges, ...side.padding.flat()], side.size, place, room) : [];
  const centred = { "text-anchor": "middle" };
  return [
    padding && svg("path.hatched.padding", { d: padding }),
    svg("path.frame", { d: boxPath(HEAT.left, HEAT.top, HEAT.right, bottom) }),
    edges && [svg("path.edge-halo", { d: edges }), svg("path.edge", { d: edges })],
    ticks(down, y, 13).map((at) =>
      svg("text", { x: HEAT.left - 7, y: y(at) + 4, "text-anchor": "end" }, String(at)),
    ),
    ticks(across, x, 40).map((at) => svg("text", { x: x(at), y: bottom + 17, ...centred }, String(at))),
    svg(
      "text.axis-label",
      { transform: `translate(12 ${y(down.size / 2)}) rotate(-90)`, ...centred },
      down.label,
    ),
    svg("text.axis-label", { x: x(across.size / 2), y: bottom + 33, ...centred }, across.label),
  ];
}

function heatLegend(map, { height, bottom }) {
  if (map.largest === 0) return null;
  const steps = 12;
  const left = HEAT.right + 16;
  const level = (step) => bottom - (step / steps) * height;
  return [
    Array.from({ length: steps }, (_, step) =>
      svg("path.heat", {
        d: boxPath(left, level(step + 1), left + 10, level(step)),
        "fill-opacity": opacityOf(step / (steps - 1)),
      }),
    ),
    svg("text", { x: left + 15, y: HEAT.top + 9 }, figure(map.high, 2)),
    svg("text", { x: left + 15, y: HEAT.top + height / 2 + 4 }, figure(Math.sqrt(map.low * map.high), 2)),
    svg("text", { x: left + 15, y: bottom }, `≤${figure(map.low, 2)}`),
  ];
}

const spanText = ([from, to]) => (to - from === 1 ? String(from) : `${from}–${to - 1}`);
const positionsText = ({ label, isNamed }, positions) => `${label}${isNamed ? "" : " at"} ${positions}`;

function cellText(map, row, column) {
  const letter = map.cells[row * map.across.cells + column];
  const share = map.levels.indexOf(letter) / (map.levels.length - 1);
  const size = `${share === 0 ? "at most" : "about"} ${figure(map.low * (map.high / map.low) ** share, 2)}`;
  const span = (side, cell) =>
    side.label &&
    positionsText(side, spanText([cell * side.perCell, Math.min(side.size, (cell + 1) * side.perCell)]));
  const error = { _: "padding", "!": "not finite", "=": "no error" }[letter] ?? `error ${size}`;
  const place = [span(map.down, row), span(map.across, column)].filter(Boolean).join(", ");
  return place ? `${place}: ${error}` : error;
}

// The pointer or the arrow keys select a cell, and `readout` shows its value.
function addCellCursor(picture, map, frame, readout) {
  const cursor = picture.appendChild(svg("path.cursor"));
  const within = (value, count) => Math.min(count - 1, Math.max(0, Math.floor(value)));
  let [row, column] = [0, 0];
  const pick = (toRow, toColumn) => {
    [row, column] = [within(toRow, map.down.cells), within(toColumn, map.across.cells)];
    cursor.setAttribute("d", cellPath(map, frame, row, column));
    readout.textContent = cellText(map, row, column);
  };
  picture.addEventListener("pointermove", (event) => {
    const { x, y } = pointIn(picture, event);
    const cellAt = (share, side) => (share * side.size) / side.perCell;
    pick(
      cellAt((y - HEAT.top) / frame.height, map.down),
      cellAt((x - HEAT.left) / (HEAT.right - HEAT.left), map.across),
    );
  });
  picture.addEventListener("focus", () => pick(row, column));
  picture.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    if (!step) return;
    event.preventDefault();
    pick(row + step[0], column + step[1]);
  });
}

function pieceList(map) {
  const spans = (ranges) => ranges.map(spanText).join(", ") || "none";
  const item = ({ rank, held }) =>
    el(
      "li",
      `rank ${rank}: ${held.map((axis) => positionsText(axis, spans(axis.ranges))).join("; ") || "all"}`,
    );
  return (
    map.pieces.length > 1 &&
    foldable("Positions held by each rank", () => pagedList("ul.plain", map.pieces, 32, item))
  );
}

export function heatMap(map) {
  const frame = heatFrame(map);
  const what = `${map.tap}, sample ${map.sample}${map.twin ? ", in the float32 twin" : ""}`;
  const hatching = { id: "hatching", width: 6, height: 6, patternUnits: "userSpaceOnUse" };
  const picture = svg(
    "svg.heat-map",
    {
      viewBox: `0 0 ${HEAT.width} ${frame.bottom + 38}`,
      role: "img",
      tabindex: "0",
      "aria-label": `Error of ${what}`,
    },
    svg("pattern", { ...hatching, patternTransform: "rotate(45)" }, svg("path.hatch", { d: "M3 0V6" })),
    heatCells(map, frame),
    heatOverlay(map, frame),
    heatLegend(map, frame),
  );
  const key = [
    [map.down.label && `${map.down.label} down`, map.across.label && `${map.across.label} across`]
      .filter(Boolean)
      .join(", "),
    map.reduced.length > 0 && `each cell: the largest error over ${map.reduced.join(", ")}`,
    map.down.edges.length + map.across.edges.length > 0 && "dashed: shard edge",
    (map.down.padding.length + map.across.padding.length > 0 || map.cells.includes("_")) &&
      "hatched: padding",
    map.cells.includes("!") && "outlined: not finite",
  ];
  const readout = el("p.readout", { "aria-live": "polite" }, key.filter(Boolean).join("; "));
  addCellCursor(picture, map, frame, readout);
  const largest = map.cells.includes("!") ? "largest finite error" : "largest error";
  const sizes = `Shape ${map.shape}; ${largest} ${figure(map.largest, 2)}; the reference's values are about ${figure(map.referenceSize, 2)}.`;
  return el(
    "figure",
    el("h3", "Error of ", el("span.name", what)),
    el("p.quiet", sizes),
    picture,
    readout,
    pieceList(map),
  );
}
