// The chosen job or jobs, and what can be done with them.

import { does, h } from "./dom.js";
import { taskUrl } from "./host.js";
import { lendForm } from "./lending.js";
import { jobList } from "./lists.js";
import { matches } from "./names.js";
import { byState, clock, count, gigabytes, percent, span } from "./words.js";

// Each action's button, and what it does.
const VERBS = {
  bump: ["Bump", "Move to the front of your queue"],
  hold: ["Hold", "Keep from starting"],
  pause: ["Pause", "Let running jobs save, free their GPUs, and hold them"],
  release: ["Release", "Let held and paused jobs start"],
  retry: ["Retry", "Queue again, with all that it blocked"],
  finish: ["Finish", "Let a pruned trial run to its end, from its checkpoint"],
  cancel: ["Cancel", "Stop, or keep from starting"],
  accept: ["Accept", "Declare a stale result good"],
};
/** The actions that ask twice, each with the button that says no. */
export const DECLINES = { pause: "Keep running", cancel: "Keep", accept: "Leave stale" };

export function chosenJobs(board, { id, ids, entry, state, find, where = [] }) {
  const named = ids && new Set(ids);
  return board.jobs.filter((job) =>
    (id ?? job.id) === job.id && (entry ?? job.entry) === job.entry && (state ?? job.state) === job.state &&
    (!named || named.has(job.id)) && matches(job, find) &&
    where.every(([axis, value]) => (job.labels.get(axis) ?? null) === value));
}

export function drawer(board, view) {
  if (!view.choice) return [];
  const title = h("div.title", null, h("h2", null, titleOf(view.choice)),
    h("button.plain.close", { ...does("pick"), "aria-label": "Close" }, "✕"));
  if (view.choice.lending) return [title, lendForm(board, view.choice.lending, view.busy)];
  const jobs = chosenJobs(board, view.choice);
  const job = view.choice.id && jobs[0];
  return [
    title,
    job ? standing(job, board) : h("p.muted", null, byState(jobs).map(([s, its]) => `${its.length} ${s}`).join(", ") || "No jobs."),
    h("div.actions", null, buttons(jobs, view),
      job && h("a", { href: taskUrl(board, job.id), ...does("leave", taskUrl(board, job.id)) }, "Airflow task")),
    job ? view.detail?.id === job.id && detail(view.detail, board) : h("div", null, jobList(jobs, "drawer", view.shown)),
  ];
}

function titleOf({ id, title, entry, state, find, where = [] }) {
  const parts = [entry, ...where.map(([axis, value]) => `${axis}=${value ?? "–"}`), state, find && `“${find}”`];
  return id ?? title ?? (parts.filter(Boolean).join(" · ") || "single jobs");
}

function standing(job, board) {
  const link = (choice, ...words) => [" ", h("button.link", does("pick", choice), words)];
  const users = job.service ? board.jobs.filter((each) => each.uses?.includes(job.id)).map((each) => each.id) : [];
  const axes = [...job.labels].map(([axis, value]) => `${axis}=${value}`);
  return [
    h("p", null, h(`span.badge.${job.state}`, null, job.state), " ", job.reason),
    h("p.muted", null, [...axes, job.asks, job.preemptible && "preemptible"].filter(Boolean).join(" · ")),
    job.service && h("p", null, "A service for", link({ ids: users, title: `users of ${job.id}` }, count(users.length, "job"))),
    job.uses && h("p", null, "Uses", job.uses.map((id) => link({ id }, id))),
  ];
}

/** What cannot be undone asks twice, in place: Airflow's frame allows no dialog. */
function buttons(jobs, view) {
  if (view.confirming) {
    return [
      h("button.action.danger", does("confirm"), `Yes, ${view.confirming.action} ${count(view.confirming.jobs.length, "job")}`),
      h("button.action", does("keep"), DECLINES[view.confirming.action]),
    ];
  }
  return Object.entries(VERBS).map(([action, [verb, title]]) => {
    // With none of them running, that would be a second Hold.
    if (action === "pause" && !jobs.some((job) => job.state === "running")) return null;
    const fit = jobs.filter((job) => job.can.includes(action)).length;
    const label = jobs.length > 1 ? `${verb} ${fit}` : verb;
    return fit > 0 && h("button.action", { ...does("act", action), disabled: view.busy, title }, label);
  });
}

function detail({ attempts, acceptances, environment, log, command, folder }, board) {
  const attempt = (each) => h("tr", null, [
    `#${each.number}`,
    each.cause || each.outcome,
    clock(each.started, board.now),
    span((each.ended ?? board.now) - each.started),
    each.gpus.length ? `GPU ${each.gpus}${each.share ? ` (${percent(each.share)})` : ""}` : "",
  ].map((text) => h("td", null, text)));
  return [
    attempts.length > 0 && [h("h3", null, "Attempts"), h("table.attempts", null, attempts.slice(-10).map(attempt)), peaks(attempts.at(-1))],
    acceptances.length > 0 && [h("h3", null, "Accepted"), acceptances.map(({ time, user, reason, note }) =>
      h("p", null, reason, " ", h("span.muted", null, [clock(time, board.now), user, note].filter(Boolean).join(" · "))))],
    log.length > 0 && [h("h3", null, "End of the log"), h("div.log", null, h("pre", null, log.join("\n")))],
    h("h3", null, "Command"), h("pre", null, command),
    h("h3", null, "Folder"), h("pre", null, `$SWEEPFLOW_HOME/${folder}`),
    environment && [h("h3", null, "Environment"), environmentOf(environment)],
  ];
}

function peaks({ peak_gpu_memory, peak_memory, gpu_percent }) {
  const used = [peak_gpu_memory && `${gigabytes(peak_gpu_memory)} on a GPU`, peak_memory >= 1e8 && `${gigabytes(peak_memory)} of memory`].filter(Boolean);
  return used.length > 0 && h("p.muted", null, `Peaked at ${used.join(" and ")}`, gpu_percent !== null && `, with ${Math.round(gpu_percent)}% GPU use`);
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
