// What failed, by cause, and what waits, in the order in which it should start.

import { does, h, searchBox } from "./dom.js";
import { matches, nameTag } from "./names.js";
import { count, percent, span } from "./words.js";

export const PAGE_ROWS = 200;
const MOST_NAMED = 3;

export function failures(board) {
  const blocked = board.jobs.filter((job) => job.state === "blocked").length;
  if (!board.failures.length && !blocked) return [];
  return [
    h("div.title", null, h("h2", null, "Failed"),
      blocked > 0 && h("button.link", does("pick", { state: "blocked" }), `${count(blocked, "job")} blocked`)),
    h("div.scroll.causes", null, board.failures.map(({ reason, line, jobs }) => h("div.cause", null,
      h("button.plain", does("pick", jobs.length > 1 ? { ids: jobs, title: reason } : { id: jobs[0] }),
        h("b", null, `${jobs.length} × ${reason}`)),
      line && h("code.cut", { title: line }, line),
      h("div.named", null,
        jobs.slice(0, MOST_NAMED).map((id) => h("button.link", does("pick", { id }), nameTag(board.byId.get(id)))),
        jobs.length > MOST_NAMED && h("span.muted", null, `and ${jobs.length - MOST_NAMED} more`))))),
  ];
}

export function queue(board, { find, shown }) {
  const isQueued = (job) => ["waiting", "held"].includes(job.state);
  const [all, found] = [board.jobs.filter(isQueued), board.jobs.filter((job) => matches(job, find))];
  // First what no forecast will start: it waits for a person or for a file.
  const jobs = found.filter(isQueued);
  const theirs = board.othersWaiting.map((each) => otherJob(each, board.now));
  const rows = [...jobs, ...theirs.filter((job) => matches(job, find))].sort((a, b) => (a.start ?? 0) - (b.start ?? 0));
  const total = [all.length && count(all.length, "job"), theirs.length && count(theirs.length, "other")].filter(Boolean).join(" and ") || "empty";
  return [
    h("div.title", null, h("h2", null, "Queue"), h("span.muted", null, find && all.length ? `${jobs.length} of ${total}` : total),
      h("span.choices", null, searchBox("Find jobs", "find", find))),
    find && (found.length
      ? h("button.link", does("pick", { find }), `Choose ${found.length > 1 ? "all " : ""}${count(found.length, "matching job")}, queued or not`)
      : !rows.length && h("p.muted", null, "No job matches.")),
    h("div.scroll.waiting-list", null, jobList(rows, "queue", shown)),
  ];
}

/** A one-off command or a colleague's job, as a row of the queue. One with no forecast goes last. */
function otherJob({ user, job, gpus, share, start }, now) {
  const asks = share ? `${percent(share)} of a GPU` : gpus ? count(gpus, "GPU") : "cores or memory";
  const when = start > now ? `, in about ${span(start - now)}` : "";
  const labels = new Map();
  return { id: `${user}: ${job}`, theirs: true, state: "waiting", reason: `needs ${asks}${when}`, start: start ?? Number.MAX_VALUE, labels, short: labels };
}

/** `shown` has the number of rows that the user has asked for, by the list's name. */
export function jobList(jobs, list, shown) {
  const most = shown[list] ?? PAGE_ROWS;
  const rest = jobs.length - most;
  return [
    jobs.slice(0, most).map((job) => h(job.theirs ? "div.line" : "button.plain.line", job.theirs ? null : does("pick", { id: job.id }),
      h(`i.dot.${job.state}`, { title: job.state }), job.theirs ? h("span.job-name.theirs", null, job.id) : nameTag(job), h("span.muted", null, job.reason))),
    rest > 0 && h("button.link.more-rows", does("more", list), `Show ${Math.min(rest, PAGE_ROWS)} more${rest > PAGE_ROWS ? ` of ${rest.toLocaleString("en")}` : ""}`),
  ];
}
