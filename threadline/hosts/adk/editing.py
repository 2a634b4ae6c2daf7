"""An edit of a saved ADK session."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from threadline.errors import DefinitionError
from threadline.hosts.adk import events, writing
from threadline.hosts.adk.saved import Saved, is_shared
from threadline.hosts.adk.values import encode_state
from threadline.journal.records import Message


def with_values(saved: Saved, values: Mapping[str, Any]) -> Saved:
    """Raises ValueError."""
    for key in values:
        if is_shared(key) or key.startswith("temp:"):
            raise ValueError(f'"{key}" is not the session\'s own. `user:` and `app:` state are changed as memories')
    try:
        delta, leg = encode_state(values), saved.leg
    except DefinitionError as error:
        raise ValueError(str(error)) from None
    leg = leg and replace(leg, early={key: form for key, form in leg.early.items() if key not in delta})
    if not (delta and leg and len(saved.events) > leg.start):
        return replace(saved, state=saved.state | delta, leg=leg)
    # The leg will be replayed, and must meet the new values no sooner than it did now.
    last, count = saved.events[-1], str(len(saved.events) - leg.start)
    return replace(
        saved,
        events=[*saved.events[:-1], last | {"delta": last.get("delta", {}) | delta}],
        leg=replace(leg, edits=leg.edits | {count: leg.edits.get(count, {}) | delta}),
    )


def with_messages(saved: Saved, messages: Sequence[Message], agent: str) -> Saved:
    """Raises ValueError."""
    old = list(map(events.load, saved.events))
    if leg := saved.leg:
        own = events.conversation(old[leg.start :])
        if (keeps := len(messages) - len(own)) >= 0 and list(messages[keeps:]) == own:
            earlier = list(map(events.dump, writing.rewritten(old[: leg.start], messages[:keeps], agent)))
            return replace(saved, events=earlier + saved.events[leg.start :], leg=replace(leg, start=len(earlier)))
        answered = {message.tool_call_id for message in messages}
        if any(call.id not in answered for message in messages for call in message.tool_calls):
            raise ValueError("while a call is open, only the messages of earlier turns can change. Decide it first")
    new = list(map(events.dump, writing.rewritten(old, messages, agent)))
    return replace(saved.dropped(), events=new, rewritten=saved.rewritten or leg is not None)
