"""sweepflow measured beside its peers. Run with `python -m benchmarks`."""
