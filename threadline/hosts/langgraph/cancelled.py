"""Closes what a cancelled turn has left open in subgraphs that keep a conversation of their own."""

from uuid import uuid4

from langchain_core.messages import ToolMessage

from threadline.hosts.langgraph.messages import latest_calls
from threadline.hosts.langgraph.saver import Place, Record, Saver, encode_channel, messages_in

_UNKNOWN = "The turn was cancelled before this call's result came back. It may have run."


def close_calls(saver: Saver, thread: str) -> None:
    """A provider refuses a conversation in which a call has no result."""
    latest = saver.latest(thread)
    for namespace, record in latest.items():
        if ":" in namespace or record["metadata"].get("parents", {}).get("") != latest[""]["checkpoint"]["id"]:
            continue
        calls = latest_calls(messages_in(record), unanswered=True)
        closing = [ToolMessage(_UNKNOWN, tool_call_id=call["id"], id=str(uuid4()), status="error") for call in calls]
        if not closing:
            continue
        added, replay, values = encode_channel("messages", closing), record["replay"], record["values"]
        if "messages" in replay:
            replay = replay | {"messages": [*replay["messages"], added]}
        else:
            values = values | {"messages": values["messages"] + added}
        closed: Record = {**record, "replay": replay, "values": values}
        saver.replace(Place(thread, namespace), closed, [])
