"""Two stores on one task queue, and two namespaces on one store."""

from contextlib import closing

import pytest
from temporalio.client import Client as Temporal
from temporalio.worker import Worker

from tests.storage.helpers import desk
from tests.support import cli_json, ran, serving, until
from threadline import Threadline, connect
from threadline.edges.steps.messages import STOPPED
from threadline.errors import WrongStore
from threadline.testing import call


async def test_a_worker_with_another_store_is_refused_by_name_until_a_rebuild(client, model, sid, tmp_path, caplog):
    model.script = [call("refund", amount=5), "Refunded."]
    async with serving(desk):
        await client.session(sid, desk).send("Refund")

    async def stopped():
        return await (await client.temporal.get_workflow_handle(sid).describe()).memo_value(STOPPED, None)

    async with serving(desk, store=f"sqlite:///{tmp_path / 'other.db'}") as other:
        await client.session(sid).approve(wait=False)
        cause = await until(stopped)
        assert client.store.identity.id() in cause and "other.db" in cause and "other.db" in caplog.text
        assert "other.db" in (await cli_json("show", sid))["error"]
        with pytest.raises(WrongStore, match="threadline rebuild"):
            await other.session(sid, desk).send("Hello")
        assert await other.sessions() == [] and ran() == []

        await other.rebuild(sid)
        await until(ran)
        assert (await other.session(sid).wait()).reply == "Refunded."


@pytest.mark.all_stores
async def test_a_store_serves_one_namespace_until_it_is_rebound(client, server, sid):
    async with serving(desk):
        pass
    elsewhere = await Temporal.connect(server.address, namespace="elsewhere")

    with pytest.raises(WrongStore, match=r'"default".*"elsewhere"'):
        Worker(elsewhere, task_queue=client.task_queue, plugins=[Threadline(desk)])
    with closing(await connect(temporal=elsewhere)) as other:
        with pytest.raises(WrongStore):
            await other.rebuild()
        assert await other.rebind() == "default"
    assert await cli_json("rebind") == {"before": "elsewhere"}
