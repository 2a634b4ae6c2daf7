import pytest

from threadline.testing import Server


@pytest.fixture(scope="module")
def server():
    """Not the one that other tests share: this one gets killed, and has no eager activities."""
    with Server(eager=False) as running:
        yield running
