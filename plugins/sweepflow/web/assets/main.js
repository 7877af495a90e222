// Fetches the board again and again, draws it, and carries out what is clicked.

import { readAddress, writeAddress } from "./address.js";
import { does, draw, h } from "./dom.js";
import { chosenJobs, DECLINES, drawer } from "./drawer.js";
import { gpus } from "./gpus.js";
import { ask, followTheme, leaveFor, NoAnswer, Refusal, SignedOut, signInUrl } from "./host.js";
import { lentInWords, loanInForm } from "./lending.js";
import { failures, PAGE_ROWS, queue } from "./lists.js";
import { matrix } from "./matrix.js";
import { nameJobs } from "./names.js";
import { queryOf, resultsOptions, resultsTitle } from "./results.js";
import { summary } from "./summary.js";
import { usage } from "./usage.js";
import { timeOfDay } from "./words.js";

const REFRESH_MS = 2000;
const RESULTS_MS = 10000;
// On a large plan, rest this many times as long as an answer took: the same server answers the tasks.
const REST_FACTOR = 10;
// A laptop may have slept in the middle of a request.
const LONGEST_REST_MS = 300000;
const restAfter = (took) => Math.min(took * REST_FACTOR, LONGEST_REST_MS);
const OPTIONS = ["metric", "at", "include_stale", "against", "top"];
const LAYOUT = ["entry", "rows", "columns", "find"];

const pinned = new URLSearchParams(location.search).get("dag");
const element = (id) => document.getElementById(id);
// What the user has chosen. An answer that arrives for an earlier view is dropped.
let view = viewInAddress();
let board = null;
let looks = 0;
let timer, toastTimer;

function viewOf(experiment, experiments, real = false) {
  const parts = { results: { due: 0, ended: null, html: "" }, usage: { due: 0, since: "" } };
  return { experiment, experiments, real, choice: null, options: {}, shown: {}, ...parts };
}

function viewInAddress() {
  const { experiment, job, real } = readAddress(["experiment", "job", "real"]);
  const chosen = { choice: job ? { id: job } : null, options: readAddress(OPTIONS), ...readAddress(LAYOUT) };
  return { ...viewOf(pinned ?? experiment, [], real === "true"), ...chosen };
}

function keepInAddress() {
  const of = (keys, values) => Object.fromEntries(keys.map((key) => [key, values[key]]));
  const chosen = { experiment: !pinned && view.experiment, job: view.choice?.id, real: view.real };
  writeAddress({ ...chosen, ...of(LAYOUT, view), ...of(OPTIONS, view.options) });
}

const pathOf = (rest) => `dags/${encodeURIComponent(view.experiment)}/${rest}?real=${view.real}`;

async function refresh() {
  clearTimeout(timer);
  const look = ++looks;
  let rest = REFRESH_MS;
  try {
    if (!document.hidden || !board) rest = Math.max(rest, restAfter(await load(() => look === looks)));
  } catch (error) {
    if (look === looks) showTrouble(error);
  }
  if (look === looks) timer = setTimeout(refresh, rest);
}

function showTrouble(error) {
  const expected = [Refusal, SignedOut, NoAnswer].some((kind) => error instanceof kind);
  if (!expected) reportError(error);
  draw("trouble", expected ? error.message : `The board could not be drawn: ${error.message}.`,
    board && ` This is how things stood at ${timeOfDay(board.now, true)}.`,
    error instanceof NoAnswer && " The board keeps trying.",
    error instanceof SignedOut && [" ", h("a", { href: signInUrl(), ...does("leave", signInUrl()) }, "Sign in again")]);
}

/** Returns how long the board took. */
async function load(isLatest) {
  if (!pinned) {
    view.experiments = await ask("experiments");
    if (!view.experiments.length) throw new Refusal("There is no experiment yet. Start one with: sweepflow run FILE");
    if (!view.experiments.some(({ name }) => name === view.experiment)) {
      if (view.experiment) toast(`There is no experiment ${view.experiment}.`);
      view = viewOf(view.experiments[0].name, view.experiments);
    }
  }
  const began = performance.now();
  const fresh = await ask(pathOf("board"));
  const took = performance.now() - began;
  if (!isLatest()) return 0;
  board = unpacked(fresh);
  draw("trouble");
  render();
  await Promise.all([loadDetail(), loadResults(), loadUsage()]);
  return took;
}

