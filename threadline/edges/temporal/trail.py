"""A session's checkpoints, as Temporal's history has them.

History can hold more than one chain: an id may have been used twice, and a store that went back in time may have
been written to. The session's own is the one that its workflow followed last.
"""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.converter import ActivitySerializationContext

from threadline.edges.steps import messages as m
from threadline.edges.temporal import history
from threadline.journal.checkpoint import EncodedCheckpoint

_LOCAL_ACTIVITY = "core_local_activity"  # the SDK's name for the marker that holds one's result


@dataclass(frozen=True)
class Trail:
    chain: list[EncodedCheckpoint]  # the end of the journal, oldest first, as far back as there is no gap
    store: str | None  # the id that the workflow carries
    split_after: int | None  # the first checkpoint from which a run also followed another chain


@dataclass
class _Found:
    checkpoints: dict[str, EncodedCheckpoint] = field(default_factory=dict)  # by hash
    parents: dict[str, str] = field(default_factory=dict)
    children: dict[str, str] = field(default_factory=dict)  # the first to arrive, which is the one that a run takes
    followed: list[tuple[int, str]] = field(default_factory=list)  # where each `advance` left its run, with when
    stores: list[tuple[int, str]] = field(default_factory=list)

    def add(self, plan: dict[str, Any]) -> None:
        for document in plan.get("checkpoints", []):
            encoded = EncodedCheckpoint.from_history(document)
            self.checkpoints[encoded.hash], self.parents[encoded.hash] = encoded, document["parent_hash"]
            if document["parent_hash"]:
                self.children.setdefault(document["parent_hash"], encoded.hash)

    def back_from(self, digest: str) -> list[EncodedCheckpoint]:
        chain = []
        while digest in self.checkpoints:
            chain.append(self.checkpoints[digest])
            digest = self.parents[digest]
        return chain[::-1]

    def chain(self) -> list[EncodedCheckpoint]:
        followed = [digest for _, digest in sorted(self.followed, key=lambda item: item[0])]
        for digest in reversed([*self.checkpoints, *followed]):
            while digest in self.children:
                digest = self.children[digest]
            if chain := self.back_from(digest):
                return chain
        return []

    def split_after(self, chain: list[EncodedCheckpoint]) -> int | None:
        own, seen, splits = {encoded.hash: encoded.seq for encoded in chain}, set(), []
        for _, digest in self.followed:
            if digest not in own:
                while digest in self.parents and digest not in own and digest not in seen:
                    seen.add(digest)
                    digest = self.parents[digest]
                splits += [own[digest]] if digest in own else []
        return min(splits, default=None)


async def read_trail(temporal: Client, session: str, since: str | None = None) -> Trail:
    """With `since`, only that run and those after it are read."""
    found, listed = _Found(), await history.runs(temporal, session)
    if since:
        listed = [*(listed[: listed.index(since)] if since in listed else listed), since]
    waiting: list[str | None] = [None, *listed]  # the listing can be a moment behind
    seen: set[str | None] = set()
    while waiting:
        if (run := waiting.pop(0)) not in seen:
            seen.add(run)
            earlier = await _read_run(temporal, session, run, found)
            waiting += [] if since and run == since else earlier
    chain = found.chain()
    store = max(reversed(found.stores), key=lambda item: item[0])[1] if found.stores else None
    return Trail(chain, store, found.split_after(chain))


async def _read_run(temporal: Client, session: str, run: str | None, found: _Found) -> list[str]:
    """Returns the runs that it went on from. The id may also have been another kind of workflow's."""
    earlier, steps = [], {}
    async for event in history.events(temporal, session, run):
        at = event.event_time.ToNanoseconds()
        if event.HasField("workflow_execution_started_event_attributes"):
            started = event.workflow_execution_started_event_attributes
            earlier.append(started.continued_execution_run_id)
            context = partial(
                ActivitySerializationContext,
                namespace=temporal.namespace,
                workflow_id=session,
                workflow_type=started.workflow_type.name,
                activity_task_queue=started.task_queue.name,
            )
        earlier.append(event.workflow_task_failed_event_attributes.base_run_id)
        scheduled = event.activity_task_scheduled_event_attributes
        if (name := scheduled.activity_type.name) in m.STEP_ACTIVITIES:
            steps[event.event_id] = context(
                activity_id=scheduled.activity_id,
                activity_type=name,
                activity_task_queue=scheduled.task_queue.name,
                is_local=False,
            )
        completed = event.activity_task_completed_event_attributes
        if completed.scheduled_event_id in steps:
            for result in await history.decode(
                temporal, steps[completed.scheduled_event_id], completed.result.payloads
            ):
                found.add(result.get("plan", {}))
        if id := _advance_id(event):
            payloads = event.marker_recorded_event_attributes.details["result"].payloads
            local = context(activity_id=id, activity_type=m.ADVANCE, is_local=True)
            for plan in await history.decode(temporal, local, payloads):
                found.add(plan)
                found.followed += [(at, plan["hash"])] if plan.get("hash") else []
                found.stores += [(at, plan["store"])] if "store" in plan else []
    return [id for id in earlier if id]


def _advance_id(event: HistoryEvent) -> str | None:
    """The activity's id, if the event holds the result of an `advance`."""
    marker = event.marker_recorded_event_attributes
    if marker.marker_name != _LOCAL_ACTIVITY or "result" not in marker.details:
        return None
    about = json.loads(marker.details["data"].payloads[0].data)
    return str(about["activity_id"]) if about["activity_type"] == m.ADVANCE else None
