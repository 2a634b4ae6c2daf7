"""The session service that ADK's runner gets. It has one session, and saves each event to the journal."""

import asyncio
from collections import Counter
from dataclasses import replace
from typing import Any, NoReturn

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig

from threadline.errors import DefinitionError
from threadline.hosts.adk import events
from threadline.hosts.adk.level import Level
from threadline.hosts.adk.memory import SharedState
from threadline.hosts.adk.saved import Saved, is_shared
from threadline.hosts.adk.values import decode_state
from threadline.journal.records import Message
from threadline.logic.programs.adapter import Savepoint


def savepoint(saved: Saved, messages: list[Message]) -> Savepoint:
    speakers = (form["author"] for form in reversed(saved.events) if "content" in form and form.get("author"))
    agent = next((name for name in speakers if name != "user"), None)
    return Savepoint(saved.dump(), list(messages), events.shown_state(saved.settled().state), agent=agent)


class JournalSessions(BaseSessionService):
    """For one run of a leg, from its start."""

    def __init__(self, level: Level, saved: Saved, earlier: list[Event]) -> None:
        assert saved.leg
        self._level, self._before, self._leg = level, saved, saved.leg
        self._shared = SharedState(level.run, saved.app)
        self._forms = saved.events[: saved.leg.start]
        self._written: Counter[str] = Counter()
        self._appending = asyncio.Lock()
        self.user = self._shared.user or level.run.session
        self.events, self.messages = list(earlier), events.conversation(earlier)

    @property
    def saved(self) -> Saved:
        written = dict(self._written | Counter(self._leg.written))
        leg = replace(self._leg, replies=list(self._level.trail.replies), written=written)
        return replace(self._before, events=list(self._forms), leg=leg)

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        if (app_name, user_id, session_id) != (self._before.app, self.user, self._level.run.session):
            _refuse("read another session")
        found = list(self.events)
        if config and config.num_recent_events is not None:
            found = found[max(0, len(found) - config.num_recent_events) :]
        if config and config.after_timestamp is not None:
            found = [event for event in found if event.timestamp >= config.after_timestamp]
        state = events.state_after(self._before.state | self._before.shared, self._forms[self._leg.start :])
        return Session(app_name=app_name, user_id=user_id, id=session_id, state=decode_state(state), events=found)

    async def append_event(self, session: Session, event: Event) -> Event:
        async with self._appending:
            if event.partial or self._level.stopped:
                return event
            edited = self._leg.edits.get(str(len(self._forms) - self._leg.start + 1), {})
            event.actions.state_delta.update(decode_state(edited))
            event = await super().append_event(session, event)
            session.last_update_time = event.timestamp
            try:
                events.refuse_credentials(event)
                form = events.dump(event)
                await self._share(form.get("delta", {}))
            except DefinitionError as error:
                self._level.stop(error)
            self._forms.append(form)
            self.events.append(event)
            self.messages += events.messages_of(event)
            # Only what is new, or readers would see a replay as a step back.
            if len(self._forms) > len(self._before.events) or len(self._level.trail.replies) > len(self._leg.replies):
                await self._level.run.save(savepoint(self.saved, self.messages))
            return event

    async def _share(self, delta: dict[str, Any]) -> None:
        """A replay leaves out what was written before, as another session may have written since."""
        keys = list(filter(is_shared, delta))
        self._written.update(keys)
        await self._shared.write(
            {key: delta[key] for key in keys if self._written[key] > self._leg.written.get(key, 0)}
        )

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        session = await self.get_session(app_name=app_name, user_id=user_id, session_id=self._level.run.session)
        state = session.state if session else {}
        return {key.removeprefix("user:"): value for key, value in state.items() if key.startswith("user:")}

    async def create_session(self, **_: Any) -> NoReturn:
        _refuse("create a session")

    async def list_sessions(self, **_: Any) -> NoReturn:
        _refuse("list sessions")

    async def delete_session(self, **_: Any) -> NoReturn:
        _refuse("delete a session")


def _refuse(what: str) -> NoReturn:
    raise DefinitionError(f"A hosted ADK agent can't {what} through its session service. Use threadline's client.")
