// Draws an image or some frames of a video: the reference, the variant and their difference.
// report/pictures.cpp writes the data.

import { data } from "./data.js";
import { el, svg } from "./dom.js";
import { counted, figure } from "./format.js";

// The level of the largest finite difference. One more means that only one side is finite.
const TOP_LEVEL = 254;
const NOT_FINITE_COLOUR = [0, 255, 255];
// A picture narrower than this is enlarged, and its pixels should stay sharp.
const SHARP_BELOW = 160;

const bytesOf = (index) => Uint8Array.from(atob(data.texts[index]), (letter) => letter.charCodeAt(0));

// From black over red and yellow to white, so that the brightness alone tells the size.
const levelColour = (level) =>
  level > TOP_LEVEL ? NOT_FINITE_COLOUR : [0, 1, 2].map((part) => ((3 * level) / TOP_LEVEL - part) * 255);

function pixelCanvas(width, height, colourAt, attributes) {
  const canvas = el(width < SHARP_BELOW ? "canvas.sharp" : "canvas", { width, height, ...attributes });
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) image.data.set([...colourAt(pixel), 255], 4 * pixel);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function shardOverlay(shards, width, height, hasLabels) {
  const d = shards.edges.map(([x0, y0, x1, y1]) => `M${x0} ${y0}L${x1} ${y1}`).join("");
  // A region that starts late in a row has no room for its label there.
  const label = ([x, y, text]) => {
    const side = x > 0.7 * width ? "right: 0" : `left: ${(100 * x) / width}%`;
    return el("span.ranks", { style: `${side}; top: min(${(100 * y) / height}%, 100% - 1.4em)` }, text);
  };
  return [
    svg("svg", { viewBox: `0 0 ${width} ${height}` }, svg("path.edge-halo", { d }), svg("path.edge", { d })),
    hasLabels && shards.labels.length <= 8 && shards.labels.map(label),
  ];
}

function frameRow(pictures, frame, readout) {
  const { shrink, largest } = pictures;
  const [width, height] = [pictures.columns, pictures.rows].map((size) => Math.ceil(size / shrink));
  const name = `${pictures.isVideo ? "frame" : "image"} ${frame.index}`;
  const levels = bytesOf(frame.difference);
  const colours = (index) => {
    const bytes = bytesOf(index);
    return (pixel) => bytes.subarray(3 * pixel, 3 * pixel + 3);
  };
  const onpointermove = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const cell = (share, count) => Math.min(count - 1, Math.max(0, Math.floor(share * count)));
    const x = cell((event.clientX - box.left) / box.width, width);
    const y = cell((event.clientY - box.top) / box.height, height);
    const level = levels[y * width + x];
    const size = level > TOP_LEVEL ? "not finite" : figure((level / TOP_LEVEL) * largest, 2);
    const bound = level > 0 && level <= TOP_LEVEL ? "up to " : "";
    readout.textContent = `row ${y * shrink}, column ${x * shrink}: difference ${bound}${size}`;
  };
  const picture = (side, colourAt) =>
    el(
      `div.picture.${side}`,
      { onpointermove },
      pixelCanvas(width, height, colourAt, { role: "img", "aria-label": `${side}, ${name}` }),
      frame.shards && shardOverlay(frame.shards, width * shrink, height * shrink, side === "difference"),
    );
  const worst = frame.index === pictures.worstFrame && largest > 0 && ", with the largest difference";
  return [
    pictures.frameCount > 1 && el("p.frame-name", name, worst),
    picture("reference", colours(frame.reference)),
    picture("variant", colours(frame.variant)),
    picture("difference", (pixel) => levelColour(levels[pixel])),
  ];
}

function pictureFacts({ isLatent, channels, columns, rows, frameCount, isVideo, black, white, shrink }) {
  const shown = channels < 3 ? "the first is shown as grey" : "the first three are shown as colours";
  return [
    frameCount > 1 && `${counted(frameCount, isVideo ? "frame" : "image")} of `,
    `${columns} × ${rows}, with values from ${figure(black)} to ${figure(white)}. `,
    isLatent && `These are latents, not pixels: of ${counted(channels, "channel")}, ${shown}. `,
    shrink > 1 && `Each dot of the difference is the largest of ${shrink} × ${shrink} pixels.`,
  ];
}

function shardKey({ grid, rows, columns, frames, hasRanks }) {
  if (!grid) return hasRanks && "No shard edges: the taps do not show where the shards lie in the picture.";
  if (frames.some((frame) => !frame.shards)) return "The shards are too fine to draw.";
  const isOfPixels = grid[1] === rows && grid[2] === columns;
  const size = (grid[0] > 1 ? grid : grid.slice(1)).join(" × ");
  return `dashed: shard edge${isOfPixels ? "" : `, if the tokens are a grid of ${size}`}`;
}

export function picturePart(pictures) {
  const { largest, black, white } = pictures;
  const levels = new Set(pictures.frames.flatMap((frame) => [...new Set(bytesOf(frame.difference))]));
  const readout = el("p.readout", "Point at a picture for the difference there.");
  const what = `${pictures.tap}, sample ${pictures.sample}${pictures.twin ? ", in the float32 twin" : ""}`;
  const scale = pixelCanvas(TOP_LEVEL + 1, 1, levelColour, { "aria-hidden": "true" });
  const gain = largest > 0 ? `, amplified ${figure((white - black) / largest)}×` : "";
  return el(
    "figure.pictures",
    el("h3", "Pictures of ", el("span.name", what)),
    el("p.quiet", pictureFacts(pictures)),
    el(
      "div.frames",
      el("p.side", pictures.againstOneRank ? "the same patch on one rank" : "reference"),
      el("p.side", "variant"),
      el("p.side", levels.size === 1 && levels.has(0) ? "no difference" : `difference${gain}`),
      pictures.frames.map((frame) => frameRow(pictures, frame, readout)),
    ),
    el(
      "p.key",
      el("span.shard-key", shardKey(pictures)),
      levels.has(TOP_LEVEL + 1) && el("span", "cyan: not finite"),
      largest > 0 && el("span.scale", "0", scale, figure(largest)),
    ),
    readout,
  );
}
