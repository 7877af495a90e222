"""What a batch script runs: HOME PLAN TOKEN JOB..."""

import sys
from pathlib import Path

from sweepflow.backends.slurm.allocation import Allocation
from sweepflow.catalog.plans import Stored
from sweepflow.store.home import Home

if __name__ == "__main__":
    home, plan, token, *jobs = sys.argv[1:]
    sys.exit(0 if Allocation(Stored(Home(Path(home)), plan), token).run(jobs) else 1)
