"""One request and its reply, through an `openai` client.

The client does the URL, the credentials and the transport. Its typed methods are left out, since they
walk the whole conversation for each request and build a pydantic model for each chunk of a stream.
"""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import httpx2
import openai

from threadline.edges.models import attachments, chat, responses
from threadline.edges.models.dropping import check_all_was_read, loaded_window
from threadline.edges.models.faults import (
    check_finish,
    complaint,
    failed_calls,
    failure,
    refused,
    scrubbed,
)
from threadline.edges.models.prices import host_at
from threadline.edges.models.profiles import Profile, Row, adjusted, called_for, profile_for
from threadline.edges.models.proxies import proxy_note
from threadline.edges.models.settings import OUTPUT_CAPS, setting_to_change, with_settings
from threadline.edges.models.wire import Json, ReplyBuilder, Request
from threadline.edges.models.written import Conversations, encoded
from threadline.errors import ModelFailure, explain
from threadline.journal.records import Api, Message, Reply, Usage
from threadline.journal.values import clean
from threadline.logic.thinking import split_thought

_APIS = {
    "chat": ("/chat/completions", chat.request_body, chat.ChatReplyBuilder),
    "responses": ("/responses", responses.request_body, responses.ResponsesReplyBuilder),
}
_TIMEOUT = httpx2.Timeout(None, connect=30.0)  # the step's own timeout bounds the rest
_LINGER = 1.0  # seconds to wait for the end of a finished stream, so that its connection can be used again
_CREDENTIAL = re.compile(r"auth|key|token|secret|cookie|sig|pass|code", re.IGNORECASE)
_EVENT_STREAM = (b"data:", b"event:", b"id:", b"retry:", b":")
# For each client and model, the rows that its server's refusals called for and that cured them.
_LEARNED: WeakKeyDictionary[openai.AsyncOpenAI, dict[str, list[Row]]] = WeakKeyDictionary()


class _Refusal(Exception):
    """An error that the server sent, under an error status or inside a 200."""

    def __init__(self, body: Any, response: httpx2.Response) -> None:
        self.body, self.response = body, response


