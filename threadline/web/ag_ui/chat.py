"""A session's stream as AG-UI events. It does no I/O."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from ag_ui import core as ag

from threadline.journal.kinds import TRAITS
from threadline.journal.values import dumps
from threadline.logic.streaming import StreamEvent
from threadline.web.ag_ui.messages import OWN, calls_of, substance, tool_call


def id_of(step: str | None) -> str:
    """Of a reply or a tool call. It is the same in every run, and unlike a model's call id it never repeats."""
    return f"{OWN}{step}"


def custom(name: str, **value: Any) -> ag.CustomEvent:
    return ag.CustomEvent(name=f"threadline.{name}", value=value)


def is_reply(event: StreamEvent) -> bool:
    """Whether it is about a model call of the agent that has the conversation."""
    return event.kind is not None and TRAITS[event.kind].replies and event.parent is None


class Chat:
    """The messages that a front end has, once it has applied every event that this has given."""

    def __init__(self, messages: Sequence[ag.Message] = (), reply: str | None = None, quiet: bool = False) -> None:
        """quiet: nobody reads its events, so it makes no snapshots, which would cost the square of a long journal."""
        self._quiet = quiet
        self.reply = reply  # the step of the latest model call, whose message holds the tool calls that follow
        self._writing: str | None = None  # the text message that has begun and not ended
        self._steps: dict[str, None] = {}  # likewise, a graph's steps
        self.replace(messages)

    def replace(self, messages: Sequence[ag.Message]) -> None:
        self.messages = [message.model_copy(deep=True) for message in messages]
        self._replies = {each.id: each for each in self.messages if isinstance(each, ag.AssistantMessage)}
        self._calls = {call.id: call for message in self.messages for call in calls_of(message)}
        self._callers = {call.id: reply for reply in self._replies.values() for call in calls_of(reply)}

    def take(self, event: StreamEvent) -> list[ag.BaseEvent]:
        # Of the work of an agent that is a tool, only its questions and its result are for the customer.
        events = [] if event.parent else list(self._translate(event))
        if event.ask and event.ask.by_message:
            events += [*self._text(id_of(event.ask.id), event.ask.question, event.agent), *self._end_text()]
        return events

    def close(self) -> list[ag.BaseEvent]:
        """A run may not finish while a text or a step is open."""
        steps, self._steps = self._steps, {}
        return [*self._end_text(), *(ag.StepFinishedEvent(step_name=name) for name in steps)]

    def become(self, messages: Sequence[ag.Message]) -> list[ag.BaseEvent]:
        """What gives the front end exactly these messages. It is nothing if it has them."""
        if [(m.id, substance(m)) for m in self.messages] == [(m.id, substance(m)) for m in messages]:
            return []
        # A client keeps its own order for the messages that it has, and appends the rest.
        wanted = {message.id for message in messages}
        kept = [message.id for message in self.messages if message.id in wanted]
        misplaced = (index for index, id in enumerate(kept) if messages[index].id != id)
        moved = 0 if len(set(kept)) < len(kept) else next(misplaced, None)
        self.replace(messages)
        return [*([] if moved is None else self._snapshot(moved)), *self._snapshot()]

    def assistant(self, id: str, agent: str | None) -> ag.AssistantMessage:
        """The message with that id, which is added at the end if it is new."""
        if id not in self._replies:
            self._replies[id] = ag.AssistantMessage(id=id, content="", name=agent)
            self.messages.append(self._replies[id])
        return self._replies[id]

    def _translate(self, event: StreamEvent) -> Iterator[ag.BaseEvent]:
        if event.type == "text":
            yield from self._text(id_of(event.step), event.text, event.agent)
        elif event.type == "reset":
            yield from self._reset(id_of(event.step))
        elif event.type == "handoff":
            yield custom("handoff", agent=event.agent)
        elif event.call_id is not None:
            yield from self._call(event)
        elif is_reply(event) and event.type == "step":
            self.reply = event.step
            if event.phase == "finished":
                yield from self._end_text()
        elif event.type == "step" and event.kind and TRAITS[event.kind].returns_update:
            yield from self._step(event)
        elif event.type == "step" and event.kind and TRAITS[event.kind].hosts:
            if event.phase == "started" and not self._has_replied():  # its calls may come from no model
                self.reply = event.step
            yield from self._end_text()
            yield from self._step(event)

    def _has_replied(self) -> bool:
        """Since the user's last message. A reply with no text has no message until its first call."""
        if self.reply and id_of(self.reply) not in self._replies:
            return True
        since = takewhile(lambda message: message.role != "user", reversed(self.messages))
        return any(message.id == id_of(self.reply) for message in since)

    def _text(self, id: str, text: str, agent: str | None) -> Iterator[ag.BaseEvent]:
        if self._writing != id:
            yield from self._end_text()
            self._writing = id
            yield ag.TextMessageStartEvent(message_id=id, role="assistant", name=agent)
        message = self.assistant(id, agent)
        message.content = (message.content or "") + text
        yield ag.TextMessageContentEvent(message_id=id, delta=text)

    def _end_text(self) -> Iterator[ag.BaseEvent]:
        if self._writing:
            id, self._writing = self._writing, None
            yield ag.TextMessageEndEvent(message_id=id)

    def _reset(self, id: str) -> Iterator[ag.BaseEvent]:
        """No event takes text back, but a snapshot replaces it."""
        if (message := self._replies.get(id)) and message.content:
            yield from self._end_text()
            message.content = ""
            yield from self._snapshot()

    def _call(self, event: StreamEvent) -> Iterator[ag.BaseEvent]:
        id, arguments = id_of(event.step), dumps(event.arguments or {})
        yield from self._end_text()
        caller = self._callers.get(id) or self.assistant(id_of(self.reply), event.agent)
        if (call := self._calls.get(id)) is None:
            call = self._calls[id] = tool_call(id, event.name or "", arguments)
            caller.tool_calls, self._callers[id] = [*calls_of(caller), call], caller
            yield ag.ToolCallStartEvent(tool_call_id=id, tool_call_name=call.function.name, parent_message_id=caller.id)
            yield ag.ToolCallArgsEvent(tool_call_id=id, delta=arguments)
            yield ag.ToolCallEndEvent(tool_call_id=id)
        elif call.function.arguments != arguments:  # defaults were filled in, or the approver changed them
            call.function.arguments = arguments
            yield from self._snapshot()
        if event.phase == "finished":
            result = ag.ToolMessage(id=f"{id}.result", tool_call_id=id, content=event.content or "")
            result.metadata = {"error": True} if event.error else None
            self.messages.insert(self._after_results(caller), result)
            yield ag.ToolCallResultEvent(
                message_id=result.id,
                tool_call_id=id,
                content=event.content or "",
                role="tool",
                metadata=result.metadata,
            )

    def _after_results(self, caller: ag.Message) -> int:
        """Where a client puts a result, whatever has been said since the call."""
        index = 1 + next(index for index in reversed(range(len(self.messages))) if self.messages[index] is caller)
        while index < len(self.messages) and self.messages[index].role == "tool":
            index += 1
        return index

    def _step(self, event: StreamEvent) -> Iterator[ag.BaseEvent]:
        """Retries are one step. One that began before this run is begun in it too."""
        name = "/".join(filter(None, [event.place, event.name]))
        if name not in self._steps:
            self._steps[name] = None
            yield ag.StepStartedEvent(step_name=name)
        if event.phase == "finished":
            del self._steps[name]
            yield ag.StepFinishedEvent(step_name=name)

    def _snapshot(self, count: int | None = None) -> Iterator[ag.BaseEvent]:
        if not self._quiet:
            yield ag.MessagesSnapshotEvent(messages=[each.model_copy(deep=True) for each in self.messages[:count]])
