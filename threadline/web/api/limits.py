"""What a request's body must be, checked before it is read."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadline.errors import Refused
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.web.api.errors import error_response

_TOO_LARGE = f"The body is over the limit of {MAX_VALUE_BYTES:,} bytes (32 MiB). Send a reference to what is large."


async def read_body(request: Request, most: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise Refused(f"The request is over the limit of {most:,} bytes.")
    return bytes(body)


class BodyLimits:
    """Starlette's own limit answers in plain text, and replaces any other answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, size = Headers(scope=scope), 0

        async def counting() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_VALUE_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        answer, length = self._app, int(headers.get("content-length") or 0)
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        if length > MAX_VALUE_BYTES:
            answer = error_response(413, _TOO_LARGE)
        elif (
            scope["method"] == "POST"
            and kind != "application/json"
            and (kind or length or "transfer-encoding" in headers)
        ):
            answer = error_response(415, "Send the body as JSON, with `Content-Type: application/json`.")
        await answer(scope, counting, send)
