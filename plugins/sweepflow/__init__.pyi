from sweepflow.errors import SweepflowError
from sweepflow.results.notebook import Study, load

__all__ = ["Study", "SweepflowError", "load"]
__version__: str
