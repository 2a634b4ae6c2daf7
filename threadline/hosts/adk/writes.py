"""A leg's writes to ADK's state, and what other sessions have written meanwhile.

ADK commits a call's writes with its event, which a cancelled turn never gets to. So they are kept as the call ends.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from google.adk.events import Event
from google.adk.sessions import Session

from threadline.hosts.adk.memory import SharedState
from threadline.hosts.adk.saved import Leg, Saved, is_shared
from threadline.hosts.adk.values import decode
from threadline.journal.values import same
from threadline.logic.programs.adapter import Paused


@dataclass(frozen=True, eq=False)
class Write:
    owner: str  # the id of the call, or the path of the node, whose event will have it
    key: str
    form: Any
    is_new: bool


class Writes:
    save: Callable[[], Awaitable[None]]

    def __init__(self, shared: SharedState, saved: Saved, *, is_replay: bool) -> None:
        assert saved.leg
        self._shared, self._leg = shared, saved.leg
        self._counts: Counter[str] = Counter()
        self._found = dict(saved.leg.found)
        self._sessions: dict[int, Session] = {}
        self._events = 0
        self._is_stale = is_replay
        self._reading = asyncio.Lock()
        self.known = dict(saved.shared)
        self.early: list[Write] = []

    def noted_in(self, leg: Leg, *, is_ahead: bool) -> Leg:
        """is_ahead: this run has got further than any before it."""
        own = {w.key: w.form for w in self.early if _is_own(w.key) and (is_ahead or w.is_new)}
        written = dict(self._counts | Counter(leg.written))
        return replace(leg, written=written, found=dict(self._found), early=own if is_ahead else leg.early | own)

    async def keep(self, owner: str, state: Mapping[str, Any], earlier: list[Write]) -> dict[str, Any]:
        """A call has just ended. Returns the session's own state in it. Raises DefinitionError.

        earlier: `early` as the call began. What has been added since needn't be written twice.
        """
        inner = [write for write in self.early if write.owner == owner and write not in earlier]
        new = {key: form for key, form in state.items() if not _among(inner, key, form)}
        self.early += [Write(owner, key, form, is_new=True) for key, form in new.items()]
        self.known |= (shared := {key: form for key, form in new.items() if is_shared(key)})
        await self._shared.write(shared)
        return {key: form for key, form in new.items() if _is_own(key)}

    async def save_own(self, call: str, state: dict[str, Any], before: dict[str, Any]) -> None:
        try:
            await self.save()
        except Paused:  # the turn is over
            await self._shared.leave_late(call, state, before)

    def replayed(self, owner: str, key: str, form: Any, *, is_latest: bool) -> None:
        write = Write(owner, key, form, is_new=False)
        self.early.insert(len(self.early) if is_latest else 0, write)
        if is_shared(key) and is_latest:
            self.known[key], self._is_stale = form, True

    async def commit(self, session: Session, event: Event, delta: Mapping[str, Any], *, has_caught_up: bool) -> None:
        """A replay leaves out what was written before, as another session may have written since."""
        new = {}
        for key in filter(is_shared, delta):
            if _among(self.early, key, delta[key]):
                session.state[key] = decode(self.known.get(key, delta[key]))
                continue
            self._counts[key] += 1
            self.known[key] = delta[key]
            if self._counts[key] > self._leg.written.get(key, 0):
                new[key] = delta[key]
            else:
                self._is_stale = True
        await self._shared.write(new)
        owners = {response.id for response in event.get_function_responses()} | {event.node_info.path}
        self.early = [write for write in self.early if not (write.owner in owners and write.key in delta)]
        self._events += 1
        self._sessions[id(session)] = session
        self._apply(self._leg.found.get(str(self._events), {}))
        if has_caught_up:
            await self.refresh(session)

    async def refresh(self, session: Session, *, always: bool = False) -> None:
        """Before anything new, after a replay of what is old."""
        self._sessions[id(session)] = session
        async with self._reading:
            if not (self._is_stale or always):
                return
            self._is_stale = False
            if changes := await self._shared.changes_to(self.known):
                self._found[str(self._events)] = self._found.get(str(self._events), {}) | changes
                self._apply(changes)

    def _apply(self, changes: Mapping[str, list[Any]]) -> None:
        for key, forms in changes.items():
            for state in (self.known, *(session.state for session in self._sessions.values())):
                if forms:
                    state[key] = forms[0] if state is self.known else decode(forms[0])
                else:
                    state.pop(key, None)


def _among(writes: list[Write], key: str, form: Any) -> bool:
    return any(write.key == key and same(write.form, form) for write in writes)


def _is_own(key: str) -> bool:
    return not (is_shared(key) or key.startswith("temp:"))
