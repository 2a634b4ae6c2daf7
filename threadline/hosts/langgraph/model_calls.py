"""Takes each chat model call that is made in a frame through the `Run`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.constants import TAG_NOSTREAM

from threadline.errors import DefinitionError
from threadline.hosts.langgraph.codec import decode, encode
from threadline.hosts.langgraph.frames import FRAME, Frame
from threadline.hosts.langgraph.messages import conversation, ours, shown
from threadline.hosts.langgraph.threaded import in_thread
from threadline.journal.records import Message, Usage
from threadline.logic.programs.adapter import ModelCall, ModelResult, OnText

T = TypeVar("T")
_REPLY = "The model's reply"
_OWN_OPTIONS = ("tags", "metadata", "run_name", "run_id")
_STRUCTURED = ("ls_structured_output_format", "structured_output_format", "response_format")


class _Listener(BaseCallbackHandler):
    """With the two `tap` methods, it makes a model stream, as LangGraph's own "messages" mode does."""

    run_inline = True

    def __init__(self, on_text: OnText) -> None:
        self._on_text, self.has_heard = on_text, False

    def hear(self, message: BaseMessage) -> None:
        if text := str(message.text):
            self.has_heard = True
            self._on_text(text)

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if isinstance(chunk, ChatGeneration):
            self.hear(chunk.message)

    def tap_output_aiter(self, run_id: Any, output: T) -> T:
        return output

    def tap_output_iter(self, run_id: Any, output: T) -> T:
        return output


@dataclass(frozen=True)
class _Request:
    frame: Frame
    model: BaseChatModel
    call: ModelCall
    provider: str | None

    @classmethod
    def of(
        cls, frame: Frame, model: BaseChatModel, sent: Sequence[BaseMessage], tags: list[str], options: dict[str, Any]
    ) -> "_Request":
        about = model._get_ls_params(**{key: item for key, item in options.items() if key not in _OWN_OPTIONS})
        is_quiet = TAG_NOSTREAM in (*tags, *(model.tags or ())) or any(options.get(key) for key in _STRUCTURED)
        call = ModelCall(
            frame.scope,
            about.get("ls_model_name") or type(model).__name__,
            conversation(sent),
            "\n\n".join(str(message.text) for message in sent if message.type == "system") or None,
            [name for tool in options.get("tools") or () if (name := _tool_name(tool))],
            frame.node,
            speaks=not (is_quiet or frame.in_tool),
        )
        return cls(frame, model, call, about.get("ls_provider"))

    async def make(self, ask: Callable[[_Listener], Awaitable[LLMResult]]) -> LLMResult:
        async def invoke(on_text: OnText) -> ModelResult:
            FRAME.set(None)  # a model that is made of other models is one call
            result = await ask(listener := _Listener(on_text))
            replies = [choice for choice in result.generations[0] if isinstance(choice, ChatGeneration)]
            first = replies[0].message
            if not listener.has_heard:
                listener.hear(first)
            saved = {
                "replies": encode([choice.message for choice in replies], _REPLY),
                "info": shown([choice.generation_info for choice in replies]),
                "output": shown(result.llm_output),
            }
            named = first.response_metadata.get("model_name") or first.response_metadata.get("model")
            return ModelResult(saved, ours(first) or Message(role="assistant"), _usage(first), named, self.provider)

        await self.frame.execution.before_call()
        saved = await self.frame.execution.run.model(self.call, lambda on_text: asyncio.create_task(invoke(on_text)))
        replies = decode(saved["replies"], _REPLY)
        self.frame.replies = list(getattr(replies[0], "tool_calls", ()))
        infos = shown(saved["info"])
        choices = [ChatGeneration(message=one, generation_info=info) for one, info in zip(replies, infos, strict=True)]
        return LLMResult(generations=[list(choices)], llm_output=shown(saved["output"]))

    def streaming_model(self) -> BaseChatModel:
        """Away from OpenAI's own address, its client asks for no usage in a stream."""
        is_unset = getattr(self.model, "stream_usage", False) is None
        return self.model.model_copy(update={"stream_usage": True}) if is_unset else self.model

    def heard_by(self, listener: _Listener, callbacks: Callbacks, choices: Any) -> tuple[BaseChatModel, Callbacks]:
        has_choices = (choices or getattr(self.model, "n", None) or 1) > 1  # a stream would run them together
        if has_choices or not (self.call.speaks and self.frame.execution.streams):
            return self.model, callbacks
        if not isinstance(callbacks, BaseCallbackManager):
            return self.streaming_model(), [*(callbacks or ()), listener]
        callbacks = callbacks.copy()
        callbacks.add_handler(listener, inherit=False)
        return self.streaming_model(), callbacks


