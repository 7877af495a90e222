"""What one of `doctor`'s checks has to say."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    # `note`: jobs run, but not as well as they could, or not those of every experiment.
    level: Literal["ok", "note", "wrong"]
    message: str
    fix: str = ""