function unpacked(fresh) {
  for (const job of fresh.jobs) job.labels = new Map(job.labels);
  nameJobs(fresh.jobs, fresh.shortLabels);
  const bar = ([experiment, job, kind, start, end, gpus, share, owner]) => ({ experiment, job, kind, start, end, gpus, share, owner });
  return { ...fresh, byId: new Map(fresh.jobs.map((job) => [job.id, job])), timeline: fresh.timeline.map(bar) };
}

async function loadDetail() {
  const id = view.choice?.id;
  if (!board.mayReadOutput || !board.byId.has(id)) return;
  const detail = await ask(pathOf(`jobs/${encodeURIComponent(id)}`));
  if (view.choice?.id !== id) return;
  view.detail = detail;
  draw("drawer", drawer(board, view));
}

const endings = () => String([board.plan, ["done", "pruned", "stale", "failed"].map((state) => chosenJobs(board, { state }).length)]);

/** A part is loaded when a job has ended or the file has changed, and now and then: a metrics file may change at any time. */
function isDue(part) {
  const wanted = endings() !== part.ended || performance.now() > part.next;
  return wanted && !board.rehearsal && performance.now() >= part.due;
}

function nextLoad(began, ended) {
  const now = performance.now();
  return { ended, next: now + RESULTS_MS, due: now + restAfter(now - began) };
}

async function loadUsage() {
  const [part, began, ended] = [view.usage, performance.now(), endings()];
  if (!isDue(part)) return;
  Object.assign(part, await ask(pathOf("usage") + queryOf({ since: part.since })), nextLoad(began, ended));
  if (part === view.usage) render();
}

async function loadResults() {
  const [results, ended] = [view.results, endings()];
  if (!board.mayReadOutput || !isDue(results)) return;
  const began = performance.now();
  const [answer, experiments] = await Promise.all([
    ask(pathOf("results") + queryOf(view.options)).catch(refusalAsResults),
    pinned ? ask("experiments") : view.experiments,
  ]);
  if (results !== view.results) return;
  if (answer.html !== results.html) showReport(answer.html);
  view.experiments = experiments;
  Object.assign(results, answer, nextLoad(began, ended));
  draw("downloads", resultsTitle(view, pathOf));
  draw("options", resultsOptions(view));
  render();
}

/** A mistyped metric is told where it was typed, and the rest of the board goes on. */
function refusalAsResults(error) {
  if (!(error instanceof Refusal) || !Object.values(view.options).some(Boolean)) throw error;
  return { html: h("p.note", null, error.message).outerHTML, empty: true };
}

function showReport(html) {
  const folds = () => [...element("report").querySelectorAll(".more")];
  const open = folds().map((fold) => fold.open);
  const tables = () => [...element("report").querySelectorAll(".scroll")];
  const scrolled = tables().map((table) => [table.scrollLeft, table.scrollTop]);
  element("results").hidden = false;
  // The server's template has escaped all that came from a user or a job.
  element("report").innerHTML = html;
  folds().forEach((fold, place) => (fold.open = open[place] ?? false));
  // A long table opens at its best row.
  const atBest = (table) => [0, (table.querySelector("tr.best")?.offsetTop ?? 0) - table.clientHeight / 2];
  tables().forEach((table, place) => table.scrollTo(...(scrolled[place] ?? atBest(table))));
}

function setOption(name, value) {
  view.options = { ...view.options, [name]: value.trim() };
  keepInAddress();
  return reloadResults();
}

function reloadResults() {
  view.results = { ...view.results, due: 0, ended: null };
  return refresh();
}

