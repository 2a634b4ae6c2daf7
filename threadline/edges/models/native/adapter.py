"""A Pydantic AI model as a `Provider`, for one call."""

from collections.abc import Callable
from typing import Any, cast

from pydantic_ai import direct, messages as ai
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, ModelRequestRejectedError, ModelSchemaTooComplexError
from pydantic_ai.models import StreamedResponse

from threadline.edges.models import attachments
from threadline.edges.models.faults import check_finish, failure
from threadline.edges.models.native import clients, conversation, settings
from threadline.edges.models.native.failures import explained
from threadline.edges.models.prices import Host
from threadline.edges.models.profiles import native_files
from threadline.edges.models.provider import ProviderReply
from threadline.edges.models.proxies import proxy_note
from threadline.edges.models.wire import Request
from threadline.errors import ModelFailure, explain
from threadline.journal.records import Usage

_PRICE_LIST_NAMES = {"bedrock": "aws", "google-cloud": "google"}
# Anthropic's SDK reaches other clouds too.
_CLOUD_OF_CLIENT = {"AsyncAnthropicBedrock": "bedrock", "AsyncAnthropicVertex": "google-cloud"}


class Adapter:
    def __init__(self, provider: Any, model_name: str) -> None:
        """`provider` is a Pydantic AI provider or model. This may import an SDK, and so block."""
        self.model = clients.model_at(provider, model_name)
        system = _CLOUD_OF_CLIENT.get(type(getattr(self.model, "client", None)).__name__, self.model.system)
        self._host = Host(_PRICE_LIST_NAMES.get(system, system))
        self.name = "gcp.vertex_ai" if system == "google-cloud" else self._host.provider
        self._files = native_files(_PRICE_LIST_NAMES.get(self.model.system, self.model.system))
        self.secrets: list[str] = []
        self._so_far: Callable[[], ai.ModelResponse] | None = None  # what has arrived, whose tokens are billed

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> ProviderReply:
        request = attachments.fitted(request, self._files)
        try:
            with clients.watching(self.model, self.secrets):
                return self._whole(await self._respond(request, on_text), request.model.name)
        except Exception as error:
            fault = explained(error, any(message.native for message in request.messages)).fault
            message = self._proxy_note(error) + fault.message
        usage = _usage(self._so_far()) if self._so_far else None
        usage = usage if usage and usage.tokens else None
        raise ModelFailure(fault.model_copy(update={"message": message, "usage": usage}))

    def _proxy_note(self, error: Exception) -> str:
        """Over HTTPS a proxy can refuse a connection, but can't answer in the server's place."""
        url = self.model.base_url
        if not url or self._so_far or not isinstance(error, ModelAPIError):
            return ""
        return "" if url.startswith("https:") and isinstance(error, ModelHTTPError) else proxy_note(url)

    async def _respond(self, request: Request, on_text: Callable[[str], None]) -> ai.ModelResponse:
        enforce = settings.can_enforce_output(request, self.model)
        try:
            return await self._send(request, on_text, enforce)
        except ModelRequestRejectedError as error:  # by Pydantic AI itself, for limits that it can count
            if not enforce or (isinstance(error, ModelHTTPError) and not isinstance(error, ModelSchemaTooComplexError)):
                raise
        return await self._send(request, on_text, enforce_output=False)

    async def _send(self, request: Request, on_text: Callable[[str], None], enforce_output: bool) -> ai.ModelResponse:
        try:
            messages = conversation.sent_messages(request.messages, bool(request.tools))
        except ValueError as error:
            raise failure("bad_message", f"The conversation can't be sent: {explain(error)}", "none") from None
        options: dict[str, Any] = {
            "model_settings": settings.sent_settings(request, self.model, conversation.turn_began_unsigned(messages)),
            "model_request_parameters": settings.parameters(request, enforce_output),
            "instrument": False,  # the journal gives the call its span
        }
        if not request.model.stream:
            response = await direct.model_request(self.model, messages, **options)
            self._so_far = lambda: response
            return response
        async with direct.model_request_stream(self.model, messages, **options) as stream:
            self._so_far = stream.get
            await _pass_text(stream, on_text)
        return stream.get()

    def _whole(self, response: ai.ModelResponse, asked: str) -> ProviderReply:
        usage, window = _usage(response), self._host.window(response.model_name or asked, asked)
        said = cast(str | None, (response.provider_details or {}).get("finish_reason"))
        text, calls, native = conversation.received(response)
        full = bool(window and usage.tokens >= 0.98 * window)
        check_finish(said or response.finish_reason, full)
        check_finish(response.finish_reason or said, full)  # Pydantic AI knows more, as that "refusal" is a filter's
        if response.finish_reason == "tool_call" and not calls and not text:
            raise failure("malformed_reply", "The model's server announced tool calls and sent none.")
        return ProviderReply(text, calls, usage, native, response.model_name, window)


async def _pass_text(stream: StreamedResponse, on_text: Callable[[str], None]) -> None:
    async for event in stream:
        if isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart):
            on_text(event.part.content)
        elif isinstance(event, ai.PartDeltaEvent) and isinstance(event.delta, ai.TextPartDelta):
            on_text(event.delta.content_delta)


def _usage(response: ai.ModelResponse) -> Usage:
    counts = response.usage
    try:
        cost = float(response.cost().total_price) or None  # the list has models with no prices
    except (LookupError, ValueError):
        cost = None
    return Usage(
        input_tokens=counts.input_tokens,
        output_tokens=counts.output_tokens,
        cached_tokens=counts.cache_read_tokens,
        reasoning_tokens=counts.output_reasoning_tokens,
        cost=cost,
    )
