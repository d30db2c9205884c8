// Unpacks the data that report/page.cpp embedded in the page.

export const data = JSON.parse(document.getElementById("data").textContent);

export const combinations = data.combinations.map((row, index) => {
  const each = { index, isNew: false };
  data.fields.forEach((field, column) => {
    each[field] = data.texts[row[column]];
  });
  if (each.rerunStart) each.rerun = each.rerunStart + each.quotedId;
  return each;
});

for (const index of data.newlyFailing.flat()) combinations[index].isNew = true;

export const combinationsById = new Map(combinations.map((each) => [each.id, each]));
export const detailsByIndex = new Map(data.details);
export const latestRun = data.runs.at(-1);

// In the order that report/page_encoding.cpp writes.
const TAP_TEXTS = ["tap", "state", "shape", "note", "block", "phase"];
const TAP_FIGURES = [
  "sample",
  "ratio",
  "limit",
  "relativeError",
  "maxDifference",
  "meanDifference",
  "mismatched",
  "elements",
  "referenceSize",
  "variantSize",
];

const STEP_FIGURES = ["step", "inputError", "resultError", "noise", "ratio", "diverged", "missingTaps"];

const numbersIn = (line) => line.split(" ").map((word) => (word === "inf" ? Infinity : Number(word)));

export const stepRows = (text) =>
  text
    .split(";")
    .map((line) => Object.fromEntries(numbersIn(line).map((value, i) => [STEP_FIGURES[i], value])));

export function tapRows(trace) {
  return trace.rows.split(";").map((line) => {
    const values = numbersIn(line);
    const row = Object.fromEntries([
      ...TAP_TEXTS.map((name, column) => [name, data.texts[values[column]]]),
      ...TAP_FIGURES.map((name, column) => [name, values[TAP_TEXTS.length + column]]),
    ]);
    row.isFirst = row.tap === trace.first;
    row.label = (row.isFirst && trace.firstLabel) || row.tap;
    return row;
  });
}
