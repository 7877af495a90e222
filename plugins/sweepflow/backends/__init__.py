"""Other schedulers: Slurm and Beaker. Each renders a request as a value first, and then sends it."""
