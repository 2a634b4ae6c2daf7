"""What Temporal's history says of a session's activities."""

import json
from collections import Counter

from threadline.edges.temporal.trail import read_trail


async def activities(client, session):
    """Of its latest run: each one's type, and the attempts that its result names. None for one that was lost."""
    found = {}
    for event in (await client.temporal.get_workflow_handle(session).fetch_history()).events:
        if name := event.activity_task_scheduled_event_attributes.activity_type.name:
            found[event.event_id] = name.removeprefix("threadline."), None
        if (done := event.activity_task_completed_event_attributes).scheduled_event_id:
            ran = json.loads(done.result.payloads[0].data).get("ran", [])
            found[done.scheduled_event_id] = found[done.scheduled_event_id][0], [text.split(" (")[0] for text in ran]
    return list(found.values())


async def copies(client, session):
    """How often each checkpoint is in the history of its latest run."""
    found = Counter()
    for event in (await client.temporal.get_workflow_handle(session).fetch_history()).events:
        marked = event.marker_recorded_event_attributes.details
        payloads = [*event.activity_task_completed_event_attributes.result.payloads]
        for payload in payloads + ([*marked["result"].payloads] if "result" in marked else []):
            result = json.loads(payload.data)
            found.update(checkpoint["seq"] for checkpoint in result.get("plan", result).get("checkpoints", ()))
    return found


async def has_every_checkpoint(client, session):
    chain = (await read_trail(client.temporal, session)).chain
    return [item.hash for item in chain] == [item.hash for item in client.store.scan(session)]
