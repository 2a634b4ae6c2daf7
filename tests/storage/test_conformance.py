"""The suite that users run on a store of their own, on each of ours."""

import pytest

from tests.conftest import SERVERS
from threadline.testing.conformance import StoreConformance


@pytest.mark.parametrize("store_url", ["sqlite", *SERVERS], indirect=True)
class TestStore(StoreConformance):
    pass
