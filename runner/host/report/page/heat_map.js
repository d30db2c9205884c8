// Draws one tap's error as tokens by channels. report/page_encoding.h describes the data.

import { el, foldable, pagedList, svg } from "./dom.js";
import { figure } from "./format.js";
import { pointIn } from "./plot.js";

const HEAT = { width: 680, left: 46, right: 590, top: 8 };

function heatFrame(map) {
  const height = Math.min(220, Math.max(72, map.tokens * 11));
  return {
    height,
    bottom: HEAT.top + height,
    x: (channel) => HEAT.left + (Math.min(channel, map.channels) / map.channels) * (HEAT.right - HEAT.left),
    y: (token) => HEAT.top + (Math.min(token, map.tokens) / map.tokens) * height,
  };
}

const boxPath = (left, top, right, bottom) => `M${left} ${top}H${right}V${bottom}H${left}z`;
// A single colour with varying opacity works in greyscale, in both themes and for colour-blind readers.
const opacityOf = (share) => 0.04 + 0.96 * share ** 2;

// One SVG path for each level, which keeps the DOM small.
function heatCells(map, { x, y }) {
  const paths = new Map();
  [...map.cells].forEach((letter, index) => {
    const token = Math.floor(index / map.columns) * map.tokensPerCell;
    const channel = (index % map.columns) * map.channelsPerCell;
    const box = boxPath(x(channel), y(token), x(channel + map.channelsPerCell), y(token + map.tokensPerCell));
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

function heatOverlay(map, { x, y, bottom }) {
  const edges = [
    ...map.tokenEdges.map((token) => `M${HEAT.left - 4} ${y(token)}H${HEAT.right + 4}`),
    ...map.channelEdges.map((channel) => `M${x(channel)} ${HEAT.top - 4}V${bottom + 4}`),
  ].join("");
  const padding = map.padding.map(([from, to]) => boxPath(HEAT.left, y(from), HEAT.right, y(to))).join("");
  return [
    padding && svg("path.hatched.padding", { d: padding }),
    svg("path.frame", { d: boxPath(HEAT.left, HEAT.top, HEAT.right, bottom) }),
    edges && [svg("path.edge-halo", { d: edges }), svg("path.edge", { d: edges })],
    spacedTicks([...map.tokenEdges, ...map.padding.flat()], map.tokens, y, 13).map((token) =>
      svg("text", { x: HEAT.left - 7, y: y(token) + 4, "text-anchor": "end" }, String(token)),
    ),
    spacedTicks(map.channelEdges, map.channels, x, 40).map((channel) =>
      svg("text", { x: x(channel), y: bottom + 17, "text-anchor": "middle" }, String(channel)),
    ),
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

function cellText(map, row, column) {
  const letter = map.cells[row * map.columns + column];
  const share = map.levels.indexOf(letter) / (map.levels.length - 1);
  const size = `${share === 0 ? "at most" : "about"} ${figure(map.low * (map.high / map.low) ** share, 2)}`;
  const span = (place, step, end) => spanText([place * step, Math.min(end, (place + 1) * step)]);
  const error = { _: "padding", "!": "not finite", "=": "no error" }[letter] ?? `error ${size}`;
  const tokens = span(row, map.tokensPerCell, map.tokens);
  return `${map.rowName || "row"} ${tokens}, channels ${span(column, map.channelsPerCell, map.channels)}: ${error}`;
}

// The pointer or the arrow keys select a cell, and `readout` shows its value.
function addCellCursor(picture, map, frame, readout) {
  const cursor = picture.appendChild(svg("path.cursor"));
  const within = (value, count) => Math.min(count - 1, Math.max(0, Math.floor(value)));
  let [row, column] = [0, 0];
  const pick = (toRow, toColumn) => {
    [row, column] = [within(toRow, map.cells.length / map.columns), within(toColumn, map.columns)];
    const [left, right] = [column, column + 1].map((each) => frame.x(each * map.channelsPerCell));
    const [top, bottom] = [row, row + 1].map((each) => frame.y(each * map.tokensPerCell));
    cursor.setAttribute("d", boxPath(left, top, right, bottom));
    readout.textContent = cellText(map, row, column);
  };
  picture.addEventListener("pointermove", (event) => {
    const { x, y } = pointIn(picture, event);
    const channel = ((x - HEAT.left) / (HEAT.right - HEAT.left)) * map.channels;
    pick((((y - HEAT.top) / frame.height) * map.tokens) / map.tokensPerCell, channel / map.channelsPerCell);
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
  const item = ({ rank, tokens, channels }) =>
    el("li", `rank ${rank}: ${map.rowName || "rows"} ${spans(tokens)}; channels ${spans(channels)}`);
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
      viewBox: `0 0 ${HEAT.width} ${frame.bottom + 22}`,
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
    map.rowName ? `${map.rowName} down, channels across` : "channels across",
    map.tokenEdges.length + map.channelEdges.length > 0 && "dashed: shard edge",
    (map.padding.length > 0 || map.cells.includes("_")) && "hatched: padding",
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
