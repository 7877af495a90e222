// Where the experiment's GPU-hours went, over all of its runs.

import { h, select, withCode } from "./dom.js";
import { count } from "./words.js";

// Each kind of work, and the state whose colour it has.
const KINDS = { results: "done", unfinished: "running", failed: "failed", repeated: "stale", pruned: "pruned" };
const COUNTS = ["jobs", "attempts"];
const PERIODS = [["", "all time"], ["24h", "last 24 hours"], ["7d", "last 7 days"], ["30d", "last 30 days"]];

export function usage({ rows, total, damaged, since }, advice) {
  const advised = advice.map((text) => h("p.remark.advice", null, withCode(text)));
  if (!total || (!total.gpu_hours && !since)) return advised;
  const kinds = Object.entries(KINDS).filter(([kind]) => kind !== "pruned" || total.pruned);
  // Short trials would show as nothing but zeros.
  const digits = total.gpu_hours >= 100 ? 1 : total.gpu_hours >= 1 ? 2 : 4;
  const line = (name, hours, counts) => h("tr", null,
    h("td", null, name),
    counts.map((number, place) => h("td.number", { "data-name": COUNTS[place] }, number.toLocaleString("en"))),
    ["gpu_hours", ...kinds.map(([kind]) => kind)].map((key) =>
      h("td.number", { "data-name": key in KINDS ? key : "all" }, hours[key] ? hours[key].toFixed(digits) : "0")),
    h("td", null, h("div.progress", null, kinds.map(([kind, state]) =>
      hours[kind] > 0 && h(`i.${state}`, { style: `width: ${(100 * hours[kind]) / total.gpu_hours}%` })))));
  const sum = (key) => rows.reduce((all, row) => all + row[key], 0);
  return [
    h("div.title", null, h("h2", null, "GPU-hours"), select("Period", "since", PERIODS, since),
      damaged > 0 && h("span.muted", null, `without ${count(damaged, "damaged record")}`)),
    h("div.scroll", null, h("table.figures.long-names", null,
      h("thead", null, h("tr", null, h("th", null, "entry"), [...COUNTS, "all"].map((name) => h("th.number", null, name)),
        kinds.map(([kind, state]) => h("th.number", null, h(`i.dot.${state}`), kind)), h("th"))),
      h("tbody", null, rows.map((row) => line(row.entry, row, [row.jobs, row.attempts]))),
      rows.length > 1 && h("tfoot", null, line("total", total, [sum("jobs"), sum("attempts")])))),
    advised,
  ];
}
