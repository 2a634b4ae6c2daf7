"""Runs ADK's own runner, and replays it from its start after a pause or a kill.

ADK's resumability isn't exact enough to go on from the middle: it runs callbacks and custom agents again anyway, and
loses `temp:` state. So a turn is a series of legs, each one run of the runner. A leg ends where ADK itself stops.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from google.adk.agents import InvocationContext, LlmAgent, RunConfig
from google.adk.apps import App
from google.adk.artifacts import BaseArtifactService
from google.adk.auth.credential_service.base_credential_service import BaseCredentialService
from google.adk.events import Event
from google.adk.memory import BaseMemoryService
from google.adk.runners import Runner
from google.adk.sessions import Session
from google.adk.workflow import BaseNode
from google.genai import types

from threadline.errors import DefinitionError, ThreadlineError
from threadline.hosts.adk import asks, editing, events, imported, misfits, seams, writing
from threadline.hosts.adk.description import describe, nodes_of
from threadline.hosts.adk.ledger import Ledger
from threadline.hosts.adk.level import Confirmations, Level
from threadline.hosts.adk.memory import SharedState
from threadline.hosts.adk.saved import Leg, Saved, is_shared
from threadline.hosts.adk.service import JournalSessions, savepoint
from threadline.hosts.adk.trail import Trail
from threadline.hosts.adk.values import encode_state, shown
from threadline.hosts.adk.writes import Writes
from threadline.journal.records import Message
from threadline.journal.values import as_text, dumps, plain
from threadline.logic.programs.adapter import Adapter, Answer, Description, Paused, Run, Savepoint

FirstState = Mapping[str, Any] | Callable[[Mapping[str, Any]], Mapping[str, Any]]


def adapt(
    name: str,
    agent: object,
    *,
    run_config: RunConfig | None = None,
    state: FirstState | None = None,
    app_name: str | None = None,
    stream_text: bool | None = None,
    artifact_service: BaseArtifactService | None = None,
    memory_service: BaseMemoryService | None = None,
    credential_service: BaseCredentialService | None = None,
) -> Adapter:
    """Raises DefinitionError.

    state: what a new session starts with, or a function from its context to that.
    app_name: default, the `App`'s name, or else the program's.
    stream_text: whether readers get a model's text as it comes. Default, unless a callback or a plugin may change it.
    """
    if isinstance(agent, BaseNode):
        agent = App.model_construct(name=name, root_agent=agent, plugins=[])
    if not (isinstance(agent, App) and agent.root_agent):
        raise DefinitionError(f'host("{name}", ...) takes an ADK agent, workflow or App, not {type(agent).__name__}.')
    if not isinstance(run_config, RunConfig | None):
        raise DefinitionError(f"`run_config` takes ADK's RunConfig, not {type(run_config).__name__}.")
    if not (state is None or callable(state) or isinstance(state, Mapping)):
        raise DefinitionError(f"`state` takes a dict, or a function of the context, not {type(state).__name__}.")
    if isinstance(state, Mapping):
        _first_state(state)
    seams.install()
    services = {
        "artifact_service": artifact_service,
        "memory_service": memory_service,
        "credential_service": credential_service,
    }
    config = run_config or RunConfig()
    return AdkAdapter(agent, agent.root_agent, app_name or agent.name, config, state or {}, stream_text, services)


class _Runner(Runner):
    invocation_id: str

    def _new_invocation_context(self, session: Session, **kwargs: Any) -> InvocationContext:
        """With the same id in each replay. Giving `run_async` one would ask it to resume."""
        kwargs["invocation_id"] = kwargs.get("invocation_id") or self.invocation_id
        return super()._new_invocation_context(session, **kwargs)


@dataclass(frozen=True)
class AdkAdapter:
    framework: ClassVar[str] = "adk"

    app: App
    root: BaseNode
    app_name: str
    config: RunConfig
    first_state: FirstState
    stream_text: bool | None
    services: dict[str, Any]

    def describe(self) -> Description:
        return describe(self.root, self.config)

    def check_input(self, input: Mapping[str, Any]) -> None:
        raise ValueError("an ADK agent takes messages. Use `send`")

    def edit(self, saved: Any, messages: Sequence[Message] | None, values: Mapping[str, Any]) -> Savepoint:
        edited = editing.with_values(Saved.load(saved), values)
        if messages is not None:
            edited = editing.with_messages(edited, messages, self.root.name)
        return savepoint(edited, events.conversation(list(map(events.load, edited.events))))

    async def advance(self, run: Run) -> Answer | None:
        saved = self._saved(run)
        history = list(map(events.load, saved.events))
        shared = SharedState(run, saved.app)
        if run.imported:
            saved = imported.with_calls_closed(saved, history, self.root.name)
            await run.save(savepoint(saved, events.conversation(history)))
            return None if saved.cut_off or asks.waiting(history) else Answer()
        if saved.cut_off and not run.begins:
            await run.ask("imported", saved.cut_off[0], imported.question(saved), takes_answer=False)
            saved = replace(saved, rewritten=isinstance(self.root, LlmAgent) and not asks.waiting(history))
        if is_new := run.begins or saved.leg is None:
            saved = await shared.with_late(saved.dropped())
            if run.begins or saved.rewritten:
                message = self._next_message(run, history, run.begins)
            else:
                message = await asks.answers(run, history, saved.arguments)
            forms = saved.events[: len(history)] + [events.dump(event) for event in history[len(saved.events) :]]
            saved = replace(saved, events=forms, rewritten=False, cut_off=[])
            if message is None:
                await run.save(savepoint(saved, events.conversation(history)))
                return self._answer(history)
            leg = Leg(str(uuid.uuid4()), len(history), plain(message.model_dump(mode="json", exclude_none=True)))
            saved = replace(saved, leg=replace(leg, user=shared.user), shared=await shared.read())
        history = await self._run_leg(shared, saved, history, is_replay=not is_new)
        return None if asks.waiting(history) else self._answer(history)

    def _saved(self, run: Run) -> Saved:
        if run.saved is None:
            state = self.first_state(run.context) if callable(self.first_state) else self.first_state
            return Saved(self.app_name, state=_first_state(state))
        saved = Saved.load(run.saved)
        if saved.app != self.app_name:
            raise DefinitionError(
                f'This session and its `user:` and `app:` state belong to the ADK app "{saved.app}", and the program '
                f'is the app "{self.app_name}". Give host() the option app_name="{saved.app}".'
            )
        return saved

    def _next_message(self, run: Run, history: list[Event], begins: bool) -> types.Content | None:
        """Add what was sent to `history`, and take the last of it out again, for the runner to add."""
        for message in run.messages if begins else ():
            speaker = next((event.author for event in reversed(history) if event.author != "user"), self.root.name)
            history.append(writing.as_event(message, history, speaker))
        last = next((i for i in reversed(range(len(history))) if events.messages_of(history[i])), None)
        if last is None:
            return None
        if not (begins or isinstance(self.root, LlmAgent) or events.is_from_customer(history[last])):
            raise DefinitionError(
                f'"{self.root.name}" can\'t go on from the middle of an edited turn. Cancel it, and send a message.'
            )
        content = history[last].content
        if not (content and content.role == "user"):
            return None
        del history[last:]
        return content

    async def _run_leg(
        self, shared: SharedState, saved: Saved, history: list[Event], *, is_replay: bool
    ) -> list[Event]:
        run, leg = shared.run, saved.leg
        assert leg
        if leg.user != shared.user:
            raise DefinitionError(
                "The session's `user_id` has changed in the middle of a turn, which has read the other user's state. "
                "Put it back, or cancel the turn."
            )
        earlier, message = history[: leg.start], types.Content.model_validate_json(dumps(leg.message))
        asked = asks.to_confirm([*earlier, Event(author="user", content=message)])
        confirmations = Confirmations(asked, set(saved.arguments))
        writes = Writes(shared, saved, is_replay=is_replay)
        level = Level(run, self.root, leg.id, Ledger(leg), writes, Trail(leg.replies), confirmations, self.stream_text)
        sessions = JournalSessions(level, saved, earlier, shared.user_id)
        # It is never closed, since that would close toolsets and plugins that other sessions are using.
        runner = _Runner(app=self.app, app_name=saved.app, session_service=sessions, **self.services)
        runner.invocation_id = f"e-{leg.id}"

        async def run_to_end() -> None:
            ids: dict[str, Any] = {"user_id": sessions.user, "session_id": run.session}
            async with aclosing(runner.run_async(**ids, new_message=message, run_config=self.config)) as coming:
                async for _ in coming:
                    pass

        try:
            await level.host(run_to_end)
        except (Exception, Paused) as error:
            if misfit := misfits.behind(error, level.ledger.misfits):  # so that `resume` asks the model again
                level.trail.forget(misfit.step)
                level.ledger.asked_again[misfit.step] = level.ledger.asked_again.get(misfit.step, 0) + 1
            with suppress(Paused):
                await sessions.save()
            if misfit:
                raise ThreadlineError(misfit.text) from error
            raise
        asked = asks.to_confirm(sessions.events)
        arguments = {id: given for id, given in (saved.arguments | confirmations.arguments).items() if id in asked}
        await run.save(savepoint(replace(sessions.end(), arguments=arguments), sessions.messages))
        return sessions.events

    def _answer(self, history: Sequence[Event]) -> Answer:
        """From the last event that gives the customer anything."""
        for event in reversed(events.last_turn(history)):
            if event.output is not None:
                return Answer(events.text_of(event.content) or as_text(shown(event.output)), shown(event.output))
            if text := events.text_of(event.content):
                speakers = (node for node in nodes_of(self.root) if node.name == event.author)
                is_typed = any(getattr(node, "output_schema", None) for node in speakers)
                return Answer(text, shown(events.json_or_text(text)) if is_typed else None)
            if event.error_code:
                return Answer("", shown({"error_code": event.error_code, "error_message": event.error_message}))
            responses = event.get_function_responses()
            if responses and event.actions.skip_summarization and not event.actions.escalate:
                return Answer(as_text(shown(responses[-1].response)), shown(responses[-1].response))
        return Answer("")


def _first_state(state: Mapping[str, Any]) -> dict[str, Any]:
    for key in state:
        if is_shared(key) or key.startswith("temp:"):
            raise DefinitionError(f"`state` is the session's own, so it can't have \"{key}\". Write that as a memory.")
    return encode_state(state)
