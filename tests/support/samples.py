"""Other people's files, which are kept outside the repository."""

from pathlib import Path

import pytest

_OUTSIDE = Path(__file__).resolve().parents[3] / "shared"


def sample(name, kind="samples"):
    path = _OUTSIDE / kind / name
    return path if path.exists() else pytest.skip(f"{kind}/{name} is not on this machine")
