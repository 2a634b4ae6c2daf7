"""A model whose calls go through the journal."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, cast

from agents import Agent, FunctionTool, Model, ModelBehaviorError, ModelResponse, ModelSettings, RunConfig, Usage
from agents.models._response_terminal import response_error_event_failure_error, response_terminal_failure_error
from agents.usage import _response_usage_to_usage, deserialize_usage, serialize_usage
from openai._models import construct_type
from openai.types.responses import Response, ResponseCompletedEvent, ResponseOutputItem, ResponseUsage

from threadline.errors import DefinitionError
from threadline.hosts.openai_agents import offers, survey
from threadline.hosts.openai_agents.items import as_item, as_messages
from threadline.hosts.openai_agents.places import Place
from threadline.journal import records
from threadline.journal.values import plain
from threadline.logic.programs.adapter import ModelCall, ModelResult, OnText

Request = Callable[[OnText], Awaitable[ModelResponse]]

_POSITIONAL = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")


class RecordedModel(Model):
    def __init__(self, model: Model, agent: Agent[Any], config: RunConfig, place: Place) -> None:
        self._model, self._agent, self._config, self._place = model, agent, config, place

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._model.get_default_model_settings()

    def _get_request_settings(self, settings: ModelSettings, **options: Any) -> ModelSettings:
        return self._model._get_request_settings(settings, **options)

    def get_retry_advice(self, request: Any) -> Any:
        return self._model.get_retry_advice(request)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._model._cleanup_on_run_end(owner)

    async def get_response(self, *positional: Any, **named: Any) -> ModelResponse:
        given = dict(zip(_POSITIONAL, positional, strict=False)) | named

        async def request(on_text: OnText) -> ModelResponse:
            if self._place.is_main and self._place.turn.streams:
                try:
                    return await self._streamed(given, on_text, lambda event: None)
                except NotImplementedError:
                    pass
            return await self._model.get_response(**given)

        return await self._recorded(given, request)

    async def stream_response(self, *positional: Any, **named: Any) -> AsyncIterator[Any]:
        """For a run of the user's own that streams. A reply that is replayed has only its last event."""
        given = dict(zip(_POSITIONAL, positional, strict=False)) | named
        events: asyncio.Queue[Any] = asyncio.Queue()
        request = partial(self._streamed, given, on_event=events.put_nowait)
        call = asyncio.create_task(self._recorded(given, request))
        call.add_done_callback(lambda _: events.put_nowait(None))
        last = None
        try:
            while (event := await events.get()) is not None:
                if event.type == "response.completed":
                    last = event  # held back until it is in the journal
                else:
                    yield event
            reply = call.result()
        finally:
            call.cancel()
        yield last or _completed(reply)

    async def _recorded(self, given: dict[str, Any], request: Request) -> ModelResponse:
        place, turn = self._place, self._place.turn
        for tool in given["tools"]:
            survey.check_tool(self._agent, tool)  # tools can be added while it runs
        turn.tools |= {tool.qualified_name: tool for tool in given["tools"] if isinstance(tool, FunctionTool)}
        scope = turn.round if place.is_main else f"{await place.locate()}/{place.replies}"
        made: list[ModelResponse] = []

        async def invoke(on_text: OnText) -> ModelResult:
            if place.in_sequence:
                turn.go_live()
            made.append(reply := await request(on_text))
            if place.in_sequence:
                await turn.keep_context(scope)
            return _result(reply, given)

        if place.in_sequence:
            turn.enter(scope)
        if place.is_main:
            turn.unused_reply = False
            await turn.begin_round(self._agent.name)
        saved = await turn.run.model(self._call(scope, given), invoke)
        if place.in_sequence:
            turn.leave(scope)
        place.replies, place.reply_scope = place.replies + 1, scope
        place.offer = None if made else offers.Offer(saved["offered"])
        if place.is_main:
            if turn.rounds == turn.progress.next_round:
                turn.progress.called = [name for name, kind in saved["offered"].items() if kind]
            turn.rounds, turn.unused_reply = turn.rounds + 1, bool(made)
        if saved["checkpoint_reason"]:
            raise DefinitionError(
                f'The model of "{self._agent.name}" paused at a checkpoint ({saved["checkpoint_reason"]}), '
                "which a hosted agent can't resume from. Remove the setting that asks for it."
            )
        return made[-1] if made else _restored(saved)

    def _call(self, scope: str, given: dict[str, Any]) -> ModelCall:
        place, input = self._place, given["input"]
        items = [{"role": "user", "content": input}] if isinstance(input, str) else list(map(as_item, input))
        tools = [getattr(tool, "qualified_name", tool.name) for tool in given["tools"]]
        return ModelCall(
            scope,
            survey.model_name(self._model),
            as_messages(items),
            given["system_instructions"],
            tools + [handoff.tool_name for handoff in given["handoffs"]],
            self._agent.name,
            speaks=place.is_main and not self._may_be_refused(),
            in_order=True,
        )

    def _may_be_refused(self) -> bool:
        """Text that has been streamed can't be taken back when a guardrail trips."""
        agent, config = self._agent, self._config
        beside = [] if self._place.replies else [*agent.input_guardrails, *(config.input_guardrails or ())]
        return bool(agent.output_guardrails or config.output_guardrails) or any(g.run_in_parallel for g in beside)

    async def _streamed(self, given: dict[str, Any], on_text: OnText, on_event: Callable[[Any], None]) -> ModelResponse:
        """The reply, put together as `Runner.run_streamed` does it."""
        named = {name: value for name, value in given.items() if name not in _POSITIONAL}
        stream: Any = self._model.stream_response(*(given[name] for name in _POSITIONAL), **named)
        if asyncio.iscoroutine(stream):  # `async def stream_response` with only a `raise` in it
            stream = await stream
        done, reply = [], None
        async with aclosing(stream):
            async for event in stream:
                control = getattr(event, "_agents_control", None)
                if event.type == "response.output_text.delta":
                    on_text(event.delta)
                elif event.type == "response.output_item.done":
                    done.append(event.item)
                elif event.type == "response.completed" and not (control and control.rejected):
                    reply = _reply(event.response, done, control)
                elif event.type in ("response.completed", "response.incomplete", "response.failed"):
                    raise response_terminal_failure_error(event.type, event.response)
                elif event.type in ("error", "response.error"):
                    raise response_error_event_failure_error(event.type, event)
                on_event(event)
        if reply is None:
            raise ModelBehaviorError("The model's stream ended before its reply did.")
        return reply


