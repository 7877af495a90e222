// One entry's jobs as a grid of states, with the other entries in a line each beneath it.

import { does, h, select } from "./dom.js";
import { byState, count, SIGNS } from "./words.js";

// As a choice of rows: the axes that leave few enough rows, and every axis but that of the columns.
const [AUTOMATIC, REST] = ["", "*"];
const [USUAL_ROWS, MOST_COLUMNS, MOST_CELLS] = [64, 16, 10000];
// Beyond either, a cell has counts in place of a square for each job.
const [MOST_SQUARES, MOST_IN_A_CELL] = [2000, 64];
// A cell with more squares than this has small ones.
const CROWD = 6;
const LEAST_FILL = 0.4;
// More rows than this, with at most so many columns and letters, stand side by side.
const [FLOW_ROWS, FLOW_COLUMNS, FLOW_LETTERS] = [14, 3, 24];
const [SQUARE_PX, LETTER_PX, ROW_HEAD_PX, NARROW_PX] = [24, 7, 150, 480];

export function matrix(board, view, width) {
  const entries = Map.groupBy(board.jobs, (job) => job.entry);
  if (!entries.size) return h("p.muted", null, "This experiment has no jobs.");
  const largest = [...entries.keys()].reduce((a, b) => (entries.get(b).length > entries.get(a).length ? b : a));
  const entry = entries.has(view.entry) ? view.entry : largest;
  const jobs = entries.get(entry);
  const axes = [...new Set(jobs.flatMap((job) => [...job.labels.keys()]))];
  // On a narrow screen a row's name stands above its squares.
  const room = width < NARROW_PX ? width : width - ROW_HEAD_PX;
  const { across, down, within } = layout(jobs, axes, view, room);
  const options = axes.map((axis) => [axis, axis]);
  const rows = [[AUTOMATIC, "automatic"], [REST, "all other axes"], ...options.filter(([axis]) => axis !== across)];
  return [
    h("div.title", null,
      h("h2", null, "Matrix"),
      entries.size > 1 && select("Entry", "entry", [...entries.keys()].map((each) => [each, nameOf(each)]), entry),
      axes.length > 1 && h("span.choices", null,
        h("label", null, "rows ", select("Rows", "rows", rows, view.rows)),
        h("label", null, "columns ", select("Columns", "columns", across ? options : [["", "none"], ...options], across)))),
    grid(jobs, entry, down, across ? [across] : [], room, width < NARROW_PX),
    h("p.muted.hint", null, within.length > 0 && `The jobs of a cell differ in ${within.join(", ")}.`),
    h("div.entries", null, [...entries].filter(([each]) => each !== entry).slice(0, 60).map(([each, its]) =>
      h("div", null, h("button.plain", does("pick", { entry: each }), nameOf(each)), squares(its, { entry: each }, its.length <= 24)))),
  ];
}

const nameOf = (entry) => entry || "single jobs";

/** The axis of the columns, those of the rows, and those that vary within a cell. */
function layout(jobs, axes, view, room) {
  const sizes = new Map(axes.map((axis) => [axis, new Set(jobs.map((job) => job.labels.get(axis))).size]));
  const bySize = axes.toSorted((a, b) => sizes.get(a) - sizes.get(b));
  // Sampled axes go together, and one of them as the columns would fill only a diagonal.
  const isFree = (axis) => new Set(jobs.map((job) => keyOf(job, axes.filter((each) => each !== axis)))).size * sizes.get(axis) <= jobs.length / LEAST_FILL;
  const fitting = bySize.findLast((axis) => sizes.get(axis) <= Math.min(MOST_COLUMNS, room / SQUARE_PX) && isFree(axis));
  const across = axes.includes(view.columns) ? view.columns : fitting;
  const rest = axes.filter((axis) => axis !== across && sizes.get(axis) > 1);
  let down = view.rows !== across && axes.includes(view.rows) ? [view.rows] : rest;
  if (down === rest && view.rows !== REST) {
    while (new Set(jobs.map((job) => keyOf(job, down))).size > USUAL_ROWS) {
      const most = bySize.findLast((axis) => down.includes(axis));
      down = down.filter((axis) => axis !== most);
    }
  }
  return { across, down, within: rest.filter((axis) => !down.includes(axis)) };
}

const keyOf = (job, axes) => JSON.stringify(axes.map((axis) => [axis, job.labels.get(axis) ?? null]));

function grid(jobs, entry, down, across, room, narrow) {
  const [rows, columns] = [down, across].map((axes) => Map.groupBy(jobs, (job) => keyOf(job, axes)));
  const choice = (...keys) => ({ entry, where: keys.flatMap((key) => JSON.parse(key)) });
  if (rows.size * columns.size > MOST_CELLS) {
    return h("div", null, h("p.muted", null, `These axes make ${count(rows.size * columns.size, "cell")}.`), squares(jobs, choice(), false));
  }
  const words = ([job], axes) => axes.map((axis) => job.short.get(axis) ?? "–").join(" · ");
  const head = (key, its, axes, scope) => h("th", { scope }, h("button.plain",
    { ...does("pick", choice(key)), title: JSON.parse(key).map(([axis, value]) => `${axis}=${value ?? "–"}`).join("\n") },
    words(its, axes) || (scope === "row" ? nameOf(entry) : "")));
  // A heading may take two lines. One that needs more is turned upright.
  const longest = Math.max(...[...columns.values()].map((its) => words(its, across).length));
  const upright = Math.min(longest, Math.max(longest / 2, 8)) * LETTER_PX > room / columns.size;
  const singly = (its) => its.length <= 1 || (its.length <= MOST_IN_A_CELL && jobs.length <= MOST_SQUARES);
  const letters = [...rows.values()].reduce((most, its) => Math.max(most, words(its, down).length), 0);
  const flows = rows.size > FLOW_ROWS && columns.size <= FLOW_COLUMNS && letters <= FLOW_LETTERS && jobs.length <= rows.size * columns.size;
  const look = flows ? ".flow" : `${upright ? ".upright" : ""}${narrow ? ".narrow" : ""}`;
  const corner = [down.join(" · "), ...across].filter(Boolean).join(" \\ ");
  return h("div", null,
    h("p.muted.hint", null, columns.size * SQUARE_PX > room && `${count(columns.size, "column")}: scroll sideways for the rest →`),
    h(`div.scroll.grid${look}`, null, h("table", { style: `--columns: ${columns.size}; --name: ${(letters + 2) * LETTER_PX}px` },
      h("tr", null, h("td.muted", null, corner), [...columns].map(([key, its]) => head(key, its, across, "col"))),
      [...rows].map(([row, its]) => {
        const cells = Map.groupBy(its, (job) => keyOf(job, across));
        const cell = (column, own = cells.get(column) ?? []) => h("td", null, squares(own, choice(row, column), singly(own)));
        return h("tr", null, head(row, its, down, "row"), [...columns.keys()].map((column) => cell(column)));
      }))));
}

/** A square for each job or, unless `singly`, one for each state with its count. */
function squares(jobs, choice, singly) {
  const square = (state, chosen, title, text) =>
    h(`button.square.${state}`, { ...does("pick", chosen), title, "aria-label": title }, text);
  return h(singly && jobs.length > CROWD ? "div.squares.crowd" : "div.squares", null, singly
    ? jobs.map((job) => square(job.state, { id: job.id }, `${job.id}: ${job.state}`, SIGNS[job.state]))
    : byState(jobs).map(([state, its]) =>
      square(state, { ...choice, state }, `${its.length} ${state}`, `${SIGNS[state]} ${its.length}`)));
}
