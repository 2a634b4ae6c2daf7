"""Reading a session's runs and signals from Temporal."""

import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.common import RawValue
from temporalio.converter import SerializationContext, WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from threadline.edges.temporal.connection import RPC_TIMEOUT


@contextmanager
def unless_gone() -> Iterator[None]:
    """Pass over what Temporal doesn't have: it never was, was deleted, or is past retention."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


async def events(
    temporal: Client, session: str, run: str | None, page: int | None = None
) -> AsyncIterator[HistoryEvent]:
    with unless_gone():
        async for event in temporal.get_workflow_handle(session, run_id=run).fetch_history_events(page_size=page):
            yield event


async def describe(temporal: Client, session: str, run: str | None = None) -> WorkflowExecutionDescription | None:
    with unless_gone():
        return await temporal.get_workflow_handle(session, run_id=run).describe(rpc_timeout=RPC_TIMEOUT)
    return None


async def run_before(temporal: Client, session: str, run: str) -> str | None:
    """The run that continued as this one."""
    async for event in events(temporal, session, run, page=1):
        return event.workflow_execution_started_event_attributes.continued_execution_run_id or None
    return None


async def fork_source(temporal: Client, session: str) -> str | None:
    """For a session that no worker has seen yet, the one that it is to be a fork of."""
    async for event in events(temporal, session, None):
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name == "fork":
            given = await decode(temporal, workflow_context(temporal, session), signal.input.payloads)
            return given[0].get("source") if given and isinstance(given[0], dict) else None
    return None


async def runs(temporal: Client, session: str) -> list[str]:
    """The session's runs that Temporal lists, newest first. The listing can be a moment behind."""
    listed = [found async for found in temporal.list_workflows(f"WorkflowId = {_quoted(session)}")]
    return [found.run_id for found in sorted(listed, key=lambda found: found.start_time, reverse=True)]


async def ids(temporal: Client, workflow_type: str, task_queue: str) -> set[str]:
    query = f"WorkflowType = {_quoted(workflow_type)} AND TaskQueue = {_quoted(task_queue)}"
    return {found.id async for found in temporal.list_workflows(query)}


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def workflow_context(temporal: Client, session: str) -> WorkflowSerializationContext:
    return WorkflowSerializationContext(namespace=temporal.namespace, workflow_id=session)


async def decode(temporal: Client, context: SerializationContext, payloads: Sequence[Payload]) -> list[Any]:
    """Through the application's codec and external storage, and then as plain JSON, whose keys keep their order."""
    raw = await temporal.data_converter.with_context(context).decode(payloads, [RawValue] * len(payloads))
    return [json.loads(item.payload.data) for item in raw if item.payload.metadata.get("encoding") == b"json/plain"]


async def signal_origins(temporal: Client, session: str, run: str) -> list[tuple[datetime, str]]:
    """When the server took each of a run's signals, and from whom."""
    return [
        (event.event_time.ToDatetime(UTC), event.workflow_execution_signaled_event_attributes.identity)
        async for event in events(temporal, session, run)
        if event.HasField("workflow_execution_signaled_event_attributes")
    ]
