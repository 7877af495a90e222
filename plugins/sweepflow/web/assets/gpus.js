// A row for each GPU: what is on it now, and beside that its past and its forecast.

import { h } from "./dom.js";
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
  const row = (gpu) => [
    device(gpu, board),
    lane(board.timeline.filter((bar) => bar.gpus.includes(gpu.index)), board, scale, narrow ? 1 : gpu.tenants.length || 1),
  ];
  return h(narrow ? "div.devices.narrow" : "div.devices", { style: `--lanes: ${pixels}px` },
    h("div.title", null, h("h2", null, "GPUs"), h("span.muted", null, inUse(board))),
    h("div.axis", null, scale && ticks(scale)),
    board.gpus.map(row),
    sideBySide(onCpu).map((bars, index) => [index ? h("div") : cpu(onCpu), lane(bars, board, scale)]),
    h("div"),
    h("div.foot.muted", null, !scale && "The timeline begins with a run."),
    h("div.marks", null, scale && marks(board, scale)));
}

function inUse(board) {
  const names = [...new Set(board.gpus.map((gpu) => gpu.name))].join(", ");
  return `${board.gpus.filter((gpu) => gpu.tenants.length || gpu.taken).length} of ${board.gpus.length} in use · ${names}`;
}

function device(gpu, board) {
  const idle = h(gpu.taken ? "span.taken" : "span.muted", null, gpu.taken || "free");
  return h("div.device", { "data-gpu": gpu.index },
    h("b.index", null, gpu.index),
    h("div.tenants", null, gpu.tenants.length ? gpu.tenants.map((each) => tenant(each, board)) : idle),
    gpu.reserved.map((name) => h("span.badge", { title: `reserved for ${name}` }, name)),
    gpu.memory_bytes !== null && h("span.use", { style: `--use: ${gpu.percent}%` }, `${gigabytes(gpu.memory_bytes)} · ${gpu.percent}%`));
}

function tenant(use, board) {
  const left = use.due > board.now ? `${span(use.due - board.now)} left` : use.due && "past its estimate";
  return h("div.tenant", null,
    use.share > 0 && h("span.badge", { title: "its share of the GPU" }, percent(use.share)),
    isOurs(use, board) ? h("button.plain", opener(use, board), nameTag(board.byId.get(use.job))) : h("span.job-name", null, nameOf(use, board)),
    h("span.muted.figures-of", null, [use.started && span(board.now - use.started), left].filter(Boolean).join(" · ")));
}

function cpu(bars) {
  const running = bars.filter((bar) => bar.kind === "running").length;
  return h("div.device", null, h("b.index", null, "CPU"), h("span.muted", null, running ? count(running, "job") : "idle"));
}