def _tool_name(tool: Any) -> str | None:
    if not isinstance(tool, dict):
        return getattr(tool, "name", None)
    name: str | None = tool.get("function", tool).get("name") or tool.get("type")
    return name


def _usage(reply: BaseMessage) -> Usage:
    if not (isinstance(reply, AIMessage) and (used := reply.usage_metadata)):
        return Usage()
    return Usage(
        input_tokens=used["input_tokens"],
        output_tokens=used["output_tokens"],
        cached_tokens=used.get("input_token_details", {}).get("cache_read") or 0,
        reasoning_tokens=used.get("output_token_details", {}).get("reasoning") or 0,
    )


async def _generate(
    frame: Frame,
    ask: Callable[..., Awaitable[LLMResult]],
    model: BaseChatModel,
    /,
    messages: list[list[BaseMessage]],
    stop: list[str] | None = None,
    callbacks: Callbacks = None,
    **options: Any,
) -> LLMResult:
    async def generate_one(sent: list[BaseMessage]) -> LLMResult:
        tags = [*(options.get("tags") or ()), *getattr(callbacks, "tags", ())]
        request = _Request.of(frame, model, sent, tags, options)

        def ask_once(listener: _Listener) -> Awaitable[LLMResult]:
            asked, listeners = request.heard_by(listener, callbacks, options.get("n"))
            return ask(asked, [sent], stop, listeners, **options)

        with frame.busy():
            return await request.make(ask_once)

    frame.check()
    results = await asyncio.gather(*map(generate_one, messages))
    output = model._combine_llm_outputs([result.llm_output for result in results])
    return LLMResult(generations=[result.generations[0] for result in results], llm_output=output)


def generate(original: Callable[..., LLMResult], /, *args: Any, **kwargs: Any) -> LLMResult:
    if (frame := FRAME.get()) is None:
        return original(*args, **kwargs)

    def ask(*args: Any, **kwargs: Any) -> Awaitable[LLMResult]:
        return in_thread(partial(original, *args, **kwargs))

    return frame.execution.run.wait(_generate(frame, ask, *args, **kwargs))


async def agenerate(original: Callable[..., Awaitable[LLMResult]], /, *args: Any, **kwargs: Any) -> LLMResult:
    frame = FRAME.get()
    return await (_generate(frame, original, *args, **kwargs) if frame else original(*args, **kwargs))


async def _stream(
    frame: Frame,
    read: Callable[[BaseChatModel, _Listener], Awaitable[list[Any]]],
    model: BaseChatModel,
    input: Any,
    config: RunnableConfig | None,
    options: dict[str, Any],
) -> BaseMessage:
    """The node gets the reply in one piece, as it would from the journal. Readers get it as it comes."""
    frame.check()
    tags = ensure_config(config).get("tags") or []
    request = _Request.of(frame, model, model._convert_input(input).to_messages(), tags, options)
    request = replace(request, model=request.streaming_model())

    async def ask(listener: _Listener) -> LLMResult:
        first, *rest = await read(request.model, listener)
        return LLMResult(generations=[[ChatGeneration(message=first + rest if rest else first)]])

    with frame.busy():
        choice = (await request.make(ask)).generations[0][0]
    assert isinstance(choice, ChatGeneration)
    return choice.message


def stream(
    original: Callable[..., Iterator[Any]], model: BaseChatModel, /, input: Any, config: Any = None, **options: Any
) -> Iterator[Any]:
    if (frame := FRAME.get()) is None:
        yield from original(model, input, config, **options)
        return

    def read(asked: BaseChatModel, listener: _Listener) -> list[Any]:
        chunks = []
        for chunk in original(asked, input, config, **options):
            listener.hear(chunk)
            chunks.append(chunk)
        return chunks

    yield frame.execution.run.wait(
        _stream(frame, lambda *given: in_thread(partial(read, *given)), model, input, config, options)
    )


def astream(
    original: Callable[..., AsyncIterator[Any]], model: BaseChatModel, /, input: Any, config: Any = None, **options: Any
) -> AsyncIterator[Any]:
    if (frame := FRAME.get()) is None:
        return original(model, input, config, **options)

    async def read(asked: BaseChatModel, listener: _Listener) -> list[Any]:
        chunks = []
        async for chunk in original(asked, input, config, **options):
            listener.hear(chunk)
            chunks.append(chunk)
        return chunks

    async def whole() -> AsyncIterator[Any]:
        yield await _stream(frame, read, model, input, config, options)

    return whole()


def stream_events(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if frame := FRAME.get():
        raise frame.execution.fail(
            DefinitionError(
                f'"{frame.node}" calls a model\'s stream_events(version="v3"), which can\'t be recorded. '
                "Use invoke or stream."
            )
        )
    return original(*args, **kwargs)
