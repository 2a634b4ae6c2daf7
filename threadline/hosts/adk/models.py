"""ADK's model calls, made through the `Run`."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any

from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from threadline.errors import DefinitionError
from threadline.hosts.adk.events import as_messages, text_of
from threadline.hosts.adk.level import Level, ModelStep, using
from threadline.hosts.adk.values import shown
from threadline.journal.records import Message, Usage
from threadline.journal.values import as_text, dumps, plain
from threadline.logic.programs.adapter import ModelCall, ModelResult, OnText

Responses = AsyncGenerator[LlmResponse, None]
_PROVIDERS = {"Gemini": "gemini", "OpenAILlm": "openai", "OpenAIResponsesLlm": "openai", "AnthropicLlm": "anthropic"}


async def generate(level: Level, llm: BaseLlm, request: LlmRequest, start: Callable[[], Responses]) -> Responses:
    """Pieces of a stream pass as they come. Whatever ADK would act on is held until it has been recorded."""
    step = level.steps.get(id(request))
    if step:
        try:
            await level.trail.wait_for_turn(step.key)
        except DefinitionError as error:
            level.stop(error)
    pieces: asyncio.Queue[LlmResponse | None] = asyncio.Queue()
    passed = 0

    async def invoke(on_text: OnText) -> ModelResult:
        nonlocal passed
        responses: list[LlmResponse] = []
        forms, passed = [], 0
        with using(None):  # a model that calls another, or its base class, makes one call
            async with aclosing(start()) as coming:
                async for response in coming:
                    forms.append(_dump(response))
                    responses.append(response)
                    if response.partial:
                        on_text(text_of(response.content))
                    if response.partial and passed == len(responses) - 1:
                        passed += 1
                        pieces.put_nowait(response)
        return _result(llm, step, responses, forms)

    call = _call(level, llm, request, step)
    recorded = asyncio.create_task(level.through(lambda: level.run.model(call, invoke)))
    recorded.add_done_callback(lambda _: pieces.put_nowait(None))
    try:
        while (piece := await pieces.get()) is not None:
            yield piece
        forms = recorded.result()
    finally:
        recorded.cancel()
    for form in forms[passed:]:
        yield _load(form)


def replied(level: Level, step: ModelStep, response: LlmResponse, branch: str | None) -> None:
    """Take a response as the callbacks have left it, or made it."""
    if response.partial:
        return
    calls = response.get_function_calls()
    for call in calls:
        step.calls += 1
        call.id = call.id or step.call_id(step.calls)
        level.made_in[branch, call.id] = step.key
    if not calls:
        level.ledger.texts[text_of(response.content).strip()] = step.key
    step.replies += 1
    key = step.key if step.replies == 1 else f"{step.key}.{step.replies}"
    try:
        level.trail.note(key, [f"{call.name} {call.id}" for call in calls])
    except DefinitionError as error:
        level.stop(error)


def _call(level: Level, llm: BaseLlm, request: LlmRequest, step: ModelStep | None) -> ModelCall:
    instructions = request.config.system_instruction if request.config else None
    scope = step.key if step else f"{level.name}/direct"
    return ModelCall(
        scope=scope + "+" * level.ledger.asked_again.get(scope, 0),
        model=llm.model,
        messages=[message for content in request.contents for message in as_messages(content)],
        instructions=None if instructions is None else as_text(shown(instructions)),
        tools=list(request.tools_dict),
        agent=step.agent if step else None,
        speaks=step is not None and (not step.is_filtered if level.stream_text is None else level.stream_text),
        in_order=step is not None,
    )


def _result(llm: BaseLlm, step: ModelStep | None, responses: Sequence[LlmResponse], forms: list[Any]) -> ModelResult:
    whole = [response.content for response in responses if response.content and not response.partial]
    said = as_messages(types.Content(role="model", parts=[part for content in whole for part in content.parts or ()]))
    message = said[-1] if said else Message(role="assistant")
    if step:
        numbered = zip(message.tool_calls, itertools.count(step.calls + 1))
        calls = [call.model_copy(update={"id": call.id or step.call_id(number)}) for call, number in numbered]
        message = message.model_copy(update={"tool_calls": calls})
    counted = next((r.usage_metadata for r in reversed(responses) if r.usage_metadata), None)
    model = next((r.model_version for r in reversed(responses) if r.model_version), None)
    provider = next((_PROVIDERS[kind.__name__] for kind in type(llm).__mro__ if kind.__name__ in _PROVIDERS), None)
    return ModelResult(forms, message, _usage(counted) if counted else Usage(), model, provider)


def _usage(counted: types.GenerateContentResponseUsageMetadata) -> Usage:
    given = (counted.prompt_token_count or 0) + (counted.tool_use_prompt_token_count or 0)
    written, thoughts = counted.candidates_token_count or 0, counted.thoughts_token_count or 0
    # Gemini counts thoughts apart from the reply, and some of ADK's other clients within it.
    within = counted.total_token_count == given + written
    return Usage(
        input_tokens=given,
        output_tokens=written if within else written + thoughts,
        cached_tokens=counted.cached_content_token_count or 0,
        reasoning_tokens=thoughts,
    )


def _dump(response: LlmResponse) -> Any:
    """A piece that is only text is saved as that text, since a reply may have thousands."""
    if response.partial and (text := text_of(response.content)) and response.content == _load(text).content:
        return text
    return plain(response.model_dump(mode="json", exclude_none=True))


def _load(form: Any) -> LlmResponse:
    if isinstance(form, str):
        return LlmResponse(content=types.Content(role="model", parts=[types.Part(text=form)]), partial=True)
    return LlmResponse.model_validate_json(dumps(form))
