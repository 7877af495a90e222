import os
from importlib.util import find_spec

import pytest

from tests.spec.support import ROOT


def needs_extra() -> None:
    """CI installs the extra, so there its absence is a failure."""
    if not all(map(find_spec, ("torch", "transformers", "accelerate", "peft"))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "the finetune extra is absent: make install-finetune"
        )


def sample(name: str):
    """A public file of someone else's, which is kept outside the repository."""
    path = ROOT.parent / "shared/samples" / name
    return path if path.exists() else pytest.skip(f"the sample {name} is absent")
