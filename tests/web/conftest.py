import pytest

from tests.web.browsing import Server, browser  # noqa: F401


@pytest.fixture
def server(monkeypatch):
    return Server(monkeypatch)
