"""An attempt at a hosted step: what its adapter is given, and what is made of how that returns."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

from threadline.edges.models.prices import Host
from threadline.edges.steps import jobs
from threadline.edges.steps.failures import fault_of
from threadline.edges.steps.hosting import loops, raised
from threadline.edges.steps.hosting.calls import CURRENT, Calls, Work
from threadline.edges.steps.hosting.keys import Keys, Within
from threadline.edges.steps.hosting.link import Detached, Link
from threadline.edges.steps.hosting.start import KnownCall, Start
from threadline.edges.steps.runner import Prepared, Runner
from threadline.edges.steps.services import AttemptServices
from threadline.edges.steps.streamed import streaming
from threadline.errors import DefinitionError
from threadline.journal import entries as e
from threadline.journal.ids import attempt_id
from threadline.journal.records import Message, Reply
from threadline.journal.values import brief, clean, plain, revive
from threadline.logic.engine.facts import Progressed, Reached
from threadline.logic.programs.adapter import (
    Answer,
    CallTool,
    ModelCall,
    ModelResult,
    OnText,
    Paused,
    Savepoint,
    ToolCall,
    Verdict,
)
from threadline.logic.programs.context import Context, Memory
from threadline.logic.step import Step

T = TypeVar("T")


def attach(prepared: Prepared, runner: Runner, link: Link) -> Prepared:
    """Give a hosted step's attempt its job. Any other is returned as it is."""
    if not isinstance(prepared.job, Start):
        return prepared
    return replace(prepared, job=HostedRun(prepared, prepared.job, runner, link).job)


class HostedRun:
    def __init__(self, prepared: Prepared, start: Start, runner: Runner, link: Link) -> None:
        self._step, self._start, self._link = prepared.entry.step, start, link
        self._calls, self._keys = Calls(link, runner), Keys(start.calls)
        self._within = Within(attempt_id(prepared.entry.step, prepared.entry.attempt))
        self._saves, self._numbers = start.saves, count(1)
        self.session, self.saved, self.begins = prepared.log.session, start.saved, start.begins
        self.imported, self.messages, self.input = start.imported, start.messages, start.input
        self.context: Mapping[str, Any] = prepared.context

    async def job(self, context: Context, services: AttemptServices) -> jobs.Result:
        self._own = self._within, services
        CURRENT.set(self._own)
        services.attempt.stage = f"{self._saves}:"
        answer, error = None, None
        try:
            answer = await self._start.program.adapter.advance(self)
        except (Exception, Paused, BaseExceptionGroup) as raised_here:
            error = raised_here
        except asyncio.CancelledError:
            await self._calls.end(interrupt=True)
            raise
        await self._calls.end(interrupt=False)
        if self._calls.has_paused or isinstance(error, Paused):  # the framework may have wrapped that, or swallowed it
            answer = None
        elif error:
            return {"fault": fault_of(error).model_copy(update={"raised": self._causes(error)})}
        if answer or self._calls.waits:
            services.attempt.entries.append(self._stopped(answer))
        return {}

    def _stopped(self, answer: Answer | None) -> e.Stopped:
        if answer is None:
            return e.Stopped(step=self._step, saves=self._saves, waits=list(dict.fromkeys(self._calls.waits)))
        reply, output = _plain("Its reply", answer.reply), _plain("Its output", answer.output)
        return e.Stopped(
            step=self._step, saves=self._saves, ends_turn=True, reply=reply, output=output, blocked=answer.blocked
        )

    def _causes(self, error: BaseException) -> dict[str, list[str]] | None:
        chain = list(raised.causes(error))
        calls = [step for own, step in self._calls.raised if any(own is cause for cause in chain)]
        return {"calls": calls} if calls else None

    def _current(self) -> Within:
        """A thread that the framework's code made itself has no context."""
        if CURRENT.get(None) is None:
            CURRENT.set(self._own)
        return CURRENT.get()[0]

    @property
    def memory(self) -> Memory:
        return CURRENT.get(self._own)[1].memory

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return loops.wait(coroutine, self._link.home)

    async def model(self, call: ModelCall, invoke: Callable[[OnText], Awaitable[ModelResult]]) -> Any:
        within = self._current()
        messages = [message.model_dump(exclude_defaults=True) for message in call.messages]
        request = plain({"instructions": call.instructions, "tools": call.tools, "messages": messages})
        key = await self._keys.of_model(within, call, request)
        inline = e.InlineCall(key=key, speaks=call.speaks and within is self._within, request=request)
        reached = Reached(
            self._step, within.attempt, "model", "model", inline, _text(call.agent), model=_text(call.model)
        )
        step = await self._calls.make(reached, Work(partial(_ask_model, call, invoke)))
        if not isinstance(step.result, e.Finished):
            raise self._calls.pause()
        return step.result.saved

    async def tool(self, call: ToolCall, invoke: CallTool) -> Verdict:
        within, call = self._current(), _with_plain_arguments(call)
        found = await self._keys.of_tool(within, call)
        inline = _inline(call, found.key, call.needs_approval or found.needs_approval, instead_of=found.instead_of)
        has_rules = call.name in self._start.program.rules
        work = Work(partial(_run_tool, invoke), call.refusals, call.pauses, has_rules, place := within.line.join())
        try:
            step = await self._calls.make(self._reached(within, call, inline), work)
        except asyncio.CancelledError:
            self._keys.give_up(within, call, found)
            raise
        finally:
            place.leave()
        if not (step.idempotent and step.attempts) or step.decisions:
            within.done.setdefault(call.scope, []).append((call, found))
        return _verdict(call, step)

    def retry(self, scope: str) -> None:
        within = self._current()
        for call, found in within.done.pop(scope, []):
            self._keys.give_up(within, call, found)

    async def approval(self, call: ToolCall, *, if_needed: bool = False) -> Verdict:
        within, call = self._current(), _with_plain_arguments(call)
        key, is_known = self._keys.of_approval(within, call)
        may_need = call.needs_approval or self._start.program.tool(call.name).approval
        if if_needed and not is_known and (not may_need or self._keys.has_begun(within, call)):
            return Verdict("approved", revive(call.arguments))
        inline = _inline(call, key, call.needs_approval or not if_needed, ahead=True)
        step = await self._calls.make(replace(self._reached(within, call, inline), runs=False))
        self._keys.note_approval(KnownCall.of(step))
        verdict = _verdict(call, step)
        # What has become of it since it was approved is for `tool` to tell, in the same words as the first time.
        is_rejected = verdict.outcome == "rejected" and not step.attempts
        return verdict if is_rejected else replace(verdict, outcome="approved", saved=None, told=None)

    def _reached(self, within: Within, call: ToolCall, inline: e.InlineCall) -> Reached:
        name, agent, id = clean(call.name), _text(call.agent), _text(call.id)
        return Reached(self._step, within.attempt, "tool", name, inline, agent, id, call.arguments)

    async def ask(self, scope: str, name: str, text: str, value: Any = None, *, takes_answer: bool = True) -> Any:
        within = self._current()
        shown = {} if value is None or value == text else {"value": _plain("The value of its pause", value)}
        arguments = {"text": brief(clean(text), 2000), "takes_answer": takes_answer} | shown
        inline = e.InlineCall(key=self._keys.of_pause(within, scope))
        reached = Reached(self._step, within.attempt, "pause", clean(name), inline, arguments=arguments, runs=False)
        step = await self._calls.make(reached)
        assert step.result
        return revive(step.result.value)

    async def save(self, savepoint: Savepoint) -> None:
        self._current()
        messages = [_clean(message) for message in savepoint.messages]
        own = replace(savepoint, messages=messages, values=_plain("Its state", savepoint.values))
        try:
            fact = Progressed(self._step, own, next(self._numbers))
            self._saves = max(await self._link.offer(fact, lambda code: code.state.hosting.saves), self._saves)
        except Detached:
            raise self._calls.pause() from None
        self._own[1].attempt.stage = f"{self._saves}:"


