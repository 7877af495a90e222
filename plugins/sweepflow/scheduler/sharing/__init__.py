"""Taking turns with other homes and one-off commands, through notices beside the leases.

Each participant publishes what it runs and what it waits for, reads the others' notices, and lets the one
policy decide on all of it. There is no daemon, and only the leases keep jobs apart.
"""
