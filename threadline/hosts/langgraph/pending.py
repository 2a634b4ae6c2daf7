"""Drops the tasks that were to make a tool call which an edit has taken out of the conversation."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph._internal._constants import PUSH, TASKS
from langgraph.prebuilt import ToolNode
from langgraph.pregel._algo import task_path_str
from langgraph.pregel._read import PregelNode

from threadline.hosts.langgraph.messages import latest_calls, shown
from threadline.hosts.langgraph.saver import Record, Write, decode_channel, encode_channel


def without_gone_calls(
    nodes: Mapping[str, PregelNode], record: Record, writes: Sequence[Write], before: list[Any], after: list[Any]
) -> tuple[Record, list[Write]]:
    left = [_identity(call) for call in latest_calls(after, unanswered=True)]
    removed = {call["id"] for call in latest_calls(before, unanswered=True) if _identity(call) not in left}
    values = dict(record["values"])
    sends = decode_channel(TASKS, values.get(TASKS, []))
    gone = [
        place for place, send in enumerate(sends) if send and any(call["id"] in removed for call in _calls(send.arg))
    ]
    if gone:
        # The others keep their places, by which their tasks are named.
        kept = [None if place in gone else send for place, send in enumerate(sends)]
        values[TASKS] = encode_channel(TASKS, kept if any(kept) else [])
    for name, node in nodes.items():
        if isinstance(node.bound, ToolNode) and node.bound._messages_key == "messages" and not left:
            values.pop(f"branch:to:{name}", None)  # it would make an earlier reply's calls again
    paths = {task_path_str((PUSH, place, False)) for place in gone}
    return {**record, "values": values}, [write for write in writes if write.path not in paths]


def _calls(sent: Any) -> list[Any]:
    items = sent if isinstance(sent, list) else [sent.get("tool_call", sent)] if isinstance(sent, dict) else []
    return [item for item in items if isinstance(item, dict) and {"id", "name", "args"} <= item.keys()]


def _identity(call: Any) -> list[Any]:
    return [call["id"], call["name"], shown(call["args"])]
