// A row for each GPU: what is on it now, and beside that its past and its forecast.

import { does, h } from "./dom.js";
import { loans } from "./lending.js";
import { nameTag } from "./names.js";
import { isOurs, lane, marks, nameOf, opener, scaleOf, sideBySide, ticks } from "./timeline.js";
import { count, gigabytes, percent, span } from "./words.js";

// Below this width a GPU's lane stands beneath its jobs. Above it, the lanes get this part of the width.
const [NARROW_PX, LANES_PART] = [760, 0.52];

export function gpus(board, width) {
  const narrow = width < NARROW_PX;
  const pixels = Math.floor(narrow ? width : width * LANES_PART);
  const scale = scaleOf(board.timeline, pixels);
  const onCpu = board.timeline.filter((bar) => !bar.gpus.length);
  // A lane with shares is high enough for up to four of them to be told apart.
  const linesOf = (gpu) => Math.max(narrow ? 1 : gpu.tenants.length, board.timeline.some((bar) => bar.share && bar.gpus[0] === gpu.index) ? 2 : 1);
  const row = (gpu) => [
    device(gpu, board),
    lane(board.timeline.filter((bar) => bar.gpus.includes(gpu.index)), board, scale, linesOf(gpu)),
  ];
  return h(narrow ? "div.devices.narrow" : "div.devices", { style: `--lanes: ${pixels}px` },
    h("div.title", null, h("h2", null, "GPUs"), h("span.muted", null, inUse(board)),
      board.mayLend && h("button.link", does("lending"), "Lend…")),
    h("div.axis", null, scale && ticks(scale)),
    board.gpus.map(row),
    sideBySide(onCpu).map((bars, index) => [cpu(bars, board, index === 0), lane(bars, board, scale)]),
    h("div.hosts", null, board.hosts.map(host)),
    h("div.foot.muted", null, !scale && "The timeline begins with a run."),
    h("div.marks", null, scale && marks(board, scale)));
}

function inUse(board) {
  const names = [...new Set(board.gpus.map((gpu) => gpu.name))].join(", ");
  return `${board.gpus.filter((gpu) => gpu.tenants.length || gpu.taken).length} of ${board.gpus.length} in use · ${names}`;
}

function device(gpu, board) {
  const idle = h(gpu.taken ? "span.taken" : "span.muted", null, gpu.taken || "free");
  const shared = gpu.tenants.some((each) => each.share);
  const rest = 1 - gpu.tenants.reduce((all, each) => all + (each.share || 1), 0);
  return h("div.device", { "data-gpu": gpu.index },
    h("b.index", null, gpu.index),
    h("div.tenants", null, gpu.tenants.length ? gpu.tenants.map((each) => tenant(each, board)) : idle,
      shared && rest >= 0.005 && h("div.tenant.muted", null, h("span.badge.part.spare", null, percent(rest)), "free"),
      loans(gpu, board)),
    gpu.reserved.map((name) => h("span.badge", { title: `reserved for ${name}` }, name)),
    gpu.memory_bytes !== null && h("span.use", { style: `--use: ${gpu.percent}%` }, `${gigabytes(gpu.memory_bytes)} · ${gpu.percent}%`));
}

function tenant(use, board) {
  const left = use.due > board.now ? `${span(use.due - board.now)} left` : use.due && !use.service && "past its estimate";
  return h("div.tenant", null,
    use.share > 0 && h("span.badge.part", { title: "its share of the GPU" }, percent(use.share)),
    isOurs(use, board) ? h("button.plain", opener(use, board), nameTag(board.byId.get(use.job))) : h("span.job-name.theirs", null, nameOf(use, board)),
    use.service && h(use.service === "serving" ? "span.badge.running" : "span.badge.held", { title: "a service" }, use.service),
    h("span.muted.figures-of", null, [use.started && span(board.now - use.started), left].filter(Boolean).join(" · ")));
}

/** Beside a lane of jobs that have no GPU, the one of them that runs. The last lane may hold many. */
function cpu(bars, board, isFirst) {
  const runs = (use) => bars.some((bar) => bar.kind === "running" && bar.experiment === use.experiment && bar.job === use.job);
  const [first, ...more] = board.onCpu.filter(runs);
  return h("div.device", null, h("b.index", null, isFirst && "CPU"), h("div.tenants", null,
    first ? tenant(first, board) : isFirst && !board.onCpu.length && h("span.muted", null, "idle"),
    more.length > 0 && h("div.tenant.muted", null, `and ${more.length} more`)));
}

function host({ node, cpus, cpus_total, memory, memory_total }) {
  const meter = (text, part) => h("span.use", { style: `--use: ${percent(part)}`, title: "asked for by running jobs" }, text);
  return h("div", null, node && h("b", null, node),
    meter(`${+cpus.toFixed(2)} of ${count(cpus_total, "core")}`, cpus / cpus_total),
    meter(`${gigabytes(memory)} of ${gigabytes(memory_total)} memory`, memory / memory_total));
}
