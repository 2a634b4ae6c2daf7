"""Calling the user's `redact`, which may fail or hang, and keeping processes that lack it from exporting content."""

import dataclasses
import logging
import threading
import traceback
import weakref
from concurrent.futures import Future
from queue import SimpleQueue

from threadline.edges.store import Store, marks
from threadline.journal.values import clean
from threadline.logic.spans import TraceOptions
from threadline.logic.spans.redaction import Redact, redacted

log = logging.getLogger("threadline.export")

PATIENCE = 10.0  # seconds for one text
_MAX_STUCK = 4  # threads, which can't be stopped

_Jobs = SimpleQueue["tuple[str, Future[str]] | None"]


class _Failed(Exception):
    """It says how, and quotes nothing: logs are exported too."""


class Redactor:
    """A `redact` for whole attributes, which always returns. A text that the user's fails on is left out."""

    def __init__(self, redact: Redact) -> None:
        self._redact = redact
        self._lock = threading.Lock()
        self._jobs: _Jobs | None = None
        self._stuck: list[Future[str]] = []
        self._failures = 0

    def __call__(self, text: str) -> str:
        with self._lock:
            try:
                return self._in_time(text)
            except _Failed as failure:
                self._failures += 1
                if self._failures.bit_count() == 1:  # the first, and then ever more seldom
                    log.error(
                        "`redact` %s, so a text is left out of its span (%d so far). The journal has it whole. "
                        "Make `redact` return text quickly, whatever text it is given.",
                        *(failure, self._failures),
                    )
                return f"[left out: redact {failure}]"

    def _in_time(self, text: str) -> str:
        self._stuck = [call for call in self._stuck if not call.done()]
        if len(self._stuck) >= _MAX_STUCK:
            raise _Failed(f"has yet to return from {_MAX_STUCK} earlier calls")
        if self._jobs is None:
            self._jobs = SimpleQueue()
            weakref.finalize(self, self._jobs.put, None)
            arguments = (self._jobs, self._redact)
            threading.Thread(target=_serve, args=arguments, name="threadline-redact", daemon=True).start()
        result: Future[str] = Future()
        self._jobs.put((text, result))
        try:
            return result.result(PATIENCE)
        except TimeoutError:
            self._jobs.put(None)
            self._jobs = None
            self._stuck.append(result)
            raise _Failed(f"took more than {PATIENCE:g} s") from None


def _serve(jobs: _Jobs, redact: Redact) -> None:
    def checked(text: str) -> str:
        returned: object = redact(text)
        if not isinstance(returned, str):
            raise _Failed(f"returned {type(returned).__name__}, not text")
        return returned

    for text, result in iter(jobs.get, None):
        try:
            result.set_result(clean(redacted(text, checked)))
        except _Failed as failure:
            result.set_exception(failure)
        except BaseException as error:
            where = traceback.extract_tb(error.__traceback__)[-1].name
            result.set_exception(_Failed(f"raised {type(error).__name__} in {where}"))


def require_redaction(store: Store) -> None:
    """Any process with an endpoint exports every session in the store, so the store has to know."""
    marks.leave(store.db, marks.REDACTED, "content")


def allowed(store: Store, options: TraceOptions) -> TraceOptions:
    """The options to export with: no content, if the store's must be redacted and these can't. It blocks."""
    if not options.content or options.redact or not marks.marked(store.db, marks.REDACTED):
        return options
    log.warning(
        "This process exports spans without content, because it has no `redact` and a worker on its store has had "
        "one. Give every worker the same function, or `redact=str` if none is needed any more."
    )
    return dataclasses.replace(options, content=False)
