"""The session service that ADK's runner gets. It has one session, and saves each event to the journal."""

import asyncio
from contextvars import copy_context
from dataclasses import replace
from typing import Any, NoReturn

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig

from threadline.errors import DefinitionError
from threadline.hosts.adk import events
from threadline.hosts.adk.level import Level
from threadline.hosts.adk.saved import Saved, is_shared
from threadline.hosts.adk.values import decode_state
from threadline.journal.records import Message
from threadline.logic.programs.adapter import Paused, Savepoint


def savepoint(saved: Saved, messages: list[Message]) -> Savepoint:
    speakers = (form["author"] for form in reversed(saved.events) if "content" in form and form.get("author"))
    agent = next((name for name in speakers if name != "user"), None)
    return Savepoint(saved.dump(), list(messages), events.shown_state(saved.settled().state), agent=agent)


class JournalSessions(BaseSessionService):
    """For one run of a leg, from its start."""

    def __init__(self, level: Level, saved: Saved, earlier: list[Event], user: str) -> None:
        assert saved.leg
        self._level, self._before, self._leg = level, saved, saved.leg
        self._forms = saved.events[: saved.leg.start]
        self._appending = asyncio.Lock()
        self.user = user
        self.events, self.messages = list(earlier), events.conversation(earlier)
        self._last, self._is_over = saved, False
        self._context = copy_context()
        level.ledger.save = level.writes.save = self._save_for_tool

    @property
    def _is_ahead(self) -> bool:
        return len(self._forms) > len(self._before.events) and not self._level.trail.is_behind

    @property
    def saved(self) -> Saved:
        leg = self._level.writes.noted_in(self._level.ledger.noted_in(self._leg), is_ahead=self._is_ahead)
        return replace(
            self._before, events=list(self._forms), leg=replace(leg, replies=list(self._level.trail.replies))
        )

    async def save(self) -> None:
        """Only what is new, or readers would see a replay as a step back."""
        if self._is_over:
            raise Paused
        saved = self.saved if self._is_ahead else replace(self.saved, events=self._before.events)
        if saved != self._last:
            messages = self.messages if self._is_ahead else events.conversation(list(map(events.load, saved.events)))
            await self._level.run.save(savepoint(saved, messages))
            self._last = saved

    async def _save_for_tool(self) -> None:
        """As the step, since a tool whose own save is refused would count as paused, and lose its late result."""
        await asyncio.create_task(self.save(), context=self._context.copy())

    def end(self) -> Saved:
        """A call that ADK has given up on may still be running, and mustn't bring the leg back."""
        self._is_over = True
        return replace(self.saved.settled(), late=[*self._before.late, *sorted(self._level.ledger.running)])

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
        own = events.state_after(self._before.state, self._forms[self._leg.start :])
        state = {key: form for key, form in own.items() if not is_shared(key)} | self._level.writes.known
        return Session(app_name=app_name, user_id=user_id, id=session_id, state=decode_state(state), events=found)

    async def append_event(self, session: Session, event: Event) -> Event:
        async with self._appending:
            if event.partial or self._level.stopped or self._is_over:
                return event
            edited = self._leg.edits.get(str(len(self._forms) - self._leg.start + 1), {})
            event.actions.state_delta.update(decode_state(edited))
            event = await super().append_event(session, event)
            session.last_update_time = event.timestamp
            try:
                events.refuse_credentials(event)
                form = events.dump(event)
                has_caught_up = len(self._forms) + 1 >= len(self._before.events)
                await self._level.writes.commit(session, event, form.get("delta", {}), has_caught_up=has_caught_up)
            except DefinitionError as error:
                self._level.stop(error)
            self._forms.append(form)
            self.events.append(event)
            self.messages += events.messages_of(event)
            await self.save()
            return event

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
