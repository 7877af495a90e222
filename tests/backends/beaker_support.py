import os
import sys
from importlib.util import find_spec

import pytest

from sweepflow.cli import main


def needs_beaker():
    """CI installs the extra, so there its absence is a failure."""
    if not find_spec("beaker"):
        if os.environ.get("CI"):
            pytest.fail("beaker-py is not installed")
        pytest.skip("beaker-py is not installed: make install-cluster", allow_module_level=True)


@pytest.fixture(name="cli")
def cli_fixture(lab, monkeypatch, capsys):
    """The command line in this process, which loads Beaker's client once. It knows of no service."""
    monkeypatch.setenv("BEAKER_CONFIG", str(lab.root / "absent.yml"))
    monkeypatch.delenv("BEAKER_TOKEN", raising=False)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["sweepflow", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        said = "".join(capsys.readouterr())
        assert ended.value.code == status, said
        return said

    return run
