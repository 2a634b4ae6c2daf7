"""What a tool or a node does to its context, kept with its result so that a replay does the same."""

import copy
import time
from typing import Any, NoReturn

from google.adk.agents import Context
from google.adk.events import EventActions

from threadline.errors import DefinitionError
from threadline.hosts.adk import events
from threadline.hosts.adk.level import Level
from threadline.hosts.adk.values import decode, decode_state, encode, encode_state

_ACTIONS = [name for name in EventActions.model_fields if name != "state_delta"]


class Lost:
    """In place of an object that a call put in `temp:` state, in a replay."""

    def __init__(self, key: str) -> None:
        self._key = key

    def error(self) -> DefinitionError:
        return DefinitionError(
            f"ADK's state[\"{self._key}\"] held an object that can't be saved, and the turn was paused or cut off "
            "since. Make such an object in a before_agent_callback, which runs again"
        )

    def _refuse(self, *_: object) -> NoReturn:
        raise self.error()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else self.error()

    __bool__ = __str__ = __call__ = __getitem__ = __iter__ = _refuse


class Effects:
    """Made before the call, as callbacks may have changed the context already."""

    def __init__(self, level: Level, context: Context) -> None:
        self._level, self._context = level, context
        self._invocation = context._invocation_context
        self._delta = dict(context.actions.state_delta)
        self._state = dict(context.session.state)
        self._actions = {name: copy.copy(getattr(context.actions, name)) for name in _ACTIONS}
        self._events = len(context.session.events)
        self._early = list(level.writes.early)

    async def keep(self, call: str | None = None) -> dict[str, Any]:
        """The call has happened, so what can't be saved is a fault for later, and no reason to run it again."""
        try:
            record = {key: value for key, value in self._changes().items() if value}
            writes, owner = self._level.writes, self._level.owner_of(self._context)
            if (own := await writes.keep(owner, record.get("state", {}), self._early)) and call:
                before = {key: encode(self._state[key], exact=False) for key in own if key in self._state}
                await writes.save_own(call, own, before)
        except (DefinitionError, ValueError) as problem:
            return {"problem": str(problem)}
        return record

    def _changes(self) -> dict[str, Any]:
        context, written_at = self._context, self._level.written_at
        if context.actions.requested_auth_configs:
            raise DefinitionError("It asked for a credential (`request_credential`), which can't be hosted.")
        written = self._written()
        unsaved = [key for key, value in written.items() if key.startswith("temp:") and not _can_be_saved(value)]
        state = encode_state({key: value for key, value in written.items() if key not in unsaved})
        overtaken = [key for key in state if context.session.state.get(key) is not written[key]]
        order = max(written_at.values(), default=0) + 1
        written_at |= dict.fromkeys(state.keys() - overtaken, order)
        actions = {name: getattr(context.actions, name) for name in _ACTIONS}
        node = {"route": context.route, "output": context.output}
        # An agent or a node that runs as a tool writes to this session, on a branch named for the call.
        mark = f"@{context.function_call_id}"
        return {
            "state": state,
            "order": state and order,
            "overtaken": overtaken,
            "lost": [key for key in unsaved if written[key] is not self._state.get(key)],
            "actions": {name: encode(value) for name, value in actions.items() if value != self._actions[name]},
            "node": {name: encode(value, exact=False) for name, value in node.items() if value is not None},
            "ends": self._invocation.end_invocation,
            "events": [events.dump(e) for e in context.session.events[self._events :] if mark in (e.branch or "")],
        }

    def _written(self) -> dict[str, Any]:
        """A callback's own writes are made again by the callback, but a list or a dict may have changed in place."""
        return {
            key: value
            for key, value in self._context.actions.state_delta.items()
            if key not in self._delta or value is not self._delta[key] or isinstance(value, list | dict)
        }

    def undo(self) -> None:
        """Only a call that returns has a record, so one that fails must leave the state as a replay will find it."""
        delta, state = self._context.actions.state_delta, self._context.session.state
        for key in self._written():
            for now, before in ((delta, self._delta), (state, self._state)):
                if key in before:
                    now[key] = before[key]
                else:
                    now.pop(key, None)
        for name, value in self._actions.items():
            setattr(self._context.actions, name, copy.copy(value))

    async def replay(self, record: dict[str, Any]) -> None:
        context, written_at = self._context, self._level.written_at
        for form in record.get("events", ()):
            event = events.load(form)
            event.timestamp = time.time()
            if self._invocation._event_queue is None:
                await self._invocation.session_service.append_event(context.session, event)
            else:
                await self._invocation._enqueue_event(event)
        for key, value in decode_state(record.get("state", {})).items():
            context.actions.state_delta[key] = value
            order = 0 if key in record.get("overtaken", ()) else record["order"]
            if is_latest := order >= written_at.get(key, 0):  # parallel calls are replayed in any order
                context.session.state[key], written_at[key] = value, order
            self._level.writes.replayed(self._level.owner_of(context), key, record["state"][key], is_latest=is_latest)
        context.session.state.update({key: Lost(key) for key in record.get("lost", ())})
        for name, form in record.get("actions", {}).items():
            setattr(context.actions, name, decode(form))
        for name, form in record.get("node", {}).items():
            setattr(context, name, decode(form, exact=False))
        if record.get("ends"):
            self._invocation.end_invocation = True


def _can_be_saved(value: Any) -> bool:
    try:
        encode(value)
    except ValueError:
        return False
    return True
