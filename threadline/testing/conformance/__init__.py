"""The tests that every store passes. They need pytest, and no Temporal server."""

from threadline.errors import missing_extra

try:
    import pytest
except ModuleNotFoundError:
    raise ModuleNotFoundError(missing_extra(__name__, "pytest"), name="pytest") from None

pytest.register_assert_rewrite(f"{__name__}.database", f"{__name__}.sessions")

from threadline.testing.conformance.database import DatabaseTests  # noqa: E402
from threadline.testing.conformance.sessions import SessionTests  # noqa: E402


class StoreConformance(DatabaseTests, SessionTests):
    """Derive a class whose name begins with `Test`, beside a fixture `store_url` that gives an empty store each time.

    The tests refuse a store that holds anything, and leave their rows behind.
    """


__all__ = ["StoreConformance"]
