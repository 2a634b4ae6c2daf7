import pytest

from threadline import Client
from threadline.edges.devserver.processes import free_port


@pytest.fixture
def offline(store_url, monkeypatch):
    """A client with a store of its own and no server, for journals that the engine writes directly."""
    monkeypatch.setenv("THREADLINE_STORE", store_url)
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{free_port()}")
    client = Client()
    yield client
    client.close()
