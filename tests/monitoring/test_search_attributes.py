"""Temporal lists the sessions that wait, have failed or are held up."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from temporalio.worker import Replayer

from tests.monitoring.programs import asking, fragile
from tests.support import open_gate, serving, until
from threadline import Threadline
from threadline.edges.steps.newer_workers import NewerWorkers
from threadline.edges.store import Store
from threadline.errors import SettingError, StoreUnavailable


async def lists(client, status, *ids):
    query = f"TaskQueue = '{client.task_queue}' AND ThreadlineStatus = '{status}'"

    async def agrees():
        return sorted([found.id async for found in client.temporal.list_workflows(query)]) == sorted(ids)

    await until(agrees)


async def upserts(client, id):
    history = await client.temporal.get_workflow_handle(id).fetch_history()
    await Replayer(workflows=[], plugins=[Threadline()]).replay_workflow(history)
    return sum(event.HasField("upsert_workflow_search_attributes_event_attributes") for event in history.events)


async def test_sessions_are_listed_while_they_need_somebody(env, sid, monkeypatch):
    old, failed, fine = f"{sid}-old", f"{sid}-failed", f"{sid}-fine"
    async with serving(asking) as client:
        await client.session(old, asking).start({})
    async with serving(fragile, asking, search_attributes=True, max_history_events=50) as client:
        await client.session(failed, fragile).start({})
        await lists(client, "failed", failed)

        await client.session(old).edit({"items": [0]})  # a run from before the option takes it up
        await client.session(old).edit({"items": [1]})
        await lists(client, "waiting", old)
        assert await upserts(client, old) == 1
        handle = client.temporal.get_workflow_handle(old)
        run, number = (await handle.describe()).run_id, 1
        while (await handle.describe()).run_id == run:
            await client.session(old).edit({"items": [number := number + 1]})
        await client.session(old).edit({"items": []})
        await lists(client, "waiting", old)  # once, though it has two runs

        def away(*_):
            raise StoreUnavailable("The store is away.")

        with monkeypatch.context() as outage:
            outage.setattr(Store, "append", away)
            await client.session(old).answer(value=True, wait=False)
            await client.temporal.start_workflow("fragile", {}, id=fine, task_queue=client.task_queue)
            await lists(client, "held_up", old, fine)
            open_gate("mended")
        await client.session(failed).resume()
        for status in ("held_up", "waiting", "failed"):
            await lists(client, status)
        assert await upserts(client, failed) == 2
        await upserts(client, old)

        await client.session(f"{sid}-quick", fragile).start({})
        assert await upserts(client, f"{sid}-quick") == 0

        monkeypatch.setattr(NewerWorkers, "common_format", lambda *_: 1)  # as while a worker of release 1.0 is up
        await client.session(f"{sid}-beside", asking).start({})
        await client.session(f"{sid}-beside").edit({"items": [1]})
        assert await upserts(client, f"{sid}-beside") == 0


class WithoutOperator(grpc.GenericRpcHandler):
    """The test's server, as one whose namespace lacks the attribute and whose workers may not register it."""

    def __init__(self, channel):
        self._channel = channel

    def service(self, details):
        def forward(request, context):
            if "OperatorService" in details.method:
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "Request unauthorized.")
            request = request.replace(b"ThreadlineStatus", b"ThreadlineAbsent")
            try:
                return self._channel.unary_unary(details.method)(request, timeout=10)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.unary_unary_rpc_method_handler(forward)


async def test_a_worker_that_may_not_register_it_stops_with_the_command(env, server, monkeypatch):
    with grpc.insecure_channel(server.address) as channel:
        gateway = grpc.server(ThreadPoolExecutor(8), [WithoutOperator(channel)])
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{gateway.add_insecure_port('127.0.0.1:0')}")
        gateway.start()
        command = "temporal operator search-attribute create --namespace default --name ThreadlineStatus --type Keyword"
        try:
            with pytest.raises(SettingError, match=f"(?s)Request unauthorized.*{command}"):
                async with serving(fragile, search_attributes=True):
                    await until(lambda: False)
        finally:
            gateway.stop(0).wait()
