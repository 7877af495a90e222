"""The experiments that a home knows, each with its last good plan."""
