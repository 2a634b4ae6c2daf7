"""Which of the user's functions a decision is in, so that another thread can give up on one that takes too long.

The decision is then made again with that function barred, and fails as if the function had raised.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from threadline.errors import ThreadlineError


class Abandoned(BaseException):
    """Ends a decision that was given up on, before it can write anything."""


@dataclass(eq=False)
class Call:
    what: str
    seconds: float = 0.0  # as the watcher counts them


@dataclass
class Watch:
    limit: float  # seconds
    barred: frozenset[str] = frozenset()
    inside: Call | None = None
    abandoned: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)  # whoever holds it keeps the decision in its call


WATCH: ContextVar[Watch | None] = ContextVar("threadline.watch", default=None)


@contextmanager
def watched(what: str) -> Iterator[None]:
    if (watch := WATCH.get()) is None:
        yield
        return
    if what in watch.barred:
        raise ThreadlineError(f"it took longer than {watch.limit:g} seconds (rule_timeout)")
    outer, watch.inside = watch.inside, Call(what)
    try:
        yield
    finally:
        with watch.lock:
            if watch.abandoned:
                raise Abandoned
            watch.inside = outer
