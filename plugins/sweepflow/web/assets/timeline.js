// The lanes of the timeline: attempts as they were, and the forecast.

import { does, h } from "./dom.js";
import { wordsOf } from "./names.js";
import { clock, count, day, percent, timeOfDay } from "./words.js";

const TICKS = [5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800];
// Neighbours of one kind that are narrower than this are drawn as one bar.
const SLIVER_PX = 3;
const [LETTER_PX, TICK_PX, LINE_PX] = [5.9, 76, 22];
const MOST_CPU_LANES = 4;
const LOOKS = { done: "done", running: "running", forecast: "forecast", failed: "failed", pruned: "pruned", preempted: "held" };

export const isOurs = (use, board) => !use.owner && use.experiment === board.experiment && (use.many || board.byId.has(use.job));
export const opener = (use, board) => (isOurs(use, board) && !use.many ? does("pick", { id: use.job }) : null);

/** The full name of what a bar or a GPU's tenant stands for. */
export function nameOf(use, board) {
  if (use.many) return count(use.many, "job");
  if (isOurs(use, board)) return use.job;
  const what = [use.experiment, use.job].filter(Boolean).join("/");
  return [use.owner, what].filter(Boolean).join(": ") || "another job";
}

export function scaleOf(bars, pixels) {
  if (!bars.length) return null;
  const start = bars.reduce((first, bar) => Math.min(first, bar.start), Infinity);
  const length = Math.max(bars.reduce((last, bar) => Math.max(last, bar.end), 0) - start, 1);
  const at = (moment) => `${(((moment - start) / length) * 100).toFixed(2)}%`;
  return { start, length, at, pixels, pixelsOf: (seconds) => (seconds / length) * pixels };
}

/** One lane, as high as `lines` lines of text. */
export function lane(bars, board, scale, lines = 1) {
  return h("div.lane", { style: `--lines: ${Math.min(lines, 2)}` }, scale && merged(stacked(bars), scale).map((bar) => stretch(bar, board, scale, lines)));
}

/** Lanes for bars that have no GPU to tell them apart. A running job keeps its lane for its forecast. */
export function sideBySide(bars) {
  const lanes = [];
  for (const bar of bars.toSorted((a, b) => a.start - b.start)) {
    const after = (fits) => lanes.find((each) => fits(each.at(-1)));
    const found = after((last) => last.kind === "running" && last.job === bar.job) ??
      after((last) => last.kind !== "running" && last.end <= bar.start) ?? lanes[MOST_CPU_LANES - 1];
    if (found) found.push(bar);
    else lanes.push([bar]);
  }
  return lanes;
}

/** The bars by their start, each with its `top` and `height` as parts of the lane. Shares of a GPU lie above each other. */
export function stacked(bars) {
  const slack = 1e-6;
  let open = [];
  const order = (a, b) => a.start - b.start || goesOn(b) - goesOn(a);
  const running = new Map(bars.filter((bar) => bar.kind === "running").map((bar) => [keyOf(bar), bar]));
  const goesOn = (bar) => bar.kind === "forecast" && running.get(keyOf(bar))?.end === bar.start;
  const tops = new Map();
  return bars.toSorted(order).map((bar) => {
    const height = bar.share || 1;
    open = open.filter((other) => other.end > bar.start + slack);
    const isFree = (top) => top + height < 1 + slack && open.every((other) => top + height < other.top + slack || top > other.top + other.height - slack);
    const places = [0, ...open.map((other) => other.top + other.height)].sort((a, b) => a - b);
    const top = goesOn(bar) ? tops.get(keyOf(bar)) : (places.find(isFree) ?? 1 - height);
    const placed = { ...bar, top, height, goesOn: goesOn(bar) };
    tops.set(keyOf(bar), top);
    open.push(placed);
    return placed;
  });
}

const keyOf = (bar) => `${bar.owner}/${bar.experiment}/${bar.job}`;

function merged(bars, scale) {
  const [drawn, lasts] = [[], new Map()];
  for (const bar of bars) {
    const last = lasts.get(bar.top);
    const thin = scale.pixelsOf(bar.end - bar.start) < SLIVER_PX;
    const joins = thin && last?.thin && scale.pixelsOf(bar.start - last.end) < SLIVER_PX / 4;
    if (joins && ["kind", "experiment", "owner", "height"].every((key) => last[key] === bar[key])) {
      Object.assign(last, { end: Math.max(last.end, bar.end), many: (last.many ?? 1) + 1 });
    } else {
      drawn.push({ ...bar, thin });
      lasts.set(bar.top, drawn.at(-1));
    }
  }
  return drawn;
}

function stretch(bar, board, scale, lines) {
  const ours = isOurs(bar, board);
  const look = !ours ? "foreign" : bar.goesOn ? "rest" : (LOOKS[bar.kind] ?? "cancelled");
  const name = nameOf(bar, board);
  const words = ours && !bar.many ? wordsOf(board.byId.get(bar.job)) : [name];
  const place = `left: ${scale.at(bar.start)}; width: ${scale.at(scale.start + bar.end - bar.start)}`;
  return h(`span.bar.${look}${bar.share ? ".share" : ""}`, {
    ...opener(bar, board),
    style: `${place}; top: ${bar.top * 100}%; height: ${bar.height * 100}%`,
    title: `${name}\n${bar.kind}, ${clock(bar.start, board.now)} to ${clock(bar.end, board.now)}${bar.share ? `, ${percent(bar.share)} of the GPU` : ""}`,
  }, bar.height * lines * LINE_PX >= 12 && labelOf(words, scale.pixelsOf(bar.end - bar.start)));
}

/** As many of the last words as fit, since those are the ones that tell neighbours apart. */
function labelOf(words, pixels) {
  const tails = words.map((_, first) => words.slice(first).join(" "));
  return tails.find((text) => (text.length + 2) * LETTER_PX < pixels);
}

/** The times above the lanes, as many as have room. */
export function ticks(scale) {
  const step = TICKS.find((each) => scale.pixelsOf(each) >= TICK_PX) ?? (scale.length * TICK_PX) / scale.pixels;
  const zone = new Date(scale.start * 1000).getTimezoneOffset() * 60;
  const found = [];
  for (let at = Math.ceil((scale.start - zone) / step) * step + zone; at < scale.start + scale.length; at += step) {
    const time = timeOfDay(at, step < 60);
    const text = step >= 86400 || time === "00:00" ? day(at) : time;
    const fits = scale.pixelsOf(at - scale.start) + (text.length + 2) * LETTER_PX < scale.pixels;
    if (fits) found.push(h("span", { style: `left: ${scale.at(at)}` }, text));
  }
  return found;
}

/** Lines across the lanes. A label goes to whichever side has room, or is left out. */
export function marks(board, scale) {
  const taken = [[-Infinity, 0], [scale.pixels, Infinity]];
  const mark = (kind, label, moment) => {
    if (!board.active || !moment) return null;
    const [x, width] = [scale.pixelsOf(moment - scale.start), (label.length + 2) * LETTER_PX];
    const room = [[x - width, x], [x, x + width]].find(([from, to]) => taken.every(([start, end]) => to <= start + 0.5 || from >= end - 0.5));
    if (room) taken.push(room);
    return h(`span.mark.${kind}`, { style: `left: ${scale.at(moment)}` }, room && h(room[0] < x ? "span.before" : "span.after", null, label));
  };
  return [mark("now", "now", board.now), mark("end", "end", board.expectedEnd), mark("look", "first look", board.firstLook)];
}
