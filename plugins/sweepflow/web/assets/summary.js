// The head of the page: how far the run is, and when it will end.

import { does, h, select, withCode } from "./dom.js";
import { byState, clock, span } from "./words.js";

export function summary(board, view) {
  const groups = byState(board.jobs);
  return [
    h("div.headline", null,
      h("div.name", null, name(board, view), badges(board, view), h("p.muted.cut", null, board.description)),
      times(board)),
    h("div.progress", null, groups.map(([state, jobs]) => h(`i.${state}`, { style: `flex-grow: ${jobs.length}` }))),
    h("div.tally", null, groups.map(([state, jobs]) =>
      h("button.plain", does("pick", { state }), h(`i.dot.${state}`), h("b", null, jobs.length.toLocaleString("en")), ` ${state}`)),
      groups.length > 1 && h("button.link", does("pick", { title: "all jobs" }), "all jobs"),
      !board.rehearsal && view.results.leader && h("button.plain.leader", does("results"),
        h("span.muted", null, board.active ? "Best so far " : "Best "), h("b", null, view.results.leader))),
    board.notes.map((note) => h("p.note", null, withCode(note))),
  ];
}

function name(board, view) {
  if (view.experiments.length < 2) return h("h1", null, board.experiment);
  const options = view.experiments.map(({ name, active }) =>
    [name, active && name !== board.experiment ? `${name} (running)` : name]);
  return h("h1", null, select("Experiment", "experiment", options, board.experiment));
}

function badges(board, view) {
  const state = board.active ? "running" : board.run ? "ended" : "no run";
  return [
    h(board.active ? "span.badge.running" : "span.badge", null, state),
    board.rehearsal && h("span.badge", null, "rehearsal"),
    board.rehearsal && !board.active && h("button.link", does("real", true), "Show the real jobs"),
    view.real && !board.run && h("button.link", does("real", false), "Show the rehearsal"),
  ];
}

function times(board) {
  const time = (label, moment) => moment && h("div", null,
    h("dt", null, label),
    h("dd", null, h("b", null, clock(moment, board.now)), " ", h("span.muted", null,
      moment > board.now ? `in ${span(moment - board.now)}` : `${span(board.now - moment)} ago`)));
  const own = board.timeline.filter((bar) => bar.experiment === board.experiment && bar.kind !== "forecast");
  const unforeseen = board.jobs.some((job) => ["waiting", "held"].includes(job.state) && !job.start);
  return h("dl.times", null,
    time("Began", own.length ? own.reduce((first, bar) => Math.min(first, bar.start), Infinity) : null),
    time("First look", board.firstLook),
    board.active
      ? time(unforeseen ? "What can run ends" : "Ends", board.expectedEnd)
      : time("Ended", own.reduce((last, bar) => Math.max(last, bar.end), 0) || null));
}
