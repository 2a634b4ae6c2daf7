"""`threadline memory`: reading and changing what is kept across sessions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote

import typer

from threadline.cli.common import Json, emit, read_json, with_client
from threadline.cli.terminal import safe
from threadline.errors import NotFound
from threadline.logic.words import parse_duration, plural

if TYPE_CHECKING:
    from threadline.logic.programs.context import MemoryItem

app = typer.Typer(help="Read, search, change and erase memories.", no_args_is_help=True)

_NAMESPACE = "Its parts joined by slashes, such as customer/42. Write a slash in a part as %2F, and % as %25."
Space = Annotated[str, typer.Argument(metavar="NAMESPACE", help=_NAMESPACE)]
Key = Annotated[str, typer.Argument(metavar="KEY")]
Filter = Annotated[str | None, typer.Option(metavar="JSON", help='Fields of the value, as in {"kind": "preference"}.')]
Limit = Annotated[int, typer.Option(metavar="N")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")]


def _parts(namespace: str) -> tuple[str, ...]:
    return tuple(map(unquote, namespace.strip("/").split("/"))) if namespace.strip("/") else ()


def _joined(namespace: Sequence[str]) -> str:
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in namespace)


@app.command("list")
def list_(
    namespace: Annotated[str, typer.Argument(metavar="[NAMESPACE]", help=_NAMESPACE, show_default="all")] = "",
    filter: Filter = None,
    limit: Limit = 100,
    json: Json = False,
) -> None:
    """List the memories in a namespace and those below it, newest first."""
    search(namespace, "", filter, limit, json)


@app.command()
def search(
    namespace: Space,
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    filter: Filter = None,
    limit: Limit = 10,
    json: Json = False,
) -> None:
    """Search a namespace and those below it ("/" is all): by meaning if an embedding model is set, else by words."""
    wanted = None if filter is None else read_json("--filter", filter)
    _show(with_client(lambda client: client.memory.search(_parts(namespace), query, filter=wanted, limit=limit)), json)


def _show(items: Sequence["MemoryItem"], json: bool) -> None:
    if json:
        return emit(items)
    from threadline.cli import render
    from threadline.journal.values import brief

    rows = (
        (
            _joined(i.namespace),
            i.key,
            str(i.version),
            i.written_by or "a client",
            render.age(i.updated_at),
            brief(i.value),
        )
        for i in items
    )
    return render.table(("NAMESPACE", "KEY", "VERSION", "WRITTEN BY", "UPDATED", "VALUE"), rows, "No memories.")


@app.command()
def get(namespace: Space, key: Key, json: Json = False) -> None:
    """Print a memory's value."""
    from threadline.journal.values import as_text

    item = with_client(lambda client: client.memory.get(_parts(namespace), key))
    if item is None:
        raise _missing(namespace, key)
    return emit(item) if json else print(safe(as_text(item.value)))


@app.command()
def put(
    namespace: Space,
    key: Key,
    value: Annotated[str, typer.Option("--value", metavar="JSON", help="Or @FILE, or - for standard input.")],
    ttl: Annotated[str | None, typer.Option("--ttl", metavar="AGE", help="How long it lives, such as 90d.")] = None,
    if_version: Annotated[int | None, typer.Option(metavar="N", help="Only at this version. 0: only if new.")] = None,
    json: Json = False,
) -> None:
    """Write a memory."""
    given, seconds = read_json("--value", value), None if ttl is None else parse_duration("--ttl", ttl)
    item = with_client(
        lambda client: client.memory.put(_parts(namespace), key, given, ttl=seconds, if_version=if_version)
    )
    return emit(item) if json else print(f"Saved as version {item.version}.")


@app.command()
def delete(namespace: Space, key: Key, json: Json = False) -> None:
    """Delete a memory. The journals of the sessions that used it keep what they saw."""
    if not with_client(lambda client: client.memory.delete(_parts(namespace), key)):
        raise _missing(namespace, key)
    return emit({"deleted": True}) if json else print("Deleted.")


@app.command()
def uses(namespace: Space, key: Key, json: Json = False) -> None:
    """Show who wrote a memory and which sessions read it, oldest first."""
    found = with_client(lambda client: client.memory.uses(_parts(namespace), key))
    if json:
        return emit(found)
    from threadline.cli import render

    rows = ((render.age(u.at), u.op, str(u.version), u.session or "a client", u.checkpoint or "") for u in found)
    return render.table(("WHEN", "USE", "VERSION", "SESSION", "CHECKPOINT"), rows, "Nothing has used that memory.")


@app.command()
def erase(namespace: Space, dry_run: DryRun = False, json: Json = False) -> None:
    """Erase a namespace, those below it, and every session that wrote or read one of its memories."""
    done = with_client(lambda client: client.erase(_parts(namespace), dry_run=dry_run))
    if json:
        return emit(done)
    what = f"{plural(done.memories, 'memory')} and {plural(len(done.sessions), 'session')}"
    return print(safe("\n  ".join([f"{'Would erase' if dry_run else 'Erased'} {what}.", *done.sessions])))


def _missing(namespace: str, key: str) -> NotFound:
    return NotFound(f'There is no memory "{key}" in {namespace}. See: threadline memory list {namespace}')
