"""Reading a session's checkpoints and signals back from Temporal's history."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from threadline.edges.steps import messages as m
from threadline.journal.checkpoint import EncodedCheckpoint
from threadline.journal.formats import Document

_RPC_TIMEOUT = timedelta(seconds=10)
_LOCAL_ACTIVITY = "core_local_activity"  # the SDK's name for the marker that holds one's result


class _Found(NamedTuple):
    encoded: EncodedCheckpoint
    parent_hash: str
    at: datetime


@contextmanager
def unless_gone() -> Iterator[None]:
    """Pass over what Temporal doesn't have: it never was, was deleted, or is past retention."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


async def _events(
    temporal: Client, session: str, run: str | None, page: int | None = None
) -> AsyncIterator[HistoryEvent]:
    with unless_gone():
        async for event in temporal.get_workflow_handle(session, run_id=run).fetch_history_events(page_size=page):
            yield event


async def describe(temporal: Client, session: str, run: str | None = None) -> WorkflowExecutionDescription | None:
    with unless_gone():
        return await temporal.get_workflow_handle(session, run_id=run).describe(rpc_timeout=_RPC_TIMEOUT)
    return None


async def run_before(temporal: Client, session: str, run: str) -> str | None:
    """The run that continued as this one."""
    async for event in _events(temporal, session, run, page=1):
        return event.workflow_execution_started_event_attributes.continued_execution_run_id or None
    return None


async def fork_source(temporal: Client, session: str) -> str | None:
    """For a session that no worker has seen yet, the one that it is to be a fork of."""
    async for event in _events(temporal, session, None):
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name == "fork":
            given = await temporal.data_converter.decode(signal.input.payloads)
            return given[0].get("source") if given and isinstance(given[0], dict) else None
    return None


async def runs(temporal: Client, session: str) -> list[str]:
    """The session's runs that Temporal lists. The listing can be a moment behind."""
    quoted = session.replace("\\", "\\\\").replace('"', '\\"')
    return [found.run_id async for found in temporal.list_workflows(f'WorkflowId = "{quoted}"')]


async def checkpoints(temporal: Client, session: str) -> list[EncodedCheckpoint]:
    """The end of the session's journal, oldest first, as far back as history has it without a gap."""
    found: dict[str, _Found] = {}
    waiting: list[str | None] = [None, *await runs(temporal, session)]
    seen: set[str | None] = set()
    while waiting:
        if (run := waiting.pop(0)) in seen:
            continue
        seen.add(run)
        ours: set[int] = set()  # the events that scheduled threadline's activities
        async for event in _events(temporal, session, run):
            started = event.workflow_execution_started_event_attributes
            earlier = (started.continued_execution_run_id, event.workflow_task_failed_event_attributes.base_run_id)
            waiting += [id for id in earlier if id]
            if event.activity_task_scheduled_event_attributes.activity_type.name in m.STEP_ACTIVITIES:
                ours.add(event.event_id)
            for document in await _checkpoints_in(temporal, _results(event, ours)):
                encoded = EncodedCheckpoint.from_history(document)
                found[encoded.hash] = _Found(encoded, document["parent_hash"], datetime.fromisoformat(document["at"]))
    return _newest_chain(found)


def _newest_chain(found: dict[str, _Found]) -> list[EncodedCheckpoint]:
    """An id that was deleted and used again has two journals. The newer is the session's."""
    last = max(found.values(), key=lambda item: item.at, default=None)
    children = {item.parent_hash: item for item in found.values()}
    while last and last.encoded.hash in children:  # workers' clocks may differ
        last = children[last.encoded.hash]
    chain = []
    while last:
        chain.append(last.encoded)
        last = found.get(last.parent_hash)
    return chain[::-1]


def _results(event: HistoryEvent, ours: set[int]) -> list[Payload]:
    """What a step's activity or an `advance` returned. The id may also have been another kind of workflow's."""
    completed, marker = event.activity_task_completed_event_attributes, event.marker_recorded_event_attributes
    if completed.scheduled_event_id in ours:
        return list(completed.result.payloads)
    if marker.marker_name == _LOCAL_ACTIVITY and "result" in marker.details:
        about = json.loads(marker.details["data"].payloads[0].data)
        return list(marker.details["result"].payloads) if about["activity_type"] == m.ADVANCE else []
    return []


async def _checkpoints_in(temporal: Client, payloads: list[Payload]) -> list[Document]:
    if payloads and (codec := temporal.data_converter.payload_codec):
        payloads = await codec.decode(payloads)
    results = [json.loads(item.data) for item in payloads if item.metadata.get("encoding") == b"json/plain"]
    return [document for result in results for document in result.get("plan", result).get("checkpoints", [])]


async def signal_origins(temporal: Client, session: str, run: str) -> list[tuple[datetime, str]]:
    """When the server took each of a run's signals, and from whom."""
    return [
        (event.event_time.ToDatetime(UTC), event.workflow_execution_signaled_event_attributes.identity)
        async for event in _events(temporal, session, run)
        if event.HasField("workflow_execution_signaled_event_attributes")
    ]
