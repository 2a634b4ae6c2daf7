"""Everything on a span that can carry users' text. Without the opt-in, none of this runs."""

from collections.abc import Callable, Sequence
from typing import Any

from threadline.journal import entries as e, tags
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Call, Message, Reply
from threadline.journal.values import as_text, dumps
from threadline.logic.programs import files
from threadline.logic.prompts import Request
from threadline.logic.spans.span import TraceOptions
from threadline.logic.state import State
from threadline.logic.step import Step

MAX_TEXT = 16_000  # characters of text in one attribute
MAX_BYTES = 64 * 1024  # in one attribute, which is Cloud Trace's limit
MAX_MESSAGES = 32
MAX_CALLS = 32  # in one message
MAX_MESSAGE = 1000  # characters in an error's message

_LEFT_OUT = Call(id="", name="", arguments="")  # in place of a call that is only counted, and so isn't redacted

Texts = dict[str, str | int]


class Content:
    """Follows the session's state, to say what went into each step and what came out."""

    def __init__(self, options: TraceOptions) -> None:
        self._state, self._show = State(), _Show(options)
        self._shown: dict[str, int] = {}  # for each thread, how many of its messages are on earlier spans
        self._replies: dict[str, Message] = {}  # for each thread, the last as the model wrote it
        self._instructions: dict[str, str] = {}  # for each thread, those last shown in this turn
        self._exchanges: dict[str, tuple[Request, Message]] = {}  # for each hosted agent, its last request and reply

    def take(self, entry: e.Entry, checkpoint: Checkpoint) -> Texts:
        """The attributes that an entry adds to its span. Every entry must pass through, in order."""
        entry = self._state.whole(entry)
        texts = self._before(entry)
        self._state.apply(entry, checkpoint.at, checkpoint.run)
        return texts | self._after(entry)

    def _before(self, entry: e.Entry) -> Texts:
        state = self._state
        match entry:
            case e.TurnStarted() if state.inbox:
                return {"gen_ai.input.messages": self._show.messages([state.inbox[0].message])}
            case e.Received() | e.ThreadOpened():
                return {"gen_ai.input.messages": self._show.messages([entry.message])}
            case e.Joined():
                return {"gen_ai.input.messages": self._show.messages([state.urgent[entry.message].message])}
            case e.Faulted() if entry.kept:
                return {
                    "gen_ai.output.messages": self._show.messages(
                        [Message(role="assistant", content=entry.kept)], "error"
                    )
                }
            case e.Attempted():
                return self._input(entry.step)
            case e.Finished(reply=Reply() as reply):
                step = state.steps[entry.step]
                if step.traits.replies:
                    thread = step.planned.thread or e.MAIN
                    self._shown[thread], self._replies[thread] = len(state.threads[thread].messages), reply.message
                elif step.traits.prompts:
                    self._exchanges[step.planned.agent or e.MAIN] = Request.of(step), reply.message
                return {"gen_ai.output.messages": self._show.messages([reply.message], reply.finish)}
            case e.Finished() if state.steps[entry.step].traits.calls_tool:
                return self._show.texts({"gen_ai.tool.call.result": entry.value})
            case e.Finished():
                question = entry.question.text if entry.question and entry.question.kind == "question" else None
                result = tags.untagged(entry.value) if state.steps[entry.step].planned.map else entry.value
                about = {"threadline.ask.question": question, "threadline.reason": entry.abort}
                return self._show.texts({"threadline.result": result} | about)
            case e.FrameOpened():
                return self._item(entry.step)
            case e.Decided() if not state.waits.ask(entry.ask).for_people:
                return self._show.texts({"threadline.event.value": entry.value, "threadline.reason": entry.reason})
            case e.Settled():
                for known in (self._shown, self._replies, self._instructions):
                    known.pop(entry.step, None)
                if entry.cause in ("aborted", "failed"):
                    return self._show.texts({"threadline.reason": entry.value})
                if entry.cause == "graph":
                    return self._show.texts({"threadline.result": tags.untagged(state.frames[entry.step].values)})
                if state.steps[entry.step].planned.call_id is None:
                    return self._show.texts({"threadline.result": entry.value})
                arguments = state.steps[entry.step].arguments
                return self._show.texts(
                    {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": entry.value}
                )
            case e.Prompted():
                texts: Texts = {"gen_ai.input.messages": self._show.messages(entry.messages)}
                if entry.instructions:
                    texts["gen_ai.system_instructions"] = self._show.instructions(entry.instructions)
                if entry.reply:
                    texts["gen_ai.output.messages"] = self._show.messages([entry.reply.message], entry.reply.finish)
                return texts
        return self._show.texts(_details(entry))

    def _after(self, entry: e.Entry) -> Texts:
        match entry:
            case e.TurnStarted():
                self._instructions.clear()
            case e.Forked():  # its trace stands alone, so it shows the conversation that it inherits
                self._shown.clear()
                self._exchanges.clear()
                self._instructions.clear()
            case e.HandedOff():
                self._instructions.pop(entry.thread, None)
            case e.Changed(field="messages", frame=e.MAIN):
                self._shown.pop(e.MAIN, None)
            case e.TurnEnded() if self._state.reply is not None:
                reply = Message(role="assistant", content=self._state.reply)
                return {"gen_ai.output.messages": self._show.messages([reply], "stop")}
        return {}

    def _item(self, id: str) -> Texts:
        planned = self._state.steps[id].planned
        items = self._state.maps[planned.map].items if planned.map else None
        if not isinstance(items, list):  # or the sentence that stands for a lost value
            return {}
        return self._show.texts({"threadline.item.value": tags.untagged(items[planned.index or 0])})

    def _input(self, id: str) -> Texts:
        step = self._state.steps[id]
        if step.traits.calls_tool:
            return self._show.texts({"gen_ai.tool.call.arguments": step.arguments})
        if step.traits.checks:
            return self._show.texts({"threadline.check.text": self._state.judged_by(step).message.content})
        if step.traits.prompts:
            return self._hosted_input(step)
        if not step.traits.replies:
            return self._item(id)
        # Only what is new: the whole conversation on every call would make a trace quadratic.
        name = step.planned.thread or e.MAIN
        thread = self._state.threads[name]
        shown = self._shown.get(name, 0)
        # The last reply is on its own span, unless a check put something else in its place, or a cancel dropped it.
        if name in self._shown and shown < len(thread.messages) and thread.messages[shown] is self._replies[name]:
            shown += 1
        offset = max(shown, len(thread.messages) - MAX_MESSAGES)
        definition = self._state.agent_definition(thread.agent)
        instructions = thread.instructions or (definition.instructions if definition else None)
        return self._prompt(step, name, thread.messages[offset:], offset, instructions)

    def _hosted_input(self, step: Step) -> Texts:
        """A framework may send anything, so only a request that goes on from the agent's last is shortened."""
        name, request, shown = step.planned.agent or e.MAIN, Request.of(step), 0
        if name in self._exchanges:
            last, reply = self._exchanges[name]
            if len(request.saved) > (count := len(last.saved)) and request.saved[:count] == last.saved:
                shown = count + _is_same(request.messages(count)[0], reply)
        offset = max(shown, len(request.saved) - MAX_MESSAGES)
        return self._prompt(step, name, request.messages(offset), offset, request.instructions)

    def _prompt(self, step: Step, name: str, messages: list[Message], offset: int, instructions: str | None) -> Texts:
        texts: Texts = {"gen_ai.input.messages": self._show.messages(messages), "threadline.input.offset": offset}
        if instructions and (step.attempts or instructions != self._instructions.get(name)):
            self._instructions[name] = instructions
            texts["gen_ai.system_instructions"] = self._show.instructions(instructions)
        return texts


def _is_same(sent: Message, reply: Message) -> bool:
    return (sent.role, sent.content, sent.tool_calls) == (reply.role, reply.content, reply.tool_calls)


def _details(entry: e.Entry) -> dict[str, Any]:
    match entry:
        case e.MemoryUsed():
            return {
                "threadline.memory.namespace": entry.namespace,
                "threadline.memory.query": entry.query,
                "threadline.memory.items": [{"key": item.key, "value": item.value} for item in entry.items],
            }
        case e.Called():
            return {"threadline.call.arguments": entry.arguments, "threadline.result": tags.untagged(entry.value)}
        case e.Notified():
            return {"threadline.event.name": entry.event, "threadline.event.value": entry.value}
        case e.Voted():
            return {"threadline.reason": entry.reason, "threadline.decision.value": entry.value}
        case e.Asked(ask=ask) if not ask.for_people:
            return {"threadline.event.name": ask.event}
        case e.Asked(ask=ask):
            return {
                "threadline.ask.question": ask.question,
                "threadline.ask.arguments": ask.arguments,
                "threadline.ask.differences": [found.model_dump() for found in ask.differences] or None,
            }
        case e.Decided():
            return {
                "threadline.reason": entry.reason,
                "threadline.decision.arguments": entry.arguments,
                "threadline.decision.value": entry.value,
            }
        case e.Late():
            return {"gen_ai.tool.call.arguments": entry.arguments, "gen_ai.tool.call.result": entry.value}
        case e.Cancelled() | e.Aborted() | e.EventRefused():
            return {"threadline.reason": entry.reason}
        case e.Ignored():
            return {"threadline.reason": entry.reason, "threadline.signal.payload": entry.payload}
        case e.Corrected():
            return {"threadline.reason": entry.text}
        case e.Trimmed():
            return {"threadline.summary": entry.summary}
    return {}


def clip(text: str, limit: int = MAX_TEXT) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit} characters left out]"


