"""A session that was in the middle of a call when it was imported."""

from dataclasses import replace

from google.adk.events import Event

from threadline.hosts.adk import asks, events, writing
from threadline.hosts.adk.saved import Saved
from threadline.journal.records import Message

_CUT_OFF = "This call was cut off, and may or may not have taken effect."


def with_calls_closed(saved: Saved, history: list[Event], agent: str) -> Saved:
    """Add a result to `history` for each call that has none and waits for nobody."""
    waiting = [call for _, call in asks.waiting(history)]
    spared = {call.id for call in waiting}
    spared |= {(call.args or {}).get("originalFunctionCall", {}).get("id") for call in waiting}
    turn = events.last_turn(history)
    unanswered: dict[str | None, str] = {}
    for message in events.conversation(turn):
        unanswered.pop(message.tool_call_id, None)
        unanswered |= {call.id: call.name for call in message.tool_calls if call.id and call.id not in spared}
    start = len(history)
    for id in unanswered:
        history.append(writing.as_event(Message(role="tool", tool_call_id=id, content=_CUT_OFF), history, agent))
    names = sorted(set(unanswered.values()))
    if not (names or waiting) and turn and turn[-1].author == "user" and turn[-1].get_function_responses():
        names = [agent]  # it was given an answer, and nothing came of that
    return replace(saved, events=[*saved.events, *map(events.dump, history[start:])], cut_off=names)


def question(saved: Saved) -> str:
    return (
        f"This session had stopped before the end of {', '.join(saved.cut_off)} when it was imported. "
        "That may have taken effect. If it goes on, the model is told so, and may try again."
    )