function render() {
  document.querySelector("main").hidden = false;
  element("results").hidden = board.rehearsal || !view.results.html;
  draw("summary", summary(board, pinned ? { ...view, experiments: [] } : view));
  draw("gpus", gpus(board, widthOf("gpus")));
  draw("matrix", matrix(board, view, widthOf("matrix")));
  draw("failures", failures(board));
  draw("queue", queue(board, view));
  draw("usage", board.rehearsal ? [] : usage(view.usage, board.advice));
  draw("drawer", drawer(board, view));
  keepInAddress();
}

/** The pixels inside a section. An empty one is not laid out, so it gets something to hold first. */
function widthOf(id) {
  if (!element(id).firstChild) draw(id, h("div"));
  return element(id).firstChild.clientWidth;
}

function change(changes) {
  Object.assign(view, changes);
  render();
}

function toast(text) {
  draw("toast", text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => draw("toast"), 8000);
}

/** Returns whether it was done. */
async function post(path, body, words) {
  change({ confirming: null, busy: true });
  const done = await ask(pathOf(path), body).then(({ said }) => {
    toast(words ?? said.join(". "));
    return true;
  }, (error) => {
    const unsure = "Airflow did not answer, so this may not have been done. Look again when the board is back.";
    toast(error instanceof NoAnswer ? unsure : `That did not work: ${error.message}`);
    return false;
  });
  view.busy = false;
  await refresh();
  return done;
}

const send = (action, jobs) => post(`actions/${action === "finish" ? "retry" : action}`, { run: board.run, jobs });

function turnTo(experiment, real) {
  view = viewOf(experiment, view.experiments, real);
  for (const id of ["drawer", "options", "queue", "report"]) draw(id);
  document.querySelector("main").hidden = true;
  return refresh();
}

const handlers = {
  ...Object.fromEntries(OPTIONS.map((name) => [name, (value) => setOption(name, value)])),
  experiment: (name) => turnTo(name, false),
  real: (real) => turnTo(view.experiment, real),
  since(since) {
    view.usage = { ...view.usage, since, due: 0, ended: null };
    return refresh();
  },
  entry: (entry) => change({ entry }),
  rows: (rows) => change({ rows }),
  columns: (columns) => change({ columns }),
  find: (find) => change({ find, shown: {} }),
  more: (list) => change({ shown: { ...view.shown, [list]: (view.shown[list] ?? PAGE_ROWS) + PAGE_ROWS } }),
  // What is downloaded is read afresh, and the page must not disagree with it.
  reload: reloadResults,
  pick(choice) {
    change({ choice, confirming: null, shown: { ...view.shown, drawer: PAGE_ROWS } });
    if (choice) element("drawer").focus();
    loadDetail().catch((error) => toast(error.message));
  },
  act(action) {
    const jobs = chosenJobs(board, view.choice).filter((job) => job.can.includes(action)).map((job) => job.id);
    return action in DECLINES ? change({ confirming: { action, jobs } }) : send(action, jobs);
  },
  // The second click of a double click on Cancel is no answer to its question.
  confirm: (_, event) => event.detail < 2 && send(view.confirming.action, view.confirming.jobs),
  lending: () => handlers.pick({ lending: board.now, title: "Lend GPUs" }),
  async lend() {
    const loan = loanInForm();
    if (loan && (await post("loans/lend", loan, lentInWords(loan, board)))) handlers.pick(null);
  },
  takeBack: (gpus) => post("loans/end", { gpus }),
  results: () => element("results").scrollIntoView({ behavior: "smooth" }),
  keep: () => change({ confirming: null }),
  leave(url, event) {
    event.preventDefault();
    leaveFor(url);
  },
};

addEventListener("click", (event) => {
  const data = event.target.closest("[data-do]")?.dataset;
  if (data) handlers[data.do](JSON.parse(data.with), event);
});
addEventListener("change", ({ target }) => handlers[target.dataset.set]?.(target.value));
addEventListener("input", ({ target }) => handlers[target.dataset.type]?.(target.value));
addEventListener("resize", () => board && !document.querySelector("main").hidden && render());
addEventListener("keydown", ({ key }) => key === "Escape" && board && handlers.pick(null));
document.addEventListener("visibilitychange", refresh);
followTheme();
refresh();
