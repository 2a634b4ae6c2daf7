"""What a worker needs from the layers above this one, which it may not import. The top-level package supplies it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadline.api.client import Client

# Given a client and `stuck_after`, it searches, leaves what is new for `on_failure`, and returns counts.
search_patterns: Callable[["Client", float | None], Awaitable[dict[str, int]]]
