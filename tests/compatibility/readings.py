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
