// Counts, times and states as the command line says them.

export const STATES = ["done", "pruned", "stale", "running", "waiting", "held", "failed", "blocked", "cancelled", "skipped"];
// A state is never told by its colour alone.
export const SIGNS = {
  done: "✓", pruned: "✂", stale: "↻", running: "▸", waiting: "", held: "‖", failed: "✕", blocked: "!", cancelled: "–", skipped: "",
};

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function span(seconds) {
  if (seconds < 90) return `${Math.round(Math.max(seconds, 0))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 100 * 3600 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}

export function timeOfDay(moment, withSeconds) {
  const parts = { hour: "2-digit", minute: "2-digit", second: withSeconds ? "2-digit" : undefined };
  return new Date(moment * 1000).toLocaleTimeString("en-GB", parts);
}

export function day(moment) {
  return new Date(moment * 1000).toLocaleDateString("en-GB", { weekday: "short", day: "numeric", month: "short" });
}

/** With the day where it is not today, and with seconds where they matter. */
export function clock(moment, now) {
  const time = timeOfDay(moment, Math.abs(moment - now) < 600);
  return day(moment) === day(now) ? time : `${day(moment)} ${time}`;
}

export const gigabytes = (bytes) => `${+(bytes / 1e9).toFixed(bytes < 1e10 ? 1 : 0)} GB`;
export const percent = (share) => `${Math.round(share * 100)}%`;

/** Pairs of a state and its jobs. */
export function byState(jobs) {
  const groups = Map.groupBy(jobs, (job) => job.state);
  return STATES.filter((state) => groups.has(state)).map((state) => [state, groups.get(state)]);
}