def _reply(response: Response, done: list[Any], control: Any) -> ModelResponse:
    return ModelResponse._from_provider_output(
        output=response.output or done,
        usage=_response_usage_to_usage(response.usage) if response.usage else Usage(requests=1),
        response_id=None if response.id == "__fake_id__" else response.id,
        request_id=getattr(response, "_request_id", None),
        checkpoint_reason=control and control.checkpoint_reason,
        end_turn=control and control.end_turn,
    )


def _result(reply: ModelResponse, given: dict[str, Any]) -> ModelResult:
    output = list(map(as_item, reply._ordered_output()))
    kept = ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")
    saved = {"output": output, "usage": serialize_usage(reply.usage)} | {name: getattr(reply, name) for name in kept}
    said = as_messages(output)
    message = records.Message(
        role="assistant",
        content="\n".join(part.content for part in said if part.content),
        tool_calls=[call for part in said for call in part.tool_calls],
    )
    saved["offered"] = offers.kinds([call.name for call in message.tool_calls], given["tools"], given["handoffs"])
    usage = records.Usage(
        input_tokens=reply.usage.input_tokens,
        output_tokens=reply.usage.output_tokens,
        cached_tokens=reply.usage.input_tokens_details.cached_tokens,
        reasoning_tokens=reply.usage.output_tokens_details.reasoning_tokens,
    )
    return ModelResult(plain(saved), message, usage)


def _restored(saved: dict[str, Any]) -> ModelResponse:
    # Built as OpenAI's client builds them, with no validation, so that fields which it doesn't know are kept.
    output = [construct_type(value=plain(item), type_=ResponseOutputItem) for item in saved["output"]]
    parts: dict[str, Any] = {**saved, "output": output, "usage": deserialize_usage(saved["usage"])}
    del parts["offered"]
    return ModelResponse._from_provider_output(**parts)


def _completed(reply: ModelResponse) -> ResponseCompletedEvent:
    usage = ResponseUsage.model_construct(
        **{name: getattr(reply.usage, name) for name in ResponseUsage.model_fields if hasattr(reply.usage, name)}
    )
    response = Response.model_construct(id=reply.response_id or "__fake_id__", status="completed")
    response.output, response.usage = cast(Any, list(reply._ordered_output())), usage
    event = ResponseCompletedEvent.model_construct(type="response.completed", sequence_number=0)
    event.response = response
    return Model.with_turn_decision(event, end_turn=reply.end_turn)
