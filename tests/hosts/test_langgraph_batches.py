"""A hosted graph whose supersteps share an activity."""

import pytest
from langchain_core.tools import tool

from tests.batches.histories import activities, has_every_checkpoint
from tests.hosts.langgraph_support import loop, script
from tests.support import serving, until
from threadline import Rules, host


@pytest.mark.parametrize("idempotent", [True, False])
async def test_supersteps_share_an_activity_and_history_has_each_before_its_effects(
    client, model, sid, monkeypatch, idempotent
):
    @tool
    async def look() -> str:
        """Look it up."""
        return f"in history: {await has_every_checkpoint(client, sid)}"

    monkeypatch.setattr("threadline.edges.steps.batch.MAX_SECONDS", 1e6)
    model.script = script
    program = host("desk", loop(tools=[look]), tools={"look": Rules(idempotent=idempotent)}, batch=True)
    async with serving(program):
        assert (await client.session(sid, program).send("look")).reply == f"Done: in history: {not idempotent}"
        await until(lambda: has_every_checkpoint(client, sid))
        assert [kind for kind, _ in await activities(client, sid)] == ["batch"] * (1 if idempotent else 2)
