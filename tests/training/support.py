import os
from importlib.util import find_spec

import pytest


def needs_extra() -> None:
    """CI installs the extra, so there its absence is a failure."""
    if not all(map(find_spec, ("torch", "transformers", "accelerate", "peft"))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "the finetune extra is absent: make install-finetune"
        )
