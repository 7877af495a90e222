"""Where the checkout keeps what the benchmarks use."""

import sys
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parent
ROOT = BENCHMARKS.parent
SCRIPTS = BENCHMARKS / "scripts"
EXPERIMENTS = ROOT / "include" / "experiments"

PYTHON = Path(sys.executable)
SWEEPFLOW = PYTHON.with_name("sweepflow")
UV = PYTHON.with_name("uv")
# Where public data sets are looked for, unless an option says otherwise.
SAMPLES = ROOT.parent / "shared" / "samples"
