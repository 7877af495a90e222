// What the user has chosen, kept in the address bar so that a reload or a link shows the same.

/** In Airflow's frame, the address that the user sees is the outer page's. */
export function readAddress(keys) {
  const query = new URLSearchParams(parent.location.search);
  return Object.fromEntries(keys.filter((key) => query.has(key)).map((key) => [key, query.get(key)]));
}

export function writeAddress(values) {
  const url = new URL(parent.location.href);
  for (const [key, value] of Object.entries(values)) {
    if (value) url.searchParams.set(key, value);
    else url.searchParams.delete(key);
  }
  if (url.href !== parent.location.href) parent.history.replaceState(parent.history.state, "", url);
}
