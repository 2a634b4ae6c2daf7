"""One client that waits for many sessions reads the store for all of them together."""

import asyncio

from pydantic import BaseModel

from threadline import Graph
from threadline.testing import worker


class Turn(BaseModel):
    number: int
    ran: bool = False


async def test_each_of_many_waits_ends_when_its_own_session_rests(env, sid):
    graph, gates = Graph("gated", Turn), [asyncio.Event() for _ in range(8)]

    @graph.step()
    async def hold(state: Turn):
        await gates[state.number].wait()
        return {"ran": True}

    async with worker(graph) as client:
        waits = [asyncio.create_task(client.session(f"{sid}-{n}", graph).start({"number": n})) for n in range(8)]
        for number in reversed(range(8)):
            assert not waits[number].done()
            gates[number].set()
            assert (await waits[number]).state == {"number": number, "ran": True}