class _Show:
    """Values as attributes. Each text is redacted first, then cut, then put in JSON."""

    def __init__(self, options: TraceOptions) -> None:
        self._options = options

    def _text(self, text: str) -> str:
        return self._options.shown(text) or ""

    def texts(self, values: dict[str, Any]) -> Texts:
        return {key: clip(self._text(as_text(value))) for key, value in values.items() if value is not None}

    def instructions(self, text: str) -> str:
        text = self._text(text)
        return _fitted(lambda scale: [{"type": "text", "content": clip(text, MAX_TEXT // scale)}])

    def messages(self, messages: Sequence[Message], finish: str | None = None) -> str:
        """The conventions' `{role, parts}` list. Text is cut inside it, so that it stays valid JSON."""
        shown = [self._message(message) for message in messages[-MAX_MESSAGES:]]
        share = MAX_TEXT // max(len(shown), 1)
        ending = {"finish_reason": "tool_call" if finish == "tool_calls" else finish} if finish else {}
        return _fitted(
            lambda scale: [
                {"role": message.role, "parts": _parts(message, share // scale, MAX_CALLS // scale), **ending}
                for message in shown
            ]
        )

    def _message(self, message: Message) -> Message:
        calls = [
            Call(id=call.id, name=self._text(call.name), arguments=self._text(call.arguments))
            for call in message.tool_calls[:MAX_CALLS]
        ]
        calls += [_LEFT_OUT] * (len(message.tool_calls) - len(calls))
        return message.model_copy(update={"content": self._text(files.in_words(message)), "tool_calls": calls})


def _fitted(make: Callable[[int], Any]) -> str:
    """Escapes and ids take room too, so the limits are divided by more and more until the JSON fits."""
    scale = 1
    while len((text := dumps(make(scale))).encode(errors="replace")) > MAX_BYTES:
        scale *= 2
    return text


def _parts(message: Message, limit: int, max_calls: int) -> list[dict[str, Any]]:
    text = message.content
    if message.role == "tool":
        call_id = clip(message.tool_call_id or "", 64)
        return [{"type": "tool_call_response", "id": call_id, "response": clip(text, limit)}]
    calls = message.tool_calls[:max_calls]
    limit //= max(len(calls) + bool(text), 1)
    parts: list[dict[str, Any]] = []
    if text:
        parts.append({"type": "text", "content": clip(text, limit)})
    if message.images:  # their URLs are huge, or signed
        parts.append({"type": "text", "content": f"[images left out: {len(message.images)}]"})
    for call in calls:
        names = {"id": clip(call.id, 64), "name": clip(call.name, 64)}
        parts.append({"type": "tool_call", **names, "arguments": clip(call.arguments, limit)})
    if more := len(message.tool_calls) - len(calls):
        parts.append({"type": "text", "content": f"[tool calls left out: {more}]"})
    return parts
