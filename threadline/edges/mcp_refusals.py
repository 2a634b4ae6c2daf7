"""Telling an MCP server's refusal of a request from a failure after which a call may have run.

The `mcp` package reports both alike, without the HTTP status. So a hook on its HTTP client looks first.
"""

import json
from contextlib import suppress
from datetime import timedelta

import httpx2

from threadline.edges.retry_after import retry_after
from threadline.journal.values import brief

_ALWAYS = (401, 403, 429)
_UNLESS_INTERNAL = (400, 402, 404, 405, 406, 407, 413, 415, 431)
_INTERNAL_ERROR = -32603  # JSON-RPC: the server broke, perhaps in the middle of the call
_METHODS = ("initialize", "tools/list", "tools/call")  # a refusal of any other is for the package to handle


class Refusal(httpx2.RequestError):
    """The server didn't act on the request. It reaches the caller as the cause of a `ConnectionClosedError`."""

    def __init__(self, response: httpx2.Response, said: str) -> None:
        self.status, wait = response.status_code, retry_after(response.headers)
        self.wait = None if wait is None else timedelta(seconds=min(wait, 86400))
        advice = f", try again in {wait:.0f} s" if wait else ""
        super().__init__(f"HTTP {self.status}{f': {brief(said, 300)}' if said else ''}{advice}")

    @property
    def may_be_restart(self) -> bool:
        """The protocol answers a session id that the server doesn't know with 404, and many servers with 400."""
        return self.status in (400, 404)


async def raise_refusal(response: httpx2.Response) -> None:
    request = response.request
    if request.method != "POST" or response.status_code not in _ALWAYS + _UNLESS_INTERNAL:
        return
    if (method := json.loads(request.content).get("method")) not in _METHODS:
        return
    code, said = None, response.reason_phrase
    with suppress(ValueError, LookupError, TypeError, httpx2.RequestError):
        error = json.loads(await response.aread())["error"]
        code, said = (None, error) if isinstance(error, str) else (error["code"], str(error["message"]))
    if response.status_code in _ALWAYS or method != "tools/call" or code != _INTERNAL_ERROR:
        raise Refusal(response, said)


def refusal_in(error: BaseException | None) -> Refusal | None:
    while error is not None and not isinstance(error, Refusal):
        error = error.__cause__
    return error
