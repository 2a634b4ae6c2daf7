"""Messages to send, and streams to answer them with."""

import json

from threadline.journal.records import Message, ToolSpec
from threadline.testing import Raw

HELLO = Message(role="user", content="Hello")
LOOK = ToolSpec(name="look", description="Look.", parameters={"type": "object", "properties": {}})
OPENAI = "https://api.openai.com/v1"


def answered(message):
    results = [Message(role="tool", tool_call_id=made.id, content="ok") for made in message.tool_calls]
    return [HELLO, message, *(results or [HELLO])]


def events(*payloads, end="\n\n"):
    return Raw("".join(f"data: {json.dumps(p)}{end}" for p in payloads), content_type="text/event-stream")


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}
