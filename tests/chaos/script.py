"""The model's replies. They follow from the request alone, so the checker knows what must happen."""

import time
import uuid
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from threadline.testing import Answer, HttpError, ModelRequest, ToolCall, call

CUT_SHORT = "Half a rep"
FAILURES: dict[str, Any] = {
    "500": HttpError(500),
    "429": HttpError(429, headers={"retry-after-ms": "200"}),
    "401": HttpError(401),
    "cut stream": Answer(CUT_SHORT, finish="dies"),
    "error in a 200": Answer(CUT_SHORT, finish="error"),
}


def calls_for(message: str, release: int = 0) -> list[ToolCall]:
    """Each message is "NUMBER NONCE", and gets a look-up, the release's new tool and up to two payments."""
    number, dice = int(message.split()[0]), zlib.crc32(message.encode())
    calls = [call("look_up", ref=f"look-{number}"), call(f"extra_{release}", ref=f"extra-{number}", amount=1)]
    for index in range(dice % 3 if number else 1 + dice % 2):
        payment = {"ref": f"pay-{number}-{index}", "amount": 10 + dice % 90}
        calls.append(call("wire", **payment) if (number + index) % 2 else call("pay", **payment, shaky=number == 0))
    return calls


def _paced(text: str) -> Iterator[str]:
    """Slowly enough that the worker writes the pieces to the store."""
    for piece in (text[:3], text[3:9]):
        yield piece
        time.sleep(0.07)
    yield text[9:]


class Script:
    def __init__(self) -> None:
        self.requests: dict[str, list[list[dict[str, Any]]]] = defaultdict(list)  # agents' conversations, by story
        self.asked_at: dict[str, list[float]] = defaultdict(list)  # when each came, by the monotonic clock
        self.replies: dict[str, list[str]] = defaultdict(list)
        self.failures: deque[str] = deque()  # to be served next

    def __call__(self, request: ModelRequest) -> Any:
        story, role = (request.instructions or "").split()[:2]
        if role != "graph":
            self.asked_at[story].append(time.monotonic())
            self.requests[story].append(request.messages)
        try:
            return FAILURES[self.failures.popleft()]
        except IndexError:
            last, nonce = request.messages[-1], uuid.uuid4().hex[:8]
        if role == "graph":
            return f"done@{nonce}"
        self.replies[story].append(text := f"{'done' if last['role'] == 'tool' else 'working'}@{nonce}")
        release = max(int(name.removeprefix("extra_")) for name in request.tools if name.startswith("extra_"))
        return Answer(_paced(text), [] if last["role"] == "tool" else calls_for(last["content"], release))
