// The head of the results: what to show, and its downloads.

import { does, h, select } from "./dom.js";

const DOWNLOADS = { html: "HTML", csv: "CSV", md: "Markdown", tex: "LaTeX" };
const TOPS = [1, 3, 5, 10, 20];

/** The options of `sweepflow report` as part of a query. An empty one is left to the file. */
export const queryOf = (options) => `&${new URLSearchParams(Object.entries(options).filter(([, value]) => value))}`;

export function resultsTitle(view, pathOf) {
  const link = (rest, label, name) =>
    h("a", { href: `api/${pathOf(rest)}${queryOf(view.options)}`, download: name, ...does("reload") }, label);
  return [
    h("h2", null, "Results"),
    !view.results.empty && h("span.choices", null,
      Object.entries(DOWNLOADS).map(([form, label]) => link(`report.${form}`, label, `${view.experiment}.${form}`)),
      !view.options.against && link("figures.zip", "Figures", `${view.experiment}-figures.zip`)),
  ];
}

export function resultsOptions({ options, results, experiment, experiments }) {
  const choose = (label, key, choices) => h("label", null, `${label.toLowerCase()} `, select(label, key, choices, options[key] ?? ""));
  const others = experiments.filter(({ name }) => name !== experiment).map(({ name }) => [name, name]);
  return [
    h("label", null, "metric ", h("input", {
      type: "search", value: options.metric, list: "metric-names", placeholder: "name, glob or name:min", "aria-label": "Metric", "data-set": "metric",
    })),
    h("datalist", { id: "metric-names" }, results.metrics?.map((value) => h("option", { value }))),
    h("label", null, "step ", select("Step", "at", [["", "as in the file"], ["last", "last"], ["best", "best"]], options.at ?? "")),
    choose("Stale results", "include_stale", [["", "left out"], ["true", "included"]]),
    others.length > 0 && choose("Compare against", "against", [["", "nothing"], ...others]),
    !options.against && choose("Show", "top", [["", "all rows"], ...TOPS.map((most) => [String(most), `top ${most}`])]),
  ];
}
