"""What a saved store gives its readers, as plain JSON."""

from threadline.journal.values import fingerprint


async def read_everything(client):
    found = {}
    for listed in await client.sessions():
        session = client.session(listed.id)
        view, history = await session.view(), await session.history()
        found[listed.id] = {
            "status": view.status,
            "reply": view.reply,
            "trace_id": view.trace_id,
            "asks": [[ask.id, ask.kind, ask.arguments] for ask in view.asks],
            "tokens": view.usage.tokens,
            "states": [fingerprint(await session.state(at=item.id))[:12] for item in history],
            "spans": [f"{span.span_id} {span.parent_id} {span.name}" for span in await session.trace()],
        }
    memories = await client.memory.search(("orders",))
    return {"sessions": found, "memories": {item.key: [item.value, item.version] for item in memories}}


async def read_details(client):
    """What format 2 added for readers. It names each field, so that a later release may add others."""
    found = {}
    for listed in await client.sessions():
        view = await client.session(listed.id).view()
        found[listed.id] = {
            "labels": view.labels,
            "agent": view.agent,
            "asks": [[ask.id, ask.place, ask.count, ask.roles, [a.by for a in ask.approvals]] for ask in view.asks],
            "waits": [[wait.kind, wait.event, wait.place] for wait in view.waits],
            "events": [[kept.event, kept.value] for kept in view.events],
            "maps": [[progress.done, progress.waiting] for progress in view.maps],
            "pending": [[sent.signal, sent.by, sent.ask] for sent in view.pending],
            "refused": [[sent.signal, sent.by, sent.values, sent.refusal] for sent in view.refused],
        }
    memories = await client.memory.search(("customers",))
    return {
        "sessions": found,
        "labelled": [view.id for view in await client.sessions(labels={"team": "payables"})],
        "waiting": [view.id for view in await client.sessions(status="waiting")],
        "approvals": sorted([ask.session, ask.id] for ask in await client.approvals()),
        "memories": {"/".join([*item.namespace, item.key]): [item.value, item.version] for item in memories},
    }
