"""Programs that run in a peer's environment or in a fresh process. They import nothing of `benchmarks`."""
