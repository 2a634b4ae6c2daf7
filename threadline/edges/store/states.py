"""Folded states of recent sessions, so that a step reads only the checkpoints that are new."""

import copy
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from threadline.edges.store.store import Store
from threadline.errors import DamagedJournal, Refused
from threadline.logic.state import State, fold


class States:
    def __init__(self, store: Store, size: int = 256, patience: float = -1) -> None:
        """A holder that has waited `patience` seconds for the one before leaves that behind, and folds a state anew."""
        self._store, self._size, self._patience = store, size, patience
        self._cached: OrderedDict[str, State] = OrderedDict()
        self._guard = threading.Lock()
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def of(self, store: Store) -> "States":
        """The same cache for a narrower view of the store, whose heads say what it may be given."""
        narrowed = copy.copy(self)
        narrowed._store = store
        return narrowed

    @contextmanager
    def hold(self, session: str, just_written: str | None = None) -> Iterator[State]:
        """The session's latest state, for this thread alone. It is blank if there is no checkpoint.

        A holder that changes it must leave it equal to the store's, or raise.

        just_written: the hash of a checkpoint of the caller's own, which will do for the latest.
        """
        with self._turn(session):
            with self._guard:
                state = self._cached.pop(session, None)
            if state is None or state.hash != just_written:
                state = self._latest(session, state)
            try:
                yield state
            except Refused:
                self._keep(session, state)
                raise
            self._keep(session, state)

    @contextmanager
    def _turn(self, session: str) -> Iterator[None]:
        with self._guard:
            turn = self._turns.setdefault(session, threading.Lock())
        while not turn.acquire(timeout=self._patience):
            with self._guard:
                if self._turns.get(session) is turn:
                    del self._turns[session]
                turn = self._turns.setdefault(session, threading.Lock())
        try:
            yield
        finally:
            turn.release()

    def _keep(self, session: str, state: State) -> None:
        if state.seq and not state.lost:  # a backup may bring a lost value back
            with self._guard:
                self._cached[session] = state
                if len(self._cached) > self._size:
                    self._cached.popitem(last=False)

    def _latest(self, session: str, state: State | None) -> State:
        head = self._store.head(session)
        if head is None or not head.seq:
            return State()
        if state is not None and state.hash == head.hash:
            return state
        if state is not None and state.seq < head.seq:
            news = self._store.read(session, after=state.seq)
            if news and news[0].parent_hash == state.hash:
                for checkpoint in news:
                    state.add(checkpoint)
                return state
        state = fold(self._store.scan(session))
        if state.seq == head.seq and state.hash != head.hash:
            raise DamagedJournal(
                f'The last checkpoint of session "{session}" was altered.', f"Restore it: threadline rebuild {session}"
            )
        return state
