// Living inside Airflow's page: its server, its theme and its links.

// Long enough for the results of a very large plan. A connection that hangs must still be told.
const PATIENCE_MS = 120000;
// What a proxy answers for an Airflow that is down.
const GATEWAY_ERRORS = [502, 503, 504];

/** What the server said to a request. */
export class Refusal extends Error {}
export class SignedOut extends Error {}
export class NoAnswer extends Error {}

export async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json", "X-Sweepflow": "1" }, body: JSON.stringify(body) };
  const lost = () => {
    throw new NoAnswer("Airflow does not answer. Running jobs go on without it.");
  };
  const response = await fetch(`api/${path}`, { ...(body && post), signal: AbortSignal.timeout(PATIENCE_MS) }).catch(lost);
  if (response.ok) return response.json().catch(lost);
  if (GATEWAY_ERRORS.includes(response.status)) lost();
  const { detail, signedOut } = await response.json().catch(() => ({}));
  if (signedOut) throw new SignedOut("Your login has ended.");
  throw new Refusal(typeof detail === "string" ? detail : `Airflow answered ${response.status}.`);
}

export const signInUrl = () => new URL(`../api/v2/auth/login?${new URLSearchParams({ next: parent.location.href })}`, location.href).href;

/** Outside Airflow's frame, the system's theme holds. */
export function followTheme() {
  if (parent === window) return;
  const [ours, theirs] = [document.documentElement, parent.document.documentElement];
  const copy = () => {
    ours.style.colorScheme = theirs.classList.contains("dark") ? "dark" : "light";
    const opaque = [parent.document.body, theirs]
      .map((element) => parent.getComputedStyle(element).backgroundColor)
      .find((colour) => colour !== "rgba(0, 0, 0, 0)");
    if (opaque) ours.style.setProperty("--page", opaque);
  };
  document.body.style.fontFamily = parent.getComputedStyle(parent.document.body).fontFamily;
  new MutationObserver(copy).observe(theirs, { attributeFilter: ["class"] });
  copy();
}

export function taskUrl(board, job) {
  const run = board.run ? ["runs", board.run] : [];
  const path = ["dags", board.experiment, ...run, "tasks", job].map(encodeURIComponent).join("/");
  return new URL(`../${path}`, location.href).href;
}

/** A link in the frame would load Airflow inside Airflow, so the link is the outer page's own. */
export function leaveFor(url) {
  Object.assign(parent.document.createElement("a"), { href: url }).click();
}
