"""The outbox: a thread in each worker that turns new checkpoints into spans and gets them accepted."""

import asyncio
import logging
import random
import threading
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress

from threadline.edges.export import redactor, settings
from threadline.edges.export.backlog import Backlog
from threadline.edges.export.sender import Sender, Unavailable
from threadline.edges.store import Store
from threadline.edges.store.outbox import LEASE, Claim, Outbox, Progress
from threadline.errors import NewerFormat, StoreError, StoreUnavailable, ThreadlineError, explain
from threadline.logic.spans import Span, TraceOptions

log = logging.getLogger("threadline.export")

POLL = 1.0  # seconds between looks for what other workers left
FLUSH = 5.0  # the most seconds that stopping takes
BATCH = 512  # spans
SESSIONS = 64  # in one batch
CACHED = 256  # sessions whose journals needn't be read from the start

_MAX_BACKOFF = 10.0
_MAX_REST = 60.0  # for a session that the backend refuses, or whose journal can't be read
_MAX_RETRY_AFTER = 3600.0


class Exporter:
    def __init__(self, store: Store, destination: settings.Destination, options: TraceOptions | None = None) -> None:
        self._store, self._destination = store, destination
        self._options, self._resource = options or settings.trace_options(), settings.resource_attributes()
        self._delay = settings.schedule_delay()
        self._outbox = Outbox(store.db)
        self._sender = Sender(destination, self._resource)
        self._backlogs: OrderedDict[str, Backlog] = OrderedDict()
        self._after = ""  # sessions take turns, in the order of their ids
        self._failures = 0  # rounds in a row
        self._nudged, self._stopping = threading.Event(), threading.Event()

    @classmethod
    def from_env(cls, store: Store, options: TraceOptions | None = None) -> "Exporter | None":
        """None when no OTLP endpoint is set. Raises SettingError."""
        if options and options.redact:
            try:
                redactor.require_redaction(store)
            except StoreUnavailable:  # the worker starts all the same
                threading.Thread(target=_require_redaction_later, args=(store,), daemon=True).start()
        destination = settings.destination()
        return cls(store, destination, options) if destination else None

    def nudge(self) -> None:
        """Say that there is a new checkpoint. Any thread may."""
        if not self._nudged.is_set():
            self._nudged.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Export in the background. What the last flush can't send stays in the store for another worker."""
        self._stopping.clear()
        thread = threading.Thread(target=self._run, name="threadline-export", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            self._nudged.set()
            await asyncio.to_thread(thread.join, FLUSH)

    def send(self, spans: Sequence[Span]) -> None:
        """Send spans that are not in a journal, once. It blocks, and raises if they weren't all accepted."""
        with closing(Sender(self._destination, self._resource)) as sender, suppress(Unavailable):
            if all(sender.send(spans[start : start + BATCH]) for start in range(0, len(spans), BATCH)):
                return
        raise ThreadlineError(
            f"The tracing backend at {self._destination} didn't accept the spans ({sender.problem}). "
            "Check it and the OTEL_EXPORTER_OTLP_* settings, then try again."
        )

    def _run(self) -> None:
        while not self._stopping.is_set():
            if pause := self._guarded_round():
                self._stopping.wait(pause)
            elif pause is None and self._nudged.wait(POLL):
                self._stopping.wait(self._delay)
                self._nudged.clear()
        self._after, deadline = "", time.monotonic() + FLUSH
        while self._guarded_round() == 0 and time.monotonic() < deadline:
            pass
        self._sender.close()
        if self._backlogs:
            with suppress(StoreError):
                self._outbox.release(self._backlogs)

    def _guarded_round(self) -> float | None:
        """Returns the seconds to wait before the next round, or None if there is nothing left to send."""
        retry_after = 0.0
        try:
            return 0.0 if self._round() else None
        except Unavailable as error:
            problem, retry_after = f"{self._destination}: {self._sender.problem}", error.retry_after
        except Exception as error:  # whatever it is, the thread must outlive it
            problem = explain(error)
        self._failures += 1
        if self._failures.bit_count() == 1:  # the first, and then ever more seldom
            log.warning("Spans can't be sent (%s). They stay in the store, and sending goes on.", problem)
        return max(_backoff(self._failures, _MAX_BACKOFF), min(retry_after, _MAX_RETRY_AFTER))

    def _round(self) -> bool:
        """Send one batch. Returns whether another should follow at once."""
        claims = self._outbox.claim(self._after, SESSIONS)
        if not claims:
            wrapped, self._after = bool(self._after), ""
            return wrapped
        if (options := redactor.allowed(self._store, self._options)) is not self._options:
            self._options = options
            self._backlogs.clear()
        accepted, progress = self._sender.accepted, []
        with self._renewing(claims):
            backlogs = []
            for claim in claims:
                try:
                    backlogs.append(self._fill(claim, BATCH // len(claims)))
                except StoreUnavailable:
                    raise
                except NewerFormat:
                    self._outbox.leave_to_others(claim)
                    progress.append(Progress(claim, claim.exported, 0.0))
                except Exception as error:  # a journal that can't be read must not hold up the others
                    log.error('The spans of session "%s" can\'t be made. %s', claim.session, explain(error))
                    progress.append(Progress(claim, claim.exported, _MAX_REST))
            try:
                self._sender.deliver(backlogs)
            except Unavailable:  # another worker may have better luck, or the right key
                self._outbox.record(progress + [Progress(b.claim, b.exported, 0.0) for b in backlogs])
                raise
        self._outbox.record(progress + [self._progress(backlog) for backlog in backlogs])
        behind = bool(self._after) or any(b.exported < b.claim.seq and not b.spans for b in backlogs)
        self._after = claims[-1].session if len(claims) == SESSIONS else ""
        if accepted < self._sender.accepted:
            if self._failures:
                log.info("Spans reach %s again.", self._destination)
            self._failures = 0
        elif sum(bool(backlog.spans) for backlog in backlogs) > 1:  # it refuses everything, so slow down
            raise Unavailable
        return behind or bool(self._after)

    def _fill(self, claim: Claim, limit: int) -> Backlog:
        backlog = self._backlogs.pop(claim.session, None)
        if backlog is None or not backlog.follows(claim):
            backlog = Backlog(claim, self._options)
        backlog.fill(self._store, claim, limit)
        self._backlogs[claim.session] = backlog
        if len(self._backlogs) > CACHED:
            self._backlogs.popitem(last=False)
        return backlog

    def _progress(self, backlog: Backlog) -> Progress:
        backlog.setbacks = backlog.setbacks + 1 if backlog.spans else 0
        if backlog.setbacks == 1:
            log.warning(
                '%s refused spans of session "%s" (%s). They stay in the store, and are sent again later.',
                *(self._destination, backlog.claim.session, self._sender.problem),
            )
        rest = _backoff(backlog.setbacks, _MAX_REST) if backlog.setbacks else None
        return Progress(backlog.claim, backlog.exported, rest)

    @contextmanager
    def _renewing(self, claims: Sequence[Claim]) -> Iterator[None]:
        """A slow backend can take longer than a lease, which is short so that a kill costs little."""
        done = threading.Event()

        def renew() -> None:
            while not done.wait(LEASE / 3):
                with suppress(StoreError):
                    self._outbox.renew(claim.session for claim in claims)

        threading.Thread(target=renew, name="threadline-export-lease", daemon=True).start()
        try:
            yield
        finally:
            done.set()


def _require_redaction_later(store: Store) -> None:
    while True:
        time.sleep(POLL)
        with suppress(StoreUnavailable):
            return redactor.require_redaction(store)


def _backoff(failures: int, longest: float) -> float:
    return min(0.25 * 2.0 ** min(failures - 1, 10), longest) * random.uniform(0.8, 1.0)
