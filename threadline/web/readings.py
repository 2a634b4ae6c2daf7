"""The sessions that were looked at lately, so that a page reads only the checkpoints that are new."""

import copy
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from threadline.edges.store import Head
from threadline.edges.store.store import Store
from threadline.errors import DamagedJournal, NotFound
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.entries import Forked
from threadline.logic.spans import Tracer
from threadline.web.story import Story
from threadline.web.traces import Traces

_MAX_SESSIONS = 200
_MAX_CHECKPOINTS = 40_000  # over all of them. The latest session is kept whatever its length.


class Reading:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.head: Head | None = None
        self.clear()

    def clear(self) -> None:
        self.story = Story()
        self.checkpoints: list[Checkpoint] = []
        self._tracer, self._traced = Tracer(), 0
        self._traces = Traces(self.story.places)

    def traces(self) -> Traces:
        """Spans are made only for a page that draws them."""
        for checkpoint in self.checkpoints[self._traced :]:
            if any(isinstance(entry, Forked) for entry in checkpoint.entries):
                self._traces = Traces(self.story.places)
            for span in self._tracer.feed(checkpoint):
                self._traces.add(span)
            self._traced += 1
        return self._traces

    def refresh(self, store: Store, session: str) -> None:
        self.head = head = store.head(session)
        if head is None:
            raise _missing(session)
        state = self.story.state
        if head.hash == state.hash:
            return
        news = store.read(session, after=state.seq, until=head.seq)
        if not news or news[0].parent_hash != state.hash:  # the id was deleted and used again, or rebuilt
            self.clear()
            news = store.read(session, until=head.seq)
        for checkpoint in news:
            self.story.add(checkpoint)
            self.checkpoints.append(checkpoint)
        if self.story.state.hash != head.hash:
            raise DamagedJournal(f'The journal of session "{session}" was altered. See: threadline verify {session}')


class Readings:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: OrderedDict[str, Reading] = OrderedDict()
        self._guard = threading.Lock()

    def of(self, store: Store) -> "Readings":
        """The same cache for a narrower view of the store, whose heads say what it may be given."""
        narrowed = copy.copy(self)
        narrowed._store = store
        return narrowed

    @contextmanager
    def hold(self, session: str) -> Iterator[Reading]:
        """The session up to its last checkpoint, for this thread alone."""
        if self._store.scope and self._store.head(session) is None:  # without waiting for its owner, or evicting it
            raise _missing(session)
        with self._guard:
            reading = self._kept.setdefault(session, Reading())
            self._kept.move_to_end(session)
            total = sum(len(kept.checkpoints) for kept in self._kept.values())
            while len(self._kept) > _MAX_SESSIONS or (total > _MAX_CHECKPOINTS and len(self._kept) > 1):
                total -= len(self._kept.popitem(last=False)[1].checkpoints)
        with reading.lock:
            try:
                reading.refresh(self._store, session)
            except BaseException:
                reading.clear()
                raise
            yield reading


def _missing(session: str) -> NotFound:
    return NotFound(f'There is no session "{session}".')
