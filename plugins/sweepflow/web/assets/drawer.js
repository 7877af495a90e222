// The chosen job or jobs, and what can be done with them.

import { does, h } from "./dom.js";
import { taskUrl } from "./host.js";
import { jobList } from "./lists.js";
import { matches } from "./names.js";
import { byState, clock, count, span } from "./words.js";

const VERBS = { hold: "Hold", release: "Release", retry: "Retry", cancel: "Cancel", accept: "Accept" };

export function chosenJobs(board, { id, ids, entry, state, find, where = [] }) {
  const named = ids && new Set(ids);
  return board.jobs.filter((job) =>
    (id ?? job.id) === job.id && (entry ?? job.entry) === job.entry && (state ?? job.state) === job.state &&
    (!named || named.has(job.id)) && matches(job, find) &&
    where.every(([axis, value]) => (job.labels.get(axis) ?? null) === value));
}

export function drawer(board, view) {
  if (!view.choice) return [];
  const jobs = chosenJobs(board, view.choice);
  const job = view.choice.id && jobs[0];
  return [
    h("div.title", null, h("h2", null, titleOf(view.choice)),
      h("button.plain.close", { ...does("pick"), "aria-label": "Close" }, "✕")),
    job ? standing(job) : h("p.muted", null, byState(jobs).map(([s, its]) => `${its.length} ${s}`).join(", ") || "No jobs."),
    h("div.actions", null, buttons(jobs, view),
      job && h("a", { href: taskUrl(board, job.id), ...does("leave", taskUrl(board, job.id)) }, "Airflow task")),
    job ? view.detail?.id === job.id && detail(view.detail, board) : h("div", null, jobList(jobs, "drawer", view.shown)),
  ];
}

function titleOf({ id, title, entry, state, find, where = [] }) {
  const parts = [entry, ...where.map(([axis, value]) => `${axis}=${value ?? "–"}`), state, find && `“${find}”`];
  return id ?? title ?? (parts.filter(Boolean).join(" · ") || "single jobs");
}

function standing(job) {
  const axes = [...job.labels].map(([axis, value]) => `${axis}=${value}`);
  return [
    h("p", null, h(`span.badge.${job.state}`, null, job.state), " ", job.reason),
    h("p.muted", null, [...axes, job.width ? count(job.width, "GPU") : "no GPU"].join(" · ")),
  ];
}

/** What cannot be undone asks twice, in place: Airflow's frame allows no dialog. */
function buttons(jobs, view) {
  if (view.confirming) {
    return [
      h("button.action.danger", does("confirm"), `Yes, ${view.confirming.action} ${count(view.confirming.jobs.length, "job")}`),
      h("button.action", does("keep"), view.confirming.action === "cancel" ? "Keep" : "Leave stale"),
    ];
  }
  return Object.entries(VERBS).map(([action, verb]) => {
    const fit = jobs.filter((job) => job.can.includes(action)).length;
    const label = jobs.length > 1 ? `${verb} ${fit}` : verb;
    return fit > 0 && h("button.action", { ...does("act", action), disabled: view.busy }, label);
  });
}

function detail({ attempts, acceptances, environment, log, command, folder }, board) {
  const attempt = (each) => h("tr", null, [
    `#${each.number}`,
    each.cause || each.outcome,
    clock(each.started, board.now),
    span((each.ended ?? board.now) - each.started),
    each.gpus.length ? `GPU ${each.gpus}` : "",
  ].map((text) => h("td", null, text)));
  return [
    attempts.length > 0 && [h("h3", null, "Attempts"), h("table.attempts", null, attempts.slice(-10).map(attempt))],
    acceptances.length > 0 && [h("h3", null, "Accepted"), acceptances.map(({ time, user, reason, note }) =>
      h("p", null, reason, " ", h("span.muted", null, [clock(time, board.now), user, note].filter(Boolean).join(" · "))))],
    log.length > 0 && [h("h3", null, "End of the log"), h("div.log", null, h("pre", null, log.join("\n")))],
    h("h3", null, "Command"), h("pre", null, command),
    h("h3", null, "Folder"), h("pre", null, `$SWEEPFLOW_HOME/${folder}`),
    environment && [h("h3", null, "Environment"), environmentOf(environment)],
  ];
}

function environmentOf({ host, gpus, commit, python, packages }) {
  const versions = Object.entries(packages).map(([name, version]) => `${name} ${version}`);
  const facts = [host, ...new Set(gpus), commit && `commit ${commit.slice(0, 10)}`, python && `Python ${python}`];
  return [
    h("p", null, facts.filter(Boolean).join(" · ")),
    versions.length > 0 && h("details", null,
      h("summary", null, count(versions.length, "package")), h("pre", null, versions.join("\n"))),
  ];
}
