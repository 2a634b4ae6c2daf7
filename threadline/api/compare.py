"""Comparing two sessions, or a session and its fork."""

import asyncio
from typing import TYPE_CHECKING

from threadline.logic import compare as logic
from threadline.logic.compare import Comparison

if TYPE_CHECKING:
    from threadline.api.client import Client

__all__ = ["Comparison", "compare"]


async def compare(client: "Client", a: str, b: str) -> Comparison:
    """Align what two sessions did. It needs neither a worker nor the server."""
    left, right = await client.session(a).checkpoints(), await client.session(b).checkpoints()
    return await asyncio.to_thread(logic.compare, a, left, b, right)
