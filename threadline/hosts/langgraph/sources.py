"""The threads that LangGraph's own savers have stored."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from importlib import import_module

from threadline.errors import Refused, explain, missing_extra
from threadline.hosts.langgraph.ownership import why_anothers
from threadline.hosts.langgraph.savers import Source
from threadline.hosts.langgraph.threads import saved_thread
from threadline.hosts.stored import Stored
from threadline.journal.values import cut

_KINDS = {
    "sqlite": "sqlite",
    "postgresql": "postgres",
    "postgres": "postgres",
    "mongodb": "mongodb",
    "redis": "redis",
    "rediss": "redis",
}
_OPTIONS = {"mongodb": ("database", "checkpoints", "writes"), "redis": ("checkpoints", "writes")}


def read(
    source: str,
    *,
    database: str | None = None,
    checkpoints: str | None = None,
    writes: str | None = None,
    only: Collection[str] = (),
    steps: Collection[str] = (),
) -> Iterator[Stored]:
    """Raises Refused if the source as a whole can't be read.

    source: a SQLite file, or a postgresql:, mongodb: or redis: URL.
    database: MongoDB's, if the URL doesn't name it.
    checkpoints, writes: MongoDB's collections or Redis's key prefixes, if the saver was given its own.
    only: the threads to read. By default, all.
    steps: the nodes of the graph that they are for. Graphs may share a saver, which doesn't say whose a thread is.
    """
    given = {"database": database, "checkpoints": checkpoints, "writes": writes}
    with _open(source, {name: value for name, value in given.items() if value is not None}) as opened:
        for thread in opened.threads():
            if not only or str(thread) in only:
                yield _stored(opened, thread, steps)


def _open(source: str, options: dict[str, str]) -> AbstractContextManager[Source]:
    scheme, is_url, _ = source.partition("://")
    # The text isn't quoted, since a mistyped URL may hold a password where nothing would look for one.
    kind = _KINDS.get(scheme.partition("+")[0]) if is_url else "sqlite"
    if kind is None:
        raise Refused("LangGraph's threads can be read from a SQLite file, or a postgresql:, mongodb: or redis: URL.")
    if unknown := [name for name in options if name not in _OPTIONS.get(kind, ())]:
        raise Refused(f"--{unknown[0]} doesn't apply to LangGraph's {kind} saver.")
    try:
        module = import_module(f"threadline.hosts.langgraph.savers.{kind}")
    except ImportError as error:
        needed = missing_extra("Importing from it", "langgraph-savers")
        raise Refused(f"langgraph-checkpoint-{kind} can't be loaded ({error}). {needed}") from None
    opened: Callable[..., AbstractContextManager[Source]] = module.opened
    return opened(source, **options)


def _stored(source: Source, thread: str, steps: Collection[str]) -> Stored:
    try:
        with source.reading():
            saved = saved_thread(source.saver, thread)
    except source.fatal:
        raise
    except NotImplementedError as error:
        return Stored(str(thread), problem=f"It is encrypted or pickled, and neither is read ({error}).")
    except Exception as error:
        return Stored(str(thread), problem=f"It can't be read. {cut(explain(error), 500)}")
    if saved is None:
        return Stored(str(thread), problem="Its saver finds no latest checkpoint of the graph itself.")
    if steps and (why := why_anothers(saved["namespaces"][""], steps)):
        return Stored(str(thread), problem=f"It is another graph's: {why}.")
    return Stored(str(thread), saved)
