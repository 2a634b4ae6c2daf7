"""What the commands share."""

import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from threadline.errors import Refused

if TYPE_CHECKING:
    from threadline.api.client import Client

T = TypeVar("T")

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="The session's id.")]

Label = Annotated[list[str], typer.Option("--label", metavar="KEY=VALUE", help="Repeat for more.")]

_PATIENCE = 8.0  # seconds with no worker: enough to outlast a restart


def emit(data: Any) -> None:
    """Print models, or plain values that hold them, as JSON."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(data, default=to_jsonable_python, indent=2 if sys.stdout.isatty() else None), flush=True)


def with_client(action: Callable[["Client"], Awaitable[T]]) -> T:
    import asyncio

    from threadline.api.client import Client

    async def run() -> T:
        client = Client(worker_timeout=_PATIENCE)
        try:
            return await action(client)
        finally:
            client.close()

    return asyncio.run(run())


def read_text(text: str) -> str:
    """`-` is standard input."""
    return _decode(sys.stdin.buffer.read(), "Standard input") if text == "-" else text


def read_json(option: str, text: str) -> Any:
    """JSON, or `@FILE` or `-` for JSON from a file or standard input."""
    from threadline.journal.values import loads

    if text.startswith("@"):
        try:
            text = _decode(Path(text[1:]).expanduser().read_bytes(), text[1:])
        except OSError as error:
            raise Refused(f"{option} names a file that can't be read: {error}") from None
    try:
        return loads(read_text(text))
    except ValueError as error:
        raise Refused(f"{option} is not JSON: {error}. Text needs its own quotes, as in '\"yes\"'.") from None


def _decode(data: bytes, source: str) -> str:
    """UTF-8, or what Windows tools write."""
    try:
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refused(f"{source} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
