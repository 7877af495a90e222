"""The one error that a benchmark survives."""


class BenchmarkError(Exception):
    """A system or a plan could not be measured. The others still are."""
