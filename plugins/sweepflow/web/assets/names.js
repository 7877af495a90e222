// What to call a job. Its id is long, and most of that is the same as its neighbours'.

import { h } from "./dom.js";

/** Gives each job `short`, its labels in their short form, and `parts`, those that vary in its entry. */
export function nameJobs(jobs, shortLabels) {
  const entries = Map.groupBy(jobs, (job) => job.entry);
  const several = [...entries.keys()].filter(Boolean).length > 1;
  for (const [entry, its] of entries) {
    const shorts = new Map(shortLabels[entry]?.map(([axis, pairs]) => [axis, new Map(pairs)]));
    const varies = new Set([...shorts.keys()].filter((axis) => its.some((job) => job.labels.get(axis) !== its[0].labels.get(axis))));
    for (const job of its) {
      job.short = new Map([...job.labels].map(([axis, label]) => [axis, shorts.get(axis)?.get(label) ?? label]));
      const parts = entry ? [...job.short].filter(([axis]) => varies.has(axis)) : [];
      job.parts = parts.length ? [...(several ? [["", entry]] : []), ...parts] : [["", job.id]];
    }
  }
}

const saysLittle = (label) => label.length < 2 || /^(true|false|null|none)$/i.test(label) || !Number.isNaN(Number(label));

/** A job's name in words. A value that says little alone, such as a number, comes with its axis. */
export const wordsOf = (job) => job.parts.map(([axis, label]) => (axis && saysLittle(label) ? `${axis}=${label}` : label));

/** It is never cut: where it is too long, it goes on in the next line. */
export const nameTag = (job) => h("span.job-name", { title: job.id }, wordsOf(job).map((word) => [h("span", null, word), " "]));

/** Whether each word of the query is in the job's id, its state, its reason, or one of its `axis=value`. */
export function matches(job, query = "") {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return true;
  const pairs = [...job.labels, ...job.short].map(([axis, label]) => `${axis}=${label}`);
  const text = [job.id, job.state, job.reason, ...pairs].join(" ").toLowerCase();
  // `seed=1` must not find seed 10.
  const isAxis = (word) => [...job.labels.keys()].some((axis) => word.startsWith(`${axis.toLowerCase()}=`) && /=[\d.e-]+$/.test(word));
  return words.every((word) => (isAxis(word) ? pairs.some((pair) => pair.toLowerCase() === word) : text.includes(word)));
}
