from contextlib import closing

import pytest

from threadline import Client


@pytest.fixture
def offline(store_url):
    """A client on an empty store, for tests that need no server."""
    with closing(Client(store=store_url)) as client:
        yield client
