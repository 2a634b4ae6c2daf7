"""The model's replies. They follow from the conversation alone, so the checker knows what must happen."""

import uuid
import zlib
from collections import defaultdict, deque
from typing import Any

from threadline.testing import Answer, HttpError, ModelRequest, ToolCall, call

FAILURES: dict[str, Any] = {
    "500": HttpError(500),
    "429": HttpError(429, headers={"retry-after-ms": "200"}),
    "401": HttpError(401),
    "cut stream": Answer("Half a rep", finish="dies"),
    "error in a 200": Answer("Half a rep", finish="error"),
}


def calls_for(message: str) -> list[ToolCall]:
    """Each message is "NUMBER NONCE", and gets a look-up and up to two payments, side by side."""
    number, dice = message.split()[0], zlib.crc32(message.encode())
    payments = [
        call("pay", ref=f"pay-{number}-{index}", amount=10 + dice % 90, shaky=(int(number) + index) % 3 == 0)
        for index in range(dice % 3 if int(number) else 1)
    ]
    return [call("look_up", ref=f"look-{number}"), *payments]


class Script:
    def __init__(self) -> None:
        self.requests: dict[str, list[list[dict[str, Any]]]] = defaultdict(list)  # agents' conversations
        self.failures: deque[str] = deque()  # to be served next

    def __call__(self, request: ModelRequest) -> Any:
        session, role = (request.instructions or "").split()[:2]
        if role != "graph":
            self.requests[session].append(request.messages)
        try:
            return FAILURES[self.failures.popleft()]
        except IndexError:
            last, nonce = request.messages[-1], uuid.uuid4().hex[:8]
        if role == "graph" or last["role"] == "tool":
            return f"done@{nonce}"
        return Answer(f"working@{nonce}", calls_for(last["content"]))
