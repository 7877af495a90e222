import pytest

from tests.support.dispatcher import Dispatcher


@pytest.fixture
def dispatcher(lab):
    dispatcher = Dispatcher(lab.home)
    yield dispatcher
    for probe in (lab.root / "probes").glob("*/"):
        (probe / "go").touch()
    dispatcher.close()