async def _ask_model(
    call: ModelCall, invoke: Callable[[OnText], Awaitable[ModelResult]], step: Step, services: AttemptServices
) -> jobs.Result:
    loop = asyncio.get_running_loop()
    async with streaming(services) as on_text:

        def tell(text: str) -> None:
            if step.replies_to_user and text:
                loop.call_soon_threadsafe(on_text, clean(text))

        result = await invoke(tell)
    name = clean(result.model or call.model)
    reply = Reply(
        message=_clean(result.message),
        usage=Host(None).priced(result.usage, name, call.model),
        model=name,
        provider=result.provider or "unknown",
        finish="tool_calls" if result.message.tool_calls else "stop",
    )
    return {"reply": reply, "saved": _plain("The model's reply", result.saved)}


async def _run_tool(invoke: CallTool, step: Step, services: AttemptServices) -> jobs.Result:
    result = await invoke(step.name, revive(step.arguments or {}))
    what = f'The result of "{step.name}"'
    shown = _plain(what, result.shown)
    is_error = result.error and isinstance(shown, str)
    return {"value": shown, "saved": _plain(what, result.saved), "error": is_error}


def _inline(call: ToolCall, key: str, needs_approval: bool, **more: Any) -> e.InlineCall:
    return e.InlineCall(key=key, needs_approval=needs_approval, hint=_text(call.hint), fixed=not call.editable, **more)


def _verdict(call: ToolCall, step: Step) -> Verdict:
    arguments = revive(step.arguments if step.amended else call.arguments)
    verdict = Verdict("approved", arguments, note=step.amendment)
    match step.result:
        case e.Finished(saved=saved):
            return replace(verdict, outcome="returned", saved=saved)
        case e.Settled(cause="answered", value=value):
            return replace(verdict, outcome="answered", told=value)
        case e.Settled(cause="rejected", value=value):
            reason = next((made.reason for made in reversed(step.decisions) if made.verdict == "reject"), None)
            return replace(verdict, outcome="rejected", told=value, reason=reason)
        case e.Settled(value=value):
            return replace(verdict, outcome="failed", told=value)
    return verdict


def _with_plain_arguments(call: ToolCall) -> ToolCall:
    return replace(call, arguments=_plain(f'A call of "{call.name}"', call.arguments))


def _plain(what: str, value: object) -> Any:
    try:
        return plain(value)
    except ValueError as error:
        raise DefinitionError(f"{what} can't be saved ({error}).") from None


def _text(text: str | None) -> str | None:
    return text and clean(text)


def _clean(message: Message) -> Message:
    texts = (message.content, *(call.arguments for call in message.tool_calls))
    return message if all(clean(text) is text for text in texts) else Message.model_validate(plain(message))