class Exchange:
    def __init__(
        self, client: openai.AsyncOpenAI, request: Request, on_text: Callable[[str], None] | None, kept: Conversations
    ) -> None:
        self._client, self._request, self._on_text, self._kept = client, request, on_text, kept
        self._url = client.base_url
        self._host = host_at(str(self._url))
        self._learned = _LEARNED.setdefault(client, {}).setdefault(request.model.name, [])
        self._profile = adjusted(profile_for(self._host.id, str(self._url), request.model.name), self._learned)
        self._api: Api = request.model.api or self._profile.api
        self._path, self._build, self._make_builder = _APIS[self._api]
        self._builder: ReplyBuilder = self._make_builder(on_text)
        self._body: Json = {}
        self._native_names: set[str] = set()
        self._sent: httpx2.Request | None = None
        self._reached = False  # the answer is known to be the model server's, and no proxy's
        self._window: int | None = None

    async def run(self) -> Reply:
        try:
            return await self._run()
        except ModelFailure as failed:
            fault = failed.fault
        except Exception as error:
            fault = self._explained(error).fault
        usage = self._usage() if "usage" in self._builder.envelope else None
        message = fault.message if self._reached or not self._sent else proxy_note(str(self._url)) + fault.message
        fault = fault.model_copy(update={"message": message, "provider": self._host.provider, "usage": usage})
        raise ModelFailure(scrubbed(fault, self._keys()))  # out here, so that no cause with a key is chained

    async def _run(self) -> Reply:
        """A request that was refused for its form alone goes again at once, in the form that was asked for."""
        tried: list[Row] = []
        while True:
            self._body, self._native_names = self._made(self._profile)
            try:
                await self._exchange()
                break
            except _Refusal as refusal:
                if calls := failed_calls(refusal.body):
                    text = split_thought(self._builder.text())[1]
                    return self._reply(Message(role="assistant", content=text, tool_calls=calls))
                if not (row := self._cure(refusal, tried)):
                    raise self._refused(refusal) from None
                tried.append(row)
                self._profile, self._builder = adjusted(self._profile, [row]), self._make_builder(self._on_text)
        self._learned[:] = [row for row in self._learned if row not in tried]
        self._learned += (row for row in tried if row.lasting)
        return await self._whole_reply()

    def _made(self, profile: Profile) -> tuple[Json, set[str]]:
        body, native_names = self._build(attachments.fitted(self._request, profile.files), profile, self._kept)
        return with_settings(body, self._request.model.settings, self._api, profile), native_names

    def _cure(self, refusal: _Refusal, tried: list[Row]) -> Row | None:
        if "usage" in self._builder.envelope or self._builder.begun:
            return None
        rows = (row for row in called_for(refusal=complaint(refusal.body)) if row not in tried)
        return next((row for row in rows if self._made(adjusted(self._profile, [row]))[0] != self._body), None)

    def _refused(self, refusal: _Refusal) -> ModelFailure:
        response = refusal.response
        self._reached = self._url.scheme == "https" and isinstance(refusal.body, dict | list)
        fault = refused(refusal.body, response.status_code, response.headers, self._native_names).fault
        if fault.remedy == "none" and response.status_code in (400, 422):
            advice = setting_to_change(complaint(refusal.body), self._body, self._request.model.settings)
            fault = fault.model_copy(update={"message": f"{fault.message} {advice}".rstrip()})
        return ModelFailure(fault)

    async def _exchange(self) -> None:
        try:
            response = await self._post()
        except openai.APIStatusError as error:
            self._sent = error.request
            raise _Refusal(error.body, error.response) from None
        self._sent = response.request
        try:
            await self._read(response)
        finally:
            await response.aclose()
        if self._builder.error:
            raise _Refusal(self._builder.error, response)

    async def _whole_reply(self) -> Reply:
        builder, self._reached = self._builder, True
        fingerprint = str(builder.envelope.get("system_fingerprint", ""))
        if adjusted(self._profile, called_for(fingerprint=fingerprint)).drops_messages:
            self._window = await loaded_window(self._client, *self._names())
            check_all_was_read(self._request, self._usage().input_tokens, self._window)
        check_finish(builder.finish, self._filled_window())
        message = builder.message(self._request.model.name)
        if builder.finish == "tool_calls" and not message.tool_calls and not message.content:
            raise failure("malformed_reply", "The model's server announced tool calls and sent none.")
        return self._reply(message)

    async def _post(self) -> httpx2.Response:
        settings = self._request.model.settings
        options: openai.RequestOptions = {
            "max_retries": 0,
            "timeout": settings.get("timeout", _TIMEOUT),
            "headers": settings.get("extra_headers") or {},
            "params": settings.get("extra_query") or {},
            "security": {"bearer_auth": True},
        }
        is_plain = type(self._client) is openai.AsyncOpenAI  # another, such as Azure's, may read the body
        return await self._client.post(
            self._path,
            cast_to=httpx2.Response,
            body=None if is_plain else self._body,
            content=encoded(self._body) if is_plain else None,
            options=options,
            stream=True,
            stream_cls=openai.AsyncStream[httpx2.Response],
        )  # type: ignore[return-value]  # asked for the HTTP response, the client returns it unread

    async def _read(self, response: httpx2.Response) -> None:
        """The body's first bytes say whether it is a stream: servers ignore `stream` and mislabel replies."""
        draft, chunks, start = self._builder, response.aiter_bytes(), b""
        async for chunk in chunks:
            start = (start + chunk).removeprefix(b"\xef\xbb\xbf").lstrip()
            if len(start) >= 6:
                break
        if not start.startswith(_EVENT_STREAM):
            draft.take_whole(_parsed(start + b"".join([chunk async for chunk in chunks])))
            return
        try:
            async with asyncio.timeout(None) as patience:
                async for data in _events(start, chunks):
                    if data != b"[DONE]":
                        draft.take_event(_parsed(data))
                    elif not self._profile.finish_reasons:
                        draft.finish = draft.finish or "stop"
                    if data == b"[DONE]" or draft.error or (draft.finish and self._api == "responses"):
                        patience.reschedule(asyncio.get_running_loop().time() + _LINGER)
        except Exception as error:
            # What breaks after the server has said how the reply ended can cost only the usage.
            if not (draft.finish or draft.error or isinstance(error, TimeoutError)):
                raise

    def _filled_window(self) -> bool:
        """Local servers say "length" for a full window too. No default cap is as low as 1,000 tokens."""
        usage, window = self._usage(), self._window or self._host.window(*self._names())
        if window:
            return usage.tokens >= 0.98 * window
        cap = next((cap for name in OUTPUT_CAPS if isinstance(cap := self._body.get(name), int)), 1000)
        return bool(usage.input_tokens >= 1000 and usage.output_tokens < min(cap // 2, 1000))

    def _names(self) -> tuple[str, str]:
        asked = self._request.model.name
        return clean(str(self._builder.envelope.get("model", asked))), asked

    def _usage(self) -> Usage:
        return self._host.usage(self._builder.envelope, *self._names())

    def _reply(self, message: Message) -> Reply:
        refusal = self._builder.refused or self._builder.finish == "refusal"
        return Reply(
            message=message,
            usage=self._usage(),
            model=self._names()[0],
            provider=self._host.provider,
            finish="tool_calls" if message.tool_calls else "refusal" if refusal else "stop",
            window=self._window or self._host.window(*self._names()),
        )

    def _explained(self, error: Exception) -> ModelFailure:
        if isinstance(error, openai.APIConnectionError):
            self._sent = error.request
            cause = explain(error.__cause__ or error)
            kind = "timeout" if isinstance(error, openai.APITimeoutError) else "connection_error"
            return failure(kind, f"The model's server at {self._url.netloc.decode()} gave no answer: {cause}")
        if self._sent is None:
            remedy: Any = "none" if isinstance(error, ValueError | TypeError | AttributeError) else "retry"
            return failure(type(error).__name__, f"The model request could not be made: {explain(error)}", remedy)
        if isinstance(error, LookupError | TypeError | AttributeError | ValueError | RecursionError):
            return failure("malformed_reply", f"The model's reply has an unknown form ({explain(error)}).")
        return failure("cut_off", f"The model's reply ended before it was finished: {explain(error)}")

    def _keys(self) -> Iterator[str]:
        settings = self._request.model.settings
        yield from (self._client.api_key or "", self._url.password)
        named = [*self._sent.headers.items(), *self._sent.url.params.items()] if self._sent else []
        values = [value for name, value in named if _CREDENTIAL.search(name)]
        for option in ("extra_headers", "extra_query", "extra_body"):
            with contextlib.suppress(AttributeError):  # a setting that isn't a mapping was never sent
                values += [str(v) for name, v in settings.get(option, {}).items() if _CREDENTIAL.search(name)]
        for value in values:
            yield from (value, *value.split()[-1:])  # with and without "Bearer"


def _parsed(data: bytes) -> Json:
    text = data.decode(errors="replace")
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if isinstance(value, list) and len(value) == 1:  # Gemini wraps its errors in a list
        value = value[0]
    if not isinstance(value, dict):
        raise failure("malformed_reply", f"The model's server sent something that is not a reply: {text!r}")
    return value


async def _events(start: bytes, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Each server-sent event's data. The client's own reader raises on an error, and so loses the usage."""
    partial, data = bytearray(), list[bytes]()
    chunk: bytes | None = start
    while True:
        *lines, rest = (b"\n\n" if chunk is None else chunk).split(b"\n")
        if lines:
            lines[0] = bytes(partial) + lines[0]
            partial.clear()
        partial += rest
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif line in (b"", b"\r"):
                if event := b"\n".join(data):
                    yield event
                data.clear()
        if chunk is None:
            return
        chunk = await anext(chunks, None)
